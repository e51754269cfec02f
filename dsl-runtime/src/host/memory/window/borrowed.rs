//! Windows on memory that the ranks already own.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::SharedWindow;
use crate::Element;
use crate::call::Region;
use crate::host::Host;
use crate::host::memory::kernel_copy::PeerMemory;
use crate::host::memory::span::{pointer, region};
use crate::host::transport::transport;
use crate::job::{Job, check_ranks};
use crate::native::Peers;
use crate::sync::CACHE_LINE;
use crate::window::{Transport, Window};

/// In a rank's word, once it has dropped the window. The rest counts readers in its process.
const CLOSED: u64 = 1 << 63;

/// Memory that each rank already owned, and that every rank can read with no copy in between.
/// `Peers::register` makes one.
pub struct BorrowedWindow {
    /// Each part has its address in its owner's process. What keeps them usable is a word for each.
    window: Window<SharedWindow>,
    job: Arc<Job>,
    peer_memory: Option<Arc<PeerMemory>>,
}

impl Peers<'_, Host> {
    /// Lets every rank read `memory`, such as the input of the call. All ranks call this together,
    /// each with the length that it has.
    ///
    /// # Safety
    ///
    /// `memory` must be initialised, and stay allocated until this rank drops the window. Signals
    /// must order each write to it against the other ranks' reads.
    ///
    /// # Errors
    ///
    /// `Unsupported` on several hosts, and between processes if the system does not let them read
    /// each other's memory.
    pub unsafe fn register<T: Element>(
        &mut self,
        memory: *const [T],
    ) -> Result<BorrowedWindow, Error> {
        let job = self.member.job().clone();
        job.require_one_host("a window")?;
        let peer_memory = self.executor.plans.direct.memory.peer_memory().cloned();
        if peer_memory.is_none() && !job.is_one_process() {
            let message = "the ranks' processes may not read each other's memory";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let own = region(memory.cast::<T>().cast_mut(), memory.len());
        self.member.reclaim()?;
        let words = SharedWindow::allocate(self.member, |_| size_of::<u64>(), CACHE_LINE)?;
        // Peers may read as soon as they have the address, so from here on a failure must close it.
        let guard = Closing(&words.atomics::<AtomicU64>(job.rank())[0]);
        let all = self.member.exchange_value([own.address, own.bytes as u64])?;
        std::mem::forget(guard);
        let parts = all.iter().map(|&[address, bytes]| Region { address, bytes: bytes as usize });
        Ok(BorrowedWindow { window: Window::new(parts.collect(), words), job, peer_memory })
    }
}

/// Closes a rank's part when it is dropped. After that, no reader in this process touches it.
struct Closing<'a>(&'a AtomicU64);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(CLOSED, SeqCst);
        // A reader only copies, and never waits.
        while self.0.load(Acquire) != CLOSED {
            std::thread::yield_now();
        }
    }
}

impl BorrowedWindow {
    /// How many bytes `rank` has registered, or 0 if there is no such rank.
    pub fn bytes(&self, rank: usize) -> usize {
        if rank < self.job.ranks() { self.window.part(Rank(rank as u32)).bytes } else { 0 }
    }

    /// Fills `into` from `rank`'s memory, starting `start` elements in.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is no such rank or range, and `Remote` if that rank has dropped
    /// the window or died.
    pub fn read<T: Element>(&self, rank: usize, start: usize, into: &mut [T]) -> Result<(), Error> {
        T::erase(into)
            .fill(|into| self.read_bytes(rank, start.saturating_mul(size_of::<T>()), into))
    }

    fn read_bytes(&self, rank: usize, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        check_ranks(rank, self.job.ranks())?;
        let owner = Rank(rank as u32);
        let part = self.window.part(owner);
        if offset.saturating_add(into.len()) > part.bytes {
            let (wanted, bytes) = (into.len(), part.bytes);
            return Err(Error::invalid(format!(
                "{wanted} bytes from {offset} on are not within the {bytes} that rank {rank} has registered"
            )));
        }
        let (source, word) = (part.part(offset, into.len()), self.word(owner));
        let is_near = transport(&self.job, owner) == Transport::AddressSpace;
        let is_open = match self.peer_memory.as_deref().filter(|_| !is_near) {
            Some(memory) => {
                let outcome = memory.read_slice(owner, source.address, into);
                // Its owner does not wait for another process, which may be stopped.
                fence(SeqCst);
                let is_open = word.load(Relaxed) & CLOSED == 0;
                if is_open { outcome.map(|()| true)? } else { false }
            }
            None => {
                let is_open = word.fetch_add(1, Acquire) & CLOSED == 0;
                if is_open {
                    // SAFETY: the range is within what a rank of this process has registered, and
                    // that rank does not finish closing it while this is counted as a reader.
                    unsafe { into.as_mut_ptr().copy_from(pointer(source), into.len()) };
                }
                word.fetch_sub(1, Release);
                is_open
            }
        };
        let message = || format!("rank {rank} has dropped the window");
        if is_open { Ok(()) } else { Err(Error::new(ErrorKind::Remote, message()).blaming(rank)) }
    }

    fn word(&self, rank: Rank) -> &AtomicU64 {
        &self.window.memory().atomics(rank)[0]
    }
}

impl Drop for BorrowedWindow {
    fn drop(&mut self) {
        drop(Closing(self.word(self.job.rank())));
    }
}

impl std::fmt::Debug for BorrowedWindow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "BorrowedWindow({} bytes)", self.bytes(self.job.rank().index()))
    }
}
