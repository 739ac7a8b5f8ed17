//! A model of slurmctld's node states. `tests/slurm/states.txt` holds it against the real one.

use std::net::IpAddr;

use chrono::TimeDelta;

use crate::model::{Base, Change, Flags, Node, NodeName, Now, Reason, State, Time};

/// Slurm pings a DOWN node that is silent only once in this many rounds.
const DOWN_PING_ROUNDS: u32 = 12;

#[derive(Clone, Copy)]
pub struct Settings {
    pub resume_timeout: TimeDelta,
    pub suspend_timeout: TimeDelta,
    pub suspend_time: TimeDelta,
    pub slurmd_timeout: TimeDelta,
    pub return_to_service: bool,
    /// As 22.05: `NodeAddr` outlasts a power-down, and NOT_RESPONDING a resume timeout.
    pub old_version: bool,
    /// As 26.05: it keeps an `InstanceId` until the node is powered down.
    pub keeps_instance_ids: bool,
    pub has_reboot_program: bool,
}

/// What a slurmd tells of itself.
#[derive(Clone, Copy)]
pub struct Slurmd {
    pub address: IpAddr,
    pub booted: Time,
    pub started: Time,
    pub has_all_gpus: bool,
}

pub struct Record {
    pub node: Node,
    /// Slurm suspends it when idle.
    pub elastic: bool,
    pub idle_since: Time,
    /// Its `NodeAddr` is a host name, so a listing does not show the address behind it.
    pub goes_by_name: bool,
    /// It looks IDLE, but Slurm neither reboots it nor powers it down.
    pub has_suspended_job: bool,
    /// Of the power change or reboot under way.
    since: Time,
    heard: Time,
    booted: Option<Time>,
    ping_is_due: bool,
}

/// What slurmctld does that others notice.
pub enum Call {
    Resume,
    /// `idle` unless someone asked for it.
    Suspend {
        idle: bool,
    },
    ResumeFailed,
    Reboot,
    /// SlurmdTimeout ran out.
    GaveUp,
}

pub struct Controller {
    pub settings: Settings,
    pub records: Vec<Record>,
    last_ping: Time,
    ping_round: u32,
}

impl Record {
    pub fn new(name: NodeName, gpus: u16, elastic: bool, now: Time) -> Self {
        let node = Node {
            gpus,
            partitions: "gpu".into(),
            ..Node::new(name, State { base: Base::Idle, flags: Flags::POWERED_DOWN })
        };
        Self {
            node,
            elastic,
            goes_by_name: false,
            has_suspended_job: false,
            idle_since: now,
            since: now,
            heard: now,
            booted: None,
            ping_is_due: false,
        }
    }

    pub fn set(&mut self, flags: Flags) {
        self.node.state.flags |= flags;
    }

    pub fn clear(&mut self, flags: Flags) {
        self.node.state.flags -= flags;
    }

    fn explain(&mut self, text: &str, user: &str, now: Now) {
        self.node.reason = Some(Reason { text: text.into(), user: Some(user.into()), time: Some(now.wall) });
    }

    fn remark(&mut self, remark: &str, now: Now) {
        let text = self.node.reason.as_ref().map_or(remark.to_owned(), |reason| format!("{} : {remark}", reason.text));
        self.explain(&text, "slurm", now);
    }

    /// What `scontrol show node` tells of it.
    pub fn shown(&self) -> Node {
        Node { address: self.node.address.filter(|_| !self.goes_by_name), ..self.node.clone() }
    }

    fn is_busy(&self) -> bool {
        self.node.is_allocated() || self.has_suspended_job || self.node.has(Flags::COMPLETING)
    }

    /// It frees the node of its jobs at once.
    fn set_down(&mut self) {
        (self.node.state.base, self.has_suspended_job) = (Base::Down, false);
        self.clear(Flags::COMPLETING);
    }

    pub fn is_schedulable(&self) -> bool {
        let fine = if self.node.has(Flags::POWERED_DOWN) { Flags::POWERED_DOWN } else { Flags::default() };
        self.node.state.base == Base::Idle && fine.contains(self.node.state.flags) && !self.has_suspended_job
    }

