//! A plan to JSON.

use super::wire::{Block, Buffer, Custom, FORMAT, Plan, RankPlan, Requirement, Step, VERSION};
use crate::Collective;
use crate::ir::postcondition::Share;
use crate::ir::{self, Action, Draft, Slot};

pub(in crate::formats) fn write(draft: &Draft) -> String {
    let block = |block: &ir::Block| Block {
        recv_from: block.recv_from.map(|rank| rank.0),
        send_to: block.send_to.map(|rank| rank.0),
        channel: block.channel.0,
        steps: block.steps.iter().map(write_step).collect(),
    };
    let rank = |rank: &ir::RankPlan| RankPlan {
        scratch: rank.scratch,
        blocks: rank.blocks.iter().map(block).collect(),
    };
    let Draft { shape, ref metadata, .. } = *draft;
    let share = |share: &Share| (share.rank.0, share.index);
    let requirement = |(output, inputs): (&Share, &Vec<Share>)| Requirement {
        output: share(output),
        inputs: inputs.iter().map(share).collect(),
    };
    let plan = Plan {
        format: FORMAT.to_owned(),
        version: VERSION,
        name: draft.name.clone(),
        collective: shape.collective().to_string(),
        root: shape.collective().is_rooted().then_some(shape.root().index()),
        custom: (shape.collective() == Collective::Custom).then(|| Custom {
            inputs: shape.input_shares(),
            outputs: shape.output_shares(),
            requires: draft.postcondition.iter().map(requirement).collect(),
        }),
        chunks: shape.chunks(),
        in_place: shape.in_place(),
        instances: draft.instances,
        protocol: draft.protocol.to_string(),
        rounding: Some(draft.rounding.to_string()),
        ranks_per_node: metadata.ranks_per_node,
        min_bytes: Some(metadata.min_bytes).filter(|&least| least > 0),
        max_bytes: metadata.max_bytes,
        tags: metadata.tags.clone(),
        ranks: draft.ranks.iter().map(rank).collect(),
    };
    serde_json::to_string(&plan).expect("strings, numbers and lists always serialise")
}

fn write_step(step: &ir::Step) -> Step<'static> {
    let slot = |Slot { buffer, index }| match buffer {
        ir::Buffer::Input => (Buffer::Input, index),
        ir::Buffer::Output => (Buffer::Output, index),
        ir::Buffer::Scratch => (Buffer::Scratch, index),
    };
    let op = match step.action {
        Action::Send { .. } => "send",
        Action::Recv { .. } => "recv",
        Action::RecvCopySend { .. } => "recv-copy-send",
        Action::RecvReduceSend { .. } => "recv-reduce-send",
        Action::RecvReduceCopy { .. } => "recv-reduce-copy",
        Action::RecvReduceCopySend { .. } => "recv-reduce-copy-send",
        Action::Copy { .. } => "copy",
        Action::Reduce { .. } => "reduce",
    };
    let reads_its_destination = matches!(step.action, Action::Reduce { .. });
    Step {
        op: op.into(),
        src: step.action.reads().skip(reads_its_destination.into()).map(slot).collect(),
        dst: step.action.writes().map(slot),
        count: step.count,
        after: step.after.iter().map(|other| (other.block.0, other.step)).collect(),
    }
}
