//! Whether all the cards are there. One that was absent at boot leaves no other trace.

use nix::unistd::{AccessFlags, access};

use super::{
    card::{Card, Vendor},
    devices,
    finding::{Finding, Place},
    machine::Machine,
    nvml::reading::{Failure, Gpu, Reading},
};
use crate::config::gpu::{Remedy, Symptom};

const NVIDIA: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";

#[derive(Clone, Copy, Debug)]
pub enum Expected {
    Cards(u16),
    /// Slurm's count, which may be of MIG slices, or of another vendor's GPUs.
    Gres(u16),
}

impl Expected {
    pub fn cards(self, machine: &Machine, found: &[Card]) -> Option<usize> {
        match self {
            Self::Cards(count) => Some(count.into()),
            Self::Gres(count) => {
                let is_known = !found.is_empty() || machine.path("dev/nvidiactl").exists();
                let has_slices = found.iter().any(|card| !card.slices.is_empty()) || devices::has_mig_slices(machine);
                (is_known && !has_slices).then_some(count.into())
            }
        }
    }
}

/// A device file can outlive its card, so NVML has the last word on those that it is allowed to see.
pub fn works(card: &Card, machine: &Machine, reading: Option<&Reading>) -> bool {
    let Some(Ok(gpus)) = reading.filter(|_| card.vendor == Vendor::Nvidia) else { return true };
    let may_be_it = |gpu: &Gpu| gpu.minor.is_none_or(|minor| card.name == format!("nvidia{minor}"));
    let file = machine.path("dev").join(&card.name);
    // Inside a job, the device cgroup hides the other jobs' GPUs from NVML.
    let is_hidden = || access(&file, AccessFlags::R_OK | AccessFlags::W_OK).is_err();
    gpus.iter().any(|gpu| gpu.as_ref().map_or_else(|why| matches!(why, Failure::SetUp(_)), may_be_it)) || is_hidden()
}

pub fn shortfall(machine: &Machine, working: usize, expected: usize) -> Option<Finding> {
    if working >= expected {
        return None;
    }
    let has_driver = machine.path("dev/nvidiactl").exists();
    if working == 0 && !has_driver && machine.count_on_bus(NVIDIA, "class", DISPLAY_CLASS) >= expected {
        return Some(Finding::set_up("no NVIDIA driver", "the GPUs are on the PCI bus, but have no device files"));
    }
    Some(Finding::new(Place::Node, Symptom::Missing, Remedy::Reboot, format!("found {working} of {expected} cards")))
}

pub fn departure(card: &Card) -> Finding {
    let finding = Finding::new(Place::Named(card.name.clone()), Symptom::Missing, Remedy::Reboot, "is gone");
    Finding { id: card.has_unique_id().then(|| card.id.clone()), ..finding }
}
