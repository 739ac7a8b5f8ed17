//! "Cannot tell" is neither "has none" nor "not ours", from the first pass on.

use std::collections::BTreeMap;

use super::{Verdict::*, *};
use crate::{memory::NodeMemory, model::NodeName};

impl Bench {
    /// What a new run of the daemon would know of the nodes.
    fn stored(&self) -> BTreeMap<NodeName, NodeMemory> {
        serde_json::from_value(serde_json::json!(self.memory.nodes)).unwrap()
    }
}

/// As with `cloud_dns`.
fn known_by_name_only() -> Bench {
    let mut bench = Bench::unseen(1);
    bench.node("st1").address = None;
    bench.look();
    bench
}

#[test]
fn a_node_with_a_name_for_an_address_gets_no_second_instance() {
    for (state, reason) in [("IDLE+NOT_RESPONDING", ""), ("DOWN+NOT_RESPONDING", "Not responding"), ("DOWN", "broken")]
    {
        let mut bench = known_by_name_only();
        bench.set("st1", state, reason);
        assert!(bench.look().after(86_400).expect("st1", Waiting, "").report("st1").needs_person);
    }
}

#[test]
fn it_gets_one_once_it_is_down_and_no_instance_could_be_its() {
    let mut bench = known_by_name_only();
    bench.after(180).kill(1);
    bench.start(20, 0);
    bench.set("st1", "IDLE+NOT_RESPONDING", "");
    bench.look().expect("st1", Waiting, "").set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Unhealthy, "down st1, launch st1");
}

#[test]
fn an_instance_is_kept_while_a_node_that_it_could_belong_to_boots() {
    let mut bench = Bench::new();
    bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "");
    bench.start(20, 0);
    bench.look().after(1700).expect("dy1", Waiting, "").set("dy1", "IDLE+POWERED_DOWN", "");
    bench.look().expect("dy1", Healthy, "terminate i-20");
}

#[test]
fn a_node_in_no_pool_keeps_every_instance_that_is_old_enough_to_be_its() {
    let mut bench = Bench::new();
    bench.snapshot.slurm.nodes.push(Node::new("viz".parse().unwrap(), State::default()));
    bench.serve("viz", 20);
    bench.set("viz", "ALLOCATED", "").address = None;
    bench.start(21, 0);
    assert_eq!(bench.look().after(86_400).steps(), "terminate i-21");
}

#[test]
fn a_launch_that_lacks_a_tag_stops_its_pool_and_the_tag_is_named() {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.instance(50).missing_tag = Some("role".into());
    bench.set("st1", "DOWN+POWERED_DOWN", "nodewarden: booting");
    bench.kill(2);
    bench.look().expect("st1", Unmanaged, "down st2, unbind st2");
    for text in [&bench.report("st1").why, bench.report("st2").next.as_ref().unwrap()] {
        assert!(text.contains("role"), "{text}");
    }
    assert!(bench.report("st1").needs_person && bench.report("st2").needs_person);

    bench.instance(50).missing_tag = None;
    assert!(bench.look().steps().ends_with("launch st2"));
}

#[test]
fn an_instance_that_lost_a_tag_is_named_and_watched_after_its_node_has_gone() {
    let mut bench = Bench::new();
    bench.serve("dy1", 20);
    bench.look().instance(20).missing_tag = Some("role".into());
    bench.set("dy1", "IDLE+POWERING_DOWN", "");
    bench.look().expect("dy1", Waiting, "unbind dy1").done().set("dy1", "IDLE+POWERED_DOWN", "").address = None;
    assert_eq!(bench.after(86_400).count(Kind::OrphanFound), 1);
    assert!(bench.plan.lookups.ids.contains("i-20") && bench.memory.cluster.untagged().contains_key("i-20"));

    bench.kill(20);
    assert!(bench.look().memory.cluster.untagged().is_empty());
}

#[test]
fn a_new_instance_does_not_inherit_the_last_ones_wait() {
    let mut bench = Bench::new();
    bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "").address = Some([10, 0, 0, 20].into());
    bench.look().after(120).node("dy1").address = Some([10, 0, 0, 21].into());
    bench.after(1).after(120).after(5).expect("dy1", Waiting, "");
    assert_eq!(bench.after(55).report("dy1").verdict, Unhealthy);
}

#[test]
fn nodes_that_were_drained_before_the_first_pass_outlast_a_loss_of_slurms_state() {
    for age in [86_400, 600] {
        let mut bench = Bench::unseen(1);
        for n in 1..=10 {
            let started = Some(bench.start(n, age).launched + TimeDelta::minutes(3));
            bench.set(&format!("st{n}"), "IDLE+DRAIN", "maintenance").slurmd_start = started;
        }
        bench.look();
        for n in 1..=10 {
            let node = bench.set(&format!("st{n}"), "IDLE+POWERED_DOWN", "");
            (node.address, node.slurmd_start) = (None, None);
        }
        assert!(!bench.look().after(3600).steps().contains("terminate"));
        assert_eq!(bench.count(Kind::SlurmStateLost), 1);
    }
}

