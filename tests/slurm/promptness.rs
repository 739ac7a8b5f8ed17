//! Reactions that are promised within a number of seconds. `tests/run` keeps the other tests out of their way.

use crate::harness::{CPU_POOL, Lab, STATIC_NODES, STATIC_POOL, now};

const NODE: &str = "gpu-st-g5-1";
const NO_CAPACITY: &str = "InsufficientInstanceCapacity";

on_slurm!(a_terminated_instance_is_replaced_once, all);
fn a_terminated_instance_is_replaced_once(lab: &Lab) {
    let old = lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL]);

    let died = now();
    lab.ec2.kill(&old[0]);
    let new = lab.wait_replaced(NODE, &old[0]);

    let delay = lab.ec2.calls("RunInstances")[0].time - died;
    assert!(delay < 5.0, "the launch came after {delay:.1} s");
    lab.assert_takes_a_job(NODE);
    assert_eq!(lab.wait_event("node_repaired")["node"], NODE);
    assert_eq!(lab.wait_event("instance_launched")["instance_id"], new);
    assert_eq!(lab.ec2.launched(), [new]);
    lab.assert_terminated(&[]);
}

on_slurm!(
    a_job_moves_to_the_pool_that_has_capacity,
    all,
    "NodeName=cheap-[1-8] CPUs=2 RealMemory=500 State=CLOUD Weight=1",
    "PartitionName=any Nodes=cheap-[1-8],cpu-dy-c5-[1-8]"
);
fn a_job_moves_to_the_pool_that_has_capacity(lab: &Lab) {
    let cheap = "pool = [{ name = 'cheap', nodes = 'cheap-[1-8]', kind = 'dynamic', launch_template = 'cheap' }]";
    lab.ec2.limit_capacity("cheap", 0);
    lab.start_elastic(&[CPU_POOL, cheap]);

    let (submitted, job) = (now(), lab.slurm.submit("-p any -N 2", "sleep 600"));
    lab.wait_refused("cheap-1", NO_CAPACITY);
    let asked = now();
    let wait_ready = lab.daemon.cli(&["wait-ready", "cheap-[1-2]", "--timeout", "1m"]);
    wait_ready.expect(1, &[NO_CAPACITY, "cheap-"]);
    assert!(now() - asked < 5.0, "wait-ready took {:.1} s", now() - asked);

    let nodes = lab.wait_for("the job has nodes in the other pool", || {
        Some(lab.slurm.job(&job, "NodeList")).filter(|nodes| nodes.starts_with("cpu-dy-c5-"))
    });
    lab.wait_in_service(&nodes);
    assert!(now() - submitted < 30.0, "its nodes were ready after {:.1} s", now() - submitted);
    // Not timed: slurmctld looks at jobs that wait for nodes to boot only every 30 s.
    lab.wait_job(&job, "RUNNING");
    assert_eq!(lab.daemon.events("bootstrap_failure").len(), 0);
}
