//! Legacy IPC, which is the only way to share memory that a caller has allocated.
//!
//! A mapping is undefined once its exporter has freed the memory or gone. So kernels use one only
//! within a direct form, which its owner's call outlasts.

use std::ptr;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::CUpointer_attribute::{
    self, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
};
use cudarc::driver::{CudaContext, sys};
use ringsmith_compiler::Error;

use super::Outcome;
use super::context::OutsideCapture;
use crate::call::Region;

/// Where `region` starts in the allocation that holds it, if that is from `cuMemAlloc` on the GPU of
/// `context`. Other GPUs cannot be given access to anything else.
pub(crate) fn is_exportable(context: &CudaContext, region: Region) -> Result<Option<u64>, Error> {
    let _outside = OutsideCapture::within(context)?;
    let attribute = |attribute: CUpointer_attribute| {
        let mut value = 0_u64;
        // SAFETY: the driver checks the address, and neither attribute is longer than the local.
        unsafe {
            sys::cuPointerGetAttribute(ptr::from_mut(&mut value).cast(), attribute, region.address)
        }
        .result()
        .ok()
        .map(|()| value)
    };
    if attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE).is_none_or(|is| is == 0)
        || attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) != Some(context.ordinal() as u64)
    {
        return Ok(None);
    }
    let (mut start, mut bytes) = (0, 0);
    // SAFETY: the answers go to locals.
    unsafe { sys::cuMemGetAddressRange_v2(&mut start, &mut bytes, region.address) }
        .asked_to("find an allocation")?;
    let offset = region.address - start;
    Ok((offset.saturating_add(region.bytes as u64) <= bytes as u64).then_some(offset))
}

/// What another process opens an allocation by.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Export([u64; 8]);

impl Export {
    /// Of the allocation that starts at `address`.
    pub(crate) fn new(context: &CudaContext, address: u64) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the driver checks the address, and the answer goes to a local.
        unsafe { sys::cuIpcGetMemHandle(&mut handle, address) }
            .asked_to("share memory with other processes")?;
        Ok(Self(bytemuck::cast(handle.reserved)))
    }
}

/// Another process's allocation.
pub(super) struct Import {
    context: Arc<CudaContext>,
    pub(super) address: u64,
}

impl Import {
    pub(super) fn open(context: &Arc<CudaContext>, Export(handle): Export) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        let (handle, mut address) = (sys::CUipcMemHandle { reserved: bytemuck::cast(handle) }, 0);
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle, and the answer goes to a local.
        unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) }
            .asked_to("map another process's memory")?;
        Ok(Self { context: context.clone(), address })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let _outside = OutsideCapture::within(&self.context);
        // SAFETY: its owner has waited for the kernels that use it.
        let _ = unsafe { sys::cuIpcCloseMemHandle(self.address) };
    }
}
