//! A scheduler that is just good enough: whole nodes, first come, first served.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::{controller::Record, reservations::Reserved};
use crate::model::{self, Base, InstanceId, JobId, JobKind, JobNodes, JobState, Time};

/// How long Slurm keeps a requeued job from starting again.
const REQUEUE_DELAY: TimeDelta = TimeDelta::seconds(121);
const CLEAN_UP: TimeDelta = TimeDelta::seconds(3);
const TIME_LIMIT: TimeDelta = TimeDelta::hours(4);
const MIN_JOB_AGE: TimeDelta = TimeDelta::minutes(5);
pub const OWN_RESERVATION: &str = "team";

/// How a job differs from a batch job that hangs at a fatal fault, and else runs to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Quirk {
    Plain,
    /// At a GPU's fatal fault.
    Crashes,
    /// It fails where it would have finished.
    Buggy,
    /// Its owner cancels it when it hangs.
    Cancelled,
    NoRequeue,
    NoKill,
    Interactive,
    /// It has two tasks.
    Array,
    /// A second job runs on its last node, on other GPUs.
    HasNeighbour,
    Reserved,
}

/// What a node does to the job that uses its GPUs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    None,
    Stalls,
    GpuFault,
}

#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    owner: u32,
    pub quirk: Quirk,
    /// The start of its nodes' names.
    pub prefix: &'static str,
    pub size: usize,
    pub length: TimeDelta,
    /// The first is the batch host.
    pub nodes: Vec<usize>,
    /// Only a test names its nodes.
    pub required: Vec<usize>,
    submitted: Time,
    pub started: Option<Time>,
    pub eligible: Time,
    suspended: bool,
    /// The job whose last node it shares.
    joins: Option<JobId>,
    pub restarts: u32,
    pub reservation: Option<String>,
    pub comment: Option<String>,
    /// It shows as COMPLETING until then.
    pub clean_at: Time,
    /// The batch host of its last run, and when Slurm ended that run, until the script has ended too.
    pub old_run: Option<(usize, Time)>,
    /// The instance on which its script last started.
    pub script_on: Option<InstanceId>,
    /// The batch host of its last run.
    pub last_host: Option<usize>,
    /// Since when a GPU's fault has hit this run.
    pub struck: Option<Time>,
    /// The runs that the daemon has started, by the comments that it left.
    pub hurried: BTreeSet<u32>,
    pub ended: Option<(JobState, Time)>,
}

#[derive(Default)]
pub struct Jobs {
    /// Those that have not ended.
    pub all: Vec<Job>,
    pub ended: Vec<Job>,
    pub submitted: u64,
    pub finished: u64,
}

impl Jobs {
    pub fn submit(&mut self, prefix: &'static str, size: usize, length: TimeDelta, quirk: Quirk, now: Time) {
        self.submitted += 1;
        let job = Job {
            id: self.submitted.into(),
            owner: self.submitted as u32 % 3 + 1,
            quirk,
            prefix,
            size,
            length,
            nodes: Vec::new(),
            required: Vec::new(),
            submitted: now,
            started: None,
            eligible: now,
            suspended: false,
            joins: None,
            restarts: 0,
            reservation: (quirk == Quirk::Reserved).then(|| OWN_RESERVATION.into()),
            comment: None,
            clean_at: now,
            old_run: None,
            script_on: None,
            last_host: None,
            struck: None,
            hurried: BTreeSet::new(),
            ended: None,
        };
        let task = |index| Job { id: format!("{}_{index}", job.id).parse().expect("a valid id"), ..job.clone() };
        match quirk {
            Quirk::Array => self.all.extend([task(1), task(2)]),
            Quirk::HasNeighbour => {
                self.submitted += 1;
                let neighbour = Job { id: self.submitted.into(), size: 1, joins: Some(job.id), ..job.clone() };
                self.all.extend([job, neighbour]);
            }
            _ => self.all.push(job),
        }
    }

    pub fn running_on(&self, node: usize) -> Option<&Job> {
        self.all.iter().find(|job| job.runs_on(node))
    }

