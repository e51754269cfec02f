//! The memory that all ranks' direct forms share: progress words, and slots for packets.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use crossbeam_utils::CachePadded;
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Cell, Memory, Rank};

use crate::job::{Job, Member};
use crate::policy::PacketRoom;
use crate::shared::{Shareable, Table};
use crate::sync::CACHE_LINE;

/// A packet's flag, and padding that aligns its data. A small one fits the same cache line.
pub(super) fn flag_bytes(data_bytes: usize) -> usize {
    if data_bytes <= CACHE_LINE - 16 { 16 } else { CACHE_LINE }
}

impl PacketRoom {
    /// Where a slot's flag is in a set. That is the same for every plan, so that old data is never
    /// taken for a flag.
    pub(super) fn offset(self, Cell { rank, index, .. }: Cell) -> usize {
        (rank.index() * self.slots + index as usize)
            * (self.slot_bytes + size_of::<CachePadded<u8>>())
    }
}

#[derive(Debug)]
#[repr(C)]
struct Words {
    progress: CachePadded<AtomicU64>,
    /// Not zero while it may be touching other ranks' buffers.
    is_accessing: CachePadded<AtomicU64>,
}

// SAFETY: it holds only atomic integers.
unsafe impl Shareable for Words {}

#[derive(Clone)]
pub(in crate::host) struct Exchange {
    /// By rank. Two sets of all ranks' slots follow them, which calls take in turn.
    words: Table<Words>,
    set_bytes: usize,
    /// If it is on several hosts. The slots of ranks on the others are then only where packets are made.
    job: Option<Arc<Job>>,
}

impl Exchange {
    /// All ranks call this alike.
    pub(in crate::host) fn new(member: &mut Member) -> Result<Self, Error> {
        let (job, ranks) = (member.job().clone(), member.ranks());
        let past_the_last = Cell { rank: Rank(ranks as u32), memory: Memory::Packets, index: 0 };
        let set_bytes = PacketRoom::of(ranks).offset(past_the_last);
        let words = Table::new(ranks, |bytes| {
            let bytes = bytes + 2 * set_bytes;
            let offset = member.reserve(bytes);
            // One process may have thousands of ranks, and make a group for a single call.
            match job.is_one_process() {
                true => job.segment().map_on_demand(offset, bytes),
                false => job.segment().map(offset, bytes),
            }
        })?;
        Ok(Self { words, set_bytes, job: None }.connect(&job))
    }

    /// Lets packets cross to and from the other hosts of `job`, if it has any.
    fn connect(self, job: &Arc<Job>) -> Self {
        let Some(remote) = job.remote() else { return self };
        let (own, rank, room) = (self.clone(), job.rank(), PacketRoom::of(job.ranks()));
        remote.receive_packets(Box::new(move |call, index, data| {
            (index < room.slots as u64 && data.len() <= room.slot_bytes).then(|| {
                let offset =
                    room.offset(Cell { rank, memory: Memory::Packets, index: index as u32 });
                // SAFETY: the slot exists and the data fits, and it is not read before its flag is raised.
                unsafe {
                    let start = own.slots(call).add(offset + flag_bytes(data.len()));
                    start.copy_from_nonoverlapping(data.as_ptr(), data.len());
                    own.flag(call, offset).store(call, Release);
                }
            })
        }));
        Self { job: Some(job.clone()), ..self }
    }

    /// Hands its owner the `bytes` that have been written to `slot`.
    ///
    /// # Safety
    ///
    /// `offset` must be that slot's, and it must hold so many.
    #[inline]
    pub(super) unsafe fn publish(&self, call: u64, slot: Cell, offset: usize, bytes: usize) {
        // SAFETY: the caller vouches for the slot, which only its one sender writes.
        unsafe {
            match self
                .job
                .as_ref()
                .filter(|job| job.is_remote(slot.rank))
                .and_then(|job| job.remote())
            {
                None => self.flag(call, offset).store(call, Release),
                Some(remote) => {
                    let data = self.slots(call).add(offset + flag_bytes(bytes));
                    remote.send_packet(
                        slot.rank,
                        call,
                        slot.index,
                        std::slice::from_raw_parts(data, bytes),
                    );
                }
            }
        }
    }

    pub(super) fn ranks(&self) -> usize {
        self.words.len()
    }

    pub(super) fn progress(&self, rank: Rank) -> &AtomicU64 {
        &self.words[rank.index()].progress
    }

    pub(in crate::host) fn is_accessing(&self, rank: Rank) -> &AtomicU64 {
        &self.words[rank.index()].is_accessing
    }

    /// The set that a call takes.
    #[inline]
    pub(super) fn slots(&self, call: u64) -> *mut u8 {
        self.words.end().wrapping_add(call as usize % 2 * self.set_bytes)
    }

    /// The number of the call whose data a slot holds.
    ///
    /// # Safety
    ///
    /// `offset` must be that of a slot.
    #[inline]
    pub(super) unsafe fn flag(&self, call: u64, offset: usize) -> &AtomicU64 {
        // SAFETY: the slot is inside the mapping and aligned, and its first word is only ever atomic.
        unsafe { AtomicU64::from_ptr(self.slots(call).add(offset).cast()) }
    }
}
