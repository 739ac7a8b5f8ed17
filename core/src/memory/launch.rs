//! A launch is one instance's time as one node.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::NodeMemory;
use crate::model::{
    BootFailure, Ec2Error, Flags, Impairment, Instance, InstanceId, JobId, Launched, Node, Now, ReasonKind, Time,
};

/// An instance that fails before it has been in service for this long is short-lived.
const PROBATION: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Booting,
    /// It has been in service.
    Served,
    /// It was in service when slurmctld forgot it.
    Lost,
}

/// Slurm has called `resume` for a running instance, as 22.05 does for `sbatch --reboot`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobReboot {
    Asked,
    Sent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub instance: InstanceId,
    pub address: Option<IpAddr>,
    pub image: Option<Arc<str>>,
    pub began: Time,
    #[serde(alias = "ours")]
    pub launched_by_us: bool,
    pub phase: Phase,
    /// Slurm's `SlurmdStartTime`: the predecessor's while booting, then its own.
    pub slurmd_start: Option<Time>,
    /// Its own, from when it has registered and has only its tests left to pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits_tests: Option<Time>,
    /// The multi-node job that it was launched for.
    pub job: Option<JobId>,
    /// When `resume` asked for it.
    pub requested: Option<Time>,
    /// When Slurm was first seen to have its address.
    pub bound: Option<Time>,
    pub failure: Option<BootFailure>,
    /// We are about to terminate it, or have tried to.
    #[serde(alias = "doomed")]
    pub terminating: bool,
    /// Slurm has called `suspend` for it.
    pub suspended: bool,
    /// Its job did not get all of its instances, or got this one too late.
    #[serde(alias = "stranded")]
    pub unwanted: bool,
    pub off_since: Option<Time>,
    pub impaired_since: Option<Time>,
    /// When our last reboot was sent.
    pub rebooted: Option<Time>,
    /// The same, for each kind of fault.
    #[serde(default)]
    pub rebooted_for: BTreeMap<Arc<str>, Time>,
    /// When it was first in service, until its probation is over.
    pub on_probation: Option<Time>,
    /// Since when it is DOWN or drained with a Reason of a person or a checker, if it has answered meanwhile.
    pub flagged_since: Option<Time>,
    /// Someone's reboot of it was to end in a resume.
    #[serde(default)]
    pub resume_promised: bool,
    /// EC2's answer to our last try at terminating it, if only a person can change that.
    pub refused: Option<Box<Ec2Error>>,
    /// When we last made Slurm ping it again.
    pub recalled: Option<Time>,
    /// Since when it runs no job, and yet is COMPLETING or waits for a power-down.
    pub completing_since: Option<Time>,
    /// Slurm's stamp on a Reason that the node still had in service.
    pub old_reason: Option<Time>,
    /// Its agent's GPUs have been compared with the bad ones.
    #[serde(alias = "vetted")]
    pub gpus_checked: bool,
    pub job_reboot: Option<JobReboot>,
    /// Of its launch template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    /// The date of EC2's event of which its jobs' owners have been warned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_of: Option<Time>,
    /// This run of the daemon has met it alive. Until then, what the store says of it may be old.
    #[serde(skip)]
    pub watched: bool,
}

impl Launch {
    pub fn new(instance: InstanceId, began: Time, phase: Phase) -> Self {
        Self {
            instance,
            began,
            phase,
            address: None,
            image: None,
            launched_by_us: false,
            slurmd_start: None,
            awaits_tests: None,
            job: None,
            requested: None,
            bound: None,
            failure: None,
            terminating: false,
            suspended: false,
            unwanted: false,
            off_since: None,
            impaired_since: None,
            rebooted: None,
            rebooted_for: BTreeMap::new(),
            on_probation: None,
            flagged_since: None,
            resume_promised: false,
            refused: None,
            recalled: None,
            completing_since: None,
            old_reason: None,
            gpus_checked: false,
            job_reboot: None,
            version: None,
            warned_of: None,
            watched: true,
        }
    }

    /// The start of its own slurmd, while Slurm should know of that.
    pub fn registered(&self) -> Option<Time> {
        match self.phase {
            Phase::Booting => self.awaits_tests,
            Phase::Served => self.slurmd_start,
            Phase::Lost => None,
        }
    }

