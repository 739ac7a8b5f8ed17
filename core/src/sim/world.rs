//! The simulated cluster: slurmctld, instances, jobs and the passing of time.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    net::{IpAddr, Ipv4Addr},
};

use chrono::TimeDelta;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    books::{Books, TWIN},
    condition::Condition,
    controller::{Call, Controller, Record, Settings, Slurmd},
    jobs::{Harm, Jobs},
    machine::{Flaw, Machine},
    mishap::Mishap,
    reservations::Reserved,
    rollouts::Template,
};
use crate::{
    config::{Config, Pool},
    model::{Base, CapacityReservation, Change, JobId, Launched, NodeName, Now, Order, Request, Score, Time},
};

pub const ADMIN: &str = "alice";

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub slurm: Settings,
    pub launcher: Launcher,
    /// The static nodes have been up for this long when the daemon first starts.
    pub uptime: Option<TimeDelta>,
    /// The login node has the cluster's tags. Its `NodeAddr` is a host name, and so is the first static node's.
    pub host_names: bool,
}

/// Who launches the dynamic nodes. Of another launcher's suspends we hear nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    Ours,
    /// As ParallelCluster's `slurm_resume`.
    SetsTheAddress,
    /// And some of its boots are slow.
    LeavesItToSlurmd,
}

pub struct World {
    /// True time.
    pub time: Time,
    /// How wrong the head node's clock is.
    pub clock_error: TimeDelta,
    pub rng: ChaCha8Rng,
    pub config: Config,
    pub slurm: Controller,
    pub jobs: Jobs,
    pub machines: Vec<Machine>,
    /// Answered launch calls, by token.
    pub launches: BTreeMap<String, (Order, Vec<Launched>)>,
    pub reservation: Option<CapacityReservation>,
    pub reserved: Reserved,
    pub template: Template,
    /// The runs that this daemon has started, each with its job and at last its score.
    pub tests: BTreeMap<u64, (JobId, Option<Score>)>,
    /// Conditions in force, each with its end.
    pub conditions: Vec<(Condition, Time)>,
    /// Flaws that the next launches will have.
    pub bad_launches: Vec<Flaw>,
    /// Calls of Slurm's programs and admins' commands, on their way to the store.
    pub requests: Vec<Request>,
    pub launcher: Launcher,
    /// What is wrong with every instance of a node, until a person mends it.
    pub curses: BTreeMap<usize, Flaw>,
    /// What is due to the second, even in the middle of a pass.
    pub timers: Vec<(Time, usize, Mishap)>,
    /// A node that is missing from the daemon's copy of `config`.
    pub left_out: Option<NodeName>,
    /// The daemon is killed after this many starts and ends of calls.
    pub killed_in: Option<u32>,
    /// Slurm refuses every reservation of spares.
    pub refuses_spares: bool,
    pub is_stopped: bool,
    pub stop_is_forced: bool,
    pub books: Books,
    pub violations: Vec<String>,
    /// Something has happened that a pass could see.
    pub changed: bool,
    /// Every call, event and changed report so far, if anyone wants them.
    pub trace: Option<String>,
    launched: u32,
}

