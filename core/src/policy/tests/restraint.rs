//! People, the budget, the breaker and protected mode.

use super::{Verdict::*, *};
use crate::config::RepairMode;

#[test]
fn an_unknown_drain_is_a_hold_even_when_the_node_goes_down() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "mine");
    bench.look().expect("st1", Held, "").set("st1", "DOWN+DRAIN+NOT_RESPONDING", "mine : Not responding");
    bench.instance(1).state = InstanceState::Stopped;
    assert_eq!(bench.after(4 * 3600 - 1).count(Kind::HoldForgotten), 0);
    assert_eq!(bench.after(1).after(1).expect("st1", Held, "").count(Kind::HoldForgotten), 1);
}

#[test]
fn a_held_node_is_not_repaired_until_the_hold_ends() {
    let mut bench = Bench::new();
    let until = START + TimeDelta::hours(1);
    bench.ask(&Request::Hold { nodes: vec!["st1".parse().unwrap()], until, who: "ada".into(), reason: "mine".into() });
    bench.set("st1", "DOWN", "Action:Replace");
    assert_eq!(bench.after(3599).expect("st1", Held, "").count(Kind::HoldExpiring), 1);
    bench.after(1).expect("st1", Unhealthy, REPLACE_ST1);
}

/// Only `st1`, while the fleet stops.
fn stopping(force: bool) -> Bench {
    let mut bench = Bench::unseen(1);
    bench.config.pools.truncate(1);
    bench.config.pools[0].nodes.truncate(1);
    bench.look().ask(&Request::FleetStop { who: "root".into(), force });
    bench
}

#[test]
fn only_a_forced_stop_of_the_fleet_overrides_a_hold() {
    for (force, state) in [(false, "IDLE"), (true, "IDLE"), (false, "IDLE+POWERING_DOWN"), (true, "IDLE+POWERING_DOWN")]
    {
        let mut bench = stopping(force);
        let (nodes, until) = (vec!["st1".parse().unwrap()], START + TimeDelta::hours(1));
        bench.ask(&Request::Hold { nodes, until, who: "ada".into(), reason: "its disks".into() });
        bench.set("st1", state, "");
        bench.instance(1).state = InstanceState::Stopped;
        assert_eq!(bench.look().steps().contains("terminate i-1"), force, "{state}");
    }
}

#[test]
fn a_hung_epilog_delays_a_stop_of_the_fleet_only_for_a_while() {
    let mut bench = stopping(false);
    bench.set("st1", "IDLE+COMPLETING+DRAIN", "nodewarden: root stopped the fleet");
    let limit = bench.config.pools[0].timeouts.completing.num_seconds();
    bench.look().after(limit - 1).expect("st1", Waiting, "");
    assert!(bench.after(1).steps().contains("terminate i-1"));
}

#[test]
fn a_maintenance_reservation_is_respected() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN+MAINTENANCE+NOT_RESPONDING", "Not responding");
    bench.look().expect("st1", Held, "");
}

#[test]
fn a_pool_that_asks_or_only_watches_terminates_nothing_by_itself() {
    for (mode, approved) in [(RepairMode::Ask, REPLACE_ST1), (RepairMode::Off, "")] {
        let mut bench = Bench::new();
        bench.config.pools[0].repair = mode;
        bench.set("st1", "DOWN", "Action:Replace");
        bench.start(20, 0);
        bench.look().after(3600).expect("st1", Unhealthy, "");
        bench.ask(&Request::Repair {
            nodes: vec!["st1".parse().unwrap()],
            who: "ada".into(),
            reason: "ok".into(),
            force: false,
            instances: None,
        });
        bench.look().expect("st1", Unhealthy, approved);
    }
}

#[test]
fn the_budget_spares_dead_instances_the_wait_and_a_stuck_repair_gives_up_its_place() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN", "Action:Replace");
    bench.set("st2", "DOWN", "Action:Replace");
    bench.look().expect("st2", Unhealthy, REPLACE_ST1).carry_out(Err("InsufficientInstanceCapacity"));
    bench.set("st1", "DOWN", "(Code:InsufficientInstanceCapacity)nodewarden: no").address = None;
    bench.kill(3);
    assert!(bench.look().steps().contains("down st3") && !bench.steps().contains("st2"));
    assert!(!bench.after(2999).steps().contains("terminate"));
    assert!(bench.after(1).look().steps().contains("terminate i-2"));
}

#[test]
fn the_breaker_counts_powered_up_nodes_only() {
    let mut bench = Bench::unseen(1000);
    for n in 1..=40 {
        bench.serve(&format!("dy{n}"), 20 + n);
    }
    bench.look();
    for n in 1..=40 {
        bench.set(&format!("dy{n}"), "DOWN+NOT_RESPONDING", "Not responding");
    }
    assert_eq!(bench.look().expect("dy1", Unhealthy, "").count(Kind::BreakerOpened), 1);
}

