//! What a reading of NVML means.

use std::collections::BTreeSet;

use nvml_wrapper_sys::bindings::NVML_GPU_FABRIC_STATE_COMPLETED;

use super::reading::{Answer, Fabric, Failure, Gpu};
use crate::{
    config::gpu::{Remedy, Symptom},
    gpu::{
        card::{Card, Vendor},
        finding::{Finding, Place},
        ledger::Sighting,
        xid,
    },
};

/// NVIDIA takes a card back at this many retired pages, of the 64 that it can record.
const WORN_OUT_PAGES: u64 = 60;

pub fn card(gpu: &Gpu, index: usize) -> Card {
    let name = gpu.minor.map_or_else(|| format!("gpu{index}"), |minor| format!("nvidia{minor}"));
    let card = Card::new(Vendor::Nvidia, name, gpu.uuid.as_deref(), gpu.pci, gpu.model.as_deref());
    Card { slices: gpu.slices.clone().unwrap_or_default(), ..card }
}

/// What it means when NVML fails as a whole, or for one GPU.
pub fn failure(place: Place, failure: &Failure) -> Finding {
    let silence = |action, seconds| {
        Finding::new(Place::Node, Symptom::NvmlTimeout, action, "NVML timeout")
            .with_detail(&format!("NVML has not answered for {seconds} s"))
    };
    match failure {
        Failure::Lost => Sighting::xid(place, xid::OFF_THE_BUS, "").finding(),
        Failure::ResetRequired => Finding::new(place, Symptom::RecoveryAction, Remedy::Reboot, "GPU reset required"),
        Failure::Unsupported => Finding::set_up("NVML is not usable", "the library lacks a basic call"),
        Failure::SetUp(why) => Finding::set_up("NVML is not usable", why),
        Failure::Other(why) => Finding::new(place, Symptom::NvmlError, Remedy::Warn, "NVML error").with_detail(why),
        Failure::Slow(seconds) => silence(Remedy::Warn, seconds),
        Failure::Hung(seconds) => silence(Remedy::Reboot, seconds),
    }
}

/// The examination of one GPU.
pub struct Exam {
    place: Place,
    pub findings: Vec<Finding>,
    /// The checks that it is too old, or too new, for.
    pub not_checked: BTreeSet<&'static str>,
}

impl Exam {
    /// `all` is every GPU of the machine. While it is `booting`, the fabric may still be coming up.
    pub fn of(gpu: &Gpu, place: Place, all: &[&Gpu], booting: bool) -> Self {
        let mut exam = Self { place, findings: Vec::new(), not_checked: BTreeSet::new() };
        if let Some(events) = &gpu.events {
            exam.answer("Xid events", events);
        }
        exam.memory(gpu);
        if let Some(action @ 1..) = exam.answer("recovery action", &gpu.recovery_action) {
            let (remedy, name) = xid::recovery(action);
            exam.find(Symptom::RecoveryAction, remedy, &format!("recovery action {action} ({name})"));
        }
        // MIG turns NVLink off.
        if gpu.slices.is_none() {
            exam.links(gpu, all);
            if let Some(fabric) = exam.answer("fabric", &gpu.fabric) {
                exam.fabric(fabric, booting);
            }
        }
        if exam.answer("slowdown", &gpu.slowed_by_hardware) == Some(true) {
            exam.find(Symptom::Slowdown, Remedy::Warn, "lasting hardware slowdown");
        }
        exam
    }

    fn memory(&mut self, gpu: &Gpu) {
        if let Some(count @ 1..) = self.answer("ECC", &gpu.uncorrected_ecc) {
            // A GPU that remaps rows also counts the errors that it contained, and says below if it needs a reset.
            let remedy = if gpu.remap_pending.is_ok() { Remedy::Warn } else { Remedy::Reboot };
            let finding = Finding::new(self.place.clone(), Symptom::UncorrectedEcc, remedy, "uncorrected ECC error");
            self.findings.push(Finding { count, ..finding });
        }
        if self.answer("SRAM threshold", &gpu.sram_threshold_exceeded) == Some(true) {
            self.find(Symptom::SramThreshold, Remedy::Replace, "SRAM error threshold exceeded");
        }
        if let Some(1..) = self.answer("row remapping", &gpu.remap_pending) {
            self.find(Symptom::RemapPending, Remedy::Reboot, "row remap pending");
        }
        if let Some(1..) = self.answer("row remapping", &gpu.remap_failed) {
            self.find(Symptom::RemapFailed, Remedy::Replace, "row remap failed");
        }
        if self.answer("retired pages", &gpu.retirement_pending) == Some(true) {
            self.find(Symptom::RetirementPending, Remedy::Reboot, "page retirement pending");
        }
        if let Some(pages @ WORN_OUT_PAGES..) = self.answer("retired pages", &gpu.retired_pages) {
            self.find(Symptom::RetiredPages, Remedy::Replace, &format!("{pages} retired pages"));
        }
    }

    /// How many links should be up depends on the board, so the GPU's peers are the measure.
    fn links(&mut self, gpu: &Gpu, all: &[&Gpu]) {
        let peers = all.iter().filter(|peer| peer.model == gpu.model && peer.slices.is_none());
        let most = peers.filter_map(|peer| peer.active_links.clone().ok()).max().unwrap_or(0);
        if let Some(active) = self.answer("NVLink", &gpu.active_links).filter(|&n| n < most) {
            self.find(Symptom::NvlinkDown, Remedy::Warn, &format!("{active} of {most} NVLinks up"));
        }
    }

    fn fabric(&mut self, fabric: Fabric, booting: bool) {
        // The low byte holds four fields of two bits, in which 1 is a fault and 2 is none.
        let is_degraded = (0..4).any(|field| (fabric.health_mask >> (2 * field)) & 3 == 1);
        if fabric.state != NVML_GPU_FABRIC_STATE_COMPLETED {
            if booting {
                self.not_checked.insert("fabric (still starting)");
            } else {
                self.find(Symptom::Fabric, Remedy::Reboot, "fabric never completed");
            }
        } else if fabric.status != 0 {
            self.find(Symptom::Fabric, Remedy::Reboot, &format!("fabric failed with NVML error {}", fabric.status));
        } else if is_degraded {
            self.find(Symptom::FabricDegraded, Remedy::Warn, "fabric degraded");
        }
    }

    fn answer<T: Copy>(&mut self, check: &'static str, answer: &Answer<T>) -> Option<T> {
        if let Err(why) = answer {
            self.not_checked.insert(check);
            self.findings.extend((*why != Failure::Unsupported).then(|| failure(self.place.clone(), why)));
        }
        answer.clone().ok()
    }

    fn find(&mut self, kind: Symptom, remedy: Remedy, fault: &str) {
        self.findings.push(Finding::new(self.place.clone(), kind, remedy, fault));
    }
}
