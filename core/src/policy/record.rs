//! Folds the outcome of each step into memory, and says what happened.

use chrono::TimeDelta;

use super::{
    action::{Action, Outcome, Step, Subject},
    steps::orders::Refused,
};
use crate::config::Config;
use crate::memory::{Chore, Hold, Memory};
use crate::model::{
    Ec2Error, ErrorClass, Event, JobChange, Kind, Launched, Now, Order, PoolName, Purpose, SlurmReservation, hostlist,
    human,
};

/// How long we keep away from an instance that has termination protection.
const PROTECTED_FOR: TimeDelta = TimeDelta::hours(4);

pub fn step(
    memory: &mut Memory,
    action: &Action,
    pool: Option<&PoolName>,
    outcome: &Outcome,
    now: Now,
) -> Option<Event> {
    let Action { subject, step, why } = action;
    let launch = action.node().and_then(|name| memory.nodes.get(name)?.launch());
    let id = step.instance().or(launch.map(|launch| &launch.instance)).cloned();
    let pool = if let Subject::Pool(pool) = subject { Some(pool) } else { pool };
    let event = |kind, message: String| {
        let event = Event::new(now.wall, kind, message).with("action", step.name()).with("why", why);
        let event = event.with("job", step.job().map(|job| job.to_string()));
        Event { node: action.node().cloned(), pool: pool.cloned(), instance_id: id.clone(), ..event }
    };
    if let Some((job, chore)) = step.job().zip(settles(step, outcome)) {
        memory.cluster.recovery.settled(job, chore);
    }
    let cause = match outcome {
        Outcome::Done => {
            return done(memory, action, now).map(|(kind, did)| event(kind, format!("{did} {subject}: {why}")));
        }
        Outcome::Refused(error) if error.code == "OperationNotPermitted" && matches!(step, Step::Terminate(_)) => {
            keep_away(memory, subject, error, now);
            let held = human(PROTECTED_FOR);
            let message = format!("cannot terminate the instance of {subject}, so it is held for {held}: {error}");
            return Some(event(Kind::ActionFailed, message));
        }
        Outcome::Postponed => return None,
        Outcome::Refused(error) => error.to_string(),
        Outcome::Failed(why) | Outcome::Unknown(why) => why.clone(),
    };
    if let Outcome::Refused(error) = outcome
        && !error.class().is_brief()
    {
        refused(memory, action, error);
    }
    let what = format!("{} {subject}", step.name());
    memory.cluster.remind(&what, event(Kind::ActionFailed, format!("cannot {what}: {cause}")), now)
}

/// A restart goes on without what Slurm refuses.
fn settles(step: &Step, outcome: &Outcome) -> Option<Chore> {
    Some(match (step, outcome) {
        (Step::Amend(_, JobChange::Start), Outcome::Done | Outcome::Failed(_)) => Chore::Start,
        (Step::Amend(_, JobChange::Comment(_)), Outcome::Done | Outcome::Failed(_)) => Chore::Comment,
        (Step::Amend(_, JobChange::Revive), Outcome::Failed(_)) => Chore::Revive,
        (Step::Amend(_, JobChange::Attach(_)) | Step::Reserve(SlurmReservation::Job { .. }), Outcome::Failed(_)) => {
            Chore::KeepNodes
        }
        _ => return None,
    })
}

fn refused(memory: &mut Memory, action: &Action, error: &Ec2Error) {
    match (&action.step, action.node().and_then(|name| memory.nodes.get_mut(name))) {
        (Step::Reboot(_) | Step::RebootByEc2(_), Some(node)) => node.reboot_refused(),
        (Step::Terminate(_), Some(node)) => node.terminate_refused(error),
        (Step::Terminate(id), None) => drop(memory.cluster.orphan_kept(id)),
        _ => {}
    }
}

