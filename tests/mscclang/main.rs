//! MSCCLang's example algorithms, written in Ringsmith, against the plans that MSCCLang makes.
//!
//! `RINGSMITH_PLAN_CORPUS` names a folder with those plans and an `expected.tsv` of their sizes.

#[allow(unreachable_pub, reason = "the benchmarks build these functions as a library")]
mod algorithms;

use std::path::{Path, PathBuf};

use algorithms::*;
use libtest_mimic::{Arguments, Trial};
use ringsmith::prelude::*;
use ringsmith::{Operator, Variant};
use ringsmith_measure::{Group, Problem};
use serde_json::Value;

/// By the name of MSCCLang's file, which ends in its arguments.
fn variants() -> Vec<(&'static str, Variant)> {
    vec![
        ("allgather_a100_pcie-4-1", allgather_pcie::with(4)),
        ("allgather_allpairs-8-1", allgather_allpairs::with(8)),
        ("allgather_recursive_doubling-8-1", allgather_recursive_doubling::with(8)),
        ("allgather_ring-8-2-1", allgather_ring::with(8).arg("channels", 2)),
        ("allreduce_1step-8-1", allreduce_1step::with(8)),
        ("allreduce_a100_allpairs-8-1", allreduce_allpairs::with(8)),
        ("allreduce_a100_allpairs_v2-8-1", allreduce_allpairs_v2::with(8)),
        ("allreduce_a100_ncv4-4-1", allreduce_ncv4::with(4)),
        ("allreduce_a100_ncv4_v2-4-1", allreduce_ncv4_v2::with(4)),
        ("allreduce_a100_ring-8-4-2", allreduce_ring::with(8).arg("channels", 4).instances(2)),
        ("allreduce_recursive_doubling_halving-8-1", allreduce_recursive_doubling_halving::with(8)),
        ("alltoall_a100_three_step-3-4-1", alltoall_three_step::with(12).ranks_per_node(4)),
        ("alltoall_a100_two_step-2-4", alltoall_two_step::with(8).ranks_per_node(4)),
        ("alltoall_allpairs-8-1", alltoall_allpairs::with(8)),
        ("alltonext_backward-3-1", alltonext_backward::with(24)),
        ("hierarchical_allreduce-4-2-1", hierarchical_allreduce::with(8).ranks_per_node(4)),
        (
            "hierarchical_allreduce-8-2-2",
            hierarchical_allreduce::with(16).ranks_per_node(8).instances(2),
        ),
        ("simple_allreduce_ring-8-1", allreduce_simple_ring::with(8)),
    ]
}

fn main() {
    let corpus = std::env::var_os("RINGSMITH_PLAN_CORPUS").map(PathBuf::from);
    let mut trials = Vec::new();
    for (file, variant) in variants() {
        let (compiled, folder) = (variant.clone(), corpus.clone().unwrap_or_default());
        trials.push(Trial::test(format!("{file} runs"), move || runs(&compiled.compile()?)));
        let compare = move || is_no_larger(&variant.compile()?, &folder, file);
        trials.push(
            Trial::test(format!("{file} is no larger"), compare)
                .with_ignored_flag(corpus.is_none()),
        );
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn runs(plan: &Plan) -> Result<(), libtest_mimic::Failed> {
    assert!(plan.warnings().is_empty(), "{:?}", plan.warnings());
    let problem = Problem::<i32>::new(plan, 1003, Operator::Sum, 0)?;
    assert_eq!(Group::Host(HostGroup::new(plan.ranks())?).check(plan, &problem)?, 0);
    Ok(())
}

fn is_no_larger(plan: &Plan, corpus: &Path, file: &str) -> Result<(), libtest_mimic::Failed> {
    let expected = std::fs::read_to_string(corpus.join("expected.tsv"))?;
    let row = expected.lines().find(|row| row.starts_with(&format!("mscclang/{file}.xml\t")));
    let columns = Vec::from_iter(row.ok_or("the corpus has no such plan")?.split('\t'));
    let theirs = [2, 4, 5].map(|column| columns[column].parse::<usize>().unwrap());
    let ours = size(plan);
    println!("{file}: blocks, transfers and scratch are {ours:?}, and MSCCLang's {theirs:?}");
    assert!(ours.iter().zip(theirs).all(|(&ours, theirs)| ours <= theirs));
    Ok(())
}

/// The most blocks on a rank, the steps of all ranks as MSCCL counts them, and the most scratch.
fn size(plan: &Plan) -> [usize; 3] {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let ranks = list(&serde_json::from_str::<Value>(&plan.to_json()).unwrap()["ranks"]);
    let steps =
        ranks.iter().flat_map(|rank| list(&rank["blocks"])).flat_map(|block| list(&block["steps"]));
    let transfers: usize = steps.map(|step| list(&step["src"]).len().max(1)).sum();
    let scratch =
        ranks.iter().map(|rank| rank["scratch"].as_u64().unwrap() as usize).max().unwrap();
    [plan.blocks_per_rank(), transfers * plan.instances(), scratch * plan.instances()]
}