    /// `scontrol update`. A node that stops being allocated has lost its job.
    pub fn update(&mut self, change: &Change, user: &str, now: Now) -> Result<(), &'static str> {
        match change {
            Change::Drain(text) => {
                self.set(Flags::DRAIN);
                self.explain(text, user, now);
            }
            Change::Down(text) => {
                self.set_down();
                self.explain(text, user, now);
            }
            Change::PowerDown(text) => {
                if !self.node.has(Flags::POWERING_DOWN) {
                    self.node.state.base = if self.node.is_down() { Base::Down } else { Base::Idle };
                    self.has_suspended_job = false;
                    self.clear(Flags::POWERING_UP);
                    self.set(Flags::POWER_DOWN);
                }
                self.explain(text, user, now);
            }
            Change::Explain(text) => self.explain(text, user, now),
            Change::PowerUp if self.node.has(Flags::POWERED_DOWN) => self.set(Flags::POWER_UP),
            Change::PowerUp => {}
            Change::Idle | Change::Resume => self.restore(*change == Change::Resume, now)?,
            Change::Unbind => self.node.address = None,
        }
        Ok(())
    }

    /// `scontrol reboot`
    pub fn request_reboot(&mut self) {
        if !self.node.is_off() {
            self.set(Flags::REBOOT_REQUESTED);
        }
    }

    fn restore(&mut self, resume: bool, now: Now) -> Result<(), &'static str> {
        let node = &self.node;
        let possible = if resume { node.is_out() || node.has(Flags::POWERING_DOWN) } else { !node.is_allocated() };
        if !possible || node.has(Flags::INVALID_REG) {
            return Err("Invalid node state specified");
        }
        if resume && node.has(Flags::POWERING_DOWN) {
            self.clear(Flags::POWERING_DOWN);
            self.set(Flags::POWERED_DOWN);
        } else if resume && !node.has(Flags::POWERED_DOWN) {
            self.set(Flags::NOT_RESPONDING);
            (self.node.boot_time, self.heard, self.ping_is_due) = (None, now.steady, true);
        }
        if self.node.is_down() {
            self.node.state.base = Base::Idle;
        }
        self.clear(Flags::DRAIN | Flags::FAIL | Flags::REBOOT_REQUESTED);
        (self.node.reason, self.idle_since) = (None, now.steady);
        Ok(())
    }

    /// A slurmd has started.
    pub fn register(&mut self, slurmd: Slurmd, now: Now) {
        let node = &self.node;
        if node.has(Flags::POWERING_DOWN) || node.has(Flags::POWERING_UP) && slurmd.booted < self.since {
            return;
        }
        let expected = node.has(Flags::POWERING_UP | Flags::POWERED_DOWN);
        let rebooted = self.booted != Some(slurmd.booted);
        if node.has(Flags::REBOOT_ISSUED) && rebooted {
            self.clear(Flags::REBOOT_ISSUED);
            if std::mem::take(&mut self.node.resumes_after_reboot) {
                self.clear(Flags::DRAIN);
            }
            self.node.state.base = Base::Idle;
            self.node.reason = self.node.reason.take().filter(|_| self.node.is_drained());
        } else if node.has(Flags::POWERED_DOWN) {
            self.node.reason = None;
        } else if !expected
            && rebooted
            && self.booted.is_some()
            && (!node.is_down() || node.reason_text() == "Not responding")
        {
            self.set_down();
            if !self.node.is_drained() {
                self.explain("Node unexpectedly rebooted", "slurm", now);
            }
        }
        self.clear(Flags::POWERING_UP | Flags::POWERED_DOWN | Flags::POWER_UP | Flags::INVALID_REG);
        (self.node.address, self.idle_since) = (Some(slurmd.address), now.steady);
        self.hear(slurmd, now);
        if !slurmd.has_all_gpus {
            self.set(Flags::INVALID_REG);
            if !self.node.is_down() {
                (self.node.state.base, self.has_suspended_job) = (Base::Idle, false);
                self.set(Flags::DRAIN);
            }
            self.explain("gres/gpu count reported lower than configured (7 < 8)", "slurm", now);
        }
    }

    fn hear(&mut self, slurmd: Slurmd, now: Now) {
        self.clear(Flags::NOT_RESPONDING);
        (self.heard, self.booted) = (now.steady, Some(slurmd.booted));
        (self.node.boot_time, self.node.slurmd_start) = (Some(now.on_the_wall(slurmd.booted)), Some(slurmd.started));
    }

    fn ping(&mut self, slurmd: Option<Slurmd>, settings: &Settings, now: Now) -> Option<Call> {
        if let Some(slurmd) = slurmd {
            self.hear(slurmd, now);
            if settings.return_to_service && self.node.is_down() && self.node.reason_text() == "Not responding" {
                (self.node.state.base, self.node.reason) = (Base::Idle, None);
            }
            return None;
        }
        self.set(Flags::NOT_RESPONDING);
        (!self.node.is_down() && now.since(self.heard) >= settings.slurmd_timeout).then(|| {
            self.set_down();
            self.remark("Not responding", now);
            Call::GaveUp
        })
    }

    fn save_power(&mut self, settings: &Settings, now: Now) -> Option<Call> {
        let (node, waited) = (&self.node, now.since(self.since));
        let quiet = !self.is_busy() && !node.has(Flags::POWERING_UP);
        if node.has(Flags::POWERING_DOWN) {
            if waited >= settings.suspend_timeout {
                self.clear(Flags::POWERING_DOWN | Flags::INVALID_REG);
                self.set(Flags::POWERED_DOWN);
                self.node.address = self.node.address.filter(|_| settings.old_version);
                self.node.instance_id = None;
            }
            None
        } else if quiet
            && (node.has(Flags::POWER_DOWN)
                || self.elastic && !node.is_off() && now.since(self.idle_since) >= settings.suspend_time)
        {
            let idle = !node.has(Flags::POWER_DOWN);
            self.node.state = State {
                base: Base::Idle,
                flags: Flags::POWERING_DOWN | node.state.flags.intersection(Flags::INVALID_REG | Flags::MAINTENANCE),
            };
            self.since = now.steady;
            Some(Call::Suspend { idle })
        } else if node.has(Flags::POWERED_DOWN) && (node.is_allocated() || node.has(Flags::POWER_UP)) {
            self.clear(Flags::POWERED_DOWN | Flags::POWER_UP);
            self.set(Flags::POWERING_UP | Flags::NOT_RESPONDING);
            self.since = now.steady;
            self.node.reason = self.node.reason.take().filter(|_| self.node.is_out());
            Some(Call::Resume)
        } else if node.has(Flags::POWERING_UP) && waited >= settings.resume_timeout {
            let silent = if settings.old_version { Flags::NOT_RESPONDING } else { Flags::default() };
            self.node.state = State {
                base: Base::Down,
                flags: Flags::POWERED_DOWN | silent | node.state.flags.intersection(Flags::MAINTENANCE),
            };
            self.node.reason = self.node.reason.take().filter(|_| !settings.old_version);
            self.node.instance_id = None;
            self.remark("ResumeTimeout reached", now);
            Some(Call::ResumeFailed)
        } else {
            None
        }
    }

    fn reboot(&mut self, settings: &Settings, now: Now) -> Option<Call> {
        let node = &self.node;
        if node.has(Flags::REBOOT_ISSUED) && now.since(self.since) >= settings.resume_timeout {
            self.clear(Flags::REBOOT_ISSUED);
            self.node.resumes_after_reboot = false;
            self.remark("reboot timed out", now);
            return None;
        }
        (node.has(Flags::REBOOT_REQUESTED) && !self.is_busy() && !node.is_off() && (node.answers() || node.is_down()))
            .then(|| {
                self.clear(Flags::REBOOT_REQUESTED);
                self.set(Flags::REBOOT_ISSUED);
                (self.node.state.base, self.since) = (Base::Down, now.steady);
                if self.node.reason.is_none() {
                    self.explain("reboot requested", "slurm", now);
                }
                self.remark("reboot issued", now);
                Call::Reboot
            })
    }
}

