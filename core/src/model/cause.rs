//! What is the matter with a node. Each variant carries its evidence, and `Display` gives the sentence.
//!
//! A sentence becomes part of a Reason, and equal Reasons share a command, so none names a node or an instance.

use std::{borrow::Cow, sync::Arc};

use chrono::TimeDelta;
use derive_more::{Display, From};

use super::{
    BootFailure, Ec2Error, Goal, GpuReport, InstanceId, InstanceState, Limit, ScheduledEvent, State, StateReason,
    TestName, Verdict, human, stamp,
};

#[derive(Clone, Debug, PartialEq, Display, From)]
pub enum Cause {
    Healthy(Healthy),
    Fault(Fault),
    Transit(Transit),
    Held(Holder),
    Unmanaged(Unmanaged),
}

impl Cause {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Healthy(_) => Verdict::Healthy,
            Self::Fault(_) => Verdict::Unhealthy,
            Self::Transit(_) => Verdict::Waiting,
            Self::Held(_) => Verdict::Held,
            Self::Unmanaged(_) => Verdict::Unmanaged,
        }
    }

    /// Most nodes are healthy, and their sentence takes no memory.
    pub fn sentence(&self) -> Cow<'static, str> {
        if let Self::Healthy(how) = self { Cow::Borrowed(how.into()) } else { self.to_string().into() }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Fault(fault) = self { Some(fault) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::IntoStaticStr)]
pub enum Healthy {
    #[strum(serialize = "in service")]
    InService,
    #[strum(serialize = "powered down")]
    PoweredDown,
}

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Unmanaged {
    #[display("it is a FUTURE node")]
    Future,
    #[display("its instance lacks our tags, namely {_0}")]
    Untagged(Arc<str>),
}

/// Something is wrong. A new variant needs no other line here: it then starts with a reboot, and passes the whole gate.
#[derive(Clone, Debug, PartialEq, Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// The fault struck before the launch was first in service.
    #[display("{_1}")]
    Boot(BootFailure, Box<Fault>),
    #[display("its slurmd did not register within Slurm's ResumeTimeout")]
    ResumeTimeout,
    #[display("its slurmd did not register within {}", human(*_0))]
    NeverRegistered(TimeDelta),
    #[display("it was set DOWN while booting: {_0}")]
    DownWhileBooting(String),
    #[display("its job no longer waits for it")]
    Unwanted,

    Dead(Death),
    SpotReclaimed(Death),
    /// EC2 took the launch back for want of capacity.
    #[display("{_0}")]
    TakenBack(Death, Ec2Error),
    #[display("EC2 has not listed its instance for {}, and its slurmd is silent", human(*limit))]
    Unlisted {
        limit: TimeDelta,
        was_up: bool,
    },
    #[display("EC2's {check} status check has failed for {}", human(*limit))]
    Impaired {
        check: &'static str,
        cure: Rung,
        limit: TimeDelta,
    },
    #[display("EC2 has scheduled {}{}", _0.code, _0.not_before.map(|at| format!(" for {}", stamp(at))).unwrap_or_default())]
    Scheduled(ScheduledEvent),
    /// Its turn in a rollout has come.
    #[display("it is due for {_0}")]
    Rollout(Goal),

    #[display("Slurm set it DOWN, and its slurmd is not responding")]
    Silent,
    #[display("its registration is invalid: {_0}")]
    InvalidRegistration(String),
    #[display("its slurmd registered with too few GPUs, CPUs or memory")]
    ShortRegistration,
    /// `grace_is_over` for the one job that it is fatal to.
    #[display("{history}: {}", report.fault)]
    Gpu {
        report: GpuReport,
        history: GpuHistory,
        grace_is_over: bool,
    },
    #[display("it failed the test {test}: {detail}")]
    TestFailed {
        test: TestName,
        detail: String,
    },
    #[display("its Reason asks for a reboot: {_0}")]
    AsksForReboot(String),
    #[display("its Reason asks for repair: {_0}")]
    AsksForRepair(String),
    /// A checker's Reason that is in `reasons.replace`.
    #[display("its Reason asks for repair: {_0}")]
    Flagged(String),
    /// One that a reboot may cure.
    #[display("its Reason asks for repair: {_0}")]
    Curable(String),
    #[display("it has been COMPLETING for {}", human(*_0))]
    Completing(TimeDelta),
    #[display("it has waited for its power-down for {}", human(*_0))]
    StuckPowerDown(TimeDelta),
    #[display("its replacement is planned: {_0}")]
    Updated(String),
    #[display("it was set DOWN: {_0}")]
    SetDown(String),
    #[display("{who} asked for repair: {reason}")]
    RepairRequested {
        who: String,
        reason: String,
        force: bool,
    },

    /// This and the next two carry the first fault's sentence, which our own Reason has since hidden.
    Terminating(Arc<str>),
    RebootUnsent(Arc<str>),
    Unreplaced(Arc<str>),
    #[display("it could not be rebooted")]
    RebootRefused,
    #[display("it has not returned from our reboot in {}", human(*_0))]
    RebootTimedOut(TimeDelta),
    #[display("it has not returned from EC2's reboot in {}", human(*_0))]
    HardRebootTimedOut(TimeDelta),

    #[display("it has no instance")]
    NoInstance,
    #[display("it has no instance and takes no jobs: {_0}")]
    LeftOut(String),
    #[display("it is powered down, yet marked NOT_RESPONDING")]
    LeftSilent,
}

