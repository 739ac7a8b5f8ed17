//! slurm.conf as the running controller has it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::Scontrol;
use crate::model::{hostlist, names::NodeName, ports::SlurmError};

type Settings = BTreeMap<String, String>;

pub struct Setup {
    global: Settings,
    partitions: Vec<Partition>,
}

struct Partition {
    settings: Settings,
    nodes: BTreeSet<NodeName>,
}

impl Setup {
    pub async fn read(slurm: &Scontrol) -> Result<Self, SlurmError> {
        let config = slurm.read("scontrol", &["show", "config"]).await?;
        let partitions = slurm.read("scontrol", &["--all", "--oneliner", "show", "partitions"]).await?;
        Ok(Self::parse(&String::from_utf8_lossy(&config), &String::from_utf8_lossy(&partitions)))
    }

    fn parse(config: &str, partitions: &str) -> Self {
        let partitions = partitions.lines().map(|line| settings(line.split(' '))).map(|settings| Partition {
            nodes: settings.get("Nodes").map(|list| nodes(list)).unwrap_or_default(),
            settings,
        });
        Self { global: settings(config.lines()), partitions: partitions.collect() }
    }

    /// Empty if it is not set.
    pub fn get(&self, key: &str) -> &str {
        self.global.get(key).map_or("", String::as_str)
    }

    /// Whether a comma-separated setting has this option.
    pub fn has(&self, key: &str, option: &str) -> bool {
        self.get(key).split(',').any(|word| word.eq_ignore_ascii_case(option))
    }

    /// `ResumeTimeout` or another of the times that a partition can set. Of a node's partitions the largest counts.
    pub fn time_of(&self, key: &str, node: &NodeName) -> Option<TimeDelta> {
        let own = self.partitions_of(node).filter_map(|partition| seconds(partition.settings.get(key)?));
        own.max().or_else(|| seconds(self.get(key)))
    }

    /// Slurm runs its power-saving programs only if both are set, and a `SuspendTime` somewhere.
    pub fn saves_power(&self) -> bool {
        let mut all = self.partitions.iter().map(|partition| &partition.settings).chain([&self.global]);
        let programs = ["ResumeProgram", "SuspendProgram"].iter().all(|key| !self.get(key).is_empty());
        programs && all.any(|settings| settings.get("SuspendTime").is_some_and(|time| seconds(time).is_some()))
    }

    /// Tells whether Slurm leaves a node powered up when it is idle.
    pub fn stays_up(&self) -> impl Fn(&NodeName) -> bool {
        // `n[1-9]:4` keeps any four of the nine up, and so promises nothing of one node.
        let listed = self.get("SuspendExcNodes");
        let listed =
            nodes(listed.rsplit_once(':').map_or(listed, |(_, rest)| rest.split_once(',').unwrap_or_default().1));
        move |node| {
            let exempt = |partition: &Partition| {
                let setting = |key| partition.settings.get(key).map_or("?", String::as_str);
                self.has("SuspendExcParts", setting("PartitionName")) || setting("SuspendTime") == "INFINITE"
            };
            listed.contains(node) || self.partitions_of(node).any(exempt) || self.time_of("SuspendTime", node).is_none()
        }
    }

    fn partitions_of(&self, node: &NodeName) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(move |partition| partition.nodes.contains(node))
    }
}

/// The nodes with `State=CLOUD`.
pub async fn cloud_nodes(slurm: &Scontrol) -> Result<Vec<NodeName>, SlurmError> {
    let reply = slurm.read("scontrol", &["--all", "show", "nodes"]).await?;
    let text = format!("\n{}", String::from_utf8_lossy(&reply));
    let cloud = text.split("\nNodeName=").filter_map(|record| {
        let state = record.split_once("\n   State=")?.1.split_whitespace().next()?;
        state.split('+').any(|flag| flag == "CLOUD").then(|| record.split_whitespace().next()?.parse().ok())?
    });
    Ok(cloud.collect())
}

fn settings<'a>(pairs: impl Iterator<Item = &'a str>) -> Settings {
    let pairs = pairs.filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.trim(), value.trim()));
    pairs.filter(|(_, value)| *value != "(null)").map(|(key, value)| (key.into(), value.into())).collect()
}

fn nodes(list: &str) -> BTreeSet<NodeName> {
    hostlist::expand(list).unwrap_or_default().into_iter().collect()
}

/// Reads `600 sec` and `600`, but not `GLOBAL`, `NONE` or `INFINITE`.
fn seconds(text: &str) -> Option<TimeDelta> {
    text.trim_end_matches(" sec").parse::<u32>().ok().map(|seconds| TimeDelta::seconds(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_overrides_the_cluster() {
        let setup = Setup::parse(
            "ResumeTimeout  = 60 sec\nSuspendTime = 600 sec\nSuspendExcNodes = m[1-4]:2,n1\nSuspendExcParts = x,c",
            "PartitionName=a Nodes=n[1-2] ResumeTimeout=900 SuspendTime=GLOBAL\n\
             PartitionName=b Nodes=n[2-3] ResumeTimeout=GLOBAL SuspendTime=GLOBAL\n\
             PartitionName=c Nodes=n4\nPartitionName=d Nodes=n5 SuspendTime=INFINITE",
        );
        let nodes = hostlist::expand("n[1-5],m1").unwrap();
        let timeouts = nodes.iter().map(|node| setup.time_of("ResumeTimeout", node).unwrap().num_seconds());
        assert_eq!(timeouts.collect::<Vec<_>>(), [900, 900, 60, 60, 60, 60]);
        assert_eq!(nodes.iter().map(setup.stays_up()).collect::<Vec<_>>(), [true, false, false, true, true, false]);
    }
}
