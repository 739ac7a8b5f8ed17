//! The head node: its files, and the program that supervisord runs as `clustermgtd`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Daemon, Lab, namespace::CACHE, now, read, run};

pub const CONF: &str = "/etc/parallelcluster/slurm_plugin/parallelcluster_clustermgtd.conf";
pub const FLEET_CONFIG: &str = "/etc/parallelcluster/slurm_plugin/fleet-config.json";
pub const MAPPING: &str = "/opt/slurm/etc/pcluster/parallelcluster_partition_nodelist_mapping.json";
pub const HEARTBEAT: &str = "/opt/slurm/etc/pcluster/.slurm_plugin/clustermgtd_heartbeat";
pub const ALARMS: &str = "/var/log/parallelcluster/clustermgtd.events";
const SUPERVISORD: &str = "/etc/parallelcluster/parallelcluster_supervisord.conf";

/// What `clustermgtd.conf` and `slurm_resume.conf` share.
pub const CLUSTER: &str = "cluster_name = lab\nregion = us-east-1\nproxy = NONE\ninstance_id = i-0head\n\
    dynamodb_table = parallelcluster-slurm-lab\nhead_node_private_ip = 127.0.0.1\nhead_node_hostname = head\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    Clustermgtd,
    Nodewarden,
}

pub struct Head<'a> {
    lab: &'a Lab,
    resumed: RefCell<BTreeSet<String>>,
}

impl<'a> Head<'a> {
    /// `mapping` has each partition's nodes; `conf` and `toml` are further lines for the two daemons' files.
    pub fn lay_out(lab: &'a Lab, mapping: Value, conf: &str, toml: &str) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slurm/parallelcluster/lay-out.sh");
        run(script, &[env!("CARGO_BIN_EXE_nodewarden"), &format!("{CACHE}/venv")]);
        let conf = format!("[clustermgtd]\n{CLUSTER}heartbeat_file_path = {HEARTBEAT}\nloop_time = 1\n{conf}");
        fs::write(CONF, conf).unwrap();
        let toml = format!("cluster.state_dir = '{}'\n{toml}\n[parallelcluster]\n", Daemon::STATE_DIR);
        fs::write(Daemon::CONFIG, toml).unwrap();
        let head = Self { lab, resumed: RefCell::default() };
        head.define_queues(&mapping);
        head
    }

    /// Writes the fleet config and then the mapping, and makes the launch templates.
    pub fn define_queues(&self, mapping: &Value) {
        let mut fleet = json!({});
        for (queue, nodes) in mapping.as_object().unwrap() {
            for resource in nodes.as_str().unwrap().split(',').map(|nodes| nodes.split('-').nth(2).unwrap()) {
                let instances = json!([{"InstanceType": "c5.xlarge"}]);
                fleet[queue][resource] =
                    json!({"Api": "run-instances", "CapacityType": "on-demand", "Instances": instances});
                self.lab
                    .ec2
                    .control(json!({"launch_templates": {format!("lab-{queue}-{resource}"): {"tags": tags()}}}));
            }
        }
        replace(FLEET_CONFIG, &fleet);
        replace(MAPPING, mapping);
    }

    /// Starts supervisord, and the manager under it.
    pub fn start(&self, manager: Manager, env: &[(&str, &str)]) {
        self.set_program(manager);
        let mut supervisord = Command::new("supervisord");
        supervisord.args(["-c", "/etc/supervisord.conf"]).envs(env.iter().copied());
        supervisord.env("PATH", format!("{CACHE}/venv/bin:/usr/local/bin:/usr/bin:/bin"));
        self.lab.daemon.spawn(supervisord);
        self.lab.wait("its first loop has passed", || loops() > 0);
    }

    /// The manual's steps. Returns after the new manager's first loop.
    pub fn switch_to(&self, manager: Manager) {
        let before = loops();
        self.set_program(manager);
        self.supervisorctl(&["update"]);
        let is_its =
            |beat: &Value| beat["message"].to_string().contains("nodewarden") == (manager == Manager::Nodewarden);
        self.lab.wait("its first loop has passed", || alarms("clustermgtd-heartbeat")[before..].iter().any(is_its));
    }

