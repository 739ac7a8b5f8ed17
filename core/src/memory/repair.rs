//! A repair is open from the first sight of a fault until the node is usable again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::NodeMemory;
use crate::model::{Class, Fault, Flags, GpuReport, InstanceId, JobId, Node, Now, Rule, Time, predates};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub cause: Arc<str>,
    /// `Fault::kind` of that.
    pub kind: Option<Arc<str>>,
    /// The same of what was wrong before any remedy failed.
    pub origin: Option<Arc<str>>,
    /// The fault speaks against the instance, as a person's wish or a lack of capacity does not.
    #[serde(default)]
    pub counts: bool,
    /// When a fault that is fatal to jobs was first announced.
    pub fatal_since: Option<Time>,
    pub since: Time,
    /// The instance that had the fault.
    pub instance: Option<InstanceId>,
    /// Since when it takes a place in the pool's budget.
    pub disruptive_since: Option<Time>,
    pub reboot: Option<Reboot>,
    /// The GPU report that was last announced, and when.
    pub report: Option<(String, Time)>,
    /// The job that had the node to itself when a fatal fault was announced.
    pub victim: Option<JobId>,
    /// The rule behind the deferral that was last announced.
    pub deferred: Option<Rule>,
    pub stuck: bool,
    /// Only format 1 set it.
    pub warned_of_jobs: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reboot {
    /// When it was sent, or else intended.
    pub since: Time,
    pub stage: RebootStage,
    /// By EC2.
    #[serde(default)]
    pub hard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RebootStage {
    Intended,
    Sent,
    Refused,
    /// Since when the new slurmd answers.
    Back(Time),
}

/// An admin's `repair`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepairRequest {
    pub who: String,
    pub reason: String,
    pub force: bool,
    /// The one that the admin meant. Absent if the node had none.
    pub instance: Option<InstanceId>,
}

impl RepairRequest {
    pub fn fault(&self) -> Fault {
        Fault::RepairRequested { who: self.who.clone(), reason: self.reason.clone(), force: self.force }
    }
}

impl NodeMemory {
    readers! {
        repair: Option<&Repair> = as_deref;
        replaced: Option<Time> = clone;
        replaced_for: Option<&str> = as_deref;
    }

    /// Unless it was of an earlier instance.
    pub fn reboot(&self) -> Option<&Reboot> {
        self.repair().filter(|it| it.instance.as_ref() == self.launch().map(|it| &it.instance))?.reboot.as_ref()
    }

    /// Unless it is for another instance than the node has.
    pub fn repair_request(&self) -> Option<&RepairRequest> {
        self.repair_request.as_deref().filter(|it| it.instance.as_ref() == self.launch().map(|it| &it.instance))
    }

    /// The repair under way began as planned work.
    pub fn is_planned(&self) -> bool {
        self.repair().is_some_and(|repair| matches!(repair.origin.as_deref(), Some("rollout" | "scheduled")))
    }

    /// A stuck repair gives up its place.
    pub fn takes_a_place(&self) -> bool {
        self.repair().is_some_and(|repair| repair.disruptive_since.is_some() && !repair.stuck)
    }

    /// When the report was announced, if it was.
    pub fn announced(&self, report: &GpuReport) -> Option<Time> {
        let (text, since) = self.repair()?.report.as_ref()?;
        (*text == report.to_string()).then_some(*since)
    }

    fn change_repair<T>(&mut self, change: impl FnOnce(&mut Repair) -> T) -> Option<T> {
        self.repair.as_deref_mut().map(change)
    }

    pub fn repair_requested(&mut self, request: RepairRequest) {
        (self.repair_request, self.short_lives) = (Some(Box::new(request)), None);
    }

    /// Format 1 named no instance, and meant the one that the node had.
    pub fn repair_request_named(&mut self) {
        if let Some(request) = &mut self.repair_request {
            request.instance = self.launch.as_ref().map(|launch| launch.instance.clone());
        }
    }

    /// Asked of a node at rest, it must not strike the next instance.
    pub fn repair_request_met(&mut self) {
        self.repair_request = None;
    }

    /// Opens a repair, or gives the open one its latest cause. Says whether that is news.
    pub fn fault_seen(&mut self, fault: &Fault, now: Now) -> bool {
        let instance = self.launch().map(|launch| launch.instance.clone());
        let mut is_new = self.repair().is_none_or(|repair| repair.instance != instance);
        let repair = self.repair.get_or_insert_with(|| Repair { since: now.steady, ..Repair::default() }.into());
        if is_new {
            let Repair { since, disruptive_since, stuck, .. } = **repair;
            **repair = Repair { since, disruptive_since, stuck, instance, ..Repair::default() };
        }
        repair.cause = fault.to_string().into();
        let Some(kind) = fault.kind() else { return is_new };
        is_new |= repair.kind.replace(kind.into()).is_some_and(|before| *before != *kind);
        if !fault.is_failed_remedy() {
            let is_blameless = matches!(fault, Fault::TakenBack(..) | Fault::Unwanted | Fault::StuckPowerDown(_));
            repair.counts = matches!(fault.class(), Class::Fault | Class::Unused) && !is_blameless;
            repair.origin = Some(kind.into());
            // A fault after our reboot is the end of that reboot.
            is_new |= repair.reboot.take_if(|reboot| matches!(reboot.stage, RebootStage::Back(_))).is_some();
        }
        is_new
    }

