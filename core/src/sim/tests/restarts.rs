//! Jobs that a fault interrupts. A job of three runs on the first three of four nodes, and the fourth is the spare.

use chrono::TimeDelta;

use super::{Condition, Incident, Mishap, STATIC, Simulation, job, minutes, on_static};
use crate::{
    config::{Config, FatalGrace},
    model::{JobChange, JobState, Kind},
    sim::{jobs::Quirk, scenario::odd_job, world::Setup},
};

const FATAL: Mishap = Mishap::Xid { code: 79, lasts: true };
const BATCH_HOST: usize = 1;

fn running(quirk: Quirk, adjust: impl FnOnce(&mut Config)) -> Simulation {
    let mut simulation = Simulation::new_with(|setup| {
        *setup = Setup { uptime: Some(TimeDelta::days(1)), ..Setup::new(4, 1) };
        setup.config.pools[0].spares = 1;
        adjust(&mut setup.config);
    });
    simulation.seconds(5).then(odd_job(STATIC, if quirk == Quirk::Array { 1 } else { 3 }, 60, quirk)).seconds(10);
    simulation
}

impl Simulation {
    pub fn seconds(&mut self, length: i64) -> &mut Self {
        self.run_until(self.time() + TimeDelta::seconds(length)).unwrap();
        self
    }

    /// The state, restarts and nodes of the job with this id.
    pub fn job(&self, id: &str) -> (JobState, u32, Vec<usize>) {
        let world = self.world.borrow();
        let job = world.jobs.all.iter().chain(&world.jobs.ended).find(|job| job.id.to_string() == id).unwrap();
        (job.state(world.time), job.restarts, job.nodes.iter().map(|node| node + 1).collect())
    }

    pub fn reservations(&self) -> Vec<String> {
        let reserved = self.world.borrow().reserved.listing();
        reserved.iter().map(|(name, (nodes, _))| format!("{name} {}", crate::model::hostlist::fold(nodes))).collect()
    }

    #[track_caller]
    fn is_left_to_slurm(&self, words: &str) {
        let told: Vec<_> = self.events(Kind::JobNotRestarted).into_iter().map(|event| event.message).collect();
        assert!(told.iter().any(|message| message.contains(words)), "{told:?}");
    }
}

/// Each fault, with the node that it strikes and the job that it meets.
const FAULTS: [(usize, Mishap, Quirk); 5] = [
    (2, Mishap::Terminated, Quirk::Plain),
    (BATCH_HOST, Mishap::SpotReclaimed, Quirk::Plain),
    (2, FATAL, Quirk::Plain),
    (BATCH_HOST, FATAL, Quirk::Plain),
    (2, FATAL, Quirk::Crashes),
];

#[test]
fn a_job_keeps_its_survivors_from_a_rival_and_gets_the_spare_whenever_the_daemon_is_killed() {
    for (node, mishap, quirk) in FAULTS {
        // A crash frees the survivors before any daemon can look, so only a rival that they do not fit is kept off.
        let rival = job(STATIC, if quirk == Quirk::Crashes { 3 } else { 1 }, 5);
        for step in 0.. {
            let mut simulation = running(quirk, |config| config.pools[0].budget_percent = 25);
            simulation.then(rival.clone()).world.borrow_mut().killed_in = Some(step);
            simulation.then(on_static(node, mishap));
            for _ in 0..12 {
                if simulation.seconds(5).count(Kind::JobRestarted) > 0 {
                    break;
                }
            }
            let was_killed = simulation.world.borrow_mut().killed_in.take().is_none();
            let story = format!("{mishap:?} on {node}, {quirk:?}, killed at step {step}");
            let expected = (JobState::Running, 1, Vec::from_iter((1..=4).filter(|it| *it != node)));
            assert_eq!(simulation.job("1"), expected, "{story}");
            assert_eq!(
                simulation.seconds(10).reservations(),
                [format!("nodewarden-spares:train gpu-st-{node}")],
                "{story}"
            );
            assert_eq!(
                [Kind::JobInterrupted, Kind::JobRestarted].map(|kind| simulation.count(kind)),
                [1, 1],
                "{story}"
            );
            let world = simulation.world.borrow();
            let job = world.jobs.all.iter().find(|job| job.id == 1.into()).unwrap();
            assert!(job.comment.as_ref().unwrap().contains(&format!("gpu-st-{node} failed: its")), "{story}");
            assert_eq!((&job.reservation, &world.violations), (&None, &Vec::new()), "{story}");
            if !was_killed {
                assert!(step > 30, "{story}");
                break;
            }
        }
    }
}

