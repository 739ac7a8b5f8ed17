//! One node of a pool: what Slurm says of it, what we remember, and which instance it has.

use std::{net::IpAddr, sync::Arc};

use chrono::{SubsecRound, TimeDelta};

use crate::config::Pool;
use crate::memory::{Launch, NodeMemory, Phase};
use crate::model::{
    Event, Fault, Flags, Instance, InstanceId, InstanceState, Kind, Node, Now, ScheduledEvent, Time, predates,
};

/// How far the clocks of EC2, the head node and a compute node may differ.
pub const SKEW: TimeDelta = TimeDelta::seconds(60);

/// For this long after a launch, what Slurm hears may come from the instance being terminated.
pub const SHUTDOWN_WINDOW: TimeDelta = TimeDelta::seconds(10);

/// EC2 may go on listing an event for this long after the reboot that has cleared it.
const LISTING_LAGS: TimeDelta = TimeDelta::hours(1);

/// Destroy only on `Known`, and launch only on `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Known(InstanceState),
    None,
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Unlisted,
    /// Alive, but without our tags.
    Untagged,
    /// Slurm has heard from it, but names no address or id by which to tell its instance.
    NoAddress,
}

/// Where a node's launch stands. It is derived in `Case::stage`, and never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    NoInstance,
    /// Slurm is done with its instance.
    Off,
    /// Its instance has ended or stopped unasked.
    Dead,
    Booting,
    /// It has been in service.
    Serving,
}

pub struct Case<'a> {
    pub node: &'a Node,
    pub pool: &'a Pool,
    pub memory: &'a mut NodeMemory,
    pub identity: Identity,
    /// What EC2 lists for its launch.
    pub listed: Option<&'a Instance>,
    pub now: Now,
}

impl<'a> Case<'a> {
    pub fn launch(&self) -> Option<&Launch> {
        self.memory.launch()
    }

    pub fn launch_is(&self, test: impl FnOnce(&Launch) -> bool) -> bool {
        self.launch().is_some_and(test)
    }

    pub fn is_in(&self, phase: Phase) -> bool {
        self.launch_is(|launch| launch.phase == phase)
    }

    pub fn id(&self) -> Option<&InstanceId> {
        self.launch().map(|launch| &launch.instance)
    }

