//! The steps that are due for one node.

use std::sync::Arc;

use crate::config::Occasion;
use crate::memory::{Phase, Refusal};
use crate::model::{Blocker, Cause, Ec2Error, Flags, NoCapacity, OUR_REASON, OwnCode, ReasonKind, printable};
use crate::policy::{
    Case, View,
    action::{Action, Step, Subject},
    admit::{Permit, Wait},
    judge::{Finding, capacity},
    propose::Want,
};

const REASON_LENGTH: usize = 300;

struct NodeSteps<'s, 'a> {
    case: &'s mut Case<'a>,
    cause: &'s Cause,
    permit: &'s Permit,
    view: &'s View<'a>,
    actions: &'s mut Vec<Action>,
}

/// Returns what the node then waits for.
pub fn for_node<'a>(
    case: &mut Case<'a>,
    Finding { cause, .. }: &Finding,
    ruling: Result<Permit, Box<Wait>>,
    view: &View<'a>,
    actions: &mut Vec<Action>,
) -> Option<Blocker> {
    let (permit, blocker) =
        ruling.map_or_else(|wait| (wait.meanwhile, Some(wait.blocker)), |permit| (Some(permit), None));
    let lack = permit.and_then(|permit| NodeSteps { case, cause, permit: &permit, view, actions }.run());
    blocker.or(lack.map(Blocker::NoCapacity))
}

impl NodeSteps<'_, '_> {
    /// Returns what keeps it from the launch that it needs.
    fn run(&mut self) -> Option<NoCapacity> {
        match self.permit.want() {
            Want::Nothing | Want::Wait(_) => {}
            Want::Bind => self.bind(),
            Want::PowerUp => self.add(Step::PowerUp),
            Want::Launch => return self.launch(),
            Want::Resume => self.resume(),
            Want::Park => self.park(),
            Want::Unpark => self.unpark(),
            Want::EndPowerDown => self.add(Step::Resume),
            Want::Drain => self.add(Step::Drain(self.reason())),
            Want::Recall => self.recall(),
            Want::Requeue { is_batch_host, .. } => self.requeue(*is_batch_host),
            Want::Replace | Want::Retire if self.may_run_unseen() => self.end_instance(),
            Want::Reboot | Want::HardReboot | Want::RebootAgain => self.reboot(),
            Want::RebootForJob => self.add_any(self.permit.to_reboot().map(Step::RebootByEc2)),
            Want::Replace if self.case.pool.is_static() => return self.replace_static(),
            Want::Replace | Want::Retire => self.power_down(),
            Want::Terminate | Want::TerminateSlowly => self.terminate(),
        }
        None
    }

    fn add(&mut self, step: Step) {
        let subject = Subject::Node(self.case.node.name.clone());
        self.actions.push(Action { subject, step, why: self.cause.to_string().into() });
    }

    fn add_any(&mut self, steps: impl IntoIterator<Item = Step>) {
        steps.into_iter().for_each(|step| self.add(step));
    }

    /// A lack that jobs should not wait for.
    fn lasting_lack(&self) -> Option<NoCapacity> {
        capacity::lacking(self.case, self.view).filter(|lack| !lack.error.class().is_brief())
    }

    fn reason(&self) -> Arc<str> {
        let text = match self.lasting_lack().filter(|_| self.case.launch().is_none()) {
            Some(NoCapacity { error, .. }) => format!("(Code:{}){OUR_REASON}{}", error.code, error.message),
            None => format!("{OUR_REASON}{}", self.cause),
        };
        printable(&text, REASON_LENGTH).into()
    }

    fn is_down_by_us(&self) -> bool {
        self.case.node.is_down() && self.case.node.reason_kind() == ReasonKind::Ours
    }

    fn down(&mut self) {
        self.add(Step::Down(self.permit.to_down(self.reason())));
    }

    fn down_unless_it_is(&mut self) {
        if !self.is_down_by_us() {
            self.down();
        }
    }

    fn bind(&mut self) {
        let (case, node) = (&*self.case, self.case.node);
        let Some(launch) = case.launch().filter(|launch| launch.phase != Phase::Served) else { return };
        let known = |address| {
            launch.address == Some(address) || case.instance().is_some_and(|it| it.addresses.contains(&address))
        };
        let lacks_it = !node.address.is_some_and(known) && !self.view.config.adapted.never_binds;
        // Another launcher's boot is known only by an address, which may have passed to another node's instance.
        let is_its_own = launch.launched_by_us || launch.phase == Phase::Lost || node.instance_id.as_ref() == case.id();
        // What the store says of an instance that we have not met may be old.
        let is_due =
            case.may_be_running() && launch.watched && is_its_own && lacks_it && !node.has(Flags::POWERING_DOWN);
        let Some(bind) = launch.address.filter(|_| is_due).map(|at| Step::Bind(launch.instance.clone(), at)) else {
            return;
        };
        let boots = launch.phase == Phase::Booting && matches!(self.cause, Cause::Transit(_));
        // Until it has its address the instance cannot report on itself, so no report of its own is overwritten.
        if boots && case.pool.is_static() && self.is_down_by_us() {
            let before = case.memory.repair().map(|repair| format!("; before that, {}", repair.cause));
            // `sinfo -R` shows only the first 20 characters.
            let reason = format!("{OUR_REASON}booting a new instance{}", before.unwrap_or_default());
            self.add(Step::Explain(printable(&reason, REASON_LENGTH).into()));
        }
        self.add(bind);
    }

