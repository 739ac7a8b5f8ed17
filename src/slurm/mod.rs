//! Real Slurm, through its commands.

pub mod command;
pub mod gres;
pub mod jobs;
pub mod log;
mod node_sets;
pub mod parse;
mod record;
mod reservation;
pub mod resume_file;
pub mod saved;
mod setup;
mod test_jobs;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::OnceLock,
};

pub use self::command::CANNOT_RUN;
use self::{command::Reply, parse::NodeReader};
pub use self::{gres::Gres, setup::*};
use crate::{
    config::SlurmSettings,
    model::{
        Binding, Change, InstanceId, JobChange, JobId, Jobs, Listing, Node, NodeName, Reservations, Score, SlurmError,
        SlurmReservation, TestOrder, hostlist, printable,
    },
    pass::Slurm,
    policy::Permitted,
};

/// Linux allows one argument 128 KiB, and a name has at most 255 bytes.
const BATCH: usize = 500;
const MAX_REASON: usize = 500;
/// Earlier versions refuse `InstanceId=a,b`, or store all of it on every node.
const PAIRS_INSTANCE_IDS: [u32; 3] = [25, 11, 6];

#[derive(Clone)]
pub struct Scontrol {
    settings: SlurmSettings,
    version: OnceLock<Option<[u32; 3]>>,
    /// Whether `bind` sets `NodeHostName`. Not where instances take their node's name.
    pub names_hosts: bool,
}

impl Scontrol {
    pub fn new(settings: &SlurmSettings) -> Self {
        Self { settings: settings.clone(), version: OnceLock::new(), names_hosts: true }
    }

    /// The output of one of Slurm's commands.
    pub async fn read(&self, program: &str, args: &[&str]) -> Result<Vec<u8>, SlurmError> {
        answer(command::run(&self.settings, program, args).await?)
    }

    /// Runs an `scontrol` command that changes something.
    pub async fn change(&self, args: &[&str]) -> Result<(), SlurmError> {
        command::run(&self.settings, "scontrol", args).await?.checked().map(drop)
    }

    /// One node, or nothing if Slurm has none of that name.
    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        let reply = command::run(&self.settings, "scontrol", &["--all", "show", "node", name.as_str()]).await?;
        if reply.stdout.starts_with(format!("Node {name} not found").as_bytes()) {
            return Ok(None);
        }
        let listing = listing(NodeReader::default(), &reply.checked()?)?;
        if listing.unreadable.contains(name) {
            let cause = "look for a line break in its Comment, Extra or features";
            return Err(SlurmError::Unreachable(format!("Slurm's record of {name} is ambiguous; {cause}")));
        }
        Ok(listing.nodes.into_iter().find(|node| node.name == *name))
    }

    /// Of the client, which is never newer than its controller. Nothing if it cannot be read.
    pub async fn version(&self) -> Result<Option<[u32; 3]>, SlurmError> {
        if let Some(version) = self.version.get() {
            return Ok(*version);
        }
        let reply = self.read("scontrol", &["--version"]).await?;
        Ok(*self.version.get_or_init(|| parse::version(&String::from_utf8_lossy(&reply))))
    }

    pub async fn reservations(&self) -> Result<Reservations, SlurmError> {
        Ok(parse::reservations(&self.read("scontrol", &["--oneliner", "show", "reservations"]).await?))
    }

    /// Whether `bind` sets `InstanceId`.
    pub async fn takes_instance_ids(&self) -> Result<bool, SlurmError> {
        Ok(self.version().await? >= Some(PAIRS_INSTANCE_IDS))
    }

    /// With `nextstate=resume`, Slurm would also clear a drain that the node's health check sets as it boots.
    async fn request_reboot(&self, node: &NodeName) -> Result<(), SlurmError> {
        self.change(&["reboot", node.as_str()]).await
    }

    /// Runs one `scontrol` command for each batch. A refusal does not keep the later batches from their turn.
    async fn in_batches<T>(&self, items: &[T], args: impl Fn(&[T]) -> Vec<String>) -> Result<(), SlurmError> {
        let mut outcome = Ok(());
        for args in items.chunks(BATCH).map(args) {
            match self.change(&args.iter().map(String::as_str).collect::<Vec<_>>()).await {
                Err(error @ SlurmError::Unreachable(_)) => return Err(error),
                result => outcome = outcome.and(result),
            }
        }
        outcome
    }
}

impl Slurm for Scontrol {
    async fn nodes(&self) -> Result<Listing, SlurmError> {
        let mut reader = NodeReader::default();
        let consume = |text: &mut Vec<u8>, fresh| reader.consume(text, fresh);
        let reply = command::run_consuming(&self.settings, "scontrol", &["--all", "show", "nodes"], consume).await?;
        listing(reader, &answer(reply)?)
    }

