//! Pairs nodes with instances: by remembered launch, then by `InstanceId`, then by any private address.

use std::{cmp::Reverse, net::IpAddr};

use chrono::TimeDelta;
use hashbrown::{HashMap, HashSet};

use crate::memory::{Launch, Phase};
use crate::model::{Flags, Instance, InstanceId, InstanceState, Node, Now, ReasonKind, Remark, Time};
use crate::policy::{
    View,
    case::{Case, Doubt, Identity, SHUTDOWN_WINDOW, SKEW},
};

pub fn run<'a>(cases: &mut [Case<'a>], claimed: &mut HashSet<InstanceId>, view: &View<'a>) {
    let mut liveliest = HashMap::new();
    if cases.iter().any(Case::is_guess) {
        for (address, node) in cases.iter().filter_map(|case| Some((case.node.address?, case.node))) {
            liveliest.entry(address).and_modify(|most| *most = liveness(node).max(*most)).or_insert(liveness(node));
        }
    }
    let mut seekers = Vec::new();
    for case in cases {
        // Of two nodes with one address, the one that shows more life has it now.
        let outdone = case.is_guess()
            && case.node.instance_id.as_ref().is_none_or(|named| case.id().is_some_and(|id| id != named))
            && case.node.address.is_some_and(|address| liveliest[&address] > liveness(case.node));
        identify(case, view);
        if is_outlived(case, view) {
            case.memory.identified(None);
            identify(case, view);
        }
        if let Some(wrong) = case.instance().filter(|_| outdone) {
            claimed.remove(&wrong.id);
            case.memory.identified(None);
            identify(case, view);
        }
        if !outdone && seeks(case, view) {
            seekers.push(case);
        }
    }
    if seekers.is_empty() {
        return;
    }
    // One that has lost a tag is still its node's, if that comes back to the config.
    let is_free = |it: &&Instance| is_unclaimed(it, claimed, view) || view.cluster.untagged().contains_key(&it.id);
    let unclaimed = view.snapshot.cloud.instances.values().filter(is_free);
    let by_address: HashMap<IpAddr, &Instance> =
        unclaimed.flat_map(|instance| instance.addresses.iter().map(move |&address| (address, instance))).collect();
    seekers.sort_by_key(|case| Reverse(liveness(case.node)));
    for case in seekers {
        if let Some(launch) = adoption(case, &by_address, claimed, view) {
            claimed.insert(launch.instance.clone());
            if let Some(former) = case.memory.identified(Some(launch)) {
                claimed.remove(&former.instance);
            }
            identify(case, view);
        }
    }
}

/// We remember a dead instance, but a later slurmd has come: at another address, or the store is an old copy.
fn is_outlived(case: &Case, view: &View) -> bool {
    let is_a_copy = view.cluster.cautious_until().is_some();
    let has_moved_on =
        (is_a_copy || case.node.answers()) && case.launch_is(|launch| case.node.slurmd_start > launch.slurmd_start);
    // It may take some passes to notice that it is a copy.
    let may_be_old = is_a_copy || case.launch_is(|it| !(it.watched || it.terminating && case.node.is_down()));
    let is_elsewhere = case.node.address.is_some()
        && case.launch_is(|it| it.bound.is_some() && it.address != case.node.address && !it.terminating);
    case.is_terminated() && (may_be_old && has_moved_on || is_elsewhere && case.node.in_service())
}

fn liveness(node: &Node) -> u8 {
    u8::from(!node.is_off())
        + u8::from(node.has(Flags::POWERING_UP) && !node.is_down())
        + 2 * u8::from(node.answers() && !node.is_down())
}

/// Alive, ours, and nobody's.
pub fn is_unclaimed(instance: &Instance, claimed: &HashSet<InstanceId>, view: &View) -> bool {
    instance.is_tagged()
        && instance.state != InstanceState::Terminated
        && !claimed.contains(&instance.id)
        && !view.cluster.has_ended(&instance.id)
        && !view.cluster.orders().iter().any(|order| instance.token.as_deref() == Some(&order.token))
}

fn identify<'a>(case: &mut Case<'a>, view: &View<'a>) {
    case.listed = case.id().and_then(|id| view.snapshot.cloud.instances.get(id));
    case.identity = match (case.id(), case.listed) {
        (None, _) => Identity::None,
        (Some(id), _) if view.cluster.has_ended(id) => Identity::Known(InstanceState::Terminated),
        (_, None) => Identity::Unknown(Doubt::Unlisted),
        (_, Some(instance)) if instance.is_tagged() || instance.state == InstanceState::Terminated => {
            Identity::Known(instance.state)
        }
        (_, Some(_)) => Identity::Unknown(Doubt::Untagged),
    };
}

/// Whether the node may point at an instance that we do not remember for it.
fn seeks(case: &Case, view: &View) -> bool {
    let node = case.node;
    if node.address.is_none() && node.instance_id.is_none() {
        return false;
    }
    let Some(launch) = case.launch() else {
        return case.memory.resume_request().is_none() && !view.ordered.contains(&node.name);
    };
    match (case.instance(), node.address) {
        _ if launch.launched_by_us && launch.bound.is_none() && launch.phase == Phase::Booting => false,
        (Some(instance), Some(address)) => !instance.addresses.contains(&address),
        (Some(_), None) => node.instance_id.as_ref().is_some_and(|id| *id != launch.instance),
        (None, _) => true,
    }
}

