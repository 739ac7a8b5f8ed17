#![allow(dead_code)]

mod cli;
mod config;
mod daemon;
mod ec2;
mod model;
mod report;
mod slurm;

fn main() -> std::process::ExitCode {
    cli::main()
}
