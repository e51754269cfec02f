//! The plans that the passes make, and `compile` at run time.

use ringsmith::algorithms::{
    self, allreduce_allpairs, allreduce_ring, alltoall_direct, reducescatter_ring,
};
use ringsmith::internal::{Declaration, Definition, Embedded, Placement};
use ringsmith::prelude::*;
use ringsmith::{DataType, DslAlgorithm, ErrorKind, Operator};
use serde_json::Value;

fn rank_0(plan: &Plan) -> Value {
    serde_json::from_str::<Value>(&plan.to_json()).unwrap()["ranks"][0].take()
}

/// The kinds of step in each block of rank 0.
fn steps(plan: &Plan) -> Vec<String> {
    let kinds = |block: &Value| {
        Vec::from_iter(
            block["steps"].as_array().unwrap().iter().map(|step| step["op"].as_str().unwrap()),
        )
        .join(" ")
    };
    rank_0(plan)["blocks"].as_array().unwrap().iter().map(kinds).collect()
}

#[test]
fn a_ring_is_one_fully_fused_block_in_either_placement() {
    for in_place in [false, true] {
        let plan = allreduce_ring::with(4).in_place(in_place).compile().unwrap();
        let fused = "send recv-reduce-send recv-reduce-send recv-reduce-copy-send recv-copy-send recv-copy-send recv";
        assert_eq!(steps(&plan), [fused]);
        assert_eq!(plan.fifo_chunks(), 2);
    }
}

#[test]
fn a_sum_that_is_only_passed_on_takes_no_scratch() {
    let plan = reducescatter_ring::compile(4).unwrap();
    assert_eq!(steps(&plan), ["send recv-reduce-send recv-reduce-send recv-reduce-copy"]);
    assert_eq!(rank_0(&plan)["scratch"], 0);
}

#[test]
fn each_peer_gets_one_block_that_sends_first() {
    assert_eq!(
        steps(&alltoall_direct::compile(4).unwrap()),
        ["send copy recv", "send recv", "send recv"]
    );
}

#[test]
fn local_reductions_into_one_chunk_become_one_step() {
    let json = allreduce_allpairs::compile(4).unwrap().to_json();
    let reduces = json.split(r#""op":"reduce","src":"#).skip(1);
    let sources = reduces.map(|step| step.split("dst").next().unwrap().matches('[').count() - 1);
    assert_eq!(Vec::from_iter(sources), [3; 4]);
}

/// Ranks 0 and 1 reach ranks 3 and 4 through rank 2, crossing over for the second chunk.
#[collective(AllGather, ranks = 5, chunks = 2, in_place)]
fn crossing(p: &Program) {
    for chunk in 0..10 {
        let owner = chunk / 2;
        let relayed_to = if owner < 2 { Some(3 + (owner + chunk) % 2) } else { None };
        for rank in 0..5 {
            let from = if relayed_to == Some(rank) { 2 } else { owner };
            p.output(from, chunk).copy_to(p.output(rank, chunk));
        }
    }
}

#[test]
fn chains_that_cannot_share_a_block_get_another_channel() {
    let json = crossing::plan(5).unwrap().to_json();
    assert_eq!(json.matches("recv-copy-send").count(), 4);
    assert!(json.contains(r#""channel":1"#) && !json.contains(r#""channel":2"#));
}

#[test]
fn the_macro_and_rustc_give_the_same_bytes_for_every_built_in() {
    for algorithm in algorithms::ALL {
        for ranks in algorithm.built_ranks() {
            for in_place in [false, true] {
                let variant = algorithm.with(ranks).in_place(in_place);
                let (built, compiled) = (variant.plan().unwrap(), variant.compile().unwrap());
                assert_eq!(built.to_json(), compiled.to_json());
                let [built, compiled] = [built, &compiled]
                    .map(|plan| plan.to_ptx(DataType::F32, Operator::Sum).unwrap());
                assert_eq!(built, compiled);
            }
        }
    }
}

#[test]
fn blocks_of_one_shape_share_code() {
    let ptx = allreduce_ring::compile(64).unwrap().to_ptx(DataType::F32, Operator::Sum).unwrap();
    assert_eq!(ptx.matches("call.uni simple_").count(), 2 * 64 - 1);
}

#[collective(AllReduce, ranks = 2, in_place)]
fn only_for_two(p: &Program) {
    assert!(p.ranks() != 5, "not for five");
    p.input(0, 0).reduce(p.input(1, 0)).copy_to(p.output(p.ranks() - 1, 0));
}

#[test]
fn compile_returns_mistakes_with_their_line() {
    let error = only_for_two::compile(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Program);
    let message = error.to_string();
    assert!(
        message.starts_with("tests/compiler.rs:")
            && message.contains("there is no rank 1: the last is 0\nhelp: ")
    );

    let error = only_for_two::compile(3).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Faulty);
    assert!(
        error.to_string().contains("rank 0's output chunk 0 is missing rank 2's contribution"),
        "{error}"
    );
    assert_eq!(
        only_for_two::compile(5).unwrap_err().to_string(),
        "the function panicked: not for five"
    );
}

#[test]
fn variants_that_were_not_built_or_cannot_be_are_errors() {
    let refusals = [
        (only_for_two::plan(4).cloned(), "was built for [2] ranks, not 4"),
        (only_for_two::with(2).instances(2).plan().cloned(), "use `compile`"),
        (only_for_two::with(2).in_place(false).compile(), "in place only"),
        (only_for_two::with(2).instances(0).compile(), "`instances` is 0"),
        (allreduce_ring::compile(usize::MAX), "from 1 to 4096"),
    ];
    for (result, words) in refusals {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words),
            "{error:?}"
        );
    }
}

#[test]
fn what_claims_to_be_embedded_is_not_trusted() {
    let forged = |json: String| {
        let definition = Definition {
            declaration: Declaration {
                name: "forged",
                collective: Collective::AllReduce,
                placement: Placement::InPlace,
                instances: 1,
                protocol: Protocol::Simple,
                min_bytes: 0,
                max_bytes: None,
                tags: &[],
                bit_identical: false,
                batch_invariant: false,
                rounding: ringsmith::Rounding::Links,
                parameters: &[],
            },
            summary: "",
            formulas: |_, _| None,
            body: |p, _| only_for_two(p),
            embedded: vec![Embedded::new(2, true, json.leak())].leak(),
            script: None,
        };
        DslAlgorithm::new(Box::leak(Box::new(definition))).with(2).plan()
    };
    let sound = only_for_two::plan(2).unwrap().to_json();
    assert_eq!(
        forged(sound.replace(r#""count":1"#, r#""count":9"#)).unwrap_err().kind(),
        ErrorKind::Faulty
    );
    assert_eq!(forged(sound.clone()).unwrap().to_json(), sound);
}
