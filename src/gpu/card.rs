//! One accelerator.

use serde::{Deserialize, Serialize};

use super::pci::Pci;
use crate::config::gpu::Remedy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Vendor {
    Nvidia,
    Neuron,
    Cambricon,
}

#[derive(Clone, Debug, Serialize)]
pub struct Card {
    /// Its file in `/dev`. The number can change from boot to boot.
    pub name: String,
    pub vendor: Vendor,
    /// Its UUID, serial number or PCI address; failing all three, its name.
    pub id: String,
    pub uuid: Option<String>,
    pub pci: Option<Pci>,
    pub model: Option<String>,
    pub slices: Vec<Slice>,
    /// The worst of the findings that hit it.
    pub action: Remedy,
}

impl Card {
    /// `unique` is a UUID or a serial number.
    pub fn new(vendor: Vendor, name: String, unique: Option<&str>, pci: Option<Pci>, model: Option<&str>) -> Self {
        let unique = unique.filter(|text| is_identity(text)).map(str::to_owned);
        Self {
            id: unique.clone().or(pci.map(String::from)).unwrap_or_else(|| name.clone()),
            uuid: unique.filter(|_| vendor == Vendor::Nvidia),
            name,
            vendor,
            pci,
            model: model.map(str::to_owned),
            slices: Vec::new(),
            action: Remedy::None,
        }
    }

    pub fn has_unique_id(&self) -> bool {
        self.id != self.name && Pci::parse(&self.id).is_none()
    }
}

/// A MIG device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub gpu_instance: u32,
    pub uuid: Option<String>,
    pub action: Remedy,
}

/// Whether it can stand in a Reason or a note. Before a GPU is initialised its UUID reads `GPU-????????-…`.
pub fn is_identity(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}
