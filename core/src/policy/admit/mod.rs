//! The one gate. It turns a proposal into a `Permit` or a `Wait`, by asking the questions in the files beside this one.

mod breaker;
mod budget;
mod confirm;
mod jobs;
mod ours;
mod people;
mod permit;
mod proof;
mod replacement;

pub use self::{
    budget::Budgets,
    permit::{Permit, Permitted},
};
use super::{
    Case, Outputs, View,
    propose::{Proposal, Want, orphans::Overdue},
};
use crate::config::RepairMode;
use crate::model::{Blocker, Cause, Class, Fault, ReasonKind};

pub struct Wait {
    pub blocker: Blocker,
    /// A lesser step that may clear it.
    pub meanwhile: Option<Permit>,
}

/// What a question has to go by.
struct Inquiry<'i, 'a> {
    case: &'i mut Case<'a>,
    proposal: &'i Proposal<'i>,
    budgets: &'i mut Budgets,
    view: &'i View<'a>,
    out: &'i mut Outputs,
}

/// Missing data is a no.
type Question = fn(&mut Inquiry) -> Result<(), Blocker>;

/// In the order in which they are asked. Only this `match` decides which ones a proposal skips.
fn questions(proposal: &Proposal) -> &'static [Question] {
    use Want::*;
    match (&proposal.want, proposal.class) {
        (Nothing | Wait(_), _) => &[],
        // These cost no instance and no job.
        (Bind | PowerUp | Launch | Park | EndPowerDown | Drain | Recall, _) => &[people::let_us_act],
        (Resume | Unpark, _) => &[people::let_us_act, confirm::by_ec2],
        // It has been through the gate before, or its own job asks.
        (RebootAgain | RebootForJob, _) => &[people::let_us_act, people::have_no_hold, confirm::by_ec2],
        // It gives up no instance, so it needs no place.
        (Requeue { .. }, _) => &[people::let_us_act, people::have_no_hold, people::have_had_time, breaker::is_shut],
        // Slurm has powered the node down, so it has no job.
        (TerminateSlowly, _) => &[people::let_us_act, people::have_no_hold, ours::to_terminate],
        (Terminate, _) => &[people::let_us_act, people::have_no_hold, ours::to_terminate, confirm::by_ec2],
        (_, Class::Unused | Class::Ordered) => &[
            people::let_us_act,
            people::have_no_hold,
            ours::to_terminate,
            people::approve,
            jobs::have_ended,
            confirm::by_ec2,
        ],
        (_, Class::Requested) => &[
            people::let_us_act,
            people::have_no_hold,
            ours::to_terminate,
            replacement::can_be_had,
            budget::lets_one_try_first,
            jobs::have_ended,
            confirm::by_ec2,
        ],
        // `rollout start` is the approval.
        (_, Class::Planned) if matches!(proposal.cause, Cause::Fault(Fault::Rollout(_))) => &[
            people::let_us_act,
            people::have_no_hold,
            ours::to_terminate,
            people::have_had_time,
            breaker::is_shut,
            replacement::can_be_had,
            budget::has_a_place_to_drain,
            jobs::have_ended,
            confirm::by_ec2,
        ],
        // It still works, so it stays in service until all else is settled.
        (_, Class::Planned) => &[
            people::let_us_act,
            people::have_no_hold,
            ours::to_terminate,
            people::have_had_time,
            breaker::is_shut,
            people::approve,
            replacement::can_be_had,
            budget::has_a_place_to_drain,
            jobs::have_ended,
            confirm::by_ec2,
        ],
        (_, Class::Fault) => &[
            people::let_us_act,
            people::have_no_hold,
            ours::to_terminate,
            people::have_had_time,
            proof::that_it_helps,
            breaker::is_shut,
            jobs::have_ended,
            budget::has_a_place,
            people::approve,
            replacement::can_be_had,
            proof::is_not_awaited,
            proof::is_fresh,
            confirm::by_ec2,
        ],
    }
}

pub fn node<'a>(
    case: &mut Case<'a>,
    proposal: &Proposal,
    budgets: &mut Budgets,
    view: &mut View<'a>,
    out: &mut Outputs,
) -> Result<Permit, Box<Wait>> {
    let mut inquiry = Inquiry { case, proposal, budgets, view, out };
    let answer = match &proposal.want {
        Want::Wait(blocker) => Err(blocker.clone()),
        _ => questions(proposal).iter().try_for_each(|ask| ask(&mut inquiry)),
    };
    if let Err(blocker) = answer {
        let meanwhile = meanwhile(&blocker, &inquiry).map(|want| Permit::for_node(want, case));
        if meanwhile.as_ref().is_some_and(|permit| *permit.want() == Want::Resume) {
            case.memory.gave_up_its_place();
        }
        return Err(Wait { blocker, meanwhile }.into());
    }
    match proposal.want {
        // The clock of its repair starts only now.
        Want::Reboot | Want::HardReboot | Want::Replace if proposal.class == Class::Planned => {
            case.memory.took_a_place(case.now)
        }
        Want::Reboot | Want::HardReboot | Want::Replace if proposal.class == Class::Fault => {
            budgets.take(case);
            view.pool_mut(case.pool).repair_admitted(&case.node.name, case.now);
            if proposal.want == Want::Replace {
                case.memory.intend_replace(case.now);
                proof::note_replacement(case, proposal, view);
            }
        }
        Want::TerminateSlowly => {
            let id = case.id().filter(|_| case.pool.repair == RepairMode::Auto);
            if id.is_none_or(|id| budget::take_slow_turn(id, view, out).is_err()) {
                return Ok(Permit::for_node(Want::Park, case));
            }
        }
        _ => {}
    }
    Ok(Permit::for_node(proposal.want.clone(), case))
}

fn meanwhile(blocker: &Blocker, inquiry: &Inquiry) -> Option<Want> {
    match blocker {
        Blocker::Undrained => Some(Want::Drain),
        Blocker::Recalling => Some(Want::Recall),
        Blocker::Breaker { .. } if breaker::recall_is_due(inquiry) => Some(Want::Recall),
        // It was drained for planned work that cannot be done for now.
        Blocker::NoReplacement(_) | Blocker::Protected | Blocker::FailingBoots(_)
            if inquiry.proposal.class == Class::Planned && inquiry.case.node.reason_kind() == ReasonKind::Ours =>
        {
            Some(Want::Resume)
        }
        _ => None,
    }
}

/// An orphan has no node, so no jobs and no budget. That it is ours was settled when it was found.
pub fn orphan(orphan: &Overdue, view: &mut View, out: &mut Outputs) -> Result<Permit, Blocker> {
    let id = &orphan.instance.id;
    people::let_go(orphan.instance, view)?;
    ours::and_no_nodes(orphan.instance, view)?;
    let is_ripe = !view.snapshot.from_files && view.now.since(view.cluster.orphans()[id].since) >= orphan.limit;
    let answer = match orphan.doubtful {
        false => confirm::instance(id, view, out),
        true if is_ripe => budget::take_slow_turn(id, view, out),
        true => Err(Blocker::SlowRelease),
    };
    answer.map_err(|blocker| if view.gaps.missing { Blocker::MissingNode } else { blocker })?;
    Ok(Permit::for_orphan(id))
}
