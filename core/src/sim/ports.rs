//! The world as the daemon sees it: through calls that can fail, lag, lose their reply or never return.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Arguments,
    rc::Rc,
};

use chrono::TimeDelta;
use rand::RngExt;
use serde_json::json;

use super::{condition::Condition, controller::Record, world::World};
use crate::{
    model::{
        Binding, CapacityReservation, Change, Ec2Error, Instance, InstanceId, InstanceStatus, JobChange, JobId, Jobs,
        Launched, Listing, NodeName, Now, Order, OwnCode, Query, Reservations, Score, SlurmError, SlurmReservation,
        TestOrder,
    },
    pass::{Clock, Ec2, Slurm},
    policy::Permitted,
};

const DENIED: &str = "UnauthorizedOperation";
const NO_CAPACITY: &str = "InsufficientInstanceCapacity";

#[derive(Clone)]
pub struct Ports(pub Rc<RefCell<World>>);

impl Ports {
    /// Under `Crashes` the call may never return, which the simulation takes for `kill -9`.
    async fn maybe_crash(&self) {
        let is_its_turn = self
            .0
            .borrow_mut()
            .killed_in
            .take_if(|left| std::mem::replace(left, left.saturating_sub(1)) == 0)
            .is_some();
        let crashes = is_its_turn || self.0.borrow().under(Condition::Crashes) && self.0.borrow_mut().chance(3);
        if crashes {
            std::future::pending::<()>().await;
        }
    }

    async fn call<T, E: Clone>(
        &self,
        away: Condition,
        silence: E,
        act: impl FnOnce(&mut World) -> Result<T, E>,
    ) -> Result<T, E> {
        self.maybe_crash().await;
        let result = {
            let world = &mut *self.0.borrow_mut();
            let flaky = world.under(Condition::Flaky);
            if flaky && world.chance(3) {
                world.advance(TimeDelta::seconds(10));
            }
            if world.under(away) || flaky && world.chance(5) {
                return Err(silence);
            }
            let result = act(world);
            if flaky && world.chance(5) { Err(silence) } else { result }
        };
        self.maybe_crash().await;
        result
    }

    async fn slurm<T>(
        &self,
        call: Arguments<'_>,
        act: impl FnOnce(&mut World) -> Result<T, SlurmError>,
    ) -> Result<T, SlurmError> {
        self.0.borrow_mut().trace(call);
        self.call(Condition::SlurmAway, SlurmError::Unreachable("Socket timed out on send/recv operation".into()), act)
            .await
    }

    async fn ec2<T>(
        &self,
        call: Arguments<'_>,
        act: impl FnOnce(&mut World) -> Result<T, Ec2Error>,
    ) -> Result<T, Ec2Error> {
        self.0.borrow_mut().trace(call);
        let act = |world: &mut World| match world.under(Condition::Flaky) && world.chance(3) {
            true => Err(Ec2Error::new("RequestLimitExceeded", "Request limit exceeded.")),
            false => act(world),
        };
        self.call(Condition::Ec2Away, Ec2Error::new(OwnCode::NoReply, "the call timed out"), act).await
    }
}

impl Clock for Ports {
    fn now(&self) -> Now {
        self.0.borrow().now()
    }
}

fn index(world: &World, name: &NodeName) -> Result<usize, SlurmError> {
    world.slurm.find(name.as_str()).ok_or_else(|| SlurmError::Refused("Invalid node name specified".into()))
}

fn refused(why: &str) -> SlurmError {
    SlurmError::Refused(why.into())
}

impl Slurm for Ports {
    async fn nodes(&self) -> Result<Listing, SlurmError> {
        let read = |world: &mut World| {
            let mut nodes: Vec<_> = world.slurm.records.iter().map(Record::shown).collect();
            let mut unreadable = Vec::new();
            if world.under(Condition::Flaky) && world.chance(10) {
                let at = world.rng.random_range(0..nodes.len());
                // Cut off between two records, or one record garbled.
                if world.chance(50) { nodes.truncate(at) } else { unreadable.push(nodes.remove(at).name) }
            }
            world.note_listing(&nodes);
            Ok(Listing { nodes, unreadable })
        };
        self.slurm(format_args!("nodes"), read).await.inspect_err(|_| self.0.borrow_mut().books.pass.read_failed = true)
    }

    async fn inactive_partitions(&self) -> Result<Vec<String>, SlurmError> {
        self.slurm(format_args!("partitions"), |_| Ok(Vec::new())).await
    }

    async fn jobs(&self, _: bool) -> Result<Jobs, SlurmError> {
        let read = |world: &mut World| Ok(world.jobs.listing(&world.slurm.records, world.time, world.clock_error));
        self.slurm(format_args!("jobs"), read).await
    }

