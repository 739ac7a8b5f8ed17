//! The daemon dies at the worst moment, or its disk fails it.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Daemon, Lab, STATIC_NODES, STATIC_POOL, run};

const NODE: &str = "gpu-st-g5-1";

on_slurm!(a_lost_reply_launches_once, [v22_05]);
fn a_lost_reply_launches_once(lab: &Lab) {
    let old = lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL]);

    // More than the SDK retries by itself.
    lab.ec2.fault(json!({"action": "RunInstances", "drop": true, "times": 4}));
    lab.ec2.kill(&old[0]);
    assert_one_launch(lab, &old[0]);
}

on_slurm!(killed_after_ec2_launched, [v24_11]);
fn killed_after_ec2_launched(lab: &Lab) {
    kill_during_a_launch(lab, json!({"action": "RunInstances", "stall": 600}));
}

on_slurm!(killed_before_ec2_launched, [v26_05]);
fn killed_before_ec2_launched(lab: &Lab) {
    kill_during_a_launch(lab, json!({"action": "RunInstances", "stall": 600, "error": "InternalError"}));
}

on_slurm!(killed_while_ec2_is_slow_to_launch, [v22_05]);
fn killed_while_ec2_is_slow_to_launch(lab: &Lab) {
    // The dead daemon's request takes effect after the new one has looked and seen nothing.
    kill_during_a_launch(lab, json!({"action": "RunInstances", "delay": 4}));
}

fn kill_during_a_launch(lab: &Lab, fault: serde_json::Value) {
    let old = lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL]);
    lab.ec2.fault(fault);
    lab.ec2.kill(&old[0]);
    lab.wait("the launch is under way", || !lab.ec2.calls("RunInstances").is_empty());

    lab.daemon.stop(Signal::SIGKILL);
    lab.start(&[STATIC_POOL]);
    assert_one_launch(lab, &old[0]);
}

#[track_caller]
fn assert_one_launch(lab: &Lab, old: &str) {
    let new = lab.wait_replaced(NODE, old);
    lab.wait_cycles(5);
    assert_eq!(lab.ec2.launched(), [new]);
    lab.assert_terminated(&[]);
}

on_slurm!(with_a_full_disk_nothing_is_destroyed, [v26_05]);
fn with_a_full_disk_nothing_is_destroyed(lab: &Lab) {
    run("mount", &["-t", "tmpfs", "-o", "size=8m", "state", Daemon::STATE_DIR]);
    let old = lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL]);

    let filler = format!("{}/filler", Daemon::STATE_DIR);
    fs::write(&filler, vec![0; 8 << 20]).expect_err("the disk has room left");
    lab.slurm.update(NODE, &["state=down", "reason=Bad memory module"]);
    lab.wait_log(&["disk is full"]);
    lab.wait_cycles(5);
    lab.assert_terminated(&[]);
    assert_eq!(lab.ec2.launched(), [""; 0]);

    fs::remove_file(filler).unwrap();
    lab.wait_replaced(NODE, &old[0]);
    lab.assert_terminated(&old[..1]);
}

on_slurm!(a_corrupt_store_is_set_aside, [v24_11]);
fn a_corrupt_store_is_set_aside(lab: &Lab) {
    let old = lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL]);
    lab.daemon.stop(Signal::SIGTERM);
    let garbage = b"not a database ".repeat(1000);
    fs::write(state_file(b"SQLite format 3").expect("no store"), &garbage).unwrap();

    lab.start(&[STATIC_POOL]);
    let kept = state_file(&garbage).expect("the corrupt store is gone");
    lab.wait_log(&[kept.to_str().unwrap()]);
    lab.wait_cycles(3);

    lab.ec2.kill(&old[0]);
    assert_one_launch(lab, &old[0]);
}

fn state_file(start: &[u8]) -> Option<PathBuf> {
    let mut paths = fs::read_dir(Daemon::STATE_DIR).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.is_file() && fs::read(path).unwrap().starts_with(start))
}
