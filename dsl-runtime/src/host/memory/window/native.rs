//! The windows and signals of a native algorithm on the host.

use std::sync::atomic::AtomicU32;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::{SharedWindow, Signals};
use crate::host::Host;
use crate::host::memory::span::pointer;
use crate::job::Member;
use crate::native::Peers;
use crate::sync::CACHE_LINE;

/// Memory of every rank that every rank can reach. It is freed when all have dropped it.
///
/// `Peers::window` makes one. Ringsmith's example `native` has a whole algorithm on it.
pub struct HostWindow {
    window: SharedWindow,
    ranks: usize,
}

impl HostWindow {
    /// `rank`'s part as whole words, which is empty if there is no such rank. Relaxed accesses are
    /// enough where signals order them.
    pub fn words(&self, rank: usize) -> &[AtomicU32] {
        if rank < self.ranks { self.window.atomics(Rank(rank as u32)) } else { &[] }
    }

    /// All of `rank`'s part, aligned to a cache line. It is valid while the window lives, and accesses
    /// through it must be ordered by signals.
    pub fn as_ptr(&self, rank: usize) -> *mut [u8] {
        let part = match rank < self.ranks {
            true => self.window.part(Rank(rank as u32)),
            false => self.window.part(Rank(0)).part(0, 0),
        };
        std::ptr::slice_from_raw_parts_mut(pointer(part), part.bytes)
    }
}

impl std::fmt::Debug for HostWindow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HostWindow({} bytes on each of {} ranks)", self.as_ptr(0).len(), self.ranks)
    }
}

impl Peers<'_, Host> {
    /// Gives every rank `bytes` of zeros that all can reach. All ranks call this together.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the ranks' sizes differ, `Unsupported` on several hosts, and `System` if
    /// the memory cannot be had.
    pub fn window(&mut self, bytes: usize) -> Result<HostWindow, Error> {
        self.member.job().require_one_host("a window")?;
        if !self.member.all_give(bytes)? {
            return Err(Error::invalid("the ranks ask for windows of different sizes"));
        }
        if bytes > 1 << 48 {
            return Err(Error::invalid(format!("a window cannot have {bytes} bytes")));
        }
        self.member.reclaim()?;
        let window = SharedWindow::allocate(self.member, |_| bytes, CACHE_LINE)?;
        Ok(HostWindow { window, ranks: self.ranks() })
    }

    /// Lets one [`wait`](Self::wait) of `peer` for this rank end. What this rank wrote before is
    /// then visible there.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is no such rank, and `Unsupported` on several hosts.
    pub fn signal(&mut self, peer: usize) -> Result<(), Error> {
        self.signals().and_then(|(signals, member)| signals.send(member, peer))
    }

    /// Waits for the next signal from `peer`. Like every wait, it ends if the communicator fails.
    ///
    /// # Errors
    ///
    /// Those of [`signal`](Self::signal), `Timeout`, and whatever has ended the communicator.
    pub fn wait(&mut self, peer: usize) -> Result<(), Error> {
        self.signals().and_then(|(signals, member)| signals.take(member, peer))
    }

    fn signals(&mut self) -> Result<(&mut Signals, &mut Member), Error> {
        self.member.job().require_one_host("a signal")?;
        let absent = || Error::new(ErrorKind::Internal, "a native algorithm has no signals");
        Ok((self.executor.signals.as_mut().ok_or_else(absent)?, self.member))
    }
}
