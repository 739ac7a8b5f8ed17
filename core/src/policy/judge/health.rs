//! A node whose slurmd has been there: is it still fit for jobs? Each kind of fault is one predicate.

use chrono::TimeDelta;

use super::{Finding, gpu, people, planned, power, reboot};
use crate::memory::Phase;
use crate::model::{Fault, Fit, Flags, GpuReport, Healthy, Impairment, ReasonKind, Remark, Rule, Transit};
use crate::policy::{Case, View};

/// EC2 gives two minutes' notice.
const SPOT_NOTICE_LASTS: TimeDelta = TimeDelta::minutes(10);

/// The first predicate that finds something decides.
pub fn judge(case: &Case, reason: &ReasonKind, view: &View) -> Finding {
    let fault = fault(case, reason, view);
    if fault.is_none() && case.node.in_service() && case.is_running() {
        return if case.memory.is_gated() { Finding::new(Transit::Testing) } else { Finding::new(Healthy::InService) };
    }
    // What others are doing with the node, and what we have begun, goes before any fault.
    power::power_down_requested(case)
        .or_else(|| people::hold(case, reason))
        .or_else(|| terminating(case, reason))
        .or_else(|| power::job_reboot(case, reason))
        .or_else(|| reboot::ours(case, reason, view))
        .or_else(|| people::their_reboot(case).filter(|_| !hangs_a_job(case, reason)))
        .or(fault)
        .unwrap_or_else(|| out_of_service(case, reason, view))
}

/// Someone's reboot would wait for that job until its time limit.
fn hangs_a_job(case: &Case, reason: &ReasonKind) -> bool {
    case.node.runs_jobs() && gpu::fresh(case, reason).is_some_and(|report| report.fatal)
}

/// A new kind of fault is one more line here.
fn fault(case: &Case, reason: &ReasonKind, view: &View) -> Option<Finding> {
    invalid_registration(case)
        .or_else(|| case.is_unlisted().then(|| unlisted(case, view)))
        .or_else(|| gpu::later_fault(case, reason, view))
        .or_else(|| asked_by_reason(case, reason))
        .or_else(|| impaired(case, view))
        .or_else(|| completing(case))
        .or_else(|| failed_test(case))
        .or_else(|| planned::work(case, view))
}

pub fn failed_test(case: &Case) -> Option<Finding> {
    let (test, detail) = case.memory.failed_test()?.clone();
    Some(Finding::new(Fault::TestFailed { test, detail }))
}

fn completing(case: &Case) -> Option<Finding> {
    let limit = case.pool.timeouts.completing;
    case.outlasted(case.launch()?.completing_since, limit)
        .then(|| Finding::new(Fault::Completing(limit)).rule(Rule::Completing))
}

pub fn invalid_registration(case: &Case) -> Option<Finding> {
    case.node.has(Flags::INVALID_REG).then(|| match case.node.reason_text() {
        "" => Finding::new(Fault::ShortRegistration),
        reason => Finding::new(Fault::InvalidRegistration(reason.into())),
    })
}

/// We have set it DOWN to replace it, and were interrupted.
fn terminating(case: &Case, reason: &ReasonKind) -> Option<Finding> {
    let is_ours = case.node.is_down() && *reason == ReasonKind::Ours && !case.node.is_down_for(Remark::NotResponding);
    let begun = is_ours && case.launch_is(|launch| launch.terminating);
    // While EC2 refuses, a silence may end.
    let has_recovered = case.node.answers()
        && case.launch_is(|launch| launch.refused.is_some())
        && case.memory.repair().is_some_and(|repair| repair.origin.as_deref() == Fault::Silent.kind());
    (begun && !has_recovered).then(|| Finding::new(Fault::Terminating(case.cause_so_far())))
}

/// Absence is evidence only once it has lasted and the node's slurmd is silent too.
pub fn unlisted(case: &Case, view: &View) -> Finding {
    let (node, now, limit) = (case.node, case.now.steady, case.pool.timeouts.missing_instance);
    let since = case.memory.unlisted_since().unwrap_or(now);
    // At first sight it has not even been looked up by id.
    let was_up = (since < now || !node.in_service()) && !node.has(Flags::POWERING_UP);
    // Slurm is slow to notice that the slurmd of a node that we set DOWN has gone.
    let predecessor =
        case.is_in(Phase::Booting) && case.launch_is(|it| it.launched_by_us && it.slurmd_start == node.slurmd_start);
    // The wait may have gone by unwatched, and one empty reply proves nothing.
    let repeated = view.snapshot.from_files || case.memory.missed_again().is_some_and(|time| time < now);
    let finding = if node.answers() && !predecessor {
        Finding::new(Transit::Unlisted { answers: true })
    } else if node.runs_jobs() && !view.snapshot.from_files {
        // Its jobs may be well, and its next ping is minutes away.
        Finding::new(Transit::Unlisted { answers: false }).next("it answers, or Slurm sets it DOWN at SlurmdTimeout")
    } else if now - since < limit || !repeated {
        Finding::new(Transit::Unlisted { answers: false })
            .until(since + limit)
            .next("its instance will count as dead, unless its slurmd answers")
    } else {
        Finding::new(Fault::Unlisted { limit, was_up })
    };
    Finding { suspect: was_up, ..finding }.rule(Rule::MissingInstance)
}

