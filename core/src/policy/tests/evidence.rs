//! Missing or stale data is not a failure.

use super::{Verdict::*, *};
use crate::model::StateReason;

#[test]
fn a_record_with_no_address_is_matched_by_id() {
    let mut bench = Bench::new();
    bench.start(20, 10).addresses.clear();
    bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "").instance_id = "i-20".parse().ok();
    bench.look().after(600).expect("dy1", Waiting, "");
    assert_eq!(bench.report("dy1").instance_id, "i-20".parse().ok());
}

#[test]
fn any_of_an_instances_addresses_matches() {
    let mut bench = Bench::unseen(1);
    bench.instance(1).addresses = [101, 102, 1, 103].map(|n| [10, 0, 0, n].into()).into();
    bench.look().after(600).expect("st1", Healthy, "");
}

#[test]
fn a_new_instance_at_a_dead_ones_address_is_another_launch() {
    let mut bench = Bench::new();
    bench.kill(1);
    bench.start(20, 5).addresses = vec![[10, 0, 0, 1].into()];
    bench.look().expect("st1", Unhealthy, "down st1, unbind st1, launch st1");
}

#[test]
fn a_node_that_timed_out_does_not_take_down_the_heir_of_its_address() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    bench.boot("dy2", 20);
    bench.look();
    bench.set("dy1", "DOWN+POWERED_DOWN", "ResumeTimeout reached");
    bench.after(60).expect("dy2", Waiting, "unbind dy1, resume dy1");
    assert_eq!(bench.report("dy2").instance_id, "i-20".parse().ok());
}

#[test]
fn an_instance_is_an_orphan_only_after_the_timeout() {
    let mut bench = Bench::new();
    bench.start(20, 10);
    bench.look().after(299).expect("dy1", Healthy, "").after(1).expect("dy1", Healthy, "terminate i-20");
}

#[test]
fn a_node_that_slurms_reply_lacks_keeps_its_instance() {
    for mut bench in [Bench::new(), Bench::unseen(1)] {
        bench.snapshot.slurm.nodes.remove(0);
        assert_eq!(bench.look().after(3600).steps(), "");
    }
}

#[test]
fn a_node_whose_record_is_ambiguous_keeps_its_instance_for_good() {
    let mut bench = Bench::unseen(1);
    let garbled = bench.snapshot.slurm.nodes.remove(0);
    bench.snapshot.slurm.unreadable.push(garbled.name);
    bench.look().after(86_400).expect("st1", Waiting, "");
}

#[test]
fn a_node_with_a_host_name_for_an_address_keeps_its_instance() {
    let mut bench = Bench::unseen(1);
    bench.node("st1").address = None;
    assert!(!bench.look().report("st1").needs_person);
    assert!(bench.after(86_400).expect("st1", Waiting, "").report("st1").needs_person);
}

#[test]
fn an_unlisted_instance_is_given_up_only_when_that_lasts_and_its_slurmd_is_silent() {
    let mut bench = Bench::new();
    bench.hide(1);
    bench.look().after(3600).expect("st1", Waiting, "");
    assert!(bench.plan.lookups.ids.contains("i-1"));

    let mut bench = Bench::new();
    bench.hide(1);
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().after(179).expect("st1", Waiting, "").after(1).expect(
        "st1",
        Unhealthy,
        "down st1, unbind st1, launch st1",
    );
}

#[test]
fn a_launch_that_ec2_never_lists_is_a_missing_instance() {
    let mut bench = Bench::new();
    bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "").instance_id = "i-20".parse().ok();
    bench.node("dy1").address = Some([10, 0, 0, 20].into());
    bench.look().after(180).expect("dy1", Waiting, "").after(1).expect(
        "dy1",
        Unhealthy,
        "down dy1, power_down dy1, unbind dy1",
    );
    assert_eq!(bench.failures(), [BootFailure::MissingInstance]);
}

#[test]
fn a_power_down_waits_for_ec2_to_list_the_instance() {
    let mut bench = Bench::new();
    let hidden = bench.hide(1);
    bench.set("st1", "IDLE+POWERING_DOWN", "");
    bench.look().expect("st1", Waiting, "");
    bench.snapshot.cloud.instances.insert(hidden.id.clone(), hidden);
    bench.after(10).expect("st1", Waiting, "terminate i-1, unbind st1");
}

