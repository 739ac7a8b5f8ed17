//! Follows each launch: its phase, its timers, and what Slurm and EC2 show of it.

use std::net::IpAddr;

use chrono::TimeDelta;
use hashbrown::HashSet;

use super::{holds, identity};
use crate::memory::{Phase, Refusal};
use crate::model::{AgentNote, Ec2Error, Flags, KNOWN_BAD, Kind, Node, ReasonKind, Time, hostlist, human, predates};
use crate::policy::{
    Outputs, View,
    case::{Case, Identity},
};

pub fn run(cases: &mut [Case], view: &mut View, out: &mut Outputs) {
    let mut newly_lost = Vec::new();
    let guessed: HashSet<_> =
        cases.iter().filter(|case| case.is_running() && case.is_guess()).filter_map(|case| case.node.address).collect();
    // While the daemon runs it sees each power-down begin, and our own `suspend` leaves word of the others.
    let missed_power_downs = view.config.adapted.suspend_does_nothing
        && view.cluster.looked()
        && cases.iter().any(|case| shows_saved_state(case, view));
    for case in cases {
        if is_forgotten(case) && missed_power_downs {
            case.memory.suspend_called();
        } else if is_forgotten(case) {
            newly_lost.push(&case.node.name);
            case.memory.forgotten_by_slurm();
        }
        note_service(case, view, out);
        note_instance(case, view, out);
        note_termination(case, view, out);
        note_listing(case, &guessed, view, out);
        out.lookups.addresses.extend(case.doubtful_address());
        case.memory.reboot_seen(case.node, case.now);
        note_refusal(case, view);
        holds::note(case, out);
        holds::note_drain(case, view);
        note_gpus(case, view, out);
        view.gaps.state_lost |= case.is_in(Phase::Lost);
    }
    if !newly_lost.is_empty() {
        let nodes = hostlist::fold(newly_lost);
        let message =
            format!("slurmctld has forgotten that {nodes} are up. Their instances are kept; restart slurmd on them");
        out.tell(view.event(Kind::SlurmStateLost, message).with("nodes", nodes));
    }
}

/// What a slurmctld that has lost its state cannot know: a cluster update's Reason, or that a node is up whose slurmd has
/// not started again since.
fn shows_saved_state(case: &Case, view: &View) -> bool {
    let node = case.node;
    let is_up = case.is_in(Phase::Served) && node.is_powered_up() && node.address.is_some();
    view.config.reasons.is_planned(node) || is_up && case.launch_is(|launch| node.slurmd_start <= launch.slurmd_start)
}

/// After a real power-down Slurm still shows the last slurmd's start. After a restart it shows none, or an older one.
fn is_forgotten(case: &Case) -> bool {
    case.launch_is(|it| !it.suspended && !it.terminating && case.node.slurmd_start < it.registered())
        && case.is_power_cycled()
}

fn note_service(case: &mut Case, view: &mut View, out: &mut Outputs) {
    let booting = case.is_in(Phase::Booting);
    // Someone may resume a static node before its new instance has booted.
    let too_early =
        booting && case.pool.is_static() && case.launch_is(|it| it.launched_by_us) && !case.has_registered();
    let is_untested = booting && (case.memory.is_gated() || case.memory.failed_test().is_some());
    if is_untested && case.has_registered() {
        case.memory.seen_awaiting_tests(case.node);
    }
    let too_early = too_early || is_untested;
    // While EC2 does not list the instance that we remember, the slurmd may be another's.
    if case.node.in_service() && (case.is_running() || booting && case.may_be_running()) && !too_early {
        if booting {
            note_first_service(case, view, out);
        }
        if case.memory.seen_in_service(case.node, case.now) {
            view.pool_mut(case.pool).launch_proved_itself();
        }
        if let Some(launch) = case.launch().filter(|it| !it.is_unproven() && case.node.runs_jobs()) {
            view.pool_mut(case.pool).launch_works(launch.began);
        }
    } else if case.is_in(Phase::Lost) && is_found_again(case.node) || booting && !is_untested && served_unwatched(case)
    {
        case.memory.found_to_have_served(case.node, case.now);
    }
}

