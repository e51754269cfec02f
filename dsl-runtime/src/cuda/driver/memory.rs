//! Memory that kernels use, wherever it comes from.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, result};
use ringsmith_compiler::{Error, ErrorKind};

use super::Outcome;
use super::context::{OutsideCapture, enable_peer_access};
use super::ipc::{Export, Import};
use super::pinned::PinnedSegment;
use super::quiet::{self, Deferred};
use super::shareable::Shareable;
use super::stream::{Event, Stream};
use crate::call::Region;
use crate::cuda::lock;
use crate::shared::Segment;
use crate::trying::Trying;

/// It is freed when the GPUs are next quiet, so dropping it never waits.
pub struct Memory {
    context: Arc<CudaContext>,
    region: Region,
    owner: Owner,
}

enum Owner {
    /// With the events of uses that are not our own kernels.
    Ours(Deferred<(Backing, Mutex<Vec<Arc<Event>>>)>),
    /// A peer's caller, who may free it as soon as all have closed it. So that is not put off.
    Caller { _mapping: Import },
}

enum Backing {
    Device { _freed_with_this: Allocation },
    Shareable(Shareable),
    Host(PinnedSegment),
}

/// From `cuMemAlloc`. Other GPUs of the process can reach it, unlike cudarc's stream-ordered pool.
struct Allocation {
    context: Arc<CudaContext>,
    address: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _outside = OutsideCapture::within(&self.context);
        // SAFETY: it is dropped only when nothing that used it is unfinished.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

impl Memory {
    fn new(context: &Arc<CudaContext>, address: u64, bytes: usize, backing: Backing) -> Self {
        let owner = Owner::Ours(Deferred::new((backing, Mutex::default())));
        Self { context: context.clone(), region: Region { address, bytes }, owner }
    }

    fn of_shareable(context: &Arc<CudaContext>, memory: Shareable) -> Self {
        Self::new(context, memory.address(), memory.bytes(), Backing::Shareable(memory))
    }

    /// On a GPU, for this process.
    pub fn on_device(context: &Arc<CudaContext>, bytes: usize) -> Result<Self, Error> {
        let _outside = OutsideCapture::within(context)?;
        // SAFETY: `read` gives only plain data, for which any bytes will do.
        let address = unsafe { result::malloc_sync(bytes.max(1)) }
            .asked_to(&format!("allocate {bytes} bytes"))?;
        let _freed_with_this = Allocation { context: context.clone(), address };
        Ok(Self::new(context, address, bytes, Backing::Device { _freed_with_this }))
    }

    /// On a GPU, for other processes too. It may be longer than `bytes`.
    pub(crate) fn shareable(context: &Arc<CudaContext>, bytes: usize) -> Result<Self, Error> {
        Ok(Self::of_shareable(context, Shareable::new(context, bytes)?))
    }

    /// Maps all the `bytes` that another process's `shareable` has [exported](Self::export).
    pub(crate) fn import(
        context: &Arc<CudaContext>,
        from: OwnedFd,
        bytes: usize,
    ) -> Result<Self, Error> {
        Ok(Self::of_shareable(context, Shareable::import(context, from.as_fd(), bytes)?))
    }

    /// On the host, for every GPU and process there: new zeros, or what another has exported.
    pub(crate) fn on_host(
        context: &Arc<CudaContext>,
        from: Option<OwnedFd>,
        bytes: usize,
    ) -> Result<Self, Error> {
        let segment = from.map_or_else(Segment::new, |file| Ok(Segment::from_descriptor(file)))?;
        let pinned = PinnedSegment::new(context, segment, bytes)?;
        Ok(Self::new(context, pinned.address, bytes, Backing::Host(pinned)))
    }

    /// The `bytes` at `offset` of an allocation that another process's caller owns.
    pub(crate) fn of_caller(
        context: &Arc<CudaContext>,
        from: Export,
        offset: u64,
        bytes: usize,
    ) -> Result<Self, Error> {
        let _mapping = Import::open(context, from)?;
        let region = Region { address: _mapping.address + offset, bytes };
        Ok(Self { context: context.clone(), region, owner: Owner::Caller { _mapping } })
    }