#[test]
fn booting_nodes_do_not_open_the_breaker() {
    let mut bench = Bench::unseen(30);
    (1..=30).for_each(|n| bench.boot(&format!("dy{n}"), 20 + n));
    assert_eq!(bench.look().after(600).count(Kind::BreakerOpened), 0);
}

#[test]
fn a_prolog_that_fails_everywhere_is_one_fault_and_dead_instances_do_not_wait_for_it() {
    let mut bench = Bench::new();
    for n in 1..=9 {
        bench.set(&format!("st{n}"), "IDLE+DRAIN", "Prolog error");
    }
    bench.kill(10);
    assert_eq!(bench.look().steps(), "down st10, unbind st10, launch st10");
    assert!(bench.after(600).steps().starts_with(REBOOT_ST1) && bench.steps().matches("reboot").count() == 1);
}

#[test]
fn the_canary_is_a_node_with_no_job() {
    let mut bench = Bench::new();
    for (name, state) in [("st1", "ALLOCATED+DRAIN"), ("st2", "IDLE+DRAIN"), ("st3", "IDLE+DRAIN")] {
        bench.set(name, state, "Prolog error");
    }
    bench.look().after(600).expect("st2", Unhealthy, "drain st2, reboot st2");
}

#[test]
fn repairs_stop_again_when_a_repaired_node_fails_after_the_canary() {
    for (repaired, times_opened) in [(None, 1), (Some(START), 2)] {
        let mut bench = Bench::new();
        (2..=4).for_each(|n| _ = bench.set(&format!("st{n}"), "IDLE+DRAIN", "Action:Replace"));
        bench.look().memory.cluster.pool_mut(&"static".parse().unwrap()).canary_helped(Now::at(START));
        repaired.into_iter().for_each(|at| bench.memory.nodes.get_mut("st1").unwrap().intend_replace(Now::at(at)));
        bench.set("st1", "DOWN", "Action:Replace");
        bench.after(60);
        assert_eq!(bench.count(Kind::BreakerOpened), times_opened);
        assert_eq!(bench.steps().contains("terminate"), repaired.is_none());
    }
}

#[test]
fn a_short_listing_does_not_make_a_mass_failure_look_lone() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.snapshot.slurm.nodes.truncate(1);
    bench.look().expect("st1", Unhealthy, "");
}

#[test]
fn ambiguous_records_are_one_suspect_in_each_pool_that_has_any() {
    for (broken, steps) in [(&["st1"][..], REPLACE_ST1), (&["st1", "st2"], "")] {
        let mut bench = Bench::unseen(20);
        (1..=20).for_each(|n| bench.serve(&format!("dy{n}"), 20 + n));
        let listing = &mut bench.look().snapshot.slurm;
        listing.unreadable = hostlist::expand("dy1,st[7-10]").unwrap();
        listing.nodes.retain(|node| !listing.unreadable.contains(&node.name));
        for name in broken {
            bench.set(name, "DOWN", "Action:Replace");
        }
        bench.look().expect("st1", Unhealthy, steps);
    }
}

#[test]
fn replacements_of_the_last_hour_count_as_suspect() {
    for (ago, steps) in [(59, ""), (60, REPLACE_ST1)] {
        let mut bench = Bench::new();
        for name in ["st2", "st3"] {
            bench.memory.nodes.get_mut(name).unwrap().intend_replace(Now::at(START - TimeDelta::minutes(ago)));
        }
        bench.set("st1", "DOWN", "Action:Replace");
        bench.look().expect("st1", Unhealthy, steps);
    }
}

#[test]
fn old_silence_is_tested_before_it_costs_an_instance() {
    let mut bench = Bench::new();
    bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
    bench.after(600).expect("st1", Unhealthy, "recall st1");
    record::step(&mut bench.memory, &bench.plan.actions[0], None, &Outcome::Done, bench.snapshot.now);
    bench.set("st1", "IDLE+NOT_RESPONDING", "");
    bench.after(29).expect("st1", Waiting, "").after(1).expect("st1", Unhealthy, REBOOT_ST1);
}

#[test]
fn many_old_orphans_are_released_slowly() {
    let mut bench = Bench::unseen(1);
    (20..30).for_each(|n| _ = bench.start(n, 86_400));
    assert_eq!(bench.look().after(4 * 3600 - 1).steps(), "");
    assert_eq!(bench.after(1).steps(), "terminate i-20");
    bench.kill(20);
    assert_eq!(bench.after(599).steps(), "");
    assert_eq!(bench.after(1).steps(), "terminate i-21");
}