#[test]
fn old_instances_that_are_invalid_at_the_first_pass_open_the_breaker() {
    let mut bench = Bench::unseen(1);
    (1..=10).for_each(|n| _ = bench.set(&format!("st{n}"), "IDLE+DRAIN+INVALID_REG", "Low RealMemory"));
    assert_eq!(bench.look().expect("st1", Unhealthy, "").count(Kind::BreakerOpened), 1);
}

#[test]
fn a_reservation_of_ours_that_no_pool_needs_is_removed() {
    let mut bench = Bench::new();
    let names = ["nodewarden-renamed", "nodewarden-static", "team"];
    bench.snapshot.reserved = Some(names.map(|name| (name.into(), (Vec::new(), None))).into());
    assert_eq!(bench.look().steps(), "reserve pool renamed, reserve pool static");
    assert!(bench.plan.actions.iter().all(|it| matches!(&it.step, Step::Reserve(wanted) if wanted.nodes().is_empty())));
}

#[test]
fn a_restored_stop_ends_at_the_sight_of_a_later_launch_of_ours() {
    for (minutes, terminates) in [(60, false), (-60, true)] {
        let mut bench = Bench::new();
        let placed = (bench.now() + TimeDelta::minutes(minutes)).timestamp_micros();
        bench.instance(1).token = Some(format!("nodewarden-{placed}-7").into());
        bench.ask(&Request::FleetStop { who: "ada".into(), force: true }).after(7200);
        assert_eq!((bench.steps().contains("terminate"), bench.count(Kind::StoreLost) == 0), (terminates, terminates));
    }
}

#[test]
fn a_launch_whose_bind_got_no_reply_still_gives_way_to_its_successor() {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.after(60).register_st1().set("st1", "IDLE", "");
    bench.after(3600).kill(50);
    bench.start(51, 0).addresses = vec![[10, 0, 0, 50].into()];
    bench.register_st1().look().expect("st1", Verdict::Healthy, "");
}

#[test]
fn a_restored_store_does_not_blame_a_node_that_answers_for_a_dead_instance() {
    let mut bench = Bench::new();
    bench.after(3600).register_st1().kill(1);
    bench.instance(2).token = Some(format!("nodewarden-{}-7", bench.now().timestamp_micros()).into());
    bench.look().expect("st1", Verdict::Waiting, "");
}

#[test]
fn a_moments_silence_does_not_cost_an_instance_that_ec2_hides() {
    let mut bench = Bench::new();
    bench.hide(1);
    bench.look().after(100).after(500).set("st1", "IDLE+NOT_RESPONDING", "");
    bench.after(5).after(5).expect("st1", Verdict::Waiting, "");
    bench.after(100).after(5).expect("st1", Verdict::Unhealthy, "down st1, unbind st1, launch st1");
}

#[test]
fn short_replies_give_no_second_instance_to_a_silent_node_that_goes_by_name() {
    let mut bench = Bench::unseen(4);
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding").address = None;
    bench.look().hide(1);
    bench.after(5).after(5).after(5).expect("st1", Verdict::Waiting, "");
    assert!(bench.after(180).after(5).steps().contains("launch st1"));
}

#[test]
fn an_instance_that_was_kept_for_a_node_in_no_pool_outlasts_lost_state() {
    let mut bench = Bench::unseen(4);
    bench.snapshot.slurm.nodes.push(Node::new("login".parse().unwrap(), State::parse("IDLE")));
    bench.start(50, 86_400);
    bench.look().after(600).set("login", "IDLE+POWERED_DOWN", "");
    assert_eq!(bench.after(5).after(600).steps(), "");
}

#[test]
fn one_reply_that_lacks_a_node_in_no_pool_does_not_cost_its_instance() {
    let mut bench = Bench::unseen(4);
    bench.snapshot.slurm.nodes.push(Node::new("login".parse().unwrap(), State::parse("IDLE")));
    bench.start(50, 86_400);
    bench.look().after(600).snapshot.slurm.nodes.pop();
    assert_eq!(bench.after(3600).steps(), "");
    assert_eq!(bench.after(60).steps(), "terminate i-50");
}

#[test]
fn a_node_in_no_pool_is_heeded_from_the_first_pass() {
    let mut bench = Bench::unseen(4);
    bench.snapshot.slurm.nodes.push(Node::new("login".parse().unwrap(), State::parse("IDLE")));
    bench.start(50, 86_400);
    bench.look().set("login", "IDLE+POWERED_DOWN", "");
    assert_eq!(bench.after(5).after(600).steps(), "");
}

