//! The test's side of Slurm. It reads `sinfo`, so that it shares no parsing mistake with the daemon.

use std::{fs::File, io::Write, process::Command};

use super::{Finished, LAB, run};

#[derive(Clone, Copy)]
pub struct Slurm;

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub addr: String,
    /// The base state and the flags, in capitals.
    pub state: Vec<String>,
    pub reason: String,
}

impl Node {
    pub fn is(&self, state: &str) -> bool {
        self.state.iter().any(|own| own == state)
    }

    pub fn in_service(&self) -> bool {
        self.only(&["IDLE", "MIXED", "ALLOCATED", "COMPLETING", "CLOUD", "PLANNED"])
    }

    /// Powered down, with nothing that keeps the scheduler from using it.
    pub fn at_rest(&self) -> bool {
        self.is("POWERED_DOWN") && self.only(&["IDLE", "CLOUD", "POWERED_DOWN"])
    }

    fn only(&self, states: &[&str]) -> bool {
        self.state.iter().all(|own| states.contains(&own.as_str()))
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(4, '|').map(str::to_owned);
        Some(Self {
            name: fields.next()?,
            addr: fields.next()?,
            state: fields.next()?.split('+').map(str::to_uppercase).collect(),
            reason: fields.next()?,
        })
    }
}

const SINFO: [&str; 2] = ["-haN", "--Format=NodeList:|,NodeAddr:|,StateComplete:|,Reason:"];

impl Slurm {
    /// Slurm may look up the name of a node that has no address, to ping it or to end a job there. Debian alone patches
    /// Slurm to retry a failed look-up for 10 s, during which slurmctld answers nobody. So the names resolve,
    /// to an address where nothing listens.
    pub(super) fn undo_debians_dns_patch(self) {
        let lines: String = self.all_nodes().iter().map(|node| format!("127.0.0.9 {}\n", node.name)).collect();
        let mut hosts = File::options().append(true).open(format!("{LAB}/etc/hosts")).unwrap();
        hosts.write_all(lines.as_bytes()).unwrap();
    }

    /// One line a node; nothing while slurmctld is down.
    pub(super) fn table(self) -> String {
        Finished::from(Command::new("sinfo").args(SINFO).output().unwrap()).stdout
    }

    pub fn all_nodes(self) -> Vec<Node> {
        self.table().lines().filter_map(Node::parse).collect()
    }

    #[track_caller]
    pub fn nodes(self, hostlist: &str) -> Vec<Node> {
        let table = run("sinfo", &[SINFO[0], SINFO[1], "--nodes", hostlist]);
        let mut nodes: Vec<_> = table.lines().filter_map(Node::parse).collect();
        nodes.dedup_by(|a, b| a.name == b.name); // listed once for each partition
        assert!(!nodes.is_empty(), "Slurm has no {hostlist}");
        nodes
    }

    #[track_caller]
    pub fn node(self, name: &str) -> Node {
        self.nodes(name).remove(0)
    }

    /// `scontrol update nodename=HOSTLIST SETTING...`
    #[track_caller]
    pub fn update(self, hostlist: &str, settings: &[&str]) {
        run("scontrol", &[&["update", &format!("nodename={hostlist}")], settings].concat());
    }

    /// Submits a shell command with these `sbatch` options, and returns the job's id.
    #[track_caller]
    pub fn submit(self, options: &str, command: &str) -> String {
        let fixed = ["--parsable", "--output=/dev/null", "--chdir=/tmp", "--wrap", command];
        run("sbatch", &fixed.into_iter().chain(options.split_whitespace()).collect::<Vec<_>>())
    }

    /// A field of `scontrol show job`, such as `JobState`, `Restarts` or `NodeList`.
    #[track_caller]
    pub fn job(self, id: &str, field: &str) -> String {
        let record = run("scontrol", &["show", "job", id]);
        let value = record.split_whitespace().find_map(|word| word.strip_prefix(field)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {field} in {record}")).to_owned()
    }
}
