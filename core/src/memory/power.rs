//! Slurm's calls for power, and launches that were refused.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{JobReboot, Memory, NodeMemory, Phase};
use crate::config::Config;
use crate::model::{Ec2Error, Event, JobId, Kind, Launched, NodeName, Now, Order, Time};

/// Slurm's `resume`, until the node has an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumeRequest {
    pub since: Time,
    /// Every job that waits for it.
    pub waiting: Vec<JobId>,
    /// The multi-node job that needs it.
    pub job: Option<JobId>,
}

/// A launch that EC2, or we ourselves, refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub error: Ec2Error,
    pub since: Time,
    pub until: Time,
}

impl Refusal {
    pub fn new(error: Ec2Error, lasts: TimeDelta, now: Now) -> Self {
        Self { error, since: now.steady, until: now.steady + lasts }
    }

    pub(super) fn stands(&self, now: Now) -> bool {
        self.until > now.steady
    }
}

impl NodeMemory {
    readers! {
        resume_request: Option<&ResumeRequest> = as_deref;
    }

    /// The node's own refusal, while it stands.
    pub fn refusal(&self, now: Now) -> Option<&Refusal> {
        self.refusal.as_deref().filter(|refusal| refusal.stands(now))
    }

    /// Also if that is over, until the node is schedulable again.
    pub fn was_refused(&self) -> bool {
        self.refusal.is_some()
    }

    pub fn resume_called(&mut self, request: ResumeRequest, is_static: bool) {
        self.change_launch(|launch| launch.job_reboot = (launch.phase == Phase::Served).then_some(JobReboot::Asked));
        // A static node gets its instance unasked.
        if !is_static {
            (self.resume_request, self.refusal) = (Some(Box::new(request)), None);
        }
    }

    pub fn suspend_called(&mut self) {
        self.resume_request = None;
        self.change_launch(|launch| launch.suspended = true);
    }

    pub fn resume_is_over(&mut self) {
        self.resume_request = None;
    }

    pub fn refused(&mut self, refusal: Refusal) {
        self.refusal = Some(Box::new(refusal));
    }

    pub fn seen_schedulable(&mut self, now: Now) {
        self.refusal.take_if(|refusal| !refusal.stands(now));
    }
}

impl Memory {
    /// When one node of a job is refused, its other nodes are refused too, or lose the instances that they got.
    pub fn share_refusals(&mut self, now: Now) {
        let refused = |node: &NodeMemory| Some((node.resume_request()?.job?, Box::new(node.refusal(now)?.clone())));
        let refused: BTreeMap<_, _> = self.nodes.values().filter_map(refused).collect();
        for node in self.nodes.values_mut().take_while(|_| !refused.is_empty()) {
            if let Some(refusal) = node.resume_request().and_then(|request| refused.get(&request.job?)) {
                node.refusal.get_or_insert_with(|| refusal.clone());
            }
            node.change_launch(|launch| {
                launch.unwanted |=
                    launch.phase == Phase::Booting && launch.job.is_some_and(|job| refused.contains_key(&job));
            });
        }
    }

    /// Gives each of the order's nodes that still needs one its instance.
    pub fn order_filled(&mut self, order: &Order, instances: Vec<Launched>, config: &Config, now: Now) -> Vec<Event> {
        let pool =
            config.pool(&order.pool).or_else(|| config.pools.iter().find(|it| it.nodes.contains(&order.nodes[0])));
        let Some(pool) = pool else { return Vec::new() };
        // Instances from before a refusal do not show that it is over.
        let memory = self.cluster.pool_mut(&pool.name);
        let is_outdated = memory.refusal(now).is_some_and(|it| it.since > order.placed && !it.error.class().is_brief());
        if !instances.is_empty() && !is_outdated {
            memory.launch_accepted();
        }
        let begin = |(name, launched): (&NodeName, Launched)| {
            let node = self.nodes.get_mut(name).filter(|node| node.launch().is_none())?;
            let event = Event::new(now.wall, Kind::InstanceLaunched, format!("launched {} for {name}", launched.id));
            let event = event.node(name).pool(&pool.name).instance(Some(&launched.id)).with("image", &launched.image);
            node.launched(launched, pool.is_static(), now);
            node.launched_from(order.spec.version.as_ref().and_then(|number| number.parse().ok()));
            Some(event)
        };
        order.nodes.iter().zip(instances).filter_map(begin).collect()
    }

    /// Every pool and node may launch again at once.
    pub fn fleet_started(&mut self, now: Now) {
        self.nodes.values_mut().filter_map(|node| node.refusal.as_mut()).for_each(|it| it.until = now.steady);
        self.nodes.values_mut().for_each(|node| node.short_lives = None);
        self.cluster.fleet_started(now);
    }
}
