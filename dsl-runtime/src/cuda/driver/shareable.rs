//! Device memory that other processes can map by its descriptor.
//!
//! It lives until the last of them has unmapped it. A legacy IPC mapping, in contrast, is undefined
//! once its exporter has gone, and a peer's kernel can outlast any rank.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUmemAllocationHandleType};
use ringsmith_compiler::Error;

use super::Outcome;
use super::context::OutsideCapture;

const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// This process's mapping of it.
pub(super) struct Shareable {
    context: Arc<CudaContext>,
    handle: sys::CUmemGenericAllocationHandle,
    /// 0 until it is reserved.
    address: u64,
    is_mapped: bool,
    bytes: usize,
}

fn location(context: &CudaContext) -> sys::CUmemLocation {
    let fields = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, context.cu_device()];
    // SAFETY: it is a type and a device in every version of CUDA, though they name the second differently.
    unsafe { std::mem::transmute::<[i32; 2], sys::CUmemLocation>(fields) }
}

impl Shareable {
    /// At least `bytes`, on the GPU of `context`.
    pub(super) fn new(context: &Arc<CudaContext>, bytes: usize) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        let properties = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: DESCRIPTOR,
            location: location(context),
            win32HandleMetaData: ptr::null_mut(),
            // SAFETY: the flags are integers, and zeros ask for nothing.
            allocFlags: unsafe { std::mem::zeroed() },
        };
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (mut unit, mut handle, what) = (0, 0, format!("allocate {bytes} bytes"));
        // SAFETY: the answer goes to a local.
        unsafe { sys::cuMemGetAllocationGranularity(&mut unit, &properties, least) }
            .asked_to(&what)?;
        let unit = unit.max(1);
        let bytes = bytes.checked_next_multiple_of(unit).unwrap_or(usize::MAX / unit * unit);
        // SAFETY: the handle goes to a local.
        unsafe { sys::cuMemCreate(&mut handle, bytes, &properties, 0) }.asked_to(&what)?;
        Self::map(context, handle, bytes)
    }

    /// Another process's, of which `bytes` must be the whole size.
    pub(super) fn import(
        context: &Arc<CudaContext>,
        descriptor: BorrowedFd<'_>,
        bytes: usize,
    ) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        let (mut handle, number) =
            (0, ptr::without_provenance_mut(descriptor.as_raw_fd() as usize));
        // SAFETY: the driver checks the descriptor, and the handle goes to a local.
        unsafe { sys::cuMemImportFromShareableHandle(&mut handle, number, DESCRIPTOR) }
            .asked_to("import another process's memory")?;
        Self::map(context, handle, bytes)
    }

    fn map(
        context: &Arc<CudaContext>,
        handle: sys::CUmemGenericAllocationHandle,
        bytes: usize,
    ) -> Result<Self, Error> {
        let mut this =
            Self { context: context.clone(), handle, address: 0, is_mapped: false, bytes };
        // SAFETY: the driver picks the addresses.
        unsafe { sys::cuMemAddressReserve(&mut this.address, bytes, 0, 0, 0) }
            .asked_to("reserve addresses")?;
        // SAFETY: they have just been reserved, and the driver checks the handle's size.
        unsafe { sys::cuMemMap(this.address, bytes, 0, handle, 0) }.asked_to("map memory")?;
        this.is_mapped = true;
        this.open_to(context).map(|()| this)
    }

    /// Lets kernels on the GPU of `context` use it.
    pub(super) fn open_to(&self, context: &CudaContext) -> Result<(), Error> {
        let _outside = OutsideCapture::within(context)?;
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: location(context), flags };
        // SAFETY: the range is mapped, and there is one description.
        unsafe { sys::cuMemSetAccess(self.address, self.bytes, &access, 1) }
            .asked_to("give a GPU access to memory")
    }

    pub(super) fn export(&self) -> Result<OwnedFd, Error> {
        let _outside = OutsideCapture::within(&self.context)?;
        let mut number: RawFd = -1;
        let answer = ptr::from_mut(&mut number).cast();
        // SAFETY: for this type of handle, the driver writes one `int`.
        unsafe { sys::cuMemExportToShareableHandle(answer, self.handle, DESCRIPTOR, 0) }
            .asked_to("share memory with other processes")?;
        // SAFETY: the driver has opened it for the caller.
        Ok(unsafe { OwnedFd::from_raw_fd(number) })
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Shareable {
    fn drop(&mut self) {
        let _outside = OutsideCapture::within(&self.context);
        // SAFETY: each step undoes one that succeeded, and no kernel of this process still uses it.
        unsafe {
            if self.is_mapped {
                sys::cuMemUnmap(self.address, self.bytes);
            }
            if self.address != 0 {
                sys::cuMemAddressFree(self.address, self.bytes);
            }
            sys::cuMemRelease(self.handle);
        }
    }
}
