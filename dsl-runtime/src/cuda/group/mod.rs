//! All the ranks of a job behind one handle, whose calls wait for their results.

mod buffer;
mod run;

use std::sync::{Arc, Weak};
use std::time::Duration;

pub use buffer::{CudaBuffer, CudaBufferMut, CudaOp};
use cudarc::driver::CudaStream;
use ringsmith_compiler::internal::{Tuning, check_ranks};
use ringsmith_compiler::{Error, ErrorKind, Lowering, Operator, Plan};

use super::comm::new_stream;
use super::driver::{self, Memory, quiet};
use super::gpu::Gpu;
use super::site::Client;
use super::{CudaCommunicator, CudaRegistered};
use crate::failure::{AbortHandle, DEFAULT_TIMEOUT};
use crate::policy::{self, Gpus, Load, Machine};
use crate::sequence::Sequence;
use crate::{Element, job};

/// Ranks on the GPUs of this process, of compute capability 8.0 or later.
///
/// A call returns once its results are in place. A plan's first call with each element type and
/// operator has the driver compile its kernel.
///
/// ```no_run
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::prelude::*;
///
/// let mut group = CudaGroup::new(4)?;
/// let streams = group.streams();
/// let mut buffers = Vec::new();
/// for stream in &streams {
///     buffers.push(stream.clone_htod(&[1.0_f32; 1000])?);
/// }
/// let plan = allreduce_ring::with(4).in_place(true).plan()?;
/// group.run_in_place(plan, &mut buffers, ReduceOp::Sum)?;
/// assert_eq!(streams[3].clone_dtoh(&buffers[3])?, [4.0; 1000]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// A call fails with one of these:
///
/// - [`ErrorKind::InvalidArgument`] if the plan, buffers, operator and lowering do not suit the group
///   or each other, and [`ErrorKind::Unsupported`] if a GPU cannot hold all the plan's blocks. No
///   buffer has changed, and the group can go on.
/// - [`ErrorKind::Timeout`] or [`ErrorKind::Aborted`], which leave the outputs unspecified. Every
///   later call is then `Aborted`.
/// - [`ErrorKind::Cuda`] if the driver fails. Once kernels are being launched, that ends the group too.
pub struct CudaGroup {
    ranks: Vec<CudaCommunicator>,
    /// In the order of their first ranks.
    devices: Vec<(Arc<Gpu>, Arc<CudaStream>)>,
    gpus: Gpus,
    lowering: Option<Lowering>,
    registered: Vec<Weak<Memory>>,
    /// Last, so that it frees what the others leave.
    _collector: quiet::Collector,
}