    fn set_program(&self, manager: Manager) {
        let command = match manager {
            Manager::Clustermgtd => "clustermgtd",
            Manager::Nodewarden => "nodewarden run",
        };
        let edit = format!(r"/^\[program:clustermgtd\]/,/^command/ s|^command.*|command = /usr/local/bin/{command}|");
        run("sed", &["-i", &edit, SUPERVISORD]);
    }

    pub fn supervisorctl(&self, args: &[&str]) {
        run("supervisorctl", &[&["-c", "/etc/supervisord.conf"], args].concat());
    }

    #[track_caller]
    pub fn wait_loops(&self, count: usize) {
        let goal = loops() + count + 1;
        self.lab.wait(&format!("{count} loops have passed"), || loops() >= goal);
    }

    /// Does for these nodes what `slurm_resume` would have done `age` seconds ago. Returns their instances.
    pub fn launch(&self, hostlist: &str, age: f64) -> Vec<String> {
        let lab = self.lab;
        lab.power_up(hostlist);
        let has_ids = !run("scontrol", &["--version"]).contains("22.05");
        let nodes = lab.slurm.nodes(hostlist).into_iter().map(|node| {
            let instance = lab.ec2.add(json!({"tags": tags(), "launched": now() - age}));
            let settings = [format!("nodeaddr={}", instance.ip), format!("instanceid={}", instance.id)];
            lab.slurm.update(&node.name, &[settings[0].as_str(), &settings[1]][..1 + usize::from(has_ids)]);
            instance.id
        });
        nodes.collect()
    }

    /// A static node of ParallelCluster resumes itself, once, at the end of its first boot.
    pub fn finish_boots(&self) {
        let (nodes, mut resumed) = (self.lab.slurm.all_nodes(), self.resumed.borrow_mut());
        for instance in self.lab.ec2.instances().into_iter().filter(|instance| !instance.template.is_empty()) {
            let Some(node) = nodes.iter().find(|node| node.addr == instance.ip && node.is("DOWN")) else { continue };
            if !resumed.contains(&instance.id) && slurmd_start(&node.name) >= Some(instance.launched.floor()) {
                resumed.insert(instance.id);
                // Slurm refuses if the manager was quicker.
                let target = format!("nodename={}", node.name);
                Command::new("scontrol").args(["update", &target, "state=resume"]).output().unwrap();
            }
        }
    }
}

/// Either manager writes one heartbeat event a loop.
fn loops() -> usize {
    alarms("clustermgtd-heartbeat").len()
}

fn slurmd_start(node: &str) -> Option<f64> {
    let record = run("env", &["SLURM_TIME_FORMAT=%s", "scontrol", "show", "node", node]);
    record.split_whitespace().find_map(|word| word.strip_prefix("SlurmdStartTime="))?.parse().ok()
}

pub fn tags() -> Value {
    json!({"parallelcluster:cluster-name": "lab", "parallelcluster:node-type": "Compute"})
}

/// Rewrites a file in one step, as Chef does.
pub fn replace(path: &str, text: impl ToString) {
    fs::write(format!("{path}.new"), text.to_string()).unwrap();
    fs::rename(format!("{path}.new"), path).unwrap();
}

/// The lines of `clustermgtd.events` of this type; of every type, for `""`.
pub fn alarms(event_type: &str) -> Vec<Value> {
    let text = read(ALARMS);
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = whole_lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
    events.filter(|event| event_type.is_empty() || event["event-type"] == event_type).collect()
}

pub fn fleet_status() -> String {
    let reply: Value = serde_json::from_str(&run("/usr/local/bin/get-compute-fleet-status.sh", &[])).unwrap();
    reply["status"].as_str().unwrap().to_owned()
}

pub fn set_fleet_status(status: &str) {
    run("/usr/local/bin/update-compute-fleet-status.sh", &["--status", status]);
}