fn done(memory: &mut Memory, action: &Action, now: Now) -> Option<(Kind, String)> {
    let node = action.node().and_then(|name| memory.nodes.get_mut(name));
    match &action.step {
        Step::Terminate(id) => memory.cluster.instance_ended(id, now),
        Step::RebootByEc2(_) if node.as_ref()?.launch()?.job_reboot.is_some() => node?.rebooted_for_job(),
        Step::Reboot(_) | Step::RebootByEc2(_) => node?.reboot_sent(now),
        Step::Unbind | Step::Forget => node?.launch_ended(now),
        Step::Recall => node?.recalled(now),
        Step::Reserve(SlurmReservation::Block { pool, from, .. }) => {
            memory.cluster.pool_mut(pool).reserved_from(Some(*from), now)
        }
        Step::Reserve(SlurmReservation::Removed(Purpose::Block(pool))) => {
            memory.cluster.pool_mut(pool).reserved_from(None, now)
        }
        _ => {}
    }
    let updated = |did: &str| (Kind::NodeUpdated, did.to_owned());
    Some(match &action.step {
        Step::Terminate(id) if action.node().is_some() => (Kind::InstanceTerminated, format!("terminated {} of", **id)),
        Step::Terminate(_) => (Kind::InstanceTerminated, "terminated".into()),
        Step::Reboot(_) | Step::RebootByEc2(_) => (Kind::InstanceRebooted, "rebooting".into()),
        Step::Drain(_) => updated("drained"),
        Step::Down(_) => updated("downed"),
        Step::PowerDown(_) => updated("powering down"),
        Step::PowerUp => updated("powering up"),
        Step::Idle | Step::Resume => updated("resumed"),
        _ => return None,
    })
}

fn keep_away(memory: &mut Memory, subject: &Subject, error: &Ec2Error, now: Now) {
    let (since, until) = (now.steady, now.steady + PROTECTED_FOR);
    let reason = format!("its instance has termination protection ({error})");
    match subject {
        Subject::Node(name) => {
            let hold = Hold { who: "nodewarden".into(), reason, since, until, warned: true };
            memory.nodes.entry(name.clone()).or_default().held(hold);
        }
        Subject::Instance(id) => memory.cluster.orphan_protected(id, until),
        Subject::Pool(_) | Subject::Job(_) | Subject::Reservation(_) => {}
    }
}

/// A step that was left out, since its plan could not be saved. A later DOWN is then Slurm's, and not ours.
pub fn withheld(memory: &mut Memory, action: &Action) {
    if let (Step::Down(_), Some(node)) = (&action.step, action.node().and_then(|name| memory.nodes.get_mut(name))) {
        node.terminate_not_begun();
    }
}

/// An order that could not be saved is never sent.
pub fn unsent(memory: &mut Memory, order: &Order) {
    if order.attempts == 1 {
        memory.cluster.order_settled(&order.token);
    }
}

pub fn launch(
    memory: &mut Memory,
    order: &Order,
    reply: Result<Vec<Launched>, Ec2Error>,
    config: &Config,
    now: Now,
) -> Vec<Event> {
    // A refusal of a repeat says nothing of the first call, unless EC2 got as far as looking at the token.
    let in_doubt = reply.as_ref().is_err_and(|error| match error.class() {
        _ if error.settled => false,
        ErrorClass::Unknown => true,
        ErrorClass::Throttle | ErrorClass::Permission => order.attempts > 1,
        ErrorClass::Capacity | ErrorClass::Quota | ErrorClass::Configuration => false,
    });
    if !in_doubt {
        memory.cluster.order_settled(&order.token);
    }
    match (reply, config.pool(&order.pool)) {
        (Ok(instances), _) => memory.order_filled(order, instances, config, now),
        (Err(error), Some(pool)) => {
            vec![refuse(memory, Refused { pool, nodes: order.nodes.clone(), error }, config, now)]
        }
        (Err(_), None) => Vec::new(),
    }
}

pub fn refuse(memory: &mut Memory, Refused { pool, nodes, error }: Refused, config: &Config, now: Now) -> Event {
    let refusal = memory.cluster.pool_mut(&pool.name).launch_refused(error.clone(), pool, config, now);
    for name in nodes.iter().filter(|_| !error.class().is_brief()) {
        memory.nodes.entry(name.clone()).or_default().refused(refusal.clone());
    }
    let advice = match error.class() {
        ErrorClass::Capacity => "the pool rests for",
        ErrorClass::Quota => "raise the limit or run fewer nodes; the pool rests for",
        ErrorClass::Throttle => "a smaller batch is tried in",
        ErrorClass::Unknown if error.settled => "the next try is in",
        ErrorClass::Unknown => "the same call is repeated in",
        ErrorClass::Configuration => "check the pool's launch settings; the next try is in",
        ErrorClass::Permission => "check the head node's credentials and IAM role; the next try is in",
    };
    let hostlist = hostlist::fold(&nodes);
    let message = format!("cannot launch {hostlist}: {error}; {advice} {}", human(refusal.until - now.steady));
    let event = Event::new(now.wall, Kind::LaunchFailed, message).pool(&pool.name);
    let event = event.with("nodes", hostlist).with("code", &error.code).with("class", error.class());
    if let [node] = &nodes[..] { event.node(node) } else { event }
}
