//! The rules on hand-made snapshots. What takes a whole cluster and hours is tested in `sim`.

mod cancel;
mod capacity;
mod ec2;
mod evidence;
mod guard;
mod holds;
mod identity;
mod jobs;
mod ladder;
mod pause;
mod restraint;
mod states;
mod updates;
mod waits;

use chrono::TimeDelta;

use super::{Action, Outcome, Plan, Step, guard::enforce, plan, record, requests};
use crate::{
    config::{Config, Pool, PoolKind},
    memory::Memory,
    model::{
        BootFailure, Cloud, Ec2Error, Event, Impairment, Instance, InstanceState, InstanceStatus, Job, Kind,
        LaunchSpec, Launched, Listing, Lookups, Node, NodeReport, Now, Reason, Request, Rung, Snapshot, State, Time,
        Verdict, hostlist,
    },
};

const START: Time = Time::from_timestamp(1_800_000_000, 0).unwrap();

/// Ten static nodes `st1`…, in service for a day on `i-1`…, and dynamic nodes `dy1`… at rest.
struct Bench {
    config: Config,
    snapshot: Snapshot,
    memory: Memory,
    plan: Plan,
    events: Vec<Event>,
}

impl Bench {
    /// The daemon has not looked yet.
    fn unseen(dynamic_nodes: usize) -> Self {
        let pool = |name: &str, nodes: String, kind| Pool {
            launch: Some(LaunchSpec::default()),
            ..Pool::new(name.parse().unwrap(), hostlist::expand(&nodes).unwrap(), kind)
        };
        let pools = vec![
            pool("static", "st[1-10]".into(), PoolKind::Static),
            pool("dynamic", format!("dy[1-{dynamic_nodes}]"), PoolKind::Dynamic),
        ];
        let config = Config { pools, ..Config::default() };
        let nodes =
            config.members().map(|(name, _)| Node::new(name.clone(), State::parse("IDLE+POWERED_DOWN"))).collect();
        let snapshot = Snapshot::new(Now::at(START), Listing { nodes, unreadable: Vec::new() }, Cloud::default());
        let mut bench = Self { config, snapshot, memory: Memory::default(), plan: Plan::default(), events: Vec::new() };
        for n in 1..=10 {
            bench.serve(&format!("st{n}"), n);
        }
        bench
    }

    fn new() -> Self {
        let mut bench = Self::unseen(4);
        bench.look();
        bench
    }

    /// `st1` has fallen silent, and EC2 has been told to reboot its instance.
    fn resetting_st1() -> Self {
        let mut bench = Self::new();
        bench.set("st1", "DOWN+NOT_RESPONDING", "Not responding");
        bench.look().done().set("st1", "DOWN+DRAIN+NOT_RESPONDING", "nodewarden: x");
        bench
    }

    fn now(&self) -> Time {
        self.snapshot.now.steady
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.snapshot.slurm.nodes.iter_mut().find(|node| node.name.as_str() == name).unwrap()
    }

    fn set(&mut self, name: &str, state: &str, reason: &str) -> &mut Node {
        let time = Some(self.snapshot.now.wall);
        let node = self.node(name);
        node.state = State::parse(state);
        node.reason = (!reason.is_empty()).then(|| Reason { text: reason.into(), user: Some("root".into()), time });
        node
    }

    /// Instance `i-<n>` at `10.0.0.<n>`.
    fn start(&mut self, n: u8, age: i64) -> &mut Instance {
        let instance = Instance {
            id: format!("i-{n}").parse().unwrap(),
            state: InstanceState::Running,
            missing_tag: None,
            reservation: None,
            group: None,
            addresses: vec![[10, 0, 0, n].into()],
            launched: self.now() - TimeDelta::seconds(age),
            image: None,
            token: None,
            state_reason: None,
            instance_type: None,
            version: None,
            zone: None,
        };
        self.snapshot.cloud.instances.entry(instance.id.clone()).insert_entry(instance).into_mut()
    }

    fn instance(&mut self, n: u8) -> &mut Instance {
        self.snapshot.cloud.instances.get_mut(format!("i-{n}").as_str()).unwrap()
    }