    fn backing(&self) -> Option<&Backing> {
        match &self.owner {
            Owner::Ours(ours) => Some(&ours.0),
            Owner::Caller { .. } => None,
        }
    }

    /// What another process maps it by.
    pub(crate) fn export(&self) -> Result<OwnedFd, Error> {
        match self.backing() {
            Some(Backing::Shareable(memory)) => memory.export(),
            Some(Backing::Host(pinned)) => {
                pinned.segment.descriptor().try_clone_to_owned().trying("copy a descriptor")
            }
            Some(Backing::Device { .. }) | None => {
                Err(Error::new(ErrorKind::Internal, "this memory is for one process"))
            }
        }
    }

    /// Lets kernels on another GPU of this process use it.
    pub(crate) fn open_to(&self, context: &CudaContext) -> Result<(), Error> {
        match self.backing() {
            Some(Backing::Shareable(memory)) => memory.open_to(context),
            Some(Backing::Host(_)) => Ok(()),
            Some(Backing::Device { .. }) | None => self.open_context_to(context),
        }
    }

    /// Lets them use whatever `cuMemAlloc` gives on its GPU.
    pub(crate) fn open_context_to(&self, context: &CudaContext) -> Result<(), Error> {
        enable_peer_access(context, &self.context)
    }

    /// Keeps it from being freed before what `stream` has queued.
    pub(crate) fn outlive(&self, stream: &Stream) -> Result<(), Error> {
        let event = quiet::track(Event::new(&self.context)?);
        // An event recorded during a capture would mark nothing.
        if stream.capture()?.is_none() {
            event.record(stream)?;
        }
        if let Owner::Ours(ours) = &self.owner {
            lock(&ours.1).push(event);
        }
        Ok(())
    }

    pub(crate) fn region(&self) -> Region {
        self.region
    }

    /// That of its first byte.
    pub fn address(&self) -> u64 {
        self.region.address
    }

    /// Has `copy` queue work on the `bytes` at `offset`, and waits for `stream`.
    fn access(
        &self,
        stream: &Stream,
        (offset, bytes): (usize, usize),
        copy: impl FnOnce(u64) -> Result<(), cudarc::driver::DriverError>,
    ) -> Result<(), Error> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.region.bytes) {
            return Err(Error::new(ErrorKind::Internal, "a copy would leave its memory"));
        }
        if bytes == 0 {
            return Ok(());
        }
        let _outside = OutsideCapture::within(&self.context)?;
        copy(self.address() + offset as u64).asked_to("fill or copy memory")?;
        stream.synchronize(&self.context)
    }

    /// Zeros its first `bytes`. Like `write` and `read`, it returns once `stream` has done so.
    pub(crate) fn clear(&self, stream: &Stream, bytes: usize) -> Result<(), Error> {
        // SAFETY: `access` has checked the bounds.
        self.access(stream, (0, bytes), |at| unsafe {
            result::memset_d8_async(at, 0, bytes, stream.raw())
        })
    }

    /// Copies `values` to `offset`.
    pub fn write<T: Copy>(
        &self,
        stream: &Stream,
        offset: usize,
        values: &[T],
    ) -> Result<(), Error> {
        // SAFETY: `access` checks the bounds, and waits for the copy before `values` can go.
        self.access(stream, (offset, size_of_val(values)), |at| unsafe {
            result::memcpy_htod_async(at, values, stream.raw())
        })
    }

    /// Fills `values` from `offset`.
    pub fn read<T: bytemuck::Pod>(
        &self,
        stream: &Stream,
        offset: usize,
        values: &mut [T],
    ) -> Result<(), Error> {
        // SAFETY: `access` checks the bounds, and waits for the copy before `values` can be used.
        self.access(stream, (offset, size_of_val(values)), |at| unsafe {
            result::memcpy_dtoh_async(values, at, stream.raw())
        })
    }
}
