//! What the invariants need to know of the past: what happened in the world, and what of it reached the daemon.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::{
    admin::ADMIN_REASON,
    condition::Condition,
    controller::Call,
    machine::{Flaw, Machine},
    world::World,
};
use crate::model::{Event, Flags, InstanceId, Kind, Node, Request, Time};

/// The excuse of a node that Slurm gave up on while only it was cut off.
pub const ALONE: &str = "it alone was unreachable";
pub const TWIN: &str = "either of two instances of one node may go";
pub const STRANGER: &str = "nothing is left that ties it to its node";
pub const SUSPENDED: &str = "Slurm powered its node down";
pub const ASKED: &str = "an admin powered its node down";

/// An instance that stays in service for this long was worth its launch. It is below `SuspendTime`.
const WORTHWHILE: TimeDelta = TimeDelta::minutes(9);

/// Of one instance.
#[derive(Default)]
pub struct Past {
    /// Why it may be terminated although nothing is wrong with it.
    pub expendable: Option<&'static str>,
    /// An admin wants it replaced.
    pub ordered: bool,
    /// Since she asked, another static instance has come into service.
    pub has_a_forerunner: bool,
    /// An admin wants it gone, jobs and all.
    pub forced: bool,
    pub in_job_launch: bool,
    /// Slurm has shown it in service.
    pub in_service: bool,
    /// Without a break.
    pub serves_since: Option<Time>,
    /// It served before the daemon's store began.
    pub inherited: bool,
    /// By the daemon, either way.
    pub rebooted: bool,
    pub rebooted_at: Option<Time>,
    /// By the daemon, through EC2.
    pub reset: bool,
    /// The daemon has asked for its reboot, and it has not been in service since.
    pub rebooting: bool,
    /// When the daemon first set its node DOWN, since it was last in service.
    pub downed: Option<Time>,
    /// At that time it was the batch host of a requeued job.
    pub was_fenced: bool,
    /// When the daemon took it down, unless a pass has been told since that it serves.
    pub repair_began: Option<Time>,
    /// Its repair had set its node DOWN when it lost its place in the budget.
    pub needs_no_place: bool,
    /// Its node has been in service at another address.
    pub lost_its_node: bool,
    pub held_until: Option<Time>,
    /// It is out of service because of an outage or a failing prolog.
    pub shares_a_fault: Option<Condition>,
    /// Since when every whole pass has missed it.
    pub hidden_since: Option<Time>,
    /// The last reply of this pass has it.
    pub is_shown: bool,
    /// A reply of EC2 has shown it.
    pub listed: bool,
    /// One whole pass was told that it runs and has served, and could save that.
    pub noticed: bool,
    /// The store has it from its launch, or one whole pass was told that its node has its address and could save that.
    pub tied: bool,
    /// A test has started on it.
    pub tested: bool,
    /// Nobody can tell that its node has it.
    pub untraceable: bool,
}

/// Of the cluster. A pool goes by whether it is elastic, since its name may change.
#[derive(Default)]
pub struct Books {
    /// The pool of each healthy instance that was terminated.
    pub sacrificed: Vec<bool>,
    /// Static instances that worked, and were terminated since launches began to be refused.
    pub unreplaced: usize,
    /// When a node was last refused an instance.
    pub refused: Option<Time>,
    /// When the daemon was told that a pool cannot launch, and until when that is news.
    pub refusals: BTreeMap<bool, (Time, Time)>,
    /// The nodes that the daemon chose to take down and that are not back: since when, and whether as planned work.
    pub repairs: BTreeMap<usize, (Time, bool)>,
    /// The nodes that were announced as canaries, until they have served for a while.
    pub canaries: BTreeSet<usize>,
    /// For each node, the launches since one was worthwhile or a person came, and the time of the last.
    pub launches: BTreeMap<usize, (u32, Time)>,
    /// The nodes that the admin has drained, and whether a pass has been told.
    pub drains: BTreeMap<usize, bool>,
    /// The daemon has said that it lets nodes through untested, or cannot know which are new.
    pub gate_was_lifted: bool,
    pub pass: Delivered,
}

