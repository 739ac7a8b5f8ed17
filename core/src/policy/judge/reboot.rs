//! A reboot of ours that is under way.

use super::{Finding, gpu};
use crate::memory::RebootStage;
use crate::model::{Fault, Flags, ReasonKind, Rule, Transit};
use crate::policy::{Case, View};

pub fn ours(case: &Case, reason: &ReasonKind, view: &View) -> Option<Finding> {
    let (reboot, limit) = (case.memory.reboot()?, case.pool.timeouts.reboot);
    Some(match reboot.stage {
        RebootStage::Back(_) if has_failed_again(case, reason) => return None,
        RebootStage::Back(since) if case.node.answers() => {
            Finding::new(Transit::Rebooted { checked: case.outlasted(Some(since), view.config.tick()) })
                .next("it will be resumed, unless its check fails again")
        }
        RebootStage::Refused => Finding::new(Fault::RebootRefused),
        RebootStage::Intended => Finding::new(Fault::RebootUnsent(case.cause_so_far())),
        // It did return. Its silence since is another matter.
        _ if case.outlasted(Some(reboot.since), limit) && has_returned(case) => return None,
        _ if case.outlasted(Some(reboot.since), limit) => {
            Finding::new(if reboot.hard { Fault::HardRebootTimedOut(limit) } else { Fault::RebootTimedOut(limit) })
                .rule(Rule::Reboot)
        }
        _ => {
            Finding::new(Transit::OurReboot).suspect().rule(Rule::Reboot).until(reboot.since + limit).next(match reboot
                .hard
            {
                true => "it is replaced if it does not return",
                false => "EC2 reboots it if it does not return",
            })
        }
    })
}

fn has_returned(case: &Case) -> bool {
    !case.node.has(Flags::REBOOT_REQUESTED | Flags::REBOOT_ISSUED)
        && case.launch_is(|it| it.slurmd_start.is_some() && it.slurmd_start < case.node.slurmd_start)
}

fn has_failed_again(case: &Case, reason: &ReasonKind) -> bool {
    let is_flagged =
        matches!(reason, ReasonKind::Replace | ReasonKind::Curable) && !case.reason_predates(case.node.boot_time);
    is_flagged || case.node.has(Flags::INVALID_REG) || gpu::fresh(case, reason).is_some()
}
