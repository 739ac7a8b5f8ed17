//! Cheapest first: wait, reboot, hard reboot, replace. And no more once that has not helped.

use super::{Verdict::*, *};

const NHC: &str = "NHC: check_fs_mount timed out";

#[test]
fn what_is_undone_while_it_settles_never_happened() {
    for (state, reason) in [("IDLE+DRAIN", NHC), ("DOWN", "clearing a stuck job")] {
        let mut bench = Bench::new();
        for _ in 0..3 {
            bench.set("st1", state, reason);
            bench.look().after(29).expect("st1", Waiting, "").set("st1", "IDLE", "");
            bench.after(1).expect("st1", Healthy, "");
        }
        assert_eq!(bench.events, []);
    }
}

#[test]
fn settling_counts_from_the_first_reason_and_not_from_slurms_stamp() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", NHC).reason.as_mut().unwrap().time = Some(START - TimeDelta::days(1));
    bench.look().after(20).expect("st1", Waiting, "").set("st1", "IDLE+DRAIN", "NHC: another check");
    bench.after(10).expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn an_order_and_a_down_node_that_is_silent_do_not_settle() {
    for (state, reason) in [("DOWN", "Action:Replace"), ("DOWN+NOT_RESPONDING", "broken")] {
        let mut bench = Bench::new();
        bench.set("st1", state, reason);
        bench.look().expect("st1", Unhealthy, REPLACE_ST1);
    }
}

#[test]
fn a_fault_gets_a_reboot_and_a_new_instance_only_if_the_same_fault_returns() {
    let invalid = ("IDLE+DRAIN+INVALID_REG", "gres/gpu count reported lower than configured (7 < 8)");
    let faults =
        [("IDLE+DRAIN", "Kill task failed"), invalid, ("IDLE+DRAIN", "GPU health check failed: x; action=reboot")];
    for (state, reason) in faults {
        let mut bench = Bench::new();
        for (state, reason) in faults {
            bench.set("st1", state, reason);
            bench.settle().reboot_st1();
        }
        bench.set("st1", state, reason);
        bench.settle().expect("st1", Unhealthy, REPLACE_ST1);
    }
}

#[test]
fn a_reboot_on_request_never_becomes_a_replacement() {
    let mut bench = Bench::new();
    for _ in 0..3 {
        bench.set("st1", "IDLE+DRAIN", "Action:Reboot");
        bench.look().reboot_st1();
    }
}

#[test]
fn a_reboot_that_was_never_sent_has_not_failed() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", NHC);
    bench.settle().after(86_400).expect("st1", Unhealthy, REBOOT_ST1).set("st1", "IDLE", "");
    bench.look().set("st1", "IDLE+DRAIN", NHC);
    bench.settle().expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_node_that_has_registered_in_full_since_is_resumed() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "gres/gpu count reported lower than configured (7 < 8)");
    bench.look().expect("st1", Waiting, "resume st1");
}

#[test]
fn a_silent_node_is_reset_by_ec2_and_replaced_if_ec2_refuses() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    let reboot = bench.look().expect("st1", Unhealthy, REBOOT_ST1).plan.actions[1].clone();
    assert!(matches!(reboot.step, Step::RebootByEc2(_)));
    let refusal = Outcome::Refused(Ec2Error::new("UnauthorizedOperation", "no"));
    record::step(&mut bench.memory, &reboot, None, &refusal, bench.snapshot.now);
    bench.look().expect("st1", Unhealthy, REPLACE_ST1);
}

#[test]
fn a_fault_that_outlasts_a_new_instance_costs_the_pool_no_other() {
    let mut bench = Bench::new();
    bench.config.safety.breaker_minimum = 100;
    bench.set("st1", "IDLE+DRAIN", "Prolog error");
    bench.settle().reboot_st1().set("st1", "IDLE+DRAIN", "Prolog error");
    bench.settle().bring_back("st1", 50).set("st1", "IDLE+DRAIN", "Prolog error");
    assert!(bench.settle().expect("st1", Unhealthy, "").report("st1").needs_person);
    assert_eq!(bench.after(3600).expect("st1", Unhealthy, "").count(Kind::RepairStuck), 1);

    bench.set("st2", "DOWN", "Action:Replace");
    bench.look().expect("st2", Unhealthy, "down st2, terminate i-2, unbind st2, launch st2");
}

#[test]
fn a_node_whose_instances_all_fail_at_once_keeps_its_fourth() {
    let mut bench = Bench::new();
    for n in 50..54 {
        bench.set("st1", "IDLE+DRAIN", "Action:Replace");
        bench.look().bring_back("st1", n);
    }
    bench.set("st1", "IDLE+DRAIN", "Action:Replace");
    assert!(bench.look().expect("st1", Unhealthy, "").report("st1").needs_person);
    assert!(bench.ask_for_repair("st1").look().steps().contains("terminate i-53"));
}

#[test]
fn instances_that_last_are_replaced_as_often_as_need_be() {
    let mut bench = Bench::new();
    for n in 50..60 {
        bench.after(600).set("st1", "IDLE+DRAIN", "Action:Replace");
        bench.look().bring_back("st1", n);
    }
}

