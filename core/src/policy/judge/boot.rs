//! A launch that has not been in service yet. Each kind of failure is one predicate.

use super::{Finding, gpu, health, people, planned, power, reboot};
use crate::memory::Launch;
use crate::model::{BootFailure, Fault, Fit, Flags, ReasonKind, Remark, Rule, Transit};
use crate::policy::{Case, View};

pub fn judge(case: &Case, reason: &ReasonKind, view: &View) -> Finding {
    let Some(launch) = case.launch() else { return Finding::new(Transit::Booting) };
    // Causes go before timeouts.
    power::power_down_requested(case)
        .or_else(|| people::remembered_drain(case))
        .or_else(|| invalid_registration(case))
        .or_else(|| people::drain_hold(case, reason))
        .or_else(|| given_up(case, launch))
        .or_else(|| reboot::ours(case, reason, view))
        .or_else(|| failed(BootFailure::GpuHealthCheck, gpu::fault(case, reason)))
        .or_else(|| failed(BootFailure::GpuHealthCheck, health::failed_test(case)))
        .or_else(|| ec2_health_check(case, view))
        .or_else(|| failed(BootFailure::MissingInstance, case.is_unlisted().then(|| health::unlisted(case, view))))
        .or_else(|| resume_timeout(case, launch, reason))
        .or_else(|| registered(case, reason, view))
        .or_else(|| replacement_timeout(case, launch))
        .unwrap_or_else(|| still_booting(case, launch, view))
}

/// Makes a fault a bootstrap failure. Anything else is dropped.
fn failed(kind: BootFailure, finding: Option<Finding>) -> Option<Finding> {
    let finding = finding?;
    Some(Finding { rule: finding.rule, ..Finding::new(Fault::Boot(kind, finding.cause.fault()?.clone().into())) })
}

fn invalid_registration(case: &Case) -> Option<Finding> {
    // A static node keeps its predecessor's flag until the new slurmd registers.
    let current = !case.pool.is_static() || case.has_registered();
    failed(BootFailure::InvalidRegistration, health::invalid_registration(case).filter(|_| current))
}

fn given_up(case: &Case, launch: &Launch) -> Option<Finding> {
    let terminating = launch.terminating.then(|| Fault::Terminating(case.cause_so_far()));
    let terminating =
        terminating.map(|fault| launch.failure.map_or(fault.clone(), |kind| Fault::Boot(kind, fault.into())));
    terminating.or(launch.unwanted.then_some(Fault::Unwanted)).map(Finding::new)
}

fn ec2_health_check(case: &Case, view: &View) -> Option<Finding> {
    let retirement =
        || planned::scheduled_event(case, view, |code| matches!(code, "instance-retirement" | "instance-stop"));
    failed(BootFailure::Ec2HealthCheck, health::impaired(case, view).or_else(retirement))
}

fn resume_timeout(case: &Case, launch: &Launch, reason: &ReasonKind) -> Option<Finding> {
    let node = case.node;
    // A slurmd that comes late erases the Reason.
    let erased = !case.pool.is_static() && node.is_down() && node.reason.is_none() && *reason == ReasonKind::Stale;
    // Our own static launches do not go through Slurm's power-up, and have `timeouts.replacement`.
    let governed = !(case.pool.is_static() && launch.launched_by_us);
    let timed_out = governed && (node.is_down_for(Remark::ResumeTimeout) || erased);
    failed(BootFailure::ResumeTimeout, timed_out.then(|| Finding::new(Fault::ResumeTimeout)))
}

fn replacement_timeout(case: &Case, launch: &Launch) -> Option<Finding> {
    let limit = case.pool.timeouts.replacement;
    let late = case.pool.is_static() && case.outlasted(Some(launch.began), limit);
    failed(
        BootFailure::ReplacementTimeout,
        late.then(|| Finding::new(Fault::NeverRegistered(limit)).rule(Rule::Replacement)),
    )
}

/// Once its slurmd is there, what is left of its predecessor's state is cleared, and anything newer is a later fault.
fn registered(case: &Case, reason: &ReasonKind, view: &View) -> Option<Finding> {
    let node = case.node;
    let inherited = match reason {
        ReasonKind::Nothing => false,
        ReasonKind::Ours => true,
        // slurmd runs its health check before it takes its start time.
        ReasonKind::Replace | ReasonKind::Reboot | ReasonKind::Curable => {
            node.reason_time() <= case.instance().map(|instance| instance.launched) || case.reason_is_predecessors()
        }
        _ => node.reason_time() < node.slurmd_start,
    };
    // A boot may restart the machine after slurmd has come up, and has all of its time for that.
    let may_be_back = case.pool.is_static()
        && !node.answers()
        && case.launch_is(|it| it.awaits_tests.is_none() && case.now.since(it.began) < case.pool.timeouts.replacement);
    (case.has_registered() && !may_be_back).then(|| {
        match inherited && node.answers() && !node.has(Flags::REBOOT_REQUESTED) {
            true => Finding::new(Transit::Fit(Fit::Registered)),
            false => health::judge(case, reason, view),
        }
    })
}

fn still_booting(case: &Case, launch: &Launch, view: &View) -> Finding {
    let (node, timeouts) = (case.node, &case.pool.timeouts);
    let booting = Finding::new(Transit::Booting).next("its slurmd registers");
    let patience = if view.gaps.state_lost { timeouts.replacement } else { timeouts.orphan };
    match launch.off_since {
        _ if case.pool.is_static() => booting.rule(Rule::Replacement).until(launch.began + timeouts.replacement),
        _ if node.is_down() => Finding::new(Fault::DownWhileBooting(node.reason_text().into())),
        Some(since) if launch.suspended => power::left_running(case, since),
        // Slurm may have forgotten it, so a boot of ours gets all of its time.
        Some(since) if launch.launched_by_us => {
            power::left_running(case, (since + patience).max(launch.began + timeouts.replacement))
        }
        Some(since) => power::left_running(case, since + patience),
        None if node.has(Flags::POWERING_UP) => booting,
        None => Finding::new(Transit::Unheard),
    }
}
