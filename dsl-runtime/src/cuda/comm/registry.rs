//! Memory that ranks allocate together and drop apart: registered buffers, and native windows.
//!
//! A peer's kernel may use a part that its owner has dropped, so all is kept until every rank has
//! dropped its own and waited for its stream. All ranks' tables change alike, at the same calls.

use std::sync::Arc;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::site::Site;
use crate::call::Region;
use crate::cuda::driver::Allocation;
use crate::cuda::memory::SharedMemory;
use crate::job::Member;

/// A token is a place in the table, counted from 1, above an offset of this many bits.
const OFFSET_BITS: u32 = 44;
const MAX_ENTRIES: usize = (1 << (u64::BITS - OFFSET_BITS)) - 1;

/// Whether a graph may go on using memory that its rank has dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    UntilDropped,
    BeyondGraphs,
}

struct Entry {
    memory: SharedMemory,
    lifetime: Lifetime,
}

#[derive(Default)]
pub(super) struct Registry(Vec<Option<Entry>>);

impl Registry {
    /// Names a region that lies within this rank's part of an entry.
    pub(super) fn token(&self, Region { address, bytes }: Region) -> Option<u64> {
        (1_u64..).zip(&self.0).find_map(|(number, entry)| {
            let own = entry.as_ref()?.memory.own();
            own.contains(address, bytes).then(|| number << OFFSET_BITS | (address - own.address()))
        })
    }

    /// Where this rank's kernels find what `owner` has named. An empty region's token is 0.
    pub(super) fn address(&self, owner: Rank, token: u64) -> Result<u64, Error> {
        let Some(place) = (token >> OFFSET_BITS).checked_sub(1) else { return Ok(0) };
        let entry = self.0.get(place as usize).and_then(Option::as_ref).ok_or_else(|| {
            Error::new(ErrorKind::Internal, format!("rank {owner} names memory that is not mapped"))
        })?;
        Ok(entry.memory.addresses()[owner.index()] + token % (1 << OFFSET_BITS))
    }

    /// Gives this rank `bytes` of zeros, which count as dropped once the returned handle is, and says
    /// where every rank's part is. All ranks call this together. If one has no memory, all get an
    /// error and can go on.
    pub(super) fn allocate(
        &mut self,
        site: &Site,
        member: &mut Member,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<(Arc<Allocation>, Vec<u64>), Error> {
        let entries = &mut self.0;
        let place = entries.iter().position(Option::is_none).unwrap_or(entries.len());
        if place == MAX_ENTRIES {
            return Err(Error::invalid(format!("{MAX_ENTRIES} buffers are registered already")));
        }
        let turn = site.take_turn();
        let own = SharedMemory::allocate_part(&site.devices, member, (bytes, bytes));
        drop(turn);
        let has_failed = member.exchange_value(u8::from(own.is_err()))?;
        let own = own?;
        if let Some(rank) = has_failed.iter().position(|&has_failed| has_failed != 0) {
            let message = format!("rank {rank} cannot allocate its part of a buffer");
            return Err(Error::new(ErrorKind::Cuda, message).blaming(rank));
        }
        let memory = SharedMemory::from_parts(&site.devices, member, own.clone())
            .map_err(|error| member.job().fail(error))?;
        // No rank's kernel may spin while another is still mapping.
        member.exchange(&[])?;
        let addresses = memory.addresses().to_vec();
        entries.resize_with(entries.len().max(place + 1), || None);
        entries[place] = Some(Entry { memory, lifetime });
        Ok((own, addresses))
    }

    /// The places of the entries that every rank has dropped. All ranks call this together, and
    /// none is found unless all `can_wait` for their streams.
    pub(super) fn find_dropped(
        &self,
        site: &Site,
        member: &mut Member,
        can_wait: bool,
    ) -> Result<Vec<usize>, Error> {
        let is_unused = |Entry { memory, lifetime }: &Entry| {
            let is_pinned = site.watch.has_graphs() && *lifetime == Lifetime::BeyondGraphs;
            can_wait && !is_pinned && Arc::strong_count(memory.own()) == 1
        };
        let here =
            Vec::from_iter(self.0.iter().map(|at| u8::from(at.as_ref().is_some_and(is_unused))));
        let everywhere = member.exchange(&here)?;
        let is_free = |&place: &usize| everywhere.iter().all(|flags| flags[place] != 0);
        Ok((0..here.len()).filter(is_free).collect())
    }

    /// All ranks call this together, each once its own kernels have ended.
    pub(super) fn free(
        &mut self,
        site: &Site,
        member: &mut Member,
        places: &[usize],
    ) -> Result<(), Error> {
        for entry in places.iter().filter_map(|&place| self.0[place].take()) {
            let unmapped = entry.memory.unmap(member)?;
            let _turn = site.take_turn();
            drop(unmapped);
        }
        Ok(())
    }

    /// Empties the table, and returns this rank's parts.
    pub(super) fn take_own(&mut self) -> impl Iterator<Item = Arc<Allocation>> {
        self.0.drain(..).flatten().flat_map(|entry| entry.memory.into_own())
    }
}
