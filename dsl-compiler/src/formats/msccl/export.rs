//! Writes XML that Azure's MSCCL executor loads.
//!
//! Its hand-written parser wants no declaration, one tag per line, single spaces and double quotes,
//! and it does not decode entities.

use std::collections::HashSet;
use std::fmt::{self, Write};

use crate::ir::{Action, Block, BlockId, Buffer, Draft, RankPlan, Slot, Step, StepRef};
use crate::{Error, ErrorKind, Plan, Protocol, passes, verify};

const MAX_STEPS: usize = 64;
const MAX_BLOCKS: usize = 1024;
const MAX_CHANNELS: usize = 32;
const MAX_BLOCKS_PER_CHANNEL: usize = 32;
const MAX_COUNT: u32 = 71;
/// `depid` is read into an `int8_t`.
const MAX_AWAITED_BLOCK: usize = 127;
/// Offsets are read into an `int16_t`.
const MAX_CHUNKS: usize = 32767;
/// `algo`, every `gpu`, and one rank's `tb` and `step` elements.
const MAX_ELEMENTS: usize = 4095;
const MAX_NAME_LENGTH: usize = 63;

/// A plan as MSCCL XML.
#[derive(Clone, Debug)]
pub struct MscclXml {
    text: String,
    warnings: Vec<String>,
}

impl MscclXml {
    /// The file's content.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The limits of a default build of the executor that this plan passes.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

pub(crate) fn export(plan: &Plan) -> Result<MscclXml, Error> {
    let replicated = Plan::verify(passes::replicate(plan.draft())?)?;
    let draft = replicated.draft();
    let mut text = String::new();
    write_algo(&mut text, draft, max_bytes(draft)?).expect("writing to a string cannot fail");
    Ok(MscclXml { text, warnings: limits_passed(draft) })
}

/// The largest message at which the executor's FIFOs cannot hang the plan; 0 means any.
///
/// The executor cuts a step into pieces of as many chunks as fit a fixed size, so larger messages
/// make more pieces, and a connection holds only a few.
fn max_bytes(draft: &Draft) -> Result<usize, Error> {
    let (pieces_held, piece_bytes) = match draft.protocol {
        Protocol::Simple => (2, 2 << 20),
        Protocol::LL => (8, 32_768),
        Protocol::LL128 => (8, 576_000),
    };
    let longest = steps(draft).map(|step| step.count).max().unwrap_or(1).min(MAX_COUNT);
    let pieces_needed = verify::fifo_pieces(draft);
    match (1..=longest).rev().find(|&chunks| pieces_needed(chunks) > pieces_held) {
        None => Ok(0),
        Some(chunks) if chunks < longest => {
            Ok(piece_bytes / (chunks as usize + 1) * draft.shape.buffer_chunks())
        }
        Some(chunks) => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "`{}` would hang MSCCL at every size: it needs {} unreceived transfers on a \
                 connection, and under {} MSCCL holds {pieces_held}. Move ranges of chunks rather \
                 than single ones, or use LL, under which it holds 8",
                draft.name,
                pieces_needed(chunks),
                draft.protocol,
            ),
        )),
    }
}

fn steps(draft: &Draft) -> impl Iterator<Item = &Step> {
    draft.blocks().flat_map(|(.., block)| &block.steps)
}

fn channels(draft: &Draft) -> usize {
    draft.blocks().map(|(.., block)| block.channel.index() + 1).max().unwrap_or(1)
}

/// How many `step` elements a step takes: a `nop` for each dependence but one, a `re` per source.
fn elements(step: &Step) -> usize {
    let real = match &step.action {
        Action::Reduce { srcs, .. } => srcs.len(),
        _ => 1,
    };
    step.after.len().saturating_sub(1) + real
}

fn limits_passed(draft: &Draft) -> Vec<String> {
    fn most(values: impl Iterator<Item = usize>) -> usize {
        values.max().unwrap_or(0)
    }
    let block_steps = |block: &Block| block.steps.iter().map(elements).sum::<usize>();
    let rank_elements = |rank: &RankPlan| rank.blocks.iter().map(|b| 1 + block_steps(b)).sum();
    let busiest_channel = |rank: &RankPlan| {
        let mut ends = vec![[0; 2]; most(rank.blocks.iter().map(|b| b.channel.index() + 1))];
        for block in &rank.blocks {
            ends[block.channel.index()][0] += usize::from(block.send_to.is_some());
            ends[block.channel.index()][1] += usize::from(block.recv_from.is_some());
        }
        most(ends.into_iter().flatten())
    };
    let ranks = || draft.ranks.iter();
    let awaited = steps(draft).flat_map(|step| &step.after).map(|other| other.block.index());
    let buffers = ranks().map(|rank| rank.scratch as usize).chain([draft.shape.buffer_chunks()]);
    let limits = [
        ("steps in a block", most(draft.blocks().map(|(.., b)| block_steps(b))), MAX_STEPS),
        ("blocks on a rank", most(ranks().map(|rank| rank.blocks.len())), MAX_BLOCKS),
        ("channels", channels(draft), MAX_CHANNELS),
        ("peers on a channel", most(ranks().map(busiest_channel)), MAX_BLOCKS_PER_CHANNEL),
        ("chunks in a step", most(steps(draft).map(|s| s.count as usize)), MAX_COUNT as usize),
        ("chunks in a buffer", most(buffers), MAX_CHUNKS),
        ("as the id of an awaited block", most(awaited), MAX_AWAITED_BLOCK),
        ("elements for a rank", 1 + ranks().len() + most(ranks().map(rank_elements)), MAX_ELEMENTS),
    ];
    let passed = limits.into_iter().filter(|(_, found, limit)| found > limit);
    passed.map(|(what, found, limit)| format!("{found} {what}: MSCCL's limit is {limit}")).collect()
}

