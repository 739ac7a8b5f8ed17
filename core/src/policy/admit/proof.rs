//! Is there proof of the cause, and reason to think that the remedy helps?

use chrono::TimeDelta;

use super::Inquiry;
use crate::memory::GivenUp;
use crate::model::{Blocker, Fault, Remark, Time};
use crate::policy::{
    Case, View,
    propose::{Proposal, Want},
};

/// Short-lived instances in a row, after which a node keeps the next.
const MOST_REPLACEMENTS: u32 = 3;

/// A replacement that did not help is evidence that the cause is not in the instance.
pub fn that_it_helps(Inquiry { case, proposal, view, .. }: &mut Inquiry) -> Result<(), Blocker> {
    if proposal.want != Want::Replace || !case.is_running() {
        return Ok(());
    }
    let count = case.memory.short_lives();
    Blocker::ShortLives(count).when(count >= MOST_REPLACEMENTS && case.launch_is(|launch| launch.is_unproven()))?;
    let origin = case.memory.repair().and_then(|repair| repair.origin.as_ref());
    let Some(futile) = view.pool(case.pool).futile().filter(|futile| Some(&futile.kind) == origin) else {
        return Ok(());
    };
    let until = futile.since + view.config.safety.slow_release_after;
    Blocker::Futile { node: futile.node.clone(), until }.when(case.now.steady < until)
}

/// Short of any evidence that replacing helps, a pool gives up this many instances for one kind of fault, or as many as
/// its budget has places.
const ON_TRUST: u32 = 2;

fn shared_kind(proposal: &Proposal, case: &Case) -> Option<&'static str> {
    let is_at_stake = proposal.want == Want::Replace && case.is_running();
    proposal.cause.fault().filter(|fault| is_at_stake && fault.may_be_shared() && !fault.is_failed_remedy())?.kind()
}

/// A replacement that fails for another cause shows nothing either way.
pub fn is_not_awaited(Inquiry { case, proposal, view, budgets, .. }: &mut Inquiry) -> Result<(), Blocker> {
    let Some(kind) = shared_kind(proposal, case) else { return Ok(()) };
    let oldest = case.now.steady - view.config.safety.slow_release_after;
    let counts = |it: &&GivenUp| *it.kind == *kind && it.since > oldest && Some(&it.instance) != case.id();
    let count = view.pool(case.pool).given_up().iter().filter(counts).count() as u32;
    Blocker::Unproven(count).when(count >= budgets.places(case).max(ON_TRUST))
}

pub fn note_replacement(case: &Case, proposal: &Proposal, view: &mut View) {
    if let Some((kind, instance)) = shared_kind(proposal, case).zip(case.id().cloned()) {
        let (since, lasts) = (case.now.steady, view.config.safety.slow_release_after);
        view.pool_mut(case.pool).gave_up(GivenUp { instance, kind: kind.into(), since }, since - lasts);
    }
}

/// Slurm hardly pings a DOWN node, so one that has recovered can look silent for half an hour. Silence counts only if
/// Slurm has just given up on it, or we have just made Slurm try again, and no outage has ended since.
pub fn is_fresh(Inquiry { case, proposal, view, .. }: &mut Inquiry) -> Result<(), Blocker> {
    let (node, now, config) = (case.node, case.now, view.config);
    let fresh = |tried: Option<Time>, lasts: TimeDelta| {
        tried >= view.pool(case.pool).breaker_closed_at()
            && tried.is_some_and(|tried| (TimeDelta::zero()..lasts).contains(&now.since(tried)))
    };
    // Slurm stamps by the wall clock.
    let gave_up = node.reason_time().filter(|_| node.is_down_for(Remark::NotResponding));
    let is_proven = view.snapshot.from_files
        || fresh(gave_up.map(|stamp| now.off_the_wall(stamp)), (config.poll * 3).max(TimeDelta::seconds(10)))
        || fresh(case.launch().and_then(|launch| launch.recalled), config.long_pause());
    Blocker::Recalling.when(proposal.cause.fault() == Some(&Fault::Silent) && !is_proven)
}
