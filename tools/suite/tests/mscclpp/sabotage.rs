//! The interpreter can fail: it catches exports that lack some of their synchronisation.

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use ringsmith::{Plan, algorithms};
use serde_json::{Value, json};

use crate::{check_document, export, trial};

const SCHEDULES: u64 = 400;

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        trial("every_wait_and_signal_is_missed", every_wait_and_signal_is_missed),
        trial("barriers_are_missed", barriers_are_missed),
        trial("semaphores_are_missed", semaphores_are_missed),
        trial("the_handshake_is_missed", the_handshake_is_missed),
        trial("the_loader_refuses_what_passes_a_limit", the_loader_refuses_what_passes_a_limit),
    ]
}

fn blocks(document: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    let gpus = document["gpus"].as_array_mut().unwrap().iter_mut();
    let blocks = gpus.flat_map(|gpu| gpu["threadblocks"].as_array_mut().unwrap());
    blocks.map(|block| block["ops"].as_array_mut().unwrap())
}

fn failure(plan: &Plan, mut edit: impl FnMut(&mut Value)) -> Result<String> {
    let mut document = export(plan)?;
    edit(&mut document);
    let error = check_document(plan, &document, SCHEDULES).err().context("it went unnoticed")?;
    Ok(format!("{error:#}"))
}

/// The position of each operation with one of these names, as block and index.
fn positions(plan: &Plan, names: &[&str]) -> Result<Vec<(usize, usize)>> {
    let mut found = Vec::new();
    for (block, ops) in blocks(&mut export(plan)?).enumerate() {
        let named = (0..ops.len()).filter(|&at| names.iter().any(|name| ops[at]["name"] == *name));
        found.extend(named.map(|at| (block, at)));
    }
    ensure!(!found.is_empty(), "{plan} has none of {names:?}");
    Ok(found)
}

fn failure_without(plan: &Plan, (block, at): (usize, usize)) -> Result<String> {
    failure(plan, |document| drop(blocks(document).nth(block).unwrap().remove(at)))
        .with_context(|| format!("without operation {at} of block {block}"))
}

fn every_wait_and_signal_is_missed() -> Result<()> {
    let plan = algorithms::allreduce_allpairs::compile(3)?;
    let all = positions(&plan, &["wait", "signal", "sem_acquire", "sem_release"])?;
    all.into_iter().try_for_each(|position| failure_without(&plan, position).map(drop))
}

fn barriers_are_missed() -> Result<()> {
    let plan = algorithms::reducescatter_ring::compile(3)?;
    for position in positions(&plan, &["nop"])? {
        let failure = failure_without(&plan, position)?;
        ensure!(failure.contains("wrong values"), "{failure}");
    }
    Ok(())
}

/// With both halves gone the counters still balance, so only the values can tell.
fn semaphores_are_missed() -> Result<()> {
    let failure = failure(&algorithms::allreduce_allpairs::compile(4)?, |document| {
        blocks(document).for_each(|ops| ops.retain(|op| op.get("semaphore_ids").is_none()));
    })?;
    ensure!(failure.contains("wrong values"), "{failure}");
    Ok(())
}

fn the_handshake_is_missed() -> Result<()> {
    let failure = failure(&algorithms::allgather_ring::compile(3)?, |document| {
        for ops in blocks(document) {
            for name in ["signal", "wait"] {
                let first = ops.iter().position(|op| op["name"] == name);
                first.into_iter().for_each(|at| drop(ops.remove(at)));
            }
        }
    })?;
    ensure!(failure.contains("wrong values"), "{failure}");
    Ok(())
}

fn the_loader_refuses_what_passes_a_limit() -> Result<()> {
    let plan = algorithms::allreduce_ring::compile(2)?;
    for (place, value, reason) in [
        ("/gpus/0/threadblocks/0/ops", json!(vec![json!({"name": "nop"}); 65]), "at most 64"),
        ("/gpus/0/threadblocks/0/channels/0/channel_ids", json!(vec![0; 17]), "over 16"),
        ("/gpus/0/threadblocks", json!([]), "empty grid"),
        ("/gpus/0/channels/0/connected_to", json!([1]), "unpaired"),
        ("/gpus/1/scratch_chunks", json!(1), "out of bounds"),
        ("/gpus/1/output_chunks", json!(0), "division by zero"),
        ("/max_message_size", json!(1_u64 << 32), "32 bits"),
    ] {
        let failure =
            failure(&plan, |document| *document.pointer_mut(place).unwrap() = value.clone())?;
        ensure!(failure.contains(reason), "{place}: {failure}");
    }
    Ok(())
}
