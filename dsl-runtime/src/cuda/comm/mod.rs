//! Communicators whose buffers are on GPUs.
//!
//! Each rank's [`executor`] hands its calls to the [`hub`] of its process, which launches them as
//! [`plans`] or [`transfers`] on its [`site`]. A [`watch`] turns what kernels report into the job's
//! failure, and back. A [`proxy`] carries what kernels send to other hosts.

mod buffer;
mod executor;
mod hub;
mod mesh;
mod native;
mod plans;
mod proxy;
mod registry;
mod replays;
mod site;
mod stream;
mod transfers;
mod watch;

use std::sync::Arc;

use cudarc::driver::CudaStream;
pub use native::CudaWindow;
use ringsmith_compiler::internal::Tuning;
use ringsmith_compiler::{Error, ErrorKind};

use super::device::{Device, Purpose};
use super::{driver, lock};
use crate::backend::sealed;
use crate::job::Member;
use crate::{Backend, Communicator, CudaRegistered, Element, Invitation, UniqueId};
use executor::CudaExecutor;
use hub::Hub;
use registry::Lifetime;
use site::Site;
use stream::RankStream;

/// The backend of GPU memory. Buffers are cudarc's `CudaSlice`s and their views, and a call returns
/// once it is on the communicator's stream.
#[derive(Debug)]
pub enum Cuda {}

/// A rank on a GPU of compute capability 8.0 or later.
///
/// A job's ranks are all in one process or each in its own. They may share GPUs, and different GPUs
/// of one host need peer access. Across hosts, each rank is a process.
///
/// ```no_run
/// use ringsmith::prelude::*;
///
/// let comm = CudaCommunicator::from_env()?;
/// let mut sum = comm.stream().clone_htod(&[1.0_f32; 1000])?;
/// comm.all_reduce_in_place(&mut sum, ReduceOp::Sum)?; // returns once it is on the stream
/// comm.synchronize()?;
/// assert_eq!(comm.stream().clone_dtoh(&sum)?[0], comm.ranks() as f32);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Besides the ways in which any job can fail to meet, its constructors fail with:
///
/// - [`ErrorKind::NoDevice`] without a driver or GPU, or if either is too old.
/// - [`ErrorKind::InvalidArgument`] for the per-thread default stream, a stream outside its GPU's
///   primary context, or over 128 ranks on one GPU.
/// - [`ErrorKind::Unsupported`] if two GPUs of a process cannot work together, or a process has
///   several ranks but not all.
/// - [`ErrorKind::Cuda`] if the driver fails, as it does if it cannot map another process's memory.
pub type CudaCommunicator = Communicator<Cuda>;

impl Backend for Cuda {}

impl sealed::Backend for Cuda {
    const NAME: &'static str = "CUDA";
    type Place = RankStream;
    type Executor = crate::stepping::Stepping<CudaExecutor, RankStream>;
    type Loan<'a> = buffer::Loan<'a>;
}

impl CudaCommunicator {
    /// All the ranks of a job within this process, one on each stream. Give each a thread, or drive
    /// them in groups. A stream may appear several times.
    pub fn from_streams(
        streams: impl IntoIterator<Item = Arc<CudaStream>>,
    ) -> Result<Vec<Self>, Error> {
        let streams = streams.into_iter().map(RankStream::new).collect::<Result<Vec<_>, _>>()?;
        let mut members = Member::for_threads(streams.len())?;
        let site =
            Site::for_all(&mut members[0], &Vec::from_iter(streams.iter().map(RankStream::gpu)))?;
        let hub = Hub::new(site, streams.len());
        let open = |(member, stream)| {
            let executor = CudaExecutor::new(&member, &stream, hub.clone())?;
            Ok(Self::new(member, stream, crate::stepping::Stepping::new(executor)))
        };
        Self::all_tuned_from_env(
            members.into_iter().zip(streams).map(open).collect::<Result<_, Error>>()?,
        )
    }

    /// This process's rank of a job that `mpirun`, `srun` or `torchrun` launched, on a new stream.
    ///
    /// Its GPU is its local rank, modulo the number of GPUs that the process can see.
    pub fn from_env() -> Result<Self, Error> {
        let invitation = Invitation::from_env()?;
        let gpu = invitation.local_rank() % driver::device_count()?;
        Self::join(Device::open(gpu, Purpose::Calls)?.stream, &invitation)
    }

