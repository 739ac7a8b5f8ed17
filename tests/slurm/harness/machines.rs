//! Plays the machines: boots a slurmd for an instance once a node points at it, and kills it when the instance ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::ec2::{Ec2, Instance};
use super::slurm::Slurm;
use super::{LAB, now, read, run};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Boot {
    #[default]
    Normal,
    /// No slurmd starts, until the node is told to boot in another way.
    Never,
    /// slurmd finds one of the two GPUs.
    TooFewGpus,
}

pub struct Machines {
    state: Arc<Mutex<State>>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    ways: BTreeMap<String, Boot>,
    next_way: BTreeMap<String, Boot>,
    /// The ways that `next_way` gave to instances.
    instance_ways: BTreeMap<String, Boot>,
    gives_ids: bool,
    /// By node name.
    booted: BTreeMap<String, Instance>,
}

impl Machines {
    pub(super) fn start(ec2: Ec2) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let thread = thread::spawn(move || {
            loop {
                shared.lock().unwrap().follow(ec2.instances());
                thread::sleep(Duration::from_millis(400));
            }
        });
        Self { state, thread }
    }

    /// How these nodes boot from now on.
    pub fn boot(&self, hostlist: &str, way: Boot) {
        let ways = Slurm.nodes(hostlist).into_iter().map(|node| (node.name, way));
        self.state.lock().unwrap().ways.extend(ways);
    }

    /// How the node's next instance boots; those after it boot as before.
    pub fn boot_once(&self, node: &str, way: Boot) {
        self.state.lock().unwrap().next_way.insert(node.to_owned(), way);
    }

    /// From now on each slurmd starts with `--instance-id`, which 22.05 lacks.
    pub fn give_instance_ids(&self) {
        self.state.lock().unwrap().gives_ids = true;
    }

    /// The instance on which the node's slurmd runs.
    pub fn instance_of(&self, node: &str) -> Option<String> {
        Some(self.state.lock().unwrap().booted.get(node)?.id.clone())
    }

    /// Freezes the nodes' slurmd, as a network fault or a hung kernel would silence it.
    pub fn hang(&self, hostlist: &str) {
        signal(hostlist, Signal::SIGSTOP);
    }

    pub fn wake(&self, hostlist: &str) {
        signal(hostlist, Signal::SIGCONT);
    }

    /// Kills the node's slurmd and jobs. The instance goes on running, and boots again in the node's way.
    pub fn crash(&self, node: &str) {
        self.state.lock().unwrap().kill(node);
    }

    #[track_caller]
    pub(super) fn assert_alive(&self) {
        assert!(!self.thread.is_finished(), "the machines' thread failed");
    }
}

fn signal(hostlist: &str, signal: Signal) {
    for node in Slurm.nodes(hostlist) {
        let group = read(&format!("{LAB}/nodes/{}/pid", node.name));
        killpg(Pid::from_raw(group.trim().parse().unwrap()), signal).unwrap();
    }
}

impl State {
    fn follow(&mut self, mut instances: Vec<Instance>) {
        instances.retain(|instance| instance.state == "running");
        let running: BTreeSet<_> = instances.iter().map(|instance| &instance.id).collect();
        let ended = self.booted.iter().filter(|(_, instance)| !running.contains(&instance.id));
        for node in ended.map(|(node, _)| node.clone()).collect::<Vec<_>>() {
            self.kill(&node);
        }
        instances.retain(|instance| !self.booted.values().any(|booted| booted.id == instance.id));
        // Slurm tells a slurmd from its predecessor by whole seconds.
        instances.retain(|instance| instance.launched < now().floor());
        if instances.is_empty() {
            return; // spares a call to Slurm
        }
        for node in Slurm.all_nodes() {
            if let Some(at) = instances.iter().position(|instance| instance.ip == node.addr) {
                self.boot(node.name, instances.swap_remove(at));
            }
        }
    }

    fn boot(&mut self, node: String, instance: Instance) {
        if let Some(way) = self.next_way.remove(&node) {
            self.instance_ways.insert(instance.id.clone(), way);
        }
        let way = self.instance_ways.get(&instance.id).or(self.ways.get(&node));
        let way = way.copied().unwrap_or_default();
        if way == Boot::Never || self.booted.contains_key(&node) {
            return;
        }
        let gpus = if way == Boot::TooFewGpus { "LAB_GPUS=1" } else { "LAB_GPUS=2" };
        let id: &[&str] = if self.gives_ids { &["--instance-id", &instance.id] } else { &[] };
        run("env", &[&[gpus, "lab-node", "boot", &node, &instance.ip], id].concat());
        self.booted.insert(node, instance);
    }

    fn kill(&mut self, node: &str) {
        run("lab-node", &["kill", node]);
        self.booted.remove(node);
    }
}
