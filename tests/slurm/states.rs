//! Real Slurm follows states.txt, as the simulator's model of it does.

use std::{collections::BTreeSet, process::Command, thread, time::Duration};

use crate::harness::{Lab, run};

on_slurm!(real_slurm_follows_the_script, all, "SlurmdTimeout=30", "ResumeTimeout=30", "SuspendTimeout=10");
fn real_slurm_follows_the_script(lab: &Lab) {
    thread::scope(|scope| {
        for (number, paragraph) in include_str!("states.txt").split("\nnode ").skip(1).enumerate() {
            scope.spawn(move || follow(lab, paragraph, &format!("127.0.9.{}", number + 1)));
        }
    });
}

fn follow(lab: &Lab, paragraph: &str, address: &str) {
    let mut lines = paragraph.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let node = lines.next().unwrap();
    for line in lines {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("=", expected) => {
                let (state, reason) = expected.split_once(' ').unwrap_or((expected, ""));
                lab.wait(&format!("{node} to be {expected}"), || is(lab, node, state, reason));
            }
            (boot @ ("boot" | "boot-short"), _) => {
                lab.slurm.update(node, &[&format!("nodeaddr={address}")]);
                let started = || {
                    run("scontrol", &["show", "node", node])
                        .split("SlurmdStartTime=")
                        .nth(1)
                        .unwrap()
                        .lines()
                        .next()
                        .unwrap()
                        .to_owned()
                };
                let before = started();
                // Slurm tells boots apart, and orders them after its own commands, by whole seconds.
                thread::sleep(Duration::from_secs(2));
                run(
                    "env",
                    &[if boot == "boot" { "LAB_GPUS=2" } else { "LAB_GPUS=1" }, "lab-node", "boot", node, address],
                );
                lab.wait(&format!("{node} to register"), || started() != before);
            }
            ("kill", _) => drop(run("lab-node", &["kill", node])),
            ("reboot", _) => drop(run("scontrol", &["reboot", node])),
            ("refused", state) => {
                let reply = Command::new("scontrol")
                    .args(["update", &format!("nodename={node}"), &format!("state={state}")])
                    .output()
                    .unwrap();
                assert!(!reply.status.success(), "{node} took state={state}");
            }
            // 24.11 would keep a Reason given with it.
            ("power_up", _) => lab.slurm.update(node, &["state=power_up"]),
            (state, _) => lab.slurm.update(node, &[&format!("state={state}"), "reason=script"]),
        }
    }
}

fn is(lab: &Lab, name: &str, state: &str, reason: &str) -> bool {
    let node = lab.slurm.node(name);
    // Versions differ on whether a node with no power responds.
    let matters = |flag: &&str| *flag != "CLOUD" && !(*flag == "NOT_RESPONDING" && node.is("POWERED_DOWN"));
    node.state.iter().map(String::as_str).filter(matters).collect::<BTreeSet<_>>() == state.split('+').collect()
        && node.reason.contains(reason)
}
