//! No working instance is given up unless another can be had, and launches have bounds.

use super::{Verdict::*, *};
use crate::model::{CapacityReservation, ScheduledEvent};

fn schedule_retirement(bench: &mut Bench, n: u8) {
    let event =
        Some(ScheduledEvent { code: "instance-retirement".into(), not_before: Some(START + TimeDelta::days(14)) });
    bench.snapshot.cloud.statuses.insert(format!("i-{n}").parse().unwrap(), InstanceStatus { impaired: None, event });
    let reservation = (vec![format!("st{n}").parse().unwrap()], Some(START + TimeDelta::days(14)));
    bench.snapshot.reserved.get_or_insert_default().insert(format!("nodewarden-event:st{n}"), reservation);
}

#[test]
fn repair_takes_one_node_until_a_launch_has_come_into_service() {
    let mut bench = Bench::new();
    bench.ask_for_repair("st[1-4]").look().expect("st2", Unhealthy, "drain st1").set(
        "st1",
        "IDLE+DRAIN",
        "nodewarden: x",
    );
    bench.look().expect("st2", Unhealthy, REPLACE_ST1).bring_back("st1", 50);
    bench.expect("st2", Unhealthy, "drain st2, drain st3, drain st4");
}

#[test]
fn repair_stops_after_the_first_if_its_launch_fails() {
    let mut bench = Bench::new();
    bench.set("st1", "IDLE+DRAIN", "mine");
    bench.ask_for_repair("st[1-4]").look().carry_out(Err("InvalidAMIID.NotFound"));
    bench.set("st1", "DOWN", "(Code:InvalidAMIID.NotFound)nodewarden: no").address = None;
    let report = bench.look().expect("st2", Unhealthy, "").report("st2");
    assert!(report.needs_person && report.next.as_ref().unwrap().contains("InvalidAMIID.NotFound"), "{report:?}");
    assert!(!bench.after(86_400).steps().contains("st2"));
}

#[test]
fn planned_work_waits_while_ec2_has_no_capacity_and_gives_its_node_back() {
    let mut bench = Bench::new();
    schedule_retirement(&mut bench, 1);
    bench.set("st1", "ALLOCATED+DRAIN", "nodewarden: EC2 has scheduled instance-retirement");
    bench.kill(2);
    bench.look().carry_out(Err("InsufficientInstanceCapacity"));
    bench.set("st2", "DOWN", "(Code:InsufficientInstanceCapacity)nodewarden: no").address = None;
    bench.look().expect("st1", Unhealthy, "resume st1").set("st1", "IDLE", "");
    bench.after(299).expect("st1", Unhealthy, "");
}

#[test]
fn planned_work_drains_within_the_budget_opens_no_breaker_and_yields_to_a_fault() {
    let mut bench = Bench::new();
    (1..=5).for_each(|n| schedule_retirement(&mut bench, n));
    bench.look().expect("st2", Unhealthy, "drain st1").set("st1", "ALLOCATED+DRAIN", "nodewarden: x");
    assert_eq!(bench.after(86_400).expect("st2", Unhealthy, "").count(Kind::BreakerOpened), 0);

    bench.set("st9", "DOWN", "Action:Replace");
    bench.look().expect("st9", Unhealthy, "down st9, terminate i-9, unbind st9, launch st9");
}

#[test]
fn a_reservation_must_be_known_active_and_have_a_slot_for_the_next_instance() {
    for (state, available, holds_a_slot, is_replaced) in [
        (Some("active"), 1, false, true),
        (Some("active"), 0, true, true),
        (Some("active"), 0, false, false),
        (Some("expired"), 1, true, false),
        (None, 1, true, false),
    ] {
        let mut bench = Bench::new();
        bench.config.pools[0].launch.as_mut().unwrap().reservation = Some("cr-1".into());
        bench.instance(1).reservation = holds_a_slot.then(|| "cr-1".into());
        bench.snapshot.cloud.reservations.extend(state.map(|state| CapacityReservation {
            id: "cr-1".into(),
            state: state.into(),
            market: crate::model::Market::OnDemand,
            instance_type: String::new(),
            ends: None,
            available,
        }));
        bench.set("st1", "DOWN", "Action:Replace");
        assert_eq!(bench.look().steps().contains("terminate"), is_replaced, "{state:?} {available} {holds_a_slot}");
    }
}

#[test]
fn boots_that_keep_failing_keep_the_instances_that_work() {
    let mut bench = Bench::new();
    bench.serve("dy3", 30);
    (1..=2).for_each(|n| bench.boot(&format!("dy{n}"), 20 + n));
    bench.look();
    (21..=22).for_each(|n| bench.kill(n));
    bench.look().set("dy3", "DOWN", "Action:Replace");
    assert!(!bench.look().steps().contains("terminate"));
}

#[test]
fn a_machine_that_dies_soon_after_it_registers_is_not_launched_for_ever() {
    for (protect_after, lacks) in [(3, "PoolProtected"), (0, "NodeKeepsFailing")] {
        let mut bench = Bench::new();
        bench.config.safety.protect_after = protect_after;
        bench.kill(1);
        let mut launches = 0;
        while bench.look().steps().ends_with("launch st1") {
            bench.done().set("st1", "DOWN", "nodewarden: x").address = None;
            if !bench.look().steps().ends_with("launch st1") {
                break;
            }
            bench.bring_back("st1", 50 + launches).kill(50 + launches);
            launches += 1;
            assert!(launches <= 10);
        }
        assert!(bench.report("st1").needs_person && bench.report("st1").next.as_ref().unwrap().contains(lacks));
    }
}

#[test]
fn boots_from_before_the_fleet_was_started_do_not_protect_it_again() {
    let mut bench = Bench::new();
    bench.config.safety.protect_after = 2;
    (1..=4).for_each(|n| bench.boot(&format!("dy{n}"), 20 + n));
    bench.look().after(1).ask(&Request::FleetStart { who: "ada".into() });
    (21..=24).for_each(|n| bench.kill(n));
    assert_eq!((bench.after(1).failures().len(), bench.count(Kind::PoolProtected)), (4, 0));
}

#[test]
fn a_launch_from_before_the_request_does_not_prove_that_repair_can_launch() {
    let mut bench = Bench::new();
    bench.replace_st1();
    bench.after(60).ask_for_repair("st[2-4]").look().after(1).register_st1().set("st1", "IDLE", "");
    bench.look().after(1).expect("st3", Unhealthy, "drain st2");
}

#[test]
fn an_instance_from_before_a_refusal_does_not_end_it() {
    let mut bench = Bench::new();
    bench.kill(1);
    bench.look().carry_out(Err("InternalError"));
    let (order, now) = (bench.memory.cluster.orders()[0].clone(), bench.after(5).snapshot.now);
    let (pool, denied) = (&bench.config.pools[0], Ec2Error::new("UnauthorizedOperation", "no"));
    bench.memory.cluster.pool_mut(&pool.name).launch_refused(denied, pool, &bench.config, now);
    bench.config.pools[0].launch.as_mut().unwrap().template = "plain".into();
    bench.start(50, 5).token = Some(order.token.into());
    bench.set("st2", "DOWN", "Action:Replace");
    assert!(!bench.look().steps().contains("terminate"));
    assert_eq!(bench.report("st1").instance_id, "i-50".parse().ok());
}
