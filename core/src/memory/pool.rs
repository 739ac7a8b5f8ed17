//! What holds a whole pool back: the breaker, protected mode and refused launches.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::config::{Config, Pool};
use crate::model::{Ec2Error, ErrorClass, InstanceId, NodeName, Now, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolMemory {
    /// One of its nodes, by which it is known again under a new name.
    member: Option<NodeName>,
    breaker: Option<Breaker>,
    breaker_closed: Option<Time>,
    /// In a row.
    #[serde(alias = "failures")]
    boot_failures: u32,
    last_boot_failure: Option<Time>,
    /// When the last launch began that has come into service.
    last_boot: Option<Time>,
    /// Replacements of short-lived instances that were short-lived too, since a launch last proved itself.
    short_lives: u32,
    /// When it last left protected mode. Launches from before then are not held against it.
    counts_from: Option<Time>,
    futile: Option<Futile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    given_up: Vec<GivenUp>,
    good_image: Option<Arc<str>>,
    protected: Option<Protected>,
    backoff: Option<Refusal>,
    /// In a row.
    #[serde(alias = "strikes")]
    refusals: u32,
    /// Where the Slurm reservation before its Capacity Block's end starts (wall clock), and when we last set it.
    #[serde(alias = "fence")]
    reserved: Option<(Time, Time)>,
    /// The block's end (wall clock) and the notice, in seconds, that was last given for it.
    block_warning: Option<(Time, i64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<super::Rollout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breaker {
    pub since: Time,
    pub why: String,
    pub canary: Option<Canary>,
    /// Since when repairs go on, because the canary's helped.
    #[serde(alias = "passing")]
    pub half_open: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub node: NodeName,
    /// When it was last let through.
    pub since: Time,
    pub repaired: bool,
    pub well_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protected {
    pub since: Time,
    pub why: String,
    pub last_trial: Time,
    /// The one node that may launch.
    pub trial: Option<NodeName>,
}

/// A node's new instance has the fault for which its last one was replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Futile {
    pub node: NodeName,
    pub kind: Arc<str>,
    pub since: Time,
}

/// An instance that was replaced for a fault that may be shared, while no later launch has shown that it helped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenUp {
    pub instance: InstanceId,
    pub kind: Arc<str>,
    pub since: Time,
}

impl PoolMemory {
    readers! {
        breaker: Option<&Breaker> = as_ref;
        protected: Option<&Protected> = as_ref;
        boot_failures: u32 = clone;
        last_boot_failure: Option<Time> = clone;
        last_boot: Option<Time> = clone;
        counts_from: Option<Time> = clone;
        futile: Option<&Futile> = as_ref;
        given_up: &[GivenUp] = as_slice;
        good_image: Option<&str> = as_deref;
        refusals: u32 = clone;
        reserved: Option<(Time, Time)> = clone;
    }

    /// The breaker, while it lets only the canary through.
    pub fn open_breaker(&self) -> Option<&Breaker> {
        self.breaker().filter(|breaker| breaker.half_open.is_none())
    }

    pub fn breaker_closed_at(&self) -> Option<Time> {
        self.breaker_closed
    }

    /// The last refusal, unless a launch has succeeded since.
    pub fn last_refusal(&self) -> Option<&Refusal> {
        self.backoff.as_ref()
    }

    /// The same, while it stands.
    pub fn refusal(&self, now: Now) -> Option<&Refusal> {
        self.last_refusal().filter(|refusal| refusal.stands(now))
    }

    pub fn block_ends(&self) -> Option<Time> {
        self.block_warning.map(|(end, _)| end)
    }

    pub(super) fn is_of(&self, pool: &Pool) -> bool {
        self.member.as_ref().is_some_and(|member| pool.nodes.contains(member))
    }

    /// Its reservation in Slurm goes by the old name.
    pub(super) fn renamed(&self) -> Self {
        Self { reserved: None, ..self.clone() }
    }

    pub(super) fn seen_in_config(&mut self, pool: &Pool) {
        self.member = pool.nodes.first().cloned();
    }

    pub fn breaker_opened(&mut self, why: String, now: Now) {
        self.breaker = Some(Breaker { since: now.steady, why, canary: None, half_open: None });
    }

    pub fn breaker_closed(&mut self, now: Now) {
        (self.breaker, self.breaker_closed) = (None, Some(now.steady));
    }

    pub fn canary_changed(&mut self, canary: Option<Canary>) {
        if let Some(breaker) = &mut self.breaker {
            breaker.canary = canary;
        }
    }

    pub fn canary_helped(&mut self, now: Now) {
        if let Some(breaker) = &mut self.breaker {
            breaker.half_open = Some(now.steady);
        }
    }

    pub fn repair_admitted(&mut self, node: &NodeName, now: Now) {
        let canary = self.breaker.as_mut().and_then(|breaker| breaker.canary.as_mut());
        if let Some(it) = canary.filter(|it| it.node == *node) {
            (it.repaired, it.since) = (true, now.steady);
        }
    }

    /// Returns how many have, in a row.
    pub fn boot_failed(&mut self, now: Now) -> u32 {
        (self.boot_failures, self.last_boot_failure) = (self.boot_failures + 1, Some(now.steady));
        self.boot_failures
    }

    /// Returns how many have, in a row.
    pub fn failed_soon_again(&mut self) -> u32 {
        self.short_lives += 1;
        self.short_lives
    }

    pub fn launch_proved_itself(&mut self) {
        self.short_lives = 0;
    }

    /// A launch from then is past its probation, and runs a job. Some faults show only when one starts.
    pub fn launch_works(&mut self, began: Time) {
        self.given_up.retain(|it| it.since > began);
    }

    /// Those from before `oldest` no longer count.
    pub fn gave_up(&mut self, new: GivenUp, oldest: Time) {
        self.given_up.retain(|it| it.instance != new.instance && it.since > oldest);
        self.given_up.push(new);
    }

    pub fn replacement_was_futile(&mut self, futile: Futile) {
        if self.futile().is_none_or(|known| known.since < futile.since) {
            self.futile = Some(futile);
        }
    }

    pub fn back_in_service(&mut self, node: &NodeName) {
        self.futile.take_if(|futile| futile.node == *node);
    }

    pub fn protect(&mut self, why: String, now: Now) {
        self.protected = Some(Protected { since: now.steady, why, last_trial: now.steady, trial: None });
    }

    pub fn trial_chosen(&mut self, node: Option<NodeName>, now: Now) {
        if let Some(it) = &mut self.protected {
            (it.trial, it.last_trial) = (node, now.steady);
        }
    }

    pub fn trial_launched(&mut self) {
        if let Some(protected) = &mut self.protected {
            protected.trial = None;
        }
    }

    /// Says whether that ends protected mode. A launch from before it says nothing of what one would get now.
    pub fn boot_succeeded(&mut self, began: Time, image: Option<Arc<str>>) -> bool {
        if self.protected().is_some_and(|protected| began < protected.since) {
            return false;
        }
        (self.boot_failures, self.good_image, self.last_boot) = (0, image, self.last_boot.max(Some(began)));
        self.protected.take().map(|_| self.counts_from = Some(began)).is_some()
    }

    pub fn launch_accepted(&mut self) {
        (self.backoff, self.refusals) = (None, 0);
    }

    /// Makes the pool wait after `error`, unless it is waiting already.
    pub fn launch_refused(&mut self, error: Ec2Error, pool: &Pool, config: &Config, now: Now) -> Refusal {
        if let Some(standing) = self.refusal(now).filter(|refusal| !refusal.error.class().is_brief()) {
            return Refusal { error, ..standing.clone() };
        }
        let doubled = |first: TimeDelta, most: TimeDelta| (first * (1 << self.refusals.min(10))).min(most);
        let wait = match error.class() {
            // The slot is ours, and comes free when the old instance is gone.
            ErrorClass::Capacity if pool.reservation().is_some() && pool.is_static() => {
                config.short_pause().min(pool.timeouts.capacity_rest)
            }
            ErrorClass::Capacity | ErrorClass::Quota => pool.timeouts.capacity_rest,
            ErrorClass::Throttle | ErrorClass::Unknown => {
                // Other clients of the account were throttled at the same moment.
                let jitter = TimeDelta::milliseconds(i64::from(now.steady.timestamp_subsec_micros() % 500));
                doubled(TimeDelta::seconds(1), TimeDelta::minutes(1)) + jitter
            }
            ErrorClass::Configuration | ErrorClass::Permission => doubled(config.long_pause(), TimeDelta::minutes(10)),
        };
        self.refusals += 1;
        self.backoff.insert(Refusal::new(error, wait, now)).clone()
    }

    pub(super) fn fleet_started(&mut self, now: Now) {
        self.launch_accepted();
        (self.boot_failures, self.short_lives, self.counts_from) = (0, 0, Some(now.steady));
        self.protected = None;
    }

    pub fn reserved_from(&mut self, from: Option<Time>, now: Now) {
        self.reserved = from.map(|from| (from, now.steady));
    }

    /// Says whether that is news.
    pub fn block_nears_end(&mut self, end: Time, notice: TimeDelta) -> bool {
        let given = (end, notice.num_seconds());
        self.block_warning.replace(given) != Some(given)
    }
}
