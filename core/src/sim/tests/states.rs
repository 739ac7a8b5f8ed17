//! The model of slurmctld follows the same script as real Slurm.

use chrono::TimeDelta;

use crate::{
    model::{Change, Now, Time},
    sim::{
        controller::{Controller, Record, Slurmd},
        world::Setup,
    },
};

struct Stage {
    slurm: Controller,
    slurmd: Option<Slurmd>,
    time: Time,
}

impl Stage {
    fn tick(&mut self) {
        self.time += TimeDelta::seconds(1);
        self.slurm.tick(Now::at(self.time), |_, _| self.slurmd);
    }

    fn update(&mut self, state: &str) -> Result<(), &'static str> {
        let change = match state {
            "down" => Change::Down("script".into()),
            "drain" => Change::Drain("script".into()),
            "power_down_force" => Change::PowerDown("script".into()),
            "power_up" => Change::PowerUp,
            "idle" => Change::Idle,
            "resume" => Change::Resume,
            other => panic!("unknown command {other}"),
        };
        self.slurm.records[0].update(&change, "root", Now::at(self.time))
    }

    fn reaches(&mut self, expected: &str) -> bool {
        let (state, reason) = expected.split_once(' ').unwrap_or((expected, ""));
        (0..1800).any(|_| {
            self.tick();
            let node = &self.slurm.records[0].node;
            node.state.to_string() == state && node.reason_text().contains(reason)
        })
    }
}

#[test]
fn the_model_follows_the_script() {
    for paragraph in include_str!("../../../../tests/slurm/states.txt").split("\nnode ").skip(1) {
        let mut lines = paragraph.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let (name, time) = (lines.next().unwrap(), Time::UNIX_EPOCH);
        let slurm =
            Controller::new(Setup::new(1, 1).slurm, vec![Record::new(name.parse().unwrap(), 2, false, time)], time);
        let mut stage = Stage { slurm, slurmd: None, time };
        for line in lines {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("=", expected) => assert!(stage.reaches(expected), "{name} never is {expected}"),
                (boot @ ("boot" | "boot-short"), _) => {
                    stage.tick();
                    let slurmd = Slurmd {
                        address: [10, 0, 0, 1].into(),
                        booted: stage.time,
                        started: stage.time,
                        has_all_gpus: boot == "boot",
                    };
                    stage.slurm.records[0].register(*stage.slurmd.insert(slurmd), Now::at(stage.time));
                }
                ("kill", _) => stage.slurmd = None,
                ("reboot", _) => stage.slurm.records[0].request_reboot(),
                ("refused", state) => assert!(stage.update(state).is_err(), "{name} took state={state}"),
                (state, _) => stage.update(state).unwrap(),
            }
        }
    }
}