    fn hide(&mut self, n: u8) -> Instance {
        self.snapshot.cloud.instances.remove(format!("i-{n}").as_str()).unwrap()
    }

    fn kill(&mut self, n: u8) {
        let instance = self.instance(n);
        (instance.state, instance.addresses) = (InstanceState::Terminated, Vec::new());
    }

    fn impair(&mut self, n: u8, seconds: i64) {
        let impaired = Some(Impairment {
            check: "system",
            cure: Rung::Replace,
            since: Some(self.now() - TimeDelta::seconds(seconds)),
        });
        self.snapshot
            .cloud
            .statuses
            .insert(format!("i-{n}").parse().unwrap(), InstanceStatus { impaired, event: None });
    }

    fn serve(&mut self, name: &str, n: u8) {
        let started = self.start(n, 86_400).launched + TimeDelta::minutes(3);
        let node = self.set(name, "IDLE", "");
        (node.address, node.boot_time, node.slurmd_start) = (Some([10, 0, 0, n].into()), Some(started), Some(started));
    }

    /// `st1` has just booted, and its slurmd has registered.
    fn register_st1(&mut self) -> &mut Self {
        let now = Some(self.now());
        let node = self.node("st1");
        (node.boot_time, node.slurmd_start) = (now, now);
        self
    }

    fn jobs_on_st1(&mut self, ids: impl IntoIterator<Item = u8>) {
        let job = |id: u8| Job::new(u64::from(id).into(), "ada", vec!["st1".parse().unwrap()]);
        self.snapshot.jobs = Some(ids.into_iter().map(job).collect());
    }

    /// Another launcher has just given a node an instance.
    fn boot(&mut self, name: &str, n: u8) {
        self.start(n, 10);
        self.set(name, "MIXED+NOT_RESPONDING+POWERING_UP", "").address = Some([10, 0, 0, n].into());
    }

    /// Passes until no question is open, with EC2 answering each from the snapshot. Nothing is carried out.
    fn look(&mut self) -> &mut Self {
        let Lookups { jobs, reservations, all, .. } = self.plan.lookups;
        self.snapshot.looked_up = Lookups { jobs, reservations, all, ..Lookups::default() };
        loop {
            self.snapshot.statuses_are_fresh = self.snapshot.looked_up.statuses;
            self.plan = plan(&self.snapshot, &mut self.memory, &self.config);
            assert_eq!(enforce(&mut self.plan.actions, &self.snapshot, &self.memory, &self.config), []);
            self.events.append(&mut self.plan.events);
            if !self.plan.lookups.urgent || self.snapshot.looked_up.covers(&self.plan.lookups) {
                return self;
            }
            let (looked_up, lookups) = (&mut self.snapshot.looked_up, self.plan.lookups.clone());
            looked_up.ids.extend(lookups.ids);
            looked_up.addresses.extend(lookups.addresses);
            looked_up.jobs |= lookups.jobs;
            looked_up.reservations |= lookups.reservations;
            looked_up.statuses |= lookups.statuses;
        }
    }

    fn after(&mut self, seconds: i64) -> &mut Self {
        let Now { steady, wall } = self.snapshot.now;
        self.snapshot.now =
            Now { steady: steady + TimeDelta::seconds(seconds), wall: wall + TimeDelta::seconds(seconds) };
        self.look()
    }

    /// Looks, and again once a DOWN or a drain has settled.
    fn settle(&mut self) -> &mut Self {
        self.look().after(30)
    }

    fn ask(&mut self, request: &Request) -> &mut Self {
        requests::apply(request, &mut self.memory, &self.config, self.snapshot.now);
        self
    }

    fn ask_for_repair(&mut self, hostlist: &str) -> &mut Self {
        let (nodes, who, reason) = (hostlist::expand(hostlist).unwrap(), "ada", "slow");
        let request =
            serde_json::json!({"request": "repair", "nodes": nodes, "who": who, "reason": reason, "force": false});
        self.ask(&serde_json::from_value(request).unwrap())
    }

