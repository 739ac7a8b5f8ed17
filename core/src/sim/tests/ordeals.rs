//! Ways to lose a working instance, or to wait for ever, each as a story of its own.

use chrono::TimeDelta;

use super::{
    super::{
        checkers::{KILL_FAILED, NHC},
        incident::{Edit, StoreFate},
        world::Launcher,
    },
    Condition, DYNAMIC, Deed, Flaw, Incident, Mishap, STATIC, Simulation, job, minutes, on_static,
};
use crate::model::Kind;
use crate::sim::rollouts::Roll;

const REPAIR: Mishap = Mishap::Admin(Deed::Repairs { force: false });

fn ready() -> Simulation {
    Simulation::ready(|_| ())
}

impl Simulation {
    fn lost(&self) -> usize {
        self.count(Kind::InstanceTerminated)
    }

    fn calls_a_person(&mut self) -> bool {
        self.warden().plan().nodes.iter().any(|report| report.needs_person)
    }

    #[track_caller]
    fn is_whole(&self) {
        assert_eq!(self.world.borrow().unrecovered(), None);
    }
}

#[test]
fn what_waiting_or_a_reboot_cures_costs_no_instance_and_needs_nobody() {
    let moment = TimeDelta::seconds(8);
    let stories: &[&[Mishap]] = &[
        &[Mishap::FalseAlarm(moment)],
        &[Mishap::Admin(Deed::Bounces(moment))],
        &[Mishap::Admin(Deed::RebootsSlowly)],
        &[Mishap::Flagged { reason: KILL_FAILED, lasts: false }],
        &[Mishap::Freezes],
        &[Mishap::EpilogHangs],
        &[Mishap::WillHangInReboot, Mishap::Xid { code: 119, lasts: false }],
    ];
    for story in stories {
        let mut simulation = ready();
        story.iter().for_each(|mishap| _ = simulation.then(on_static(1, *mishap)));
        assert!(simulation.timeline.borrow().len() == story.len(), "{story:?} did not happen");
        assert_eq!(simulation.wait(45).world.borrow().unrecovered(), None, "{story:?}");
        assert_eq!(simulation.lost(), 0, "{story:?}");
        simulation.ends_well(0);
    }
}

#[test]
fn a_checker_that_drains_every_instance_of_a_node_gets_a_person() {
    let mut simulation = ready();
    simulation.then(on_static(1, Mishap::Cursed(Flaw::Flagged { reason: NHC, lasts: true }))).wait(120);
    assert!((1..=3).contains(&simulation.lost()) && simulation.calls_a_person());
    simulation.ends_well(0);
}

#[test]
fn a_node_whose_launches_keep_failing_gets_one_trial_at_a_time() {
    let mut simulation = Simulation::ready(|setup| setup.config.safety.protect_after = 0);
    simulation.then(on_static(1, Mishap::Cursed(Flaw::DiesInBoot))).then(on_static(1, Mishap::Terminated));
    let before = simulation.wait(20).count(Kind::InstanceLaunched);
    assert_eq!(simulation.wait(60).count(Kind::InstanceLaunched) - before, 2);
    assert!(simulation.calls_a_person());
    simulation.ends_well(0);
}

#[test]
fn a_mistake_in_the_prolog_costs_at_most_two_instances() {
    let mut simulation = ready();
    (0..10).for_each(|_| _ = simulation.then(job(STATIC, 1, 20)));
    let lost = simulation.then(Incident::Mistake(Condition::PrologStall)).wait(120).lost();
    assert!(lost <= 2 && simulation.calls_a_person(), "{lost}");
    simulation.ends_well(lost);
}

#[test]
fn the_repair_of_a_pool_that_cannot_launch_stops_after_one_node() {
    let mut simulation = ready();
    assert_eq!(simulation.condition(Condition::Denied, 40).then(Incident::Pool(REPAIR)).wait(35).lost(), 1);
    simulation.ends_well(0);
}