impl CudaGroup {
    /// Gives each of `ranks` ranks its own GPU if the first so many can all reach each other, and otherwise
    /// puts them all on GPU 0.
    ///
    /// # Errors
    ///
    /// As for [`on_devices`](Self::on_devices).
    pub fn new(ranks: usize) -> Result<Self, Error> {
        check_ranks(ranks)?;
        if driver::device_count()? >= ranks {
            match Self::on_devices(&Vec::from_iter(0..ranks)) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NoDevice) => {}
                Ok(group) if !group.gpus.all_reach_each_other => {}
                result => return result,
            }
        }
        Self::on_devices(&vec![0; ranks])
    }

    /// Puts rank `r` on GPU `ordinals[r]`. Ranks may share a GPU. GPUs with no peer access go through
    /// host memory.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NoDevice`] without a driver or GPU, or if either is too old.
    /// - [`ErrorKind::InvalidArgument`] for no ranks or too many, or a GPU that does not exist.
    /// - [`ErrorKind::Unsupported`] for several GPUs under `CUDA_LAUNCH_BLOCKING=1`.
    /// - [`ErrorKind::Cuda`] if the driver fails, or if the GPUs do not give a known sum.
    pub fn on_devices(ordinals: &[usize]) -> Result<Self, Error> {
        check_ranks(ordinals.len())?;
        let (mut devices, mut streams) = (Vec::<(Arc<Gpu>, Arc<CudaStream>)>::new(), Vec::new());
        for &ordinal in ordinals {
            let known = devices.iter().position(|(gpu, _)| gpu.ordinal() == ordinal);
            if known.is_none() {
                devices.push((Gpu::get(ordinal)?, new_stream(ordinal)?));
            }
            streams.push(devices[known.unwrap_or(devices.len() - 1)].1.clone());
        }
        let ranks = CudaCommunicator::open_all(streams, Client::Group)?;
        let gpus = ranks[0].set_up(|_, executor| Ok(executor.gpus))?;
        Ok(Self {
            ranks,
            devices,
            gpus,
            lowering: None,
            registered: Vec::new(),
            _collector: quiet::Collector,
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    /// The stream that each rank's kernels run on, for allocating and filling its buffers.
    pub fn streams(&self) -> Vec<Arc<CudaStream>> {
        self.ranks.iter().map(|rank| rank.stream().clone()).collect()
    }

    /// The name of each GPU in use, in the order of their first ranks.
    pub fn device_names(&self) -> Vec<&str> {
        self.devices.iter().map(|(gpu, _)| gpu.name.as_str()).collect()
    }

    /// Bounds each wait inside a kernel. The default is 10 minutes.
    pub fn set_timeout(&mut self, timeout: Duration) {
        // Nothing else can be using them.
        for mut engine in self.ranks.iter().flat_map(CudaCommunicator::claim) {
            engine.executor.kernel_timeout = timeout;
            // In a first call the ranks also meet on the host, where one may still be compiling.
            engine.member.set_timeout(timeout.max(DEFAULT_TIMEOUT));
        }
    }

    /// Runs every plan this way, and refuses a call that cannot be run so. With `None`, which is
    /// the default, each call gets the lowering that suits its size and buffers.
    ///
    /// On several GPUs, [`Lowering::Direct`] needs `Vec`s or [registered](Self::alloc_registered)
    /// buffers, and a scalar that is passed by value.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        self.lowering = lowering;
    }

    /// `len` zeros on `rank`'s GPU, which the group's other GPUs can address.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if there is no such rank, and [`ErrorKind::Cuda`] if its GPU
    /// lacks the memory.
    pub fn alloc_registered<T: Element>(
        &mut self,
        rank: usize,
        len: usize,
    ) -> Result<CudaRegistered<T>, Error> {
        job::check_ranks(rank, self.ranks())?;
        quiet::collect();
        let buffer = CudaRegistered::zeroed(self.ranks[rank].stream(), len)?;
        self.registered.retain(|memory| memory.strong_count() > 0);
        self.registered.push(buffer.memory());
        Ok(buffer)
    }

    /// A handle with which another thread can abort this group.
    pub fn abort_handle(&self) -> AbortHandle {
        self.ranks[0].abort_handle()
    }

    /// Runs an out-of-place plan on each rank's input and output.
    pub fn run<T: Element>(
        &mut self,
        plan: &Plan,
        inputs: &[impl CudaBuffer<T>],
        outputs: &mut [impl CudaBufferMut<T>],
        op: impl CudaOp<T>,
    ) -> Result<(), Error> {
        self.lend_and_run(Sequence::once(&plan), Some(inputs), outputs, &op, false).map(drop)
    }

    /// Runs an in-place plan on each rank's one buffer: the larger of its input and output.
    pub fn run_in_place<T: Element>(
        &mut self,
        plan: &Plan,
        buffers: &mut [impl CudaBufferMut<T>],
        op: impl CudaOp<T>,
    ) -> Result<(), Error> {
        self.lend_and_run(Sequence::once(&plan), None::<&[Vec<T>]>, buffers, &op, false).map(drop)
    }

    /// Returns the time between device events before the first launch and after the last.
    #[doc(hidden)]
    pub fn run_sequence<T: Element>(
        &mut self,
        sequence: Sequence<'_>,
        inputs: Option<&[impl CudaBuffer<T>]>,
        outputs: &mut [impl CudaBufferMut<T>],
        op: impl CudaOp<T>,
    ) -> Result<Duration, Error> {
        self.lend_and_run(sequence, inputs, outputs, &op, true)
    }

    #[doc(hidden)]
    pub fn set_tuning(&mut self, tuning: Tuning) {
        // SAFETY: all ranks get the same, and a group makes no sends, whose slots must not change once used.
        self.ranks.iter_mut().for_each(|rank| drop(unsafe { rank.set_tuning(tuning) }));
    }

    /// How it would run `plan` on registered buffers.
    #[doc(hidden)]
    pub fn lowering_for(
        &self,
        plan: &Plan,
        share_bytes: usize,
        operator: Operator,
    ) -> Result<Lowering, Error> {
        self.lowering_under(plan, Load::new(share_bytes, true, operator))
    }

    fn lowering_under(&self, plan: &Plan, load: Load) -> Result<Lowering, Error> {
        policy::lowering(Machine::Cuda(self.gpus), plan, load, self.lowering)
    }
}

impl std::fmt::Debug for CudaGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CudaGroup")
            .field("ranks", &self.ranks())
            .field("devices", &self.device_names())
            .finish()
    }
}
