//! What hints, budgets and each pass do to a plan.

use ringsmith::algorithms::{allgather_bruck, allreduce_allpairs, allreduce_double_tree};
use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind};
use serde_json::{Value, json};

fn rank(plan: &Plan, rank: usize) -> Value {
    serde_json::from_str::<Value>(&plan.to_json()).unwrap()["ranks"][rank].take()
}

/// Each block as `channel: kind×count …`.
fn blocks(plan: &Plan, of: usize) -> Vec<String> {
    let describe = |block: &Value| {
        let step = |step: &Value| format!(" {}×{}", step["op"].as_str().unwrap(), step["count"]);
        format!(
            "{}:{}",
            block["channel"],
            String::from_iter(block["steps"].as_array().unwrap().iter().map(step))
        )
    };
    rank(plan, of)["blocks"].as_array().unwrap().iter().map(describe).collect()
}

/// Its lines, without their source positions.
fn lines(error: Error) -> Vec<String> {
    let text = |line: &str| {
        line.strip_prefix("tests/passes.rs:")
            .map_or(line, |rest| rest.split_once(": ").unwrap().1)
            .to_owned()
    };
    error.to_string().lines().map(text).collect()
}

#[collective(Broadcast, ranks = 3, chunks = 4, args(relayed = 4, apart = false))]
fn singly(p: &Program, relayed: usize, apart: bool) {
    for i in 0..4 {
        p.input(0, i).copy_to(p.output(0, i));
        let near = p.input(0, i).on_channel(if apart { i / 2 } else { 0 }).copy_to(p.output(1, i));
        if i < relayed { near } else { p.input(0, i) }.copy_to(p.output(2, i));
    }
}

#[test]
fn neighbouring_transfers_merge_unless_that_undoes_fusion_or_a_hint() {
    assert_eq!(blocks(singly::plan(3).unwrap(), 1), ["0: recv-copy-send×4"]);
    let partly = singly::with(3).arg("relayed", 3).compile().unwrap();
    assert_eq!(blocks(&partly, 1), ["0: recv-copy-send×3 recv×1"]);
    let apart = singly::with(3).arg("apart", true).compile().unwrap();
    assert_eq!(blocks(&apart, 1), ["0: recv-copy-send×2", "1: recv-copy-send×2"]);
}

/// Rank 0's last step needs what blocks 0 and 1 wrote, and block 1 has itself waited for block 0.
#[collective(Reduce, ranks = 3)]
fn implied(p: &Program) {
    let first = p.input(1, 0).copy_to(p.scratch(0, 0).in_block(0));
    let sum = p.input(2, 0).copy_to(p.scratch(0, 1).in_block(1));
    first.in_block(1).copy_to(p.output(0, 0));
    p.output(0, 0).in_block(2).reduce(sum).in_block(2).reduce(p.input(0, 0));
    p.output(0, 0).in_block(2).copy_to(p.scratch(0, 0));
}

#[test]
fn a_dependence_that_others_imply_is_dropped() {
    let blocks = &rank(implied::plan(3).unwrap(), 0)["blocks"];
    assert_eq!(blocks[1]["steps"][1]["after"], json!([[0, 0]]));
    assert_eq!(blocks[2]["steps"][0]["after"], json!([[1, 1]]));
    // It overwrites what block 0 wrote and block 1 read.
    assert_eq!(blocks[2]["steps"][1]["after"], Value::Null);
}

/// A chunk goes back and forth, to new scratch each time.
#[collective(Broadcast, ranks = 2, args(trips = 6))]
fn rally(p: &Program, trips: usize) {
    let mut ball = p.input(0, 0);
    for trip in 1..=trips {
        ball = ball.copy_to(p.named_scratch("far", trip % 2, 100 * trip));
    }
    ball.copy_to(p.output(0, 0)).copy_to(p.output(1, 0));
}

#[test]
fn scratch_is_reused_only_where_that_adds_no_wait() {
    assert_eq!(rank(rally::plan(2).unwrap(), 1)["scratch"], 1);
    assert_eq!(rank(allreduce_allpairs::plan(8).unwrap(), 0)["scratch"], 7);
}

