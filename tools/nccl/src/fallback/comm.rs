//! The fallback's side of a communicator. Whatever that starts without blocking is waited for here.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use ringsmith::cudarc::driver::CudaContext;
use ringsmith::cudarc::driver::sys::CUstream;
use ringsmith_runtime::internal::{Memory, Stream, untracked_stream};

use super::{Library, nccl};
use crate::abi::{self, Handle, Id, Status};
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::reduction::Element;
use crate::{Position, lock};

/// Which of NCCL's functions makes a communicator, with its own arguments.
pub(crate) enum Recipe {
    InitRank { ranks: c_int, ids: Vec<Id>, rank: c_int, config: Config },
    Split { color: c_int, key: c_int, config: Config },
    Shrink { excluded: Vec<c_int>, flags: c_int, config: Config },
    Grow { ranks: c_int, id: Option<Box<Id>>, rank: c_int, config: Config },
}

pub(crate) struct NcclComm {
    pub(crate) library: &'static Library,
    /// NCCL writes it, maybe from a thread of its own. It is 0 before that, and once it has been ended.
    handle: Arc<AtomicUsize>,
    /// That of its latest child, which NCCL may write until this one's abort has returned.
    child_handle: Mutex<Option<Arc<AtomicUsize>>>,
    is_aborted: Arc<AtomicBool>,
    /// Keeps it from being ended while it is asked for its status.
    asking: Mutex<()>,
}

impl NcclComm {
    pub(crate) fn new(library: &'static Library, is_aborted: Arc<AtomicBool>) -> Self {
        let (handle, child_handle, asking) = Default::default();
        Self { library, handle, child_handle, is_aborted, asking }
    }

    pub(crate) fn handle(&self) -> Outcome<Handle> {
        let handle = Some(Handle(self.handle.load(Acquire))).filter(|&it| it != Handle::NULL);
        handle.ok_or_else(Failure::aborted)
    }

    /// `None` if this rank is to have no communicator.
    pub(crate) fn make(&self, recipe: &Recipe, parent: Option<&Self>) -> Outcome<Option<Position>> {
        type Configured = *const abi::Config;
        let (library, new) = (self.library, self.handle.as_ptr());
        parent.inspect(|parent| *lock(&parent.child_handle) = Some(self.handle.clone()));
        let from = parent.map_or(Ok(Handle::NULL), Self::handle)?;
        // SAFETY: these are their signatures. The recipe and `new` outlast the wait below.
        unsafe {
            match recipe {
                Recipe::InitRank { ranks, ids, rank, config } => {
                    match (&ids[..], config.as_ptr()) {
                        (&[id], none) if none.is_null() => nccl!(library, ncclCommInitRank(
                        new => *mut usize, *ranks => c_int, id => Id, *rank => c_int)),
                        (&[id], config) => nccl!(library, ncclCommInitRankConfig(
                        new => *mut usize, *ranks => c_int, id => Id, *rank => c_int, config => Configured)),
                        (ids, config) => nccl!(library, ncclCommInitRankScalable(
                        new => *mut usize, *ranks => c_int, *rank => c_int, ids.len() as c_int => c_int,
                        ids.as_ptr() => *const Id, config => Configured)),
                    }
                }
                Recipe::Split { color, key, config } => nccl!(library, ncclCommSplit(
                    from => Handle, *color => c_int, *key => c_int, new => *mut usize,
                    config.as_ptr() => Configured)),
                Recipe::Shrink { excluded, flags, config } => nccl!(library, ncclCommShrink(
                    from => Handle, excluded.as_ptr() => *const c_int, excluded.len() as c_int => c_int,
                    new => *mut usize, config.as_ptr() => Configured, *flags => c_int)),
                Recipe::Grow { ranks, id, rank, config } => nccl!(library, ncclCommGrow(
                    from => Handle, *ranks => c_int, id.as_deref().map_or(ptr::null(), ptr::from_ref) => *const Id,
                    *rank => c_int, new => *mut usize, config.as_ptr() => Configured)),
            }
        }?;
        // Most of these return success while they are still in progress.
        parent.iter().try_for_each(|parent| parent.wait(Status::IN_PROGRESS))?;
        if matches!(recipe, Recipe::Split { color: abi::NO_COLOR, .. }) {
            return Ok(None);
        }
        self.wait(Status::IN_PROGRESS)?;
        let (handle, mut rank, mut ranks) = (self.handle()?, 0, 0);
        // SAFETY: these are their signatures, and the answers go to locals.
        unsafe {
            nccl!(library, ncclCommUserRank(handle => Handle, &mut rank => *mut c_int))?;
            nccl!(library, ncclCommCount(handle => Handle, &mut ranks => *mut c_int))?;
        }
        Ok(Some(Position { rank: rank as usize, ranks: ranks as usize }))
    }

