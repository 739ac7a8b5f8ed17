//! The real cycle and the real store on a simulated cluster, with a virtual clock. One seed gives one run.

mod admin;
mod books;
mod chaos;
mod checkers;
mod condition;
mod controller;
mod diagnostics;
mod incident;
mod invariants;
mod jobs;
mod machine;
mod mishap;
mod ports;
mod reservations;
mod restarts;
mod rollouts;
mod scenario;
#[cfg(test)]
mod tests;
mod world;
pub mod worth;

use std::{
    cell::RefCell,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use chrono::TimeDelta;
use condition::Condition;
use incident::{Incident, StoreFate};
use ports::Ports;
pub use scenario::{Scenario, Script};
use serde_json::json;
use world::World;

use crate::{
    model::{Event, NodeReport, Request, Time, Verdict},
    pass::{Mode, Pace, Warden},
    store::{self, Backup, Filter, Progress, Store, Stub},
};

/// How long a cluster may take to become whole. Releasing doubtful instances and trial launches are slow on purpose.
const RECOVERY: TimeDelta = TimeDelta::hours(16);

/// A run ends at this many, since a daemon that launches without bound would never let it.
const MAX_VIOLATIONS: usize = 10;

/// How often the admin looks whether the daemon has called a person.
const ROUNDS: TimeDelta = TimeDelta::minutes(30);

/// One line of the timeline.
pub enum Entry {
    World(String),
    Daemon(Event),
}

pub struct Outcome {
    /// By time since the start.
    pub timeline: Vec<(TimeDelta, Entry)>,
    pub violations: Vec<String>,
    pub jobs_finished: u64,
    pub healthy_lost: usize,
}

pub struct Simulation {
    world: Rc<RefCell<World>>,
    /// Absent only while it restarts.
    warden: Option<Warden<Ports, Ports, Ports>>,
    timeline: Rc<RefCell<Vec<(TimeDelta, Entry)>>>,
    /// The reports that the trace has last shown.
    traced: Vec<NodeReport>,
    /// The requests that the daemon has not taken yet.
    stubs: Vec<(Stub, Request, bool)>,
    backup: Backup,
    /// If the fleet was stopped then, the number of launches so far.
    stopped_in_backup: Option<usize>,
    /// The store was lost or restored, and the disk has been too full for the daemon to write it anew.
    unsaved: Option<StoreFate>,
    start: Time,
    /// Passes that would see nothing new are left out until then.
    quiet_until: Time,
    watchful_until: Time,
}

pub fn play(script: &Script, seed: u64, start: Time, store: Store) -> store::Result<Outcome> {
    Simulation::new(World::new(&script.setup, seed, start), store)?.play(script)?.finish()
}

/// With every call, event and changed report of the run, one to a line.
pub fn play_traced(script: &Script, seed: u64, start: Time) -> store::Result<(Outcome, String)> {
    let mut world = World::new(&script.setup, seed, start);
    world.trace = Some(String::new());
    let mut simulation = Simulation::new(world, Store::in_memory()?)?;
    let outcome = simulation.play(script)?.finish()?;
    Ok((outcome, simulation.world.borrow_mut().trace.take().unwrap_or_default()))
}

impl Simulation {
    fn play(&mut self, script: &Script) -> store::Result<&mut Self> {
        for (time, incident) in &script.incidents {
            self.run_until(self.start + *time)?;
            self.inject(incident)?;
        }
        self.run_until(self.start + script.length)?;
        if script.must_recover {
            self.recover()?;
        }
        Ok(self)
    }

    fn new(world: World, store: Store) -> store::Result<Self> {
        let start = world.time;
        let mut simulation = Self {
            world: Rc::new(RefCell::new(world)),
            warden: None,
            timeline: Rc::default(),
            traced: Vec::new(),
            stubs: Vec::new(),
            backup: Backup::default(),
            stopped_in_backup: None,
            unsaved: None,
            start,
            quiet_until: start,
            watchful_until: start,
        };
        simulation.start_daemon(store)?;
        Ok(simulation)
    }

    fn start_daemon(&mut self, store: Store) -> store::Result<()> {
        self.world.borrow_mut().tests.clear();
        let (ports, timeline, start) = (Ports(self.world.clone()), self.timeline.clone(), self.start);
        let (world, config) = (self.world.clone(), self.world.borrow().config_file());
        let report = move |event: &Event| {
            world.borrow_mut().trace(json!(event));
            world.borrow_mut().note_event(event);
            timeline.borrow_mut().push((world.borrow().time - start, Entry::Daemon(event.clone())))
        };
        self.warden =
            Some(Warden::open(ports.clone(), ports.clone(), ports, store, config, Mode::Act, Box::new(report))?);
        Ok(())
    }

    /// Everything but the store is lost.
    fn restart_daemon(&mut self) -> store::Result<()> {
        if let Some(fate) = self.unsaved {
            self.world.borrow_mut().note_store_lost(fate == StoreFate::Overwritten);
        }
        let store = self.warden.take().expect("a daemon").into_store();
        self.start_daemon(store)
    }

    fn warden(&mut self) -> &mut Warden<Ports, Ports, Ports> {
        self.warden.as_mut().expect("a daemon")
    }

    fn tell(&self, line: String) {
        self.world.borrow_mut().trace(&line);
        self.timeline.borrow_mut().push((self.world.borrow().time - self.start, Entry::World(line)));
    }

    fn inject(&mut self, incident: &Incident) -> store::Result<()> {
        let line = self.world.borrow_mut().suffer(incident);
        line.into_iter().for_each(|line| self.tell(line));
        match incident {
            Incident::Reload(_) => {
                let config = self.world.borrow().config_file();
                self.warden().reconfigure(config);
            }
            Incident::Store(fate) => self.strike_store(*fate)?,
            _ => {}
        }
        Ok(())
    }

    fn strike_store(&mut self, fate: StoreFate) -> store::Result<()> {
        self.check_history()?;
        // A command has long seen that its request was taken.
        self.repeat_lost_requests()?;
        self.unsaved = Some(fate).filter(|_| matches!(fate, StoreFate::Emptied | StoreFate::Overwritten));
        let new = Store::in_memory()?;
        let old = self.warden.as_ref().expect("a daemon").store();
        match fate {
            StoreFate::BackedUp => {
                self.backup = old.backup()?;
                let world = self.world.borrow();
                self.stopped_in_backup = world.is_stopped.then(|| world.launches.len());
                return Ok(());
            }
            StoreFate::Emptied => return old.lose(),
            StoreFate::Overwritten => return old.restore(&self.backup),
            StoreFate::Restored => new.restore(&self.backup)?,
            StoreFate::Deleted => {}
        }
        self.start_daemon(new)?;
        // With no launch since, nothing shows that the copy's stop has ended. That is a stated limit.
        let mut world = self.world.borrow_mut();
        if fate == StoreFate::Restored && !world.is_stopped && self.stopped_in_backup == Some(world.launches.len()) {
            world.requests.push(Request::FleetStart { who: world::ADMIN.into() });
        }
        Ok(())
    }

    fn check_history(&mut self) -> store::Result<()> {
        let history = self.warden().store().events(&Filter::default())?;
        self.world.borrow_mut().violations.extend(invariants::check_history(&history));
        Ok(())
    }

    fn time(&self) -> Time {
        self.world.borrow().time
    }

    fn run_until(&mut self, end: Time) -> store::Result<()> {
        let poll = self.world.borrow().config.poll;
        while self.time() < end && self.world.borrow().violations.len() < MAX_VIOLATIONS {
            self.deliver_requests()?;
            if self.world.borrow().under(Condition::DaemonAway) {
                self.world.borrow_mut().changed = true;
            } else if self.pass_is_due() {
                self.run_daemon()?;
            }
            let step = poll.min(end - self.time()).max(TimeDelta::zero());
            self.world.borrow_mut().advance(step);
        }
        Ok(())
    }

    /// A quiet hour would be hundreds of passes that all see the same.
    fn pass_is_due(&mut self) -> bool {
        let mut world = self.world.borrow_mut();
        if std::mem::take(&mut world.changed) {
            // EC2 is asked on every other pass.
            self.watchful_until = world.time + world.config.poll * 2;
        }
        world.time <= self.watchful_until || world.time >= self.quiet_until
    }

    fn run_daemon(&mut self) -> store::Result<()> {
        // Each switch makes SQLite compile its statements again.
        if !self.world.borrow().under(Condition::DiskFull) {
            self.unsaved = None;
            return self.run_passes();
        }
        self.warden().store().refuse_writes(true)?;
        self.run_passes()?;
        self.warden().store().refuse_writes(false)
    }

    fn run_passes(&mut self) -> store::Result<()> {
        loop {
            let pace = pin!(self.warden().pass()).poll(&mut Context::from_waker(Waker::noop()));
            self.world.borrow_mut().pass_ended(pace.is_ready());
            self.trace_reports();
            match pace {
                Poll::Ready(Pace::Again) => {}
                Poll::Ready(Pace::Rest(_)) => break,
                Poll::Pending => {
                    self.tell("the daemon is killed, and restarts".into());
                    self.world.borrow_mut().changed = true;
                    self.restart_daemon()?;
                    break;
                }
            }
        }
        let now = self.world.borrow().now();
        let failed = self.warden().problem().is_some();
        let plan = self.warden.as_ref().expect("a daemon").plan();
        let calm = plan.nodes.iter().all(|node| matches!(node.verdict, Verdict::Healthy | Verdict::Unmanaged));
        let pause = if failed || !plan.actions.is_empty() || plan.lookups.soon {
            TimeDelta::zero()
        } else {
            TimeDelta::minutes(if calm { 2 } else { 1 })
        };
        let deadlines = plan.nodes.iter().filter_map(|node| node.next_at).map(|wall| now.steady + (wall - now.wall));
        self.quiet_until = deadlines.filter(|time| *time > now.steady).fold(now.steady + pause, Time::min);
        Ok(())
    }

    fn trace_reports(&mut self) {
        let (mut world, reports) = (self.world.borrow_mut(), &self.warden.as_ref().expect("a daemon").plan().nodes);
        if world.trace.is_some() && self.traced != *reports {
            reports.iter().filter(|report| !self.traced.contains(report)).for_each(|it| world.trace(json!(it)));
            self.traced.clone_from(reports);
        }
    }

    /// As the commands do: `resume` gives its nodes up if no daemon takes the request.
    fn deliver_requests(&mut self) -> store::Result<()> {
        self.repeat_lost_requests()?;
        let requests = std::mem::take(&mut self.world.borrow_mut().requests);
        for request in requests {
            let world = self.world.clone();
            let mut world = world.borrow_mut();
            match &request {
                Request::Resume { nodes, .. }
                    if world.under(Condition::DaemonAway) || world.under(Condition::DiskFull) =>
                {
                    world.give_up(nodes)
                }
                // Admins try again until their command works.
                _ if world.under(Condition::DiskFull) => {
                    world.requests.extend(Some(request).filter(|it| !matches!(it, Request::Suspend { .. })))
                }
                _ => {
                    // What is left in a store that is not the daemon's own may allow a step, but forbids none yet.
                    let is_noted =
                        self.unsaved.is_none() || matches!(request, Request::Repair { .. } | Request::FleetStop { .. });
                    if is_noted {
                        world.note_request(&request);
                    }
                    let stub = self.warden().store().leave(&request)?;
                    self.stubs.push((stub, request, is_noted));
                }
            }
        }
        Ok(())
    }

    /// Whoever left a request leaves it again if it has gone with the store.
    fn repeat_lost_requests(&mut self) -> store::Result<()> {
        for (stub, request, is_noted) in std::mem::take(&mut self.stubs) {
            let progress = self.warden().store().progress(stub)?;
            if matches!((&progress, is_noted), (Progress::Lost, _) | (Progress::Taken, false)) {
                self.world.borrow_mut().note_request(&request);
            }
            let left = match progress {
                Progress::Taken => continue,
                Progress::Waiting => (stub, request, is_noted),
                Progress::Lost => (self.warden().store().leave(&request)?, request, true),
            };
            self.stubs.push(left);
        }
        Ok(())
    }

    /// No new fault comes, but a lasting one stays until the daemon calls a person.
    fn recover(&mut self) -> store::Result<()> {
        let (deadline, mut next_round) = (self.time() + RECOVERY, self.time() + ROUNDS);
        loop {
            self.world.borrow_mut().calm_down();
            let Some(problem) = self.world.borrow().unrecovered() else { return Ok(()) };
            if self.time() >= deadline || self.world.borrow().violations.len() >= MAX_VIOLATIONS {
                self.world.borrow_mut().violations.push(format!("the cluster has not recovered: {problem}"));
                return Ok(());
            }
            if self.time() >= next_round {
                next_round += ROUNDS;
                self.answer_calls();
            }
            self.run_until(self.time() + TimeDelta::minutes(5))?;
        }
    }

    /// What `status` lists under "Needs a person" is all that the world reads of the daemon's mind.
    fn answer_calls(&mut self) {
        let reports = self.warden().plan().nodes.iter();
        let nodes: Vec<_> = reports.filter(|report| report.needs_person).map(|report| report.node.clone()).collect();
        let keeps_orphans = self.warden().memory().cluster.orphans().values().any(|orphan| orphan.reported);
        if !nodes.is_empty() || keeps_orphans {
            let line = self.world.borrow_mut().answer_call(&nodes);
            self.tell(line);
        }
    }

    fn finish(&mut self) -> store::Result<Outcome> {
        self.check_history()?;
        let mut world = self.world.borrow_mut();
        let violations = std::mem::take(&mut world.violations);
        Ok(Outcome {
            timeline: self.timeline.take(),
            violations,
            jobs_finished: world.jobs.finished,
            healthy_lost: world.books.sacrificed.len(),
        })
    }
}
