//! What the daemon's commands do to jobs, and the invariants of restarts. They too are judged by the world alone.

use chrono::TimeDelta;

use super::{
    jobs::{Job, OWN_RESERVATION, Quirk},
    machine::{Flaw, Machine},
    world::World,
};
use crate::model::{CRASH_WINDOW, Change, Flags, JobChange, JobId, JobState, SlurmReservation, Time};

const NO_SUCH_JOB: &str = "Invalid job id specified";

impl World {
    /// To Slurm, an array's own number means every task.
    fn addressed(jobs: &[Job], id: JobId) -> Vec<usize> {
        (0..jobs.len()).filter(|&at| jobs[at].id == id || JobId::from(jobs[at].id.number()) == id).collect()
    }

    pub fn requeue_broken(&mut self) {
        self.jobs.requeue_broken(&mut self.slurm.records, self.time);
        self.follow_old_runs();
    }

    /// A node may have a second instance, on which nothing runs.
    pub fn note_scripts(&mut self) {
        for at in 0..self.jobs.all.len() {
            let job = &self.jobs.all[at];
            if job.started == Some(self.time) {
                let host = self.machines.iter().find(|it| it.node == Some(job.nodes[0]) && self.is_its_node(it));
                self.jobs.all[at].script_on = host.map(|it| it.instance.id.clone());
            }
        }
    }

    /// A script outlives its job on a batch host that is cut off. Slurm waits for it until that node is DOWN.
    pub fn follow_old_runs(&mut self) {
        for at in 0..self.jobs.all.len() {
            let Some((host, ended)) = self.jobs.all[at].old_run else { continue };
            let runs_on = |it: &Machine| {
                let is_its_host = self.jobs.all[at].script_on.as_ref() == Some(&it.instance.id);
                is_its_host && it.slurmd.is_some() && it.booted < ended && !self.is_reachable(it)
            };
            let lives = self.machines.iter().any(runs_on);
            let has_hung_epilog = self.machine_of(host).is_some_and(|it| it.flaw == Some(Flaw::HungEpilog));
            let (record, job) = (&mut self.slurm.records[host], &mut self.jobs.all[at]);
            if lives && !record.node.is_down() && (ended == self.time || record.node.has(Flags::COMPLETING)) {
                record.set(Flags::COMPLETING);
                job.clean_at = self.time + self.config.poll * 2;
            } else if !lives {
                record.clear(if has_hung_epilog { Flags::empty() } else { Flags::COMPLETING });
                job.old_run = None;
            }
        }
    }

