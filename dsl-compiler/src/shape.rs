//! What a plan is for: its collective, ranks, chunks and placement, and the buffers they imply.

use crate::Error;
use crate::ir::{Buffer, Rank, Slot};
use crate::named::named_enum;

const MAX_RANKS: usize = 4096;
pub(crate) const MAX_INSTANCES: usize = 256;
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
    pub enum Collective as "collective" {
        /// Every rank gets the reduction of all ranks' `count` elements.
        AllReduce = "allreduce",
        /// Every rank gets all ranks' `count` elements, in rank order.
        AllGather = "allgather",
        /// Rank `r` gets the reduction of every rank's `r`th share of `count` elements.
        ReduceScatter = "reducescatter",
        /// Rank `r` gets every rank's `r`th share of `count` elements, in rank order.
        AllToAll = "alltoall",
    }
}

impl Collective {
    /// How many times `count` elements a rank's input holds.
    pub fn input_shares(self, ranks: usize) -> usize {
        match self {
            Self::AllReduce | Self::AllGather => 1,
            Self::ReduceScatter | Self::AllToAll => ranks,
        }
    }

    /// How many times `count` elements a rank's output holds.
    pub fn output_shares(self, ranks: usize) -> usize {
        match self {
            Self::AllReduce | Self::ReduceScatter => 1,
            Self::AllGather | Self::AllToAll => ranks,
        }
    }

    /// Whether the call's operator plays a part.
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }
}

named_enum! {
    /// How data and its "ready" signal cross a connection on a GPU.
    #[non_exhaustive]
    pub enum Protocol as "protocol" {
        /// Data, a fence, then a flag: the most bandwidth.
        Simple = "Simple",
        /// A flag in every 8 bytes: the least latency.
        LL = "LL",
        /// Exported as such, and run as `LL`: PTX does not promise that 128-byte stores are atomic.
        LL128 = "LL128",
    }
}

/// The collective a plan implements and how its buffers are cut up, within the stated limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    collective: Collective,
    ranks: u32,
    chunks: u32,
    in_place: bool,
}

impl Shape {
    /// `chunks` is the number of chunks in one share of `count` elements.
    pub fn new(
        collective: Collective,
        ranks: usize,
        chunks: usize,
        in_place: bool,
    ) -> Result<Self, Error> {
        check_ranks(ranks)?;
        let (inputs, outputs) = (collective.input_shares(ranks), collective.output_shares(ranks));
        let most_chunks = (MAX_BUFFER_CHUNKS / inputs.max(outputs))
            .min(MAX_TOTAL_CHUNKS / (ranks * (inputs + outputs)));
        check_range("chunks", chunks, most_chunks)?;
        Ok(Self { collective, ranks: ranks as u32, chunks: chunks as u32, in_place })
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

    /// The number of chunks in a rank's input.
    pub fn input_chunks(self) -> usize {
        self.collective.input_shares(self.ranks()) * self.chunks()
    }

    /// The number of chunks in a rank's output.
    pub fn output_chunks(self) -> usize {
        self.collective.output_shares(self.ranks()) * self.chunks()
    }

    /// The number of chunks in the larger of the two.
    pub fn buffer_chunks(self) -> usize {
        self.input_chunks().max(self.output_chunks())
    }

    pub(crate) fn all_ranks(self) -> impl Iterator<Item = Rank> {
        (0..self.ranks).map(Rank)
    }

    /// The one name of `slot`'s memory. In place, the smaller buffer lies inside the larger.
    pub(crate) fn unalias(self, rank: Rank, slot: Slot) -> Slot {
        if !self.in_place {
            return slot;
        }
        let own_share = rank.0 * self.chunks;
        match (self.collective, slot.buffer) {
            (Collective::AllGather, Buffer::Input) => Buffer::Output.at(own_share + slot.index),
            (Collective::ReduceScatter, Buffer::Output) => Buffer::Input.at(own_share + slot.index),
            (Collective::AllReduce | Collective::AllToAll, Buffer::Output) => {
                Buffer::Input.at(slot.index)
            }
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

/// Refuses a number of ranks that no plan can have.
pub fn check_ranks(ranks: usize) -> Result<(), Error> {
    check_range("ranks", ranks, MAX_RANKS)
}

pub(crate) fn check_range(what: &str, value: usize, most: usize) -> Result<(), Error> {
    if (1..=most).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format!("`{what}` is {value}, but must be from 1 to {most}")))
}