#[test]
fn nothing_is_terminated_on_what_an_earlier_pass_read() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN", "Action:Replace");
    let first = plan(&bench.snapshot, &mut bench.memory, &bench.config);
    assert!(first.actions.is_empty() && first.lookups.urgent && first.lookups.ids.contains("i-1"));
}

#[test]
fn an_impaired_check_is_ignored_around_a_boot() {
    let mut bench = Bench::new();
    bench.impair(1, 600);
    bench.set("st1", "DOWN+REBOOT_ISSUED", "reboot requested : reboot issued");
    bench.look().expect("st1", Waiting, "");
    bench.set("st1", "IDLE", "").slurmd_start = Some(bench.now());
    bench.after(179).expect("st1", Healthy, "").after(1).expect("st1", Unhealthy, "drain st1");
}

#[test]
fn a_node_that_we_drained_for_a_check_that_has_passed_is_resumed() {
    let mut bench = Bench::new();
    bench.impair(1, 600);
    bench.set("st1", "MIXED+DRAIN", "nodewarden: EC2's system status check has failed");
    bench.look().expect("st1", Unhealthy, "").snapshot.cloud.statuses.clear();
    bench.look().expect("st1", Waiting, "resume st1");
}

#[test]
fn a_step_of_the_clock_does_not_age_a_stamp_from_ec2() {
    let mut bench = Bench::new();
    bench.impair(1, 10);
    bench.snapshot.now.wall += TimeDelta::hours(11);
    let limit = bench.config.pools[0].timeouts.ec2_impaired.num_seconds();
    assert_eq!(bench.look().after(limit - 11).steps(), "");
    assert_eq!(bench.after(1).report("st1").verdict, Unhealthy);
}

#[test]
fn a_step_of_the_clock_ends_no_wait() {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.start(20, 10);
    bench.hide(2);
    bench.set("st2", "IDLE+NOT_RESPONDING", "");
    bench.impair(3, 10);
    bench.look().snapshot.now.wall += TimeDelta::hours(11);
    bench.impair(4, 10);
    assert_eq!(bench.after(5).steps(), "");
}

#[test]
fn a_launch_that_dies_shows_ec2s_reason_and_spot_or_capacity_is_not_its_fault() {
    for (code, failures, kind) in [
        ("Client.InternalError", 1, Kind::BootstrapFailure),
        ("Server.SpotInstanceTermination", 0, Kind::SpotReclaimed),
        ("Server.InsufficientInstanceCapacity", 0, Kind::LaunchFailed),
    ] {
        let mut bench = Bench::new();
        bench.boot("dy1", 20);
        bench.look().kill(20);
        bench.instance(20).state_reason =
            Some(Box::new(StateReason { code: code.into(), message: format!("{code}: oops") }));
        assert!(bench.look().look().report("dy1").why.contains(code));
        assert_eq!((bench.failures().len(), bench.count(kind)), (failures, 1), "{code}");
    }
}

#[test]
fn what_is_not_ours_is_left_alone() {
    let mut bench = Bench::unseen(1);
    bench.snapshot.slurm.nodes.push(Node::new("login".parse().unwrap(), State::default()));
    bench.serve("login", 20);
    bench.set("login", "DOWN", "broken");
    bench.start(21, 86_400).missing_tag = Some("cluster".into());
    bench.start(22, 86_400);
    bench.snapshot.own_addresses.push([10, 0, 0, 22].into());
    bench.look().after(86_400).expect("login", Unmanaged, "");

    bench.set("st1", "DOWN", "broken");
    bench.settle().expect("st1", Unhealthy, REPLACE_ST1).instance(1).missing_tag = Some("cluster".into());
    bench.look().expect("st1", Unmanaged, "");
}

#[test]
fn a_stale_gpu_report_condemns_no_successor() {
    for (reason, age) in
        [("GPU health check failed: nvidia0 Xid 79; instance=i-99", 0), ("GPU health check failed: Xid 79", 90_000)]
    {
        let mut bench = Bench::new();
        let made = bench.now() - TimeDelta::seconds(age);
        bench.set("st1", "IDLE+DRAIN", reason).reason.as_mut().unwrap().time = Some(made);
        bench.look().expect("st1", Waiting, "resume st1");
    }
}

