//! Has the budget a place? It says how many of a pool's nodes we may take out of service at once.

use std::collections::BTreeMap;

use super::{Inquiry, breaker, confirm};
use crate::memory::Phase;
use crate::model::{Blocker, Class, Fault, InstanceId, PoolName};
use crate::policy::{Case, Outputs, View, judge::Finding};

#[derive(Default)]
struct Tally {
    powered: u32,
    in_repair: u32,
    /// Of those, the ones that planned work has drained. A fault does not wait for them.
    planned: u32,
    /// A static node is between two instances, or is next.
    is_trying: bool,
}

pub struct Budgets(BTreeMap<PoolName, Tally>);

impl Budgets {
    pub fn count(cases: &[Case], findings: &[Finding], view: &View) -> Self {
        let mut tallies = BTreeMap::<_, Tally>::new();
        // Otherwise one short reply would free a place.
        view.gaps.places_taken.iter().for_each(|&pool| tallies.entry(pool.clone()).or_default().in_repair += 1);
        for (case, finding) in cases.iter().zip(findings) {
            let is_replaced = case.memory.repair().is_some_and(|it| it.instance.as_ref() != case.id())
                || case.launch_is(|launch| launch.terminating);
            if case.is_powered() || case.memory.takes_a_place() || is_replaced {
                let (tally, takes_a_place) =
                    (tallies.entry(case.pool.name.clone()).or_default(), case.memory.takes_a_place());
                tally.powered += u32::from(case.is_powered() || takes_a_place);
                tally.in_repair += u32::from(takes_a_place);
                tally.planned +=
                    u32::from(takes_a_place && finding.cause.fault().map(Fault::class) == Some(Class::Planned));
                tally.is_trying |= is_replaced;
            }
        }
        Self(tallies)
    }

    fn of(&mut self, case: &Case) -> &mut Tally {
        self.0.entry(case.pool.name.clone()).or_default()
    }

    pub(super) fn places(&mut self, case: &Case) -> u32 {
        places(self.of(case), case)
    }

    pub(super) fn take(&mut self, case: &mut Case) {
        if !case.memory.takes_a_place() {
            self.of(case).in_repair += 1;
            case.memory.took_a_place(case.now);
        }
    }
}

fn places(tally: &Tally, case: &Case) -> u32 {
    (tally.powered * case.pool.budget_percent).div_ceil(100)
}

fn is_free(tally: &Tally, taken: u32, case: &Case) -> Result<(), Blocker> {
    let places = places(tally, case);
    Blocker::Budget { places }.when(taken >= places && !case.memory.takes_a_place())
}

/// The canary always has one.
pub fn has_a_place(inquiry: &mut Inquiry) -> Result<(), Blocker> {
    if breaker::is_the_canarys_turn(inquiry) {
        return Ok(());
    }
    let tally = inquiry.budgets.of(inquiry.case);
    is_free(tally, tally.in_repair - tally.planned, inquiry.case)
}

/// A drain that we choose to make takes its place at once.
pub fn has_a_place_to_drain(Inquiry { case, budgets, .. }: &mut Inquiry) -> Result<(), Blocker> {
    let tally = budgets.of(case);
    // The place may be left from a fault that is over.
    if case.node.in_service() && case.memory.takes_a_place() {
        (tally.in_repair, tally.planned) = (tally.in_repair - 1, tally.planned - 1);
        case.memory.gave_up_its_place();
    }
    is_free(tally, tally.in_repair, case)?;
    tally.planned += u32::from(!case.memory.takes_a_place());
    budgets.take(case);
    Ok(())
}

/// `repair` takes one node of a static pool, until a launch from after the request has come into service.
pub fn lets_one_try_first(Inquiry { case, budgets, view, .. }: &mut Inquiry) -> Result<(), Blocker> {
    let is_proven =
        view.pool(case.pool).last_boot().is_some_and(|began| case.memory.repair().is_none_or(|it| began >= it.since));
    // One that is still booting, or half taken down, has nothing to lose.
    if is_proven || !case.pool.is_static() || case.launch_is(|it| it.terminating || it.phase == Phase::Booting) {
        return Ok(());
    }
    let tally = budgets.of(case);
    Blocker::AfterTheFirst.when(tally.is_trying)?;
    tally.is_trying = !case.node.runs_jobs() || case.memory.repair_request().is_some_and(|request| request.force);
    Ok(())
}

/// Takes the one turn that doubtful instances get in each `canary_after`.
pub fn take_slow_turn(id: &InstanceId, view: &mut View, out: &mut Outputs) -> Result<(), Blocker> {
    let last = view.cluster.last_slow_release();
    Blocker::SlowRelease.when(last.is_some_and(|last| view.now.since(last) < view.config.safety.canary_after))?;
    confirm::instance(id, view, out)?;
    view.cluster.released_slowly(view.now);
    Ok(())
}