#[derive(Clone, Debug, PartialEq, Display)]
#[display("its instance is {state}{}", reason.as_ref().map(StateReason::in_brackets).unwrap_or_default())]
pub struct Death {
    pub state: InstanceState,
    pub reason: Option<StateReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum GpuHistory {
    #[display("its GPU check failed")]
    First,
    #[display("its GPU check failed again after a reboot")]
    AfterReboot,
    #[display("a GPU that keeps failing failed again")]
    KnownBad,
}

/// Says which of the gate's questions a remedy may skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// An instance that has served may be broken.
    Fault,
    /// It is dead, never served, or is no longer needed.
    Unused,
    /// It works, but will not for ever.
    Planned,
    /// `nodewarden repair`.
    Requested,
    /// The fleet is stopped or updated, so the instance has to go whatever comes after it.
    Ordered,
}

/// The remedies, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rung {
    Wait,
    Reboot,
    /// By EC2, which ends in a hard reset.
    HardReboot,
    Replace,
}

impl Fault {
    pub fn class(&self) -> Class {
        use Fault::*;
        match self {
            RepairRequested { .. } => Class::Requested,
            Updated(_) => Class::Ordered,
            Scheduled(_) | Rollout(_) => Class::Planned,
            StuckPowerDown(_) => Class::Unused,
            Boot(..) | DownWhileBooting(_) | Unwanted | Terminating(_) | Unlisted { was_up: false, .. } => {
                Class::Unused
            }
            Dead(_) | SpotReclaimed(_) | TakenBack(..) | Unreplaced(_) | NoInstance | LeftOut(_) | LeftSilent => {
                Class::Unused
            }
            _ => Class::Fault,
        }
    }

    pub fn first_rung(&self) -> Rung {
        use Fault::*;
        match self {
            Rollout(Goal::Reboot) => Rung::Reboot,
            // A reboot from within does not clear it.
            Scheduled(event) if event.ends_with_a_reboot() => Rung::HardReboot,
            _ if self.class() != Class::Fault => Rung::Replace,
            Gpu { report, history, .. } if !report.reboot || *history != GpuHistory::First => Rung::Replace,
            Impaired { cure, .. } => *cure,
            Unlisted { .. } | AsksForRepair(_) | Flagged(_) | SetDown(_) | RebootRefused | HardRebootTimedOut(_) => {
                Rung::Replace
            }
            Silent | RebootTimedOut(_) => Rung::HardReboot,
            _ => Rung::Reboot,
        }
    }

    /// What makes it the same fault as another, however its evidence is worded. Those that only carry on an earlier
    /// one have none. It is stored as text, so a new variant needs no new store format.
    pub fn kind(&self) -> Option<&'static str> {
        (!matches!(self.root(), Self::Terminating(_) | Self::RebootUnsent(_) | Self::Unreplaced(_)))
            .then(|| self.root().into())
    }

    /// It says that a remedy failed, and not what was wrong.
    pub fn is_failed_remedy(&self) -> bool {
        matches!(self, Self::RebootRefused | Self::RebootTimedOut(_) | Self::HardRebootTimedOut(_))
    }

    /// Whether its cause may lie in what the nodes share. A GPU's report and a person's word are about one machine.
    pub fn may_be_shared(&self) -> bool {
        use Fault::*;
        self.class() == Class::Fault && !matches!(self, Gpu { .. } | SetDown(_) | AsksForRepair(_) | AsksForReboot(_))
    }

    /// Whether its node's jobs are ended, rather than waited for.
    pub fn ends_jobs(&self) -> bool {
        use Fault::*;
        matches!(self, Silent | Unlisted { .. } | RepairRequested { force: true, .. } | Gpu { grace_is_over: true, .. })
    }

    pub fn boot_failure(&self) -> Option<BootFailure> {
        if let Self::Boot(kind, _) = self { Some(*kind) } else { None }
    }

    /// The fault itself, whenever it struck.
    pub fn root(&self) -> &Self {
        if let Self::Boot(_, fault) = self { fault } else { self }
    }
}

