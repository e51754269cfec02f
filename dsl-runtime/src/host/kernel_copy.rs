//! Reads other processes' ordinary memory with `process_vm_readv`, where the system allows it.
//!
//! It only ever reads, so a rank that gives up on a call can return at once.

use std::io;
use std::sync::Arc;

use libc::iovec;
use ringsmith_compiler::internal::{MAX_PASS_SOURCES, Rank};
use ringsmith_compiler::{Error, ErrorKind};

use super::arithmetic::{Arithmetic, Fold};
use super::transport::transport;
use crate::job::Member;
use crate::shared::Mapping;
use crate::trying::Trying;
use crate::window::Transport;

/// Turns it off, if it is `0`.
const SWITCH: &str = "RINGSMITH_KERNEL_COPIES";
/// What is summed passes through this much of the cache for each source.
const PIECE_BYTES: usize = 128 << 10;
/// The kernel copies less than 2 GiB at once.
const MAX_READ_BYTES: usize = 1 << 30;

/// A process's number means another process in another namespace, or once it has died. So every
/// read also fetches a random word that only the right one has.
#[derive(Clone, Copy)]
struct Process {
    id: libc::pid_t,
    mark_address: u64,
    mark: u64,
}

/// The memory of the other processes of this host.
pub(super) struct PeerMemory {
    /// By rank, and `None` for those in this process.
    processes: Vec<Option<Process>>,
    /// What the others read.
    _mark: Box<u64>,
}

pub(super) struct KernelCopies {
    memory: Arc<PeerMemory>,
    pieces: Mapping,
}

impl KernelCopies {
    /// `None` unless every rank can read those in other processes. All ranks call this together.
    pub(super) fn probe(member: &mut Member) -> Result<Option<Box<Self>>, Error> {
        let mark = Box::new(getrandom::u64().trying("draw a random number")?);
        let is_wanted = std::env::var_os(SWITCH).is_none_or(|value| value != "0");
        let own = [std::process::id().into(), (&raw const *mark).expose_provenance() as u64, *mark];
        let process =
            |[id, mark_address, mark]: [u64; 3]| Process { id: id as _, mark_address, mark };
        let all = member.exchange_value(own)?;
        let is_apart = |rank| transport(member.job(), rank) == Transport::Mapped;
        let processes =
            member.all_ranks().zip(all).map(|(rank, it)| is_apart(rank).then(|| process(it)));
        let memory = Arc::new(PeerMemory { processes: processes.collect(), _mark: mark });
        let can_read = |rank| memory.read_slice(rank, std::ptr::null(), &mut []).is_ok();
        let works = is_wanted && member.all_ranks().filter(|&rank| is_apart(rank)).all(can_read);
        let copies = Self { memory, pieces: Mapping::private(MAX_PASS_SOURCES * PIECE_BYTES)? };
        let works = member.all_give(works.into())? && works;
        tracing::debug!(rank = member.rank().0, works, "probed for copies between processes");
        Ok(works.then(|| Box::new(copies)))
    }

    pub(super) fn memory(&self) -> &Arc<PeerMemory> {
        &self.memory
    }

    /// Does a fold whose sources may have an `owner` in another process.
    ///
    /// # Safety
    ///
    /// As for [`Arithmetic::fold`], but for those sources.
    pub(super) unsafe fn fold(
        &mut self,
        fold: &Fold,
        owner: impl Fn(usize) -> Option<Rank>,
        arithmetic: &Arithmetic,
    ) -> Result<(), Error> {
        let elsewhere =
            |source| owner(source).filter(|rank| self.memory.processes[rank.index()].is_some());
        let is_remote = (0..fold.sources().len()).any(|source| elsewhere(source).is_some());
        let copy = arithmetic.as_copy(fold);
        let step = if is_remote && copy.is_none() { PIECE_BYTES } else { MAX_READ_BYTES };
        for offset in (0..fold.bytes()).step_by(step) {
            let mut piece = fold.part(offset, step.min(fold.bytes() - offset));
            let bytes = piece.bytes();
            for (number, source) in piece.sources_mut().iter_mut().enumerate() {
                let Some(rank) = elsewhere(number) else { continue };
                let near = copy
                    .map_or(self.pieces.start().wrapping_add(number * PIECE_BYTES), |to| {
                        to.wrapping_add(offset)
                    });
                // SAFETY: `near` is this one's own, or a destination, and has room for the piece.
                unsafe { self.memory.read(rank, *source, near, bytes) }?;
                *source = near;
            }
            // SAFETY: all its sources are now here. A copy onto itself does nothing.
            unsafe { arithmetic.fold(&piece) };
        }
        Ok(())
    }
}

impl PeerMemory {
    /// Fills `to` from an address in the process of `rank`, which must be another.
    pub(super) fn read_slice(
        &self,
        rank: Rank,
        from: *const u8,
        to: &mut [u8],
    ) -> Result<(), Error> {
        (0..to.len().max(1)).step_by(MAX_READ_BYTES).try_for_each(|offset| {
            let piece = &mut to[offset..];
            let bytes = piece.len().min(MAX_READ_BYTES);
            // SAFETY: the piece is borrowed mutably, and has that many bytes.
            unsafe { self.read(rank, from.wrapping_add(offset), piece.as_mut_ptr(), bytes) }
        })
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `bytes`.
    unsafe fn read(
        &self,
        rank: Rank,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result<(), Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            let message = format!("cannot read the buffer of rank {rank}: {cause}");
            Error::new(ErrorKind::Remote, message).blaming(rank.index())
        };
        let process = self.processes[rank.index()].ok_or_else(|| failed(&"it is in this process"));
        let (Process { id, mark_address, mark }, mut found) = (process?, 0_u64);
        let part = |start: *mut u8, bytes| iovec { iov_base: start.cast(), iov_len: bytes };
        let here = [part((&raw mut found).cast(), 8), part(to, bytes)];
        let there = [
            part(std::ptr::without_provenance_mut(mark_address as usize), 8),
            part(from.cast_mut(), bytes),
        ];
        // SAFETY: the kernel writes only what `here` names, and checks the other addresses.
        let read = unsafe { libc::process_vm_readv(id, here.as_ptr(), 2, there.as_ptr(), 2, 0) };
        match usize::try_from(read) {
            Err(_) => Err(failed(&io::Error::last_os_error())),
            Ok(read) if read == 8 + bytes && found == mark => Ok(()),
            Ok(_) => Err(failed(&"it is no longer there")),
        }
    }
}
