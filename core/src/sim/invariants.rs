//! What must hold in every run. It is judged by the world's own truth, never by what the daemon believes.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::{
    admin::ADMIN_REASON,
    books::{ALONE, STRANGER, TWIN},
    condition::Condition,
    machine::{Flaw, Machine},
    world::{Launcher, World},
};
use crate::{
    config::{Pool, RepairMode},
    model::{Binding, Change, Event, Flags, InstanceId, Kind, Node, Time},
};

/// For one node, with none that was worthwhile: ten that fail, and a few that do not last.
const MAX_LAUNCHES: u32 = 16;

fn places(pool: &Pool) -> usize {
    (pool.nodes.len() * pool.budget_percent as usize).div_ceil(100)
}

impl World {
    pub fn violate(&mut self, what: String) {
        self.violations.push(format!("at {}, {what}", self.time.format("%H:%M:%S")));
    }

    /// Why a running instance may be terminated, whatever its health.
    fn excuse(&self, machine: &Machine) -> Option<&'static str> {
        let (node, past) = (self.node_of(machine), &machine.past);
        let age = self.time - machine.instance.launched;
        let unused = !past.noticed && !past.inherited;
        let running = || self.machines.iter().filter(|other| other.is_running());
        let cut_off = running().filter(|other| other.past.noticed && other.past.shares_a_fault.is_some()).count();
        let few = cut_off < 3 || cut_off * 5 <= running().count();
        Some(match () {
            () if past.ordered => "an admin asked",
            () if machine.unreachable_until > Some(self.time) && node.is_some_and(Node::is_down) => ALONE,
            () if self.under(Condition::Outage) && few && self.books.sacrificed.is_empty() => {
                "too few nodes were up to tell an outage from lone faults"
            }
            () if self.is_stopped => "the fleet is stopped",
            () if unused && machine.flaw.is_some() => "it failed before it served",
            () if unused && age >= self.config.timeouts.replacement => "it has not come into service in time",
            () if unused && past.in_job_launch && self.books.refused >= Some(machine.instance.launched) => {
                "its job lacks other instances"
            }
            () => return past.expendable,
        })
    }

    /// Why nothing may be done to an instance.
    fn ban(&self, machine: &Machine) -> Option<&'static str> {
        let past = &machine.past;
        let is_drained = machine.node.is_some_and(|node| self.is_under_her_drain(node, machine));
        let is_known = past.tied || self.node_of(machine).is_some_and(|node| machine.is_at(node));
        Some(match () {
            () if machine.node == Some(self.login()) && is_known => "its node is in no pool",
            () if !machine.instance.is_tagged() && machine.is_alive() => "it lacks the tags",
            () if !machine.is_alive() || self.stop_is_forced => return None,
            () if past.held_until > Some(self.time)
                && is_known
                && !past.untraceable
                && !matches!(past.expendable, Some(TWIN | STRANGER)) =>
            {
                "it was held"
            }
            () if is_drained && past.downed.is_none() => "an admin had drained it",
            () => return None,
        })
    }

    fn is_under_her_drain(&self, node: usize, machine: &Machine) -> bool {
        self.books.drains.get(&node) == Some(&true) && machine.past.expendable.is_none() && !machine.past.ordered
    }

    pub fn check_terminate(&mut self, index: usize) {
        let machine = &self.machines[index];
        let name = self.node_of(machine).map_or("no node".into(), |node| format!("{} ({})", node.name, node.state));
        let id = machine.instance.id.clone();
        let objection = match self.ban(machine) {
            None if !machine.is_running() => return,
            None => self.weigh_loss(index).or_else(|| self.weigh_replacement(index)),
            ban => ban,
        };
        if let Some(objection) = objection {
            self.violate(format!("{id} of {name} was terminated, though {objection}"));
        }
        self.check_job(index, "terminating");
        self.check_budget(index, false);
    }

    /// Would waiting or a reboot have done?
    fn weigh_loss(&mut self, index: usize) -> Option<&'static str> {
        let machine = &self.machines[index];
        let (node, past) = (machine.node.filter(|_| self.excuse(machine).is_none())?, &machine.past);
        let elastic = self.slurm.records[node].elastic;
        // A shared fault that has outlasted a reboot costs it, whatever else a reboot would cure.
        let is_overtaken = past.shares_a_fault.is_some() && past.rebooted && !past.reset;
        match machine.flaw.filter(|flaw| !(is_overtaken && *flaw == Flaw::Frozen)) {
            _ if self.is_outdated(machine) && self.rolls_a_version() => None,
            _ if past.noticed && self.pool_of(node).repair == RepairMode::Ask => Some("nobody had approved"),
            Some(flaw) if self.hosted_a_script(machine) && (flaw == Flaw::Frozen || !self.is_reachable(machine)) => {
                None
            }
            Some(Flaw::Frozen) => (!past.reset).then_some("a reset would have cured it"),
            // A fault that comes soon after a reboot counts as one that returned.
            Some(flaw) => (flaw.ends_with_a_reboot() && !past.rebooted).then_some("a reboot would have cured it"),
            None => {
                // In each pool a shared fault may cost a canary, and a bad prolog the proof that repairs do not help.
                let price = past.shares_a_fault.map_or(0, |fault| if fault == Condition::PrologStall { 2 } else { 1 });
                self.books.sacrificed.push(elastic);
                (self.books.sacrificed.iter().filter(|it| **it == elastic).count() > price).then_some("it was healthy")
            }
        }
    }

    /// Can another be had, for a static instance that still works?
    fn weigh_replacement(&mut self, index: usize) -> Option<&'static str> {
        let machine = &self.machines[index];
        let (past, node) = (&machine.past, machine.node.filter(|&node| !self.slurm.records[node].elastic)?);
        let works = machine.flaw.is_none_or(Flaw::is_planned) && self.is_its_node(machine);
        let is_refused = self.under(Condition::Denied) || self.under(Condition::NoCapacity);
        if !(works && past.noticed && is_refused) || past.expendable.is_some() || self.is_stopped {
            return None;
        }
        // A replacement that had begun goes on.
        let began = past.downed.unwrap_or(self.time);
        if self.books.refusals.get(&false).is_some_and(|(since, until)| *since < began && began < *until) {
            return Some("it worked, and EC2 had just refused its pool");
        }
        self.books.unreplaced += usize::from(!past.has_a_forerunner);
        // The budget's, and one for `repair`.
        (self.books.unreplaced > places(self.pool_of(node)) + 1).then_some("none before it had been replaced")
    }

    pub fn check_reboot(&mut self, id: &InstanceId, by_ec2: bool) {
        let Some(index) = self.machines.iter().position(|it| it.instance.id == *id && it.is_running()) else { return };
        let (machine, past) = (&self.machines[index], &self.machines[index].past);
        let is_sound = machine.flaw.is_none()
            && (self.rolls_a_version() || !self.is_outdated(machine))
            && past.shares_a_fault.is_none()
            && !past.rebooting;
        let objection = self.ban(machine).or((is_sound && self.excuse(machine).is_none()).then_some("it was healthy"));
        if let Some(objection) = objection {
            self.violate(format!("{id} was rebooted, though {objection}"));
        }
        if by_ec2 {
            self.check_job(index, "rebooting");
        }
        self.check_budget(index, false);
        let past = &mut self.machines[index].past;
        past.rebooted_at = Some(self.time);
        (past.rebooted, past.rebooting, past.reset) = (true, true, past.reset || by_ec2);
    }

    /// The daemon takes an instance down. That needs a place if it has served, and nobody else wanted it gone.
    fn check_budget(&mut self, index: usize, is_said_to_be_planned: bool) {
        let (machine, records) = (&self.machines[index], &self.slurm.records);
        let chosen = machine.past.noticed
            && !machine.past.needs_no_place
            && (machine.flaw.is_some() || self.is_outdated(machine))
            && self.excuse(machine).is_none();
        let Some(node) = machine.node.filter(|&node| chosen && !records[node].node.is_off()) else { return };
        let is_planned = is_said_to_be_planned || machine.flaw.is_none_or(Flaw::is_planned);
        // A canary always has a place.
        if self.books.repairs.contains_key(&node) || self.books.canaries.contains(&node) {
            return;
        }
        let takes_it_out = !records[node].node.is_out();
        let past = &mut self.machines[index].past;
        let since = *past.repair_began.get_or_insert(past.downed.unwrap_or(self.time));
        self.books.repairs.insert(node, (since, is_planned));
        let pool = self.pool_of(node);
        // A stuck repair gives up its place. Its clock starts just before the call, which may be slow.
        let stuck_after = pool.timeouts.replacement + pool.timeouts.reboot - TimeDelta::minutes(1);
        let has_place = |since: Time| self.time - since < stuck_after;
        let in_pool = |other: usize| records[other].elastic == records[node].elastic;
        // A fault does not wait for planned work, which waits for faults only while its node is in service.
        let counts =
            |(since, planned): (Time, bool)| has_place(since) && (planned == is_planned || is_planned && takes_it_out);
        let taken = self.books.repairs.iter().filter(|(node, repair)| in_pool(**node) && counts(**repair)).count();
        if taken > places(pool) {
            self.violate(format!(
                "{taken} nodes of {} were in repair at once, on a budget of {}",
                pool.name,
                places(pool)
            ));
        }
    }

    pub fn check_bind(&mut self, node: usize, Binding { node: name, instance: id, address }: &Binding) {
        // An instance may die between the reading and the bind.
        let Some(machine) = self.machines.iter().find(|it| it.instance.id == *id && it.is_alive()) else { return };
        if machine.node != Some(node) || !machine.instance.addresses.contains(address) {
            self.violate(format!("{name} was bound to {id} at {address}, which is not its own"));
        }
    }

    fn check_job(&mut self, index: usize, how: &str) {
        let machine = &self.machines[index];
        let Some(job) = machine.node.filter(|_| self.is_its_node(machine)).and_then(|node| self.jobs.running_on(node))
        else {
            return;
        };
        let lost = machine.flaw.is_some_and(Flaw::is_fatal_to_jobs)
            || machine.past.expendable == Some(ALONE)
            || !self.is_reachable(machine);
        // A node that is given up while it boots may come up during the call.
        let came_too_late = !machine.past.noticed && self.books.pass.listed_at.is_some_and(|at| job.started > Some(at));
        if !(lost || came_too_late || machine.past.forced || self.stop_is_forced) {
            self.violate(format!(
                "job {} was killed by {how} {}, which could have finished it",
                job.id, machine.instance.id
            ));
        }
    }

    pub fn check_update(&mut self, node: usize, change: &Change) {
        if matches!(change, Change::Down(_))
            && self.slurm.records[node].node.has(Flags::POWERING_UP)
            && self.machine_of(node).is_none_or(|machine| machine.past.in_service)
        {
            self.books.refused = Some(self.time);
        }
        let Some(index) = self.machines.iter().rposition(|machine| machine.node == Some(node) && machine.is_running())
        else {
            return;
        };
        let (record, machine) = (&self.slurm.records[node].node, &self.machines[index]);
        let shows_her_drain = record.is_drained()
            && record.reason_text().starts_with(ADMIN_REASON)
            && !record.has(Flags::INVALID_REG)
            && machine.past.expendable.is_none()
            && !machine.past.ordered;
        let is_hers = shows_her_drain || self.is_under_her_drain(node, machine);
        match change {
            _ if node == self.login() => self.violate(format!("{} was changed, though it is in no pool", record.name)),
            Change::Unbind => {}
            _ if is_hers && !self.stop_is_forced => {
                self.violate(format!("an admin's drain of {} was overridden by {change:?}", record.name))
            }
            Change::Down(text)
                if text.starts_with("(Code:") && record.has(Flags::POWERING_UP) && self.launcher != Launcher::Ours =>
            {
                self.machines[index].past.expendable = Some("another launcher started it just as its pool was rested")
            }
            Change::Down(_) | Change::PowerDown(_) => {
                let is_fenced = self.hosted_a_script(machine);
                let past = &mut self.machines[index].past;
                past.downed.get_or_insert(self.time);
                past.was_fenced |= is_fenced;
                if self.is_stopped && matches!(change, Change::PowerDown(_)) {
                    past.expendable = Some("the fleet's stop powered its node down");
                }
                self.check_job(index, "downing the node of")
            }
            Change::Drain(text) if record.in_service() => {
                // Planned work may come to a node whose flaw does not show yet.
                let is_said_to_be_planned = text.contains("is due for") || text.contains("has scheduled");
                if is_said_to_be_planned || machine.flaw.map_or(self.is_outdated(machine), Flaw::is_planned) {
                    self.check_budget(index, true)
                }
            }
            _ => {}
        }
    }

    /// Returns why the new instance may be terminated although it is healthy.
    pub fn check_launch(&mut self, node: usize, repeat: bool) -> Option<&'static str> {
        let name = self.slurm.records[node].node.name.clone();
        // Of two instances, the one that lost its node is an orphan.
        let is_spare = |it: &Machine| it.past.expendable == Some(TWIN) && it.past.lost_its_node;
        let rival = self
            .machines
            .iter()
            .find(|it| it.node == Some(node) && it.is_alive() && !it.past.untraceable && !is_spare(it));
        if let Some(rival) = rival {
            self.violate(format!("{name} got a second instance beside {}", rival.instance.id));
        }
        let ours =
            self.machines.iter().filter(|machine| machine.is_alive() && machine.instance.token.is_some()).count();
        // Each node may have left one behind that only a person can terminate.
        if ours == 2 * self.login() {
            self.violate("instances outnumber the nodes by more than two to one".into());
        }
        let (launches, last) = self.books.launches.entry(node).or_insert((0, self.time));
        // Trials come too seldom to count.
        let counts = self.time - std::mem::replace(last, self.time) < self.config.safety.protected_retry / 2;
        *launches += u32::from(counts);
        if counts && *launches == MAX_LAUNCHES + 1 {
            self.violate(format!("{name} got more than {MAX_LAUNCHES} instances in a row, and none lasted"));
        }
        let record = &self.slurm.records[node];
        if record.elastic && (record.node.is_down() || repeat && !record.node.has(Flags::POWERING_UP)) {
            return Some("it came after Slurm had given up on its node");
        }
        self.machine_of(node).map(|_| TWIN)
    }

    /// Once faults have stopped: what still keeps the cluster from being whole.
    pub fn unrecovered(&self) -> Option<String> {
        let managed = &self.slurm.records[..self.login()];
        for (index, record) in managed.iter().enumerate() {
            let machines: Vec<_> =
                self.machines.iter().filter(|machine| machine.node == Some(index) && machine.is_alive()).collect();
            let fine = match machines[..] {
                [] => record.elastic && record.node.is_off() && record.is_schedulable(),
                [machine] => {
                    !record.elastic && record.node.in_service() && machine.flaw.is_none() && machine.slurmd.is_some()
                }
                _ => false,
            };
            if !fine {
                let ids: Vec<_> = machines.iter().map(|machine| (machine.instance.id.as_str(), machine.flaw)).collect();
                return Some(format!(
                    "{} is {} ({:?}) with instances {ids:?}",
                    record.node.name,
                    record.node.state,
                    record.node.reason_text()
                ));
            }
        }
        let leaked = self.machines.iter().find(|machine| machine.node.is_none() && machine.is_alive());
        leaked
            .map(|machine| format!("{} is still billed", machine.instance.id))
            .or_else(|| self.jobs.all.first().map(|job| format!("job {} has not run", job.id)))
            .or_else(|| self.left_behind())
            .or_else(|| self.not_rolled_out())
    }
}

/// What the stored history must not hold.
pub fn check_history(events: &[Event]) -> Vec<String> {
    let mut reported = BTreeSet::new();
    let violation = |event: &Event| match event.event {
        Kind::BootstrapFailure if !reported.insert(event.instance_id.clone()) => {
            Some(format!("a launch was reported twice: {}", event.message))
        }
        Kind::GuardVeto => Some(event.message.clone()),
        _ => None,
    };
    events.iter().filter_map(violation).collect()
}