    /// Rank `rank` of the `ranks` that have `id`.
    pub fn from_rank(
        stream: Arc<CudaStream>,
        id: UniqueId,
        rank: usize,
        ranks: usize,
    ) -> Result<Self, Error> {
        Self::join(stream, &Invitation::new(id, rank, ranks))
    }

    /// Returns once all ranks have joined, as do `from_env` and `from_rank`.
    pub fn join(stream: Arc<CudaStream>, invitation: &Invitation) -> Result<Self, Error> {
        Self::join_at(invitation, RankStream::new(stream)?)
    }

    /// The stream that its calls go on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.place().stream
    }

    /// `len` zeros that the other ranks can address. A call whose buffers are all registered, on all
    /// ranks, can run with no copies. All ranks call this together, each with the length it needs.
    ///
    /// If all have dropped earlier ones, it waits for the stream and frees those.
    ///
    /// # Errors
    ///
    /// If a rank lacks the memory, all get [`ErrorKind::Cuda`] and can go on. Inside a group it is
    /// [`ErrorKind::InvalidUsage`]. Any other error has ended the communicator.
    pub fn alloc_registered<T: Element>(&self, len: usize) -> Result<CudaRegistered<T>, Error> {
        let bytes = CudaRegistered::<T>::bytes(len);
        self.set_up(|member, executor| {
            let (memory, _) = executor.allocate_together(member, bytes, Lifetime::UntilDropped)?;
            // SAFETY: it is new and zeroed. Peers use it only within calls that have borrowed it.
            let registered = unsafe { CudaRegistered::new(self.stream(), memory, len) };
            // The other ranks have theirs, so this one cannot try again alone.
            registered.map_err(|error| member.job().fail(error))
        })
    }

    /// Puts later calls on another stream of the same GPU, after all that this one has queued.
    /// Neither may be in the middle of a capture.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for a stream that is of another context or is the per-thread
    /// default one, and [`ErrorKind::InvalidUsage`] during a capture.
    pub fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<(), Error> {
        self.relocate(|old, executor| {
            let new = old.moved_to(stream)?;
            if old.is_capturing()? || new.is_capturing()? {
                let message = "a communicator cannot change streams during a capture";
                return Err(Error::new(ErrorKind::InvalidUsage, message));
            }
            let own = executor.stream.moved_to(new.stream.clone())?;
            own.follow(&executor.stream)?;
            executor.stream = own;
            *old = new;
            Ok(())
        })
    }

    /// Waits for the stream, and then [`check`](Self::check)s.
    ///
    /// # Errors
    ///
    /// The failure that has ended the communicator, such as a kernel's [`ErrorKind::Timeout`]; or
    /// [`ErrorKind::InvalidUsage`] while the stream is being captured.
    pub fn synchronize(&self) -> Result<(), Error> {
        let waited = self.place().synchronize();
        self.check().and(waited)
    }

    /// Lets calls be made while the stream is being captured, here and in later splits.
    ///
    /// # Safety
    ///
    /// A graph keeps addresses, and borrows nothing. Whenever one is launched:
    ///
    /// - This communicator and the buffers of its captured calls must be alive, and stay so until
    ///   the launch has finished. cudarc's events know nothing of it, so other uses of the buffers
    ///   must be ordered by hand.
    /// - It must go on this communicator's stream, or be ordered as if it did.
    /// - All ranks must replay the same collective calls, at the same place among their other calls.
    ///
    /// A capture must not begin or end inside a group.
    pub unsafe fn allow_capture(&mut self) -> Result<(), Error> {
        self.relocate(|place, executor| {
            (place.allows_capture, executor.stream.allows_capture) = (true, true);
            Ok(())
        })
    }

    /// # Safety
    ///
    /// All ranks must give the same, before their first call.
    #[doc(hidden)]
    pub unsafe fn set_tuning(&mut self, tuning: Tuning) -> Result<(), Error> {
        self.relocate(|_, executor| {
            let Hub { site, plans, transfers, .. } = executor.hub();
            lock(plans).tuning = tuning;
            let network = site.mesh.messages.limited_to(tuning.fifo_bytes);
            lock(transfers).network = network;
            site.proxy.iter().for_each(|proxy| proxy.set_slot_bytes(network.slot_bytes));
            Ok(())
        })
    }
}
