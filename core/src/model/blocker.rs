//! What stands in a remedy's way. `Display` gives the sentence.

use derive_more::Display;

use super::{Ec2Error, JobId, NodeName, Rule, Time};

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Blocker {
    #[display("its instance is never terminated: {_0}")]
    OffLimits(OffLimits),
    #[display("its pool is only watched")]
    OnlyWatched,
    #[display("repairs are paused")]
    Paused { until: Time },
    #[display("someone holds it")]
    Held,
    #[display("it needs approval by `nodewarden repair`")]
    Approval,
    #[display("repairs wait, since the store was lost and holds may be missing")]
    StoreLost { until: Time },
    #[display("it will be rebooted when its slurmd answers, or Slurm sets it DOWN")]
    Unreachable,
    #[display("Slurm tries once more to reach it")]
    Recalling,
    #[display("the breaker is open: {why}")]
    Breaker { why: String, canary_at: Option<Time> },
    #[display("it will be drained first")]
    Undrained,
    #[display("it will be reserved for its tests first")]
    Unreserved,
    #[display("its jobs end first")]
    Jobs,
    #[display("its suspended job {_0} ends first")]
    SuspendedJob(JobId),
    #[display("squeue is asked for its jobs")]
    JobsUnknown,
    #[display("job {job} gets a moment to end, and is then requeued")]
    JobGrace { job: JobId, until: Time },
    #[display("its pool's budget of {places} at a time is taken")]
    Budget { places: u32 },
    #[display("another node of its pool is replaced first, to see whether a launch succeeds")]
    AfterTheFirst,
    #[display("replacing {node} for the same fault did not help, so look for a shared cause")]
    Futile { node: NodeName, until: Time },
    #[display("its pool has given up {_0} instances for the same fault, and no new one has shown yet that it helps")]
    Unproven(u32),
    #[display("its last {_0} instances each failed within minutes")]
    ShortLives(u32),
    #[display("its pool's last {_0} launches failed to boot")]
    FailingBoots(u32),
    #[display("EC2 refuses: {_0}")]
    Refused(Ec2Error),
    #[display("its pool is protected")]
    Protected,
    #[display("its pool cannot launch: {_0}")]
    NoReplacement(Ec2Error),
    #[display("it cannot launch: {}", _0.error)]
    NoCapacity(NoCapacity),
    #[display("EC2 does not list its instance")]
    Unlisted,
    #[display("EC2 is asked once more")]
    Unconfirmed,
    /// This and those below hold only an orphan back.
    #[display("doubtful instances are terminated one at a time")]
    SlowRelease,
    #[display("it may belong to a node that is booting")]
    BootingNode,
    #[display("not every pool has repair = \"auto\"")]
    NotAllAuto,
    #[display("it may belong to a node whose address we cannot read")]
    UnreadableNode,
    #[display("Slurm does not list all of the pools' nodes, and it may belong to one of them")]
    MissingNode,
}

#[derive(Clone, Debug, PartialEq, Display)]
pub enum OffLimits {
    #[display("it is this host; make cluster.tags single out compute nodes")]
    ThisHost,
    #[display("{_0}, which is in no pool, has its address")]
    Outsider(NodeName),
}

/// How long a wait may last before a person is called. `Timeouts::of` gives the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// For what should take a moment, or a few minutes.
    Step,
    Launch,
    /// As `Patience`, but jobs with a time limit get until then.
    Jobs,
    Patience,
}

/// Why a node cannot launch now.
#[derive(Clone, Debug, PartialEq)]
pub struct NoCapacity {
    pub error: Ec2Error,
    pub rule: Option<Rule>,
    pub until: Option<Time>,
    /// Slurm should look elsewhere meanwhile.
    pub parks: bool,
    pub needs_person: bool,
}

impl Blocker {
    pub fn when(self, blocks: bool) -> Result<(), Self> {
        if blocks { Err(self) } else { Ok(()) }
    }

    pub fn rule(&self) -> Option<Rule> {
        Some(match self {
            Self::OffLimits(_) => Rule::Tags,
            Self::OnlyWatched | Self::Approval => Rule::Repair,
            Self::Breaker { .. } => Rule::Breaker,
            Self::Budget { .. } => Rule::Budget,
            Self::Protected => Rule::ProtectAfter,
            Self::NoReplacement(error) if error.class().is_scarcity() => Rule::CapacityRest,
            Self::NoReplacement(_) | Self::FailingBoots(_) => Rule::LaunchTemplate,
            Self::NoCapacity(closed) => closed.rule?,
            Self::Unlisted => Rule::MissingInstance,
            Self::JobGrace { .. } => Rule::JobGrace,
            _ => return None,
        })
    }

    /// There is no `_` arm, so that no new wait goes without a deadline.
    pub fn limit(&self) -> Limit {
        use Blocker::*;
        match self {
            Unreachable | Recalling | Undrained | JobsUnknown | Unlisted | Unconfirmed | OnlyWatched | Refused(_) => {
                Limit::Step
            }
            NoCapacity(_) | AfterTheFirst | Unreserved => Limit::Launch,
            Jobs | SuspendedJob(_) | JobGrace { .. } => Limit::Jobs,
            OffLimits(_)
            | Paused { .. }
            | Held
            | Approval
            | StoreLost { .. }
            | Breaker { .. }
            | Budget { .. }
            | Futile { .. }
            | Unproven(_)
            | ShortLives(_)
            | FailingBoots(_)
            | Protected
            | NoReplacement(_)
            | SlowRelease
            | BootingNode
            | NotAllAuto
            | UnreadableNode
            | MissingNode => Limit::Patience,
        }
    }

    pub fn until(&self) -> Option<Time> {
        match self {
            Self::Paused { until }
            | Self::StoreLost { until }
            | Self::Futile { until, .. }
            | Self::JobGrace { until, .. } => Some(*until),
            Self::Breaker { canary_at: until, .. } | Self::NoCapacity(NoCapacity { until, .. }) => *until,
            _ => None,
        }
    }

    pub fn needs_person(&self) -> bool {
        use Blocker::*;
        matches!(
            self,
            OffLimits(_)
                | Approval
                | Breaker { .. }
                | Budget { places: 0 }
                | Protected
                | Futile { .. }
                | ShortLives(_)
                | Refused(_)
        ) || matches!(self, NoReplacement(error) if error.class().needs_person())
            || matches!(self, NoCapacity(closed) if closed.needs_person)
    }
}
