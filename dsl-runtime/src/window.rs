//! Memory that peers can address, and the ways in which they reach it.

use ringsmith_compiler::internal::Rank;

use crate::call::Region;

/// How one rank reaches another. It is chosen for each pair, and is the same both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    /// They are in one process, and use each other's addresses.
    AddressSpace,
    /// They are processes of one host that map each other's memory: shared memory, or a GPU's.
    Mapped,
    /// They are on GPUs of one host that cannot reach each other, and both use the host's memory.
    Staged,
    /// They are on different hosts.
    Fabric,
}

impl Transport {
    /// Whether each can load and store on the other's windows.
    pub(crate) fn is_direct(self) -> bool {
        match self {
            Self::AddressSpace | Self::Mapped => true,
            Self::Staged | Self::Fabric => false,
        }
    }
}

/// Memory of each rank that its peers can address, as this process sees it. It may be allocated by
/// Ringsmith, or be the caller's own.
pub(crate) struct Window<M> {
    /// By rank. A part that cannot be reached from here is empty.
    parts: Vec<Region>,
    /// What keeps the parts mapped.
    memory: M,
}

impl<M> Window<M> {
    pub(crate) fn new(parts: Vec<Region>, memory: M) -> Self {
        Self { parts, memory }
    }

    pub(crate) fn part(&self, rank: Rank) -> Region {
        self.parts[rank.index()]
    }

    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    /// Where in `rank`'s part `region` starts, if it lies within it.
    pub(crate) fn offset_of(&self, rank: Rank, region: Region) -> Option<u64> {
        let part = self.part(rank);
        let offset = region.address.checked_sub(part.address)?;
        (offset.checked_add(region.bytes as u64)? <= part.bytes as u64).then_some(offset)
    }
}
