//! `resume`: Slurm's ResumeProgram.

use std::{collections::BTreeSet, env, fs, path::Path};

use anyhow::{Context, anyhow, ensure};

use super::{
    Answer,
    ask::{PATIENCE, Ticket},
};
use crate::{
    config::Config,
    model::{
        action::Change,
        hostlist,
        names::NodeName,
        node::OUR_REASON,
        ports::Slurm,
        request::{JobNodes, Request},
    },
    slurm::{Scontrol, resume_file},
};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes, such as gpu-[1-4]
    hostlist: String,
}

impl Args {
    /// Those of the nodes that are in a pool.
    pub fn managed(&self, config: &Config) -> anyhow::Result<Vec<NodeName>> {
        let members: BTreeSet<_> = config.members().map(|(name, _)| name).collect();
        let (managed, others): (Vec<_>, Vec<_>) =
            hostlist::expand(&self.hostlist)?.into_iter().partition(|name| members.contains(name));
        let problem = || format!("no pool in the config has {}", hostlist::fold(&others));
        ensure!(!managed.is_empty(), problem());
        if !others.is_empty() {
            eprintln!("nodewarden: {}; going on with the rest", problem());
        }
        Ok(managed)
    }
}

pub fn run(path: &Path, args: &Args) -> anyhow::Result<Answer> {
    let config = super::load(path)?;
    let nodes = args.managed(&config)?;
    let request = Request::Resume { jobs: jobs(&nodes), nodes: nodes.clone() };
    let problem = match Ticket::leave(&config.cluster.state_dir, &request).and_then(|left| left.taken_or_withdrawn()) {
        Ok(true) => return Ok(Answer::Yes),
        Ok(false) => anyhow!("no daemon took the request to launch it in {} s", PATIENCE.as_secs()),
        Err(error) => error,
    };
    down(&config, &nodes, &problem).with_context(|| format!("{problem:#}; nor can the nodes be set DOWN"))?;
    Err(problem.context(format!("set {} DOWN", hostlist::fold(&nodes))))
}

/// A launch without its job's all-or-nothing is better than no launch.
fn jobs(nodes: &[NodeName]) -> Vec<JobNodes> {
    let Some(path) = env::var_os("SLURM_RESUME_FILE").filter(|path| !path.is_empty()) else { return Vec::new() };
    let jobs = fs::read(path).map_err(Into::into).and_then(|json| resume_file::jobs(&json, nodes));
    jobs.unwrap_or_else(|error| {
        eprintln!("nodewarden: cannot read SLURM_RESUME_FILE ({error}), so a job may get only some of its instances");
        Vec::new()
    })
}

/// Slurm ignores our output and exit status. Left alone, it would keep the job waiting until ResumeTimeout.
#[tokio::main(flavor = "current_thread")]
async fn down(config: &Config, nodes: &[NodeName], problem: &anyhow::Error) -> anyhow::Result<()> {
    let reason = format!("(Code:NoDaemon){OUR_REASON}{problem:#}");
    Ok(Scontrol::new(&config.slurm).update(nodes, &Change::Down(reason.into())).await?)
}