#[test]
fn short_replies_free_no_place_in_the_budget() {
    let mut simulation = ready();
    simulation.then(job(STATIC, 10, 120)).wait(1).then(Incident::Rollout(Roll::Reboot)).wait(5);
    simulation.condition(Condition::Flaky, 40).wait(40);
    assert_eq!(simulation.world.borrow().slurm.records.iter().filter(|it| it.node.is_drained()).count(), 1);
    simulation.ends_well(0);
}

#[test]
fn a_hold_outlasts_a_rewritten_reason_and_a_reload() {
    for mishap in [Mishap::ReasonRewritten(KILL_FAILED), Mishap::Admin(Deed::ChangesMig)] {
        let mut simulation = ready();
        simulation.then(on_static(1, Mishap::Admin(Deed::Drains))).wait(1).then(on_static(1, mishap));
        assert_eq!(simulation.wait(30).count(Kind::NodeUpdated), 0);
        simulation.ends_well(0);
    }
    let mut simulation = ready();
    simulation.then(on_static(1, Mishap::Admin(Deed::Holds(minutes(60))))).wait(1).then(on_static(1, Mishap::Hangs));
    for node in [Some("gpu-st-1".into()), None] {
        simulation.then(Incident::Reload(Edit::LeaveOut(node))).wait(10);
    }
    assert_eq!(simulation.wait(30).count(Kind::NodeUpdated), 0);
    simulation.ends_well(0);
}

#[test]
fn a_refused_terminate_and_a_stripped_tag_get_a_person() {
    for (mistake, mishap) in
        [(Condition::TerminateDenied, Mishap::Impaired), (Condition::TagsStripped, Mishap::Terminated)]
    {
        let mut simulation = ready();
        assert!(simulation.then(Incident::Mistake(mistake)).then(on_static(1, mishap)).wait(30).calls_a_person());
        simulation.ends_well(0);
    }
}

#[test]
fn an_instance_that_no_node_is_known_to_have_is_kept_while_one_could() {
    let mut simulation = Simulation::ready(|setup| (setup.uptime, setup.host_names) = (Some(minutes(600)), true));
    simulation.then(on_static(1, Mishap::Unreachable(minutes(3)))).wait(30);
    assert_eq!((simulation.lost(), simulation.count(Kind::InstanceLaunched)), (0, 0));
    simulation.ends_well(0);

    let mut simulation = Simulation::ready(|setup| setup.launcher = Launcher::LeavesItToSlurmd);
    assert_eq!(simulation.then(job(DYNAMIC, 12, 30)).wait(20).lost(), 0);
    simulation.ends_well(0);
}

#[test]
fn a_named_node_that_answers_has_an_instance_whatever_ec2_lists() {
    let mut simulation = Simulation::ready(|setup| (setup.uptime, setup.host_names) = (Some(minutes(600)), true));
    simulation.then(on_static(1, Mishap::Reboots)).wait(5).then(on_static(1, Mishap::Unlisted(minutes(1))));
    assert_eq!(simulation.wait(10).count(Kind::InstanceLaunched), 0);
    simulation.ends_well(0);
}

#[test]
fn a_clock_that_steps_back_does_not_make_a_named_nodes_instance_too_young_for_it() {
    let mut simulation = Simulation::ready(|setup| (setup.uptime, setup.host_names) = (Some(minutes(600)), true));
    assert_eq!(simulation.then(Incident::ClockStep(minutes(-60))).wait(20).lost(), 0);
    simulation.ends_well(0);
}

#[test]
fn an_instance_without_a_tag_gets_no_twin_when_slurm_forgets_it() {
    let mut simulation = ready();
    simulation.then(on_static(1, Mishap::LosesTag)).wait(5).then(Incident::StateLost).wait(20);
    assert_eq!(simulation.count(Kind::InstanceLaunched), 0);
    simulation.ends_well(0);
}

#[test]
fn an_instance_without_a_tag_is_named_before_its_node_powers_down() {
    let mut simulation = ready();
    simulation.then(job(DYNAMIC, 1, 5)).wait(6).then(Incident::Node("gpu-dy-1".into(), Mishap::LosesTag)).wait(30);
    assert!(simulation.events(Kind::OrphanFound)[0].message.contains("lacks the tag"));
    simulation.ends_well(0);
}

