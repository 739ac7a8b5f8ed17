//! Pairs nodes with instances, and brings memory up to date with what is seen. It judges nothing.

mod holds;
mod identity;
mod launches;
mod orders;
pub mod orphans;

use hashbrown::{HashMap, HashSet};

use super::{
    case::{Case, Identity},
    view::{Gaps, Outputs, Pointers, View},
};
use crate::config::{Config, Pool};
use crate::memory::{Memory, NodeMemory, Phase};
use crate::model::{Instance, InstanceId, Kind, NodeName, Snapshot, Transit};

pub struct Tracked<'a> {
    /// The pools' nodes that Slurm lists.
    pub cases: Vec<Case<'a>>,
    pub absent: Vec<Absent<'a>>,
    pub orphans: Vec<&'a Instance>,
    pub view: View<'a>,
}

/// A pool's node that Slurm's reply lacks or garbles. Nothing is known of it, so nothing is done to it.
pub struct Absent<'a> {
    pub name: &'a NodeName,
    pub pool: &'a Pool,
    pub instance: Option<&'a InstanceId>,
    pub cause: Transit,
}

pub fn run<'a>(snapshot: &'a Snapshot, memory: &'a mut Memory, config: &'a Config, out: &mut Outputs) -> Tracked<'a> {
    let (now, pools) = (snapshot.now, HashMap::from_iter(config.members()));
    follow_config(memory, &pools, snapshot);
    memory.cluster.pass_began(config, now);
    orders::notice_an_old_copy(memory, snapshot, config, out);
    orders::settle(memory, snapshot, config, out);
    memory.share_refusals(now);
    let mut claimed = memory.nodes.values().filter_map(|node| Some(node.launch()?.instance.clone())).collect();

    let mut listed: HashMap<_, _> = snapshot.slurm.nodes.iter().map(|node| (&node.name, node)).collect();
    let unreadable: HashSet<_> = snapshot.slurm.unreadable.iter().collect();
    let (mut cases, mut absent, mut gaps) = (Vec::with_capacity(listed.len()), Vec::new(), Gaps::default());
    for (name, memory) in &mut memory.nodes {
        let Some(&pool) = pools.get(name) else { continue };
        match listed.remove(name) {
            Some(node) => cases.push(Case { node, pool, memory, identity: Identity::None, listed: None, now }),
            None => absent.extend(note_absent(name, pool, memory, unreadable.contains(name), &mut gaps)),
        }
    }
    let (cluster, outsiders) = (&mut memory.cluster, Vec::from_iter(listed.into_values()));
    let ordered = cluster.orders().iter().flat_map(|order| order.nodes.iter().cloned()).collect();
    let outsiders_point = Pointers::of(outsiders.iter().copied());
    let mut view = View { snapshot, config, cluster, now, outsiders, outsiders_point, ordered, gaps };
    for Absent { name, pool, instance, cause } in &absent {
        let event = view.event(Kind::NodeUnreadable, format!("{name} is left alone: {cause}"));
        out.events.extend(view.cluster.remind(
            name.as_str(),
            event.node(name).pool(&pool.name).instance(*instance),
            now,
        ));
    }

    identity::run(&mut cases, &mut claimed, &view);
    launches::run(&mut cases, &mut view, out);
    holds::choose_trials(&cases, &mut view);
    orphans::follow_untagged(&cases, &mut view, out);
    let orphans = orphans::find(&mut cases, &claimed, &mut view);
    Tracked { cases, absent, orphans, view }
}

/// Gives every pool node an entry. One that has left the pools keeps its own, and its instance, while it is held.
fn follow_config(memory: &mut Memory, pools: &HashMap<&NodeName, &Pool>, snapshot: &Snapshot) {
    let is_drained = |name: &NodeName| snapshot.slurm.nodes.iter().any(|node| node.name == *name && node.is_drained());
    let (mut members, mut left_over) = (0, Vec::new());
    memory.nodes.retain(|name, node| {
        let is_member = pools.contains_key(name);
        members += usize::from(is_member);
        let stays = is_member
            || node.hold().is_some_and(|hold| hold.until > snapshot.now.steady)
            || node.drain().is_some() && is_drained(name);
        left_over.extend(node.launch().filter(|_| !stays).map(|launch| launch.instance.clone()));
        stays
    });
    memory.cluster.nodes_left(left_over);
    if members != pools.len() {
        // Added one by one, they would leave a third of the tree empty.
        let new = pools.keys().filter(|name| !memory.nodes.contains_key(**name));
        let mut new = new.map(|name| ((*name).clone(), Default::default())).collect();
        memory.nodes.append(&mut new);
    }
}

/// Returns those that a person should look at.
fn note_absent<'a>(
    name: &'a NodeName,
    pool: &'a Pool,
    memory: &'a NodeMemory,
    garbled: bool,
    gaps: &mut Gaps<'a>,
) -> Option<Absent<'a>> {
    let instance = memory.launch().map(|launch| &launch.instance);
    let in_use = memory.launch().is_some_and(|launch| launch.phase != Phase::Booting);
    if memory.repair().is_some() || in_use && !garbled {
        gaps.unseen.push(&pool.name);
    } else if in_use {
        gaps.garbled.insert(&pool.name);
    }
    gaps.places_taken.extend(memory.takes_a_place().then_some(&pool.name));
    gaps.missing |= instance.is_none() && !garbled;
    gaps.unreadable |= instance.is_none() && garbled;
    let cause = if garbled { Transit::Garbled } else { Transit::NotInSlurm };
    (garbled || instance.is_some()).then_some(Absent { name, pool, instance, cause })
}