impl Controller {
    pub fn new(settings: Settings, records: Vec<Record>, now: Time) -> Self {
        Self { settings, records, last_ping: now, ping_round: 0 }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.records.iter().position(|record| record.node.name.as_str() == name)
    }

    /// `reach` gives the slurmd that answers for a node, by its index, at its address.
    pub fn tick(&mut self, now: Now, reach: impl Fn(usize, &Node) -> Option<Slurmd>) -> Vec<(usize, Call)> {
        let pings = now.since(self.last_ping) >= self.settings.slurmd_timeout / 3;
        if pings {
            (self.last_ping, self.ping_round) = (now.steady, self.ping_round + 1);
        }
        let mut calls = Vec::new();
        for (index, record) in self.records.iter_mut().enumerate() {
            let asked = std::mem::take(&mut record.ping_is_due);
            let node = &record.node;
            if node.state == (State { base: Base::Idle, flags: Flags::POWERED_DOWN }) {
                continue;
            }
            let given_up =
                node.is_down() && node.has(Flags::NOT_RESPONDING) && !self.ping_round.is_multiple_of(DOWN_PING_ROUNDS);
            let pinged = (pings || asked) && !node.is_off() && !node.has(Flags::POWERING_UP) && !given_up;
            let slurmd = pinged.then(|| reach(index, node));
            let silence = slurmd.and_then(|slurmd| record.ping(slurmd, &self.settings, now));
            let call = silence
                .or_else(|| record.reboot(&self.settings, now))
                .or_else(|| record.save_power(&self.settings, now));
            calls.extend(call.map(|call| (index, call)));
        }
        calls
    }

    /// It keeps states, Reasons and addresses, but not what the slurmds told it.
    pub fn restart(&mut self, now: Time) {
        for record in &mut self.records {
            (record.node.boot_time, record.node.slurmd_start, record.heard) = (None, None, now);
        }
    }

    pub fn lose_state(&mut self, now: Time) {
        for record in &mut self.records {
            let blank = Record::new(record.node.name.clone(), record.node.gpus, record.elastic, now);
            *record = Record { goes_by_name: record.goes_by_name, ..blank };
        }
    }
}
