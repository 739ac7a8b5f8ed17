//! A digest of everything that the daemon sends and says in each scenario and in 40 chaos runs. A change that is not
//! meant to change behaviour changes none of them.

use std::{env, fs, ops::Range, path::PathBuf};

use sha2::{Digest, Sha256};

use super::{START, Scenario};
use crate::sim::play_traced;

const DIGESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/sim/tests/digests");

/// With the first invariant that the run broke.
fn trace(scenario: Scenario, seed: u64) -> (String, Option<String>) {
    let (outcome, trace) = play_traced(&scenario.script(seed), seed, START).unwrap();
    (trace, outcome.violations.into_iter().next())
}

fn check(file: &str, runs: impl IntoIterator<Item = (Scenario, u64)>) {
    let (path, keep_in) = (format!("{DIGESTS}/{file}.txt"), env::var_os("TRACES").map(PathBuf::from));
    let (expected, mut found, mut first_difference) = (fs::read_to_string(&path).unwrap(), String::new(), None);
    let mut violations = Vec::new();
    for (scenario, seed) in runs {
        let (name, (trace, violation)) = (format!("{scenario:?}-{seed}"), trace(scenario, seed));
        violations.extend(violation.map(|it| format!("{name}: {it}")));
        keep_in.iter().for_each(|dir| fs::write(dir.join(&name), &trace).unwrap());
        let digest: String = Sha256::digest(&trace)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        let line = format!("{digest} {name}\n");
        found += &line;
        if !expected.contains(&line) {
            first_difference.get_or_insert(format!("{trace}Above is the trace of {name}"));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
    if env::var_os("BLESS").is_some() {
        return fs::write(path, found).unwrap();
    }
    let advice = "TRACES=DIR keeps every trace, to diff with another commit's; BLESS=1 accepts the change";
    assert!(found == expected, "{}, whose digest has changed. {advice}", first_difference.unwrap_or_default());
}

fn chaos(seeds: Range<u64>) -> impl Iterator<Item = (Scenario, u64)> {
    seeds.map(|seed| (Scenario::Chaos, seed))
}

#[test]
fn the_scenarios_run_as_before() {
    check("scenarios", [Scenario::Day, Scenario::Outage, Scenario::BadImage, Scenario::LostState].map(|it| (it, 7)));
}

#[test]
fn chaos_runs_as_before_on_low_seeds() {
    check("low-seeds", chaos(1..21));
}

#[test]
fn chaos_runs_as_before_on_high_seeds() {
    check("high-seeds", chaos(1_000_000..1_000_020));
}
