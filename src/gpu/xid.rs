//! What each of NVIDIA's Xid codes calls for by default. docs/gpu.md has the same table.

use crate::config::gpu::Remedy;

pub const OFF_THE_BUS: u32 = 79;

/// `message` is the driver's own text, which decides for a few codes. NVML's events have none.
pub fn remedy(code: u32, message: &str) -> Remedy {
    match code {
        13 | 31 | 43 | 45 | 68 => Remedy::None,
        46 | 48 | 62 | 74 | 95 | 110 | 119 | 120 | 136 | 140 | 143 | 151 | 155 | 156 | 158 => Remedy::Reboot,
        54 | 64 | OFF_THE_BUS | 142 => Remedy::Replace,
        144..=150 if message.split_whitespace().any(|word| word == "Fatal") => Remedy::Reboot,
        154 => new_recovery_action(message).map_or(Remedy::Warn, |action| recovery(action).0),
        _ => Remedy::Warn,
    }
}

pub fn is_fatal(code: u32) -> bool {
    matches!(code, 48 | OFF_THE_BUS | 95)
}

pub fn meaning(code: u32) -> Option<&'static str> {
    Some(match code {
        13 => "graphics engine exception, usually a job's own bug",
        31 => "page fault, usually a job's own bug",
        43 => "a job's channel was stopped",
        45 => "clean-up after an abort or another Xid",
        48 => "double-bit ECC error",
        54 => "auxiliary power is not connected",
        63 => "a row remap was recorded",
        64 => "a row remap failed",
        68 => "video decoder exception",
        74 | 144..=150 => "NVLink error",
        OFF_THE_BUS => "the GPU has fallen off the bus",
        92 => "many single-bit ECC errors",
        94 => "contained memory error",
        95 => "uncontained memory error",
        109 => "context switch timeout",
        119 | 120 => "GSP firmware timeout or error",
        140 => "unrecovered ECC error",
        143 => "initialisation failed",
        154 => "the driver's recovery action changed",
        _ => return None,
    })
}

/// A recovery action, as Xid 154 and NVML number them.
pub fn recovery(action: u64) -> (Remedy, &'static str) {
    match action {
        0 => (Remedy::None, "none"),
        1 => (Remedy::Reboot, "GPU reset required"),
        2 => (Remedy::Reboot, "node reboot required"),
        3 => (Remedy::Warn, "drain P2P"),
        4 => (Remedy::Reboot, "drain and reset"),
        _ => (Remedy::Warn, "other"),
    }
}

fn new_recovery_action(message: &str) -> Option<u64> {
    u64::from_str_radix(message.rsplit_once(" to 0x")?.1.split(' ').next()?, 16).ok()
}
