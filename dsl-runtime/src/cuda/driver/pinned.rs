//! Host memory that GPUs can reach.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::{CudaContext, result, sys};
use ringsmith_compiler::{Error, ErrorKind};

use super::Outcome;
use super::context::OutsideCapture;
use super::quiet::Deferred;
use crate::shared::{Mapping, Segment};

/// Words that this process's threads and GPUs share. They start as zeros.
pub(crate) struct Pinned(Deferred<Words>);

struct Words {
    context: Arc<CudaContext>,
    words: NonNull<[AtomicU64]>,
}

// SAFETY: any thread may free pinned memory.
unsafe impl Send for Words {}
// SAFETY: they are reached only as atomics.
unsafe impl Sync for Words {}

impl Pinned {
    pub(crate) fn new(context: &Arc<CudaContext>, bytes: usize) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let count = bytes.div_ceil(size_of::<AtomicU64>()).max(1);
        // SAFETY: the memory is initialised below, before anything reads it.
        let memory = unsafe { result::malloc_host(count * size_of::<AtomicU64>(), flags) }
            .asked_to("pin memory")?;
        let first = NonNull::new(memory.cast::<AtomicU64>())
            .ok_or_else(|| Error::new(ErrorKind::System, "CUDA pinned no memory"))?;
        // SAFETY: the driver aligns it for any type, and it is large enough.
        unsafe { first.write_bytes(0, count) };
        let words = NonNull::slice_from_raw_parts(first, count);
        Ok(Self(Deferred::new(Words { context: context.clone(), words })))
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: they are initialised, and live as long as `self`.
        unsafe { self.0.words.as_ref() }
    }

    /// With unified addressing, which every supported GPU has, it is the same on all of them.
    pub(crate) fn address(&self) -> u64 {
        self.words().as_ptr() as u64
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        let _outside = OutsideCapture::within(&self.context);
        // SAFETY: it is dropped only when no kernel of ours is running.
        let _ = unsafe { result::free_host(self.words.as_ptr().cast()) };
    }
}

/// A mapping of memory that processes share, which this one has pinned.
pub(super) struct PinnedSegment {
    context: Arc<CudaContext>,
    mapping: Mapping,
    pub(super) segment: Segment,
    /// Where GPUs find it.
    pub(super) address: u64,
}

impl PinnedSegment {
    pub(super) fn new(
        context: &Arc<CudaContext>,
        segment: Segment,
        bytes: usize,
    ) -> Result<Self, Error> {
        let mut mapping = segment.map(0, bytes)?;
        mapping.keep_from_children()?;
        let _outside = OutsideCapture::within(context)?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        let start = mapping.start().cast();
        // SAFETY: the pages stay mapped until they have been unpinned.
        unsafe { sys::cuMemHostRegister_v2(start, mapping.len(), flags) }
            .asked_to("pin shared memory")?;
        let mut this = Self { context: context.clone(), mapping, segment, address: 0 };
        // SAFETY: it is pinned, and the answer goes to a field.
        unsafe { sys::cuMemHostGetDevicePointer_v2(&mut this.address, start, 0) }
            .asked_to("find pinned memory")?;
        Ok(this)
    }
}

impl Drop for PinnedSegment {
    fn drop(&mut self) {
        let _outside = OutsideCapture::within(&self.context);
        // SAFETY: it is dropped only when no kernel of ours is running.
        let _ = unsafe { sys::cuMemHostUnregister(self.mapping.start().cast()) };
    }
}