    /// `scontrol suspend` or `resume`, for the job on a node.
    pub fn suspend(&mut self, node: usize, suspended: bool, records: &mut [Record]) -> Option<JobId> {
        let job = self.all.iter_mut().find(|job| job.runs_on(node)).filter(|job| job.quirk != Quirk::HasNeighbour)?;
        job.suspended = suspended;
        for &node in &job.nodes {
            records[node].has_suspended_job = suspended;
            records[node].node.state.base = if suspended { Base::Idle } else { Base::Allocated };
        }
        Some(job.id)
    }

    /// Returns the nodes on which a job has just started. A job that hangs runs to its time limit.
    pub fn tick(
        &mut self,
        records: &mut [Record],
        reserved: &Reserved,
        harm: impl Fn(usize) -> Harm,
        now: Time,
    ) -> Vec<usize> {
        self.ended.retain(|job| job.ended.is_some_and(|(_, time)| now - time < MIN_JOB_AGE));
        for at in (0..self.all.len()).rev() {
            if let Some(state) = self.all[at].run(&harm, now) {
                self.finished += u64::from(state == JobState::Ended && self.all[at].required.is_empty());
                self.end(at, state, records, now);
            }
        }
        let (mut queue, mut started) = (Vec::from_iter(0..self.all.len()), Vec::new());
        queue.retain(|&at| self.all[at].started.is_none() && self.all[at].eligible.max(self.all[at].clean_at) <= now);
        queue.sort_by_key(|&at| self.all[at].reservation.is_none());
        for at in queue {
            let host = self.all.iter().find(|job| Some(job.id) == self.all[at].joins && job.started.is_some());
            let shared = host.and_then(|job| job.nodes.last().copied()).filter(|&node| records[node].node.in_service());
            let job = &mut self.all[at];
            if job.nodes.is_empty() {
                job.nodes = shared.map_or_else(|| allocate(job, records, reserved, now), |node| vec![node]);
            }
            if !job.nodes.is_empty() && job.nodes.iter().all(|&node| records[node].node.runs_jobs()) {
                job.started = Some(now);
                started.extend(&job.nodes);
            }
        }
        started
    }

    /// What Slurm does to each job that has lost a node, or whose node was drained before it could start.
    pub fn requeue_broken(&mut self, records: &mut [Record], now: Time) {
        for at in (0..self.all.len()).rev() {
            let job = &mut self.all[at];
            let has_started = job.started.is_some();
            let lost = |&node: &usize| {
                !(records[node].node.is_allocated() || records[node].has_suspended_job)
                    || !has_started && records[node].node.is_drained()
            };
            match job.quirk {
                _ if !job.nodes.iter().any(lost) => {}
                Quirk::NoKill if has_started && job.nodes.len() > 1 => {
                    let has_lost_its_script = lost(&job.nodes[0]);
                    job.nodes.retain(|node| !lost(node));
                    if has_lost_its_script {
                        self.end(at, JobState::Failed, records, now);
                    }
                }
                Quirk::NoRequeue | Quirk::Interactive if has_started => {
                    self.end(at, JobState::NodeFailed, records, now)
                }
                _ => self.requeue(at, records, now),
            }
        }
    }

    pub fn requeue(&mut self, at: usize, records: &mut [Record], now: Time) {
        let job = &mut self.all[at];
        let nodes = std::mem::take(&mut job.nodes);
        job.old_run = job.started.take().filter(|_| job.ended.take().is_none()).map(|_| (nodes[0], now));
        job.last_host = job.old_run.map(|(host, _)| host).or(job.last_host);
        (job.submitted, job.clean_at, job.eligible) = (now, now + CLEAN_UP, now + REQUEUE_DELAY);
        (job.suspended, job.struck, job.restarts) = (false, None, job.restarts + 1);
        self.free(&nodes, records, now);
    }

    pub fn end(&mut self, at: usize, state: JobState, records: &mut [Record], now: Time) {
        let job = Job { ended: Some((state, now)), ..self.all.remove(at) };
        self.free(&job.nodes, records, now);
        self.ended.push(job);
    }

    fn free(&self, nodes: &[usize], records: &mut [Record], now: Time) {
        for &node in nodes.iter().filter(|node| !self.all.iter().any(|job| job.nodes.contains(node))) {
            let record = &mut records[node];
            if record.node.is_allocated() {
                record.node.state.base = Base::Idle;
            }
            (record.idle_since, record.has_suspended_job) = (now, false);
        }
    }