/// What has reached the pass that is under way.
#[derive(Default)]
pub struct Delivered {
    served: Vec<InstanceId>,
    tied: Vec<InstanceId>,
    drains: Vec<usize>,
    pub refusals: Vec<(bool, (Time, Time))>,
    /// When it was last given the nodes.
    pub listed_at: Option<Time>,
    /// A listing of nodes or instances did not.
    pub read_failed: bool,
}

impl World {
    pub fn node_of(&self, machine: &Machine) -> Option<&Node> {
        Some(&self.slurm.records[machine.node?].node)
    }

    /// Slurm sends that node's jobs to this instance.
    pub fn is_its_node(&self, machine: &Machine) -> bool {
        machine.slurmd.zip(self.node_of(machine)).is_some_and(|(slurmd, node)| node.address == Some(slurmd.address))
    }

    pub fn note_listing(&mut self, nodes: &[Node]) {
        // A pass may see what has happened since the clock last moved.
        self.keep_books();
        self.books.pass.listed_at = Some(self.time);
        // A node may come back between a reading and the act, so its excuses last until the next reading.
        let shared = self.shared_fault();
        for Machine { past, .. } in self.machines.iter_mut().filter(|it| it.past.serves_since.is_some()) {
            past.expendable.take_if(|excuse| *excuse == ALONE);
            past.shares_a_fault = shared;
        }
        let is_managed = |node: &&Node| nodes.contains(node) && self.left_out.as_ref() != Some(&node.name);
        let has_served = |machine: &&Machine| {
            let node = self.node_of(machine).filter(is_managed);
            let is_open = |node: &Node| node.in_service() && (machine.past.in_service || !self.reserved.tests(node));
            self.is_its_node(machine) && node.is_some_and(|node| is_open(node) || machine.past.inherited)
        };
        let shows_her_drain = |&node: &usize| {
            let node = Some(&self.slurm.records[node].node).filter(is_managed);
            node.is_some_and(|node| node.reason_text().starts_with(ADMIN_REASON))
        };
        self.books.pass.served = self.machines.iter().filter(has_served).map(|it| it.instance.id.clone()).collect();
        let is_tied = |it: &&Machine| self.node_of(it).filter(is_managed).is_some_and(|node| it.is_at(node));
        self.books.pass.tied = self.machines.iter().filter(is_tied).map(|it| it.instance.id.clone()).collect();
        self.books.pass.drains = self.books.drains.keys().copied().filter(shows_her_drain).collect();
    }

    /// What a pass was told counts only if it was told all, and lived to save it.
    pub fn pass_ended(&mut self, survived: bool) {
        let pass = std::mem::take(&mut self.books.pass);
        for Machine { past, .. } in &mut self.machines {
            let was_told = std::mem::take(&mut past.is_shown) && survived && !pass.read_failed;
            past.hidden_since.take_if(|_| was_told);
        }
        if pass.read_failed || !survived || self.under(Condition::DiskFull) {
            return;
        }
        for machine in self.machines.iter_mut().filter(|it| it.past.listed && it.past.hidden_since.is_none()) {
            machine.past.noticed |= machine.instance.is_tagged() && pass.served.contains(&machine.instance.id);
            let is_back = machine.past.serves_since.is_some_and(|since| Some(since) <= pass.listed_at);
            machine.past.repair_began.take_if(|_| is_back && pass.served.contains(&machine.instance.id));
            machine.past.tied |= pass.tied.contains(&machine.instance.id);
        }
        self.books.drains.iter_mut().for_each(|(node, is_told)| *is_told |= pass.drains.contains(node));
        self.books.refusals.extend(pass.refusals);
    }

    pub fn note_event(&mut self, event: &Event) {
        self.template.is_off |= event.event == Kind::RolloutFailed;
        self.books.gate_was_lifted |= matches!(event.event, Kind::TestSuspect | Kind::TestNotRun);
        if event.event == Kind::BreakerCanary {
            self.books.canaries.extend(self.find_all(event.node.as_slice()));
        }
    }

