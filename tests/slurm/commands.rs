//! What `wait-ready`, `fleet` and `suspend` tell the person who runs them.

use nix::sys::signal::Signal;

use crate::harness::{Boot, CPU_POOL, GPU_POOL, Lab, STATIC_NODES, STATIC_POOL};

on_slurm!(wait_ready_times_each_stage_and_gives_up_on_a_failed_boot, [v24_11]);
fn wait_ready_times_each_stage_and_gives_up_on_a_failed_boot(lab: &Lab) {
    lab.daemon.install_hooks();
    lab.start(&[GPU_POOL]);
    let wait_ready = |args: &[&str]| lab.daemon.cli(&[&["wait-ready"], args].concat());

    wait_ready(&["gpu-dy-g5-[1-2]", "--timeout", "1s"]).expect(1, &["Not ready after 1s: gpu-dy-g5-[1-2]"]);
    wait_ready(&["gpu-dy-g5-1,nope"]).expect(1, &["nope: Slurm has no such node", "gpu-dy-g5-1"]);
    wait_ready(&["--pool", "cpu"]).expect(2, &["no pool \"cpu\"", "gpu"]);

    lab.slurm.update("gpu-dy-g5-[1-2]", &["state=power_up"]);
    let ready = wait_ready(&["gpu-dy-g5-[1-2]", "--format", "json"]).expect(0, &[]).json();
    for (node, name) in ready["nodes"].as_array().unwrap().iter().zip(["gpu-dy-g5-1", "gpu-dy-g5-2"]) {
        assert_eq!(node["instance_id"], lab.machines.instance_of(name).unwrap());
        let stages = ["launch_seconds", "boot_seconds", "registration_seconds"];
        assert!(stages.iter().all(|stage| node[stage].is_u64()), "{node}");
    }
    wait_ready(&["gpu-dy-g5-[1-2]"]).expect(0, &["In service: gpu-dy-g5-[1-2]", "launch", "boot", "registration"]);

    lab.machines.boot("gpu-dy-g5-3", Boot::TooFewGpus);
    lab.slurm.update("gpu-dy-g5-3", &["state=power_up"]);
    wait_ready(&["gpu-dy-g5-[1-3]"]).expect(1, &["gpu-dy-g5-3: it failed to boot", "(1 < 2)"]);

    lab.slurm.update("gpu-dy-g5-2", &["state=drain", "reason=new fan"]);
    wait_ready(&["gpu-dy-g5-2"]).expect(1, &["Cannot become ready: gpu-dy-g5-2", "new fan"]);
}

on_slurm!(a_forced_stop_names_and_ends_the_jobs, [v26_05]);
fn a_forced_stop_names_and_ends_the_jobs(lab: &Lab) {
    lab.bring_up(STATIC_NODES);
    let job = lab.start_job("gpu-st-g5-1");
    lab.slurm.update("gpu-st-g5-4", &["state=drain", "reason=new fan"]);
    lab.start(&[STATIC_POOL]);
    lab.wait_event("node_held");

    let gentle = ["3 instances of gpu-st-g5-[1-3]", "only with --force: gpu-st-g5-4", "waits for these jobs"];
    lab.daemon.cli(&["fleet", "stop"]).expect(0, &gentle);
    assert!(lab.slurm.nodes(STATIC_NODES).iter().all(|node| !node.in_service()), "it is in force when it returns");
    lab.wait("the busy and the held instance are left", || lab.ec2.running().len() == 2);

    let forced = lab.daemon.cli(&["fleet", "stop", "--force", "--format", "json"]).expect(0, &[]).json();
    assert_eq!(forced["jobs"][0]["id"], job);
    lab.wait("no instance is left", || lab.ec2.running().is_empty());
    lab.daemon.cli(&["wait-ready", "--pool", "static"]).expect(1, &["gpu-st-g5-[1-4]: root stopped the fleet"]);
}

on_slurm!(with_no_daemon_only_suspend_leaves_its_request, [v22_05]);
fn with_no_daemon_only_suspend_leaves_its_request(lab: &Lab) {
    let instance = lab.bring_up("cpu-dy-c5-1").remove(0);
    lab.start(&[CPU_POOL]);
    lab.daemon.stop(Signal::SIGTERM);

    lab.daemon.cli(&["fleet", "stop"]).expect(2, &["no daemon is running"]);
    lab.daemon.cli(&["resume", "gpu-dy-g5-1"]).expect(2, &["no pool in the config has gpu-dy-g5-1"]);
    lab.slurm.update("cpu-dy-c5-1", &["state=power_down_force", "reason=done"]);
    lab.daemon.cli(&["suspend", "cpu-dy-c5-1"]).expect(2, &["it waits for the next one"]);
    lab.wait_state("cpu-dy-c5-1", "POWERED_DOWN");

    // With no request, the daemon would first wait out `timeouts.orphan`.
    lab.start(&[CPU_POOL]);
    lab.wait_terminated(&instance);
    assert_eq!(lab.daemon.events("fleet_stopped").len(), 0);
}
