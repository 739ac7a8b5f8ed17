#![allow(dead_code)]

mod cli;
mod config;
mod model;

fn main() -> std::process::ExitCode {
    cli::main()
}
