//! The host's windows.
//!
//! A window that Ringsmith allocates lies in the job's shared memory, where every rank of the host can
//! load and store on it. Memory that a caller owns is addressed directly within a process, and read
//! through the kernel from another.

#[expect(unsafe_code, reason = "reads memory that a peer owns")]
mod borrowed;
mod native;
#[expect(unsafe_code, reason = "lends a part of a window as a slice")]
mod registered;
mod registry;
mod signals;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub use borrowed::BorrowedWindow;
pub use native::HostWindow;
pub use registered::HostRegistered;
pub(super) use registry::Registry;
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
pub(in crate::host) use signals::Signals;

use super::span::region;
use crate::call::Region;
use crate::host::transport::transport;
use crate::job::{Lease, Member};
use crate::shared::{Segment, Shareable, Table};
use crate::window::Window;

pub(super) type SharedWindow = Window<Pages>;

/// The words at the start of the pages. They count the ranks that have unmapped them, and those
/// that have given up their parts.
const UNMAPPED: usize = 0;
const RELEASED: usize = 1;

/// One rank's mapping of a window in the job's memory, which the last to unmap it frees.
pub(super) struct Pages {
    header: Table<AtomicU64>,
    segment: Arc<Segment>,
    lease: Lease,
    /// How many ranks map it.
    users: u64,
}

impl SharedWindow {
    /// Gives each rank its number of zero bytes, at a multiple of `alignment`, which is at least a
    /// cache line. All ranks call this alike, and none waits for another.
    pub(super) fn allocate(
        member: &mut Member,
        bytes_of: impl Fn(Rank) -> usize,
        alignment: usize,
    ) -> Result<Self, Error> {
        let mut end = alignment;
        let mut starts = Vec::with_capacity(member.ranks());
        for rank in member.all_ranks() {
            starts.push(end);
            let room = bytes_of(rank).checked_next_multiple_of(alignment);
            end = room.and_then(|room| end.checked_add(room)).ok_or_else(|| {
                Error::invalid(format!("a window cannot have {} bytes", bytes_of(rank)))
            })?;
        }
        let (lease, job) = (member.lease(end), member.job());
        let (segment, rank, offset) = (job.segment().clone(), job.rank(), lease.offset);
        // Each allocates its own, which puts it near its core.
        segment.allocate(offset + starts[rank.index()] as u64, bytes_of(rank))?;
        let header = Table::new(2, |_| segment.map_on_demand(offset, end))?;
        let is_near = |&rank: &Rank| transport(job, rank).is_direct();
        let part = |(rank, start)| match is_near(&rank) {
            true => region(header.mapping().start().wrapping_add(start), bytes_of(rank)),
            false => Region::default(),
        };
        let parts = member.all_ranks().zip(starts).map(part).collect();
        let users = member.all_ranks().filter(is_near).count() as u64;
        Ok(Self::new(parts, Pages { header, segment, lease, users }))
    }

    /// `rank`'s part as whole atomic values.
    pub(super) fn atomics<T: Shareable>(&self, rank: Rank) -> &[T] {
        let (pages, part) = (self.memory(), self.part(rank));
        pages.header.mapping().view(pages.start_of(part), part.bytes / size_of::<T>())
    }

    /// Where in the job's memory `rank`'s part is.
    fn place_of(&self, rank: Rank) -> u64 {
        self.memory().lease.offset + self.memory().start_of(self.part(rank)) as u64
    }

    /// Frees this rank's own part, which must start at a page, before the rest.
    fn release(&self, rank: Rank) {
        let (Pages { header, segment, .. }, bytes) = (self.memory(), self.part(rank).bytes);
        if bytes > 0 {
            segment.discard(self.place_of(rank), bytes);
        }
        header[RELEASED].fetch_add(1, Release);
    }

    fn is_released_by_all(&self) -> bool {
        self.memory().header[RELEASED].load(Acquire) == self.memory().users
    }

    /// Swaps this rank's own part, which must start at a page, for a copy that no peer can write.
    fn detach(&self, rank: Rank) -> Result<(), Error> {
        let (pages, part) = (self.memory(), self.part(rank));
        let start = pages.start_of(part);
        pages.segment.make_private(
            pages.lease.offset,
            pages.header.mapping(),
            start..start + part.bytes,
        )
    }
}

impl Pages {
    fn start_of(&self, part: Region) -> usize {
        (part.address as usize).saturating_sub(self.header.mapping().start().addr())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let is_last = self.header[UNMAPPED].fetch_add(1, AcqRel) + 1 == self.users;
        if !is_last || self.segment.discard(self.lease.offset, self.header.mapping().len()) {
            self.lease.end();
        }
    }
}
