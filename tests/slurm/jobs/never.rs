//! The jobs that are never restarted, and what a restart never does.

use std::process::{Command, Stdio};

use super::*;
use crate::harness::write_script;

#[track_caller]
fn wait_left_to_slurm(lab: &Lab, job: &str, words: &str) {
    let message = lab.wait_for(&format!("job {job} is left to Slurm"), || told(lab, "job_not_restarted", job).pop());
    assert!(message.contains(words), "{message}");
}

#[track_caller]
fn assert_untouched(lab: &Lab, job: &str, state: &str) {
    lab.wait_job(job, state);
    let record = run("scontrol", &["show", "job", job]);
    assert!(
        record.contains(" Restarts=0 ") && !record.contains("AdminComment") && !record.contains("Reservation="),
        "{record}"
    );
}

on_machines!(a_job_that_may_not_be_requeued_is_left_to_slurm, all);
#[expect(clippy::zombie_processes, reason = "srun ends with the namespace")]
fn a_job_that_may_not_be_requeued_is_left_to_slurm(lab: &Lab) {
    let instances = start_with_a_spare(lab, &[]);
    // They share the second node. So does a job whose name and comment try to forge a row.
    let no_kill = lab.slurm.submit("-p gpu -w gpu-st-g5-[1-2] --no-kill", "sleep 3600");
    let row = "\n99\x1fRUNNING\x1f1\x1f1|\n".to_owned();
    let no_requeue =
        ["--parsable", "-pgpu", "-w", &node(2), "--no-requeue", "-o/dev/null", "-D/tmp", "-J", &row, "--comment", &row];
    let no_requeue = run("sbatch", &[&no_requeue[..], &["--wrap", "sleep 3600"]].concat());
    Command::new("srun").args(["-pgpu", "-w", &node(3), "sleep", "3600"]).stderr(Stdio::null()).spawn().unwrap();
    lab.wait("all three run", || run("squeue", &["-h", "-tR", "-o", "%i"]).lines().count() == 3);
    run("salloc", &["-pgpu", "-w", &node(3), "--no-shell"]);

    report_fatal_fault(lab, 3);
    lab.wait_cycles(4);
    assert_untouched(lab, "3", "RUNNING");
    instances[1..3].iter().for_each(|id| lab.ec2.kill(id));
    for (job, words, state) in [
        (&*no_kill, "--no-kill", "RUNNING"),
        (&no_requeue, "--no-requeue", "NODE_FAIL"),
        ("3", "srun", "NODE_FAIL"),
        ("4", "salloc", "NODE_FAIL"),
    ] {
        wait_left_to_slurm(lab, job, words);
        assert_untouched(lab, job, state);
    }
    wait_only_spare(lab, 4);
    assert_eq!(lab.daemon.events("job_interrupted").len() + lab.daemon.events("read_failed").len(), 0);
}

on_machines!(a_job_that_the_fault_did_not_end_stays_as_it_is, [v24_11]);
fn a_job_that_the_fault_did_not_end_stays_as_it_is(lab: &Lab) {
    lab.bring_up(STATIC_NODES);
    lab.start(&[STATIC_POOL, SHORT_GRACE, "safety.breaker = '100%'", "pool = [{ name = 'static', budget = '100%' }]"]);
    let on = |number, options: &str| Training::start(lab, 1, &format!("-w {} {options}", node(number)));
    let (buggy, cancelled, followed) = (on(1, ""), on(2, ""), on(3, ""));
    buggy.crash(0);
    let follower = lab.slurm.submit(&format!("-pgpu -w {} --dependency=afternotok:{}", node(4), followed.id), "true");
    let neighbours = [
        lab.start_job(&node(4)),
        lab.slurm
            .submit(&format!("-pgpu -w {}", node(4)), &format!("until [ -e {LAB}/end ]; do sleep 0.3; done; exit 1")),
    ];
    lab.wait_job(&neighbours[1], "RUNNING");

    // The fault crashes one of two jobs before the daemon looks.
    fs::write(format!("{LAB}/end"), "").unwrap();
    run("scancel", &[&cancelled.id]);
    followed.crash(0);
    lab.wait_job(&follower, "COMPLETED");
    (2..=4).for_each(|number| report_fatal_fault(lab, number));
    wait_left_to_slurm(lab, &followed.id, &format!("job {follower}, which may depend on it"));
    wait_left_to_slurm(lab, &neighbours[1], "it shared the node");

    let ended: f64 =
        run("env", &["SLURM_TIME_FORMAT=%s", "squeue", "-htall", "-j", &buggy.id, "-o%e"]).parse().unwrap();
    lab.wait("the first job failed too long ago", || crate::harness::now() > ended + 32.);
    report_fatal_fault(lab, 1);
    lab.wait("all four are reported", || lab.daemon.events("gpu_fault").len() == 4);
    lab.wait_cycles(2);
    for (job, state) in
        [(&buggy.id, "FAILED"), (&cancelled.id, "CANCELLED"), (&followed.id, "FAILED"), (&neighbours[0], "RUNNING")]
    {
        assert_untouched(lab, job, state);
    }
}