    pub fn repair_ended(&mut self) -> Option<Box<Repair>> {
        self.repair.take()
    }

    pub fn report_announced(&mut self, report: &GpuReport, victim: Option<JobId>, now: Now) {
        self.change_repair(|repair| {
            repair.report = Some((report.to_string(), now.steady));
            if report.fatal && repair.fatal_since.is_none() {
                (repair.fatal_since, repair.victim) = (Some(now.steady), victim);
            }
        });
    }

    /// Says whether that is news.
    pub fn deferred(&mut self, rule: Rule) -> bool {
        self.change_repair(|repair| repair.deferred.replace(rule) != Some(rule)) == Some(true)
    }

    pub fn got_stuck(&mut self) {
        self.change_repair(|repair| repair.stuck = true);
    }

    pub fn took_a_place(&mut self, now: Now) {
        self.change_repair(|repair| (repair.disruptive_since, repair.stuck) = (Some(now.steady), false));
    }

    pub fn gave_up_its_place(&mut self) {
        self.change_repair(|repair| repair.disruptive_since = None);
    }

    /// A remedy may be let through long before it can be carried out. The clock of a place starts with the first one.
    fn remedy_begins(&mut self, now: Now) {
        let rebooted = self.launch().and_then(|launch| launch.rebooted);
        self.change_repair(|repair| {
            repair.disruptive_since.as_mut().filter(|since| Some(**since) > rebooted).map(|since| *since = now.steady)
        });
    }

    pub fn intend_replace(&mut self, now: Now) {
        self.remedy_begins(now);
        (self.replaced, self.replaced_for) = (Some(now.steady), self.repair().and_then(|it| it.origin.clone()));
    }

    pub fn intend_reboot(&mut self, node: &Node, hard: bool, now: Now) {
        let reboot = Some(Reboot { since: now.steady, stage: RebootStage::Intended, hard });
        self.change_repair(|repair| repair.reboot = reboot);
        // An earlier intent to terminate it, which was never carried out, is given up.
        self.change_launch(|it| (it.slurmd_start, it.terminating) = (node.slurmd_start.or(it.slurmd_start), false));
    }

    pub fn reboot_abandoned(&mut self) {
        self.change_repair(|repair| repair.reboot = None);
    }

    /// Only this starts its clock, and lets the ladder climb past it.
    pub fn reboot_sent(&mut self, now: Now) {
        let Some(repair) = self.repair.as_deref_mut() else { return };
        let Some(reboot) = &mut repair.reboot else { return };
        (reboot.since, reboot.stage, repair.report, repair.fatal_since) = (now.steady, RebootStage::Sent, None, None);
        let kind = repair.origin.clone();
        self.remedy_begins(now);
        self.change_launch(|launch| {
            launch.rebooted = Some(now.steady);
            launch.rebooted_for.extend(kind.map(|kind| (kind, now.steady)));
        });
    }

    pub fn reboot_refused(&mut self) {
        self.reboot_reached(RebootStage::Refused);
    }

    /// Follows our reboot by what Slurm shows.
    pub fn reboot_seen(&mut self, node: &Node, now: Now) {
        let Some(&Reboot { stage, hard, since }) = self.reboot() else { return };
        let restarted =
            node.slurmd_start.is_some() && self.launch().is_some_and(|it| it.slurmd_start != node.slurmd_start);
        let pending = node.has(Flags::REBOOT_REQUESTED | Flags::REBOOT_ISSUED);
        // A slurmd that someone has restarted does not show that our call arrived.
        let has_booted =
            stage != RebootStage::Intended || node.boot_time.is_some_and(|at| !predates(now.mark(at), since));
        let is_back = restarted && has_booted && !pending && node.answers();
        if stage == RebootStage::Intended && (is_back || pending && !hard) {
            self.reboot_sent(now);
        }
        if node.in_service() {
            self.reboot_abandoned();
        } else if is_back && matches!(stage, RebootStage::Intended | RebootStage::Sent) {
            self.reboot_reached(RebootStage::Back(now.steady));
        }
    }

    fn reboot_reached(&mut self, stage: RebootStage) {
        self.change_repair(|repair| repair.reboot.iter_mut().for_each(|reboot| reboot.stage = stage));
    }

    /// When we last rebooted this launch for such a fault. Format 1 did not keep what a reboot was for.
    pub fn rebooted_for(&self, kind: &str) -> Option<Time> {
        let launch = self.launch()?;
        launch.rebooted_for.get(kind).copied().or(launch.rebooted.filter(|_| launch.rebooted_for.is_empty()))
    }
}