#[test]
fn a_pool_that_cannot_launch_keeps_what_it_has() {
    let mut bench = Bench::new();
    bench.kill(2);
    bench.look().carry_out(Err("UnauthorizedOperation"));
    bench.set("st2", "DOWN", "nodewarden: its instance is terminated").address = None;
    bench.set("st1", "DOWN", "Action:Replace");
    assert!(!bench.look().steps().contains("terminate"));
    let retry = bench.after(60).steps();
    assert!(retry.contains("launch st2") && !retry.contains("terminate"), "{retry}");
}

#[test]
fn a_protected_pool_rests_its_spare_nodes_and_keeps_its_running_instances() {
    let mut bench = Bench::unseen(13);
    bench.serve("dy12", 40);
    bench.serve("dy13", 41);
    (1..=10).for_each(|n| bench.boot(&format!("dy{n}"), 20 + n));
    bench.look().set("dy12", "DOWN", "Action:Replace");
    (1..=10).for_each(|n| bench.kill(20 + n));
    bench.look().look();
    assert_eq!((bench.count(Kind::PoolProtected), bench.report("dy13").verdict), (1, Healthy));
    assert!(bench.steps().contains("down dy11") && !bench.steps().contains("terminate"));
}

#[test]
fn a_new_store_destroys_nothing_that_has_served_for_a_while() {
    let mut bench = Bench::unseen(1);
    bench.memory.cluster.store_lost(START + TimeDelta::minutes(10));
    bench.set("st1", "DOWN", "Action:Replace");
    bench.look().after(599).expect("st1", Unhealthy, "").after(1).expect("st1", Unhealthy, REPLACE_ST1);
}

#[test]
fn the_clock_of_a_repair_starts_only_when_a_remedy_is_carried_out() {
    for reason in ["Action:Replace", "Action:Reboot"] {
        let mut bench = Bench::new();
        bench.set("st1", "IDLE+DRAIN", reason);
        bench.look().after(2400).done().set("st1", "DOWN+DRAIN+REBOOT_ISSUED", "nodewarden: x");
        assert!(bench.after(900).memory.nodes["st1"].takes_a_place(), "{reason}");
    }
}

#[test]
fn a_renamed_pool_keeps_its_restraints() {
    let mut bench = Bench::new();
    (1..=9).for_each(|n| _ = bench.set(&format!("st{n}"), "IDLE+DRAIN", "Action:Replace"));
    bench.look().config.pools[0].name = "renamed".parse().unwrap();
    assert_eq!(bench.after(60).count(Kind::BreakerOpened), 1);
}

#[test]
fn planned_work_does_not_inherit_the_place_of_a_fault() {
    let mut bench = Bench::new();
    let event = Some(crate::model::ScheduledEvent { code: "instance-retirement".into(), not_before: None });
    for id in ["i-1", "i-2"] {
        bench
            .snapshot
            .cloud
            .statuses
            .insert(id.parse().unwrap(), InstanceStatus { impaired: None, event: event.clone() });
    }
    bench.set("st1", "IDLE+DRAIN", "Action:Reboot");
    bench.set("st2", "ALLOCATED+DRAIN", "nodewarden: x");
    bench.config.pools[0].budget_percent = 20;
    bench.look().expect("st1", Unhealthy, REBOOT_ST1).done().set("st1", "IDLE", "");
    bench.config.pools[0].budget_percent = 10;
    bench.after(180).expect("st1", Unhealthy, "");
}

#[test]
fn the_breaker_stays_open_while_its_canary_boots() {
    let mut bench = Bench::new();
    (1..=3).for_each(|n| _ = bench.set(&format!("st{n}"), "DOWN", "Action:Replace"));
    bench.look().after(600).expect("st1", Unhealthy, REPLACE_ST1).carry_out(Ok(50));
    bench.kill(1);
    bench.set("st1", "DOWN", "nodewarden: booting").address = Some([10, 0, 0, 50].into());
    (2..=3).for_each(|n| _ = bench.set(&format!("st{n}"), "DOWN+MAINTENANCE+NOT_RESPONDING", "Action:Replace"));
    assert_eq!(bench.after(5).count(Kind::BreakerClosed), 0);
}

#[test]
fn slurms_down_does_not_finish_what_an_ended_stop_of_the_fleet_began() {
    let mut bench = stopping(false);
    bench.set("st1", "IDLE+DRAIN", "nodewarden: root stopped the fleet");
    assert!(bench.look().steps().contains("terminate"));
    bench.ask(&Request::FleetStart { who: "root".into() });
    bench.set("st1", "DOWN+DRAIN+NOT_RESPONDING", "nodewarden: root stopped the fleet : Not responding");
    bench.after(5).expect("st1", Unhealthy, REBOOT_ST1);
}
