//! Allocates registered buffers, and finds them by address and by their place in the job's memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::registered::{Allocation, HostRegistered};
use crate::Element;
use crate::call::Region;
use crate::job::Member;
use crate::shared::{PAGE, Table};

/// Whatever another host claims to have, so that sums over hosts cannot overflow.
const MAX_HOST_BYTES: u64 = 1 << 48;

/// The allocations of which some rank may still use its part. Offsets are never given out again, so
/// one cannot come to mean other memory.
#[derive(Default)]
pub(super) struct Registry {
    /// In order of offset.
    allocations: Vec<Arc<Allocation>>,
    /// The addresses of this rank's part of each, in order, with its offset.
    own_parts: Vec<(Range<u64>, u64)>,
}

impl Registry {
    /// All ranks call this together.
    pub(super) fn allocate<T: Element>(
        &mut self,
        member: &mut Member,
        len: usize,
    ) -> Result<HostRegistered<T>, Error> {
        let system = rustix::system::sysinfo();
        let memory = (system.totalram as u64).saturating_mul(system.mem_unit.into());
        let all =
            member.exchange_value([(len as u64).saturating_mul(size_of::<T>() as u64), memory])?;
        self.forget_dropped(member.rank());
        let mut totals = vec![0_u64; all.len()];
        for (rank, &[bytes, _]) in member.all_ranks().zip(&all) {
            let total = &mut totals[member.job().host_of(rank)];
            *total = total.saturating_add(bytes);
        }
        for (total, &[_, memory]) in totals.into_iter().zip(&all) {
            if total > memory.min(MAX_HOST_BYTES) {
                let message =
                    format!("the ranks ask for {total} bytes, but their host has {memory}");
                return Err(Error::invalid(message));
            }
        }
        let mut end = PAGE as usize;
        let parts = Vec::from_iter(all.iter().map(|&[bytes, _]| {
            let start = end;
            end += (bytes as usize).next_multiple_of(PAGE as usize);
            start..start + bytes as usize
        }));
        let (offset, part) = (member.reserve(end), parts[member.rank().index()].clone());
        let segment = member.job().segment().clone();
        // Each allocates its own, which puts it near its core.
        let holders = Table::<AtomicU64>::new(1, |bytes| {
            segment.allocate(offset, bytes)?;
            segment.allocate(offset + part.start as u64, part.len())?;
            segment.map_allocated(offset, end)
        });
        let holders = holders.map_err(|error| member.job().fail(error))?;
        holders[0].fetch_add(1, Release);
        member.exchange(&[])?;

        let allocation = Arc::new(Allocation { holders, segment, offset, parts });
        let address = allocation.at(part.start).expose_provenance() as u64;
        if !part.is_empty() {
            let at = self.own_parts.partition_point(|(other, _)| other.start < address);
            self.own_parts
                .insert(at, (address..address + part.len() as u64, offset + part.start as u64));
        }
        self.allocations.push(allocation.clone());
        // SAFETY: the part is this rank's `len` elements, and has just been allocated.
        Ok(unsafe { HostRegistered::new(allocation, part) })
    }

    /// Unmaps the allocations that all ranks have dropped.
    fn forget_dropped(&mut self, rank: Rank) {
        for allocation in self.allocations.extract_if(.., |it| it.holders[0].load(Acquire) == 0) {
            let own = allocation.offset + allocation.parts[rank.index()].start as u64;
            self.own_parts.retain(|&(_, offset)| offset != own);
            // Ranks that have yet to look will still read 0.
            allocation.segment.discard(allocation.offset, size_of::<AtomicU64>());
        }
    }

    fn allocation_at(&self, offset: u64) -> Option<&Allocation> {
        let after = self.allocations.partition_point(|it| it.offset <= offset);
        self.allocations[..after].last().map(Arc::as_ref)
    }

    /// Where in the job's memory `region` is, if it is within a registered buffer.
    #[inline]
    pub(super) fn offset_of(&self, Region { address, bytes }: Region) -> Option<u64> {
        let after = self.own_parts.partition_point(|(part, _)| part.start <= address);
        let (part, offset) = self.own_parts[..after].last()?;
        (address + bytes as u64 <= part.end).then(|| offset + (address - part.start))
    }

    /// Where this process has the `bytes` at `offset`, if they are within a part of `owner`'s.
    pub(super) fn address_of(&self, owner: Rank, offset: u64, bytes: usize) -> Option<*mut u8> {
        let allocation = self.allocation_at(offset)?;
        let (start, part) =
            ((offset - allocation.offset) as usize, &allocation.parts[owner.index()]);
        (part.start <= start && start.checked_add(bytes)? <= part.end).then(|| allocation.at(start))
    }

    /// Swaps the buffer at `offset` for a private copy, which no other process can write.
    pub(super) fn detach(&self, owner: Rank, offset: u64) -> Result<(), Error> {
        let Some(allocation) = self.allocation_at(offset) else {
            return Ok(());
        };
        let part = allocation.parts[owner.index()].clone();
        allocation.segment.make_private(allocation.offset, allocation.holders.mapping(), part)
    }
}