on_machines!(only_the_task_that_was_hit_is_restarted_and_not_too_often, all);
fn only_the_task_that_was_hit_is_restarted_and_not_too_often(lab: &Lab) {
    start_with_a_spare(lab, &["jobs.max_restarts = 1"]);
    let array = lab.slurm.submit(&format!("{ON_STATIC} --exclusive --array=1-2"), "sleep 3600");
    let tasks = || run("squeue", &["-h", "-tR", "-Si", "-O", "JobArrayID:0 ,RestartCnt:0 ,NodeList:0"]);
    lab.wait("both run", || tasks().lines().count() == 2);

    // The last task has the array's own id.
    let first = format!("{array}_1 0 {}", node(1));
    assert_eq!(tasks(), format!("{first}\n{array}_2 0 {}", node(2)));
    keep_from_booting(lab, 2);
    report_fatal_fault(lab, 2);
    let restarted = format!("{first}\n{array}_2 1 {}", node(4));
    lab.wait("the second runs again", || tasks() == restarted);
    report_fatal_fault(lab, 4);
    lab.wait("both are reported", || lab.daemon.events("gpu_fault").len() == 2);
    lab.wait_cycles(5);
    assert_eq!(tasks(), restarted);
}

on_machines!(a_task_is_restarted_while_others_of_its_array_wait, all);
fn a_task_is_restarted_while_others_of_its_array_wait(lab: &Lab) {
    let instances = start_with_a_spare(lab, &[]);
    let task = lab.slurm.submit(&format!("{ON_STATIC} --exclusive --array=1-9"), "sleep 3600") + "_2";
    lab.wait("three run", || run("squeue", &["-h", "-tR", "-o%i"]).lines().count() == 3);
    keep_from_booting(lab, 2);
    lab.ec2.kill(&instances[1]);
    let message = lab.wait_for("it runs again", || told(lab, "job_restarted", &task).pop());
    assert!(message.contains(&format!("runs again on {}", node(4))), "{message}");
}

on_machines!(a_job_keeps_its_own_reservation_and_takes_nobody_elses, [v22_05, v26_05]);
fn a_job_keeps_its_own_reservation_and_takes_nobody_elses(lab: &Lab) {
    let instances = lab.bring_up(STATIC_NODES);
    lab.ec2.limit_capacity("static", 0);
    lab.start(&[STATIC_POOL]);
    let plain = Training::start(lab, 2, "");
    let team =
        ["create", "ReservationName=team", "Users=root", "Nodes=gpu-st-g5-[3-4]", "StartTime=now", "Duration=60"];
    run("scontrol", &team);
    let reserved = Training::start(lab, 1, "--reservation=team");

    lab.ec2.kill(&instances[1]);
    lab.wait("its delay is lifted", || lab.daemon.updates().iter().any(|line| line.contains("admincomment")));
    lab.wait_cycles(5);
    assert_eq!(lab.slurm.job(&plain.id, "JobState"), "PENDING");
    run("scancel", &[&plain.id]);

    report_fatal_fault(lab, reserved.wait_run(lab, 0)[0]);
    reserved.wait_run(lab, 1);
    lab.wait("only the team's reservation is left", || reservations() == ["team gpu-st-g5-[3-4]"]);
    assert_eq!(lab.slurm.job(&reserved.id, "Reservation"), "team");
}

on_machines!(a_batch_host_that_is_cut_off_is_terminated_first, [v24_11], "SlurmdTimeout=15", "TCPTimeout=1");
fn a_batch_host_that_is_cut_off_is_terminated_first(lab: &Lab) {
    let instances = start_with_a_spare(lab, &[]);
    let job = Training::start(lab, 3, "");
    keep_from_booting(lab, 1);
    lab.machines.hang(&node(1));
    assert_eq!(job.wait_run(lab, 1), [2, 3, 4]);
    let terminated = lab.ec2.calls("TerminateInstances")[0].time;
    assert!(job.starts(1).iter().all(|(_, started)| *started > terminated));
    lab.assert_terminated(&instances[..1]);
}

on_machines!(a_job_that_is_cancelled_just_before_our_requeue_stays_cancelled, all);
fn a_job_that_is_cancelled_just_before_our_requeue_stays_cancelled(lab: &Lab) {
    let cancels_first = r#"PATH=/run/lab/bin:/usr/bin:/bin
        [ "$1" = requeue ] || exec scontrol "$@"
        for job; do :; done
        scancel "$job"; sleep 1; scontrol "$@"; touch /run/lab/requeued"#;
    start_with_a_spare(lab, &[]);
    let job = Training::start(lab, 3, "");
    write_script(&format!("{LAB}/spy/scontrol"), cancels_first);
    lab.slurm.update(&node(1), &["state=drain", &format!("reason={FATAL}")]);
    lab.wait("the requeue", || fs::exists(format!("{LAB}/requeued")).unwrap());
    assert_eq!(lab.slurm.job(&job.id, "Restarts"), "0");
}