/// Nothing is known to be wrong, but the node is on its way somewhere.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Transit {
    #[display("Slurm has asked for an instance")]
    Wanted,
    #[display("EC2 has not answered its launch yet")]
    Ordered,
    #[display("it cannot launch: {_0}")]
    CannotLaunch(Ec2Error),
    #[display("its partitions are INACTIVE")]
    Inactive,
    #[display("it is powering up, and has no instance yet")]
    PoweringUp,
    #[display("its instance is booting")]
    Booting,
    #[display("Slurm takes it for up, but has not heard from its slurmd")]
    Unheard,
    #[display("Slurm is powering it up again")]
    PoweringUpAgain,
    #[display("its job has asked for a reboot")]
    JobReboot {
        sent: bool,
    },

    #[display("Slurm has heard from it, but neither its NodeAddr nor its InstanceId names an instance")]
    Unrecognised,
    #[display("its record is ambiguous; look for a line break in its Comment, Extra or features")]
    Garbled,
    #[display("Slurm does not list it, though it has an instance")]
    NotInSlurm,
    #[display("it has no instance, and Slurm has not set it DOWN yet")]
    NotDownYet,
    #[display("EC2 does not list its instance{}", if *answers { ", but its slurmd answers" } else { "" })]
    Unlisted {
        answers: bool,
    },
    #[display("its slurmd is silent")]
    Silent,
    #[display("it was only just taken out of service: {_0}")]
    Settling(String),
    #[display("EC2 is reclaiming its Spot instance")]
    SpotNotice,
    #[display("Slurm shows it as {_0}")]
    Odd(State),
    #[display("a second instance, {_0}, runs as this node and has drained it")]
    Twin(InstanceId),

    #[display("someone has asked for a reboot")]
    RebootRequested,
    #[display("someone is rebooting it")]
    TheirReboot,
    #[display("we are rebooting it")]
    OurReboot,
    /// `checked` once its checker has had time to speak.
    #[display("it is back from our reboot")]
    Rebooted {
        checked: bool,
    },
    Fit(Fit),
    #[display("it is being tested before users get it")]
    Testing,

    #[display("Slurm is about to power it down")]
    PowerDownRequested,
    #[display("it is powering down")]
    PoweringDown,
    #[display("it is powering down, and its instance is gone")]
    Emptied,
    #[display("Slurm has powered it down")]
    PoweredDown,
    #[display("it is powered down, but its instance runs")]
    LeftRunning {
        overdue: bool,
    },
    #[display("slurmctld has forgotten that it is up; restart slurmd on it")]
    Forgotten {
        overdue: bool,
    },
    /// Its pool or the fleet is stopped, for this reason.
    #[display("{why}")]
    Stopping {
        why: String,
        force: bool,
    },
}

impl Transit {
    /// There is no `_` arm, so that no new wait goes without a deadline.
    pub fn limit(&self) -> Limit {
        use Transit::*;
        match self {
            Wanted
            | Ordered
            | Unheard
            | Unrecognised
            | NotDownYet
            | Unlisted { .. }
            | Silent
            | SpotNotice
            | Odd(_)
            | Twin(_)
            | Garbled
            | NotInSlurm
            | Rebooted { .. }
            | Fit(_)
            | PoweringDown
            | Emptied
            | PoweredDown
            | Stopping { .. } => Limit::Step,
            PoweringUp | Booting | PoweringUpAgain | JobReboot { .. } | TheirReboot | OurReboot | Testing => {
                Limit::Launch
            }
            RebootRequested | PowerDownRequested => Limit::Jobs,
            CannotLaunch(_) | Inactive | Settling(_) | LeftRunning { .. } | Forgotten { .. } => Limit::Patience,
        }
    }
}

/// Why a node that is out of service may come back.
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Fit {
    #[display("its new slurmd has registered")]
    Registered,
    #[display("the report on it is stale")]
    StaleReport,
    #[display("its slurmd has since registered with all that it should have")]
    ValidAgain,
    #[display("its slurmd answers again")]
    Answers,
    #[display("it is DOWN with no Reason, and its slurmd answers")]
    NoReason,
    #[display("it is back from a boot that Slurm did not expect")]
    UnexpectedBoot,
    #[display("what it was set DOWN for is over, and Slurm has yet to time its silence")]
    Untimed,
    #[display("it is back from a slow reboot")]
    SlowReboot,
    #[display("it no longer needs repair")]
    Over,
}

/// Who has the node, so that we keep out.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Holder {
    #[display("{who} holds it: {reason}")]
    Command { who: String, reason: String },
    #[display("{}: {reason}", who.as_ref().map_or("it was drained".into(), |who| format!("{who} drained it")))]
    Drain { who: Option<String>, reason: String },
    #[display("it was drained while it booted, and Slurm has erased the Reason")]
    ErasedDrain,
    #[display("it is in a maintenance reservation")]
    Maintenance,
    #[display("it was rebooted with nextstate=down")]
    RebootedDown,
    #[display("someone rebooted it, and it has not returned in {}", human(*_0))]
    NotBack(TimeDelta),
}