#[test]
fn a_store_that_is_lost_or_restored_costs_no_instance() {
    use StoreFate::*;
    for fate in [Deleted, Restored, Emptied, Overwritten] {
        let mut simulation = ready();
        simulation.then(job(STATIC, 1, 5)).wait(1).then(on_static(1, REPAIR)).wait(1);
        simulation.then(Incident::Store(StoreFate::BackedUp)).wait(15).then(Incident::Store(fate)).wait(30).is_whole();
        assert_eq!(simulation.lost(), 1, "{fate:?}");
        simulation.ends_well(0);
    }
}

#[test]
fn lost_state_on_the_first_day_costs_no_instance() {
    let mut simulation = Simulation::new_with(|setup| setup.uptime = Some(minutes(5)));
    simulation.then(Incident::Pool(Mishap::Admin(Deed::Drains))).wait(2).then(Incident::StateLost);
    assert_eq!(simulation.wait(60).lost(), 0);
    simulation.ends_well(0);
}

#[test]
fn one_short_reply_in_an_outage_costs_no_second_canary() {
    let mut simulation = Simulation::new_with(|setup| setup.config.pools[0].nodes.truncate(3));
    simulation.wait(10).then(on_static(3, Mishap::Admin(Deed::Maintenance(true)))).condition(Condition::Outage, 120);
    simulation.wait(45).then(on_static(3, Mishap::Unlisted(minutes(1)))).wait(15);
    assert_eq!(simulation.count(Kind::BreakerOpened), 1);
    simulation.then(on_static(3, Mishap::Admin(Deed::Maintenance(false))));
    simulation.ends_well(1);
}

/// The node has two instances, and the job goes with the one that dies.
#[test]
fn a_job_is_not_taken_to_run_on_a_nodes_former_instance() {
    let mut simulation = Simulation::ready(|setup| setup.launcher = Launcher::SetsTheAddress);
    simulation.then(job(DYNAMIC, 1, 1)).wait(8).condition(Condition::DaemonAway, 25).wait(15);
    simulation.then(job(DYNAMIC, 1, 60)).wait(11).then(Incident::Node("gpu-dy-1".into(), Mishap::SpotReclaimed));
    let node = simulation.world.borrow().slurm.find("gpu-dy-1").unwrap();
    assert!(simulation.world.borrow_mut().machine_of(node).is_some());
    assert!(simulation.world.borrow().jobs.running_on(node).is_some());
    simulation.ends_well(0);
}

#[test]
fn a_repair_that_was_asked_for_stands_through_a_silence() {
    let mut simulation = ready();
    simulation.condition(Condition::Ec2Away, 37).then(on_static(2, REPAIR)).wait(5);
    assert_eq!(simulation.then(on_static(2, Mishap::Unreachable(minutes(8)))).wait(40).lost(), 1);
    simulation.ends_well(0);
}

#[test]
fn rare_chaos_runs_cost_no_healthy_instance_or_job() {
    let stories = [
        (50_003_761, "a fleet stop ends while the disk is full, and then the network fails"),
        (51_000_753, "a node is back from a reboot while the prolog still fails"),
        (52_000_096, "a job is suspended on a node whose boot has failed"),
        (57_012_180, "a restored store remembers a boot that has since been replaced"),
        (57_018_429, "slurmctld forgets a node that boots, and that is cut off"),
        (58_000_234, "a node returns from its reset unseen, and then the network fails"),
        (58_013_336, "Slurm powers a node down as we ask for its reboot"),
    ];
    let start = crate::model::Time::from_timestamp(1_767_571_200, 0).unwrap();
    for (seed, story) in stories {
        let (script, store) = (crate::sim::Scenario::Chaos.script(seed), crate::store::Store::in_memory().unwrap());
        assert_eq!(crate::sim::play(&script, seed, start, store).unwrap().violations, [""; 0], "{story}");
    }
}
