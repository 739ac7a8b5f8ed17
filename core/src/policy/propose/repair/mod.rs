//! Climbs the ladder for a node with a fault, and lets a fit one back.

pub mod breaker;
pub mod futile;
pub mod ledger;
mod protect;

use super::{Proposal, Want};
use crate::memory::Phase;
use crate::model::{Blocker, Cause, Fault, Rung, Transit};
use crate::policy::{Case, View};

pub fn propose<'f>(case: &mut Case, cause: &'f Cause) -> Option<Proposal<'f>> {
    let fault = match cause {
        Cause::Fault(fault) => fault,
        Cause::Transit(Transit::Fit(_) | Transit::Rebooted { checked: true }) => {
            return Some(Proposal::new(cause, Want::Resume));
        }
        _ => return None,
    };
    let want = match rung(case, fault) {
        Rung::Wait => Want::Wait(Blocker::Unreachable),
        // The DOWN that was to end its job never reached Slurm, so the report is judged afresh.
        _ if matches!(fault, Fault::RebootUnsent(_)) && case.node.runs_jobs() => {
            case.memory.reboot_abandoned();
            Want::Wait(Blocker::Jobs)
        }
        _ if matches!(fault, Fault::RebootUnsent(_)) => Want::RebootAgain,
        Rung::Reboot => Want::Reboot,
        Rung::HardReboot => Want::HardReboot,
        Rung::Replace => Want::Replace,
    };
    Some(Proposal { cause, want, class: fault.class(), ends_jobs: fault.ends_jobs() || case.is_dead() })
}

/// The cheapest remedy that has not been carried out and failed.
fn rung(case: &Case, fault: &Fault) -> Rung {
    let is_a_wish = matches!(fault, Fault::AsksForReboot(_) | Fault::Rollout(_));
    match fault.first_rung() {
        Rung::Replace => Rung::Replace,
        first if matches!(fault, Fault::RebootUnsent(_)) || fault.is_failed_remedy() => first,
        _ if !is_a_wish && a_boot_did_not_cure(case, fault) => Rung::Replace,
        // Slurm can reboot only a node that answers.
        Rung::Reboot if !case.node.answers() => {
            if case.node.is_down() {
                Rung::HardReboot
            } else {
                Rung::Wait
            }
        }
        first => first,
    }
}

/// It has never been in service, or the fault has outlasted our reboot or the last instance.
fn a_boot_did_not_cure(case: &Case, fault: &Fault) -> bool {
    let rebooted = fault.kind().and_then(|kind| case.memory.rebooted_for(kind));
    // A hung system is worth a reset whatever became of the last one, and another launcher's may have served unseen.
    let is_silent = *fault == Fault::Silent;
    case.launch_is(|launch| launch.phase == Phase::Booting && (launch.launched_by_us || !is_silent))
        || rebooted.is_some_and(|at| case.now.since(at) < case.pool.timeouts.fault_window)
        || outlasted_a_replacement(case, fault) && !is_silent
}

fn outlasted_a_replacement(case: &Case, fault: &Fault) -> bool {
    let replaced = case.memory.replaced().filter(|at| case.launch_is(|launch| launch.began >= *at));
    let struck = case.memory.repair().map_or(case.now.steady, |repair| repair.since);
    fault.may_be_shared()
        && fault.kind() == case.memory.replaced_for()
        && replaced.is_some_and(|at| struck - at < breaker::RECENT)
}

/// A dynamic canary or trial node shows nothing until it is powered up.
pub fn needs_power(case: &Case, view: &View) -> bool {
    let pool = view.pool(case.pool);
    let canary = pool.open_breaker().and_then(|breaker| Some(&breaker.canary.as_ref()?.node));
    [canary, pool.protected().and_then(|protected| protected.trial.as_ref())].contains(&Some(&case.node.name))
}