    async fn inactive_partitions(&self) -> Result<Vec<String>, SlurmError> {
        // sinfo would load every node to answer this.
        Ok(parse::inactive_partitions(&self.read("scontrol", &["--all", "--oneliner", "show", "partitions"]).await?))
    }

    async fn jobs(&self, tasks: bool) -> Result<Jobs, SlurmError> {
        self.all_jobs(tasks).await
    }

    async fn update(&self, nodes: &[NodeName], change: &Change) -> Result<(), SlurmError> {
        self.in_batches(nodes, |batch| update_args(batch, change)).await
    }

    async fn bind(&self, bindings: &[Binding]) -> Result<(), SlurmError> {
        let with_ids = self.takes_instance_ids().await?;
        self.in_batches(bindings, |batch| bind_args(batch, self.names_hosts, with_ids)).await
    }

    async fn reboot(&self, node: &NodeName, _: &Permitted<InstanceId>) -> Result<(), SlurmError> {
        self.request_reboot(node).await
    }

    async fn requeue(&self, job: &Permitted<JobId>) -> Result<(), SlurmError> {
        // Without `Incomplete`, a job that has ended since we looked would run again.
        self.change(&["requeue", "Incomplete", &job.to_string()]).await
    }

    async fn amend(&self, job: JobId, change: &JobChange) -> Result<(), SlurmError> {
        self.change_job(job, change).await
    }

    async fn start_test(&self, order: &TestOrder) -> Result<(), SlurmError> {
        self.submit_test(order).await
    }

    async fn tests(&self, runs: &BTreeSet<u64>) -> BTreeMap<u64, Option<Score>> {
        if runs.is_empty() { BTreeMap::new() } else { self.test_scores(runs).await }
    }

    async fn reserved(&self) -> Result<Reservations, SlurmError> {
        self.reservations().await
    }

    async fn reserve(&self, wanted: &SlurmReservation) -> Result<(), SlurmError> {
        reservation::set(self, wanted).await
    }
}

/// A read that is refused is as good as unanswered.
fn answer(reply: Reply) -> Result<Vec<u8>, SlurmError> {
    reply.checked().map_err(|error| SlurmError::Unreachable(error.to_string()))
}

fn listing(reader: NodeReader, rest: &[u8]) -> Result<Listing, SlurmError> {
    let bad = |cause: &str| SlurmError::Unreachable(format!("cannot use the reply of scontrol show nodes: {cause}"));
    let listing = reader.finish(rest).map_err(|error| bad(&error.to_string()))?;
    if parse::is_whole(rest) { Ok(listing) } else { Err(bad("it is cut off")) }
}

fn update_args(nodes: &[NodeName], change: &Change) -> Vec<String> {
    let names = hostlist::fold(nodes);
    let because = |state: &str, text: &str| vec![format!("state={state}"), format!("reason={}", reason(text))];
    let settings = match change {
        Change::Drain(text) => because("drain", text),
        Change::Down(text) => because("down", text),
        Change::PowerDown(text) => because("power_down_force", text),
        Change::Explain(text) => vec![format!("reason={}", reason(text))],
        Change::PowerUp => vec!["state=power_up".into()],
        Change::Idle => vec!["state=idle".into()],
        Change::Resume => vec!["state=resume".into()],
        Change::Unbind => vec![format!("nodeaddr={names}"), format!("nodehostname={names}")],
    };
    [vec!["update".into(), format!("nodename={names}")], settings].concat()
}

/// Slurm pairs the lists in the order given, so none of them is folded.
fn bind_args(bindings: &[Binding], with_names: bool, with_ids: bool) -> Vec<String> {
    let list = |key: &str, of: fn(&Binding) -> String| {
        format!("{key}={}", bindings.iter().map(of).collect::<Vec<_>>().join(","))
    };
    let mut args = vec![
        "update".into(),
        list("nodename", |binding| binding.node.to_string()),
        list("nodeaddr", |binding| binding.address.to_string()),
    ];
    args.extend(with_names.then(|| list("nodehostname", host_name)));
    args.extend(with_ids.then(|| list("instanceid", |binding| binding.instance.to_string())));
    args
}

/// The name that EC2 gives the instance by default.
fn host_name(binding: &Binding) -> String {
    match binding.address {
        IpAddr::V4(address) => format!("ip-{address}").replace('.', "-"),
        IpAddr::V6(_) => binding.instance.to_string(),
    }
}

/// `text` as Slurm will keep it: it strips a quote from either end, and refuses an empty Reason.
pub fn reason(text: &str) -> String {
    match printable(text, MAX_REASON).trim_matches(['"', '\'', ' ']) {
        "" => "no reason given".to_owned(),
        text => text.to_owned(),
    }
}
