//! A snapshot must not show Slurm as it was before a slow call to EC2.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Mishap, Simulation, on_static};
use crate::{
    daemon::observe::Observer,
    model::{
        instance::{Instance, Reservation, Trouble},
        launch::{Ec2Error, Launched, Order},
        names::InstanceId,
        ports::{Ec2, Query},
        snapshot::Probe,
    },
    sim::ports::Ports,
};

/// Takes this long over a listing, and an admin downs a node meanwhile.
struct Slow(Ports, TimeDelta);

impl Ec2 for Slow {
    async fn list(&self, query: Query<'_>) -> Result<Vec<Instance>, Ec2Error> {
        self.0.0.borrow_mut().advance(self.1);
        self.0.0.borrow_mut().suffer(&on_static(1, Mishap::AdminDowns));
        self.0.list(query).await
    }

    async fn troubles(&self) -> Result<BTreeMap<InstanceId, Trouble>, Ec2Error> {
        self.0.troubles().await
    }

    async fn reservations(&self, ids: &[String]) -> Result<Vec<Reservation>, Ec2Error> {
        self.0.reservations(ids).await
    }

    async fn launch(&self, _: &Order) -> Result<Vec<Launched>, Ec2Error> {
        unreachable!("observing changes nothing")
    }

    async fn terminate(&self, _: &[InstanceId]) -> Result<(), Ec2Error> {
        unreachable!("observing changes nothing")
    }

    async fn reboot(&self, _: &InstanceId) -> Result<(), Ec2Error> {
        unreachable!("observing changes nothing")
    }
}

#[tokio::test]
async fn slurm_is_read_again_only_after_a_slow_call() {
    for (seconds, sees_the_change) in [(1, false), (30, true)] {
        let ports = Ports(Simulation::ready(|_| ()).world);
        let (ec2, config) = (Slow(ports.clone(), TimeDelta::seconds(seconds)), ports.0.borrow().config.clone());
        let (snapshot, _) = Observer::default().observe(&ports, &ec2, &ports, &config, &Probe::default()).await;
        assert_eq!(snapshot.unwrap().slurm.nodes.iter().any(|node| node.is_down()), sees_the_change);
    }
}