    /// What `SLURM_RESUME_FILE` says.
    pub fn waiting_for(&self, resumed: &[usize], records: &[Record]) -> Vec<JobNodes> {
        let names = |job: &Job| {
            job.nodes
                .iter()
                .filter(|node| resumed.contains(node))
                .map(|&node| records[node].node.name.clone())
                .collect()
        };
        self.all
            .iter()
            .map(|job| JobNodes { id: job.id, nodes: names(job) })
            .filter(|job| !job.nodes.is_empty())
            .collect()
    }

    /// What `squeue` says, with a clock that is off by `error`.
    pub fn listing(&self, records: &[Record], now: Time, error: TimeDelta) -> model::Jobs {
        let row = |job: &Job| {
            let nodes: Vec<_> = job.nodes.iter().map(|&node| records[node].node.name.clone()).collect();
            let end = job.ended.map(|(_, time)| time).or(job.started.map(|start| start + TIME_LIMIT));
            model::Job {
                uid: job.owner,
                state: job.state(now),
                kind: match job.quirk {
                    Quirk::NoRequeue => JobKind::NoRequeue,
                    Quirk::Interactive => JobKind::Interactive,
                    _ => JobKind::Requeueable,
                },
                required: job.required.iter().map(|&node| records[node].node.name.clone()).collect(),
                partitions: "gpu".into(),
                batch_host: nodes.first().cloned(),
                restarts: job.restarts,
                reservation: job.reservation.clone(),
                submitted: Some(job.submitted + error),
                eligible: Some(job.eligible + error),
                started: job.started.map(|time| time + error),
                ends: end.map(|time| time + error),
                ..model::Job::new(job.id, format!("user{}", job.owner), nodes)
            }
        };
        self.all.iter().chain(&self.ended).map(row).collect()
    }
}

impl Job {
    pub fn runs_on(&self, node: usize) -> bool {
        self.started.is_some() && self.nodes.contains(&node)
    }

    pub fn state(&self, now: Time) -> JobState {
        match (self.ended, self.started) {
            (Some((state, _)), _) => state,
            (_, Some(_)) if self.suspended => JobState::Suspended,
            (_, Some(_)) => JobState::Running,
            _ if now < self.clean_at => JobState::Completing,
            _ if self.nodes.is_empty() => JobState::Pending,
            _ => JobState::Configuring,
        }
    }

    /// Returns how it has just ended, if it has.
    fn run(&mut self, harm: impl Fn(usize) -> Harm, now: Time) -> Option<JobState> {
        let age = now - self.started.filter(|_| !self.suspended)?;
        let harm = self.nodes.iter().map(|&node| harm(node)).max()?;
        let is_spared = harm == Harm::GpuFault && self.joins.is_some();
        self.struck = self.struck.or((harm == Harm::GpuFault).then_some(now));
        match self.quirk {
            Quirk::Crashes if harm == Harm::GpuFault => Some(JobState::Failed),
            Quirk::Cancelled if harm != Harm::None => Some(JobState::Ended),
            _ if age < self.length || harm != Harm::None && !is_spared && age < TIME_LIMIT => None,
            Quirk::Buggy => Some(JobState::Failed),
            _ => Some(JobState::Ended),
        }
    }
}

fn allocate(job: &Job, records: &mut [Record], reserved: &Reserved, now: Time) -> Vec<usize> {
    let fits = |&node: &usize| {
        let record = &records[node];
        (job.required.is_empty() || job.required.contains(&node))
            && record.is_schedulable()
            && record.node.name.as_str().starts_with(job.prefix)
            && reserved.admits(job, &record.node.name, now)
    };
    let mut nodes: Vec<_> = (0..records.len()).filter(fits).collect();
    if nodes.len() < job.size {
        return Vec::new();
    }
    nodes.sort_by_key(|&node| (!reserved.keeps(job, &records[node].node.name), records[node].node.is_off()));
    nodes.truncate(job.size);
    nodes.iter().for_each(|&node| records[node].node.state.base = Base::Allocated);
    nodes
}