#[test]
fn a_reboot_is_not_held_against_the_next_instance() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "Action:Reboot");
    bench.look().done().set("st1", "DOWN+DRAIN+REBOOT_ISSUED", "nodewarden: x");
    bench.after(1100).replace_st1();
    bench.after(200).expect("st1", Verdict::Waiting, "");
}

#[test]
fn a_futile_replacement_outlasts_an_untried_instance_and_a_start_of_the_fleet() {
    let mut bench = Bench::new();
    bench.config.safety.breaker_minimum = 100;
    bench.set("st1", "IDLE+DRAIN", "Prolog error");
    bench.settle().reboot_st1().set("st1", "IDLE+DRAIN", "Prolog error");
    bench.settle().bring_back("st1", 50).set("st1", "IDLE+DRAIN", "Prolog error");
    bench.settle().kill(50);
    bench.look().bring_back("st1", 51).ask(&Request::FleetStart { who: "ada".into() });
    assert!(bench.memory.cluster.pools()[&bench.config.pools[0].name].futile().is_some());
}

#[test]
fn in_a_dynamic_pool_any_new_instance_shows_that_a_replacement_does_not_help() {
    let mut bench = Bench::new();
    bench.config.pools[1].budget_percent = 100;
    for (name, n, is_given_up) in [("dy1", 21, true), ("dy2", 22, false)] {
        bench.boot(name, n);
        let now = Some(bench.look().after(120).now());
        bench.set(name, "IDLE+DRAIN", "Prolog error").slurmd_start = now;
        assert_eq!(bench.settle().steps().contains("terminate"), is_given_up, "{name}");
        bench.done().set(name, "IDLE+POWERED_DOWN", "").address = None;
    }
}

#[test]
fn a_pool_gives_up_two_instances_on_trust_and_a_third_once_a_new_one_has_run_a_job() {
    let mut bench = Bench::new();
    bench.config.safety.breaker_minimum = 100;
    for (name, old, new) in [("st1", 1, 51), ("st2", 2, 52), ("st3", 3, 53)] {
        bench.impair(old, 600);
        bench.set(name, "IDLE+DRAIN", "nodewarden: x");
        if name != "st3" {
            bench.look().bring_back(name, new);
        }
    }
    let report = bench.after(600).expect("st3", Unhealthy, "").report("st3");
    assert!(report.next.as_ref().unwrap().contains("given up 2 instances"), "{report:?}");
    bench.set("st1", "ALLOCATED", "");
    bench.look().expect("st3", Unhealthy, "down st3, terminate i-3, unbind st3, launch st3");
}

#[test]
fn a_silent_node_is_reset_even_if_its_last_instance_was_replaced_for_silence() {
    let mut bench = Bench::resetting_st1();
    bench.after(1200).bring_back("st1", 50).after(900).set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_down_of_slurms_own_does_not_shorten_the_settling_of_a_later_drain() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN", "Node unexpectedly rebooted");
    bench.look().after(60).set("st1", "IDLE+DRAIN", NHC);
    bench.look().expect("st1", Waiting, "").after(30).expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn an_admins_reboot_answers_a_gpu_report_that_asks_for_one() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "GPU health check failed: Xid 119; action=reboot; instance=i-1");
    bench.snapshot.now = Now::at(START + TimeDelta::minutes(10));
    bench.register_st1().look().expect("st1", Waiting, "resume st1");
}

#[test]
fn a_silent_node_that_answers_while_ec2_refuses_to_terminate_it_is_kept() {
    let mut bench = Bench::resetting_st1();
    let terminate =
        bench.after(1200).expect("st1", Unhealthy, "terminate i-1, unbind st1, launch st1").plan.actions[0].clone();
    let refusal = Outcome::Refused(Ec2Error::new("UnauthorizedOperation", "no"));
    record::step(&mut bench.memory, &terminate, None, &refusal, bench.snapshot.now);
    bench.after(600).register_st1().set("st1", "DOWN+DRAIN", "nodewarden: x");
    bench.look().after(10).expect("st1", Waiting, "resume st1");
}

#[test]
fn a_node_that_returned_from_its_reset_unseen_and_is_silent_again_is_recalled() {
    let mut bench = Bench::resetting_st1();
    bench.after(200).register_st1().after(1200).expect("st1", Unhealthy, "recall st1");
}

#[test]
fn a_restart_of_slurmd_does_not_pass_for_a_reboot_that_was_never_sent() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", NHC);
    let later = bench.settle().after(600).now();
    bench.set("st1", "IDLE+DRAIN", NHC).slurmd_start = Some(later);
    bench.after(5).expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_jobs_reboot_is_sent_once_even_if_an_earlier_reboot_was_left_unsent() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "Action:Reboot");
    bench.look().ask(&Request::Resume { nodes: vec!["st1".parse().unwrap()], jobs: Vec::new() });
    bench.set("st1", "ALLOCATED+NOT_RESPONDING+POWERING_UP", "");
    bench.look().expect("st1", Waiting, "reboot st1").done().after(5).expect("st1", Waiting, "");
}

#[test]
fn a_missed_ping_does_not_cut_the_settling_short() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN", "clearing a stuck job");
    bench.look().set("st1", "DOWN+NOT_RESPONDING", "clearing a stuck job");
    bench.after(29).expect("st1", Waiting, "").after(1).expect("st1", Unhealthy, REPLACE_ST1);
}
