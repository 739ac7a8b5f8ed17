//! Every wait ends, in a remedy or with a person called.

use super::{Verdict::*, *};
use crate::{model::Order, policy::Queue};

#[test]
fn a_hung_epilog_gets_the_ladder() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+COMPLETING", "");
    bench.look().after(1799).expect("st1", Healthy, "").after(1).expect("st1", Unhealthy, "drain st1");
    bench.set("st1", "IDLE+COMPLETING+DRAIN", "nodewarden: x");
    bench.look().expect("st1", Unhealthy, "down st1, drain st1, reboot st1");
}

#[test]
fn a_power_down_that_a_hung_epilog_holds_up_is_carried_through() {
    let mut bench = Bench::new();
    bench.serve("dy1", 20);
    bench.look().set("dy1", "IDLE+COMPLETING+DRAIN+POWER_DOWN", "POWER_DOWN_ASAP");
    bench.look().after(1799).expect("dy1", Waiting, "").after(1);
    bench.expect("dy1", Unhealthy, "down dy1, terminate i-20, unbind dy1");
}

#[test]
fn fatal_reports_in_turn_do_not_restart_the_grace() {
    let mut bench = Bench::new();
    bench.jobs_on_st1([1]);
    for turn in 0..9 {
        bench.set("st1", "ALLOCATED+DRAIN", &format!("GPU health check failed: Xid {}; fatal", 79 + turn % 2));
        bench.look().expect("st1", Unhealthy, "").after(100);
    }
    assert_eq!(bench.expect("st1", Unhealthy, REPLACE_ST1).count(Kind::NodeUnhealthy), 1);
}

#[test]
fn a_terminate_that_is_not_permitted_needs_a_person() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+POWERING_DOWN", "");
    let terminate = bench.look().plan.actions[0].clone();
    let refusal = Outcome::Refused(Ec2Error::new("UnauthorizedOperation", "allow ec2:TerminateInstances"));
    record::step(&mut bench.memory, &terminate, None, &refusal, bench.snapshot.now);
    let report = bench.look().expect("st1", Waiting, "terminate i-1, unbind st1").report("st1");
    assert!(report.needs_person && report.next.as_ref().unwrap().contains("ec2:TerminateInstances"));
}

#[test]
fn a_drain_waits_for_a_jobs_time_limit_and_for_a_job_with_none_only_so_long() {
    for (limit, patience) in [(None, 4 * 3600), (Some(TimeDelta::days(2)), 2 * 86_400 + 1800)] {
        let mut bench = Bench::new();
        let job = Job::new(1.into(), "ada", vec!["st1".parse().unwrap()]);
        bench.snapshot.jobs = Some([Job { ends: limit.map(|limit| START + limit), ..job }].into_iter().collect());
        bench.set("st1", "ALLOCATED+DRAIN", "GPU health check failed: Xid 74; action=reboot");
        bench.look().after(4 * 3600 - 10).after(5).after(patience - 4 * 3600 + 4);
        assert_eq!(bench.report("st1").next_at, Some(START + TimeDelta::seconds(patience)));
        assert!(!bench.report("st1").needs_person && bench.after(1).report("st1").needs_person);
        assert_eq!(bench.after(3600).expect("st1", Unhealthy, "").count(Kind::RepairStuck), 1);
    }
}

/// Whatever Slurm shows, and however our steps fare, which here are never carried out.
#[test]
fn in_every_state_a_node_has_a_deadline_and_then_a_person() {
    let flags = [
        "",
        "+DRAIN",
        "+NOT_RESPONDING",
        "+COMPLETING",
        "+POWER_DOWN",
        "+POWERING_UP",
        "+POWERING_DOWN",
        "+POWERED_DOWN",
        "+REBOOT_REQUESTED",
        "+REBOOT_ISSUED",
        "+INVALID_REG",
    ];
    let reasons = ["", "nodewarden: x", "Not responding", "NHC: x", "Action:Reboot", "GPU health check failed: x"];
    for base in ["IDLE", "ALLOCATED", "DOWN", "UNKNOWN"] {
        for (flag, reason) in flags.into_iter().flat_map(|flag| reasons.map(|reason| (flag, reason))) {
            let mut bench = Bench::new();
            // Slurm powers down only a node with no job.
            let situation = format!("{base}{flag}").replace("ALLOCATED+POWERING_DOWN", "IDLE+POWERING_DOWN");
            ["st1", "dy1"].into_iter().for_each(|name| _ = bench.set(name, &situation, reason));
            for (hours, is_overdue) in [(0, false), (3, false), (3, false), (3, true)] {
                for name in ["st1", "dy1"] {
                    let report = bench.after(hours * 3600).report(name);
                    let is_open = matches!(report.verdict, Waiting | Unhealthy) && !report.needs_person;
                    assert!(!is_open || report.next_at.is_some() && !is_overdue, "{situation} {reason}: {report:?}");
                }
            }
        }
    }
}

#[test]
fn waits_that_take_turns_have_an_end_too() {
    let mut bench = Bench::new();
    for state in ["IDLE+NOT_RESPONDING", "IDLE+REBOOT_REQUESTED"].into_iter().cycle().take(31) {
        bench.set("st1", state, "");
        bench.after(600);
    }
    assert!(bench.report("st1").needs_person);
}

fn unanswered_launch() -> (Bench, Order) {
    let mut bench = Bench::new();
    bench.kill(1);
    bench.look().carry_out(Err("InternalError"));
    bench.set("st1", "DOWN", "nodewarden: x").address = None;
    let order = bench.look().expect("st1", Waiting, "").memory.cluster.orders()[0].clone();
    bench.snapshot.cloud.instances.retain(|_, instance| instance.is_running());
    (bench, order)
}

#[test]
fn a_launch_that_is_never_answered_gives_way_to_new_settings() {
    let (mut bench, _) = unanswered_launch();
    bench.config.pools[0].launch.as_mut().unwrap().template = "plain".into();
    bench.look().after(59).expect("st1", Waiting, "");
    assert!(
        Queue::new(&[], &bench.snapshot, &bench.memory, &bench.config)
            .next(&mut bench.memory, bench.snapshot.now)
            .is_none()
    );
    bench.after(1).expect("st1", Unhealthy, "launch st1");
}

#[test]
fn a_forced_stop_finds_the_instance_of_a_launch_whose_reply_was_lost() {
    let (mut bench, order) = unanswered_launch();
    bench.start(50, 0).token = Some(order.token.into());
    assert!(
        bench.ask(&Request::FleetStop { who: "ada".into(), force: true }).look().steps().contains("terminate i-50")
    );
}

#[test]
fn an_admins_reboot_does_not_wait_for_a_job_that_a_gpu_has_hung() {
    let mut bench = Bench::new();
    bench.jobs_on_st1([1]);
    bench.set("st1", "ALLOCATED+DRAIN+REBOOT_REQUESTED", "GPU health check failed: Xid 79; fatal");
    bench.look().after(900).expect("st1", Unhealthy, REPLACE_ST1);
}

#[test]
fn a_launch_that_is_given_up_waits_for_the_rest_of_its_instances_once_ec2_lists_one() {
    let mut bench = Bench::new();
    (1..=2).for_each(|n| bench.kill(n));
    bench.look().carry_out(Err("InternalError"));
    bench.config.pools[0].launch.as_mut().unwrap().template = "plain".into();
    bench.start(51, 0).token = Some(bench.memory.cluster.orders()[0].token.as_str().into());
    assert_eq!(bench.look().after(179).memory.cluster.orders().len(), 1);
    assert_eq!(bench.after(1).memory.cluster.orders().len(), 0);
}