    /// Its instance, if there is one to terminate.
    pub fn instance(&self) -> Option<&'a Instance> {
        self.listed.filter(|_| matches!(self.identity, Identity::Known(_)) && !self.is_terminated())
    }

    pub fn is_running(&self) -> bool {
        self.identity == Identity::Known(InstanceState::Running)
    }

    pub fn is_terminated(&self) -> bool {
        self.identity == Identity::Known(InstanceState::Terminated)
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.identity, Identity::Known(_)) && !self.is_running()
    }

    pub fn is_unlisted(&self) -> bool {
        self.identity == Identity::Unknown(Doubt::Unlisted)
    }

    pub fn may_be_running(&self) -> bool {
        self.is_running() || self.is_unlisted()
    }

    pub fn stage(&self) -> Stage {
        let (node, booting) = (self.node, self.is_in(Phase::Booting));
        let cycled =
            node.has(Flags::POWERING_UP) && !booting || node.has(Flags::POWERED_DOWN) && !(booting && node.is_down());
        match self.identity {
            Identity::None | Identity::Unknown(Doubt::NoAddress) => Stage::NoInstance,
            Identity::Unknown(Doubt::Untagged) => Stage::Off,
            _ if node.has(Flags::POWERING_DOWN) || self.is_dead() && cycled => Stage::Off,
            _ if self.is_dead() => Stage::Dead,
            _ if booting => Stage::Booting,
            _ => Stage::Serving,
        }
    }

    /// Whether nothing but an address says which instance it has, and no slurmd has borne that out.
    pub fn is_guess(&self) -> bool {
        self.node.address.is_some() && self.launch().is_none_or(|it| !it.launched_by_us && it.phase == Phase::Booting)
    }

    /// Whether `limit` has gone by since `mark`, if there is one.
    pub fn outlasted(&self, mark: Option<Time>, limit: TimeDelta) -> bool {
        mark.is_some_and(|mark| self.now.since(mark) >= limit)
    }

    /// Whether our last reboot may have ended `event`, though EC2 still lists it.
    pub fn may_have_cleared(&self, event: &ScheduledEvent) -> bool {
        let rebooted = Fault::Scheduled(event.clone()).kind().and_then(|kind| self.launch()?.rebooted_for.get(kind));
        event.ends_with_a_reboot() && rebooted.is_some_and(|time| self.now.since(*time) < LISTING_LAGS)
    }

    /// Whether it takes, or should take, an instance's place in the cluster.
    pub fn is_powered(&self) -> bool {
        self.launch().is_some() || !self.node.is_off()
    }

    /// Slurm has powered it down, or thinks so, and we did not see POWERING_DOWN.
    pub fn is_power_cycled(&self) -> bool {
        let given_up = self.node.address.is_none() || self.launch_is(|launch| launch.suspended);
        self.node.has(Flags::POWERED_DOWN) || self.node.has(Flags::POWERING_UP) && given_up
    }

    /// Whether the slurmd that Slurm last heard from is this launch's, and not its predecessor's.
    pub fn has_registered(&self) -> bool {
        let (Some(launch), Some(start)) = (self.launch(), self.node.slurmd_start) else { return false };
        !self.node.is_off()
            && !self.node.has(Flags::POWERING_UP)
            && launch.slurmd_start != Some(start)
            && self.instance().is_some_and(|instance| {
                let after = start - instance.launched.trunc_subsecs(0);
                let is_old_boot = self.node.boot_time.is_some_and(|boot| instance.launched - boot > SKEW);
                after >= SHUTDOWN_WINDOW || after >= TimeDelta::zero() && self.node.answers() && !is_old_boot
            })
    }

    /// Whether its Reason was surely written before `time`.
    pub fn reason_predates(&self, time: Option<Time>) -> bool {
        time.zip(self.node.reason_time()).is_some_and(|(time, made)| predates(made, time))
    }

    /// Whether the instance that this launch replaces may have written its Reason while it shut down.
    pub fn reason_is_predecessors(&self) -> bool {
        let Some((launch, made)) = self.launch().zip(self.node.reason_time()) else { return false };
        let since_its_boot = self.has_registered()
            && self.instance().is_some_and(|instance| made > instance.launched)
            && !self.reason_predates(self.node.boot_time);
        self.pool.is_static()
            && launch.phase == Phase::Booting
            && self.now.mark(made) < launch.began + SHUTDOWN_WINDOW
            && !since_its_boot
    }

    /// The node's address, if an instance that we have not met yet may have it.
    pub fn doubtful_address(&self) -> Option<IpAddr> {
        let address = self.node.address?;
        let doubtful = match self.listed.filter(|_| self.is_running()) {
            Some(instance) => !instance.addresses.contains(&address) && self.launch_is(|launch| launch.bound.is_some()),
            // Another launcher may have gone through a whole power cycle while we could not look.
            None if self.is_terminated() => self.launch_is(|launch| !launch.terminating && !launch.launched_by_us),
            None => self.memory.unlisted_since().is_some(),
        };
        doubtful.then_some(address)
    }

    /// Why the repair under way began, which our own Reason has since hidden.
    pub fn cause_so_far(&self) -> Arc<str> {
        self.memory.repair().map_or("we have begun to take it down".into(), |repair| repair.cause.clone())
    }

    /// An event about this node and its launch.
    pub fn event(&self, kind: Kind, message: impl Into<String>) -> Event {
        Event::new(self.now.wall, kind, message).node(&self.node.name).pool(&self.pool.name).instance(self.id())
    }
}
