#![allow(dead_code)]

mod cli;
mod config;
mod ec2;
mod model;
mod slurm;

fn main() -> std::process::ExitCode {
    cli::main()
}