    /// Records the plan's steps as done.
    fn done(&mut self) -> &mut Self {
        for action in &self.plan.actions {
            record::step(&mut self.memory, action, None, &Outcome::Done, self.snapshot.now);
        }
        self
    }

    /// Carries out the replacement of `name` that is planned, and brings `i-<n>` into service as that node.
    #[track_caller]
    fn bring_back(&mut self, name: &str, n: u8) -> &mut Self {
        let old = self.plan.actions.iter().find_map(|action| action.step.instance()).cloned();
        self.carry_out(Ok(n));
        old.iter().for_each(|id| self.kill(id.as_str()[2..].parse().unwrap()));
        self.set(name, "DOWN", "nodewarden: booting").address = Some([10, 0, 0, n].into());
        let now = Some(self.after(60).now());
        let node = self.set(name, "IDLE", "");
        (node.boot_time, node.slurmd_start) = (now, now);
        assert_eq!(self.after(1).report(name).verdict, Verdict::Healthy);
        self
    }

    /// Carries out the reboot of `st1` that is planned, and brings it back into service.
    #[track_caller]
    fn reboot_st1(&mut self) -> &mut Self {
        self.expect("st1", Verdict::Unhealthy, REBOOT_ST1).done().set(
            "st1",
            "DOWN+DRAIN+REBOOT_ISSUED",
            "nodewarden: x",
        );
        self.after(120).register_st1().set("st1", "IDLE+DRAIN", "nodewarden: x");
        self.look().after(10).expect("st1", Verdict::Waiting, "resume st1").set("st1", "IDLE", "");
        self.look()
    }

    /// The same, and answers its launch.
    fn carry_out(&mut self, reply: Result<u8, &str>) {
        let now = self.done().snapshot.now;
        let nodes: Vec<_> = self
            .plan
            .actions
            .iter()
            .filter(|action| action.step == Step::Launch)
            .filter_map(|action| action.node().cloned())
            .collect();
        let order = super::Queue::new(&nodes, &self.snapshot, &self.memory, &self.config)
            .next(&mut self.memory, now)
            .and_then(Result::ok)
            .unwrap();
        let reply = reply.map(|n| {
            vec![Launched { id: self.start(n, 0).id.clone(), address: Some([10, 0, 0, n].into()), image: None }]
        });
        self.events.extend(record::launch(
            &mut self.memory,
            &order,
            reply.map_err(|code| Ec2Error::new(code, "no")),
            &self.config,
            now,
        ));
    }

    /// `st1`'s instance dies, and `i-50` is launched and bound in its place.
    fn replace_st1(&mut self) {
        self.kill(1);
        self.look().carry_out(Ok(50));
        self.set("st1", "DOWN", "nodewarden: its instance is terminated").address = Some([10, 0, 0, 50].into());
        self.look();
    }

    fn report(&self, name: &str) -> &NodeReport {
        self.plan.nodes.iter().find(|report| report.node.as_str() == name).unwrap()
    }

    /// Such as `down st1, terminate i-1`.
    fn steps(&self) -> String {
        let step = |action: &Action| match &action.step {
            Step::Terminate(id) => format!("terminate {}", **id),
            step => format!("{} {}", step.name(), action.subject),
        };
        self.plan.actions.iter().map(step).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn expect(&mut self, name: &str, verdict: Verdict, steps: &str) -> &mut Self {
        assert_eq!((self.report(name).verdict, self.steps().as_str()), (verdict, steps), "{:?}", self.report(name));
        self
    }

    fn count(&self, kind: Kind) -> usize {
        self.events.iter().filter(|event| event.event == kind).count()
    }

    fn failures(&self) -> Vec<BootFailure> {
        let failures = self.events.iter().filter(|event| event.event == Kind::BootstrapFailure);
        failures.map(|event| serde_json::from_value(event.details["kind"].clone()).unwrap()).collect()
    }
}

const REBOOT_ST1: &str = "drain st1, reboot st1";
const REPLACE_ST1: &str = "down st1, terminate i-1, unbind st1, launch st1";