#[test]
fn with_no_spare_the_survivors_wait_for_the_replacement_until_a_deadline() {
    for has_capacity in [true, false] {
        let mut simulation = running(Quirk::Plain, |config| config.pools[0].spares = 0);
        simulation.then(job(STATIC, 1, 600)).then(job(STATIC, 1, 600)).wait(1);
        simulation.condition(super::Condition::NoCapacity, if has_capacity { 0 } else { 60 });
        simulation.then(on_static(2, Mishap::Terminated)).wait(29);
        assert_eq!(simulation.job("3").0, JobState::Pending);
        if has_capacity {
            assert_eq!(simulation.job("1"), (JobState::Running, 1, vec![1, 2, 3]));
        } else {
            simulation.wait(3).is_left_to_slurm("it has found no nodes in 30m");
            assert_eq!(simulation.job("3").0, JobState::Running);
        }
        assert_eq!(simulation.reservations(), [""; 0]);
    }
}

#[test]
fn the_wrong_job_is_never_restarted() {
    for (quirk, mishap, state, words) in [
        (Quirk::NoRequeue, Mishap::Terminated, JobState::NodeFailed, "--no-requeue"),
        (Quirk::Interactive, Mishap::Terminated, JobState::NodeFailed, "srun or salloc"),
        (Quirk::NoKill, Mishap::Terminated, JobState::Running, "--no-kill"),
        (Quirk::NoKill, FATAL, JobState::Running, "--no-kill"),
        (Quirk::NoRequeue, FATAL, JobState::Running, ""),
        (Quirk::Interactive, FATAL, JobState::Running, ""),
        (Quirk::HasNeighbour, FATAL, JobState::Running, ""),
        (Quirk::Cancelled, FATAL, JobState::Ended, ""),
    ] {
        let mut simulation = running(quirk, |_| ());
        let (found, restarts, _) = simulation.then(on_static(3, mishap)).wait(3).job("1");
        assert_eq!((found, restarts, simulation.count(Kind::JobInterrupted)), (state, 0, 0), "{quirk:?} {mishap:?}");
        assert_eq!(simulation.reservations(), ["nodewarden-spares:train gpu-st-4"]);
        if !words.is_empty() {
            simulation.is_left_to_slurm(words);
        }
        simulation.ends_well(0);
    }
}

#[test]
fn a_job_that_failed_before_the_fault_stays_failed() {
    let mut simulation = running(Quirk::Buggy, |_| ());
    assert_eq!(simulation.wait(61).then(on_static(2, FATAL)).wait(2).job("1").0, JobState::Failed);
}

#[test]
fn only_the_task_that_was_hit_is_restarted() {
    let mut simulation = running(Quirk::Array, |_| ());
    simulation.then(on_static(2, FATAL)).wait(1);
    assert_eq!(
        [simulation.job("1_1"), simulation.job("1_2")],
        [(JobState::Running, 0, vec![1]), (JobState::Running, 1, vec![4])]
    );
    simulation.ends_well(0);
}