impl World {
    pub fn new(setup: &Setup, seed: u64, time: Time) -> Self {
        let record = |(name, pool): (&NodeName, &Pool)| {
            Record::new(name.clone(), if pool.is_static() { 8 } else { 4 }, !pool.is_static(), time)
        };
        let mut records: Vec<_> = setup.config.members().map(record).collect();
        records.push(Record::new("login".parse().expect("a valid name"), 0, false, time));
        let mut world = Self {
            time,
            clock_error: TimeDelta::zero(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            config: setup.config.clone(),
            slurm: Controller::new(setup.slurm, records, time),
            jobs: Jobs::default(),
            machines: Vec::new(),
            launches: BTreeMap::new(),
            reservation: None,
            reserved: Reserved::default(),
            template: Template::default(),
            tests: BTreeMap::new(),
            conditions: Vec::new(),
            bad_launches: Vec::new(),
            requests: Vec::new(),
            launcher: setup.launcher,
            curses: BTreeMap::new(),
            timers: Vec::new(),
            left_out: None,
            killed_in: None,
            refuses_spares: false,
            is_stopped: false,
            stop_is_forced: false,
            books: Books::default(),
            violations: Vec::new(),
            changed: true,
            trace: None,
            launched: 0,
        };
        // The login node's instance is none of our business.
        let login = world.login();
        world.inherit(login, TimeDelta::days(9)).tag(setup.host_names);
        world.slurm.records[login].goes_by_name = setup.host_names;
        if let Some(uptime) = setup.uptime {
            (0..setup.config.pools[0].nodes.len()).for_each(|node| _ = world.inherit(node, uptime));
            world.slurm.records[0].goes_by_name = setup.host_names;
        }
        world
    }

    /// An instance that served before the daemon first ran.
    fn inherit(&mut self, node: usize, uptime: TimeDelta) -> &mut Machine {
        let (now, index) = (self.now(), self.machines.len());
        let (machine, started) = (self.start_machine(Some(node)), now.steady - uptime);
        let booted = started - TimeDelta::minutes(2);
        let slurmd = Slurmd { address: machine.instance.addresses[0], booted, started, has_all_gpus: true };
        (machine.instance.launched, machine.booted, machine.ready_at) = (booted, booted, started);
        (machine.named, machine.slurmd) = (true, Some(slurmd));
        (machine.past.in_service, machine.past.inherited) = (true, true);
        self.slurm.records[node].register(slurmd, now);
        &mut self.machines[index]
    }

    /// The one node that is in no pool.
    pub fn login(&self) -> usize {
        self.slurm.records.len() - 1
    }

    pub fn pool_of(&self, node: usize) -> &Pool {
        &self.config.pools[usize::from(self.slurm.records[node].elastic)]
    }

    /// What the daemon's config file holds.
    pub fn config_file(&self) -> Config {
        let mut config = self.config.clone();
        config.pools.iter_mut().for_each(|pool| pool.nodes.retain(|name| Some(name) != self.left_out.as_ref()));
        config
    }

    pub fn now(&self) -> Now {
        Now { steady: self.time, wall: self.time + self.clock_error }
    }

    pub fn trace(&mut self, line: impl Display) {
        if let Some(trace) = &mut self.trace {
            writeln!(trace, "{} {line}", self.time.timestamp()).expect("a string takes any text");
        }
    }

    pub fn under(&self, condition: Condition) -> bool {
        self.conditions.iter().any(|(active, _)| *active == condition)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_range(0..100) < percent
    }

    pub fn seconds(&mut self, low: i64, high: i64) -> TimeDelta {
        TimeDelta::seconds(self.rng.random_range(low..=high))
    }

    /// The newest live instance that was launched for a node.
    pub fn machine_of(&mut self, node: usize) -> Option<&mut Machine> {
        self.machines.iter_mut().rev().find(|machine| machine.node == Some(node) && machine.is_alive())
    }

    /// It gets the lowest free address, so a dead instance's is reused at once.
    pub fn start_machine(&mut self, node: Option<usize>) -> &mut Machine {
        let mut addresses = (10..).map(|n| IpAddr::from(Ipv4Addr::from(0x0a00_0000 + n)));
        let address = addresses
            .find(|address| !self.machines.iter().any(|machine| machine.instance.addresses.contains(address)))
            .expect("a free address");
        let bad_image = self.under(Condition::BadImage);
        self.launched += 1;
        let curse = node.and_then(|node| self.curses.get(&node).copied());
        let machine = Machine {
            node,
            flaw: bad_image.then_some(Flaw::FewGpus).or(curse).or_else(|| self.bad_launches.pop()),
            ready_at: self.time + self.seconds(100, 200) + self.seconds(0, 10) * self.rng.random_range(0..10),
            visible_at: self.time + if self.under(Condition::Flaky) { self.seconds(0, 90) } else { TimeDelta::zero() },
            ..Machine::new(
                self.launched,
                address,
                if bad_image { "ami-0new".into() } else { "ami-0good".into() },
                self.time,
            )
        };
        self.changed = true;
        self.machines.push_mut(machine)
    }

    /// `scontrol update`, by anyone.
    pub fn update(&mut self, node: usize, change: &Change, user: &str) -> Result<(), &'static str> {
        let now = self.now();
        self.changed = true;
        let result = self.slurm.records[node].update(change, user, now);
        self.requeue_broken();
        self.close_books();
        result
    }

    pub fn advance(&mut self, by: TimeDelta) {
        self.time += by;
        let time = self.time;
        for (condition, _) in self.conditions.extract_if(.., |(_, until)| *until <= time).collect::<Vec<_>>() {
            self.changed = true;
            if condition == Condition::SlurmAway {
                self.slurm.restart(time);
            }
        }
        for (_, node, mishap) in self.timers.extract_if(.., |(due, ..)| *due <= time).collect::<Vec<_>>() {
            self.befall(node, mishap);
        }
        self.machines.retain(|machine| machine.ended.is_none_or(|ended| time - ended < TimeDelta::hours(1)));
        for index in 0..self.machines.len() {
            self.run_machine(index);
        }
        if !self.under(Condition::SlurmAway) {
            self.run_slurm();
        }
        self.keep_books();
    }

    fn run_machine(&mut self, index: usize) {
        let (now, machine) = (self.now(), &self.machines[index]);
        let Some(node) = machine.node.filter(|_| machine.is_running()) else { return };
        if machine.slurmd.is_some() && machine.flaw.is_none() {
            return;
        }
        if machine.flaw == Some(Flaw::DiesInBoot) && now.since(machine.booted) >= TimeDelta::seconds(45) {
            self.machines[index].end("Client.InternalError", now.steady);
            self.changed = true;
            return;
        }
        let comes_up = !matches!(machine.flaw, Some(Flaw::NeverBoots | Flaw::Hung | Flaw::Frozen | Flaw::DiesInBoot))
            && machine.ready_at <= now.steady;
        // It learns its name by looking for its address in Slurm.
        let named =
            machine.named || self.slurm.records[node].node.address == machine.instance.addresses.first().copied();
        if !comes_up || !named || self.under(Condition::SlurmAway) || !self.is_reachable(machine) {
            return;
        }
        self.run_checkers(index, node);
        let machine = &mut self.machines[index];
        if machine.slurmd.is_none() {
            let has_all_gpus = machine.flaw != Some(Flaw::FewGpus);
            let slurmd = Slurmd {
                address: machine.instance.addresses[0],
                booted: machine.booted,
                started: now.steady,
                has_all_gpus,
            };
            (machine.named, machine.slurmd, self.changed) = (true, Some(slurmd), true);
            self.slurm.records[node].register(slurmd, now);
            self.requeue_broken();
        }
    }