    async fn update(&self, nodes: &[NodeName], change: &Change) -> Result<(), SlurmError> {
        self.slurm(format_args!("update {nodes:?} {change:?}"), |world| {
            let mut result = Ok(());
            for name in nodes {
                let node = index(world, name)?;
                world.check_update(node, change);
                world.check_grace(node, change);
                result = result.and(world.update(node, change, "slurm"));
            }
            result.map_err(refused)
        })
        .await
    }

    async fn bind(&self, bindings: &[Binding]) -> Result<(), SlurmError> {
        self.slurm(format_args!("bind {bindings:?}"), |world| {
            bindings.iter().try_for_each(|binding| {
                let node = index(world, &binding.node)?;
                world.check_bind(node, binding);
                let record = &mut world.slurm.records[node];
                (record.node.address, record.goes_by_name) = (Some(binding.address), false);
                record.node.instance_id = world.slurm.settings.keeps_instance_ids.then(|| binding.instance.clone());
                Ok(())
            })
        })
        .await
    }

    async fn reboot(&self, node: &NodeName, id: &Permitted<InstanceId>) -> Result<(), SlurmError> {
        self.slurm(format_args!("reboot {:?}", [node]), |world| {
            let node = index(world, node)?;
            if !world.slurm.settings.has_reboot_program {
                return Err(SlurmError::Refused("RebootProgram isn't defined".into()));
            }
            world.check_reboot(id, false);
            world.slurm.records[node].request_reboot();
            Ok(())
        })
        .await
    }

    async fn requeue(&self, job: &Permitted<JobId>) -> Result<(), SlurmError> {
        self.slurm(format_args!("requeue {}", **job), |world| world.requeue_incomplete(**job).map_err(refused)).await
    }

    async fn amend(&self, job: JobId, change: &JobChange) -> Result<(), SlurmError> {
        self.slurm(format_args!("amend {job} {change:?}"), |world| world.amend(job, change).map_err(refused)).await
    }

    async fn start_test(&self, order: &TestOrder) -> Result<(), SlurmError> {
        let start = |world: &mut World| {
            world.start_test(order);
            Ok(())
        };
        self.slurm(format_args!("test {} {:?}", order.name, order.nodes), start).await
    }

    async fn tests(&self, runs: &BTreeSet<u64>) -> BTreeMap<u64, Option<Score>> {
        self.0.borrow_mut().scores(runs)
    }

    async fn reserved(&self) -> Result<Reservations, SlurmError> {
        self.slurm(format_args!("reserved"), |world| Ok(world.reserved.listing())).await
    }

    async fn reserve(&self, reservation: &SlurmReservation) -> Result<(), SlurmError> {
        let set = |world: &mut World| match reservation {
            SlurmReservation::Spares { .. } if world.refuses_spares => Err(refused("Requested nodes are busy")),
            _ => world.reserved.set(reservation, &world.jobs, world.time).map_err(refused),
        };
        self.slurm(format_args!("reserve {reservation:?}"), set).await
    }
}

impl Ec2 for Ports {
    async fn list(&self, query: Query<'_>) -> Result<Vec<Instance>, Ec2Error> {
        let wanted = |instance: &Instance| match query {
            Query::All => instance.is_tagged() && !instance.addresses.is_empty(),
            Query::NotRunning => instance.is_tagged() && !instance.is_running(),
            Query::Ids(ids) => ids.contains(&instance.id),
            Query::Addresses(addresses) => {
                instance.is_tagged() && instance.addresses.iter().any(|address| addresses.contains(address))
            }
        };
        let list = |world: &mut World| {
            let empty = world.under(Condition::Flaky) && world.chance(5);
            let shown = world.machines.iter().filter(|machine| !empty && machine.visible_at <= world.time);
            Ok(shown.map(|machine| &machine.instance).filter(|instance| wanted(instance)).cloned().collect())
        };
        let listed: Vec<Instance> = self
            .ec2(format_args!("list {query:?}"), list)
            .await
            .inspect_err(|_| self.0.borrow_mut().books.pass.read_failed = true)?;
        // Only a reply that arrives shows an instance.
        let world = &mut *self.0.borrow_mut();
        for machine in world.machines.iter_mut().filter(|machine| wanted(&machine.instance)) {
            let hidden = !listed.iter().any(|instance| instance.id == machine.instance.id);
            machine.past.listed |= !hidden;
            machine.past.is_shown = !hidden;
            machine.past.hidden_since = machine.past.hidden_since.or(hidden.then_some(world.time));
        }
        Ok(listed)
    }

    async fn statuses(&self) -> Result<BTreeMap<InstanceId, InstanceStatus>, Ec2Error> {
        self.ec2(format_args!("statuses"), |world| {
            Ok(world
                .machines
                .iter()
                .filter_map(|machine| Some((machine.instance.id.clone(), machine.status()?)))
                .collect())
        })
        .await
    }

