//! The lab itself, without the daemon: if this fails, suspect the machine.

use crate::harness::{Boot, Lab};

on_slurm!(machines_boot_run_jobs_and_die, all, "SlurmdTimeout=6");
fn machines_boot_run_jobs_and_die(lab: &Lab) {
    lab.machines.boot("gpu-dy-g5-2", Boot::TooFewGpus);
    let instances = lab.launch("gpu-dy-g5-[1-2]");
    lab.wait_in_service("gpu-dy-g5-1");
    lab.wait_state("gpu-dy-g5-2", "INVALID_REG");

    let job = lab.slurm.submit("-p gpu -w gpu-dy-g5-1 --gres gpu:2", "true");
    lab.wait_job(&job, "COMPLETED");

    lab.ec2.kill(&instances[0]);
    lab.wait_state("gpu-dy-g5-1", "NOT_RESPONDING");
}
