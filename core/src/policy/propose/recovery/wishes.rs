//! What is due for a restart: keep the job's nodes, end its run, and let it start again.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{Nodes, Want, Wishes, blows, obstacles, progress};
use crate::memory::{BlowKind, Chore, RecoveryMemory, Restart};
use crate::model::{
    Base, Blocker, Cause, Fault, Job, JobChange, JobId, JobState, Jobs, NodeName, Purpose, SlurmReservation, hostlist,
    printable, stamp,
};
use crate::policy::{Outputs, View};

/// slurmd refuses a credential from the second in which the job was requeued.
const NEXT_SECOND: TimeDelta = TimeDelta::seconds(1);
/// For this long after a job's run should have ended, its next step may be due at any moment.
const HURRY: TimeDelta = TimeDelta::seconds(45);
/// A job's reservation outlasts its deadline by this much, so that it is we who end it.
const MARGIN: TimeDelta = TimeDelta::minutes(5);
const COMMENT_LENGTH: usize = 400;

impl Wishes {
    /// Repair would set a node DOWN at once, so it waits for the one pass that reads the jobs.
    pub(super) fn wait_for_jobs(&mut self, own: &RecoveryMemory, view: &View, out: &mut Outputs) {
        let unexamined = own.blows().values().filter(|blow| !blow.examined);
        if own.restarts().is_empty() && unexamined.clone().next().is_none() {
            return;
        }
        (out.lookups.jobs, out.lookups.reservations) = (true, true);
        out.lookups.tasks |= own.restarts().iter().any(|restart| restart.job.is_a_task());
        if !(view.snapshot.looked_up.jobs && view.snapshot.looked_up.reservations) {
            out.lookups.urgent = true;
            let hit = unexamined.chain(own.restarts().iter().map(|restart| &restart.blow));
            let urgent = hit.filter(|blow| blow.kind > BlowKind::Silent);
            self.nodes.extend(urgent.map(|blow| (blow.node.clone(), Want::Wait(Blocker::JobsUnknown))));
        }
    }

    pub(super) fn for_restart(
        &mut self,
        restart: &Restart,
        jobs: &Jobs,
        nodes: &Nodes,
        view: &View,
        own: &RecoveryMemory,
        out: &mut Outputs,
    ) {
        let job = &jobs.parts(restart.job)[0];
        if obstacles::lasting(restart, job, view, own).is_some() {
            return;
        }
        let since = view.now.since(restart.requeued.unwrap_or_else(|| progress::grace_ends(restart, view)));
        let is_imminent = restart.requeued.is_some() || restart.blow.kind > BlowKind::Silent;
        out.lookups.soon |= is_imminent && (-view.config.poll..HURRY).contains(&since);
        let why: Arc<str> = progress::harm(restart).into();
        let reservation = self.keep_nodes(restart, job, nodes, view);
        if matches!(job.state, JobState::Completing | JobState::Pending) && restart.requeued.is_some() {
            self.fence(restart, nodes);
        }
        let changes = match job.state {
            JobState::Running if restart.is_its_run(job) => return self.end_run(restart, jobs, nodes, view),
            JobState::Failed => vec![JobChange::Revive],
            JobState::Pending => {
                self.changes.extend(relinks(job, jobs));
                let attach = reservation.filter(|name| job.reservation.as_ref() != Some(name)).map(JobChange::Attach);
                attach.into_iter().chain(start(restart, jobs, view)).chain(comment(restart, view)).collect()
            }
            JobState::Running | JobState::Configuring => comment(restart, view).into_iter().collect(),
            _ => Vec::new(),
        };
        self.changes.extend(changes.into_iter().map(|change| (restart.job, change, why.clone())));
    }

    /// Returns the reservation's name. It has the failed nodes too, so that the job gets them back first.
    fn keep_nodes(&mut self, restart: &Restart, job: &Job, nodes: &Nodes, view: &View) -> Option<String> {
        let name = keeps_nodes(restart, job).then(|| Purpose::Job(restart.job).to_string())?;
        // Two reservations cannot share a node, as two jobs can.
        let is_free = |node: &&NodeName| !self.reservations.iter().any(|(other, _)| other.nodes().contains(node));
        let is_ours = |node: &&NodeName| nodes.contains_key(node) || view.config.has_node(node);
        let kept: Vec<_> =
            restart.nodes.iter().chain(&restart.spares).filter(is_ours).filter(is_free).cloned().collect();
        if kept.iter().all(|node| *node == restart.blow.node) {
            return None;
        }
        let spares = if restart.spares.is_empty() {
            "no spare".into()
        } else {
            format!("the spare {}", hostlist::fold(&restart.spares))
        };
        let why = format!(
            "it keeps {} with {spares}, and starts as soon as Slurm has requeued it",
            hostlist::fold(&restart.nodes)
        );
        let lasts = progress::deadline(restart, view) - view.now.steady + MARGIN;
        self.reservations
            .push((SlurmReservation::Job { id: restart.job, uid: job.uid, nodes: kept, lasts }, why.into()));
        Some(name)
    }

