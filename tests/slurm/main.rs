//! The built binary against real slurmctld and slurmd, and the real SDK against the EC2 stub.
//! docs/testing.md says how to run these tests and how to add one.

#[macro_use]
mod harness;

mod alerting;
mod commands;
mod packages;
mod setup;
mod smoke;
