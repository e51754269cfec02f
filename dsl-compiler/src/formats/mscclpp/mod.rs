//! Writes JSON that MSCCL++'s executor runs.
//!
//! It is [`staged`] unless the [`direct`] form is asked for. That is right only on buffers that lie
//! alike on all ranks, and on others the executor gives wrong results without a word.

pub mod check;
mod connections;
mod direct;
mod fit;
mod gpu;
mod read_back;
mod semaphores;
mod staged;
mod stream;
mod tables;
mod wire;

use std::hash::Hasher;

use crate::ir::Draft;
use crate::site::{Setting, Site};
use crate::{Collective, Error, ErrorKind, Lowering, Plan};
use wire::{Document, Gpu};

/// Reductions work on words of this many bytes.
const ALIGNMENT: u64 = 16;

/// The file's content, and notes on it.
pub(crate) fn export(
    plan: &Plan,
    forced: Option<Lowering>,
) -> Result<(String, Vec<String>), Error> {
    let lowering = forced.unwrap_or(Lowering::Fifo);
    let (gpus, note) = match lowering {
        Lowering::Fifo => (
            staged::lower(plan)?,
            "the lowering is `fifo`, which stages transfers in scratch: within a node, `direct` \
             does without, but needs each buffer at the same offset in its allocation on every rank",
        ),
        Lowering::Direct => (
            direct::lower(plan)?,
            "the lowering is `direct`: unless each buffer is at the same offset in its allocation \
             on every rank, results are wrong, and MSCCL++ does not check that",
        ),
        Lowering::Packets => {
            let message = "MSCCL++ takes its packets' flag from the host, so a replayed graph \
                           would accept the last call's data";
            let error = Error::new(ErrorKind::Unsupported, message);
            return Err(error.with_hint("use the `direct` or `fifo` lowering"));
        }
    };
    let text = write(plan, lowering, gpus)?;
    let unverified = read_back::verify(&text, plan)?;
    Ok((text, [note.to_owned()].into_iter().chain(unverified).collect()))
}

fn write(plan: &Plan, lowering: Lowering, gpus: Vec<Gpu>) -> Result<String, Error> {
    let draft = plan.draft();
    let [min_message_size, max_message_size] = message_sizes(draft, &gpus)?;
    let document = Document {
        name: String::new(),
        collective: draft.shape.collective().name(),
        protocol: "Simple",
        inplace: draft.shape.in_place(),
        num_threads_per_block: gpu::threads_per_block(&gpus),
        buffer_alignment: ALIGNMENT,
        reuse_resources: false,
        use_double_scratch_buffer: false,
        min_message_size,
        max_message_size,
        gpus,
    };
    // The executor caches by name, and would run one variant of an algorithm for another.
    // Unlike the standard library's hash, this one is the same in every release.
    let mut hash = fnv::FnvHasher::default();
    let nameless = text(&document);
    hash.write(nameless.as_bytes());
    let name = format!("{}-{lowering}-{:016x}", draft.name, hash.finish());
    // The name comes first, so it is the first empty string.
    Ok(nameless.replacen("\"\"", &text(&name), 1) + "\n")
}

fn text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("these types always serialize")
}

/// The plan's own range of sizes, cut to where every offset fits the executor's 32 bits.
fn message_sizes(draft: &Draft, gpus: &[Gpu]) -> Result<[u64; 2], Error> {
    let (&Gpu { input_chunks, output_chunks, .. }, metadata) = (&gpus[0], &draft.metadata);
    let buffer_chunks = input_chunks.max(output_chunks) as u64;
    let message_chunks = match draft.shape.collective() {
        Collective::AllGather => output_chunks,
        _ => input_chunks,
    } as u64;
    let most_chunks =
        gpus.iter().map(|gpu| gpu.scratch_chunks.into()).fold(buffer_chunks, u64::max);

    let word_in_each = buffer_chunks * ALIGNMENT;
    let fewest_words = metadata.min_bytes.div_ceil(word_in_each);
    let wanted_words = metadata.max_bytes.map_or(u64::MAX, |bytes| bytes / word_in_each);
    let addressable_words = u64::from(u32::MAX) / (most_chunks * ALIGNMENT);
    let size = |words_in_chunk: u64| words_in_chunk * ALIGNMENT * message_chunks;
    let problem = if wanted_words < fewest_words.max(1) {
        format!("MSCCL++ needs a multiple of {word_in_each} bytes, and the plan is meant for none")
    } else if addressable_words < fewest_words.max(1) {
        format!(
            "the plan is meant only for sizes over {} bytes, which is the limit for MSCCL++: its \
             offsets have 32 bits",
            addressable_words * word_in_each
        )
    } else if size(fewest_words) > i32::MAX as u64 {
        format!("the plan's least size passes {} bytes, which is the limit for MSCCL++", i32::MAX)
    } else {
        return Ok([size(fewest_words), size(wanted_words.min(addressable_words))]);
    };
    Err(Error::new(ErrorKind::Unsupported, problem).at(Site::Setting(Setting::MaxBytes)))
}