    async fn reservations(&self, _: &[String]) -> Result<Vec<CapacityReservation>, Ec2Error> {
        self.ec2(format_args!("reservations"), |world| Ok(Vec::from_iter(world.reservation.clone()))).await
    }

    async fn launch(&self, order: &Order) -> Result<Vec<Launched>, Ec2Error> {
        let launch = |world: &mut World| world.launch(order).inspect_err(|_| world.books.refused = Some(world.time));
        let reply = self.ec2(format_args!("launch {}", json!(order)), launch).await;
        let world = &mut *self.0.borrow_mut();
        let elastic = world.find_all(&order.nodes).iter().any(|&node| world.slurm.records[node].elastic);
        let news_for = match reply.as_ref().map_err(|error| &*error.code) {
            Err(NO_CAPACITY) if world.under(Condition::NoCapacity) => world.config.timeouts.capacity_rest,
            Err(DENIED) => world.config.long_pause(),
            _ => return reply,
        };
        world.books.pass.refusals.push((elastic, (world.time, world.time + news_for)));
        reply
    }

    async fn terminate(&self, ids: &[Permitted<InstanceId>]) -> Result<(), Ec2Error> {
        self.ec2(format_args!("terminate {:?}", Vec::from_iter(ids.iter().map(|id| &**id))), |world| {
            if world.under(Condition::TerminateDenied) {
                return Err(Ec2Error::new(DENIED, "allow ec2:TerminateInstances"));
            }
            let machines: Vec<_> = ids.iter().map(|id| world.visible(id)).collect::<Result<_, _>>()?;
            if machines.iter().any(|&machine| world.machines[machine].protected && world.machines[machine].is_alive()) {
                return Err(Ec2Error::new("OperationNotPermitted", "the instance has termination protection"));
            }
            for machine in machines {
                world.check_terminate(machine);
                world.machines[machine].end("Client.UserInitiatedShutdown", world.time);
            }
            world.changed = true;
            Ok(())
        })
        .await
    }

    async fn reboot(&self, id: &Permitted<InstanceId>) -> Result<(), Ec2Error> {
        self.ec2(format_args!("reboot {}", **id), |world| {
            let (machine, ready_at) = (world.visible(id)?, world.time + world.seconds(90, 150));
            world.check_reboot(id, true);
            world.machines[machine].reboot(world.time, ready_at);
            Ok(())
        })
        .await
    }
}

impl World {
    fn visible(&self, id: &InstanceId) -> Result<usize, Ec2Error> {
        let found =
            self.machines.iter().position(|machine| machine.instance.id == *id && machine.visible_at <= self.time);
        found.ok_or_else(|| Ec2Error::new("InvalidInstanceID.NotFound", format!("{id} does not exist")))
    }

    fn launch(&mut self, order: &Order) -> Result<Vec<Launched>, Ec2Error> {
        if self.under(Condition::Denied) {
            return Err(Ec2Error::new(DENIED, "allow ec2:RunInstances"));
        }
        if let Some((first, launched)) = self.launches.get(&order.token) {
            let same = *order == Order { attempts: order.attempts, ..first.clone() };
            return if same {
                Ok(launched.clone())
            } else {
                Err(Ec2Error::new("IdempotentParameterMismatch", "the token was used for another call"))
            };
        }
        let available = match () {
            () if self.under(Condition::NoCapacity) => 0,
            () if self.under(Condition::LittleCapacity) => 1,
            () => order.nodes.len(),
        };
        if available == 0 || order.all_or_nothing && available < order.nodes.len() {
            return Err(Ec2Error::new(NO_CAPACITY, "EC2 has no such instance to give"));
        }
        let mut launched = Vec::new();
        let tagged = !self.under(Condition::TagsStripped);
        for node in self.find_all(&order.nodes[..available]) {
            let expendable = self.check_launch(node, order.attempts > 1);
            self.start_machine(Some(node));
            self.apply_template(node, order.spec.version.as_ref());
            let machine = self.machines.last_mut().expect("a machine");
            machine.tag(tagged);
            (machine.past.expendable, machine.past.tied) = (expendable, true);
            (machine.instance.token, machine.past.in_job_launch) =
                (Some(order.token.as_str().into()), order.all_or_nothing);
            // CreateFleet's reply has ids only.
            let instance = Some(&machine.instance).filter(|_| order.spec.instance_types.is_empty());
            launched.push(Launched {
                id: machine.instance.id.clone(),
                address: instance.map(|it| it.addresses[0]),
                image: instance.and_then(|it| it.image.clone()),
            });
        }
        self.launches.insert(order.token.clone(), (order.clone(), launched.clone()));
        Ok(launched)
    }
}