#[test]
fn a_budget_costs_channels_and_then_pairs_unrelated_peers() {
    let bruck = allgather_bruck::with(16);
    assert_eq!(bruck.compile().unwrap().blocks_per_rank(), 7);
    for budget in [4, 5, 6] {
        assert_eq!(bruck.clone().max_blocks(budget).compile().unwrap().blocks_per_rank(), budget);
    }
    assert_eq!(bruck.clone().instances(3).max_blocks(14).compile().unwrap().blocks_per_rank(), 12);
    assert_eq!(
        lines(bruck.instances(2).max_blocks(7).compile().unwrap_err()),
        [
            "`max_blocks` is 7, but rank 0 needs 8, 4 for each of 2 instances",
            "help: a block sends to one peer and receives from one"
        ]
    );
    let hinted = allreduce_double_tree::with(8).max_blocks(2).compile().unwrap_err();
    assert!(hinted.to_string().ends_with("hints keep their channels and blocks"), "{hinted}");
}

#[collective(AllToAll, ranks = 2, chunks = 6)]
fn out_of_order(p: &Program) {
    for rank in 0..2 {
        p.input(rank, 6 * rank..6 * rank + 6).copy_to(p.output(rank, 6 * rank..6 * rank + 6));
        for i in [0, 2, 4, 1, 3, 5] {
            let (share, place) = (6 * (1 - rank) + i, 6 * rank + i);
            p.input(rank, share)
                .copy_to(p.scratch(1 - rank, 5 - i))
                .copy_to(p.output(1 - rank, place));
        }
    }
}

#[test]
fn sends_that_would_run_far_ahead_get_a_block_of_their_own_if_there_is_one() {
    let (free, tight) =
        (out_of_order::plan(2).unwrap(), out_of_order::with(2).max_blocks(1).compile().unwrap());
    assert_eq!([free.blocks_per_rank(), free.fifo_chunks()], [2, 1]);
    assert_eq!([tight.blocks_per_rank(), tight.fifo_chunks()], [1, 6]);
}

#[collective(Broadcast, ranks = 3, chunks = 2)]
fn wider_in_part(p: &Program) {
    p.input(0, ..).copy_to(p.output(0, ..));
    let near = p.with_instances(4, || p.input(0, ..).copy_to(p.output(1, ..)));
    near.copy_to(p.output(2, ..));
}

#[test]
fn instances_for_a_part_get_channels_of_their_own() {
    let plan = wider_in_part::plan(3).unwrap();
    assert_eq!(blocks(plan, 1), ["0: recv×1", "0: send×4", "1: recv×1", "2: recv×1", "3: recv×1"]);
    assert_eq!(blocks(plan, 2), ["0: recv×4"]);
}

#[collective(Broadcast, ranks = 2, args(length = 3), chunks = length)]
fn wider_locally(p: &Program, length: usize) {
    p.with_instances(3, || p.input(0, ..length).copy_to(p.output(0, ..)));
    p.input(0, ..).copy_to(p.output(1, ..));
}

#[test]
fn local_pieces_get_blocks_of_their_own_or_are_refused() {
    let plan = wider_locally::plan(2).unwrap();
    assert_eq!(blocks(plan, 0), ["1: copy×1", "2: copy×1", "0: send×3 copy×1"]);
    let tight = wider_locally::with(2).max_blocks(2).compile().unwrap_err();
    assert!(tight.to_string().ends_with("hints keep their channels and blocks"), "{tight}");
    let fine = wider_locally::with(2).arg("length", 1 << 20).compile().unwrap_err();
    assert!(lines(fine)[0].contains("every chunk is cut into 3"));
}

/// Rank 0 sends chunk 0 to rank 1 from block 5, and chunk 1 as the arguments say.
#[collective(Custom, ranks = 3, inputs = 2, outputs = 2, args(to = 1, block = 2, channel = 9))]
fn placed(p: &Program, to: usize, block: usize, channel: usize) {
    p.require(p.output(1, 0), [p.input(0, 0)]);
    p.require(p.output(to, 1), [p.input(0, 1)]);
    p.input(0, 0).in_block(5).on_channel(0).copy_to(p.output(1, 0));
    let second = p.input(0, 1).in_block(block);
    if channel < 9 { second.on_channel(channel) } else { second }.copy_to(p.output(to, 1));
}