    pub fn is_reachable(&self, machine: &Machine) -> bool {
        !self.under(Condition::Outage) && machine.unreachable_until.is_none_or(|until| until <= self.time)
    }

    fn run_slurm(&mut self) {
        let (now, outage) = (self.now(), self.under(Condition::Outage));
        let states: Vec<_> = self.slurm.records.iter().map(|record| record.node.state).collect();
        self.run_jobs();
        let machines = &self.machines;
        let calls = self.slurm.tick(now, |index, node| {
            let machine = machines.iter().find(|machine| {
                machine.node == Some(index) && machine.slurmd.is_some_and(|it| Some(it.address) == node.address)
            })?;
            machine.slurmd.filter(|_| !outage && machine.unreachable_until.is_none_or(|until| until <= now.steady))
        });
        if !calls.is_empty() {
            self.requeue_broken();
            self.run_programs(calls);
        }
        self.changed |= !self.slurm.records.iter().map(|record| record.node.state).eq(states);
    }

    fn run_jobs(&mut self) {
        self.follow_old_runs();
        self.reserved.expire(&mut self.jobs, self.time);
        let machines = &self.machines;
        let harm = |node| {
            let flaws = machines.iter().filter(|it| it.node == Some(node) && it.is_running()).filter_map(|it| it.flaw);
            let fatal = flaws.filter(|flaw| flaw.is_fatal_to_jobs());
            fatal
                .map(|flaw| if matches!(flaw, Flaw::Gpu { .. }) { Harm::GpuFault } else { Harm::Stalls })
                .max()
                .unwrap_or(Harm::None)
        };
        let started = self.jobs.tick(&mut self.slurm.records, &self.reserved, harm, self.time);
        self.note_scripts();
        self.check_gate(&started);
        self.score_tests();
        for node in started.into_iter().filter(|_| self.under(Condition::PrologStall)).collect::<Vec<_>>() {
            self.slurm.records[node].node.state.base = Base::Idle;
            if !self.slurm.records[node].node.is_drained() {
                self.update(node, &Change::Drain("Prolog error".into()), "slurm").expect("a drain is never refused");
            }
            self.requeue_broken();
        }
    }

    fn run_programs(&mut self, calls: Vec<(usize, Call)>) {
        let mut resumed = Vec::new();
        for (node, call) in calls {
            let (name, time) = (self.slurm.records[node].node.name.clone(), self.time);
            self.note_call(node, &call);
            let (outage, ready_at) = (self.under(Condition::Outage), self.time + self.seconds(90, 150));
            match (call, self.machine_of(node)) {
                (Call::Resume, _) => resumed.push(node),
                (Call::Suspend { .. }, _) => self
                    .requests
                    .extend((self.launcher == Launcher::Ours).then(|| Request::Suspend { nodes: vec![name] })),
                (Call::Reboot, Some(machine))
                    if machine.slurmd.is_some() && !outage && machine.unreachable_until <= Some(time) =>
                {
                    machine.reboot_from_within(time, ready_at.max(machine.ready_at))
                }
                _ => {}
            }
        }
        if self.launcher != Launcher::Ours {
            resumed.into_iter().for_each(|node| self.launch_as_another(node));
        } else if !resumed.is_empty() {
            let nodes = resumed.iter().map(|&node| self.slurm.records[node].node.name.clone()).collect();
            self.requests.push(Request::Resume { nodes, jobs: self.jobs.waiting_for(&resumed, &self.slurm.records) });
        }
    }

    fn launch_as_another(&mut self, node: usize) {
        if !self.slurm.records[node].elastic {
            return;
        }
        if self.under(Condition::NoCapacity) {
            let reason = "(Code:InsufficientInstanceCapacity)Failure when resuming nodes";
            self.update(node, &Change::Down(reason.into()), "root").expect("DOWN is never refused");
            return;
        }
        let twin = self.machine_of(node).map(|former| *former.past.expendable.insert(TWIN));
        let (sets_address, is_slow) = (self.launcher == Launcher::SetsTheAddress, self.chance(30));
        let machine = self.start_machine(Some(node));
        machine.past.expendable = twin;
        if sets_address {
            let address = machine.instance.addresses[0];
            self.slurm.records[node].node.address = Some(address);
        } else {
            machine.named = true;
            machine.ready_at += TimeDelta::minutes(if is_slow { 7 } else { 0 });
        }
    }
}