fn write_algo(out: &mut String, draft: &Draft, max_bytes: usize) -> fmt::Result {
    let shape = draft.shape;
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
    let name: String = draft.name.chars().map(plain).take(MAX_NAME_LENGTH).collect();
    writeln!(
        out,
        r#"<algo name="{name}" proto="{}" nchannels="{}" nchunksperloop="{}" ngpus="{}" coll="{}" inplace="{}" outofplace="{}" minBytes="0" maxBytes="{max_bytes}">"#,
        draft.protocol,
        channels(draft),
        draft.shape.buffer_chunks(),
        shape.ranks(),
        shape.collective(),
        u8::from(shape.in_place()),
        u8::from(!shape.in_place()),
    )?;
    for (rank, plan) in shape.all_ranks().zip(&draft.ranks) {
        let (input, output, scratch) = (shape.input_chunks(), shape.output_chunks(), plan.scratch);
        writeln!(
            out,
            r#"  <gpu id="{rank}" i_chunks="{input}" o_chunks="{output}" s_chunks="{scratch}">"#
        )?;
        write_blocks(out, plan)?;
        writeln!(out, "  </gpu>")?;
    }
    writeln!(out, "</algo>")
}

fn write_blocks(out: &mut String, plan: &RankPlan) -> fmt::Result {
    let last_elements = |block: &Block| -> Vec<usize> {
        let last = |total: &mut usize, step| {
            *total += elements(step);
            Some(*total - 1)
        };
        block.steps.iter().scan(0, last).collect()
    };
    let numbers: Vec<_> = plan.blocks.iter().map(last_elements).collect();
    let awaited: HashSet<_> =
        plan.blocks.iter().flat_map(|block| &block.steps).flat_map(|step| &step.after).collect();

    for (id, block) in (0..).map(BlockId).zip(&plan.blocks) {
        let [send, recv] = block.used_peers().map(|p| p.map_or(-1, |p| i64::from(p.0)));
        writeln!(
            out,
            r#"    <tb id="{id}" send="{send}" recv="{recv}" chan="{}">"#,
            block.channel
        )?;
        let mut number = 0;
        for (position, step) in (0..).zip(&block.steps) {
            let mut waits = step.after.iter().map(|other| {
                (i64::from(other.block.0), numbers[other.block.index()][other.step as usize] as i64)
            });
            let mut lines = vec![("nop", None, None); step.after.len().saturating_sub(1)];
            lines.extend(real_lines(&step.action));
            // The loader joins neighbouring `re`s whatever their counts, unless the first signals.
            let signals = awaited.contains(&StepRef { block: id, step: position })
                || matches!(step.action, Action::Reduce { .. });
            for (line, &(kind, src, dst)) in lines.iter().enumerate() {
                let (srcbuf, srcoff) = operand(src.or(dst));
                let (dstbuf, dstoff) = operand(dst.or(src));
                let count = if kind == "nop" { 0 } else { step.count };
                let (depid, deps) = waits.next().unwrap_or((-1, -1));
                let hasdep = u8::from(signals && line + 1 == lines.len());
                writeln!(
                    out,
                    r#"      <step s="{number}" type="{kind}" srcbuf="{srcbuf}" srcoff="{srcoff}" dstbuf="{dstbuf}" dstoff="{dstoff}" cnt="{count}" depid="{depid}" deps="{deps}" hasdep="{hasdep}"/>"#
                )?;
                number += 1;
            }
        }
        writeln!(out, "    </tb>")?;
    }
    Ok(())
}

/// The type, source and destination of each element that does the action's work.
fn real_lines(action: &Action) -> Vec<(&'static str, Option<Slot>, Option<Slot>)> {
    let kind = match action {
        Action::Send { .. } => "s",
        Action::Recv { .. } => "r",
        Action::RecvCopySend { .. } => "rcs",
        Action::RecvReduceSend { .. } => "rrs",
        Action::RecvReduceCopy { .. } => "rrc",
        Action::RecvReduceCopySend { .. } => "rrcs",
        Action::Copy { .. } => "cpy",
        Action::Reduce { srcs, dst } => {
            return srcs.iter().map(|src| ("re", Some(*src), Some(*dst))).collect();
        }
    };
    vec![(kind, action.reads().next(), action.writes())]
}

/// Every element names two operands, even one that uses neither.
fn operand(slot: Option<Slot>) -> (char, i64) {
    let Some(Slot { buffer, index }) = slot else { return ('i', -1) };
    let letter = match buffer {
        Buffer::Input => 'i',
        Buffer::Output => 'o',
        Buffer::Scratch => 's',
    };
    (letter, index.into())
}