#[test]
fn hinted_blocks_come_in_order_and_find_a_free_channel() {
    assert_eq!(blocks(placed::plan(3).unwrap(), 0), ["1: send×1", "0: send×1"]);
    let together = placed::with(3).arg("block", 5).compile().unwrap();
    assert_eq!(blocks(&together, 0), ["0: send×1 send×1"]);
}

#[test]
fn hints_that_conflict_are_refused_with_both_lines() {
    let refusal = |[to, block, channel]: [usize; 3]| {
        let error = placed::with(3)
            .arg("to", to)
            .arg("block", block)
            .arg("channel", channel)
            .compile()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Program);
        assert_eq!(error.to_string().matches("tests/passes.rs:").count(), 2, "{error}");
        lines(error)[..2].join(" / ")
    };
    assert_eq!(
        refusal([2, 5, 0]),
        "rank 0's block 5 sends to rank 2 here / but it sends to rank 1 here"
    );
    assert_eq!(
        refusal([1, 5, 3]),
        "the hints put rank 0's block 5 on channel 3 here / but on channel 0 here"
    );
    assert_eq!(
        refusal([1, 2, 0]),
        "rank 0's block 2 sends to rank 1 on channel 0 here / but so does block 5 here"
    );
}

#[collective(Broadcast, ranks = 2, chunks = 2, in_place, args(channel = 3))]
fn joined(p: &Program, channel: usize) {
    let both = p.input(0, 0).on_channel(3).join(p.input(0, 1).on_channel(channel));
    both.copy_to(p.output(1, ..));
}

#[test]
fn a_joined_handle_has_the_hints_of_both() {
    assert_eq!(blocks(joined::plan(2).unwrap(), 0), ["3: send×2"]);
    let error = joined::with(2).arg("channel", 4).compile().unwrap_err();
    assert_eq!(lines(error)[0], "the two handles ask for different channels, 3 and 4");
}

/// Each rank starts with its own input if `own_first`, and otherwise with rank 0's.
#[collective(AllReduce, ranks = 3, args(own_first = false, spare = false))]
fn everyone_sums(p: &Program, own_first: bool, spare: bool) {
    for rank in 0..p.ranks() {
        let first = if own_first { rank } else { 0 };
        let mut sum = p.input(first, 0).copy_to(p.output(rank, 0));
        for distance in 1..p.ranks() {
            sum = sum.reduce(p.input(p.ahead(first, distance), 0));
        }
    }
    if spare {
        p.output(0, 0).copy_to(p.scratch(1, 0)).copy_to(p.scratch(2, 0));
    }
}

#[test]
fn bits_are_identical_when_reductions_have_one_shape_up_to_swapped_operands() {
    let is_identical = |ranks, own_first: bool| {
        everyone_sums::with(ranks).arg("own_first", own_first).compile().unwrap().is_bit_identical()
    };
    assert_eq!(
        [is_identical(3, false), is_identical(2, true), is_identical(3, true)],
        [true, true, false]
    );

    let plan = everyone_sums::with(3).arg("own_first", true).compile().unwrap();
    let mut outputs = [[0.0_f32]; 3];
    HostGroup::new(3)
        .unwrap()
        .run(&plan, &[[1e8], [-1e8], [1.0]], &mut outputs, ReduceOp::Sum)
        .unwrap();
    assert_eq!(outputs, [[1.0], [0.0], [0.0]]);
}

#[test]
fn unused_transfers_give_one_warning() {
    assert!(everyone_sums::compile(3).unwrap().warnings().is_empty());
    let plan = everyone_sums::with(3).arg("spare", true).compile().unwrap();
    let [warning] = plan.warnings() else { panic!("{:?}", plan.warnings()) };
    let words =
        "the result of this transfer from rank 1 to rank 2 is never used (nor is that of 1 more)";
    assert!(warning.to_string().contains(words), "{warning}");
}
