//! Says who waited for what, in the terms of the plan.

use ringsmith_compiler::internal::{Cell, Memory, Rank};
use ringsmith_compiler::{Lowering, Plan};
use ringsmith_kernels::abi::{Stall, Status, Wait};
use ringsmith_kernels::direct_abi::{self, Owed, Point};

fn describe(Stall { rank, block, instruction, wait }: Stall, plan: &Plan) -> String {
    let in_plan = || {
        let blocks = plan.executable().ranks.get(usize::from(rank))?;
        let stalled = blocks.get(block as usize)?;
        let at = stalled.instructions.get(instruction as usize)?;
        let awaited = match wait {
            Wait::Data => format!("data from rank {}", stalled.recv_from?),
            Wait::Room => format!("rank {} to take what was sent", stalled.send_to?),
            Wait::Dependence => {
                let others: Vec<_> = at.after.iter().map(|other| other.block.to_string()).collect();
                format!("block {} of its rank", others.join(" or "))
            }
        };
        Some(format!(
            "`{}`: rank {rank} block {block} step {} waited for {awaited}",
            plan.name(),
            at.step
        ))
    };
    in_plan().unwrap_or_else(|| format!("rank {rank} waited"))
}

/// What a rank of a plan waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Waiting {
    Step(Stall),
    Direct(DirectStall),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DirectStall {
    pub(crate) rank: Rank,
    pub(crate) stage: u32,
    pub(crate) awaited: Awaited,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Awaited {
    Signal(Rank),
    /// In this slot of its own.
    Packet(u32),
    Exit(Rank),
}

impl Waiting {
    /// The one that a kernel's `status` reports, under any lowering.
    pub(crate) fn reported(status: Status) -> Option<Self> {
        let Some(direct_abi::Stall { rank, point, owed }) = direct_abi::Stall::of(status) else {
            return status.stall().map(Self::Step);
        };
        let awaited = match (point, owed) {
            (_, Owed::Packet(slot)) => Awaited::Packet(slot),
            (Point::EXIT, Owed::Signal(peer)) => Awaited::Exit(Rank(peer)),
            (_, Owed::Signal(peer)) => Awaited::Signal(Rank(peer)),
        };
        Some(Self::Direct(DirectStall { rank: Rank(rank.into()), stage: point.0.into(), awaited }))
    }

    /// The other rank that it is for, if any.
    pub(crate) fn peer(self, plan: &Plan) -> Option<Rank> {
        match self {
            Self::Step(Stall { rank, block, wait, .. }) => {
                let block = plan.executable().ranks.get(usize::from(rank))?.get(block as usize)?;
                match wait {
                    Wait::Data => block.recv_from,
                    Wait::Room => block.send_to,
                    Wait::Dependence => None,
                }
            }
            Self::Direct(DirectStall { rank, awaited, .. }) => match awaited {
                Awaited::Signal(peer) | Awaited::Exit(peer) => Some(peer),
                Awaited::Packet(index) => {
                    let slot = Cell { rank, memory: Memory::Packets, index };
                    let ranks = &plan.direct(Lowering::Packets).ok()?.ranks;
                    let sender = ranks.iter().position(|rank| {
                        rank.passes().any(|pass| pass.destinations.contains(&slot))
                    });
                    sender.map(|sender| Rank(sender as u32))
                }
            },
        }
    }

    /// Who waited for what.
    pub(crate) fn describe(self, plan: &Plan) -> String {
        let DirectStall { rank, stage, awaited } = match self {
            Self::Step(stall) => return describe(stall, plan),
            Self::Direct(stall) => stall,
        };
        let wait = match awaited {
            Awaited::Signal(peer) => format!("stage {stage} waited for a signal from rank {peer}"),
            Awaited::Packet(_) => {
                let sender =
                    self.peer(plan).map_or(String::new(), |peer| format!(" from rank {peer}"));
                format!("stage {stage} waited for a packet{sender}")
            }
            Awaited::Exit(peer) => format!("waited for rank {peer} to finish with its buffers"),
        };
        format!("`{}`: rank {rank} {wait}", plan.name())
    }
}
