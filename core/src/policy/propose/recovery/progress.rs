//! Follows each restart by what Slurm shows of its job, and tells of each turn once.

use super::{
    Nodes,
    obstacles::{self, Obstacle},
};
use crate::memory::{BlowKind, Chore, RecoveryMemory, Restart};
use crate::model::{Event, Flags, Job, JobState, Jobs, Kind, Time, hostlist, human, predates};
use crate::policy::{Outputs, View};

enum End {
    Restarted,
    /// It has come to no harm.
    Unharmed,
    LeftToSlurm(Obstacle),
}

pub fn follow(jobs: &Jobs, nodes: &Nodes, view: &View, own: &mut RecoveryMemory, out: &mut Outputs) {
    let mut requeued = Vec::new();
    own.follow(|restart, own| {
        let Some(job) = jobs.parts(restart.job).first() else { return false };
        look_again(restart, job, jobs, nodes, view, own);
        let is_requeued = job.restarts > restart.run || job.state == JobState::Pending;
        let is_due = restart.requeued.is_none() && obstacles::lasting(restart, job, view, own).is_none();
        if is_requeued && is_due {
            restart.requeued = Some(view.now.steady);
            requeued.push(restart.job);
            out.tell(event(restart, Kind::JobInterrupted, format!("{job} was interrupted: {}", harm(restart)), view));
        }
        let Some(end) = end(restart, job, jobs, view, own) else { return true };
        out.events.extend(told(&end, restart, job, jobs, view));
        false
    });
    requeued.into_iter().for_each(|job| own.restart_counted(job));
}

/// For people.
pub fn harm(restart: &Restart) -> String {
    format!("{} failed: {}", restart.blow.node, restart.blow.why)
}

fn look_again(restart: &mut Restart, job: &Job, jobs: &Jobs, nodes: &Nodes, view: &View, own: &RecoveryMemory) {
    let parts = jobs.parts(restart.job);
    if restart.is_its_run(job) && job.is_active() {
        let standing = own.blows().contains_key(&restart.blow.node).then_some(restart.blow.kind);
        let worst =
            parts.iter().flat_map(|part| &part.nodes).filter_map(|node| own.blows().get(node)).max_by_key(|it| it.kind);
        if let Some(blow) = worst.filter(|blow| Some(blow.kind) > standing) {
            (restart.blow, restart.was_alone) = (blow.clone(), true);
        }
        // A neighbour that the fault has crashed may show only now.
        let sole = jobs.sole_tenant(&restart.blow.node, view.now.on_the_wall(restart.blow.at));
        restart.was_alone &= sole.is_some_and(|sole| sole.id.whole() == restart.job);
    } else if restart.is_its_run(job) && job.state == JobState::Failed {
        restart.nodes = parts.iter().flat_map(|part| part.nodes.iter().cloned()).collect();
    }
    if job.state == JobState::Pending {
        restart.pending.get_or_insert(view.now.steady);
    }
    if script_has_ended(restart, job, nodes, view) {
        restart.script = None;
    }
}

/// Slurm waits for the batch script of a requeued job to end, unless the script's node is DOWN.
fn script_has_ended(restart: &Restart, job: &Job, nodes: &Nodes, view: &View) -> bool {
    let Some((host, instance)) = &restart.script else { return true };
    let is_dead = instance.as_ref().is_some_and(|id| {
        view.cluster.has_ended(id) || view.snapshot.cloud.instances.get(id).is_some_and(|it| !it.is_running())
    });
    // We cannot fence a host that is in no pool.
    let outsider = || view.outsiders.iter().copied().find(|node| node.name == *host);
    let Some(node) = nodes.get(host).map(|(case, _)| case.node).or_else(outsider) else { return is_dead };
    // Only the instance that ran the script can speak for it.
    if !node.answers() || instance.is_some() && nodes.get(host).is_some_and(|(case, _)| case.id() != instance.as_ref())
    {
        return is_dead;
    }
    let has_booted = node.boot_time.is_some_and(|boot| predates(view.now.on_the_wall(restart.blow.at), boot));
    let has_cleaned_up =
        !job.is_active() && (job.state != JobState::Completing || !node.has(Flags::COMPLETING) && !node.runs_jobs());
    let was_cut_off = restart.blow.node == *host && restart.blow.kind != BlowKind::Gpu;
    is_dead || has_booted || has_cleaned_up && !node.is_down() && !was_cut_off
}