#[test]
fn a_job_stays_in_its_own_reservation() {
    let mut simulation = running(Quirk::Reserved, |config| config.pools[0].spares = 0);
    assert_eq!(
        simulation.then(on_static(2, Mishap::Terminated)).wait(1).job("1"),
        (JobState::Running, 1, vec![1, 3, 4])
    );
    simulation.ends_well(0);
}

#[test]
fn settings_leave_a_job_to_slurm() {
    let settings: [fn(&mut Config); 3] = [
        |config| config.jobs.restart = false,
        |config| config.jobs.max_restarts = 0,
        |config| config.pools[0].timeouts.fatal_grace = FatalGrace::Set(None),
    ];
    for (adjust, words) in settings.into_iter().zip(["jobs.restart", "jobs.max_restarts", "never"]) {
        let mut simulation = running(Quirk::Crashes, adjust);
        simulation.then(on_static(2, FATAL)).wait(2).is_left_to_slurm(words);
        assert_eq!(simulation.job("1").0, JobState::Failed);
    }
}

#[test]
fn a_pause_leaves_a_job_to_slurm_and_keeps_the_spares() {
    let mut simulation = running(Quirk::Crashes, |_| ());
    let (until, who) = (simulation.time() + minutes(60), "ada".into());
    simulation.world.borrow_mut().requests.push(crate::model::Request::Pause {
        pool: None,
        until,
        who,
        reason: "work".into(),
    });
    simulation.wait(1).then(on_static(2, FATAL)).wait(2).is_left_to_slurm("repairs are paused");
    assert_eq!(simulation.reservations(), ["nodewarden-spares:train gpu-st-4"]);
}

#[test]
fn a_fatal_grace_in_the_file_rules_unless_jobs_have_their_own() {
    for (grace, restarts) in [(None, 0), (Some(minutes(1)), 1)] {
        let mut simulation = running(Quirk::Plain, |config| {
            (config.pools[0].timeouts.fatal_grace, config.jobs.grace) = (FatalGrace::Set(Some(minutes(5))), grace)
        });
        assert_eq!(simulation.then(on_static(2, FATAL)).wait(4).job("1").1, restarts);
        assert_eq!(simulation.wait(2).count(Kind::JobRestarted), 1);
    }
}

#[test]
fn a_job_gets_no_more_than_its_restarts() {
    let mut simulation = running(Quirk::Crashes, |config| config.jobs.max_restarts = 2);
    for _ in 0..3 {
        let node = simulation.wait(10).job("1").2[1];
        simulation.then(on_static(node, FATAL)).wait(1);
    }
    assert_eq!((simulation.job("1").0, simulation.count(Kind::JobRestarted)), (JobState::Failed, 2));
}

#[test]
fn a_batch_host_that_is_cut_off_is_terminated_before_its_job_starts_again() {
    for is_protected in [false, true] {
        let mut simulation = running(Quirk::Plain, |_| ());
        simulation.then(on_static(BATCH_HOST, Mishap::Protected(is_protected)));
        simulation.then(on_static(BATCH_HOST, Mishap::Unreachable(minutes(30))));
        while simulation.seconds(5).job("1").1 == 0 {}
        let expected = if is_protected { (JobState::Pending, 0) } else { (JobState::Running, 1) };
        assert_eq!((simulation.wait(1).job("1").0, simulation.count(Kind::InstanceTerminated)), expected);
        simulation.ends_well(0);
    }
}

#[test]
fn a_node_that_answers_again_costs_its_job_nothing() {
    let mut simulation = running(Quirk::Plain, |_| ());
    simulation.then(on_static(2, Mishap::Unreachable(minutes(2)))).wait(6);
    assert_eq!(
        (simulation.job("1").1, simulation.reservations()),
        (0, vec!["nodewarden-spares:train gpu-st-4".into()])
    );
}