/// A slurmd has registered, though it may have fallen silent since.
fn is_found_again(node: &Node) -> bool {
    node.answers() || node.slurmd_start.is_some() && node.is_powered_up()
}

/// While the daemon was away, or after its store was copied. It gets the same credit as an instance that we meet.
fn served_unwatched(case: &Case) -> bool {
    let is_blamed = case.memory.repair().is_some_and(|repair| repair.instance.as_ref() == case.id());
    let awaits_us = matches!(case.node.reason_kind(), ReasonKind::Ours | ReasonKind::Stale);
    case.launch_is(|launch| !launch.watched)
        && !(is_blamed || awaits_us || case.node.has(Flags::INVALID_REG))
        && case.has_registered()
        && case.instance().is_some_and(|instance| identity::was_up(case, instance.launched))
}

fn note_first_service(case: &Case, view: &mut View, out: &mut Outputs) {
    let Some(launch) = case.launch() else { return };
    let (name, boot) = (&case.node.name, case.now.since(launch.began));
    let seconds = |from: Option<Time>, to: Option<Time>| Some((to? - from?).num_seconds().max(0));
    out.tell(
        case.event(Kind::NodeReady, format!("{name} is in service, {} after its launch", human(boot)))
            .with("boot_seconds", boot.num_seconds())
            .with("launch_seconds", seconds(launch.requested, Some(launch.began)))
            .with("os_seconds", seconds(Some(launch.began), case.node.boot_time.map(|time| case.now.mark(time))))
            .with("image", &launch.image),
    );
    let image = case.instance().and_then(|instance| instance.image.clone()).or(launch.image.clone());
    if view.pool_mut(case.pool).boot_succeeded(launch.began, image) {
        let message = format!("pool {} launches again: {name} came into service", case.pool.name);
        out.tell(case.event(Kind::PoolUnprotected, message));
    }
}

fn note_instance(case: &mut Case, view: &View, out: &mut Outputs) {
    let (node, now) = (case.node, case.now);
    let impaired = case.id().and_then(|id| view.snapshot.cloud.statuses.get(id)?.impaired.as_ref());
    case.memory.seen_in_ec2(case.instance(), impaired, now);
    let powers_up = case.is_in(Phase::Booting) && node.has(Flags::POWERING_UP);
    let off = case.launch().filter(|launch| launch.phase == Phase::Lost || case.is_power_cycled() && !powers_up);
    case.memory.seen_in_slurm(node, off.map(|it| if view.snapshot.from_files { it.began } else { now.steady }), now);
    if !(case.is_in(Phase::Served) && node.answers() && case.is_running()) {
        out.lookups.ids.extend(case.id().cloned());
    }
    // A report's author may be a second instance that lacks a tag, and so is in no listing.
    if let ReasonKind::Gpu(report) = node.reason_kind() {
        out.lookups.ids.extend(report.instance.filter(|id| Some(id) != case.id() && !view.cluster.has_ended(id)));
    }
}

/// An end is final, though Slurm keeps the id. If it was our doing, the reply to our terminate never came.
fn note_termination(case: &Case, view: &mut View, out: &mut Outputs) {
    let Some(id) = case.id().filter(|id| case.is_terminated() && !view.cluster.has_ended(id)) else { return };
    view.cluster.instance_ended(id, case.now);
    if case.launch_is(|launch| launch.terminating) {
        let why = case.cause_so_far();
        let message = format!("terminated {id} of {}: {why}", case.node.name);
        out.tell(case.event(Kind::InstanceTerminated, message).with("why", why));
    }
}