/// EC2 hands a dead launch's address to the next instance, so that address counts only if the node has started anew.
fn has_moved_on(case: &Case, instance: &Instance) -> bool {
    let node = case.node;
    case.launch().is_none_or(|launch| {
        launch.address != node.address
            || node.answers()
                && node.slurmd_start >= Some(instance.launched - TimeDelta::seconds(1))
                && node.slurmd_start != launch.slurmd_start
    })
}

fn adoption(
    case: &Case,
    by_address: &HashMap<IpAddr, &Instance>,
    claimed: &HashSet<InstanceId>,
    view: &View,
) -> Option<Launch> {
    let node = case.node;
    let id = node.instance_id.as_ref().filter(|id| !claimed.contains(*id) && !view.cluster.has_ended(id));
    let named = id.and_then(|id| view.snapshot.cloud.instances.get(id));
    let addressed = node.address.and_then(|address| by_address.get(&address).copied()).filter(|instance| {
        !claimed.contains(&instance.id) && has_moved_on(case, instance) && could_be_at_address(case, instance)
    });
    // Slurm keeps an id after its instance is gone; it counts only while the node is bound to something.
    let id_is_current = case.launch().is_none() && (node.address.is_some() || node.in_service());

    let instance = match (named, addressed) {
        (Some(named), _) if named.state != InstanceState::Terminated => named,
        (Some(_), Some(addressed)) if node.slurmd_start >= Some(addressed.launched) => addressed,
        (Some(dead), _) if id_is_current => dead,
        (_, Some(addressed)) => addressed,
        _ => {
            // Not listed, so all that is known of its age is that it is no younger than a slurmd that it runs.
            let launched = node.slurmd_start.filter(|_| !looks_like_a_boot(node)).unwrap_or(case.now.steady);
            return id.filter(|_| id_is_current && !node.is_off()).map(|id| launch(case, id, launched));
        }
    };
    if node.is_off() && !fits_unpowered(case, instance) {
        return None;
    }
    let mut launch = launch(case, &instance.id, instance.launched);
    launch.off_since = view.cluster.orphans().get(&instance.id).map(|orphan| orphan.since);
    Some(launch)
}

/// An instance that started after the node's silent slurmd did is another launch, unless the node awaits one.
fn could_be_at_address(case: &Case, instance: &Instance) -> bool {
    let node = case.node;
    let newer_than = |time: Option<Time>| time.is_some_and(|time| instance.launched > time + SKEW);
    match node.is_down_for(Remark::ResumeTimeout) {
        true => !newer_than(node.reason_time()),
        false => {
            // A slurmctld that has restarted shows no slurmd's start.
            let was_up = node.slurmd_start.or(case.memory.unlisted_since());
            node.answers() || node.has(Flags::POWERING_UP) || case.pool.is_static() || !newer_than(was_up)
        }
    }
}

/// A young instance at a resting dynamic node's old address is more likely on its way to another node.
fn fits_unpowered(case: &Case, instance: &Instance) -> bool {
    let resting = !case.pool.is_static() && !case.node.is_down() && case.node.has(Flags::POWERED_DOWN);
    let gone = instance.state == InstanceState::Terminated;
    (instance.is_tagged() || gone)
        && !(resting && (gone || case.now.age(instance.launched) < case.pool.timeouts.orphan))
}

/// An instance that we meet has served, unless there is evidence that it has not.
fn launch(case: &Case, id: &InstanceId, launched: Time) -> Launch {
    let began = case.now.mark(launched);
    let (node, young) = (case.node, !case.outlasted(Some(began), case.pool.timeouts.replacement));
    let new = case.memory.was_off() && !node.is_off() || case.launch_is(|it| it.watched) && !node.in_service();
    let is_on_its_way = case.pool.is_static() && !node.in_service() && !was_up(case, launched);
    let unproven = young && (new || node.has(Flags::INVALID_REG) || is_on_its_way);
    let booting = unproven || node.has(Flags::POWERING_UP) || node.is_down_for(Remark::ResumeTimeout);
    Launch {
        // What tells a loss of Slurm's state from a power-down.
        slurmd_start: node.slurmd_start.or(Some(case.now.on_the_wall(began))).filter(|_| !booting && !node.is_off()),
        flagged_since: node.reason_time().filter(|_| node.is_out() && node.answers()).map(|time| case.now.mark(time)),
        ..Launch::new(id.clone(), began, if booting { Phase::Booting } else { Phase::Served })
    }
}

/// Its own slurmd has been there, and it was taken out only afterwards.
pub fn was_up(case: &Case, launched: Time) -> bool {
    let Some(start) = case.node.slurmd_start else { return false };
    // The slurmd of an instance that we replaced may have started just before its end.
    let is_its_own =
        start >= launched + SHUTDOWN_WINDOW || start >= launched && case.node.reason_kind() != ReasonKind::Ours;
    is_its_own && (!case.node.is_out() || case.node.reason_time() >= Some(start) || has_stepped(case.now))
}

/// Slurm stamps by the head node's clock, so after a step of that its stamps say nothing of other hosts' times.
pub fn has_stepped(now: Now) -> bool {
    (now.steady - now.wall).abs() >= SKEW
}

fn looks_like_a_boot(node: &Node) -> bool {
    node.has(Flags::POWERING_UP | Flags::INVALID_REG) || node.is_down_for(Remark::ResumeTimeout)
}