#[test]
fn no_job_is_ended_to_make_a_spare_and_a_lack_is_told_once() {
    let mut simulation = running(Quirk::Plain, |_| ());
    simulation
        .then(job(STATIC, 3, 5))
        .condition(super::Condition::NoCapacity, 50)
        .then(on_static(4, Mishap::Terminated));
    assert_eq!([simulation.wait(29).count(Kind::SparesLow), simulation.wait(15).count(Kind::SparesLow)], [0, 1]);
    assert_eq!(simulation.job("1"), (JobState::Running, 0, vec![1, 2, 3]));
    simulation.ends_well(0);
}

#[test]
fn a_lost_store_leaves_no_node_reserved() {
    let mut simulation = running(Quirk::Plain, |config| config.pools[0].spares = 0);
    simulation.then(job(STATIC, 1, 600)).wait(1).then(on_static(2, Mishap::Terminated)).wait(1);
    assert_eq!(simulation.reservations(), ["nodewarden-job:1 gpu-st-[1-3]"]);
    assert_eq!(simulation.then(Incident::Store(super::super::StoreFate::Deleted)).wait(3).reservations(), [""; 0]);
}

#[test]
fn jobs_are_not_read_while_none_is_in_trouble() {
    let mut simulation = running(Quirk::Plain, |_| ());
    simulation.world.borrow_mut().trace = Some(String::new());
    let trace = simulation.wait(30).world.borrow_mut().trace.take().unwrap();
    assert!(trace.contains(" nodes\n") && !trace.contains(" jobs\n"), "{trace}");
}

#[test]
fn each_invariant_of_restarts_fires() {
    let cut_off = Some(Mishap::Unreachable(minutes(30)));
    for (quirk, mishap, wait, change, expected) in [
        (Quirk::Plain, None, 0, JobChange::Revive, "no fault had hit it"),
        (Quirk::Buggy, None, 60, JobChange::Revive, "its own bug"),
        (Quirk::Cancelled, Some(FATAL), 1, JobChange::Revive, "it was cancelled"),
        (Quirk::NoRequeue, Some(FATAL), 1, JobChange::Revive, "it may not be"),
        (Quirk::Interactive, Some(FATAL), 1, JobChange::Revive, "it may not be"),
        (Quirk::NoKill, None, 0, JobChange::Revive, "--no-kill"),
        (Quirk::Array, Some(FATAL), 1, JobChange::Revive, "job 1_2 was requeued"),
        (Quirk::Plain, Some(FATAL), 1, JobChange::Revive, "all of its restarts"),
        (Quirk::Reserved, Some(Mishap::Terminated), 7, JobChange::Detach, "lost its own reservation"),
        (Quirk::Plain, cut_off, 7, JobChange::Start, "while its last run goes on"),
    ] {
        let mut simulation =
            running(quirk, |config| config.jobs.max_restarts = u32::from(!expected.contains("restarts")));
        simulation.condition(super::Condition::DaemonAway, 100);
        mishap.into_iter().for_each(|mishap| _ = simulation.then(on_static(BATCH_HOST, mishap)));
        simulation.wait(wait).world.borrow_mut().amend(1.into(), &change).unwrap();
        simulation.is_caught(expected);
    }
    let mut simulation = running(Quirk::HasNeighbour, |_| ());
    simulation.then(on_static(3, FATAL)).wait(1).world.borrow_mut().requeue(2.into()).unwrap();
    simulation.is_caught("it shared its node");
}

#[test]
fn a_restart_that_the_store_never_saw_end_does_not_hurry_a_later_run() {
    let restarts = |delay| {
        let mut simulation = running(Quirk::Plain, |config| config.poll = TimeDelta::seconds(1));
        simulation.then(on_static(2, Mishap::Terminated)).seconds(delay).condition(Condition::DiskFull, 13);
        simulation.wait(4).condition(Condition::Outage, 12).wait(8).restart_daemon().unwrap();
        let restarts = simulation.wait(2).job("1").1;
        simulation.ends_well(0);
        restarts
    };
    assert_eq!((1..8).map(restarts).max(), Some(2));
}
