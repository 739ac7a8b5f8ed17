//! The NVML calls that nvml-wrapper leaves out or cuts short. This is the only `unsafe` code of the program.
//!
//! Each call passes a handle that its wrapper keeps alive, and a zeroed struct of plain numbers of the size that the
//! struct's version announces.

#![allow(unsafe_code)]

use std::mem;

use nvml_wrapper::{
    Device, EventSet, Nvml,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{
    nvmlEccSramErrorStatus_t, nvmlEventData_t, nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t,
};

use super::reading::Fabric;

pub struct XidEvent<'nvml> {
    pub device: Option<Device<'nvml>>,
    pub gpu_instance: Option<u32>,
    pub code: u64,
}

/// The wrapper's own `wait` drops the MIG instance.
pub fn wait<'nvml>(nvml: &'nvml Nvml, set: &EventSet, timeout_ms: u32) -> Result<XidEvent<'nvml>, NvmlError> {
    let call = nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
    // SAFETY: see the module's comment. The device handle comes from this `nvml`.
    unsafe {
        let mut data: nvmlEventData_t = mem::zeroed();
        nvml_try(call(set.handle(), &mut data, timeout_ms))?;
        Ok(XidEvent {
            device: (!data.device.is_null()).then(|| Device::new(data.device, nvml)),
            gpu_instance: Some(data.gpuInstanceId).filter(|&id| id != u32::MAX),
            code: data.eventData,
        })
    }
}

pub fn gpu_instance(slice: &Device) -> Result<u32, NvmlError> {
    let call = nvml_sym(slice.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: see the module's comment.
    nvml_try(unsafe { call(slice.handle(), &mut id) })?;
    Ok(id)
}

pub fn sram_threshold_exceeded(gpu: &Device) -> Result<bool, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: see the module's comment.
    unsafe {
        let mut status = nvmlEccSramErrorStatus_t { version: version::<nvmlEccSramErrorStatus_t>(1), ..mem::zeroed() };
        nvml_try(call(gpu.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

/// Version 2 is the first with the health mask, and later drivers still take it.
pub fn fabric(gpu: &Device) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: see the module's comment.
    unsafe {
        let mut info = nvmlGpuFabricInfo_v2_t { version: version::<nvmlGpuFabricInfo_v2_t>(2), ..mem::zeroed() };
        nvml_try(call(gpu.handle(), (&raw mut info).cast()))?;
        Ok(Fabric { state: info.state.into(), status: info.status, health_mask: info.healthMask })
    }
}

/// For drivers that lack the call above.
pub fn fabric_without_health(gpu: &Device) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: see the module's comment.
    unsafe {
        let mut info: nvmlGpuFabricInfo_t = mem::zeroed();
        nvml_try(call(gpu.handle(), &mut info))?;
        Ok(Fabric { state: info.state.into(), status: info.status, health_mask: 0 })
    }
}

/// NVML's `NVML_STRUCT_VERSION`.
const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}
