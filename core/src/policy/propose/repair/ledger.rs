//! Keeps the record of a repair or a hold from its first sight to its end, and tells of each turn once.

use serde_json::json;

use super::protect;
use crate::model::{Cause, Class, Event, Fault, GpuReport, Holder, KNOWN_BAD, Kind, Transit, human, label};
use crate::policy::{Case, Outputs, View, judge::Finding};

pub fn update(case: &mut Case, finding: &Finding, is_parked: bool, view: &mut View, out: &mut Outputs) {
    match &finding.cause {
        // A first launch, or the end of a rest, is routine.
        Cause::Fault(Fault::NoInstance | Fault::Unreplaced(_) | Fault::LeftOut(_) | Fault::LeftSilent) => {}
        Cause::Fault(fault) => note_fault(case, fault, finding, view, out),
        Cause::Healthy(_) => note_repaired(case, view, out),
        // A node that rests is as repaired as it can be.
        Cause::Transit(_) if !is_parked || case.launch().is_some() => {}
        _ => drop(case.memory.repair_ended()),
    }
    // Planned work holds its place for as long as the node's jobs take.
    if finding.cause.fault().is_none_or(|fault| fault.class() != Class::Planned) {
        note_stuck(case, out);
    }
    note_slurm_hold(case, finding, out);
}

fn note_fault(case: &mut Case, fault: &Fault, finding: &Finding, view: &mut View, out: &mut Outputs) {
    let (name, why, now) = (&case.node.name, fault.to_string(), case.now);
    let is_its_first = case.memory.repair().is_none_or(|repair| repair.instance.as_ref() != case.id());
    let is_new = case.memory.fault_seen(fault, now);
    if let Fault::Gpu { report, .. } = fault.root() {
        note_gpu_report(case, report, view, out);
    }
    let event = match fault {
        Fault::Boot(kind, _)
            if case.memory.boot_failed(*kind) && case.id().is_some_and(|id| view.cluster.boot_failed(id, now)) =>
        {
            case.event(Kind::BootstrapFailure, format!("Node bootstrap error: {name} ({}): {why}", label(kind)))
                .with("kind", kind)
                .with("boot_seconds", case.launch().map(|launch| now.since(launch.began).num_seconds()))
                .with("image", case.launch().and_then(|launch| launch.image.as_ref()))
        }
        Fault::Rollout(_) => return,
        _ if !is_new || fault.boot_failure().is_some() => return,
        Fault::TakenBack(_, error) => {
            let refusal =
                view.cluster.pool_mut(&case.pool.name).launch_refused(error.clone(), case.pool, view.config, now);
            case.memory.refused(refusal);
            let event = case.event(Kind::LaunchFailed, format!("EC2 took back the launch of {name}: {error}"));
            event.with("code", &error.code).with("class", error.class())
        }
        Fault::SpotReclaimed(_) => {
            case.event(Kind::SpotReclaimed, format!("EC2 has reclaimed the Spot instance of {name}"))
        }
        _ => case.event(Kind::NodeUnhealthy, format!("{name} is unhealthy: {why}")),
    };
    out.tell(
        Event { fault: Some(fault.clone().into()), ..event }
            .with("why", why)
            .with("rule", finding.rule)
            .with("state", case.node.state)
            .with("reason", case.node.current_reason())
            .with("instance_type", case.listed.and_then(|it| it.instance_type.as_ref()))
            .with("zone", case.listed.and_then(|it| it.zone.as_ref()))
            .with("gpus", case.node.gpus),
    );
    if fault.boot_failure().is_some() {
        protect::note_boot_failure(case, view, out);
    } else if is_its_first && case.memory.repair().is_some_and(|repair| repair.counts) {
        protect::note_early_failure(case, view, out);
    }
}

