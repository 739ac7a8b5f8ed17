use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::demo::{Demo, HOSTILE, entry, minutes_ago};

#[test]
fn shows_repairs_and_holds_before_the_pools() {
    let demo = Demo::day();
    let words =
        ["nobody is needed", "In repair", "Xid", "Held", "alice holds it", "nodewarden release gpu-st-", "POOL"];
    let text = demo.run("status --check").has(0, &words).lacks(&["■", "\x1b"]).text;
    assert!(words.map(|word| text.find(word)).is_sorted(), "{text}");

    let status = demo.json("status");
    assert_eq!(status["nodes"].as_array().unwrap().iter().filter(|node| node["pool"] == "train").count(), 16);
    assert_eq!(entry(&status["nodes"], "node", status["holds"][0]["node"].as_str().unwrap())["verdict"], "held");
    let counts = entry(&status["pools"], "pool", "train")["nodes"].as_object().unwrap();
    assert_eq!(counts.values().filter_map(Value::as_u64).sum::<u64>(), 16);
}

#[test]
fn old_data_is_called_old_and_fails_the_check() {
    let demo = Demo::calm();
    demo.run("status --check").has(0, &["all was well", "The daemon is not running"]);
    demo.patch("pulse", json!({"wall": minutes_ago(180), "steady": minutes_ago(180)}));
    demo.run("status --check").has(1, &["a person is needed", "3h ago", "systemctl start nodewarden"]);
    for command in ["status", "explain gpu-st-1", "history", "tune"] {
        demo.run(command).has(0, &["3h ago"]);
        assert_eq!(demo.json(command)["daemon"]["stale"], true);
    }
}

#[test]
fn a_folder_that_no_daemon_has_used_fails_the_check_and_stays_empty() {
    let demo = Demo::calm();
    fs::remove_file(demo.path("state.db")).unwrap();
    demo.run("status --check").has(1, &["No daemon has finished a cycle"]).lacks(&["Slurm's listing"]);
    demo.run("history").has(0, &["No event matches"]);
    assert!(!demo.path("state.db").exists());
    fs::write(demo.path("state.db"), "not a database, and long enough to have a header").unwrap();
    demo.run("status --check").has(2, &["state.db", "not a database"]);
}

#[test]
fn the_breaker_and_protected_mode_come_with_their_ways_out() {
    let (demo, since) = (Demo::calm(), minutes_ago(5));
    let breaker = json!({"since": since, "why": "5 of its 16 powered-up nodes are suspect"});
    let protected = json!({"since": since, "last_trial": since, "why": "10 launches in a row failed"});
    demo.patch("memory", json!({"pools": {"train": {"breaker": breaker}, "burst": {"protected": protected}}}));
    let report = json!({"verdict": "unhealthy", "why": "it is silent", "rule": "safety.breaker", "needs_person": true});
    demo.patch_reports("gpu-st-[2-6]", report);

    let of_pools = ["5 of its 16", "shared cause", "canary", "10 launches in a row", "nodewarden fleet start"];
    demo.run("status --check").has(1, &of_pools).has(1, &["gpu-st-[2-6]: it is silent", "repair 'gpu-st-[2-6]'"]);
    demo.run("explain gpu-st-2").has(0, &["needs a person", "safety.breaker = 20%", "5 of its 16"]);
    assert_eq!(demo.json("status")["needs_person"], true);
}

#[test]
fn a_complaint_shows_until_the_daemon_takes_it_back() {
    let demo = Demo::calm();
    for source in ["Slurm's nodes", "EC2's status checks"] {
        demo.add_event(json!({"event": "read_failed", "source": source, "message": format!("cannot read {source}")}));
    }
    demo.add_event(json!({"event": "recovered", "source": "Slurm's nodes"}));
    demo.run("status").has(0, &["cannot read EC2's status checks"]).lacks(&["cannot read Slurm"]);
}

#[test]
fn many_different_problems_still_fit_one_screen() {
    let demo = Demo::calm();
    for n in 1..=16 {
        demo.patch_reports(&format!("gpu-st-{n}"), json!({"verdict": "unhealthy", "why": format!("fault {n}.")}));
    }
    assert!(demo.run("status").has(0, &["and 8 more"]).text.lines().count() <= 24);
    assert_eq!(demo.run("status --all").text.matches("fault ").count(), 16);
}

#[test]
fn a_terminal_gets_a_map_and_colour_unless_it_declines() {
    let demo = Demo::calm();
    demo.patch_reports("gpu-st-10", json!({"verdict": "unhealthy", "why": "word ".repeat(60)}));
    demo.on_terminal("$NW status").has(0, &["\x1b[31mX\x1b[0m"]);
    let plain =
        demo.on_terminal("NO_COLOR=1 $NW status").has(0, &["□□□□□□□□□X □□□□□□", "X unhealthy"]).lacks(&["\x1b"]);
    assert!(plain.text.lines().all(|line| line.chars().count() <= 100), "{}", plain.text);
    demo.on_terminal("timeout --foreground 5 $NW status --watch").has(124, &["\x1b[H", "POOL"]);
}

#[test]
fn watch_follows_changes_and_ends_with_its_reader() {
    let demo = Demo::calm();
    let mut watch = demo.command(&["status", "--watch", "--format", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut holds = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["holds"] != json!([]));
    assert_eq!(holds.next(), Some(false));
    demo.run("hold gpu-st-1 --for 1h --reason test").has(0, &[]);
    assert!(holds.take(30).any(|held| held));
    assert!(watch.wait().unwrap().success());
}

#[test]
fn other_peoples_text_never_steers_the_terminal() {
    let demo = Demo::calm();
    demo.patch_reports("gpu-st-1", json!({"verdict": "unhealthy", "why": HOSTILE, "reason": HOSTILE, "next": HOSTILE}));
    for event in ["node_unhealthy", "console_output", "action_failed"] {
        let texts = json!({"message": HOSTILE, "why": HOSTILE, "reason": HOSTILE, "output": HOSTILE, "state": HOSTILE});
        let mut fields = texts.as_object().unwrap().clone();
        fields.extend([("event".into(), event.into()), ("node".into(), "gpu-st-1".into())]);
        demo.add_event(fields.into());
    }
    assert!(demo.command(&["hold", "gpu-st-2", "--for", "1h", "--reason", HOSTILE]).output().unwrap().status.success());
    for command in ["status", "explain gpu-st-1", "explain gpu-st-2", "history", "repair gpu-st-2"] {
        for format in ["table", "json"] {
            let said = demo.run(&format!("{command} --format {format}"));
            assert!(said.text.contains("forged"), "{said:?}");
            said.is_harmless();
        }
    }
    for option in ["--pool", "--node"] {
        demo.run(&format!("history {option} {HOSTILE}")).has(2, &[]).is_harmless();
    }
}
