//! One simulated instance, as it really is.

use std::{net::IpAddr, sync::Arc};

use chrono::TimeDelta;

use super::{books::Past, controller::Slurmd};
use crate::model::{Impairment, Instance, InstanceState, InstanceStatus, Node, ScheduledEvent, StateReason, Time};

/// From the order to reboot until the new kernel starts.
const SHUTDOWN: TimeDelta = TimeDelta::seconds(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NeverBoots,
    DiesInBoot,
    FewGpus,
    /// `lasts` means that a reboot does not cure it, whatever the code suggests.
    Gpu {
        xid: u32,
        lasts: bool,
    },
    /// Its slurmd is gone for good.
    Hung,
    /// Its kernel hangs until EC2 resets it.
    Frozen,
    /// A checker drains its node with this Reason whenever that is in service.
    Flagged {
        reason: &'static str,
        lasts: bool,
    },
    /// An epilog never ends, so its node stays COMPLETING.
    HungEpilog,
    Impaired(Time),
    Retiring(Time),
    /// EC2 will reboot it then, unless it is rebooted through EC2 before.
    RebootScheduled(Time),
    /// Only an active test finds these two.
    Silent {
        lasts: bool,
    },
    Slow,
    /// It has our tags, and was never meant for a node.
    Stray,
}

impl Flaw {
    pub fn is_fatal_to_jobs(self) -> bool {
        matches!(self, Self::Hung | Self::Frozen | Self::FewGpus | Self::Gpu { xid: 48 | 79 | 95, .. })
    }

    pub fn is_planned(self) -> bool {
        matches!(self, Self::Retiring(_) | Self::RebootScheduled(_))
    }

    pub fn ends_with_a_reboot(self) -> bool {
        use Flaw::*;
        matches!(
            self,
            Frozen
                | HungEpilog
                | RebootScheduled(_)
                | Gpu { lasts: false, .. }
                | Flagged { lasts: false, .. }
                | Silent { lasts: false }
        )
    }
}

pub struct Machine {
    pub instance: Instance,
    /// The node that it was launched for, by index.
    pub node: Option<usize>,
    /// It has learnt its node's name, and keeps it over a reboot.
    pub named: bool,
    pub booted: Time,
    /// When its slurmd starts, or started.
    pub ready_at: Time,
    pub slurmd: Option<Slurmd>,
    pub flaw: Option<Flaw>,
    /// Its agent has told Slurm of the flaw in this boot.
    pub reported: bool,
    /// EC2 does not list it before then.
    pub visible_at: Time,
    pub unreachable_until: Option<Time>,
    pub ended: Option<Time>,
    pub protected: bool,
    /// A reboot from within hangs in a driver.
    pub hangs_in_reboot: bool,
    pub past: Past,
}

impl Machine {
    pub fn new(number: u32, address: IpAddr, image: Arc<str>, now: Time) -> Self {
        let id = format!("i-0{number:07x}").parse().expect("a valid id");
        let (state, addresses, image) = (InstanceState::Running, vec![address], Some(image));
        Self {
            instance: Instance {
                id,
                state,
                group: None,
                missing_tag: None,
                reservation: None,
                addresses,
                launched: now,
                image,
                token: None,
                state_reason: None,
                instance_type: None,
                version: None,
                zone: None,
            },
            node: None,
            named: false,
            booted: now,
            ready_at: now,
            slurmd: None,
            flaw: None,
            reported: false,
            visible_at: now,
            unreachable_until: None,
            ended: None,
            protected: false,
            hangs_in_reboot: false,
            past: Past::default(),
        }
    }

    pub fn tag(&mut self, has_all: bool) {
        self.instance.missing_tag = (!has_all).then(|| "cluster".into());
    }

    pub fn is_running(&self) -> bool {
        self.instance.is_running()
    }

    pub fn is_alive(&self) -> bool {
        self.ended.is_none()
    }

    pub fn is_at(&self, node: &Node) -> bool {
        node.address.is_some_and(|address| self.instance.addresses.contains(&address))
    }

    pub fn end(&mut self, code: &str, now: Time) {
        if self.is_alive() {
            self.instance.state = InstanceState::Terminated;
            self.instance.addresses.clear();
            self.instance.state_reason = Some(Box::new(StateReason { code: code.into(), message: code.into() }));
            (self.slurmd, self.ended) = (None, Some(now));
        }
    }

    pub fn reboot(&mut self, now: Time, ready_at: Time) {
        (self.slurmd, self.booted, self.ready_at, self.reported) = (None, now + SHUTDOWN, ready_at, false);
        self.flaw = self.flaw.filter(|flaw| !flaw.ends_with_a_reboot());
    }

    /// What Slurm's `RebootProgram` does.
    pub fn reboot_from_within(&mut self, now: Time, ready_at: Time) {
        self.reboot(now, ready_at);
        if std::mem::take(&mut self.hangs_in_reboot) {
            self.flaw = self.flaw.or(Some(Flaw::Frozen));
        }
    }

    pub fn status(&self) -> Option<InstanceStatus> {
        match self.flaw.filter(|_| self.is_running())? {
            Flaw::Impaired(since) => Some(InstanceStatus {
                impaired: Some(Impairment { check: "system", cure: crate::model::Rung::Replace, since: Some(since) }),
                event: None,
            }),
            Flaw::RebootScheduled(at) => Some(InstanceStatus {
                impaired: None,
                event: Some(ScheduledEvent { code: "instance-reboot".into(), not_before: Some(at) }),
            }),
            Flaw::Retiring(at) => Some(InstanceStatus {
                impaired: None,
                event: Some(ScheduledEvent { code: "instance-retirement".into(), not_before: Some(at) }),
            }),
            _ => None,
        }
    }
}
