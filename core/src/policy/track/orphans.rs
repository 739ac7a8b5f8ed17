//! Instances with our tags and no node, and those that a node had and that lack a tag.

use hashbrown::HashSet;

use super::identity;
use crate::memory::{Phase, Untagged};
use crate::model::{Base, Flags, Instance, InstanceId, Kind, Node, Now, ReasonKind, Remark, Time};
use crate::policy::{
    Case, Outputs,
    case::{Doubt, Identity, SKEW},
    view::{Pointers, View},
};

/// Lists them, keeps their timers, and notes which nodes may yet own one.
pub fn find<'a>(cases: &mut [Case], claimed: &HashSet<InstanceId>, view: &mut View<'a>) -> Vec<&'a Instance> {
    let (snapshot, now) = (view.snapshot, view.now);
    let mut orphans: Vec<_> =
        snapshot.cloud.instances.values().filter(|instance| identity::is_unclaimed(instance, claimed, view)).collect();
    if !orphans.is_empty() {
        let powered = Pointers::of(cases.iter().filter(|case| may_have_another(case)).map(|case| case.node));
        orphans.retain(|orphan| view.off_limits(orphan).is_none() && powered.to(orphan).is_none());
    }
    view.cluster.keep_left_over(|id| {
        !claimed.contains(id) && snapshot.cloud.instances.get(id).is_some_and(Instance::is_running)
    });
    let has_vanished = view.cluster.orphans().keys().any(|id| !snapshot.cloud.instances.contains_key(id));
    let launches = orphans.iter().map(|orphan| orphan.launched).chain(has_vanished.then_some(Time::MIN_UTC));
    note_nameless(cases, launches.min(), view);
    let first_sight = |instance: &Instance| if snapshot.from_files { now.mark(instance.launched) } else { now.steady };
    view.cluster.orphans_seen(
        orphans.iter().map(|instance| (instance.id.clone(), first_sight(instance))),
        snapshot,
        view.config.timeouts.missing_instance,
    );
    for orphan in &orphans {
        let may_serve = view.gaps.nameless_since >= Some(orphan.launched);
        view.cluster.orphan_compared(&orphan.id, may_serve, view.config.long_pause(), now);
    }
    orphans
}

/// Slurm keeps an old `InstanceId` when another slurmd registers.
fn may_have_another(case: &Case) -> bool {
    let is_at = |it: &Instance| case.node.address.is_some_and(|address| it.addresses.contains(&address));
    let is_settled = case.is_running() && case.node.in_service() && case.instance().is_some_and(is_at);
    !case.node.is_off() && !is_settled
}

/// Whether its node may be missing by mistake. Not if it never had one, nor if that has left the config too.
pub fn is_suspect(instance: &Instance, view: &View) -> bool {
    let (first_seen, launched) = (view.cluster.orphans()[&instance.id].since, view.now.mark(instance.launched));
    // Listings of a large cluster are minutes apart.
    let is_old = Some(launched) < view.cluster.began() || first_seen - launched > view.config.timeouts.replacement;
    is_old && !view.cluster.left_over().contains(&instance.id)
}

/// A node whose `NodeAddr` is only a name may have any instance that is old enough.
fn note_nameless(cases: &mut [Case], oldest_orphan: Option<Time>, view: &mut View) {
    let boots = |node: &Node| node.address.is_none() && node.has(Flags::POWERING_UP) && !node.is_down();
    let outsiders = view.outsiders.iter().filter(|node| node.instance_id.is_none());
    view.gaps.nameless_since = outsiders.clone().filter_map(|node| latest_launch(node, view.now)).max();
    view.gaps.blank_outsider = outsiders.clone().any(|node| node.is_off() && node.slurmd_start.is_none());
    view.gaps.boots_nameless = outsiders.clone().any(|node| boots(node));
    for case in cases.iter_mut().filter(|case| case.identity == Identity::None) {
        let (node, is_ours) =
            (case.node, case.memory.resume_request().is_some() || view.ordered.contains(&case.node.name));
        view.gaps.boots_nameless |= boots(node) && !is_ours;
        let Some(latest) = latest_launch(node, view.now) else { continue };
        // Silence alone is a reason to wait. After that, it has no instance if there is none that it could have.
        let seems_up = match node.is_down() {
            true => node.answers() && node.slurmd_start.is_some(),
            false => node.answers() || node.runs_jobs() || node.slurmd_start.is_some(),
        };
        // Slurm leaves our drain's Reason when it sets a node DOWN for silence, or for a reboot.
        let is_slurms =
            node.is_down_for(Remark::NotResponding) || node.answers() && node.slurmd_start > node.reason_time();
        let is_given_up = node.reason_kind() == ReasonKind::Ours && node.is_down() && !is_slurms
            || case.memory.repair_request().is_some() && node.is_down() && !node.answers();
        // A new store cannot tell that its first listings are short.
        let is_early = !view.snapshot.from_files
            && node.slurmd_start.is_some()
            && !case.outlasted(view.cluster.began(), view.config.timeouts.missing_instance);
        if !is_given_up && (seems_up || is_early || oldest_orphan.is_some_and(|launched| launched <= latest)) {
            case.identity = Identity::Unknown(Doubt::NoAddress);
            view.gaps.nameless_since = view.gaps.nameless_since.max(Some(latest));
        }
    }
}

/// By when the instance of a powered node with no address was launched.
fn latest_launch(node: &Node, now: Now) -> Option<Time> {
    let is_up = node.is_powered_up() && node.state.base != Base::Future;
    let booted = node.boot_time.or(node.slurmd_start).filter(|_| !identity::has_stepped(now));
    let booted = booted.and_then(|time| time.checked_add_signed(SKEW));
    (is_up && node.address.is_none()).then(|| booted.unwrap_or(Time::MAX_UTC))
}

/// What a node had is never forgotten in silence, though we may not terminate it.
pub fn follow_untagged(cases: &[Case], view: &mut View, out: &mut Outputs) {
    view.cluster.untagged_looked_up(view.snapshot);
    for case in cases.iter().filter(|case| case.identity == Identity::Unknown(Doubt::Untagged)) {
        let Some((id, tag)) = case.listed.and_then(|it| Some((&it.id, it.missing_tag.clone()?))) else { continue };
        let is_new = case.is_in(Phase::Booting) && case.launch_is(|launch| launch.launched_by_us);
        let stops = is_new.then(|| case.pool.name.clone());
        if view
            .cluster
            .tag_missed(id, Untagged { tag: tag.clone(), since: case.now.steady, stops, unlisted_since: None })
        {
            let stop = if is_new { ", and its pool stops launching" } else { "" };
            let message = format!("{id} of {} lacks the tag {tag}, so it is never terminated{stop}", case.node.name);
            out.tell(case.event(Kind::OrphanFound, message).with("tag", tag));
        }
    }
    out.lookups.ids.extend(view.cluster.untagged().keys().cloned());
}
