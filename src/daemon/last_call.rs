//! Holds each termination back until the site's `before_terminate` hooks have had their turn.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use crate::model::{
    instance::{Instance, Reservation, Trouble},
    launch::{Ec2Error, Launched, Order},
    names::InstanceId,
    ports::{Ec2, Query},
};

/// If the plan has dropped the termination for this long, a later one gets a new run of the hooks.
const REMEMBERED: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Asked,
    Running,
    Done(Instant),
}

#[derive(Default)]
pub struct LastCalls {
    /// Whether there is such a hook.
    pub wanted: Cell<bool>,
    stages: RefCell<BTreeMap<InstanceId, Stage>>,
}

impl LastCalls {
    /// The instances whose hooks the caller is now to start.
    pub fn begin(&self) -> Vec<InstanceId> {
        let (mut stages, mut begun) = (self.stages.borrow_mut(), Vec::new());
        stages.retain(|_, stage| !matches!(stage, Stage::Done(since) if since.elapsed() > REMEMBERED));
        for (id, stage) in stages.iter_mut().filter(|(_, stage)| **stage == Stage::Asked) {
            *stage = Stage::Running;
            begun.push(id.clone());
        }
        begun
    }

    pub fn end(&self, id: InstanceId) {
        self.stages.borrow_mut().insert(id, Stage::Done(Instant::now()));
    }

    pub fn any_running(&self) -> bool {
        self.stages.borrow().values().any(|stage| *stage == Stage::Running)
    }

    fn permit(&self, ids: &[InstanceId]) -> Result<(), Ec2Error> {
        if !self.wanted.get() {
            return Ok(());
        }
        let mut stages = self.stages.borrow_mut();
        let done = ids.iter().filter(|&id| matches!(stages.entry(id.clone()).or_insert(Stage::Asked), Stage::Done(_)));
        match done.count() {
            count if count == ids.len() => Ok(()),
            0 => Err(Ec2Error::new(Ec2Error::NOT_YET, "a before_terminate hook is running")),
            // The executor halves a refused batch, which parts those that are ready from the rest.
            _ => Err(Ec2Error::new("SomeNotYet", "a before_terminate hook is running for some of the instances")),
        }
    }
}

/// `ec2`, but for the wait before a terminate.
pub struct Patient<E> {
    pub ec2: E,
    pub last_calls: Rc<LastCalls>,
}

impl<E: Ec2> Ec2 for Patient<E> {
    async fn terminate(&self, ids: &[InstanceId]) -> Result<(), Ec2Error> {
        self.last_calls.permit(ids)?;
        self.ec2.terminate(ids).await
    }

    async fn list(&self, query: Query<'_>) -> Result<Vec<Instance>, Ec2Error> {
        self.ec2.list(query).await
    }

    async fn troubles(&self) -> Result<BTreeMap<InstanceId, Trouble>, Ec2Error> {
        self.ec2.troubles().await
    }

    async fn reservations(&self, ids: &[String]) -> Result<Vec<Reservation>, Ec2Error> {
        self.ec2.reservations(ids).await
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Launched>, Ec2Error> {
        self.ec2.launch(order).await
    }

    async fn reboot(&self, id: &InstanceId) -> Result<(), Ec2Error> {
        self.ec2.reboot(id).await
    }
}
