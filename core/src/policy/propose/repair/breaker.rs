//! When many nodes fail together, the fault is more likely in what they share. Then we stop, and try one.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::TimeDelta;

use super::rung;
use crate::config::{Config, Pool};
use crate::memory::{Canary, Phase};
use crate::model::{Cause, Class, Flags, Instance, Kind, Rung, Time, human};
use crate::policy::{Case, Outputs, View, judge::Finding, track::orphans::is_suspect};

/// A node whose running instance we replaced stays suspect until it is back, and for at least this long.
pub const RECENT: TimeDelta = TimeDelta::hours(1);

type Judged<'c, 'a> = (&'c Case<'a>, &'c Finding);

#[derive(Clone, Copy, Default)]
struct Tally {
    powered: u32,
    /// In trouble now, silent, or recently replaced.
    suspect: u32,
    troubled: u32,
}

impl Tally {
    fn suspects(count: u32) -> Self {
        Self { powered: count, suspect: count, troubled: count }
    }

    fn of((case, finding): Judged) -> Self {
        // One that someone holds is no trouble of ours, but its silence still says something of the others'.
        let silent = case.is_in(Phase::Served) && !case.is_dead() && case.node.has(Flags::NOT_RESPONDING);
        if case.memory.is_planned() && matches!(finding.cause, Cause::Transit(_)) {
            return Self { powered: 1, ..Self::default() };
        }
        let replaced = case.memory.replaced();
        let is_not_back = case.memory.repair().is_some_and(|repair| Some(repair.since) <= replaced);
        let suspect = finding.suspect || silent || is_not_back || is_recent(case, replaced);
        Self {
            powered: (case.is_powered() || suspect).into(),
            suspect: suspect.into(),
            troubled: finding.suspect.into(),
        }
    }

    fn trips(self, config: &Config) -> bool {
        let safety = &config.safety;
        self.troubled > 0
            && self.suspect >= safety.breaker_minimum
            && self.suspect * 100 > self.powered * safety.breaker_percent
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.powered += other.powered;
        self.suspect += other.suspect;
        self.troubled += other.troubled;
    }
}

pub fn is_recent(case: &Case, mark: Option<Time>) -> bool {
    mark.is_some() && !case.outlasted(mark, RECENT)
}

pub fn update(cases: &[Case], findings: &[Finding], orphans: &[&Instance], view: &mut View, out: &mut Outputs) {
    let (config, gaps) = (view.config, &view.gaps);
    let orphans = orphans.iter().filter(|instance| is_suspect(instance, view)).count() as u32;
    // Someone's text can garble records for months, so together they count as one.
    let mut cluster = Tally::suspects(orphans + gaps.unseen.len() as u32 + u32::from(!gaps.garbled.is_empty()));
    let mut tallies = BTreeMap::<_, Tally>::new();
    for judged in cases.iter().zip(findings) {
        let mut tally = Tally::of(judged);
        // Or the breaker would close while the canary boots, if the others are held, and then take a second one.
        tally.troubled |= u32::from(awaits_the_canary(judged.0, view));
        cluster += tally;
        *tallies.entry(&judged.0.pool.name).or_default() += tally;
    }
    // Otherwise a short listing would make a mass failure look like a lone one.
    for &pool in gaps.unseen.iter().chain(&gaps.garbled) {
        *tallies.entry(pool).or_default() += Tally::suspects(1);
    }
    let cluster_trips = cluster.trips(config);
    for pool in &config.pools {
        let tally = tallies.get(&pool.name).copied().unwrap_or_default();
        let tripped = match tally.trips(config) {
            true => Some((tally, "its")),
            false => (cluster_trips && tally.troubled > 0).then_some((cluster, "the cluster's")),
        };
        match (tripped, view.pool(pool).breaker().is_some()) {
            (Some((Tally { suspect, powered, .. }, whose)), false) => {
                open(pool, format!("{suspect} of {whose} {powered} powered-up nodes are suspect"), view, out)
            }
            (Some(_), true) => {
                let members: Vec<_> =
                    cases.iter().zip(findings).filter(|(case, _)| case.pool.name == pool.name).collect();
                tend(pool, &members, cluster_trips, view, out);
            }
            (None, true) => {
                view.cluster.pool_mut(&pool.name).breaker_closed(view.now);
                let message = format!("repairs in pool {} go on: few nodes are suspect now", pool.name);
                out.tell(view.event(Kind::BreakerClosed, message).pool(&pool.name));
            }
            (None, false) => {}
        }
    }
    update_for_orphans(cluster_trips && orphans > 0, orphans, view, out);
}

fn awaits_the_canary(case: &Case, view: &View) -> bool {
    let canary = case.memory.repair().and_then(|_| view.pool(case.pool).open_breaker()?.canary.as_ref());
    canary.is_some_and(|canary| canary.repaired && canary.node == case.node.name)
}

fn open(pool: &Pool, why: String, view: &mut View, out: &mut Outputs) {
    let message = format!(
        "nothing in pool {} is destroyed for now: {why}. Look for a shared cause, such as slurmctld, the network or a file system. One node is repaired as a canary after {}",
        pool.name,
        human(view.config.safety.canary_after)
    );
    out.tell(view.event(Kind::BreakerOpened, message).pool(&pool.name).with("why", &why));
    view.cluster.pool_mut(&pool.name).breaker_opened(why, view.now);
}

fn update_for_orphans(trips: bool, orphans: u32, view: &mut View, out: &mut Outputs) {
    if view.cluster.orphans_counted(trips, view.now) {
        let wait = human(view.config.safety.slow_release_after);
        out.tell(match trips {
            true => view.event(Kind::BreakerOpened, format!("too much is suspect to trust Slurm's listing, so instances with no node ({orphans}) are kept for {wait}, then terminated one at a time")),
            false => view.event(Kind::BreakerClosed, "instances with no node are terminated as usual again"),
        });
    }
}

fn tend(pool: &Pool, members: &[Judged], cluster_trips: bool, view: &mut View, out: &mut Outputs) {
    let (config, now, Some(breaker)) = (view.config, view.now, view.pool(pool).breaker().cloned()) else { return };
    if let Some(since) = breaker.half_open {
        return relapse(members, since, config).into_iter().for_each(|why| open(pool, why, view, out));
    }
    let mut canary = breaker.canary.and_then(|canary| watch(canary, pool, members));
    // One shared fault costs one canary, however many pools it hits.
    let others_try = cluster_trips
        && view
            .cluster
            .pools()
            .iter()
            .any(|(name, other)| *name != pool.name && other.open_breaker().is_some_and(|it| it.canary.is_some()));
    let due = now.since(breaker.since) >= config.safety.canary_after && !others_try;
    match &canary {
        None if due => {
            if let Some((case, _)) = members.iter().find(|judged| could_be_canary(judged)) {
                let node = case.node.name.clone();
                out.tell(
                    case.event(
                        Kind::BreakerCanary,
                        format!("{node} is repaired as a canary, to see whether that helps"),
                    ),
                );
                canary = Some(Canary { node, since: now.steady, repaired: false, well_since: None });
            }
        }
        Some(Canary { node, well_since: Some(since), .. }) if now.since(*since) >= config.long_pause() => {
            view.pool_mut(pool).canary_helped(now);
            let message = format!("repairing {node} helped, so repairs in pool {} go on within its budget", pool.name);
            out.tell(view.event(Kind::BreakerCanary, message).node(node).pool(&pool.name).with("helped", true));
        }
        _ => {}
    }
    view.pool_mut(pool).canary_changed(canary);
}

fn could_be_canary((case, finding): &Judged) -> bool {
    let fault = finding.cause.fault().filter(|fault| fault.class() == Class::Fault);
    fault.is_some_and(|fault| rung(case, fault) != Rung::Wait) && !case.node.is_allocated()
}

/// A canary that did not help stays the canary, so that a long outage costs one node.
fn watch(canary: Canary, pool: &Pool, members: &[Judged]) -> Option<Canary> {
    let Some((case, finding)) = members.iter().find(|(case, _)| case.node.name == canary.node) else {
        return Some(canary).filter(|canary| canary.repaired && pool.nodes.contains(&canary.node));
    };
    let well = matches!(finding.cause, Cause::Healthy(_)) && case.is_running();
    let gone = !canary.repaired && (matches!(finding.cause, Cause::Unmanaged(_)) || !finding.suspect);
    (!gone).then(|| Canary { well_since: well.then(|| canary.well_since.unwrap_or(case.now.steady)), ..canary })
}

/// Signs, since the canary passed, that repairs do not help after all.
fn relapse(members: &[Judged], since: Time, config: &Config) -> Option<String> {
    let mut new = Tally::default();
    for &(case, finding) in members {
        let repair = case.memory.repair();
        if repair.is_some_and(|repair| repair.stuck && repair.disruptive_since >= Some(since)) {
            return Some(format!("the repair of {} is stuck", case.node.name));
        }
        let is_new = finding.suspect && repair.is_none_or(|repair| repair.since > since);
        let repaired = case.memory.replaced().max(case.launch().and_then(|launch| launch.rebooted));
        if is_new && is_recent(case, repaired) && repair.is_none_or(|repair| Some(repair.since) > repaired) {
            return Some(format!("{} has failed again after its repair", case.node.name));
        }
        new += Tally { powered: case.is_powered().into(), suspect: is_new.into(), troubled: is_new.into() };
    }
    new.trips(config).then(|| format!("{} more of its {} powered-up nodes are suspect", new.suspect, new.powered))
}
