//! Ringsmith's own plan format. Its types are kept apart from the IR so that each can change alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Site;
use crate::ir::{self, Action, BlockId, Channel, Draft, Rank, Slot, StepRef};
use crate::metadata::Metadata;
use crate::postcondition::Share;
use crate::shape::Shape;
use crate::{Collective, Error, ErrorKind};

const FORMAT: &str = "ringsmith-plan";
const VERSION: u32 = 1;

/// The fields that every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    format: String,
    version: u32,
    name: String,
    collective: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom: Option<Custom>,
    chunks: usize,
    in_place: bool,
    instances: usize,
    protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks_per_node: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tags: BTreeMap<String, u64>,
    ranks: Vec<RankPlan>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Custom {
    inputs: usize,
    outputs: usize,
    requires: Vec<Requirement>,
}

/// Shares, as (rank, position).
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    output: (u32, u32),
    inputs: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RankPlan {
    scratch: u32,
    blocks: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    #[serde(skip_serializing_if = "Option::is_none")]
    recv_from: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send_to: Option<u32>,
    channel: u32,
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    op: Op,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    src: Vec<(Buffer, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dst: Option<(Buffer, u32)>,
    count: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Op {
    Send,
    Recv,
    RecvCopySend,
    RecvReduceSend,
    RecvReduceCopy,
    RecvReduceCopySend,
    Copy,
    Reduce,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Buffer {
    Input,
    Output,
    Scratch,
}

pub(crate) fn write(draft: &Draft) -> String {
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
        ranks_per_node: metadata.ranks_per_node,
        min_bytes: Some(metadata.min_bytes).filter(|&least| least > 0),
        max_bytes: metadata.max_bytes,
        tags: metadata.tags.clone(),
        ranks: draft.ranks.iter().map(rank).collect(),
    };
    serde_json::to_string(&plan).expect("strings, numbers and lists always serialise")
}

fn write_step(step: &ir::Step) -> Step {
    let slot = |Slot { buffer, index }| match buffer {
        ir::Buffer::Input => (Buffer::Input, index),
        ir::Buffer::Output => (Buffer::Output, index),
        ir::Buffer::Scratch => (Buffer::Scratch, index),
    };
    let op = match step.action {
        Action::Send { .. } => Op::Send,
        Action::Recv { .. } => Op::Recv,
        Action::RecvCopySend { .. } => Op::RecvCopySend,
        Action::RecvReduceSend { .. } => Op::RecvReduceSend,
        Action::RecvReduceCopy { .. } => Op::RecvReduceCopy,
        Action::RecvReduceCopySend { .. } => Op::RecvReduceCopySend,
        Action::Copy { .. } => Op::Copy,
        Action::Reduce { .. } => Op::Reduce,
    };
    let reads_its_destination = matches!(op, Op::Reduce);
    Step {
        op,
        src: step.action.reads().skip(reads_its_destination.into()).map(slot).collect(),
        dst: step.action.writes().map(slot),
        count: step.count,
        after: step.after.iter().map(|other| (other.block.0, other.step)).collect(),
    }
}

pub(crate) fn read(text: &str) -> Result<Draft, Error> {
    let text = super::without_byte_order_mark(text);
    let plan: Plan = serde_json::from_str(text).or_else(|error| {
        // A later version may differ in anything but its header, which is then the better message.
        if let Ok(Header { format, version }) = serde_json::from_str(text) {
            check_header(&format, version)?;
        }
        Err(malformed(error))
    })?;
    check_header(&plan.format, plan.version)?;

    let shape = read_shape(&plan)?;
    let requires = plan.custom.map_or(Vec::new(), |custom| custom.requires);
    let share = |(rank, index)| Share { rank: Rank(rank), index };
    let mut postcondition = BTreeMap::new();
    for Requirement { output, inputs } in requires {
        if postcondition.insert(share(output), inputs.into_iter().map(share).collect()).is_some() {
            return Err(malformed(format_args!("`requires` has the output {output:?} twice")));
        }
    }
    let ranks = shape.all_ranks().zip(plan.ranks).map(|(rank, plan)| {
        let blocks =
            plan.blocks.into_iter().enumerate().map(|(id, block)| read_block(rank, id, block));
        Ok(ir::RankPlan { scratch: plan.scratch, blocks: blocks.collect::<Result<_, Error>>()? })
    });
    Ok(Draft {
        name: plan.name,
        shape,
        protocol: plan.protocol.parse().map_err(malformed)?,
        instances: plan.instances,
        postcondition,
        metadata: Metadata {
            ranks_per_node: plan.ranks_per_node,
            min_bytes: plan.min_bytes.unwrap_or(0),
            max_bytes: plan.max_bytes,
            tags: plan.tags,
        },
        ranks: ranks.collect::<Result<_, Error>>()?,
    })
}

fn read_shape(plan: &Plan) -> Result<Shape, Error> {
    let collective: Collective = plan.collective.parse().map_err(malformed)?;
    let shape = Shape::new(collective, plan.ranks.len(), plan.chunks, plan.in_place)?;
    match (plan.root, &plan.custom) {
        (None, _) if collective.is_rooted() => Err(malformed("`root` is missing")),
        (_, None) if collective == Collective::Custom => Err(malformed("`custom` is missing")),
        (root, custom) => {
            let shape = root.map_or(Ok(shape), |root| shape.with_root(root))?;
            custom.as_ref().map_or(Ok(shape), |own| shape.with_shares(own.inputs, own.outputs))
        }
    }
}

fn check_header(format: &str, version: u32) -> Result<(), Error> {
    if format != FORMAT {
        return Err(malformed(format_args!("`format` is {format:?}, not {FORMAT:?}")));
    }
    if version != VERSION {
        let message =
            format!("the plan has format version {version}; this Ringsmith reads {VERSION}");
        return Err(Error::new(ErrorKind::Format, message));
    }
    Ok(())
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("not a Ringsmith plan: {cause}"))
}

fn read_block(rank: Rank, id: usize, block: Block) -> Result<ir::Block, Error> {
    let steps = block.steps.into_iter().enumerate().map(|(position, step)| {
        read_step(step).ok_or_else(|| {
            malformed(format_args!(
                "the `src` and `dst` of rank {rank} block {id} step {position} do not suit its `op`"
            ))
        })
    });
    Ok(ir::Block {
        send_to: block.send_to.map(Rank),
        recv_from: block.recv_from.map(Rank),
        channel: Channel(block.channel),
        steps: steps.collect::<Result<_, _>>()?,
    })
}

fn read_step(step: Step) -> Option<ir::Step> {
    let slot = |(buffer, index)| match buffer {
        Buffer::Input => ir::Buffer::Input.at(index),
        Buffer::Output => ir::Buffer::Output.at(index),
        Buffer::Scratch => ir::Buffer::Scratch.at(index),
    };
    let srcs: Vec<Slot> = step.src.into_iter().map(slot).collect();
    let action = match (step.op, &srcs[..], step.dst.map(slot)) {
        (Op::Send, &[src], None) => Action::Send { src },
        (Op::Recv, [], Some(dst)) => Action::Recv { dst },
        (Op::RecvCopySend, [], Some(dst)) => Action::RecvCopySend { dst },
        (Op::RecvReduceSend, &[src], None) => Action::RecvReduceSend { src },
        (Op::RecvReduceCopy, &[src], Some(dst)) => Action::RecvReduceCopy { src, dst },
        (Op::RecvReduceCopySend, &[src], Some(dst)) => Action::RecvReduceCopySend { src, dst },
        (Op::Copy, &[src], Some(dst)) => Action::Copy { src, dst },
        (Op::Reduce, _, Some(dst)) => Action::Reduce { srcs, dst },
        _ => return None,
    };
    let after = step.after.into_iter().map(|(block, step)| StepRef { block: BlockId(block), step });
    Some(ir::Step { action, count: step.count, after: after.collect(), site: Site::Unknown })
}
