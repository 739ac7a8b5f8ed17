use serde_json::json;

use crate::demo::{Demo, entry};

#[test]
fn with_too_few_boots_and_no_slurm_it_says_so() {
    let demo = Demo::calm();
    demo.run("tune").has(0, &["█", "p50", "Too few boots", "Slurm cannot be read"]).lacks(&["[[pool]]"]);
    assert_eq!(entry(&demo.json("tune")["pools"], "pool", "burst")["suggested_seconds"], json!(null));
    demo.run("inventory").has(2, &["cannot read Slurm"]);
}

#[test]
fn its_suggestion_allows_for_timeouts_and_can_be_pasted() {
    let demo = Demo::calm();
    let burst = || demo.json("tune --pool burst")["pools"][0].clone();
    for seconds in (310..=600).step_by(10) {
        demo.add_event(json!({"event": "node_ready", "pool": "burst", "boot_seconds": seconds}));
    }
    assert_eq!((&burst()["p50_seconds"], &burst()["suggested_seconds"]), (&json!(450), &json!(900)));

    for kind in ["resume_timeout", "resume_timeout", "gpu_health_check"] {
        demo.add_event(json!({"event": "bootstrap_failure", "pool": "burst", "kind": kind, "boot_seconds": 725}));
    }
    assert_eq!((&burst()["p50_seconds"], &burst()["p99_seconds"]), (&json!(460), &json!(null)));
    demo.run("tune").has(0, &["30 boots, and 2 that a timeout cut short", "just slow", "ResumeTimeout=1080"]);

    demo.edit_config("kind = \"dynamic\"", &format!("kind = \"dynamic\"\n{}", burst()["toml"].as_str().unwrap()));
    assert_eq!(burst()["replacement_seconds"], 1080);
}