#[test]
fn after_a_restart_a_later_slurmd_outweighs_a_dead_instance() {
    let mut bench = Bench::new();
    bench.memory.nodes = bench.stored();
    bench.node("st1").slurmd_start = Some(START);
    bench.kill(1);
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn a_new_store_does_not_take_the_last_slurmd_for_that_of_a_replacement() {
    let mut bench = Bench::unseen(1);
    let launched = Some(bench.start(1, 50).launched);
    bench.set("st1", "DOWN+NOT_RESPONDING", "nodewarden: booting").slurmd_start = launched;
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn a_clock_that_was_set_back_does_not_make_an_old_instance_a_booting_one() {
    let mut bench = Bench::unseen(1);
    bench.snapshot.now.wall -= TimeDelta::days(2);
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_boot_is_not_cut_short_for_a_forgotten_instance_that_may_be_dead() {
    let mut bench = Bench::new();
    bench.serve("dy1", 20);
    bench.look().hide(20);
    let node = bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "");
    (node.address, node.slurmd_start) = (None, None);
    bench.look().expect("dy1", Waiting, "");
}

#[test]
fn a_new_store_resets_a_young_instance_that_has_fallen_silent() {
    let mut bench = Bench::unseen(1);
    let started = Some(bench.start(1, 600).launched + TimeDelta::minutes(3));
    bench.set("st1", "IDLE+NOT_RESPONDING", "").slurmd_start = started;
    bench.look().set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_launch_may_have_served_while_no_daemon_watched_it() {
    for copy in 0..2 {
        let mut bench = Bench::new();
        let before = bench.stored();
        bench.replace_st1();
        bench.hide(1);
        let copies = [before, bench.stored()];
        bench.after(180).register_st1().after(600).set("st1", "IDLE+DRAIN", "Kill task failed");
        bench.memory.nodes = copies[copy].clone();
        bench.settle().expect("st1", Unhealthy, REBOOT_ST1);
    }
}

#[test]
fn the_id_that_slurm_keeps_of_a_dead_instance_is_not_held_against_the_next() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    bench.node("dy1").instance_id = Some("i-20".parse().unwrap());
    bench.look().kill(20);
    bench.look().done().set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "").address = Some([10, 0, 0, 21].into());
    bench.after(300).expect("dy1", Waiting, "");
}

#[test]
fn our_drain_and_slurms_down_do_not_give_up_a_node_that_goes_by_name() {
    let mut bench = known_by_name_only();
    bench.set("st1", "DOWN+DRAIN+NOT_RESPONDING", "nodewarden: x : Not responding");
    bench.look().expect("st1", Waiting, "").set("st1", "DOWN+DRAIN", "nodewarden: x");
    bench.snapshot.now = Now::at(START + TimeDelta::minutes(10));
    bench.register_st1().look().expect("st1", Waiting, "");
}

#[test]
fn an_old_instance_that_turns_up_is_not_booting() {
    let mut bench = Bench::new();
    bench.serve("dy1", 20);
    bench.set("dy1", "IDLE+DRAIN+INVALID_REG", "Low RealMemory");
    assert_eq!(bench.look().failures(), []);
}

#[test]
fn an_old_id_keeps_no_second_instance_beside_the_one_that_serves() {
    let mut bench = Bench::new();
    bench.node("st1").instance_id = Some(bench.start(20, 0).id.clone());
    assert_eq!(bench.look().after(300).steps(), "terminate i-20");
}

#[test]
fn a_forgotten_node_is_found_again_even_if_its_new_slurmd_has_fallen_silent() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+POWERED_DOWN", "").slurmd_start = None;
    bench.look().after(600).register_st1().set("st1", "ALLOCATED+NOT_RESPONDING", "");
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn an_instance_that_was_given_up_and_returns_has_no_reboot_to_answer_for() {
    let mut bench = Bench::resetting_st1();
    let hidden = bench.hide(1);
    bench.after(1100).after(100).after(100).carry_out(Ok(50));
    bench.node("st1").address = Some([10, 0, 0, 50].into());
    bench.after(5).snapshot.cloud.instances.insert(hidden.id.clone(), hidden);
    bench.register_st1().set("st1", "DOWN+DRAIN", "nodewarden: x").address = Some([10, 0, 0, 1].into());
    bench.after(5).expect("st1", Waiting, "resume st1");
}

#[test]
fn another_launchers_boot_is_not_bound_to_a_node_that_has_let_its_address_go() {
    let mut bench = Bench::new();
    bench.boot("dy1", 20);
    bench.look().node("dy1").address = None;
    bench.after(5).expect("dy1", Waiting, "");
}

#[test]
fn a_node_that_serves_at_another_address_is_not_blamed_for_its_dead_instance() {
    let mut bench = Bench::new();
    bench.kill(1);
    bench.node("st1").address = Some([10, 0, 0, 20].into());
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn an_empty_first_listing_gives_no_second_instance_to_a_silent_node_that_goes_by_name() {
    let mut bench = Bench::unseen(4);
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding").address = None;
    bench.snapshot.cloud.instances.clear();
    bench.look().expect("st1", Waiting, "");
}

#[test]
fn a_node_is_not_bound_to_a_boot_that_only_an_old_store_knows() {
    let mut bench = Bench::new();
    bench.kill(1);
    bench.look().carry_out(Ok(50));
    bench.memory.nodes = bench.stored();
    bench.hide(50);
    bench.start(51, 0);
    bench.set("st1", "DOWN", "nodewarden: booting").address = Some([10, 0, 0, 51].into());
    bench.after(5).expect("st1", Waiting, "");
}

#[test]
fn a_restored_store_finds_a_later_instance_of_a_node_that_is_silent_now() {
    let mut bench = Bench::new();
    bench.after(3600).kill(1);
    bench.start(50, 0).token = Some(format!("nodewarden-{}-7", bench.now().timestamp_micros()).into());
    bench.instance(50).addresses = vec![[10, 0, 0, 1].into()];
    bench.register_st1().set("st1", "IDLE+NOT_RESPONDING", "");
    assert_eq!(bench.look().expect("st1", Waiting, "").report("st1").instance_id, "i-50".parse().ok());
}

#[test]
fn a_boot_of_ours_that_slurm_forgets_gets_all_of_its_time() {
    let mut bench = Bench::new();
    bench.ask(&Request::Resume { nodes: vec!["dy1".parse().unwrap()], jobs: Vec::new() });
    bench.set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "");
    bench.look().carry_out(Ok(20));
    bench.set("dy1", "IDLE+POWERED_DOWN", "");
    assert!(!bench.look().after(1799).steps().contains("terminate"));
    assert!(bench.after(1).steps().contains("terminate i-20"));
}

#[test]
fn a_short_life_counts_across_a_restart() {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.after(120).register_st1().set("st1", "IDLE+DRAIN", "Action:Replace");
    bench.memory.nodes = bench.stored();
    bench.look().carry_out(Ok(51));
    assert_eq!(bench.memory.nodes["st1"].short_lives(), 1);
}

#[test]
fn a_young_instance_that_a_new_store_never_saw_in_service_is_reset_when_it_falls_silent() {
    let mut bench = Bench::unseen(1);
    let started = bench.start(1, 600).launched + TimeDelta::minutes(3);
    let node = bench.set("st1", "IDLE+DRAIN", "mine");
    (node.slurmd_start, node.reason.as_mut().unwrap().time) = (Some(started), Some(started - TimeDelta::minutes(1)));
    bench.look().after(3600).set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn a_silent_node_does_not_take_the_heir_of_its_address_after_slurmctld_has_restarted() {
    let mut bench = Bench::new();
    bench.set("dy1", "ALLOCATED+NOT_RESPONDING", "").address = Some([10, 0, 0, 20].into());
    bench.look().after(120).start(20, 0);
    assert_eq!(bench.after(5).report("dy1").instance_id, None);
}

#[test]
fn a_power_down_does_not_count_against_the_next_instance_at_the_same_address() {
    let mut bench = Bench::new();
    bench.set("dy1", "IDLE+POWERING_DOWN", "").address = Some([10, 0, 0, 20].into());
    bench.look().after(120).set("dy1", "MIXED+NOT_RESPONDING+POWERING_UP", "");
    bench.after(30).after(60).after(5).expect("dy1", Waiting, "");
}

#[test]
fn a_node_with_an_old_id_gives_up_the_heir_of_its_address_to_the_node_that_answers_there() {
    let mut bench = Bench::unseen(1);
    bench.kill(1);
    bench.memory.cluster.instance_ended(&"i-1".parse().unwrap(), bench.snapshot.now);
    bench.start(20, 10).addresses = vec![[10, 0, 0, 1].into()];
    bench.set("st1", "DOWN+NOT_RESPONDING", "nodewarden: x").instance_id = "i-1".parse().ok();
    assert_eq!(bench.look().report("st1").instance_id, "i-20".parse().ok());
    bench.set("dy1", "ALLOCATED", "").address = Some([10, 0, 0, 1].into());
    assert_eq!(bench.after(120).after(5).report("dy1").instance_id, "i-20".parse().ok());
}

#[test]
fn a_node_that_comes_back_to_the_config_finds_its_instance_that_lacks_a_tag() {
    let mut bench = Bench::new();
    bench.instance(1).missing_tag = Some("role".into());
    let name = bench.look().config.pools[0].nodes.remove(0);
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.after(5).config.pools[0].nodes.insert(0, name);
    bench.after(5).after(200).after(5).expect("st1", Unmanaged, "");
}
