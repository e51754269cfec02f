//! A plan as what its threads do, with every id resolved.

use std::ops::Range;

use super::document::BufferType;
use super::report::{Place, Space};
use crate::Collective;

/// The most threads that one operation gives a signal, wait or port each.
pub(super) const THREADS: usize = 16;

pub(super) struct Program {
    pub(super) layout: Layout,
    /// As in the report.
    pub(super) blocks: Vec<Vec<Step>>,
    /// The first value of each direction of a channel, and of each semaphore.
    pub(super) counters: Vec<i32>,
    /// Whether every operation is in `blocks`.
    pub(super) is_whole: bool,
}

pub(super) struct Layout {
    pub(super) collective: Collective,
    pub(super) in_place: bool,
    pub(super) input_chunks: u32,
    pub(super) output_chunks: u32,
    /// By rank, in plain chunks.
    pub(super) scratch_chunks: Vec<u32>,
    /// Whether calls take turns between two halves of scratch.
    pub(super) alternates: bool,
    pub(super) alignment: u64,
    /// The least and the most bytes in a chunk.
    pub(super) chunk_bytes: [u64; 2],
}

pub(super) struct Step {
    pub(super) op: usize,
    /// The pipeline that repeats it.
    pub(super) pipeline: Option<usize>,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// The block's threads meet. What lies between two of these is a *phase*.
    Sync,
    Barrier {
        id: u32,
        blocks: u32,
    },
    Signal(Use),
    Wait(Use),
    /// All threads do one of the operation's moves, in words of 16 bytes or else of a packet.
    Move {
        nth: usize,
        by_packet: bool,
    },
    /// A thread hands work to the proxy, which does a channel's work in order.
    Port {
        via: Use,
        transfer: Option<Transfer>,
        signals: bool,
        flushes: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) nth: usize,
    /// Whether the block has just seen the source's packets arrive.
    pub(super) polled: bool,
}

/// One thread's use of a counter.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub(super) counter: usize,
    pub(super) thread: usize,
    pub(super) relaxed: bool,
    /// Another thread does the same to this counter in this phase, and either may be first.
    pub(super) contended: bool,
}

impl Action {
    pub(super) fn signalled(&self) -> Option<Use> {
        match *self {
            Self::Signal(via) | Self::Port { via, signals: true, .. } => Some(via),
            _ => None,
        }
    }

    pub(super) fn moved(&self) -> Option<usize> {
        match *self {
            Self::Move { nth, .. } | Self::Port { transfer: Some(Transfer { nth, .. }), .. } => {
                Some(nth)
            }
            _ => None,
        }
    }

    pub(super) fn ends_phase(&self) -> bool {
        matches!(self, Self::Sync | Self::Barrier { .. })
    }
}

impl Layout {
    pub(super) fn ranks(&self) -> u32 {
        self.scratch_chunks.len() as u32
    }

    /// Where a rank's buffer starts. In place, the smaller is the rank's share of the larger.
    pub(super) fn start(&self, rank: u32, buffer: BufferType) -> Place {
        let (inputs, outputs) = (self.input_chunks, self.output_chunks);
        let share = match self.collective {
            Collective::Custom => 0,
            _ if inputs == outputs => 0,
            _ => rank * inputs.min(outputs),
        };
        let (space, index) = match buffer {
            BufferType::Input if self.in_place && inputs < outputs => (Space::Output, share),
            BufferType::Output if self.in_place && inputs >= outputs => (Space::Input, share),
            BufferType::Input => (Space::Input, 0),
            BufferType::Output => (Space::Output, 0),
            BufferType::Scratch => (Space::Scratch, 0),
        };
        Place { rank, space, index }
    }

    pub(super) fn length(&self, rank: u32, space: Space) -> u32 {
        match space {
            Space::Input => self.input_chunks,
            Space::Output => self.output_chunks,
            Space::Scratch => self.scratch_chunks[rank as usize],
            Space::Packets => self.scratch_chunks[rank as usize] / 2,
        }
    }

    /// Numbers a rank's chunks. Aliases get the same number.
    pub(super) fn cell(&self, Place { rank, space, index }: Place) -> usize {
        let earlier =
            [Space::Input, Space::Output, Space::Scratch].into_iter().take(space as usize);
        earlier.map(|space| self.length(rank, space) as usize).sum::<usize>() + index as usize
    }

    pub(super) fn cells(&self, rank: u32) -> [Range<usize>; 4] {
        let first = |space| Place { rank, space, index: 0 };
        [
            (self.start(rank, BufferType::Input), Space::Input),
            (self.start(rank, BufferType::Output), Space::Output),
            (first(Space::Scratch), Space::Scratch),
            (first(Space::Packets), Space::Packets),
        ]
        .map(|(start, space)| {
            self.cell(start)..self.cell(start) + self.length(rank, space) as usize
        })
    }
}
