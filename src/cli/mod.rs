//! The commands, one a file.

mod check_config;
mod doctor;
mod init;
mod manual;
mod output;
mod run;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand, ValueEnum};

/// Keeps the GPU nodes of a Slurm cluster on EC2 in service.
#[derive(Parser)]
#[command(name = "nodewarden", version)]
struct Cli {
    /// The config file [default: /etc/nodewarden/nodewarden.toml]
    #[arg(long, global = true, value_name = "FILE", env = "NODEWARDEN_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the cluster, and repair broken nodes
    Run(run::Args),
    /// Validate the config file, and show what it means
    CheckConfig(check_config::Args),
    /// Draft a config file from the running Slurm
    Init(init::Args),
    /// Check Slurm, AWS and this host, with a remedy for each finding
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    #[command(hide = true)]
    ManPages { dir: PathBuf },
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
}

/// How a command that could be carried out ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
}

pub fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Err(error) => {
            eprintln!("nodewarden: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn dispatch(cli: Cli) -> anyhow::Result<Answer> {
    let path = cli.config.as_deref().unwrap_or(crate::config::DEFAULT_PATH.as_ref());
    match cli.command {
        Command::Run(args) => run::run(path, &args),
        Command::CheckConfig(args) => check_config::run(path, &args),
        Command::Init(args) => init::run(path, &args),
        Command::Doctor(args) => doctor::run(path, &args),
        Command::Completions { shell } => manual::completions(shell),
        Command::ManPages { dir } => manual::man_pages(&dir),
    }
}
