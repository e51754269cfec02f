//! The calling thread's context and capture mode, and access between contexts.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, result};
use ringsmith_compiler::{Error, ErrorKind};

use super::Outcome;

/// While it lives, this thread may allocate, free, load modules and wait. Otherwise a capture on
/// this thread, or a global one on any, would refuse those and be spoiled.
pub(crate) struct OutsideCapture {
    /// Unless the driver would not swap it.
    earlier_mode: Option<CUstreamCaptureMode>,
    _of_this_thread: PhantomData<*const ()>,
}

impl OutsideCapture {
    pub(crate) fn begin() -> Self {
        let earlier_mode = swap_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        Self { earlier_mode, _of_this_thread: PhantomData }
    }

    /// Also makes `context` current.
    pub(super) fn within(context: &CudaContext) -> Result<Self, Error> {
        bind(context).map(|()| Self::begin())
    }
}

impl Drop for OutsideCapture {
    fn drop(&mut self) {
        self.earlier_mode.and_then(swap_mode);
    }
}

/// Makes `context` current. cudarc's `bind_to_thread` would instead return an error that one of its
/// destructors has left there, which ours can neither report nor stop for.
pub fn bind(context: &CudaContext) -> Result<(), Error> {
    // SAFETY: the context is live.
    unsafe { result::ctx::set_current(context.cu_ctx()) }.asked_to("select a GPU")
}

/// The primary context of a GPU, of any age. It leaves the thread's context as it was.
pub fn open_gpu(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    super::library::check_ordinal(ordinal)?;
    let (_context, _outside) = (CurrentContext::save()?, OutsideCapture::begin());
    CudaContext::new(ordinal).asked_to(&format!("open GPU {ordinal}"))
}

/// The GPU of the thread's context. Without one it is GPU 0, as in the CUDA runtime.
pub fn current_gpu() -> Result<usize, Error> {
    super::device_count()?;
    let mut device = 0;
    if !CurrentContext::save()?.0.is_null() {
        // SAFETY: the answer goes to a local.
        unsafe { sys::cuCtxGetDevice(&mut device) }.asked_to("find the current GPU")?;
    }
    Ok(device as usize)
}

/// Makes the context that is current now current again when it is dropped.
pub struct CurrentContext(sys::CUcontext);

impl CurrentContext {
    /// It panics unless there is known to be a driver.
    pub fn save() -> Result<Self, Error> {
        let context = result::ctx::get_current().asked_to("find the current GPU")?;
        Ok(Self(context.unwrap_or(std::ptr::null_mut())))
    }
}

impl Drop for CurrentContext {
    fn drop(&mut self) {
        // SAFETY: it was this thread's a moment ago, and the driver checks the handle.
        let _ = unsafe { result::ctx::set_current(self.0) };
    }
}

/// Returns the mode that this thread had.
fn swap_mode(mut mode: CUstreamCaptureMode) -> Option<CUstreamCaptureMode> {
    // SAFETY: it swaps a valid mode with the thread's.
    unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().ok().map(|()| mode)
}

/// Lets kernels in `from` use what `to` allocates. GPUs that cannot do that are `Unsupported`.
pub(crate) fn enable_peer_access(from: &CudaContext, to: &CudaContext) -> Result<(), Error> {
    let refusal = |cause: &str| {
        let (from, to) = (from.ordinal(), to.ordinal());
        let message = format!("GPU {from} has no peer access to GPU {to}{cause}");
        Err(Error::new(ErrorKind::Unsupported, message))
    };
    if !can_reach(from, to)? {
        return refusal("");
    }
    let _outside = OutsideCapture::within(from)?;
    // SAFETY: both contexts are live.
    match unsafe { sys::cuCtxEnablePeerAccess(to.cu_ctx(), 0) } {
        CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
        CUresult::CUDA_ERROR_TOO_MANY_PEERS => refusal(": it has as many peers as it can"),
        other => other.result().asked_to("enable peer access"),
    }
}

fn can_reach(from: &CudaContext, to: &CudaContext) -> Result<bool, Error> {
    let mut can = 0;
    // SAFETY: both devices exist, and the answer goes to a local.
    let asked = unsafe { sys::cuDeviceCanAccessPeer(&mut can, from.cu_device(), to.cu_device()) };
    asked.result().asked_to("query peer access").map(|()| can != 0)
}
