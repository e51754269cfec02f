//! All the ranks of a job behind one handle, whose calls wait for their results.

mod prepare;
mod run;

use std::sync::{Arc, Weak};
use std::time::Duration;

use cudarc::driver::CudaStream;
use ringsmith_compiler::internal::{Rank, Tuning, check_ranks};
use ringsmith_compiler::{Error, ErrorKind, Lowering, Plan};

use super::device::{Devices, Purpose};
use super::direct::{PreparedDirect, Workspace};
use super::driver::{self, Allocation, MappedWords};
use super::prepared::{ConnectionKey, Modules};
use super::{CudaBuffer, CudaBufferMut, CudaOp, CudaRegistered, DEFAULT_TUNING};
use crate::cache::{PlanCache, Pool};
use crate::failure::{AbortHandle, DEFAULT_TIMEOUT};
use crate::policy::Gpus;
use crate::sequence::Sequence;
use crate::{Element, job};
use prepare::{Connected, ConnectionMemory};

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
    plans: PlanCache<Connected>,
    direct_plans: PlanCache<PreparedDirect>,
    workspace: Workspace,
    connections: Pool<ConnectionKey, ConnectionMemory>,
    modules: Modules,
    /// By device.
    scratch: Vec<Option<Allocation>>,
    devices: Devices,
    status: Arc<MappedWords>,
    timeout: Duration,
    tuning: Tuning,
    lowering: Option<Lowering>,
    registered: Vec<Weak<Allocation>>,
}

impl CudaGroup {
    /// Gives each of `ranks` ranks its own GPU if the first so many can work together, and otherwise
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
                result => return result,
            }
        }
        Self::on_devices(&vec![0; ranks])
    }

    /// Puts rank `r` on GPU `ordinals[r]`. Ranks may share a GPU; different GPUs need peer access.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NoDevice`] without a driver or GPU, or if either is too old.
    /// - [`ErrorKind::InvalidArgument`] for no ranks or too many, or a GPU that does not exist.
    /// - [`ErrorKind::Unsupported`] if two of the GPUs cannot work together.
    /// - [`ErrorKind::Cuda`] if the driver fails.
    pub fn on_devices(ordinals: &[usize]) -> Result<Self, Error> {
        check_ranks(ordinals.len())?;
        let devices = Devices::open(Rank(0), ordinals, Purpose::Calls)?;
        Ok(Self {
            plans: PlanCache::new(),
            direct_plans: PlanCache::new(),
            workspace: Workspace::default(),
            connections: Pool::new(),
            modules: Pool::new(),
            scratch: devices.all.iter().map(|_| None).collect(),
            status: Arc::new(MappedWords::new(devices.all[0].context(), 0)?),
            devices,
            timeout: DEFAULT_TIMEOUT,
            tuning: DEFAULT_TUNING,
            lowering: None,
            registered: Vec::new(),
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.devices.ranks()
    }

    /// The stream that each rank's kernels run on, for allocating and filling its buffers.
    pub fn streams(&self) -> Vec<Arc<CudaStream>> {
        (0..self.ranks() as u32).map(|rank| self.devices.of(Rank(rank)).stream.clone()).collect()
    }

    /// The name of each GPU in use, in the order of their first ranks.
    pub fn device_names(&self) -> Vec<&str> {
        self.devices.all.iter().map(|device| device.name.as_str()).collect()
    }

    /// Bounds each wait inside a kernel. The default is 10 minutes.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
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
        let buffer = CudaRegistered::zeroed(&self.devices.of(Rank(rank as u32)).stream, len)?;
        self.registered.retain(|memory| memory.strong_count() > 0);
        self.registered.push(buffer.memory());
        Ok(buffer)
    }

    /// A handle with which another thread can abort this group.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(self.status.clone())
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

    /// Applies to plans that have not run yet.
    #[doc(hidden)]
    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.tuning = tuning;
    }

    pub(crate) fn gpus(&self) -> Gpus {
        Gpus {
            block_budget: self.devices.block_budget(),
            is_one_grid: self.devices.all.len() == 1,
            cluster: None,
            all_reach_each_other: true,
            sound: crate::policy::Sound::ALL,
            workspace_bytes: usize::MAX,
        }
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
