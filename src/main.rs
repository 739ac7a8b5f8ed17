#![allow(dead_code)]

mod cli;
mod config;
mod model;
mod slurm;

fn main() -> std::process::ExitCode {
    cli::main()
}
