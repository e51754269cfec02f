//! Reads other processes' ordinary memory with `process_vm_readv`, where the system allows it.
//!
//! It only ever reads, so a rank that gives up on a call can return at once.

use std::io;
use std::sync::Arc;

use libc::iovec;
use ringsmith_compiler::internal::{MAX_PASS_SOURCES, Rank};
use ringsmith_compiler::{Error, ErrorKind};

use super::span::Span;
use crate::host::transport::transport;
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
pub(in crate::host) struct PeerMemory {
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
        let can_read = |rank| memory.read_slice(rank, 0, &mut []).is_ok();
        let works = is_wanted && member.all_ranks().filter(|&rank| is_apart(rank)).all(can_read);
        let copies = Self { memory, pieces: Mapping::private(MAX_PASS_SOURCES * PIECE_BYTES)? };
        let works = member.all_give(works.into())? && works;
        tracing::debug!(rank = member.rank().0, works, "probed for copies between processes");
        Ok(works.then(|| Box::new(copies)))
    }

    pub(super) fn memory(&self) -> &Arc<PeerMemory> {
        &self.memory
    }

    /// Whether `rank` is in another process.
    pub(super) fn reaches(&self, rank: Rank) -> bool {
        self.memory.processes[rank.index()].is_some()
    }

    /// How much of a source to take at once, if it `is_staged` in a [`piece`](Self::piece) or not.
    pub(super) fn most_bytes(is_staged: bool) -> usize {
        if is_staged { PIECE_BYTES } else { MAX_READ_BYTES }
    }

    /// Room for `bytes` of the source with this number.
    pub(super) fn piece(&self, source: usize, bytes: usize) -> Span<'_> {
        Span::of_mapping(&self.pieces).part(source * PIECE_BYTES, bytes)
    }
}

impl PeerMemory {
    /// Fills `to` from an address in the process of `rank`, which must be another.
    pub(super) fn read_slice(&self, rank: Rank, from: u64, to: &mut [u8]) -> Result<(), Error> {
        let to = Span::of_slice(to);
        (0..to.len().max(1)).step_by(MAX_READ_BYTES).try_for_each(|offset| {
            let piece = to.part(offset, (to.len() - offset).min(MAX_READ_BYTES));
            self.read(rank, from.wrapping_add(offset as u64), piece)
        })
    }

    /// The same for as much as the kernel copies at once.
    pub(super) fn read(&self, rank: Rank, from: u64, to: Span<'_>) -> Result<(), Error> {
        let bytes = to.len();
        let failed = |cause: &dyn std::fmt::Display| {
            let message = format!("cannot read the buffer of rank {rank}: {cause}");
            Error::new(ErrorKind::Remote, message).blaming(rank.index())
        };
        let process = self.processes[rank.index()].ok_or_else(|| failed(&"it is in this process"));
        let (Process { id, mark_address, mark }, mut found) = (process?, 0_u64);
        let part = |start: *mut u8, bytes| iovec { iov_base: start.cast(), iov_len: bytes };
        let here = [part((&raw mut found).cast(), 8), part(to.for_writing(bytes), bytes)];
        let there = [
            part(std::ptr::without_provenance_mut(mark_address as usize), 8),
            part(std::ptr::without_provenance_mut(from as usize), bytes),
        ];
        // SAFETY: the kernel writes only a local and a span that can be written, and checks the other addresses.
        let read = unsafe { libc::process_vm_readv(id, here.as_ptr(), 2, there.as_ptr(), 2, 0) };
        match usize::try_from(read) {
            Err(_) => Err(failed(&io::Error::last_os_error())),
            Ok(read) if read == 8 + bytes && found == mark => Ok(()),
            Ok(_) => Err(failed(&"it is no longer there")),
        }
    }
}