/// When its run is to be ended.
pub fn grace_ends(restart: &Restart, view: &View) -> Time {
    let pool = view.config.pool(&restart.blow.pool).filter(|_| restart.blow.kind == BlowKind::Gpu);
    restart.blow.at + pool.and_then(|pool| view.config.jobs.grace_under(&pool.timeouts)).unwrap_or_default()
}

/// When its nodes are let go.
pub fn deadline(restart: &Restart, view: &View) -> Time {
    let timeouts = view.config.pool(&restart.blow.pool).map_or(&view.config.timeouts, |pool| &pool.timeouts);
    restart.requeued.unwrap_or_else(|| grace_ends(restart, view)) + timeouts.replacement
}

fn end(restart: &Restart, job: &Job, jobs: &Jobs, view: &View, own: &RecoveryMemory) -> Option<End> {
    let (lasting, is_late) = (obstacles::lasting(restart, job, view, own), view.now.steady >= deadline(restart, view));
    let obstacle = match job.state {
        _ if restart.is_its_run(job) && job.is_active() => {
            let has_the_node = jobs.parts(restart.job).iter().any(|part| part.nodes.contains(&restart.blow.node));
            let is_over = is_late || !own.blows().contains_key(&restart.blow.node);
            return if has_the_node {
                is_over.then_some(End::Unharmed)
            } else {
                Some(End::LeftToSlurm(Obstacle::NoKill))
            };
        }
        // A short run may be over by the time that we look.
        _ if restart.requeued.is_some() && has_run_again(restart, job) => {
            return (restart.has_settled(Chore::Comment) || !job.is_active() || is_late).then_some(End::Restarted);
        }
        JobState::Ended if restart.requeued.is_none() => return Some(End::Unharmed),
        JobState::Completing if restart.requeued.is_none() => return is_late.then_some(End::Unharmed),
        _ if lasting.is_some() => lasting?,
        JobState::Failed if restart.is_its_run(job) && !is_late => obstacles::to_revival(restart, job, jobs, view)?,
        _ if job.has_ended() => Obstacle::Ended,
        JobState::Pending if job.is_held => Obstacle::Held,
        _ => Obstacle::NoNodes(is_late.then_some(deadline(restart, view) - restart.requeued?)?),
    };
    Some(End::LeftToSlurm(obstacle))
}

fn has_run_again(restart: &Restart, job: &Job) -> bool {
    job.is_active() || job.has_ended() && !job.nodes.is_empty() && restart.pending.is_some()
}

fn told(end: &End, restart: &Restart, job: &Job, jobs: &Jobs, view: &View) -> Option<Event> {
    Some(match end {
        End::Unharmed => return None,
        End::Restarted => {
            let took = job.started.unwrap_or(view.now.wall) - view.now.on_the_wall(restart.blow.at);
            let nodes = hostlist::fold(jobs.parts(restart.job).iter().flat_map(|part| &part.nodes));
            let message = format!("{job} runs again on {nodes}, {} after {} failed", human(took), restart.blow.node);
            let spares = (!restart.spares.is_empty()).then(|| hostlist::fold(&restart.spares));
            let event = event(restart, Kind::JobRestarted, message, view).with("nodes", nodes).with("spares", spares);
            event.with("restart_seconds", took.num_seconds().max(0))
        }
        End::LeftToSlurm(obstacle) => {
            let message = format!("{job} is left to Slurm, since {obstacle}; {}", harm(restart));
            event(restart, Kind::JobNotRestarted, message, view)
                .with("obstacle", obstacle.to_string())
                .with("requeued", restart.requeued.is_some())
        }
    })
}

fn event(restart: &Restart, kind: Kind, message: String, view: &View) -> Event {
    let Restart { job, user, blow, nodes, .. } = restart;
    let event = view.event(kind, message).node(&blow.node).pool(&blow.pool).instance(blow.instance.as_ref());
    event.with("job", job.to_string()).with("user", user).with("why", &blow.why).with("job_nodes", nodes.len())
}