fn asked_by_reason(case: &Case, reason: &ReasonKind) -> Option<Finding> {
    let (text, is_order) = (|| case.node.reason_text().to_owned(), case.node.reason_is_an_order());
    let finding = match reason {
        ReasonKind::Planned => return Some(Finding::new(Fault::Updated(text()))),
        ReasonKind::Reboot => Finding::new(Fault::AsksForReboot(text())).rule(Rule::RebootReasons),
        ReasonKind::Curable => Finding::new(Fault::Curable(text())).rule(Rule::RebootFirstReasons),
        ReasonKind::Replace if is_order => Finding::new(Fault::AsksForRepair(text())).rule(Rule::ReplaceReasons),
        ReasonKind::Replace => Finding::new(Fault::Flagged(text())).rule(Rule::ReplaceReasons),
        ReasonKind::Unknown | ReasonKind::Refused(_) => Finding::new(Fault::SetDown(text())),
        _ => return None,
    };
    // Whoever took it out may be about to put it back.
    let settled = case.launch()?.flagged_since.map(|since| since + case.pool.timeouts.settle);
    Some(match settled.filter(|settled| !is_order && case.now.steady < *settled) {
        None => finding,
        Some(settled) => Finding::new(Transit::Settling(text()))
            .suspect()
            .rule(Rule::Settle)
            .until(settled)
            .next("it will be repaired, unless someone resumes it"),
    })
}

pub fn impaired(case: &Case, view: &View) -> Option<Finding> {
    let &Impairment { check, cure, .. } = view.snapshot.cloud.statuses.get(case.id()?)?.impaired.as_ref()?;
    let limit = case.pool.timeouts.ec2_impaired;
    // A status check lags behind a reboot.
    let just_started = case.node.slurmd_start.is_some_and(|start| case.now.age(start) < limit)
        && (case.node.answers() || case.has_registered());
    let lasting = case.outlasted(case.launch()?.impaired_since, limit);
    (lasting && !just_started && !case.node.has(Flags::REBOOT_ISSUED))
        .then(|| Finding::new(Fault::Impaired { check, cure, limit }).rule(Rule::Ec2Impaired))
}

/// Nothing asks for repair, and yet it takes no jobs.
fn out_of_service(case: &Case, reason: &ReasonKind, view: &View) -> Finding {
    let node = case.node;
    Finding::new(match reason {
        _ if node.has(Flags::POWERING_UP) => Transit::PoweringUpAgain,
        // Slurm times a silence only while the node is not DOWN.
        ReasonKind::Stale if !node.answers() && !node.is_drained() => Transit::Fit(Fit::Untimed),
        _ if !node.answers() => return silent(case, view),
        ReasonKind::Spot if spot_notice_stands(case) => Transit::SpotNotice,
        // Its agent would drain the node again after each resume.
        ReasonKind::Gpu(report) if let Some(id) = gpu::twin(case, report, view) => Transit::Twin(id.clone()),
        ReasonKind::Spot | ReasonKind::Gpu(_) => Transit::Fit(Fit::StaleReport),
        ReasonKind::Silent => Transit::Fit(Fit::Answers),
        ReasonKind::Registration => Transit::Fit(Fit::ValidAgain),
        ReasonKind::Stale if node.reason.is_none() => Transit::Fit(Fit::NoReason),
        ReasonKind::Stale => Transit::Fit(Fit::UnexpectedBoot),
        ReasonKind::Ours => Transit::Fit(Fit::Over),
        _ => Transit::Odd(node.state),
    })
}

/// Silence is a fault only once Slurm has given up on it, or it has not answered our recall.
fn silent(case: &Case, view: &View) -> Finding {
    let grace_ends = case.launch().and_then(|launch| launch.recalled).map(|at| at + view.config.short_pause());
    if grace_ends.map_or(case.node.is_down(), |end| case.now.steady >= end) && !case.node.runs_jobs() {
        return Finding::new(Fault::Silent);
    }
    Finding::new(Transit::Silent).suspect().until(grace_ends).next(match grace_ends {
        Some(_) => "it answers Slurm's new ping, or counts as dead",
        None => "it answers, or Slurm sets it DOWN at SlurmdTimeout",
    })
}

fn spot_notice_stands(case: &Case) -> bool {
    let named = GpuReport::parse(case.node.reason_text()).instance;
    named.is_none_or(|id| Some(&id) == case.id())
        && case.node.reason_time().is_none_or(|time| case.now.age(time) < SPOT_NOTICE_LASTS)
}
