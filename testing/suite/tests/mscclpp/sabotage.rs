//! The interpreter can fail: it catches exports that lack some of their synchronisation, or
//! that misplace an operand.

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use ringsmith::Lowering::{self, Direct, Fifo};
use ringsmith::{Plan, algorithms};
use serde_json::{Value, json};

use crate::{check_document, export, order, trial};

const SCHEDULES: u64 = 400;

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        trial("every_wait_and_signal_is_missed", every_wait_and_signal_is_missed),
        trial("barriers_are_missed", barriers_are_missed),
        trial("semaphores_are_missed", semaphores_are_missed),
        trial("the_handshake_is_missed", the_handshake_is_missed),
        trial("entries_and_exits_are_missed", entries_and_exits_are_missed),
        trial("signals_between_stages_are_missed", signals_between_stages_are_missed),
        trial("a_reordered_sum_is_noticed", a_reordered_sum_is_noticed),
        trial("misplaced_operands_are_noticed", misplaced_operands_are_noticed),
        trial("the_loader_refuses_what_passes_a_limit", the_loader_refuses_what_passes_a_limit),
    ]
}

pub(crate) fn blocks(document: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    let gpus = document["gpus"].as_array_mut().unwrap().iter_mut();
    let blocks = gpus.flat_map(|gpu| gpu["threadblocks"].as_array_mut().unwrap());
    blocks.map(|block| block["ops"].as_array_mut().unwrap())
}

fn failure(plan: &Plan, lowering: Lowering, mut edit: impl FnMut(&mut Value)) -> Result<String> {
    let mut document = export(plan, lowering)?;
    edit(&mut document);
    let error = check_document(plan, &document, SCHEDULES).err().context("it went unnoticed")?;
    Ok(format!("{error:#}"))
}

/// The position of each operation with one of these names, as block and index.
fn positions(plan: &Plan, lowering: Lowering, names: &[&str]) -> Result<Vec<(usize, usize)>> {
    let mut found = Vec::new();
    for (block, ops) in blocks(&mut export(plan, lowering)?).enumerate() {
        let named = (0..ops.len()).filter(|&at| names.iter().any(|name| ops[at]["name"] == *name));
        found.extend(named.map(|at| (block, at)));
    }
    ensure!(!found.is_empty(), "{plan} has none of {names:?}");
    Ok(found)
}

fn failure_without(plan: &Plan, lowering: Lowering, (block, at): (usize, usize)) -> Result<String> {
    failure(plan, lowering, |document| drop(blocks(document).nth(block).unwrap().remove(at)))
        .with_context(|| format!("without operation {at} of block {block}"))
}

fn every_wait_and_signal_is_missed() -> Result<()> {
    let plan = algorithms::allreduce_allpairs::compile(3)?;
    for lowering in [Fifo, Direct] {
        for at in positions(&plan, lowering, &["wait", "signal", "sem_acquire", "sem_release"])? {
            failure_without(&plan, lowering, at)?;
        }
    }
    Ok(())
}

fn barriers_are_missed() -> Result<()> {
    for (ranks, lowering) in [(3, Fifo), (4, Direct)] {
        let plan = algorithms::reducescatter_ring::compile(ranks)?;
        for position in positions(&plan, lowering, &["nop"])? {
            let failure = failure_without(&plan, lowering, position)?;
            let is_stray = lowering == Direct && failure.contains("outside its owner's call");
            ensure!(is_stray || failure.contains("wrong values"), "{failure}");
        }
    }
    Ok(())
}

/// With both halves gone the counters still balance, so only the values can tell.
fn semaphores_are_missed() -> Result<()> {
    let failure = failure(&algorithms::allreduce_allpairs::compile(4)?, Fifo, |document| {
        blocks(document).for_each(|ops| ops.retain(|op| op.get("semaphore_ids").is_none()));
    })?;
    ensure!(failure.contains("wrong values"), "{failure}");
    Ok(())
}

fn the_handshake_is_missed() -> Result<()> {
    let failure = failure(&algorithms::allgather_ring::compile(3)?, Fifo, |document| {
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

/// Of a direct export that lacks each block's `nth` signal and wait, so that counters still balance.
fn failure_without_round(plan: &Plan, nth: usize) -> Result<String> {
    failure(plan, Direct, |document| {
        for ops in blocks(document) {
            for name in ["signal", "wait"] {
                let at = (0..ops.len()).filter(|&at| ops[at]["name"] == name).nth(nth);
                ops.remove(at.unwrap());
            }
        }
    })
}

/// Its ranks only write each other's outputs, so no value can be wrong.
fn entries_and_exits_are_missed() -> Result<()> {
    for nth in [0, 1] {
        let failure = failure_without_round(&algorithms::allgather_ring::compile(2)?, nth)?;
        ensure!(failure.contains("outside its owner's call"), "{failure}");
    }
    Ok(())
}

fn signals_between_stages_are_missed() -> Result<()> {
    let failure = failure_without_round(&algorithms::reducescatter_ring::compile(5)?, 1)?;
    ensure!(failure.contains("wrong values"), "{failure}");
    Ok(())
}

fn first_named<'a>(document: &'a mut Value, name: &str) -> &'a mut Value {
    blocks(document).flatten().find(|op| op["name"] == name).unwrap()
}

fn a_reordered_sum_is_noticed() -> Result<()> {
    let plan = algorithms::allreduce_allpairs::compile(4)?;
    let mut document = export(&plan, Direct)?;
    first_named(&mut document, "rres")["src_buff"].as_array_mut().unwrap().swap(1, 3);
    check_document(&plan, &document, 1)?;
    ensure!(order::check(&plan, &document).is_err(), "it went unnoticed");
    Ok(())
}

fn misplaced_operands_are_noticed() -> Result<()> {
    let plan = algorithms::allreduce_allpairs::compile(3)?;
    let own = json!({"type": "i", "index": 0, "size": 1});
    let peers = json!({"buffer_id": 0, "index": 0, "size": 1});
    for (place, value, reason) in [
        ("/src_buff", json!([peers, peers]), "on these operands"),
        ("/src_buff", json!([own, own, peers]), "on these operands"),
        ("/src_buff", json!([own, peers, own]), "follows a remote"),
        ("/dst_buff", json!([peers]), "on these operands"),
        ("/name", json!("rre"), "on these operands"),
        ("/name", json!("get"), "swaps its offsets"),
        ("/tbg_info/tb_id", json!(1), "wrong values"),
        ("/src_buff/1/index", json!(1), "wrong values"),
    ] {
        let failure = failure(&plan, Direct, |document| {
            *first_named(document, "rres").pointer_mut(place).unwrap() = value.clone();
        })?;
        ensure!(failure.contains(reason), "{place}: {failure}");
    }

    // In place, an allgather's input is at another offset on every rank.
    let plan = algorithms::allgather_ring::with(2).in_place(true).compile()?;
    let failure = failure(&plan, Direct, |document| {
        document["gpus"][0]["remote_buffers"][0]["type"] = json!("i");
    })?;
    ensure!(failure.contains("another offset"), "{failure}");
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
            failure(&plan, Fifo, |document| *document.pointer_mut(place).unwrap() = value.clone())?;
        ensure!(failure.contains(reason), "{place}: {failure}");
    }
    Ok(())
}