    pub fn note_call(&mut self, node: usize, call: &Call) {
        let time = self.time;
        let Some(machine) = self.machine_of(node) else { return };
        machine.past.expendable = Some(match call {
            Call::Suspend { idle: true } => SUSPENDED,
            Call::ResumeFailed if !machine.past.noticed && !machine.past.inherited => "it outlasted ResumeTimeout",
            Call::GaveUp if machine.unreachable_until > Some(time) => machine.past.expendable.unwrap_or(ALONE),
            _ => return,
        });
    }

    /// From here on the daemon is bound by it.
    pub fn note_request(&mut self, request: &Request) {
        self.changed = true;
        match request {
            Request::FleetStop { force, .. } => (self.is_stopped, self.stop_is_forced) = (true, *force),
            Request::FleetStart { .. } => {
                // What the stop has begun to take down may still go.
                for machine in self.machines.iter_mut().filter(|_| self.is_stopped) {
                    let node = machine.node.map(|node| &self.slurm.records[node].node);
                    if node.is_some_and(|node| node.is_down() || node.is_off()) {
                        machine.past.expendable = Some("the fleet was stopped");
                    }
                }
                (self.is_stopped, self.stop_is_forced) = (false, false);
                self.books.launches.clear();
                self.books.refusals.clear();
            }
            Request::Hold { nodes, until, .. } => {
                let until = Some(*until - self.clock_error);
                for node in self.find_all(nodes) {
                    self.machine_of(node).into_iter().for_each(|machine| machine.past.held_until = until);
                    self.take_places_from(vec![node]);
                }
            }
            Request::Repair { nodes, force, .. } => {
                for node in self.find_all(nodes) {
                    let Some(Machine { past, .. }) = self.machine_of(node) else { continue };
                    (past.ordered, past.forced) = (true, past.forced || *force);
                }
            }
            _ => {}
        }
    }

    /// No trace is left of a service that the daemon has not seen.
    pub fn note_state_lost(&mut self) {
        self.close_books();
        self.take_places_from((0..self.login()).collect());
        for Machine { past, instance, .. } in self.machines.iter_mut().filter(|machine| !machine.past.noticed) {
            if instance.token.is_none() || past.inherited {
                (past.expendable, past.untraceable) = (Some(STRANGER), true);
            }
            (past.in_service, past.inherited) = (false, false);
        }
    }

    /// From here on the daemon knows only what Slurm and EC2 show.
    pub fn note_store_lost(&mut self, is_restored: bool) {
        for index in 0..self.machines.len() {
            let (machine, node) = (&self.machines[index], self.node_of(&self.machines[index]));
            // A copy may remember a dead instance at this address, and only a slurmd that answers says otherwise.
            let is_bound = node.is_some_and(|node| {
                !node.is_off()
                    && machine.instance.is_tagged()
                    && (node.answers() && machine.slurmd.is_some() || !is_restored)
                    && machine.is_at(node)
            });
            let is_rewritten = machine.node.is_some_and(|node| self.books.drains.contains_key(&node))
                && node.is_some_and(|node| !node.reason_text().starts_with(ADMIN_REASON));
            let past = &mut self.machines[index].past;
            (past.inherited, past.noticed, past.tied, past.held_until) = (past.in_service, false, false, None);
            if !is_bound {
                (past.expendable, past.untraceable) = (Some(STRANGER), true);
            } else if is_rewritten {
                past.expendable = Some("only the store knew of the admin's drain");
            }
        }
        self.jobs.all.iter_mut().chain(&mut self.jobs.ended).for_each(|job| job.hurried.clear());
        let Books { sacrificed, drains, refused, .. } = std::mem::take(&mut self.books);
        let drains = drains.into_keys().map(|node| (node, false)).collect();
        self.books = Books { sacrificed, drains, refused, ..Books::default() };
    }

