//! What the tokens of EC2's instances tell of our launch calls.

use crate::config::Config;
use crate::memory::Memory;
use crate::model::{Event, Instance, Kind, LaunchSpec, Launched, Order, Snapshot};
use crate::policy::Outputs;

/// Up to this many tries, a repeat is likely to bring EC2's own answer.
const PATIENT_FOR: u32 = 3;

/// Calls that EC2 never answers are settled by what it lists under their token.
pub fn settle(memory: &mut Memory, snapshot: &Snapshot, config: &Config, out: &mut Outputs) {
    let now = snapshot.now;
    for order in memory.cluster.orders().to_vec() {
        let pool = config.pool(&order.pool).filter(|pool| pool.stopped.is_none() && memory.cluster.stop().is_none());
        // Under a rollout the version is not the config's.
        let is_rolled = memory.cluster.pools().get(&order.pool).is_some_and(|pool| pool.rollout.is_some());
        let fits = |spec: &LaunchSpec| {
            LaunchSpec { version: if is_rolled { &order.spec } else { spec }.version.clone(), ..spec.clone() }
                == order.spec
        };
        let is_wanted = pool.and_then(|pool| pool.launch.as_ref()).is_some_and(fits)
            && order.tags == config.cluster.tags
            && !memory.cluster.abandoned().contains_key(&order.token);
        if is_wanted && order.attempts < PATIENT_FOR {
            continue;
        }
        out.lookups.all = true;
        // An instance that EC2 lists later still is an orphan. If it lists some, the rest are likely to follow.
        let (found, longest) = (listed(&order, snapshot), config.timeouts.missing_instance);
        let wait = if found.is_empty() { config.long_pause().min(longest) } else { longest };
        let is_over = !is_wanted && now.since(memory.cluster.order_abandoned(&order.token, now)) >= wait;
        if found.len() >= order.nodes.len() || is_over && snapshot.looked_up.all {
            memory.cluster.order_settled(&order.token);
            out.events.extend(memory.order_filled(&order, found, config, now));
        }
    }
}

/// A launch of ours that this memory never placed shows that the whole state folder was restored.
pub fn notice_an_old_copy(memory: &mut Memory, snapshot: &Snapshot, config: &Config, out: &mut Outputs) {
    let now = snapshot.now;
    if !memory.cluster.tokens_seen(snapshot.cloud.instances.values().filter_map(|it| it.token.as_deref())) {
        return;
    }
    if memory.cluster.cautious_until().is_none() {
        memory.cluster.store_lost(now.steady + config.safety.canary_after);
        let message = "the store is an older copy, since it lacks a launch of ours: set holds again";
        out.tell(Event::new(now.wall, Kind::StoreLost, message));
        // A stopped fleet launches nothing, so the copy's stop has ended since.
        if memory.cluster.stop().is_some() {
            memory.fleet_started(now);
        }
    }
}

/// In the order of their ids, as a reply has them.
fn listed(order: &Order, snapshot: &Snapshot) -> Vec<Launched> {
    let instances = snapshot.cloud.instances.values().filter(|it| it.token.as_deref() == Some(&order.token));
    let launched =
        |it: &Instance| Launched { id: it.id.clone(), address: it.addresses.first().copied(), image: it.image.clone() };
    instances.map(launched).collect()
}
