//! `suspend`: Slurm's SuspendProgram.

use std::path::Path;

use anyhow::ensure;

use super::{
    Answer,
    ask::{PATIENCE, Ticket},
    resume::Args,
};
use crate::model::request::Request;

pub fn run(path: &Path, args: &Args) -> anyhow::Result<Answer> {
    let config = super::load(path)?;
    let request = Request::Suspend { nodes: args.managed(&config)? };
    // Not withdrawn: the instances are billed until a daemon ends them.
    let taken = Ticket::leave(&config.cluster.state_dir, &request)?.is_taken()?;
    ensure!(taken, "no daemon took the request in {} s; it waits for the next one to start", PATIENCE.as_secs());
    Ok(Answer::Yes)
}