    pub fn is_unproven(&self) -> bool {
        self.phase == Phase::Booting || self.on_probation.is_some()
    }
}

impl NodeMemory {
    readers! {
        launch: Option<&Launch> = as_deref;
        unlisted_since: Option<Time> = clone;
        missed_again: Option<Time> = clone;
        was_off: bool = clone;
    }

    /// Most calls change nothing, and then the launch stays shared.
    pub(super) fn change_launch(&mut self, change: impl FnOnce(&mut Launch)) {
        let Some(shared) = &mut self.launch else { return };
        let mut launch = Launch::clone(shared);
        change(&mut launch);
        if launch != **shared {
            *shared = launch.into();
        }
    }

    pub fn short_lives(&self) -> u32 {
        self.short_lives.map_or(0, |(count, _)| count)
    }

    pub fn last_short_life(&self) -> Option<Time> {
        self.short_lives.map(|(_, ended)| ended)
    }

    pub fn launch_ordered(&mut self, slurmd_start: Option<Time>) {
        self.predecessor = slurmd_start;
    }

    pub fn launched(&mut self, Launched { id, address, image }: Launched, is_static: bool, now: Now) {
        let request = self.resume_request.take();
        (self.refusal, self.repair_request, self.wait) = (None, None, None);
        self.listed();
        self.launch = Some(Arc::new(Launch {
            address,
            image,
            launched_by_us: true,
            slurmd_start: self.predecessor.take(),
            // A repeated order may be answered long after Slurm gave up on the node.
            unwanted: request.is_none() && !is_static,
            job: request.as_ref().and_then(|request| request.job),
            requested: request.map(|request| request.since),
            ..Launch::new(id, now.steady, Phase::Booting)
        }));
    }

    /// The node turns out to have this launch, or none. Returns the one that it was thought to have.
    pub fn identified(&mut self, launch: Option<Launch>) -> Option<Launch> {
        self.listed();
        // An instance that was given up may return, with no trace of the slurmd that our reboot was to replace.
        if launch.is_some() {
            self.reboot_abandoned();
        }
        std::mem::replace(&mut self.launch, launch.map(Arc::new)).map(Arc::unwrap_or_clone)
    }

    pub fn launch_ended(&mut self, now: Now) {
        if let Some(launch) = self.identified(None) {
            let failed = self.repair().is_some_and(|it| it.counts && it.instance.as_ref() == Some(&launch.instance));
            self.short_lives = (failed && launch.is_unproven()).then(|| (self.short_lives() + 1, now.steady));
        }
        self.repair_request = None;
    }

    pub fn seen_awaiting_tests(&mut self, node: &Node) {
        self.change_launch(|launch| launch.awaits_tests = node.slurmd_start);
    }

    pub fn forgotten_by_slurm(&mut self) {
        self.repair = None;
        self.change_launch(|launch| (launch.slurmd_start, launch.phase) = (launch.registered(), Phase::Lost));
    }

    /// A boot that came into service unwatched has what is left of its probation.
    pub fn found_to_have_served(&mut self, node: &Node, now: Now) {
        let since = node.slurmd_start.map(|start| now.mark(start)).filter(|since| now.since(*since) < PROBATION);
        self.change_launch(|it| it.on_probation = it.on_probation.or(since.filter(|_| it.phase == Phase::Booting)));
        self.slurmd_found(node);
    }

    fn slurmd_found(&mut self, node: &Node) {
        self.change_launch(|it| (it.phase, it.slurmd_start) = (Phase::Served, node.slurmd_start.or(it.slurmd_start)));
    }

    /// Says whether that ends its probation.
    pub fn seen_in_service(&mut self, node: &Node, now: Now) -> bool {
        self.change_launch(|it| {
            it.on_probation = it.on_probation.or((it.phase == Phase::Booting).then_some(now.steady))
        });
        self.slurmd_found(node);
        self.change_launch(|launch| {
            (launch.terminating, launch.suspended, launch.unwanted) = (false, false, false);
            (launch.failure, launch.recalled, launch.old_reason) = (None, None, node.reason_time());
            (launch.resume_promised, launch.refused) = (false, None);
        });
        let is_proven = self.launch().and_then(|it| it.on_probation).is_some_and(|since| now.since(since) >= PROBATION);
        if is_proven {
            self.change_launch(|launch| launch.on_probation = None);
            self.short_lives = None;
        }
        is_proven
    }

