//! Holds a file's settings and buffers to what the executor can run.

use super::document::Document;
use super::limits::{MAX_CHUNKS, at_most};
use super::program::Layout;
use super::report::Report;
use crate::ir::shape::MAX_RANKS;
use crate::{Collective, Error, ErrorKind, FindingKind};

const MAX_THREADS: u32 = 1024;
/// Sums and copies work on words of this many bytes.
const WORD: u64 = 16;

pub(super) fn threads(document: &Document<'_>) -> u32 {
    document.num_threads_per_block.map_or(MAX_THREADS, |threads| threads.0)
}

pub(super) fn layout(document: &Document<'_>, report: &mut Report) -> Result<Layout, Error> {
    let gpus = &document.gpus;
    let first = gpus.first().ok_or_else(|| Error::new(ErrorKind::Format, "`gpus` is empty"))?;
    at_most("ranks", gpus.len(), MAX_RANKS)?;
    let (inputs, outputs) = (first.input_chunks.0, first.output_chunks.0);
    let doubling = if document.protocol == "LL" { 2 } else { 1 };
    let scratch_chunks = gpus.iter().map(|gpu| gpu.scratch_chunks.0.saturating_mul(doubling));
    let scratch_chunks = Vec::from_iter(scratch_chunks);
    let chunks = scratch_chunks.iter().flat_map(|&scratch| [inputs, outputs, scratch]);
    at_most("chunks", chunks.map(|chunks| chunks as usize).sum(), MAX_CHUNKS)?;

    let mut problems = Vec::new();
    for (rank, gpu) in (0..).zip(gpus) {
        if gpu.id.0 != rank {
            problems.push(format!("entry {rank} of `gpus` has the id {}", gpu.id.0));
        } else if gpu.input_chunks.0 == 0 || gpu.output_chunks.0 == 0 {
            problems.push(format!(
                "rank {rank} has 0 input or output chunks, and the loader divides by both numbers"
            ));
        } else if gpu.threadblocks.is_empty() {
            problems.push(format!("rank {rank} has no blocks, so its kernel cannot be launched"));
        } else if (gpu.input_chunks.0, gpu.output_chunks.0) != (inputs, outputs) {
            report.doubt(&[], format_args!("ranks 0 and {rank} cut their buffers differently"));
        }
    }
    if !(1..=MAX_THREADS).contains(&threads(document)) {
        problems.push(format!("`num_threads_per_block` must be from 1 to {MAX_THREADS}"));
    }
    let alignment = document.buffer_alignment.map_or(WORD, |bytes| bytes.0.into());
    if alignment == 0 || !alignment.is_multiple_of(WORD) {
        report.doubt(&[], format_args!("`buffer_alignment` is not a multiple of {WORD}"));
    }
    let alignment = alignment.max(1);

    let known = Collective::ALL.iter().find(|known| known.name() == document.collective);
    let mut collective = known.map_or(Collective::Custom, |known| *known);
    if inputs.min(outputs) > 0
        && !fits(collective, gpus.len() as u64, inputs.into(), outputs.into())
    {
        problems.push(format!(
            "no {collective} on {} ranks has {inputs} input chunks and {outputs} output chunks",
            gpus.len()
        ));
        collective = Collective::Custom;
    }

    let measured = if document.collective == "allgather" { outputs } else { inputs };
    let step = alignment * u64::from(measured.max(1));
    let least = document.min_message_size.map_or(0, |bytes| bytes.0);
    // The executor's offsets have 32 bits.
    let most = document.max_message_size.map_or(u64::MAX, |bytes| bytes.0).min(u32::MAX.into());
    let words = [least.div_ceil(step).max(1), most / step];
    if least > i32::MAX as u64 {
        problems.push("`min_message_size` does not fit the loader's 32-bit integer".into());
    } else if words[0] > words[1] {
        problems.push(format!("no size in the plan's range is a multiple of {step} bytes"));
    }
    problems.into_iter().for_each(|problem| report.fault(FindingKind::Structure, &[], problem));
    Ok(Layout {
        collective,
        in_place: document.inplace,
        input_chunks: inputs,
        output_chunks: outputs,
        scratch_chunks,
        alternates: document.use_double_scratch_buffer,
        alignment,
        chunk_bytes: words.map(|words| words.saturating_mul(alignment)),
    })
}

/// Offsets past 32 bits wrap around, and the proof does not follow them there.
pub(super) fn warn_of_large_sizes(document: &Document<'_>, layout: &Layout, report: &mut Report) {
    let Layout { input_chunks, output_chunks, alignment, .. } = *layout;
    let scratch =
        layout.scratch_chunks.iter().map(|&it| u64::from(it) << u32::from(layout.alternates));
    let most_chunks = scratch.fold(input_chunks.max(output_chunks).max(1).into(), u64::max);
    let measured = if document.collective == "allgather" { output_chunks } else { input_chunks };
    let step = alignment * u64::from(measured.max(1));
    let words = u64::from(u32::MAX) / most_chunks / alignment;
    if document.max_message_size.is_none_or(|bytes| bytes.0 / step > words) {
        report.warn(&format!(
            "the executor's offsets have 32 bits, so the plan is proved only up to {} bytes",
            words * step
        ));
    }
}

fn fits(collective: Collective, ranks: u64, inputs: u64, outputs: u64) -> bool {
    match collective {
        Collective::AllReduce | Collective::Broadcast | Collective::Reduce => inputs == outputs,
        Collective::AllGather | Collective::Gather => outputs == inputs * ranks,
        Collective::ReduceScatter | Collective::Scatter => inputs == outputs * ranks,
        Collective::AllToAll => inputs == outputs && inputs.is_multiple_of(ranks),
        Collective::Custom => true,
    }
}
