//! What belongs to no one node or pool.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{DiagnosticsMemory, Orphan, PoolMemory, RecoveryMemory, Untagged, first_time};
use crate::config::Config;
use crate::model::{Event, InstanceId, Kind, Now, Order, PoolName, REMINDER, Time, remind};

/// EC2 lists a terminated instance for about this long.
pub(super) const ENDED_FOR: TimeDelta = TimeDelta::hours(1);
/// EC2 honours a client token for a day.
const ORDER_LASTS: TimeDelta = TimeDelta::hours(12);
const FAILED_BOOT_LASTS: TimeDelta = TimeDelta::hours(12);
const BAD_GPU_LASTS: TimeDelta = TimeDelta::days(90);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterMemory {
    /// When this memory began. An instance from before then may have been in service.
    pub(super) began: Option<Time>,
    /// After the store was lost, admins get until then to set their holds again.
    cautious_until: Option<Time>,
    /// Launch calls whose outcome is not known yet.
    pub(super) orders: Vec<Order>,
    /// By token, since when an order is no longer repeated.
    pub(super) abandoned: BTreeMap<String, Time>,
    pub(super) orders_placed: u64,
    pools: BTreeMap<PoolName, PoolMemory>,
    pub(super) orphans: BTreeMap<InstanceId, Orphan>,
    /// Instances that a node had, and that we may not terminate since they lack a tag.
    pub(super) untagged: BTreeMap<InstanceId, Untagged>,
    /// Instances whose nodes have left the pools, so that it is no surprise if they are orphans.
    pub(super) left_over: BTreeSet<InstanceId>,
    /// Since when there are too many orphans to trust the listing.
    pub(super) orphan_breaker: Option<Time>,
    last_slow_release: Option<Time>,
    /// Instances known to be gone, which EC2 may go on listing as running for a while.
    pub(super) ended: BTreeMap<InstanceId, Time>,
    /// Instances whose bootstrap failure has been told. Their node may lose them and find them again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    failed_boots: BTreeMap<InstanceId, Time>,
    /// By GPU UUID.
    bad_gpus: BTreeMap<String, BadGpu>,
    stop: Option<FleetStop>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) pauses: Vec<super::Pause>,
    #[serde(skip_serializing_if = "RecoveryMemory::is_blank")]
    pub recovery: RecoveryMemory,
    #[serde(skip_serializing_if = "DiagnosticsMemory::is_blank")]
    pub diagnostics: DiagnosticsMemory,
    /// When each lasting problem was last reported.
    #[serde(skip)]
    reminders: BTreeMap<(Kind, String), Time>,
    /// This run of the daemon has judged a snapshot.
    #[serde(skip)]
    has_looked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadGpu {
    pub faults: u32,
    pub last: Time,
    pub instance: InstanceId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetStop {
    pub who: String,
    pub since: Time,
    pub force: bool,
}

impl ClusterMemory {
    readers! {
        began: Option<Time> = clone;
        cautious_until: Option<Time> = clone;
        orders: &[Order] = as_slice;
        pools: &BTreeMap<PoolName, PoolMemory> = borrow;
        orphans: &BTreeMap<InstanceId, Orphan> = borrow;
        last_slow_release: Option<Time> = clone;
        bad_gpus: &BTreeMap<String, BadGpu> = borrow;
        stop: Option<&FleetStop> = as_ref;
        untagged: &BTreeMap<InstanceId, Untagged> = borrow;
        left_over: &BTreeSet<InstanceId> = borrow;
        abandoned: &BTreeMap<String, Time> = borrow;
    }

    pub fn pool_mut(&mut self, name: &PoolName) -> &mut PoolMemory {
        self.pools.entry(name.clone()).or_default()
    }

    pub fn has_ended(&self, id: &InstanceId) -> bool {
        self.ended.contains_key(id)
    }

    /// Gives every pool an entry, and drops what is no longer needed.
    pub fn pass_began(&mut self, config: &Config, now: Now) {
        self.began.get_or_insert(now.steady);
        self.cautious_until.take_if(|until| *until <= now.steady);
        self.follow_pools(config);
        self.orders.retain(|order| now.since(order.placed) < ORDER_LASTS);
        self.abandoned.retain(|token, _| self.orders.iter().any(|order| order.token == *token));
        self.ended.retain(|_, when| now.since(*when) < ENDED_FOR);
        self.failed_boots.retain(|_, when| now.since(*when) < FAILED_BOOT_LASTS);
        self.bad_gpus.retain(|_, gpu| now.since(gpu.last) < BAD_GPU_LASTS);
        self.reminders.retain(|_, said| now.since(*said) < REMINDER * 2);
    }

    /// A new name lifts no restraint.
    fn follow_pools(&mut self, config: &Config) {
        let gone: Vec<_> = self.pools.extract_if(.., |name, _| config.pool(name).is_none()).collect();
        for pool in &config.pools {
            let former = gone.iter().find(|(_, it)| it.is_of(pool));
            let inherited = || former.map(|(_, it)| it.renamed()).unwrap_or_default();
            self.pools.entry(pool.name.clone()).or_insert_with(inherited).seen_in_config(pool);
            let Some((old, _)) = former else { continue };
            let paused = self.pauses.iter_mut().filter_map(|pause| pause.pool.as_mut());
            let stopped = self.untagged.values_mut().filter_map(|untagged| untagged.stops.as_mut());
            paused.chain(stopped).filter(|name| *name == old).for_each(|name| name.clone_from(&pool.name));
        }
    }

    /// Says whether this is the first time since the daemon started.
    pub fn looked(&mut self) -> bool {
        first_time(&mut self.has_looked)
    }

    pub fn store_lost(&mut self, cautious_until: Time) {
        self.cautious_until = Some(cautious_until);
    }

    pub fn released_slowly(&mut self, now: Now) {
        self.last_slow_release = Some(now.steady);
    }

    pub fn instance_ended(&mut self, id: &InstanceId, now: Now) {
        self.ended.insert(id.clone(), now.steady);
    }

    /// Says whether that is news.
    pub fn boot_failed(&mut self, id: &InstanceId, now: Now) -> bool {
        self.failed_boots.insert(id.clone(), now.steady).is_none()
    }

    pub fn gpu_failed(&mut self, uuid: &str, weight: u32, instance: &InstanceId, now: Now) {
        let faults = weight + self.bad_gpus.get(uuid).map_or(0, |gpu| gpu.faults);
        self.bad_gpus.insert(uuid.to_owned(), BadGpu { faults, last: now.steady, instance: instance.clone() });
    }

    pub fn fleet_stopped(&mut self, stop: FleetStop) {
        self.stop = Some(stop);
    }

    pub(super) fn fleet_started(&mut self, now: Now) {
        self.stop = None;
        self.pools.values_mut().for_each(|pool| pool.fleet_started(now));
        self.untagged.values_mut().for_each(|untagged| untagged.stops = None);
    }

    /// `event`, unless the same has been said of `subject` lately.
    pub fn remind(&mut self, subject: &str, event: Event, now: Now) -> Option<Event> {
        remind(&mut self.reminders, (event.event, subject.to_owned()), now).then_some(event)
    }

    /// Says whether there was such a problem.
    pub fn problem_ended(&mut self, kind: Kind, subject: &str) -> bool {
        !self.reminders.is_empty() && self.reminders.remove(&(kind, subject.to_owned())).is_some()
    }
}
