//! What a native algorithm on GPUs works with: its stream, windows, signals and status word.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::Cuda;
use crate::Peers;
use crate::call::Region;
use crate::cuda::mesh::{Posted, Purpose};
use crate::cuda::order::Submission;
use crate::cuda::registry::{Holder, Lease};
use crate::cuda::{driver, lock};

/// Memory on every rank's GPU that kernels of every rank can reach.
///
/// It stays valid for the launches and graphs that were made before it was dropped.
///
/// ```no_run
/// use ringsmith::native::{CudaWindow, Peers};
/// use ringsmith::{Cuda, Error};
///
/// /// For a native algorithm's context: its window, and where its kernel writes to the next rank.
/// fn inbox(peers: &mut Peers<'_, Cuda>) -> Result<(CudaWindow, u64), Error> {
///     let window = peers.window(1 << 20)?;
///     let next = window.addresses()[(peers.rank() + 1) % peers.ranks()];
///     Ok((window, next))
/// }
/// ```
pub struct CudaWindow {
    addresses: Vec<u64>,
    /// The registry frees it, some time after this has gone.
    _lease: Lease,
}

impl CudaWindow {
    /// Where this rank's kernels find each rank's part, which is aligned to 256 bytes.
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }
}

impl std::fmt::Debug for CudaWindow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaWindow({:#x?})", self.addresses())
    }
}

/// # Errors
///
/// `stream`, `signal` and `wait` are [`ErrorKind::Unsupported`] where ranks of one process share a
/// GPU. So are windows and signals across hosts, and windows on GPUs that cannot reach each other. A
/// peer that does not exist, or windows of different sizes, are [`ErrorKind::InvalidArgument`]. The driver's failures are [`ErrorKind::Cuda`].
impl Peers<'_, Cuda> {
    /// The stream to launch on. Ask for it in each call.
    ///
    /// Each rank launches its own kernels, and nothing makes two of one process's run side by side
    /// on a GPU. So this fails, like `signal` and `wait`, where ranks of one process share one.
    pub fn stream(&mut self) -> Result<Arc<CudaStream>, Error> {
        self.submission().map(|_| self.executor.place.owner.clone())
    }

    /// The address of a 64-bit word that is 0 until the communicator fails.
    ///
    /// A kernel that waits must read it from time to time, with `ld.relaxed.sys`, and end unless it
    /// is 0. One that has waited for longer than [`timeout`](Self::timeout) stores 1 there and ends.
    pub fn status_address(&self) -> u64 {
        self.executor.site.watch.status_word().as_ptr() as u64
    }

    /// The bound on any one wait.
    pub fn timeout(&self) -> Duration {
        self.member.timeout
    }

    /// Gives every rank `bytes` of zeros that all can reach. All ranks call this together.
    ///
    /// If all have dropped windows and no call was captured, it frees those.
    pub fn window(&mut self, bytes: usize) -> Result<CudaWindow, Error> {
        self.member.job().require_one_host("a window")?;
        if !self.member.all_give(bytes)? {
            return Err(Error::invalid("the ranks ask for windows of different sizes"));
        }
        if !self.executor.gpus.all_reach_each_other {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a window needs GPUs that can all reach each other",
            ));
        }
        self.executor.note_native_launches()?;
        let (window, _lease) = self.executor.allocate(self.member, bytes, Holder::Native)?;
        let addresses = self.member.all_ranks().map(|rank| window.part(rank).address).collect();
        Ok(CudaWindow { addresses, _lease })
    }

    /// Puts a signal on the stream, which lets one [`wait`](Self::wait) of `peer` for this rank end.
    /// What the stream wrote before is then visible there. With four signals to `peer` not yet
    /// waited for, the stream waits.
    pub fn signal(&mut self, peer: usize) -> Result<(), Error> {
        self.empty_transfer(peer, true)
    }

    /// Makes the stream wait for the next signal from `peer`, or for the communicator to fail.
    pub fn wait(&mut self, peer: usize) -> Result<(), Error> {
        self.empty_transfer(peer, false)
    }

    fn submission(&self) -> Result<&Submission, Error> {
        let message = "a native algorithm cannot run where ranks of one process share a GPU";
        let own =
            self.executor.native.as_ref().filter(|_| self.executor.site.sites.most_ranks() == 1);
        own.ok_or_else(|| Error::new(ErrorKind::Unsupported, message))
    }

    fn empty_transfer(&mut self, peer: usize, sends: bool) -> Result<(), Error> {
        self.member.job().require_one_host("a signal")?;
        crate::job::check_ranks(peer, self.ranks())?;
        let (site, submission) = (&self.executor.site, self.submission()?);
        let signal = [Posted::of_bytes(0, Rank(peer as u32), sends, Region::default())];
        driver::bind(&site.gpu.context)?;
        let (launcher, watchdog) =
            (site.launcher(&submission.stream), site.watch.watchdog(submission));
        lock(&site.state).mesh(Purpose::Signals)?.launch(
            launcher,
            watchdog,
            [(0, &signal[..])].into_iter(),
        )
    }
}