    /// Only a GPU's fault leaves that to us. Any other ends with the node DOWN.
    fn end_run(&mut self, restart: &Restart, jobs: &Jobs, nodes: &Nodes, view: &View) {
        let struck = nodes.get(&restart.blow.node).filter(|_| restart.blow.kind == BlowKind::Gpu);
        let Some((case, Cause::Fault(Fault::Gpu { .. }))) = struck else { return };
        let (job, mut until) = (restart.job, progress::grace_ends(restart, view));
        // With room for a neighbour, the fault may be that of one which it has crashed.
        if case.node.state.base == Base::Mixed && blows::a_crash_may_hide(jobs, view.now.on_the_wall(restart.blow.at)) {
            until = until.max(restart.blow.at + blows::SEARCH);
        }
        let is_batch_host = restart.script.as_ref().is_some_and(|(host, _)| *host == restart.blow.node);
        let want = match () {
            () if view.now.steady < until => Want::Wait(Blocker::JobGrace { job, until }),
            () if is_batch_host && !case.node.answers() => Want::Replace,
            () => Want::Requeue { job, is_batch_host },
        };
        self.nodes.insert(restart.blow.node.clone(), want);
    }

    /// Slurm has given up a batch host that may still run the script. A reboot can take longer than Slurm waits.
    fn fence(&mut self, restart: &Restart, nodes: &Nodes) {
        let Some((host, instance)) = &restart.script else { return };
        if let Some((case, Cause::Fault(_))) = nodes.get(host)
            && case.node.is_down()
            && !case.node.answers()
            && case.is_running()
            && case.id() == instance.as_ref()
            && case.memory.reboot().is_none()
        {
            self.nodes.insert(host.clone(), Want::Replace);
        }
    }
}

/// A job that has a reservation of its own stays in it.
pub fn keeps_nodes(restart: &Restart, job: &Job) -> bool {
    let has_its_own = job.reservation.as_ref().is_some_and(|name| !matches!(Purpose::of(name), Some(Purpose::Job(_))));
    !has_its_own && !restart.has_settled(Chore::KeepNodes)
}

fn start(restart: &Restart, jobs: &Jobs, view: &View) -> Option<JobChange> {
    let is_due = restart.script.is_none() && view.now.since(restart.pending?) >= NEXT_SECOND.max(jobs.srun_lingers);
    // Nothing is known of the script of a later run.
    let is_next = jobs.parts(restart.job).iter().all(|job| job.restarts <= restart.run + 1);
    (is_due && is_next && !restart.has_settled(Chore::Start)).then_some(JobChange::Start)
}

fn comment(restart: &Restart, view: &View) -> Option<JobChange> {
    let time = stamp(view.now.on_the_wall(restart.blow.at));
    let text = format!("nodewarden restarted this job: at {time}, {}", progress::harm(restart));
    (!restart.has_settled(Chore::Comment)).then(|| JobChange::Comment(printable(&text, COMMENT_LENGTH).into()))
}

/// Slurm never looks again at a dependency that has failed, as an `afterok` on a revived job has.
fn relinks<'j>(revived: &'j Job, jobs: &'j Jobs) -> impl Iterator<Item = (JobId, JobChange, Arc<str>)> + 'j {
    let failed = [format!(":{}(failed)", revived.id.whole()), format!(":{}_*(failed)", revived.id.number())];
    jobs.all().iter().filter_map(move |job| {
        let dependency = job.dependency.as_ref().filter(|text| failed.iter().any(|it| text.contains(it)))?;
        let anew = dependency.replace("(failed)", "").replace("(unfulfilled)", "").replace("_*", "");
        let why = format!("it waits for job {}, which runs again", revived.id.whole());
        (job.state == JobState::Pending).then(|| (job.id, JobChange::Dependency(anew), why.into()))
    })
}
