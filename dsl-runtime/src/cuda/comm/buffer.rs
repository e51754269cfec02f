//! What a communicator's calls borrow: cudarc's slices and views, registered buffers, and scalars.

use std::num::NonZeroU64;
use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use ringsmith_compiler::Error;

use super::Cuda;
use crate::backend::sealed;
use crate::call::Region;
use crate::cuda::driver::Outcome;
use crate::cuda::rank_stream::RankStream;
use crate::element::Reduction;
use crate::{CudaRegistered, Element, Op, ReduceOp, Sink, Source};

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
    check_context(&place.owner, &owner)?;
    let is_captured = place.check_capture()?;
    // cudarc's events order streams only if both handles to the context know of several. Whoever
    // has turned them off has promised to do that instead.
    let is_left_to_cudarc =
        [&owner, &place.owner].map(|stream| stream.context().is_managing_stream_synchronization());
    let is_untracked = !is_captured
        && owner != place.owner
        && owner.context().is_event_tracking()
        && is_left_to_cudarc != [true; 2];
    if is_untracked {
        follow(&place.owner, &owner)?;
    }
    let stream = if is_captured { place.aside.clone() } else { place.owner.clone() };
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

/// A pre-multiplied sum whose scalar is read on the GPU when the kernel runs.
///
/// For a [`CudaGroup`](crate::CudaGroup), it holds one single-element slice for each of its GPUs, in the
/// order of their first ranks. A communicator takes the first slice that is on its rank's GPU.
///
/// ```no_run
/// use ringsmith::PreMulSumOnDevice;
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::prelude::*;
///
/// let mut group = CudaGroup::on_devices(&[0, 0])?;
/// let scalars = [group.streams()[0].clone_htod(&[0.25_f32])?];
/// let mut buffers = [vec![8.0; 100], vec![4.0; 100]];
/// let plan = allreduce_ring::with(2).in_place(true).plan()?;
/// group.run_in_place(plan, &mut buffers, PreMulSumOnDevice(&scalars))?;
/// assert_eq!(buffers[0][0], 3.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PreMulSumOnDevice<'a, T>(pub &'a [CudaSlice<T>]);

impl<'buf, T: Element> Op<'buf, Cuda, T> for PreMulSumOnDevice<'buf, T> {}

impl<'buf, T: Element> sealed::Op<'buf, Cuda, T> for PreMulSumOnDevice<'buf, T> {
    fn lend(self, place: &RankStream) -> Result<(Reduction, Option<Loan<'buf>>), Error> {
        let gpu = place.gpu();
        let scalar =
            self.0.iter().find(|scalar| scalar.ordinal() == gpu).filter(|scalar| scalar.len() == 1);
        let scalar = scalar.ok_or_else(|| {
            Error::invalid(format!("a single-element scalar is needed on GPU {gpu}"))
        })?;
        let (Region { address, .. }, loan) = sealed::Source::<Cuda, T>::lend(scalar, place)?;
        let by_value = ReduceOp::PreMulSum(T::zeroed()).into();
        Ok((Reduction { scalar_address: NonZeroU64::new(address), ..by_value }, Some(loan)))
    }
}

fn check_context(stream: &CudaStream, owner: &CudaStream) -> Result<(), Error> {
    let (wanted, found) = (stream.context(), owner.context());
    if wanted.cu_ctx() != found.cu_ctx() {
        let (wanted, found) = (wanted.ordinal(), found.ordinal());
        return Err(Error::invalid(format!(
            "a buffer on GPU {found} was given to a rank in the primary context of GPU {wanted}"
        )));
    }
    Ok(())
}

/// Makes `stream` wait for what is queued on the buffer's own. cudarc does so only in some modes.
pub(in crate::cuda) fn follow(stream: &CudaStream, owner: &CudaStream) -> Result<(), Error> {
    check_context(stream, owner)?;
    if stream.cu_stream() == owner.cu_stream() {
        return Ok(());
    }
    let queued = owner.record_event(None).asked_to("record an event")?;
    stream.wait(&queued).asked_to("order two streams")
}