    fn resume(&mut self) {
        let node = self.case.node;
        let step = if node.is_allocated() || node.has(Flags::REBOOT_ISSUED) { Step::Resume } else { Step::Idle };
        self.add_any(self.case.is_running().then_some(step));
    }

    /// A resumed node is pinged at once, and takes no job until it answers.
    fn recall(&mut self) {
        if !self.case.node.is_down() {
            self.down();
        }
        self.add(Step::Recall);
    }

    /// DOWN lets Slurm spare a `--no-kill` job, and waits for no task that hangs in the driver. But it would not wait
    /// for the batch script to end either. The Reason stays, since the node's repair goes by it.
    fn requeue(&mut self, is_batch_host: bool) {
        let down = Step::Down(self.permit.to_down(self.case.node.reason_text().into()));
        self.add_any(if is_batch_host { self.permit.to_requeue().map(Step::Requeue) } else { Some(down) });
    }

    /// DOWN would requeue its jobs, and yet could not stop them there. So that waits for the next pass.
    fn may_run_unseen(&self) -> bool {
        self.case.node.runs_jobs() && !self.case.node.answers() && self.case.is_running()
    }

    fn end_instance(&mut self) {
        if let Some(instance) = self.permit.to_terminate() {
            self.add(Step::Terminate(instance));
            self.case.memory.intend_terminate();
        }
    }

    /// A forced power-down also aborts a boot and clears NOT_RESPONDING, but takes SuspendTimeout.
    fn unpark(&mut self) {
        let node = self.case.node;
        self.add_any((node.address.is_some() && node.is_down()).then_some(Step::Unbind));
        let is_enough = node.is_out() && node.has(Flags::POWERED_DOWN);
        self.add(if is_enough { Step::Idle } else { Step::PowerDown(self.permit.to_down(self.reason())) });
        self.case.memory.repair_request_met();
    }

    fn park(&mut self) {
        if !self.case.node.is_down() {
            // So that the other nodes of its job are refused too.
            if self.case.memory.resume_request().is_some() && !self.case.memory.was_refused() {
                let error = Ec2Error::new(OwnCode::NodeUnavailable, self.cause.to_string());
                self.case.memory.refused(Refusal::new(error, self.view.config.long_pause(), self.case.now));
            }
            self.turn_away();
        }
        self.bind();
    }

    /// Sets it DOWN, which requeues the jobs that wait for it, and lets those go elsewhere at once.
    fn turn_away(&mut self) {
        self.down();
        let waiting = self.case.memory.resume_request().map(|request| request.waiting.clone());
        self.add_any(waiting.into_iter().flatten().map(Step::RetryJob));
    }

    fn launch(&mut self) -> Option<NoCapacity> {
        let (node, now, lasting) = (self.case.node, self.case.now, self.lasting_lack());
        let lack = capacity::lacking(self.case, self.view);
        if self.case.pool.is_static() {
            // A job that Slurm is powering the node up for can wait for the new instance, but would run before its tests.
            let has_a_gate = self.view.config.tests_of(self.case.pool).any(|test| test.on.contains(&Occasion::Boot));
            let awaited = node.has(Flags::POWERING_UP) && !node.is_down() && lasting.is_none() && !has_a_gate;
            if !(awaited || self.is_down_by_us() && node.refusal_in_reason().is_some() == lasting.is_some()) {
                self.down();
            }
        } else if let Some(NoCapacity { error, until, .. }) = lasting {
            let rest = self.case.pool.timeouts.capacity_rest;
            self.case.memory.refused(Refusal::new(
                error,
                until.map_or(rest, |until| rest.min(until - now.steady)),
                now,
            ));
            self.turn_away();
        }
        self.launch_unless(lack)
    }

    fn launch_unless(&mut self, lack: Option<NoCapacity>) -> Option<NoCapacity> {
        self.add_any(lack.is_none().then_some(Step::Launch));
        lack
    }

    /// Terminates its instance, if it has one, and then forgets the launch.
    fn terminate(&mut self) {
        self.end_instance();
        let node = self.case.node;
        let on_its_way_up = *self.permit.want() == Want::Terminate && node.has(Flags::POWERING_UP);
        if node.address.is_some() && !on_its_way_up {
            self.add(Step::Unbind);
        } else if self.case.launch().is_some() {
            self.add(Step::Forget);
        }
    }

    /// DOWN comes first, since a forced power-down alone leaves a dead node's job completing.
    fn power_down(&mut self) {
        self.down_unless_it_is();
        if !self.case.node.has(Flags::POWER_DOWN) {
            self.add(Step::PowerDown(self.permit.to_down(self.reason())));
        }
        self.terminate();
    }

    fn replace_static(&mut self) -> Option<NoCapacity> {
        self.down_unless_it_is();
        self.terminate();
        if self.case.node.has(Flags::POWER_DOWN) {
            None
        } else {
            self.launch_unless(capacity::lacking(self.case, self.view))
        }
    }

    fn reboot(&mut self) {
        let (node, want) = (self.case.node, self.permit.want());
        if *want != Want::RebootAgain {
            self.case.memory.intend_reboot(node, *want == Want::HardReboot, self.case.now);
        }
        // Slurm would wait for these for ever.
        if node.is_busy() {
            self.down();
        }
        // The drain outlasts the reboot, and our Reason makes any later report a new one.
        self.add(Step::Drain(self.reason()));
        let is_hard = self.case.memory.reboot().is_some_and(|reboot| reboot.hard);
        self.add_any(self.permit.to_reboot().map(if is_hard { Step::RebootByEc2 } else { Step::Reboot }));
    }
}
