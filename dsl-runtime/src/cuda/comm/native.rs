//! What a native algorithm on GPUs works with: its stream, windows, signals and status word.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::CudaStream;
use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use ringsmith_kernels::transfer_abi::Label;

use super::memory::SharedMemory;
use super::mesh::Posted;
use super::stream::{OutsideCapture, Submission};
use super::{Cuda, lock};
use crate::Peers;

/// Windows that were dropped, with their numbers. Kernels of any rank may still be using them.
type Dropped = Arc<Mutex<Vec<(usize, SharedMemory)>>>;

#[derive(Default)]
pub(super) struct Windows {
    made: usize,
    dropped: Dropped,
}

/// Memory on every rank's GPU that kernels of every rank can reach.
///
/// It stays valid for the launches and graphs that were made before it was dropped.
pub struct CudaWindow {
    memory: Option<(usize, SharedMemory)>,
    dropped: Dropped,
}

impl CudaWindow {
    /// Where this rank's kernels find each rank's part, which is aligned to 256 bytes.
    pub fn addresses(&self) -> &[u64] {
        self.memory.as_ref().map_or(&[], |(_, memory)| memory.addresses())
    }
}

impl Drop for CudaWindow {
    fn drop(&mut self) {
        lock(&self.dropped).extend(self.memory.take());
    }
}

impl std::fmt::Debug for CudaWindow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaWindow({:#x?})", self.addresses())
    }
}

impl Peers<'_, Cuda> {
    /// The stream to launch on. Ask for it in each call.
    ///
    /// Each rank launches its own kernels, and nothing makes two of one process's run side by side
    /// on a GPU. So this fails, like `signal` and `wait`, where ranks of one process share one.
    pub fn stream(&mut self) -> Result<Arc<CudaStream>, Error> {
        self.submission().map(|submission| submission.stream.stream)
    }

    /// The address of a 64-bit word that is 0 until the communicator fails.
    ///
    /// A kernel that waits must read it from time to time, with `ld.relaxed.sys`, and end unless it
    /// is 0. One that has waited for longer than [`timeout`](Self::timeout) stores 1 there and ends.
    pub fn status_address(&self) -> u64 {
        self.executor.site().watch.native_status()
    }

    /// The bound on any one wait.
    pub fn timeout(&self) -> Duration {
        self.member.timeout
    }

    /// Gives every rank `bytes` of zeros that all can reach. All ranks call this together.
    ///
    /// If all have dropped windows and no call was captured, it waits for the stream and frees those.
    pub fn window(&mut self, bytes: usize) -> Result<CudaWindow, Error> {
        if !self.member.all_give(bytes)? {
            return Err(Error::invalid("the ranks ask for windows of different sizes"));
        }
        let _outside = OutsideCapture::begin();
        self.free_dropped_windows()?;
        let memory =
            SharedMemory::for_rank(&self.executor.site().devices, self.member, (bytes, bytes))?;
        // No rank's kernel may spin while another is still mapping.
        self.member.exchange(&[])?;
        let windows = &mut self.executor.held.windows;
        windows.made += 1;
        Ok(CudaWindow { memory: Some((windows.made, memory)), dropped: windows.dropped.clone() })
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

    fn submission(&self) -> Result<Submission, Error> {
        let site = self.executor.site();
        if site.devices.all.len() < site.devices.ranks() {
            let message = "a native algorithm cannot run where ranks of one process share a GPU";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let submission = self.executor.submission(self.member)?;
        site.watch.note_launch(submission.timeout);
        site.watch.note_collective(submission.is_captured);
        Ok(submission)
    }

    fn empty_transfer(&mut self, peer: usize, sends: bool) -> Result<(), Error> {
        crate::job::check_ranks(peer, self.ranks())?;
        let (site, rank, on) = (self.executor.site(), self.member.rank(), self.submission()?);
        let transfer =
            [Posted { peer: Rank(peer as u32), sends, number: 0, address: 0, label: Label(0) }];
        let (queues, device) = (std::iter::once((rank, &transfer[..])), site.devices.home(rank));
        let words = &mut lock(&site.signal_words[device]);
        // SAFETY: it has no buffer, and is on the rank's own stream.
        unsafe { site.mesh.launch((site.mesh.signals, &site.watch), (device, &on), queues, words) }
    }

    fn free_dropped_windows(&mut self) -> Result<(), Error> {
        let dropped = self.executor.held.windows.dropped.clone();
        let is_pinned =
            self.executor.site().watch.has_graphs() || self.executor.stream.is_capturing()?;
        // Rank 0 proposes each in turn, since ranks with different keys drop different windows.
        let mut proposed = 0;
        loop {
            let next = lock(&dropped)
                .iter()
                .map(|&(number, _)| number)
                .filter(|&number| number > proposed)
                .min();
            proposed = self.member.exchange_value(next.unwrap_or(0))?[0];
            if proposed == 0 {
                return Ok(());
            }
            let is_free =
                !is_pinned && lock(&dropped).iter().any(|&(number, _)| number == proposed);
            if self.member.exchange_value(u8::from(is_free))?.contains(&0) {
                continue;
            }
            self.executor.drain(self.member.timeout)?;
            self.member.job().check()?;
            let window =
                lock(&dropped).extract_if(.., |&mut (number, _)| number == proposed).next();
            window.map_or(Ok(()), |(_, memory)| memory.free(self.member))?;
        }
    }
}
