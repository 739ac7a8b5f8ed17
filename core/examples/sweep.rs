//! Plays chaos seeds without building the AWS SDK, and prints the violations of each that fails.
//!
//! ```sh
//! cargo run --release -p nodewarden-core --example sweep -- 1 400   # seeds 1 to 400
//! cargo run --release -p nodewarden-core --example sweep -- 17      # one seed, with its timeline
//! TRACE=1 cargo run --release -p nodewarden-core --example sweep -- 17    # every call and verdict
//! SCENARIO=upkeep cargo run --release -p nodewarden-core --example sweep -- 1 400
//! ```

use std::{env, error::Error, process::ExitCode};

use nodewarden_core::{
    model::Time,
    sim::{self, Entry, Scenario},
    store::Store,
};

const START: Time = Time::from_timestamp(1_767_571_200, 0).unwrap();

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let numbers: Vec<u64> = env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    let (seeds, tells_all) = match numbers[..] {
        [seed] => (seed..=seed, true),
        [first, last] => (first..=last, false),
        _ => return Err("name one seed, or the first and the last".into()),
    };
    let scenario = env::var("SCENARIO").map_or(Ok(Scenario::Chaos), |name| name.parse())?;
    if env::var_os("TRACE").is_some() {
        print!("{}", sim::play_traced(&scenario.script(*seeds.start()), *seeds.start(), START)?.1);
        return Ok(ExitCode::SUCCESS);
    }
    let (mut runs, mut failures) = (0, 0);
    for seed in seeds {
        let outcome = sim::play(&scenario.script(seed), seed, START, Store::in_memory()?)?;
        for (time, entry) in outcome.timeline.iter().filter(|_| tells_all) {
            let time = (START + *time).format("%H:%M:%S");
            match entry {
                Entry::World(line) => println!("{time} * {line}"),
                Entry::Daemon(event) => println!("{time}   {}", event.message),
            }
        }
        outcome.violations.iter().for_each(|violation| println!("seed {seed}: {violation}"));
        (runs, failures) = (runs + 1, failures + u32::from(!outcome.violations.is_empty()));
    }
    println!("{} of {runs} runs kept every invariant", runs - failures);
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
