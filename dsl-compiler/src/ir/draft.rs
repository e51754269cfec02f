//! A plan before verification: ranks run thread blocks, and blocks run steps in order.

use super::ids::{BlockId, Channel, Rank, Slot, StepRef};
use super::metadata::Metadata;
use super::postcondition::Postcondition;
use super::rounding::Rounding;
use super::shape::{Protocol, Shape};
use crate::site::Site;

/// MSCCL's eight kinds of step.
///
/// Each reduces, left to right, the chunk it receives and the chunks it [reads](Self::reads), then
/// [writes](Self::writes) the result, sends it, or does both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Send { src: Slot },
    Recv { dst: Slot },
    RecvCopySend { dst: Slot },
    RecvReduceSend { src: Slot },
    RecvReduceCopy { src: Slot, dst: Slot },
    RecvReduceCopySend { src: Slot, dst: Slot },
    Copy { src: Slot, dst: Slot },
    Reduce { srcs: Vec<Slot>, dst: Slot },
}

impl Action {
    pub(crate) fn receives(&self) -> bool {
        !matches!(self, Self::Send { .. } | Self::Copy { .. } | Self::Reduce { .. })
    }

    pub(crate) fn sends(&self) -> bool {
        matches!(
            self,
            Self::Send { .. }
                | Self::RecvCopySend { .. }
                | Self::RecvReduceSend { .. }
                | Self::RecvReduceCopySend { .. }
        )
    }

    /// The runs this step reads, in the order it reduces them.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Slot> + '_ {
        let (first, rest): (_, &[Slot]) = match self {
            Self::Recv { .. } | Self::RecvCopySend { .. } => (None, &[]),
            Self::Send { src }
            | Self::RecvReduceSend { src }
            | Self::RecvReduceCopy { src, .. }
            | Self::RecvReduceCopySend { src, .. }
            | Self::Copy { src, .. } => (Some(*src), &[]),
            Self::Reduce { srcs, dst } => (Some(*dst), srcs),
        };
        first.into_iter().chain(rest.iter().copied())
    }

    pub(crate) fn writes(&self) -> Option<Slot> {
        match self {
            Self::Send { .. } | Self::RecvReduceSend { .. } => None,
            Self::Recv { dst }
            | Self::RecvCopySend { dst }
            | Self::RecvReduceCopy { dst, .. }
            | Self::RecvReduceCopySend { dst, .. }
            | Self::Copy { dst, .. }
            | Self::Reduce { dst, .. } => Some(*dst),
        }
    }

    /// Every run this step reads or writes.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        self.reads().chain(self.writes())
    }

    /// The same kind of step on other chunks.
    pub(crate) fn map_slots(&self, f: impl Fn(Slot) -> Slot) -> Self {
        match *self {
            Self::Send { src } => Self::Send { src: f(src) },
            Self::Recv { dst } => Self::Recv { dst: f(dst) },
            Self::RecvCopySend { dst } => Self::RecvCopySend { dst: f(dst) },
            Self::RecvReduceSend { src } => Self::RecvReduceSend { src: f(src) },
            Self::RecvReduceCopy { src, dst } => Self::RecvReduceCopy { src: f(src), dst: f(dst) },
            Self::RecvReduceCopySend { src, dst } => {
                Self::RecvReduceCopySend { src: f(src), dst: f(dst) }
            }
            Self::Copy { src, dst } => Self::Copy { src: f(src), dst: f(dst) },
            Self::Reduce { ref srcs, dst } => {
                Self::Reduce { srcs: srcs.iter().copied().map(&f).collect(), dst: f(dst) }
            }
        }
    }
}

/// An action on `count` consecutive chunks, taken one at a time.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) action: Action,
    pub(crate) count: u32,
    /// Steps that must finish before this one starts.
    pub(crate) after: Vec<StepRef>,
    pub(crate) site: Site,
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub(crate) send_to: Option<Rank>,
    pub(crate) recv_from: Option<Rank>,
    pub(crate) channel: Channel,
    pub(crate) steps: Vec<Step>,
}

impl Block {
    /// Its send and receive peers, if some step uses them. An unused end need not have another.
    pub(crate) fn used_peers(&self) -> [Option<Rank>; 2] {
        let any = |uses: fn(&Action) -> bool| self.steps.iter().any(|step| uses(&step.action));
        [
            self.send_to.filter(|_| any(Action::sends)),
            self.recv_from.filter(|_| any(Action::receives)),
        ]
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RankPlan {
    pub(crate) scratch: u32,
    pub(crate) blocks: Vec<Block>,
}

/// A plan that nothing is known about yet.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) name: String,
    pub(crate) shape: Shape,
    pub(crate) protocol: Protocol,
    pub(crate) rounding: Rounding,
    /// How many copies of every block run, each on its own part of the data and its own channels.
    pub(crate) instances: usize,
    /// Empty unless the collective is custom. MSCCL's files do not say what theirs compute.
    pub(crate) postcondition: Postcondition,
    pub(crate) metadata: Metadata,
    pub(crate) ranks: Vec<RankPlan>,
}

impl Draft {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (Rank, BlockId, &Block)> {
        self.shape.all_ranks().zip(&self.ranks).flat_map(|(rank, plan)| {
            (0..).map(BlockId).zip(&plan.blocks).map(move |(id, block)| (rank, id, block))
        })
    }

    /// Whether the two differ at most in instances, protocol, and where their steps were written.
    pub(crate) fn has_steps_of(&self, other: &Self) -> bool {
        fn all_match<T>(left: &[T], right: &[T], matches: impl Fn(&T, &T) -> bool) -> bool {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| matches(a, b))
        }
        let same_step = |Step { action, count, after, site: _ }: &Step, other: &Step| {
            (action, count, after) == (&other.action, &other.count, &other.after)
        };
        let same_block = |Block { send_to, recv_from, channel, steps }: &Block, other: &Block| {
            (send_to, recv_from, channel) == (&other.send_to, &other.recv_from, &other.channel)
                && all_match(steps, &other.steps, same_step)
        };
        let same_rank = |RankPlan { scratch, blocks }: &RankPlan, other: &RankPlan| {
            *scratch == other.scratch && all_match(blocks, &other.blocks, same_block)
        };
        let Self {
            name,
            shape,
            protocol: _,
            instances: _,
            rounding,
            postcondition,
            metadata,
            ranks,
        } = self;
        (name, shape, rounding, postcondition, metadata)
            == (&other.name, &other.shape, &other.rounding, &other.postcondition, &other.metadata)
            && all_match(ranks, &other.ranks, same_rank)
    }

    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.blocks().flat_map(|(.., block)| &block.steps)
    }
}
