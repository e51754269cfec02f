//! Exports for MSCCL++, judged by an interpreter of its format that shares nothing with the exporter.
//!
//! The harness is not the built-in one, which cannot decide at run time that a test is skipped.

mod direct;
mod load;
mod machine;
mod order;
mod read_back;
mod sabotage;
mod unusual;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};
use ringsmith::internal::Rank;
use ringsmith::{
    Collective, DslAlgorithm, ErrorKind, Export, Lowering, Operator, Plan, Protocol, Target,
    algorithms,
};
use ringsmith_measure::Problem;
use ringsmith_suite::random;
use serde_json::Value;

use machine::{Buffers, Call};

fn main() {
    let mut trials = vec![trial("random_programs", random_programs)];
    for &algorithm in algorithms::ALL {
        trials.push(trial(algorithm.name(), move || built_in(algorithm)));
    }
    trials.extend(direct::trials());
    trials.extend(read_back::trials());
    trials.extend(sabotage::trials());
    trials.extend(unusual::trials());
    trials.extend(corpus());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

fn export(plan: &Plan, lowering: Lowering) -> Result<Value> {
    let export = plan.export(Target::Mscclpp).fixed_root().lowering(lowering);
    Ok(serde_json::from_str(&export.text()?)?)
}

/// Those that `plan` must have.
fn lowerings(plan: &Plan) -> &'static [Lowering] {
    match plan.ranks_per_node() {
        Some(ranks) if ranks < plan.ranks() => &[Lowering::Fifo],
        _ => &[Lowering::Fifo, Lowering::Direct],
    }
}

fn check(plan: &Plan, schedules: u64) -> Result<()> {
    lowerings(plan).iter().try_for_each(|&lowering| check_lowering(plan, lowering, schedules))
}

fn check_lowering(plan: &Plan, lowering: Lowering, schedules: u64) -> Result<()> {
    let check = || {
        let document = export(plan, lowering)?;
        ensure!(lowering == Lowering::Direct || !needs_equal_offsets(&load(plan, &document)?));
        check_document(plan, &document, schedules)?;
        order::check(plan, &document)
    };
    check().with_context(|| format!("{plan}, {lowering}"))
}

fn needs_equal_offsets(loaded: &load::Loaded) -> bool {
    loaded.sums().any(|(rank, sum)| {
        let mut ranges = sum.from.iter().chain(&sum.to);
        ranges.any(|range| range.rank != rank && range.buffer != load::Buffer::Scratch)
    })
}

fn load(plan: &Plan, document: &Value) -> Result<load::Loaded> {
    ensure!(document["collective"] == plan.collective().name(), "another collective");
    ensure!(document["inplace"] == plan.in_place(), "another placement");
    load::load(document, plan.ranks_per_node().unwrap_or(plan.ranks()))
}

/// Makes three calls under each schedule. Their sizes differ, which moves everything in scratch.
fn check_document(plan: &Plan, document: &Value, schedules: u64) -> Result<()> {
    let loaded = load(plan, document)?;
    let slices = loaded.sums().map(|(_, sum)| sum.slices).max().unwrap_or(1);
    let (mut problems, mut calls) = (Vec::new(), Vec::new());
    for (seed, chunk_words) in (0..).zip([2 * slices, 2 * slices, 2 * slices + 1]) {
        let count = chunks_in_share(plan, document)? * chunk_words;
        let problem = Problem::<u64>::new(plan, count, Operator::Sum, seed)?;
        let outputs = problem.outputs(plan.in_place())?.into_iter().enumerate();
        let buffers = |(rank, output)| buffers(plan, rank, &problem.inputs[rank], output, count);
        calls.push(Call {
            chunk_words,
            add: u64::wrapping_add,
            ranks: outputs.map(buffers).collect(),
        });
        problems.push(problem);
    }
    for schedule in 0..schedules {
        let mut calls = calls.clone();
        machine::run(&loaded, &mut calls, schedule)?;
        for (problem, call) in problems.iter().zip(calls) {
            let mut outputs: Vec<_> = call.ranks.into_iter().map(|rank| rank.memory).collect();
            for (output, input) in outputs.iter_mut().zip(&problem.inputs) {
                let unchanged =
                    plan.in_place() || output.split_off(output.len() - input.len()) == *input;
                ensure!(unchanged, "an input is overwritten under schedule {schedule}");
            }
            ensure!(problem.wrong(&outputs) == 0, "wrong values under schedule {schedule}");
        }
    }
    Ok(())
}

fn chunks_in_share(plan: &Plan, document: &Value) -> Result<usize> {
    let input_chunks = document["gpus"][0]["input_chunks"].as_u64().context("no input")?;
    Ok(input_chunks as usize / plan.input_shares())
}

/// In place, the smaller buffer is the rank's share of the larger. Otherwise the input comes last.
fn buffers(plan: &Plan, rank: usize, input: &[u64], mut memory: Vec<u64>, count: usize) -> Buffers {
    if plan.in_place() {
        let start = |shares| Some(if shares * count < memory.len() { rank * count } else { 0 });
        let (input, output) = (start(plan.input_shares()), start(plan.output_shares()));
        return Buffers { memory, input, output };
    }
    let (shape, rank, input_start) = (plan.executable().shape, Rank(rank as u32), memory.len());
    memory.extend(input);
    let input = shape.has_input(rank).then_some(input_start);
    Buffers { memory, input, output: shape.has_output(rank).then_some(0) }
}

fn built_in(algorithm: DslAlgorithm) -> Result<()> {
    let variant = algorithm.with(8);
    let variant = if algorithm.collective().is_rooted() { variant.root(5) } else { variant };
    let placed = |in_place| variant.clone().in_place(in_place).compile();
    let plans: Vec<_> = [false, true].into_iter().flat_map(placed).collect();
    ensure!(!plans.is_empty(), "it does not compile for 8 ranks");
    for plan in plans {
        check(&plan, 12)?;
        check(&plan.with_instances(2)?.with_protocol(Protocol::LL)?, 3)?;
    }
    Ok(())
}

fn random_programs() -> Result<()> {
    (0..300).try_for_each(|seed| {
        let plan = random::plan(seed, Protocol::ALL[seed as usize % Protocol::ALL.len()])?;
        check(&plan, 6)?;
        check(&unusual::one_rank_on_each_node(&plan)?, 3)
    })
}

fn corpus() -> Vec<Trial> {
    let Some(folder) = std::env::var_os("RINGSMITH_PLAN_CORPUS").map(PathBuf::from) else {
        let name = "the corpus (RINGSMITH_PLAN_CORPUS is not set)";
        return vec![Trial::test(name, move || Err(name.into())).with_ignored_flag(true)];
    };
    let verdicts = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    let sound = verdicts.lines().filter_map(|row| Some(row.split_once("\tok\t")?.0));
    let imported = |file: &str| {
        let path = folder.join(file);
        trial(file, || {
            let plan = Plan::from_msccl_xml(&fs::read_to_string(path)?)?;
            match plan.collective() {
                // The file does not say what it computes.
                Collective::Custom => lowerings(&plan)
                    .iter()
                    .try_for_each(|&lowering| load(&plan, &export(&plan, lowering)?).map(drop)),
                _ => check(&plan, 2),
            }
        })
    };
    sound.map(imported).collect()
}

/// The message of an export that must be refused.
fn refusal(export: Export) -> Result<String> {
    let error = export.text().err().context("it was exported")?;
    ensure!(error.kind() == ErrorKind::Unsupported, "{error:?}");
    Ok(error.to_string())
}
