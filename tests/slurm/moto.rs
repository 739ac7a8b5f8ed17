//! Launch, list and terminate against moto, an EC2 that someone else wrote, in case the stub shares our mistakes.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::harness::{CPU_POOL, Lab, run};

const NODES: &str = "cpu-dy-c5-[1-2]";
const URL: &str = "http://127.0.0.1:5000";

/// moto's server, handing out loopback addresses, because slurmctld tries to reach each node's.
const SERVER: &str = "
import itertools, moto.ec2.models.instances, moto.server
numbers = itertools.count(1)
moto.ec2.models.instances.random_private_ip = lambda: f'127.2.0.{next(numbers)}'
moto.server.main(['--host', '127.0.0.1', '--port', '5000'])
";

/// Evaluates Python in which `ec2` is a boto3 client of moto.
fn boto(code: &str) -> String {
    let client = format!("import boto3; ec2 = boto3.client('ec2', 'us-east-1', endpoint_url='{URL}')");
    run("python3", &["-c", &format!("{client}\n{code}")])
}

fn instances(field: &str) -> String {
    let all = "(i for r in ec2.describe_instances()['Reservations'] for i in r['Instances'])";
    boto(&format!("print(*sorted(i{field} for i in {all}))"))
}

on_slurm!(instances_are_launched_listed_and_terminated, [v26_05]);
#[expect(clippy::zombie_processes, reason = "moto ends with the namespace")]
fn instances_are_launched_listed_and_terminated(lab: &Lab) {
    Command::new("python3").args(["-c", SERVER]).stderr(Stdio::null()).spawn().unwrap();
    lab.wait("moto listens", || TcpStream::connect("127.0.0.1:5000").is_ok());
    boto(
        "data = {'ImageId': ec2.describe_images()['Images'][0]['ImageId'], 'InstanceType': 'c5.xlarge'}\n\
         ec2.create_launch_template(LaunchTemplateName='cpu', LaunchTemplateData=data)",
    );
    lab.daemon.install_hooks();
    lab.start_with_env(&[CPU_POOL], &[("AWS_ENDPOINT_URL", URL)]);

    // moto launches MinCount, which for a job is all of its nodes.
    let job = lab.slurm.submit(&format!("-w {NODES}"), "true");
    let mut addresses = lab.wait_for("the nodes have addresses", || {
        let nodes = lab.slurm.nodes(NODES).into_iter();
        nodes.map(|node| (node.addr != node.name).then_some(node.addr)).collect::<Option<Vec<_>>>()
    });
    addresses.sort();
    assert_eq!(addresses, ["127.2.0.1", "127.2.0.2"]);
    assert_eq!(addresses.join(" "), instances("['PrivateIpAddress']"));

    run("scancel", &[&job]);
    lab.slurm.update(NODES, &["state=power_down_force"]);
    lab.wait("both are terminated", || lab.daemon.events("instance_terminated").len() == 2);
    assert_eq!(instances("['State']['Name']"), "terminated terminated");
}
