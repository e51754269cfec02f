//! JSON to a verified plan.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;

use super::wire::{self, FORMAT, Header, Requirement, VERSION};
use crate::formats::{mscclpp, screen};
use crate::ir::metadata::Metadata;
use crate::ir::postcondition::Share;
use crate::ir::shape::{MAX_SOURCES, Shape};
use crate::ir::{
    Action, Block, BlockId, Buffer, Channel, Draft, Rank, RankPlan, Slot, Step, StepRef,
};
use crate::site::Site;
use crate::text::{Text, excerpt, quoted};
use crate::{Collective, Error, Plan, Rounding};

pub(in crate::formats) fn read(text: Text<'_>) -> Result<Plan, Error> {
    let reader = Reader(text);
    let plan: wire::Plan<'_> = serde_json::from_str(text.body()).or_else(|error| {
        // A later version may differ in anything but its header, which is then the better message.
        if let Ok(Header { format, version }) = serde_json::from_str(text.body()) {
            reader.check_header(&format, version)?;
        }
        if mscclpp::check::is_plan(text.body()) {
            let cause = "it is an MSCCL++ plan, which can only be verified and shown";
            return Err(reader.malformed(reader.find("gpus"), cause));
        }
        Err(reader.unparsed(&error))
    })?;
    reader.check_header(&plan.format, plan.version)?;
    reader.draft(plan).and_then(screen::verify).map_err(|error| {
        let key = if let Site::Setting(setting) = error.site() { setting.name() } else { "ranks" };
        text.place_limit(reader.find(key), error)
    })
}

#[derive(Clone, Copy)]
struct Reader<'a>(Text<'a>);

