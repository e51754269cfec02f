//! What a plan is for: its collective, ranks, chunks and placement, and the buffers they imply.

use super::ids::{Buffer, Rank, Slot};
use crate::named::named_enum;

/// Of one plan.
pub const MAX_RANKS: usize = 4096;
pub(crate) const MAX_CHANNELS: usize = 1 << 16;
/// Of one plan.
pub const MAX_INSTANCES: usize = 256;
/// In any one buffer of one rank.
pub(crate) const MAX_BUFFER_CHUNKS: usize = 1 << 20;
/// In all buffers of all ranks. Compiler and verifier keep a few words for each.
pub(crate) const MAX_TOTAL_CHUNKS: usize = 1 << 26;
/// Chunks read or written by all steps together, which bounds the verifier's work.
pub(crate) const MAX_CHUNK_ACCESSES: usize = 1 << 27;
/// Of one `reduce` step, which also reads its destination. MSCCL has room for no more either.
pub(crate) const MAX_SOURCES: usize = ringsmith_kernels::abi::MAX_READS - 1;

named_enum! {
    /// What a plan computes. `count` below is NCCL's.
    #[non_exhaustive]
    pub enum Collective {
        /// Every rank gets the reduction of all ranks' `count` elements.
        AllReduce = "allreduce",
        /// Every rank gets all ranks' `count` elements, in rank order.
        AllGather = "allgather",
        /// Rank `r` gets the reduction of every rank's `r`th share of `count` elements.
        ReduceScatter = "reducescatter",
        /// Rank `r` gets every rank's `r`th share of `count` elements, in rank order.
        AllToAll = "alltoall",
        /// Every rank gets the root's `count` elements.
        Broadcast = "broadcast",
        /// The root gets the reduction of all ranks' `count` elements.
        Reduce = "reduce",
        /// The root gets all ranks' `count` elements, in rank order.
        Gather = "gather",
        /// Rank `r` gets the root's `r`th share of `count` elements.
        Scatter = "scatter",
        /// What the program asks for with [`Program::require`](crate::Program::require).
        Custom = "custom",
    }
}

impl Collective {
    /// Whether one rank plays a special part.
    pub fn is_rooted(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// Whether every result is a reduction over all ranks.
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }
}

named_enum! {
    /// How data and its "ready" signal cross a connection on a GPU.
    #[non_exhaustive]
    pub enum Protocol {
        /// Data, a fence, then a flag: the most bandwidth.
        Simple = "Simple",
        /// A flag in every 8 bytes: the least latency.
        LL = "LL",
        /// Exported as such, and run as `LL`: PTX does not promise that 128-byte stores are atomic.
        LL128 = "LL128",
    }
}

/// The collective a plan implements and how its buffers are cut up, within the stated limits.
///
/// Only `checks` sets its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(crate) collective: Collective,
    pub(crate) ranks: u32,
    pub(crate) chunks: u32,
    pub(crate) in_place: bool,
    pub(crate) root: Rank,
    pub(crate) input_shares: u32,
    pub(crate) output_shares: u32,
}

impl Shape {
    /// The same with an input and an output that do not alias.
    pub fn out_of_place(self) -> Self {
        Self { in_place: false, ..self }
    }

    /// What the plan computes.
    pub fn collective(self) -> Collective {
        self.collective
    }

    /// The number of ranks.
    pub fn ranks(self) -> usize {
        self.ranks as usize
    }

    /// The number of chunks in one share.
    pub fn chunks(self) -> usize {
        self.chunks as usize
    }

    /// Whether input and output alias.
    pub fn in_place(self) -> bool {
        self.in_place
    }

    /// The root of a rooted collective, and otherwise rank 0.
    pub fn root(self) -> Rank {
        self.root
    }

    /// How many times `count` elements an input holds.
    pub fn input_shares(self) -> usize {
        self.input_shares as usize
    }

    /// How many times `count` elements an output holds.
    pub fn output_shares(self) -> usize {
        self.output_shares as usize
    }

    /// Whether `rank` brings data to the call.
    #[inline]
    pub fn has_input(self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Collective::Broadcast | Collective::Scatter)
    }

    /// Whether the call has a result for `rank`.
    #[inline]
    pub fn has_output(self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Collective::Reduce | Collective::Gather)
    }

    /// How many shares the input and the output of `rank` hold. In place, both are its one buffer.
    #[inline]
    pub fn shares_on(self, rank: Rank) -> [usize; 2] {
        let (inputs, outputs) = (self.input_shares(), self.output_shares());
        match self.in_place {
            true => [inputs.max(outputs); 2],
            false => [
                inputs * usize::from(self.has_input(rank)),
                outputs * usize::from(self.has_output(rank)),
            ],
        }
    }

    /// The number of chunks in an input.
    pub fn input_chunks(self) -> usize {
        self.input_shares() * self.chunks()
    }

    /// The number of chunks in an output.
    pub fn output_chunks(self) -> usize {
        self.output_shares() * self.chunks()
    }

    /// How many chunks of the caller's `buffer` a plan may use on `rank`. Out of place, a rank need
    /// not pass a buffer that it has no use for; in place, its one buffer serves under both names.
    pub(crate) fn usable_chunks(self, rank: Rank, buffer: Buffer) -> usize {
        match buffer {
            Buffer::Input if self.in_place || self.has_input(rank) => self.input_chunks(),
            Buffer::Output if self.in_place || self.has_output(rank) => self.output_chunks(),
            _ => 0,
        }
    }

    /// The number of chunks in the larger of the two.
    pub fn buffer_chunks(self) -> usize {
        self.input_chunks().max(self.output_chunks())
    }

    /// In order.
    pub fn all_ranks(self) -> impl Iterator<Item = Rank> {
        (0..self.ranks).map(Rank)
    }

    /// The one name of `slot`'s memory. In place, the smaller buffer lies inside the larger.
    pub(crate) fn unalias(self, rank: Rank, slot: Slot) -> Slot {
        if !self.in_place {
            return slot;
        }
        let own_share = rank.0 * self.chunks;
        match (self.collective, slot.buffer) {
            (Collective::AllGather | Collective::Gather, Buffer::Input) => {
                Buffer::Output.at(own_share + slot.index)
            }
            (Collective::AllGather | Collective::Gather, _) => slot,
            (Collective::ReduceScatter | Collective::Scatter, Buffer::Output) => {
                Buffer::Input.at(own_share + slot.index)
            }
            (_, Buffer::Output) => Buffer::Input.at(slot.index),
            _ => slot,
        }
    }

    /// Numbers a rank's chunks densely, scratch last. Aliases get the same number.
    pub(crate) fn cell(self, rank: Rank, slot: Slot) -> usize {
        let slot = self.unalias(rank, slot);
        let base = match slot.buffer {
            Buffer::Input => 0,
            Buffer::Output => self.input_chunks(),
            Buffer::Scratch => self.input_chunks() + self.output_chunks(),
        };
        base + slot.index as usize
    }

    /// The numbers of the `count` chunks from `slot` on.
    pub(crate) fn cells(self, rank: Rank, slot: Slot, count: u32) -> std::ops::Range<usize> {
        let first = self.cell(rank, slot);
        first..first + count as usize
    }

    /// The number of cells of a rank with `scratch` chunks of scratch.
    pub(crate) fn cell_count(self, scratch: u32) -> usize {
        self.input_chunks() + self.output_chunks() + scratch as usize
    }
}
