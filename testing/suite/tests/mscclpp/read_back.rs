//! The verifier of MSCCL++ plans, on our exports and on damaged ones, beside the interpreter.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use libtest_mimic::Trial;
use ringsmith::Lowering::{Direct, Fifo};
use ringsmith::internal::mscclpp::{Report, verify};
use ringsmith::{FindingKind, Plan, algorithms};
use serde_json::{Value, json};

use crate::sabotage::blocks;
use crate::unusual::one_rank_on_each_node;
use crate::{check_document, export, lowerings, trial};

const WAITS: [&str; 2] = ["wait", "sem_acquire"];
const SIGNALS: [&str; 2] = ["signal", "sem_release"];

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        trial("exports_verify_until_their_waits_go", exports_verify_until_their_waits_go),
        trial("the_verifier_misses_every_wait_and_barrier", every_wait_and_barrier_is_missed),
        trial("what_verifies_runs_right", what_verifies_runs_right),
    ]
}

fn judged(document: &Value) -> Result<Report> {
    Ok(verify(&document.to_string(), None)?)
}

fn is_proved(report: &Report) -> bool {
    report.faults.is_empty() && report.doubts.is_empty()
}

fn is_among(op: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| op["name"] == *name)
}

fn without(document: &Value, names: &[&str]) -> Value {
    let mut document = document.clone();
    blocks(&mut document).for_each(|ops| ops.retain(|op| !is_among(op, names)));
    document
}

fn exports_verify_until_their_waits_go() -> Result<()> {
    for &algorithm in algorithms::ALL {
        let variant = algorithm.with(8);
        let variant = if algorithm.collective().is_rooted() { variant.root(5) } else { variant };
        let plan = variant.compile()?;
        for &lowering in lowerings(&plan) {
            let document = export(&plan, lowering)?;
            let report = judged(&document)?;
            ensure!(is_proved(&report), "{plan}, {lowering}: {:?}", (report.faults, report.doubts));
            ensure!(report.root.map(|root| root as usize) == plan.root(), "{plan}: another root");
            // Without the signals too, the counters still balance, unless ports' puts signal.
            for names in [&WAITS[..], &[WAITS, SIGNALS].concat()] {
                let faults = judged(&without(&document, names))?.faults;
                let is_balanced = names != WAITS && !document.to_string().contains("pwsf");
                let kind = if is_balanced { FindingKind::Race } else { FindingKind::Mismatch };
                ensure!(faults.iter().any(|it| it.kind == kind), "{plan}, {lowering}: {faults:?}");
            }
        }
    }
    Ok(())
}

/// The interpreter needs each of these too.
fn every_wait_and_barrier_is_missed() -> Result<()> {
    let all_pairs = algorithms::allreduce_allpairs::compile(3)?;
    let ring = algorithms::reducescatter_ring::compile;
    for (plan, lowering, names) in [
        (&all_pairs, Fifo, &WAITS[..]),
        (&all_pairs, Direct, &WAITS),
        (&ring(3)?, Fifo, &["nop"]),
        (&ring(4)?, Direct, &["nop"]),
    ] {
        let mut document = export(plan, lowering)?;
        let mut places = Vec::new();
        for (block, ops) in blocks(&mut document).enumerate() {
            places.extend(
                (0..ops.len()).filter(|&at| is_among(&ops[at], names)).map(|at| (block, at)),
            );
        }
        ensure!(!places.is_empty(), "{plan} has none of {names:?}");
        for (block, at) in places {
            let mut document = document.clone();
            blocks(&mut document).nth(block).context("no block")?.remove(at);
            ensure!(
                !judged(&document)?.faults.is_empty(),
                "{plan}: operation {at} of block {block}"
            );
        }
    }
    Ok(())
}

/// Removes an operation, moves it, or points it at another chunk.
fn mutate(document: &mut Value, rng: &mut Rng) {
    let mut all = Vec::from_iter(blocks(document).filter(|ops| ops.len() > 1));
    let ops = all.swap_remove(rng.usize(..all.len()));
    let at = rng.usize(1..ops.len());
    let side = if rng.bool() { "/src_buff/0/index" } else { "/dst_buff/0/index" };
    match (rng.u8(..3), ops[at].pointer_mut(side)) {
        (0, Some(index)) => *index = json!(rng.u8(..4)),
        (1, _) => drop(ops.remove(at)),
        _ => ops.swap(at - 1, at),
    }
}

/// The kernel gives a word to the same thread in each operation, and the interpreter does not.
fn part_neighbouring_moves(document: &mut Value) {
    let moves = |op: &Value| op.get("src_buff").is_some() && op["name"] != "pwsf";
    for ops in blocks(document) {
        while let Some(at) = ops.windows(2).position(|pair| pair.iter().all(moves)) {
            ops.insert(at + 1, json!({"name": "nop"}));
        }
    }
}

fn what_verifies_runs_right() -> Result<()> {
    let ring = algorithms::allreduce_ring::with(3).in_place(true).compile()?;
    let all_pairs = algorithms::allreduce_allpairs::compile(3)?;
    let plans: [(&Plan, _); 5] = [
        (&ring, Fifo),
        (&ring, Direct),
        (&one_rank_on_each_node(&ring)?, Fifo),
        (&all_pairs, Fifo),
        (&all_pairs, Direct),
    ];
    let (mut proved, mut refused) = (0, 0);
    for (plan, lowering) in plans {
        let original = export(plan, lowering)?;
        for seed in 0..150 {
            let mut document = original.clone();
            mutate(&mut document, &mut Rng::with_seed(seed));
            if !is_proved(&judged(&document)?) {
                refused += 1;
            } else if document != original {
                proved += 1;
                part_neighbouring_moves(&mut document);
                check_document(plan, &document, 30)
                    .with_context(|| format!("{plan}, {lowering}, seed {seed}"))?;
            }
        }
    }
    ensure!(proved > 20 && refused > 300, "{proved} were proved, and {refused} refused");
    Ok(())
}