    /// Of the repairs and drains that are over.
    pub fn close_books(&mut self) {
        let records = &self.slurm.records;
        let may_rest = |node: &usize| records[*node].elastic || self.is_stopped;
        let is_back = |node: &usize| records[*node].node.in_service() || may_rest(node) && records[*node].node.is_off();
        // A repair that a person stands in the way of gives up its place.
        let is_held = |node: &usize| {
            let mut machines = self.machines.iter().filter(|it| it.node == Some(*node) && it.is_alive());
            machines.any(|it| it.protected || !it.instance.is_tagged() || it.past.held_until > Some(self.time))
                || records[*node].node.has(Flags::MAINTENANCE)
        };
        let downed = self.machines.iter().filter(|it| it.past.downed.is_some()).filter_map(|it| it.node);
        let held = self.books.repairs.keys().copied().chain(downed).filter(is_held).collect();
        self.books.repairs.retain(|node, (_, is_planned)| {
            let is_put_off = *is_planned && !records[*node].node.is_out();
            !(is_back(node) || is_put_off)
        });
        self.take_places_from(held);
        let records = &self.slurm.records;
        // Her drain ends with the instance that she wanted to look at.
        let lives = |node| self.machines.iter().any(|it| it.node == Some(node) && it.is_alive());
        self.books.drains.retain(|&node, _| records[node].node.is_drained() && lives(node));
    }

    /// A repair that has set its node DOWN may be finished without a new place.
    fn take_places_from(&mut self, nodes: Vec<usize>) {
        for node in nodes {
            self.books.repairs.remove(&node);
            self.machine_of(node).into_iter().for_each(|it| it.past.needs_no_place = it.past.downed.is_some());
        }
    }

    fn shared_fault(&self) -> Option<Condition> {
        [Condition::Outage, Condition::PrologStall, Condition::BrokenTest].into_iter().find(|it| self.under(*it))
    }

    pub fn keep_books(&mut self) {
        self.close_books();
        let (records, time) = (&self.slurm.records, self.time);
        let is_up = |node: usize| !records[node].elastic && records[node].node.in_service();
        if self.machines.iter().any(|it| !it.past.in_service && it.slurmd.is_some() && it.node.is_some_and(is_up)) {
            self.machines.iter_mut().for_each(|it| it.past.has_a_forerunner = it.past.ordered);
        }
        if !self.under(Condition::Denied) && !self.under(Condition::NoCapacity) {
            self.books.unreplaced = 0;
        }
        let shared = self.shared_fault();
        for Machine { past, slurmd, node, flaw, instance, .. } in
            self.machines.iter_mut().filter(|machine| machine.is_alive())
        {
            let Some((index, node)) = node.map(|index| (index, &records[index].node)) else { continue };
            // Once it is given up, one that lacks a tag or is known only by name is the admin's to terminate.
            let is_given_up = node.is_off() || past.ordered && node.is_down();
            // One whose node was powered down before a pass could tie the two is an orphan.
            if records[index].goes_by_name && is_given_up
                || !past.tied
                    && node.is_off()
                    && (past.in_service && node.address.is_none() || instance.token.is_some())
                || !instance.is_tagged()
                    && (!past.tied || past.expendable.is_some() || past.downed.is_some() && node.is_off())
            {
                (past.untraceable, past.expendable) = (true, past.expendable.or(Some(STRANGER)));
            }
            past.lost_its_node |= node.in_service() && node.address.is_some_and(|it| !instance.addresses.contains(&it));
            // One that still waits for its first tests has not served.
            let in_service = slurmd.is_some() && node.in_service() && (past.in_service || !self.reserved.tests(node));
            past.shares_a_fault = shared.or(past.shares_a_fault);
            past.serves_since = in_service.then(|| past.serves_since.unwrap_or(time));
            if in_service && !node.has(Flags::COMPLETING) {
                (past.in_service, past.rebooting, past.downed, past.was_fenced) = (true, false, None, false);
                past.needs_no_place = false;
            }
            if past.serves_since.is_some_and(|since| time - since >= WORTHWHILE) && *flaw != Some(Flaw::HungEpilog) {
                self.books.launches.remove(&index);
                self.books.canaries.retain(|canary| *canary != index || flaw.is_some());
            }
            if past.hidden_since.is_some_and(|since| time - since >= self.config.timeouts.missing_instance / 2)
                && !in_service
            {
                (past.untraceable, past.expendable) = (true, Some("EC2 hid it while it was silent"));
            }
        }
    }
}