#[test]
fn a_second_instances_report_stands_until_that_instance_has_gone() {
    let mut bench = Bench::new();
    bench.start(99, 10);
    bench.set("st1", "IDLE+DRAIN", "GPU health check failed: nvidia0 Xid 79; instance=i-99");
    bench.look().expect("st1", Waiting, "").kill(99);
    bench.after(10).expect("st1", Waiting, "resume st1");
}

/// `st1` is drained `delay` seconds after its replacement's launch, by a checker that names no instance.
fn drained_while_replaced(reason: &str, delay: i64) -> Bench {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.after(delay).set("st1", "IDLE+DRAIN", reason);
    bench
}

#[test]
fn the_last_report_of_a_dying_instance_condemns_no_successor() {
    for reason in ["GPU health check failed: Xid 79", "NHC: check_nv_healthmon failed"] {
        for (delay, boot) in [(0, 1), (0, 90), (9, 90)] {
            let mut bench = drained_while_replaced(reason, delay);
            let successor = bench.hide(50);
            bench.look().expect("st1", Waiting, "").snapshot.cloud.instances.insert(successor.id.clone(), successor);
            bench.after(boot).expect("st1", Waiting, "");
            bench.register_st1().look().expect("st1", Waiting, "resume st1");
        }
    }
}

#[test]
fn a_report_that_can_only_be_the_successors_counts() {
    let reason = "GPU health check failed: Xid 79";
    assert_eq!(drained_while_replaced(reason, 10).look().failures().pop(), Some(BootFailure::GpuHealthCheck));

    let mut bench = drained_while_replaced(reason, 3);
    assert_eq!(bench.register_st1().look().failures().pop(), Some(BootFailure::GpuHealthCheck));
}

#[test]
fn a_slurmd_that_starts_as_its_instance_is_replaced_condemns_no_successor() {
    let mut bench = Bench::new();
    bench.replace_st1();
    let launched = bench.instance(50).launched;
    bench.set("st1", "DOWN+NOT_RESPONDING", "nodewarden: its instance is terminated").slurmd_start = Some(launched);
    bench.after(20).expect("st1", Waiting, "");
    // Slurm has yet to miss it.
    bench.node("st1").state = State::parse("DOWN");
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn of_two_nodes_that_boot_at_one_address_neither_is_given_up_until_one_answers() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    bench.boot("dy2", 20);
    bench.look().after(100).after(100).after(5).expect("dy2", Waiting, "");

    let now = bench.now();
    bench.set("dy2", "ALLOCATED", "").slurmd_start = Some(now);
    bench.look().after(5).after(200).after(5).expect("dy2", Healthy, "down dy1, power_down dy1, unbind dy1");
}

#[test]
fn a_boot_that_fails_before_ec2_lists_its_instance_is_a_bootstrap_failure() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    bench.hide(20);
    let now = bench.now();
    bench.look().set("dy1", "IDLE+DRAIN", "GPU health check failed: Xid 79").slurmd_start = Some(now);
    bench.after(1).start(20, 10);
    assert_eq!(bench.after(1).failures(), [BootFailure::GpuHealthCheck]);
}

#[test]
fn an_unlisted_instance_with_a_job_is_kept_until_slurm_gives_up_on_its_node() {
    let mut bench = Bench::new();
    bench.hide(1);
    bench.set("st1", "ALLOCATED+NOT_RESPONDING", "");
    bench.look().after(100).after(100).after(5).expect("st1", Waiting, "");
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.after(5).expect("st1", Unhealthy, "down st1, unbind st1, launch st1");
}

#[test]
fn a_silence_that_slurm_has_not_timed_is_no_fault() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN+NOT_RESPONDING", "Node unexpectedly rebooted");
    bench.look().expect("st1", Waiting, "resume st1").done().set("st1", "IDLE+NOT_RESPONDING", "");
    bench.after(200).expect("st1", Waiting, "");
}

#[test]
fn the_author_of_a_report_is_looked_up_in_case_it_lacks_a_tag() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "GPU health check failed: nvidia0 Xid 79; instance=i-99");
    assert!(bench.look().plan.lookups.ids.contains("i-99"));
}

#[test]
fn a_boot_that_its_node_loses_and_finds_again_has_failed_once() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    for _ in 0..2 {
        bench.memory.nodes.remove("dy1");
        bench.set("dy1", "DOWN+POWERED_DOWN", "ResumeTimeout reached");
        assert_eq!(bench.look().failures(), [BootFailure::ResumeTimeout]);
    }
}