    /// Returns what each rank gives.
    pub(crate) fn exchange<T: Pod>(
        &self,
        context: &Arc<CudaContext>,
        Position { rank, ranks }: Position,
        own: T,
    ) -> Outcome<Vec<T>> {
        let (stream, bytes) = (Stream::from(&untracked_stream(context.ordinal())?), size_of::<T>());
        let (memory, mut all) = (Memory::on_device(context, ranks * bytes)?, vec![own; ranks]);
        memory.write(&stream, 0, &all)?;
        let (whole, handle) = (memory.address(), self.handle()?);
        // SAFETY: that is its signature, and the memory outlasts the wait for the stream.
        let status = unsafe {
            nccl!(self.library, ncclAllGather(whole + (rank * bytes) as u64 => u64, whole => u64,
                bytes => usize, Element::BYTE.number => c_int, handle => Handle, stream.raw() => CUstream))
        }?;
        self.wait(status)?;
        memory.read(&stream, 0, &mut all)?;
        // An abort ends the kernel too.
        self.status().map(|_| all)
    }

    pub(crate) fn status(&self) -> Outcome<Status> {
        let (_asking, mut status) = (lock(&self.asking), Status::SUCCESS);
        let handle = self.handle()?;
        // SAFETY: that is its signature, the handle is live, and the answer goes to a local.
        unsafe {
            nccl!(self.library, ncclCommGetAsyncError(handle => Handle, &mut status => *mut Status))
        }?;
        self.library.check(status)
    }

    /// Returns once the work for which NCCL has answered `status` is no longer in progress.
    pub(crate) fn wait(&self, status: Status) -> Outcome {
        let started = Instant::now();
        while status == Status::IN_PROGRESS && self.status()? == Status::IN_PROGRESS {
            // The abort may have come before NCCL had given a handle to abort.
            if self.is_aborted.load(Relaxed) {
                return Err(Failure::aborted());
            }
            match started.elapsed() < Duration::from_millis(1) {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(200)),
            }
        }
        Ok(())
    }

    pub(crate) fn finalize(&self) -> Outcome {
        let Ok(handle) = self.handle() else { return Ok(()) };
        // SAFETY: that is its signature, and the handle is live.
        self.wait(unsafe { nccl!(self.library, ncclCommFinalize(handle => Handle)) }?)
    }

    /// `None` if it has been ended, or was never made.
    fn take(&self) -> Option<Handle> {
        let _asking = lock(&self.asking);
        Some(Handle(self.handle.swap(0, Relaxed))).filter(|&it| it != Handle::NULL)
    }

    pub(crate) fn destroy(&self) -> Outcome {
        let Some(handle) = self.take() else { return Ok(()) };
        // SAFETY: that is its signature, and nothing else has the handle now.
        unsafe { nccl!(self.library, ncclCommDestroy(handle => Handle)) }.map(drop)
    }

    pub(crate) fn abort(&self) -> Outcome {
        let Some(handle) = self.take() else { return Ok(()) };
        // SAFETY: that is its signature. NCCL lets any thread abort a call that another is in.
        unsafe { nccl!(self.library, ncclCommAbort(handle => Handle)) }.map(drop)
    }
}
