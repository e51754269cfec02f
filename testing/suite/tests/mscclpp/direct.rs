//! What the direct lowering saves, and when it is chosen.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use ringsmith::Lowering::{Direct, Fifo, Packets};
use ringsmith::algorithms::{
    allgather_ring, allreduce_allpairs, allreduce_oneshot, allreduce_owner_first, allreduce_ring,
};
use ringsmith::{Plan, Target};
use serde_json::{Value, json};

use crate::unusual::with;
use crate::{check_lowering, export, load, needs_equal_offsets, refusal, trial};

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        trial("direct_exports_stage_nothing", direct_exports_stage_nothing),
        trial("all_pairs_touches_each_chunk_once", all_pairs_touches_each_chunk_once),
        trial("sums_that_start_elsewhere_are_split", sums_that_start_elsewhere_are_split),
        trial("slices_stop_at_a_full_gpu", slices_stop_at_a_full_gpu),
        trial("direct_is_had_only_by_asking", direct_is_had_only_by_asking),
        trial("other_lowerings_are_refused", other_lowerings_are_refused),
    ]
}

fn direct_exports_stage_nothing() -> Result<()> {
    for in_place in [false, true] {
        for variant in [allreduce_ring::with, allreduce_owner_first::with, allgather_ring::with] {
            let plan = variant(8).in_place(in_place).compile()?;
            let gpus = load(&plan, &export(&plan, Direct)?)?.gpus;
            ensure!(gpus.iter().all(|gpu| gpu.scratch_chunks == 0), "{plan} has scratch");
        }
    }
    Ok(())
}

fn all_pairs_touches_each_chunk_once() -> Result<()> {
    let plan = allreduce_owner_first::compile(8)?;
    let loaded = load(&plan, &export(&plan, Direct)?)?;
    let first_slice = loaded.sums().map(|(_, sum)| sum).filter(|sum| sum.slice == 0);
    let operands = Vec::from_iter(first_slice.map(|sum| (sum.from.len(), sum.to.len())));
    ensure!(operands == [(8, 8); 8], "{operands:?}");
    Ok(())
}

/// Every rank adds in one order, so its own chunk is anywhere among more than an operation holds.
fn sums_that_start_elsewhere_are_split() -> Result<()> {
    for in_place in [false, true] {
        check_lowering(&allreduce_oneshot::with(18).in_place(in_place).compile()?, Direct, 1)?;
    }
    Ok(())
}

fn slices_stop_at_a_full_gpu() -> Result<()> {
    let plan = allreduce_allpairs::compile(4)?;
    for (instances, blocks) in [(1, plan.blocks_per_rank()), (40, 80), (41, 41), (200, 200)] {
        let plan = plan.with_instances(instances)?;
        let gpus = load(&plan, &export(&plan, Direct)?)?.gpus;
        ensure!(gpus.iter().all(|gpu| gpu.blocks.len() == blocks), "{plan}");
    }
    Ok(())
}

fn direct_is_had_only_by_asking() -> Result<()> {
    let on_nodes =
        |ranks: usize| with(&allreduce_ring::compile(4)?, "ranks_per_node", json!(ranks));
    let by_default = |plan: &Plan| -> Result<Value> {
        Ok(serde_json::from_str(&plan.export(Target::Mscclpp).text()?)?)
    };
    for plan in [on_nodes(4)?, on_nodes(2)?] {
        let document = by_default(&plan)?;
        ensure!(document == export(&plan, Fifo)?, "{plan}");
        ensure!(!needs_equal_offsets(&load(&plan, &document)?), "{plan}");
    }
    let plan = on_nodes(4)?;
    let document = export(&plan, Direct)?;
    ensure!(document["name"].to_string().contains("-direct-"));
    ensure!(needs_equal_offsets(&load(&plan, &document)?));
    ensure!(
        refusal(on_nodes(2)?.export(Target::Mscclpp).lowering(Direct))?.contains("another node")
    );
    Ok(())
}

fn other_lowerings_are_refused() -> Result<()> {
    let plan = allreduce_ring::compile(2)?;
    ensure!(refusal(plan.export(Target::Mscclpp).lowering(Packets))?.contains("replayed graph"));
    ensure!(refusal(plan.export(Target::Azure).lowering(Direct))?.contains("only the `fifo`"));
    plan.export(Target::Azure).lowering(Fifo).text()?;
    Ok(())
}
