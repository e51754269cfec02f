//! Writes JSON that MSCCL++'s executor runs.
//!
//! That executor has no FIFOs, so every transfer gets scratch of its own on the receiver, and a
//! signal once it is all there. Steps are then ordered at least as strictly as the verifier assumed.
//! Its flagged packets are not used for LL: a replayed graph would take the last call's data.

mod connections;
mod lower;
mod stream;
mod wire;

use super::reshape;
use crate::error::{Setting, Site};
use crate::ir::{Draft, Rank};
use crate::{Collective, Error, ErrorKind, Plan};
use wire::{Document, Gpu};

/// Blocks wait for each other, so all must be resident. The executor's kernel fits 1,024 threads on
/// a multiprocessor, and a V100 has 80 of those.
const RESIDENT_THREADS: usize = 80 * MOST_THREADS;
const MOST_THREADS: usize = 1024;
/// With fewer, the copy of its operations that each block keeps in shared memory is the limit.
const FEWEST_THREADS: usize = 256;
const MAX_BLOCKS: usize = RESIDENT_THREADS / FEWEST_THREADS;
/// Reductions work on words of this many bytes.
const ALIGNMENT: u64 = 16;

pub(crate) fn export(plan: &Plan) -> Result<String, Error> {
    check_instances(plan.draft())?;
    let replicated = Plan::verify(reshape::replicate(plan.draft())?)?;
    let draft = replicated.draft();
    let (routes, endpoints) = connections::route(draft);
    let lower = |(rank, endpoints)| lower::lower(draft, rank, &routes, endpoints);
    let gpus = draft.shape.all_ranks().zip(endpoints).map(lower).collect::<Result<Vec<_>, _>>()?;

    let blocks = gpus.iter().map(|gpu| gpu.threadblocks.len()).max().unwrap_or(1);
    let [min_message_size, max_message_size] = message_sizes(draft, &gpus)?;
    let mut document = Document {
        name: String::new(),
        collective: draft.shape.collective().name(),
        protocol: "Simple",
        inplace: draft.shape.in_place(),
        num_threads_per_block: MOST_THREADS.min(1 << (RESIDENT_THREADS / blocks).ilog2()),
        buffer_alignment: ALIGNMENT,
        reuse_resources: false,
        use_double_scratch_buffer: false,
        min_message_size,
        max_message_size,
        gpus,
    };
    // The executor caches by name, and would run one variant of an algorithm for another.
    document.name = format!("{}-{:016x}", draft.name, fnv1a(&text(&document)));
    Ok(text(&document) + "\n")
}

fn text(document: &Document) -> String {
    serde_json::to_string(document).expect("these types always serialize")
}

/// Unlike the standard library's hashes, it is the same in every release.
fn fnv1a(text: &str) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// Refuses, before they are written out, instances that cannot fit.
fn check_instances(draft: &Draft) -> Result<(), Error> {
    for (rank, plan) in draft.shape.all_ranks().zip(&draft.ranks) {
        let mut first_steps = plan.blocks.iter().filter_map(|block| block.steps.first());
        if let Some(step) = first_steps.nth(MAX_BLOCKS / draft.instances) {
            return Err(too_many_blocks(rank, step.site));
        }
    }
    Ok(())
}

fn too_many_blocks(rank: Rank, site: Site) -> Error {
    let message = format!(
        "rank {rank} needs more than {MAX_BLOCKS} thread blocks, which is the limit for MSCCL++: \
         each holds 64 operations, and all must be resident at once"
    );
    Error::new(ErrorKind::Unsupported, message)
        .at(site)
        .with_hint("use fewer instances, or move ranges of chunks rather than single ones")
}

/// The plan's own range of sizes, cut to where every offset fits the executor's 32 bits.
fn message_sizes(draft: &Draft, gpus: &[Gpu]) -> Result<[u64; 2], Error> {
    let (shape, metadata) = (draft.shape, &draft.metadata);
    let buffer_chunks = shape.buffer_chunks() as u64;
    let message_chunks = match shape.collective() {
        Collective::AllGather => shape.output_chunks(),
        _ => shape.input_chunks(),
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
