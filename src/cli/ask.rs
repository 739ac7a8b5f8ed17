//! Hands a request to the daemon: leave it in the store, wake the daemon, and wait until it is taken.

use std::{
    env,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::unistd::{User, getuid};

use crate::{daemon::wake, model::request::Request, store::Store};

/// Long enough for systemd to restart the daemon.
pub const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(20);

/// A request that is on disk, where it outlasts a restart.
pub struct Ticket {
    store: Store,
    id: i64,
}

impl Ticket {
    pub fn leave(state_dir: &Path, request: &Request) -> anyhow::Result<Self> {
        let left = Store::attach(state_dir).and_then(|store| Ok(Self { id: store.leave(request)?, store }));
        let ticket = left.context("cannot leave a request for the daemon; that takes root or the daemon's user")?;
        wake::wake(state_dir);
        Ok(ticket)
    }

    /// Whether the daemon takes it within [`PATIENCE`]. If not, it still waits in the store.
    pub fn is_taken(&self) -> anyhow::Result<bool> {
        wait(Instant::now() + PATIENCE, || Ok(!self.store.is_waiting(self.id)?))
    }

    /// The same, but a request that is not taken is withdrawn.
    pub fn taken_or_withdrawn(&self) -> anyhow::Result<bool> {
        Ok(self.is_taken()? || !self.store.withdraw(self.id)?)
    }
}

/// A person's request. It returns once the daemon has acted on it; on an error nothing is left waiting.
pub fn ask(state_dir: &Path, request: &Request) -> anyhow::Result<()> {
    require_daemon(state_dir)?;
    let ticket = Ticket::leave(state_dir, request)?;
    let seconds = PATIENCE.as_secs();
    ensure!(ticket.taken_or_withdrawn()?, "the daemon did not take the request in {seconds} s, so it was withdrawn");
    if !whole_pass(state_dir, &ticket.store, PATIENCE)? {
        eprintln!("nodewarden: the daemon has the request, but has not finished a pass in {seconds} s; see its log");
    }
    Ok(())
}

pub fn require_daemon(state_dir: &Path) -> anyhow::Result<()> {
    let shown = state_dir.display();
    let running = wake::is_running(state_dir)
        .with_context(|| format!("cannot reach the daemon in {shown}; that takes root or the daemon's user"))?;
    ensure!(running, "no daemon is running on {shown}; start it with `systemctl start nodewarden`");
    Ok(())
}

/// Has the daemon look and act once more. A pass is stored before its steps, so only the next one shows its end.
pub fn whole_pass(state_dir: &Path, store: &Store, patience: Duration) -> anyhow::Result<bool> {
    let deadline = Instant::now() + patience;
    for _ in 0..2 {
        let last = store.pulse()?;
        if !wake::wake(state_dir) || !wait(deadline, || Ok(store.pulse()? != last))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn wait(deadline: Instant, reached: impl Fn() -> anyhow::Result<bool>) -> anyhow::Result<bool> {
    while !reached()? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        thread::sleep(PAUSE);
    }
    Ok(true)
}

/// The person at the keyboard, for the record.
pub fn who() -> String {
    let through_sudo = env::var("SUDO_USER").ok().filter(|name| !name.is_empty());
    let own = || User::from_uid(getuid()).ok().flatten().map(|user| user.name);
    through_sudo.or_else(own).unwrap_or_else(|| format!("uid {}", getuid()))
}