/// Tells of a report once, and holds it against its GPU. A fatal one first has the node's jobs looked up.
fn note_gpu_report(case: &mut Case, report: &GpuReport, view: &mut View, out: &mut Outputs) {
    let (name, hits_jobs) = (&case.node.name, report.fatal && case.node.runs_jobs());
    out.lookups.jobs |= hits_jobs;
    if case.memory.announced(report).is_some() {
        return;
    }
    if hits_jobs && !view.snapshot.looked_up.jobs {
        out.lookups.urgent = true;
        return;
    }
    let jobs = view.snapshot.jobs_on(name).filter(|_| hits_jobs).unwrap_or_default();
    let time = case.node.reason_time().unwrap_or(case.now.wall);
    let victim = view.snapshot.fresh_jobs().filter(|_| hits_jobs).and_then(|jobs| jobs.sole_tenant(name, time));
    case.memory.report_announced(report, victim.map(|job| job.id), case.now);
    if let Some((uuid, id)) = report.gpu.as_ref().zip(case.id()) {
        view.cluster.gpu_failed(uuid, if report.reboot { 1 } else { KNOWN_BAD }, id, case.now);
    }
    let victims: Vec<_> = jobs.iter().map(ToString::to_string).collect();
    let victims = if jobs.is_empty() { String::new() } else { format!("; it is fatal to {}", victims.join(", ")) };
    out.tell(
        case.event(Kind::GpuFault, format!("{name} reports {}{victims}", report.fault))
            .with("fault", &report.fault)
            .with("action", if report.reboot { "reboot" } else { "replace" })
            .with("fatal", report.fatal)
            .with("gpu", &report.gpu)
            .with("reason", case.node.reason_text())
            .with("jobs", Vec::from_iter(jobs.iter().map(|job| json!({"id": job.id.to_string(), "user": job.user})))),
    );
}

fn note_repaired(case: &mut Case, view: &mut View, out: &mut Outputs) {
    case.memory.repair_request_met();
    let Some(repair) = case.memory.repair_ended() else { return };
    // A new instance has shown nothing yet, and nor has one that is only back from our reboot.
    if repair.instance.as_ref() == case.id() && case.launch_is(|launch| launch.rebooted < Some(repair.since)) {
        view.pool_mut(case.pool).back_in_service(&case.node.name);
    }
    let took = case.now.since(repair.since);
    let how = if case.launch().is_some() { "is back in service" } else { "can take jobs again" };
    let event = case.event(Kind::NodeRepaired, format!("{} {how} after {}", case.node.name, human(took)));
    out.tell(event.with("why", &repair.cause).with("repair_seconds", took.num_seconds()).with("gpus", case.node.gpus));
}

/// A stuck repair goes on, but gives up its place in the budget.
fn note_stuck(case: &mut Case, out: &mut Outputs) {
    let Some(repair) = case.memory.repair().filter(|repair| !repair.stuck) else { return };
    let reboots = if repair.reboot.as_ref().is_some_and(|reboot| reboot.hard) { 2 } else { 1 };
    let started = repair.disruptive_since.or((repair.instance.as_ref() != case.id()).then_some(repair.since));
    let (name, limit) = (&case.node.name, case.pool.timeouts.replacement + case.pool.timeouts.reboot * reboots);
    if case.outlasted(started, limit) {
        let message =
            format!("{name} is not back {} into its repair, which began because {}", human(limit), repair.cause);
        out.tell(case.event(Kind::RepairStuck, message));
        case.memory.got_stuck();
    }
}

fn note_slurm_hold(case: &mut Case, Finding { cause, .. }: &Finding, out: &mut Outputs) {
    let (node, limit) = (case.node, case.pool.timeouts.drain_hold);
    let is_held = match cause {
        Cause::Held(Holder::Drain { .. } | Holder::ErasedDrain | Holder::RebootedDown | Holder::NotBack(_)) => true,
        Cause::Transit(Transit::TheirReboot) => false,
        _ => return case.memory.slurm_hold_ended(),
    };
    let name = &node.name;
    if case.memory.slurm_hold_seen(node, case.now) && is_held {
        out.tell(
            case.event(Kind::NodeHeld, format!("{name} is left alone: {cause}")).with("reason", node.reason_text()),
        );
    }
    let event = if let Cause::Held(Holder::NotBack(_)) = cause {
        case.event(Kind::RepairStuck, format!("{name} needs a person: {cause}"))
    } else if is_held && case.outlasted(case.memory.slurm_hold().map(|hold| hold.since), limit) {
        let message = format!("{name} has stood idle for {} and may be forgotten: {cause}", human(limit));
        case.event(Kind::HoldForgotten, message).with("reason", node.reason_text())
    } else {
        return;
    };
    out.events.extend(case.memory.slurm_hold_overdue().then_some(event));
}