    /// `scontrol requeue`, of a job that runs or has ended.
    pub fn requeue(&mut self, id: JobId) -> Result<(), &'static str> {
        self.changed = true;
        let ended = Self::addressed(&self.jobs.ended, id).into_iter().rev();
        let revived: Vec<_> = ended.map(|at| self.jobs.ended.remove(at)).collect();
        self.jobs.all.extend(revived);
        let found = Self::addressed(&self.jobs.all, id);
        for &at in &found {
            if self.jobs.all[at].started.is_none() {
                return Err("Job is pending execution");
            }
            if let Some(objection) = self.objection_to_requeue(&self.jobs.all[at]) {
                self.violate(format!("job {} was requeued, though {objection}", self.jobs.all[at].id));
            }
            self.jobs.requeue(at, &mut self.slurm.records, self.time);
        }
        self.follow_old_runs();
        if found.is_empty() { Err(NO_SUCH_JOB) } else { Ok(()) }
    }

    /// `scontrol requeue Incomplete` passes over a job that has ended.
    pub fn requeue_incomplete(&mut self, id: JobId) -> Result<(), &'static str> {
        let has_ended = Self::addressed(&self.jobs.all, id).iter().all(|&at| self.jobs.all[at].ended.is_some());
        if has_ended { Ok(()) } else { self.requeue(id) }
    }

    fn objection_to_requeue(&self, job: &Job) -> Option<&'static str> {
        let is_near = |time: Time| job.ended.is_none_or(|(_, end)| (end - time).abs() <= CRASH_WINDOW * 2);
        let has_a_fault = |&node: &usize| {
            self.machines.iter().any(|it| it.node == Some(node) && it.flaw.is_some_and(Flaw::is_fatal_to_jobs))
        };
        let overlaps = |other: &&Job| other.id != job.id && job.ended.is_none_or(|(_, end)| other.started < Some(end));
        let is_shared = |node: &usize| self.jobs.all.iter().filter(overlaps).any(|other| other.runs_on(*node));
        let faulty: Vec<_> = job.nodes.iter().copied().filter(has_a_fault).collect();
        Some(match (job.quirk, job.ended) {
            (Quirk::NoRequeue | Quirk::Interactive, _) => "it may not be",
            // Slurm does not show `--no-kill`, and such a job cannot outlive its batch host.
            (Quirk::NoKill, None) if !has_a_fault(&job.nodes[0]) => "it has --no-kill",
            (_, Some((state, _))) if state != JobState::Failed => "it was cancelled, or had finished",
            // A bug that strikes just before a fault looks like its victim.
            (_, Some(_)) if job.struck.is_none() && job.nodes.iter().any(has_a_fault) => return None,
            _ if job.ended.is_some() && job.struck.is_none() => "it failed of its own bug",
            _ if !job.struck.is_some_and(is_near) && !job.nodes.iter().any(has_a_fault) => "no fault had hit it",
            _ if !faulty.is_empty() && faulty.iter().all(is_shared) => "it shared its node",
            _ if job.hurried.len() >= self.config.jobs.max_restarts as usize => "it had had all of its restarts",
            _ => return None,
        })
    }

    /// A DOWN for a GPU's fault is a requeue too. A job that we do not restart keeps `timeouts.fatal_grace`.
    pub fn check_grace(&mut self, node: usize, change: &Change) {
        let grace = self.config.timeouts.fatal_grace.time().unwrap_or(TimeDelta::MAX);
        let is_ordered = |it: &Machine| it.past.forced || it.slurmd.is_none() || !self.is_reachable(it);
        let machine = self.machines.iter().rev().find(|it| it.node == Some(node) && it.is_running());
        if !matches!(change, Change::Down(_)) || self.stop_is_forced || machine.is_none_or(is_ordered) {
            return;
        }
        let is_early = |job: &&Job| job.runs_on(node) && job.struck.is_some_and(|since| self.time - since < grace / 2);
        let objection =
            |job: &Job| Some((job.id, self.objection_to_requeue(job).filter(|_| job.quirk != Quirk::NoKill)?));
        if let Some((id, objection)) = self.jobs.all.iter().filter(is_early).find_map(objection) {
            self.violate(format!("job {id} was requeued, though {objection}"));
        }
    }

    pub fn amend(&mut self, id: JobId, change: &JobChange) -> Result<(), &'static str> {
        if *change == JobChange::Revive {
            return self.requeue(id);
        }
        self.changed = true;
        self.follow_old_runs();
        let found = Self::addressed(&self.jobs.all, id);
        if let (JobChange::Cancel, &[at]) = (change, &found[..]) {
            if self.jobs.all[at].required.is_empty() {
                self.violate(format!("job {id} was cancelled, though it is a user's"));
            }
            self.jobs.end(at, JobState::Ended, &mut self.slurm.records, self.time);
            return Ok(());
        }
        found.iter().try_for_each(|&at| self.amend_one(at, change))?;
        if found.is_empty() { Err(NO_SUCH_JOB) } else { Ok(()) }
    }

    fn amend_one(&mut self, at: usize, change: &JobChange) -> Result<(), &'static str> {
        let (job, now) = (&mut self.jobs.all[at], self.time);
        let was_reserved = job.reservation.as_deref() == Some(OWN_RESERVATION);
        match change {
            JobChange::Start if !job.nodes.is_empty() => return Err("Job is no longer pending execution"),
            // Slurm takes it, and then writes over it.
            JobChange::Start if now < job.clean_at => return Ok(()),
            JobChange::Start => job.eligible = now,
            JobChange::Attach(name) if !self.reserved.0.contains_key(name) => {
                return Err("Requested reservation is invalid");
            }
            JobChange::Attach(name) => job.reservation = Some(name.clone()),
            JobChange::Detach => job.reservation = None,
            JobChange::Comment(text) => {
                // A repeat may come after Slurm has requeued it once more.
                job.hurried.extend((job.comment.as_deref() != Some(&**text)).then_some(job.restarts));
                job.comment = Some(text.to_string());
            }
            JobChange::Revive | JobChange::Dependency(_) | JobChange::Cancel => {}
        }
        let offence = match change {
            _ if job.restarts == 0 => "was changed, though nothing had interrupted it",
            _ if was_reserved && job.reservation.as_deref() != Some(OWN_RESERVATION) => "lost its own reservation",
            JobChange::Start if job.old_run.is_some() => "may start while its last run goes on",
            JobChange::Comment(_) if job.hurried.len() > self.config.jobs.max_restarts as usize => {
                "was restarted too often"
            }
            _ => return Ok(()),
        };
        let id = job.id;
        self.violate(format!("job {id} {offence}"));
        Ok(())
    }

    /// Whether the instance was the batch host of a requeued job when it fell silent. Nothing shows that such a script
    /// has stopped, so it is terminated without waiting for a reset.
    pub fn hosted_a_script(&self, machine: &Machine) -> bool {
        machine.past.was_fenced
            || self.jobs.all.iter().any(|job| job.last_host.is_some() && job.last_host == machine.node)
    }

    /// Once faults have stopped: what restarts have left behind, or spares that are missing.
    pub fn left_behind(&self) -> Option<String> {
        let (pool, reserved) = (&self.config.pools[0], self.reserved.0.iter());
        let is_spares =
            |it: &SlurmReservation| matches!(it, SlurmReservation::Spares { pool: name, .. } if *name == pool.name);
        let spares: usize =
            reserved.clone().filter(|(_, (it, _))| is_spares(it)).map(|(_, (it, _))| it.nodes().len()).sum();
        let stale =
            reserved.into_iter().find(|(_, (it, _))| !is_spares(it) && !matches!(it, SlurmReservation::Block { .. }));
        let too_few = (spares != pool.spares as usize).then(|| format!("{} has {spares} spares", pool.name));
        stale.map(|(name, _)| format!("{name} is left behind")).or(too_few)
    }
}
