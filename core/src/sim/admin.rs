//! The admin: what she does to a node of her own accord, and what she does when the daemon calls a person.

use chrono::TimeDelta;

use super::{
    books::ASKED,
    condition::Condition,
    incident::{Incident, NEVER},
    machine::Flaw,
    mishap::Mishap,
    world::{ADMIN, World},
};
use crate::{
    config::RepairMode,
    model::{Change, Flags, NodeName, Request, hostlist},
};

pub const ADMIN_REASON: &str = "debugging NCCL";
const STUCK_JOB: &str = "stuck job";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Drains,
    /// Of a node that she has drained. It then registers with too few GPUs.
    ChangesMig,
    /// Undoes both.
    Resumes,
    Downs,
    /// DOWN, and RESUME this much later.
    Bounces(TimeDelta),
    EndsBounce,
    Reboots,
    /// `scontrol reboot ASAP nextstate=resume`, for a boot that outlasts `ResumeTimeout`.
    RebootsSlowly,
    PowersDown,
    Holds(TimeDelta),
    Repairs {
        force: bool,
    },
    Maintenance(bool),
    SuspendsJob(bool),
}

impl World {
    /// Returns what she did, if she could.
    pub fn administer(&mut self, node: usize, deed: Deed) -> Option<&'static str> {
        let (record, now, up) = (&self.slurm.records[node].node, self.time, self.is_up(node));
        let (nodes, who) = (vec![record.name.clone()], ADMIN.to_owned());
        let can_reboot = up && self.slurm.settings.has_reboot_program;
        let is_hers = self.books.drains.contains_key(&node) || record.reason_text().starts_with(ADMIN_REASON);
        let is_in_a_pool = self.left_out.as_ref() != Some(&record.name);
        Some(match deed {
            Deed::Drains if up => {
                self.update(node, &Change::Drain(ADMIN_REASON.into()), ADMIN).ok()?;
                self.books.drains.insert(node, false);
                "drains it to look at it"
            }
            Deed::ChangesMig if self.books.drains.get(&node) == Some(&true) && !record.is_allocated() => {
                let machine = self.machine_of(node).filter(|it| it.flaw.is_none() && it.slurmd.is_some())?;
                (machine.flaw, machine.slurmd) = (Some(Flaw::FewGpus), None);
                "changes its MIG layout, and restarts slurmd"
            }
            Deed::Resumes if is_hers && record.has(Flags::INVALID_REG) => {
                let machine =
                    self.machine_of(node).filter(|it| it.flaw == Some(Flaw::FewGpus) && it.past.in_service)?;
                (machine.flaw, machine.slurmd) = (None, None);
                self.timers.push((now + TimeDelta::minutes(1), node, Mishap::Admin(deed)));
                "puts its MIG layout back, and will resume it"
            }
            Deed::Resumes if is_hers => self.update(node, &Change::Resume, ADMIN).ok().map(|()| "resumes it")?,
            Deed::Bounces(length) if up => {
                self.update(node, &Change::Down(STUCK_JOB.into()), ADMIN).ok()?;
                // A DOWN settles only on a node that answers.
                self.machine_of(node)
                    .filter(|it| it.slurmd.is_none())
                    .into_iter()
                    .for_each(|it| it.past.ordered = true);
                self.timers.push((now + length, node, Mishap::Admin(Deed::EndsBounce)));
                "sets it DOWN, and will resume it in seconds"
            }
            Deed::EndsBounce if record.reason_text() == STUCK_JOB => {
                self.update(node, &Change::Resume, ADMIN).ok().map(|()| "resumes it")?
            }
            Deed::Downs if up => {
                self.update(node, &Change::Down("bad disk".into()), ADMIN).ok()?;
                self.machine_of(node)?.past.ordered = true;
                "sets it DOWN"
            }
            Deed::PowersDown if up => {
                self.update(node, &Change::PowerDown("not needed".into()), ADMIN).ok()?;
                self.machine_of(node)?.past.expendable = Some(ASKED);
                "powers it down"
            }
            Deed::Reboots if can_reboot => {
                self.slurm.records[node].request_reboot();
                "asks Slurm to reboot it"
            }
            Deed::RebootsSlowly if can_reboot && self.slurm.records[node].is_schedulable() => {
                let back = now + self.slurm.settings.resume_timeout + TimeDelta::minutes(2);
                self.machine_of(node).filter(|it| it.flaw.is_none() && it.slurmd.is_some())?.ready_at = back;
                self.update(node, &Change::Drain("new firmware".into()), ADMIN).ok()?;
                self.slurm.records[node].request_reboot();
                self.slurm.records[node].node.resumes_after_reboot = true;
                "reboots it ASAP with nextstate=resume, which takes long"
            }
            Deed::Maintenance(on) => {
                self.slurm.records[node].node.state.flags.set(Flags::MAINTENANCE, on);
                if on { "reserves it for maintenance" } else { "ends its maintenance" }
            }
            Deed::Holds(length) if is_in_a_pool => {
                let (until, reason) = (self.now().wall + length, "firmware test".into());
                self.requests.push(Request::Hold { nodes, until, who, reason });
                "holds it"
            }
            Deed::Repairs { force } if up && is_in_a_pool && !self.under(Condition::DaemonAway) => {
                self.ask_for_repair(node, force);
                "asks for its repair"
            }
            Deed::SuspendsJob(on) => {
                self.jobs.suspend(node, on, &mut self.slurm.records)?;
                if on { "suspends its job" } else { "lets its job go on" }
            }
            _ => return None,
        })
    }

    fn ask_for_repair(&mut self, node: usize, force: bool) {
        let nodes = vec![self.slurm.records[node].node.name.clone()];
        self.requests.push(Request::Repair {
            nodes,
            who: ADMIN.into(),
            reason: "it is slow".into(),
            force,
            instances: None,
        });
    }

    /// What `nodewarden resume` does when no daemon takes its request.
    pub fn give_up(&mut self, nodes: &[NodeName]) {
        for node in self.find_all(nodes) {
            self.update(node, &Change::Down("nodewarden: no daemon took the request to resume it".into()), "slurm")
                .expect("DOWN is never refused");
            if let Some(machine) = self.machine_of(node).filter(|it| !it.past.noticed && !it.past.inherited) {
                machine.past.expendable = Some("`resume` gave its node up before the daemon knew that it had served");
            }
        }
    }

    pub fn find_all(&self, names: &[NodeName]) -> Vec<usize> {
        names.iter().filter_map(|name| self.slurm.find(name.as_str())).collect()
    }

    /// She finishes what she began. Nobody has to tell her.
    pub fn calm_down(&mut self) {
        self.bad_launches.clear();
        self.machines.iter_mut().for_each(|machine| machine.protected = false);
        for node in 0..self.login() {
            self.administer(node, Deed::Resumes);
            if self.slurm.records[node].has_suspended_job {
                self.administer(node, Deed::SuspendsJob(false));
            }
        }
        self.suffer(&Incident::SlurmdsRestarted);
        self.remove_orphans();
    }

    /// Those that the daemon may only report: they lack a tag, or its settings leave them to her.
    fn remove_orphans(&mut self) {
        let (records, now) = (&self.slurm.records, self.time);
        let all_are_hers = self.config.pools[0].repair == RepairMode::Ask || records.iter().any(|it| it.goes_by_name);
        for machine in self.machines.iter_mut().filter(|it| all_are_hers || !it.instance.is_tagged()) {
            let is_orphan = machine.node.map(|node| &records[node].node).is_none_or(|node| {
                !node.has(Flags::POWERING_UP) && (node.has(Flags::POWERED_DOWN) || !machine.is_at(node))
            });
            if is_orphan && now - machine.instance.launched > TimeDelta::hours(1) {
                machine.end("Client.UserInitiatedShutdown", now);
            }
        }
    }

    /// The daemon says that these nodes need a person. She mends every lasting mistake, resumes the nodes that are
    /// sound, and has the others repaired.
    pub fn answer_call(&mut self, names: &[NodeName]) -> String {
        let prolog_was_broken = self.conditions.contains(&(Condition::PrologStall, NEVER));
        self.conditions.retain(|(_, until)| *until != NEVER);
        self.slurm.records.iter_mut().for_each(|record| record.goes_by_name = false);
        let (login, called) = (self.login(), self.find_all(names));
        self.machines.iter_mut().filter(|it| it.node != Some(login)).for_each(|it| it.tag(true));
        self.requests.push(Request::FleetStart { who: ADMIN.into() });
        for node in 0..login {
            let record = &self.slurm.records[node].node;
            let (address, is_out) = (record.address, record.is_out());
            let is_called = called.contains(&node);
            if !(is_called || prolog_was_broken && record.reason_text().starts_with("Prolog error")) {
                continue;
            }
            self.curses.remove(&node);
            let is_sound = self
                .machine_of(node)
                .map(|it| it.flaw.is_none() && it.slurmd.is_some_and(|slurmd| Some(slurmd.address) == address));
            match is_sound {
                Some(true) if is_out => drop(self.update(node, &Change::Resume, ADMIN)),
                Some(true) => {}
                _ if is_called => self.ask_for_repair(node, false),
                _ => {}
            }
        }
        format!("{ADMIN} is called to {}", if names.is_empty() { "an orphan".into() } else { hostlist::fold(names) })
    }
}