/// Times an instance that EC2 does not list, and has it looked up: at once the first time.
fn note_listing(case: &mut Case, guessed: &HashSet<IpAddr>, view: &View, out: &mut Outputs) {
    let (node, now, snapshot) = (case.node, case.now, view.snapshot);
    let resting =
        node.has(Flags::POWERED_DOWN) && !node.is_down() || node.has(Flags::POWERING_DOWN) && !case.pool.is_static();
    // Of two nodes that boot at one address, only a slurmd can tell which has the instance there.
    let contested = |address| node.has(Flags::POWERING_UP) && guessed.contains(&address);
    let points_at_nothing =
        case.identity == Identity::None && node.address.is_some_and(|it| !contested(it)) && !resting;
    if !case.is_unlisted() && !points_at_nothing {
        return case.memory.listed();
    }
    case.memory.points_at_unlisted(node);
    if node.answers() && case.is_in(Phase::Served) {
        // A resume, or one missed ping, is not silence.
        case.memory.unlisted_no_longer_than(case.pool.timeouts.missing_instance / 2, now);
    }
    let by_address = || node.address.is_some_and(|address| snapshot.looked_up.addresses.contains(&address));
    let looked_up = case.id().map_or_else(by_address, |id| snapshot.confirms(id));
    let late = case.outlasted(case.memory.unlisted_since(), case.pool.timeouts.missing_instance / 2);
    let missed_late = case.memory.missed_again().or(looked_up.then_some(now.steady)).filter(|_| late);
    out.lookups.ids.extend(case.id().cloned());
    out.lookups.urgent |= case.memory.unlisted_since().is_none() || late && missed_late.is_none();
    let stamped = node.reason_time().filter(|_| snapshot.from_files && node.is_down());
    case.memory.not_listed(stamped.map_or(now.steady, |time| now.mark(time)), missed_late);
}

/// Ends what is over, and takes another launcher's `(Code:…)` as if EC2 had told us.
fn note_refusal(case: &mut Case, view: &mut View) {
    let (node, now, config) = (case.node, case.now, view.config);
    let is_old = case.outlasted(case.memory.resume_request().map(|it| it.since), case.pool.timeouts.replacement);
    if is_old || node.is_down() || node.has(Flags::POWERING_DOWN) || node.in_service() || case.is_in(Phase::Booting) {
        case.memory.resume_is_over();
    }
    if !node.is_down() {
        return case.memory.seen_schedulable(now);
    }
    let ReasonKind::Refused(code) = node.reason_kind() else { return };
    if !case.memory.was_refused() && case.launch().is_none() && !case.pool.is_static() {
        let error = Ec2Error::new(code, "another launcher was refused");
        case.memory.refused(match error.means_sold_out() {
            true => view.pool_mut(case.pool).launch_refused(error, case.pool, config, now),
            false => Refusal::new(error, TimeDelta::zero(), now),
        });
    }
}

/// Flags a known bad GPU that EC2 has handed us again.
fn note_gpus(case: &mut Case, view: &View, out: &mut Outputs) {
    let bad_gpus = view.cluster.bad_gpus();
    let due = case.instance().filter(|_| !bad_gpus.is_empty() && case.launch_is(|launch| !launch.gpus_checked));
    let note =
        due.and_then(|it| AgentNote::find(case.node.note.as_deref()?).filter(|note| !predates(note.at, it.launched)));
    let Some((instance, note)) = due.zip(note) else { return };
    case.memory.gpus_checked();
    for (uuid, gpu) in note.gpus.iter().filter_map(|uuid| bad_gpus.get_key_value(uuid)) {
        if gpu.faults >= KNOWN_BAD && gpu.instance != instance.id {
            let (name, earlier) = (&case.node.name, &gpu.instance);
            let message =
                format!("{name} has {uuid}, which failed in {earlier}; its next fault gets a new instance at once");
            out.tell(case.event(Kind::BadGpuReturned, message).with("gpu", uuid));
        }
    }
}