impl Reader<'_> {
    /// Where a key of the header is. The parser keeps no positions.
    fn find(self, key: &str) -> usize {
        self.0.body_start() + self.0.body().find(&format!("\"{key}\"")).unwrap_or(0)
    }

    fn malformed(self, offset: usize, cause: impl Display) -> Error {
        self.0.malformed(offset, format_args!("not a Ringsmith plan: {}", excerpt(cause)))
    }

    fn unparsed(self, error: &serde_json::Error) -> Error {
        let (line, column) = (error.line(), error.column());
        let earlier_lines = self.0.body().split_inclusive('\n').take(line.saturating_sub(1));
        let offset = earlier_lines.map(str::len).sum::<usize>() + column.saturating_sub(1);
        let message = error.to_string();
        let cause = message.strip_suffix(&format!(" at line {line} column {column}"));
        self.malformed(self.0.body_start() + offset, cause.unwrap_or(&message))
    }

    fn check_header(self, format: &str, version: u32) -> Result<(), Error> {
        if format != FORMAT {
            let cause = format!("`format` is {}, not {FORMAT:?}", quoted(format));
            return Err(self.malformed(self.find("format"), cause));
        }
        if !(1..=VERSION).contains(&version) {
            let cause = format!(
                "the plan has format version {version}; this Ringsmith reads 1 to {VERSION}"
            );
            return Err(self.0.malformed(self.find("version"), cause));
        }
        Ok(())
    }

    fn draft(self, plan: wire::Plan<'_>) -> Result<Draft, Error> {
        let (shape, rounding) = (self.shape(&plan)?, self.rounding(&plan)?);
        let requires = plan.custom.map_or(Vec::new(), |custom| custom.requires);
        let share = |(rank, index)| Share { rank: Rank(rank), index };
        let mut postcondition = BTreeMap::new();
        for Requirement { output, inputs } in requires {
            if postcondition
                .insert(share(output), inputs.into_iter().map(share).collect())
                .is_some()
            {
                let cause = format!("`requires` has the output {output:?} twice");
                return Err(self.malformed(self.find("requires"), cause));
            }
        }
        let ranks = shape.all_ranks().zip(plan.ranks).map(|(rank, plan)| {
            let blocks = plan.blocks.into_iter().enumerate();
            let blocks = blocks.map(|(id, block)| self.block(rank, id, block));
            Ok(RankPlan { scratch: plan.scratch, blocks: blocks.collect::<Result<_, Error>>()? })
        });
        let protocol = plan.protocol.parse();
        Ok(Draft {
            name: plan.name,
            shape,
            protocol: protocol.map_err(|cause| self.malformed(self.find("protocol"), cause))?,
            rounding,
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

    fn rounding(self, plan: &wire::Plan<'_>) -> Result<Rounding, Error> {
        let refuse = |key, cause: &dyn Display| self.malformed(self.find(key), cause);
        match (plan.version, &plan.rounding) {
            (1, None) => Ok(Rounding::Operations),
            (1, Some(_)) => Err(refuse("rounding", &"`rounding` needs format version 2")),
            (_, None) => Err(refuse("version", &"`rounding` is missing")),
            (_, Some(name)) => name.parse().map_err(|cause| refuse("rounding", &cause)),
        }
    }

    fn shape(self, plan: &wire::Plan<'_>) -> Result<Shape, Error> {
        let refuse = |cause: &dyn Display| self.malformed(self.find("collective"), cause);
        let collective: Collective = plan.collective.parse().map_err(|cause| refuse(&cause))?;
        let shape = Shape::new(collective, plan.ranks.len(), plan.chunks, plan.in_place)?;
        match (plan.root, &plan.custom) {
            (None, _) if collective.is_rooted() => Err(refuse(&"`root` is missing")),
            (_, None) if collective == Collective::Custom => Err(refuse(&"`custom` is missing")),
            (root, custom) => {
                let shape = root.map_or(Ok(shape), |root| shape.with_root(root))?;
                custom.as_ref().map_or(Ok(shape), |own| shape.with_shares(own.inputs, own.outputs))
            }
        }
    }

    fn block(self, rank: Rank, id: usize, block: wire::Block<'_>) -> Result<Block, Error> {
        let steps = block.steps.into_iter().enumerate().map(|(position, step)| {
            // A string with an escape in it is a copy.
            let offset = match step.op {
                Cow::Borrowed(op) => Some(self.0.offset_of(op) - 1),
                Cow::Owned(_) => None,
            };
            let action = action(&step).map_err(|cause| {
                let cause = format!("rank {rank} block {id} step {position} {cause}");
                self.malformed(offset.unwrap_or_else(|| self.find("ranks")), cause)
            })?;
            let after =
                step.after.iter().map(|&(block, step)| StepRef { block: BlockId(block), step });
            let site = offset.map_or(Site::Unknown, Text::site);
            Ok(Step { action, count: step.count, after: after.collect(), site })
        });
        Ok(Block {
            send_to: block.send_to.map(Rank),
            recv_from: block.recv_from.map(Rank),
            channel: Channel(block.channel),
            steps: steps.collect::<Result<_, Error>>()?,
        })
    }
}

fn action(step: &wire::Step<'_>) -> Result<Action, String> {
    let slot = |(buffer, index)| -> Slot {
        match buffer {
            wire::Buffer::Input => Buffer::Input.at(index),
            wire::Buffer::Output => Buffer::Output.at(index),
            wire::Buffer::Scratch => Buffer::Scratch.at(index),
        }
    };
    Ok(match (&*step.op, &step.src[..], step.dst.map(slot)) {
        ("send", &[src], None) => Action::Send { src: slot(src) },
        ("recv", [], Some(dst)) => Action::Recv { dst },
        ("recv-copy-send", [], Some(dst)) => Action::RecvCopySend { dst },
        ("recv-reduce-send", &[src], None) => Action::RecvReduceSend { src: slot(src) },
        ("recv-reduce-copy", &[src], Some(dst)) => Action::RecvReduceCopy { src: slot(src), dst },
        ("recv-reduce-copy-send", &[src], Some(dst)) => {
            Action::RecvReduceCopySend { src: slot(src), dst }
        }
        ("copy", &[src], Some(dst)) => Action::Copy { src: slot(src), dst },
        (_, srcs, _) if srcs.len() > MAX_SOURCES => {
            return Err(format!("has {} sources; the limit is {MAX_SOURCES}", srcs.len()));
        }
        ("reduce", srcs, Some(dst)) => {
            Action::Reduce { srcs: srcs.iter().copied().map(slot).collect(), dst }
        }
        (op, ..) => return Err(format!("cannot be a {} with this `src` and `dst`", quoted(op))),
    })
}