    pub fn seen_in_ec2(&mut self, instance: Option<&Instance>, impaired: Option<&Impairment>, now: Now) {
        self.change_launch(|launch| {
            launch.address = instance.and_then(|it| it.addresses.first().copied()).or(launch.address);
            launch.watched |= instance.is_some();
            launch.image = launch.image.take().or_else(|| instance?.image.clone());
            launch.version = launch.version.or_else(|| instance?.version);
            let since = |check: &Impairment| check.since.map_or(now.steady, |since| now.mark(since));
            launch.impaired_since = impaired.map(|check| launch.impaired_since.unwrap_or(since(check)));
        });
    }

    /// `off` is since when Slurm takes it for powered down, if this is the first sight of that.
    pub fn seen_in_slurm(&mut self, node: &Node, off: Option<Time>, now: Now) {
        // A quick boot may fail before EC2 has listed its instance.
        let just_failed = self.was_off && node.answers() && node.is_drained();
        self.was_off = self.launch.is_none() && (node.is_off() || node.has(Flags::POWERING_UP) || just_failed);
        self.change_launch(|launch| {
            let is_bound = node.address.is_some() && node.address == launch.address;
            launch.bound = launch.bound.or(is_bound.then_some(now.steady));
            launch.off_since = off.map(|first_sight| launch.off_since.unwrap_or(first_sight));
            launch.job_reboot.take_if(|_| off.is_some() || !node.has(Flags::POWERING_UP));
            let completing = !node.runs_jobs() && node.has(Flags::COMPLETING | Flags::POWER_DOWN);
            let flagged = matches!(node.reason_kind(), ReasonKind::Unknown | ReasonKind::Refused(_));
            launch.flagged_since = launch.flagged_since.or(node.answers().then_some(now.steady)).filter(|_| flagged);
            launch.resume_promised |= node.resumes_after_reboot;
            launch.completing_since = completing.then(|| launch.completing_since.unwrap_or(now.steady));
        });
    }

    pub fn listed(&mut self) {
        (self.unlisted_since, self.missed_again, self.sought) = (None, None, None);
    }

    /// A node that points elsewhere now starts its wait afresh.
    pub fn points_at_unlisted(&mut self, node: &Node) {
        let sought = (node.address, node.instance_id.clone());
        if self.sought.as_deref().is_some_and(|before| *before != sought) {
            self.listed();
        }
        self.sought = Some(sought.into());
    }

    /// Its slurmd answers, so no more than `limit` of the wait counts.
    pub fn unlisted_no_longer_than(&mut self, limit: TimeDelta, now: Now) {
        self.unlisted_since = self.unlisted_since.map(|since| since.max(now.steady - limit));
    }

    /// `since` counts only at the first sight.
    pub fn not_listed(&mut self, since: Time, missed_late: Option<Time>) {
        self.unlisted_since.get_or_insert(since);
        self.missed_again = missed_late;
    }

    /// Says whether that is news.
    pub fn boot_failed(&mut self, kind: BootFailure) -> bool {
        let is_news = self.launch().is_some_and(|launch| launch.failure.is_none());
        self.change_launch(|launch| launch.failure = launch.failure.or(Some(kind)));
        is_news
    }

    pub fn launched_from(&mut self, version: Option<u32>) {
        self.change_launch(|launch| launch.version = version);
    }

    pub fn warned_of_event(&mut self, date: Time) {
        self.change_launch(|launch| launch.warned_of = Some(date));
    }

    pub fn gpus_checked(&mut self) {
        self.change_launch(|launch| launch.gpus_checked = true);
    }

    pub fn recalled(&mut self, now: Now) {
        self.change_launch(|launch| launch.recalled = Some(now.steady));
    }

    pub fn rebooted_for_job(&mut self) {
        self.change_launch(|launch| launch.job_reboot = Some(JobReboot::Sent));
    }

    pub fn terminate_refused(&mut self, error: &Ec2Error) {
        self.change_launch(|launch| launch.refused = Some(error.clone().into()));
    }

    pub fn intend_terminate(&mut self) {
        self.change_launch(|launch| launch.terminating = true);
    }

    pub fn terminate_not_begun(&mut self) {
        self.change_launch(|launch| launch.terminating = false);
    }
}
