//! The buffers that a communicator's calls accept: cudarc's slices and views, and registered ones.

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use ringsmith_compiler::Error;

use super::Cuda;
use super::stream::RankStream;
use crate::backend::sealed;
use crate::call::Region;
use crate::cuda::buffer::{check_context, follow};
use crate::{CudaRegistered, Element, Sink, Source};

/// Once dropped, a buffer's later uses come after what its rank's stream has queued.
pub(crate) struct Loan<'a> {
    /// It borrows `stream`, so it must be dropped first.
    guard: Option<SyncOnDrop<'a>>,
    stream: Arc<CudaStream>,
    /// The buffer's own stream, if cudarc would not make that wait.
    untracked: Option<Arc<CudaStream>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.guard = None;
        if let Some(owner) = &self.untracked {
            owner.context().record_err(owner.join(&self.stream));
        }
    }
}

fn lend<'a>(
    place: &RankStream,
    (owner, bytes): (Arc<CudaStream>, usize),
    pointer: impl FnOnce(&'a CudaStream) -> (u64, SyncOnDrop<'a>),
) -> Result<(Region, Loan<'a>), Error> {
    check_context(&place.stream, &owner)?;
    let is_captured = place.captures_calls()?;
    // cudarc's events order streams only if both handles to the context know of several. Whoever
    // has turned them off has promised to do that instead.
    let is_left_to_cudarc =
        [&owner, &place.stream].map(|stream| stream.context().is_managing_stream_synchronization());
    let is_untracked = !is_captured
        && owner != place.stream
        && owner.context().is_event_tracking()
        && is_left_to_cudarc != [true; 2];
    if is_untracked {
        follow(&place.stream, &owner)?;
    }
    let stream = if is_captured { place.aside.clone() } else { place.stream.clone() };
    // SAFETY: only the guard gets this reference, and the loan keeps the stream for longer.
    let (address, guard) = pointer(unsafe { &*Arc::as_ptr(&stream) });
    let loan = Loan { guard: Some(guard), stream, untracked: is_untracked.then_some(owner) };
    Ok((Region { address, bytes }, loan))
}

fn describe<T>(buffer: &impl DeviceSlice<T>) -> (Arc<CudaStream>, usize) {
    (buffer.stream().clone(), buffer.num_bytes())
}

macro_rules! buffers {
    (sources: $($source:ty),+; sinks: $($sink:ty),+) => {
        $(
            impl<T: Element> Source<Cuda, T> for $source {}

            impl<T: Element> sealed::Source<Cuda, T> for $source {
                fn lend<'a>(&'a self, place: &RankStream) -> Result<(Region, Loan<'a>), Error> {
                    lend(place, describe(self), |stream| self.device_ptr(stream))
                }
            }
        )+
        $(
            impl<T: Element> Sink<Cuda, T> for $sink {}

            impl<T: Element> sealed::Sink<Cuda, T> for $sink {
                fn lend_mut<'a>(&'a mut self, place: &RankStream) -> Result<(Region, Loan<'a>), Error> {
                    lend(place, describe(self), |stream| self.device_ptr_mut(stream))
                }
            }
        )+
    };
}

buffers! {
    sources: CudaSlice<T>, CudaRegistered<T>, CudaView<'_, T>, CudaViewMut<'_, T>;
    sinks: CudaSlice<T>, CudaRegistered<T>, CudaViewMut<'_, T>
}
