//! A compute node's GPU report.

use super::Finding;

use crate::model::{Fault, GpuHistory, GpuReport, InstanceId, KNOWN_BAD, ReasonKind, Rule};
use crate::policy::{Case, View};

/// A report that is about this launch, and not about an earlier instance or an earlier boot.
pub fn fresh<'c>(case: &Case, reason: &'c ReasonKind) -> Option<&'c GpuReport> {
    let ReasonKind::Gpu(report) = reason else { return None };
    let this_instance = match &report.instance {
        Some(id) => Some(id) == case.id(),
        None => !case.reason_predates(case.instance().map(|it| it.launched)) && !case.reason_is_predecessors(),
    };
    // Anyone's reboot is the remedy that it asks for.
    let has_had_it =
        report.reboot && case.launch_is(|it| it.registered().is_some_and(|at| Some(at) < case.node.slurmd_start));
    let earlier_boot = (has_had_it || case.memory.reboot().is_some()) && case.reason_predates(case.node.boot_time);
    (this_instance && !earlier_boot).then_some(report)
}

/// The report's author, if that is another instance and still runs.
pub fn twin<'r>(case: &Case, report: &'r GpuReport, view: &View) -> Option<&'r InstanceId> {
    let runs = |id| view.snapshot.cloud.instances.get(id).is_some_and(|it| it.is_running());
    report.instance.as_ref().filter(|id| Some(*id) != case.id() && runs(*id) && !view.cluster.has_ended(id))
}

pub fn fault(case: &Case, reason: &ReasonKind) -> Option<Finding> {
    let report = fresh(case, reason)?.clone();
    Some(Finding::new(Fault::Gpu { report, history: GpuHistory::First, grace_is_over: false }))
}

/// A fault in a launch that has a past, and perhaps a job.
pub fn later_fault(case: &Case, reason: &ReasonKind, view: &View) -> Option<Finding> {
    let (report, timeouts) = (fresh(case, reason)?, &case.pool.timeouts);
    // Counted from the first fatal report, however many follow it.
    let since = case.memory.repair().and_then(|repair| repair.fatal_since).or(case.memory.announced(report));
    let grace_ends = since.zip(timeouts.fatal_grace.time()).map(|(since, grace)| since + grace);
    let grace_ends = grace_ends.filter(|_| report.fatal && case.node.runs_jobs());
    let grace_is_over = grace_ends.is_some_and(|end| case.now.steady >= end) && has_only_the_victim(case, view);
    let grace = grace_ends.map(|_| Rule::FatalGrace);
    let (history, rule) =
        match fault(case, reason)?.cause.fault()?.kind().and_then(|kind| case.memory.rebooted_for(kind)) {
            Some(at) if case.now.since(at) < timeouts.fault_window => {
                (GpuHistory::AfterReboot, Some(Rule::FaultWindow))
            }
            _ if report.reboot && faults(case, report, view) > KNOWN_BAD => (GpuHistory::KnownBad, grace),
            _ => (GpuHistory::First, grace),
        };
    Some(Finding {
        rule,
        ..Finding::new(Fault::Gpu { report: report.clone(), history, grace_is_over }).until(grace_ends)
    })
}

/// Including the one that `report` tells of.
fn faults(case: &Case, report: &GpuReport, view: &View) -> u32 {
    let known = report.gpu.as_ref().and_then(|uuid| view.cluster.bad_gpus().get(uuid)).map_or(0, |gpu| gpu.faults);
    known + u32::from(case.memory.announced(report).is_none())
}

/// A job that is left alone only because the one that the fault struck has crashed may be on another GPU.
fn has_only_the_victim(case: &Case, view: &View) -> bool {
    let victim = case.memory.repair().and_then(|repair| repair.victim);
    matches!(view.snapshot.jobs_on(&case.node.name).as_deref(), Some([job]) if Some(job.id) == victim)
}
