mod cli;
mod config;
mod daemon;
mod ec2;
mod gpu;
mod model;
mod parallelcluster;
mod policy;
mod report;
mod sim;
mod slurm;
mod store;

fn main() -> std::process::ExitCode {
    cli::main()
}
