//! Simulated times against formulas. Links have a latency of `A` µs, and carry `B` bytes in a µs.

use ringsmith::algorithms::*;
use ringsmith::prelude::*;
use ringsmith::{DslAlgorithm, Lowering};
use ringsmith_topology::{Topology, predict, simulate};

use crate::{KIB, MIB, assert_within, through_fifos, topology};

const A: f64 = 2.0;
const B: f64 = 10_000.0;
/// Textbook formulas send a chunk whole.
const ONE_TILE: &str = "fifo 262144 2";
/// The usual tile on a GPU.
const TILE: f64 = 32_768.0;
const SIZES: [usize; 4] = [16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB];

/// Sums up a full binary tree, and sends the result back down.
#[collective(AllReduce, ranks = 3, in_place)]
fn tree(p: &Program) {
    for rank in (1..p.ranks()).rev() {
        p.input((rank - 1) / 2, 0).reduce(p.input(rank, 0));
    }
    for rank in 1..p.ranks() {
        p.input((rank - 1) / 2, 0).copy_to(p.input(rank, 0));
    }
}

#[collective(Reduce, ranks = 3, in_place)]
fn up_a_tree(p: &Program) {
    for rank in (1..p.ranks()).rev() {
        p.input((rank - 1) / 2, 0).reduce(p.input(rank, 0));
    }
}

#[collective(Broadcast, ranks = 3, in_place)]
fn down_a_tree(p: &Program) {
    for rank in 1..p.ranks() {
        p.input((rank - 1) / 2, 0).copy_to(p.input(rank, 0));
    }
}

fn node(fabric: &str, more: &str) -> Topology {
    topology(&format!("ranks_per_node 64, {fabric} 10 2, {more}"))
}

fn plan(algorithm: DslAlgorithm, ranks: usize) -> Plan {
    algorithm.with(ranks).compile().unwrap()
}

/// Holds the simulation, and the quick prediction too, to `formula` of the size.
#[track_caller]
fn assert_follows(plan: &Plan, topology: &Topology, sizes: &[usize], formula: impl Fn(f64) -> f64) {
    for &bytes in sizes {
        let expected = formula(bytes as f64);
        assert_within(0.02, through_fifos(plan, bytes, topology).time_us, expected, (plan, bytes));
        assert_within(
            0.02,
            predict(plan, Lowering::Fifo, bytes, topology).unwrap(),
            expected,
            (plan, bytes),
        );
    }
}

#[test]
fn a_ring_takes_a_hop_for_each_other_rank_twice() {
    for ranks in [2, 5, 8, 32] {
        let (ring, n) = (plan(allreduce_ring::algorithm(), ranks), ranks as f64);
        assert_follows(&ring, &node("switch", ONE_TILE), &SIZES, |s| {
            2.0 * (n - 1.0) * (A + s / n / B)
        });
        let gather = plan(allgather_ring::algorithm(), ranks);
        assert_follows(&gather, &node("mesh", ONE_TILE), &SIZES, |s| (n - 1.0) * (A + s / n / B));
    }
}

#[test]
fn a_ring_pays_its_latency_for_every_tile_unless_instances_hide_it() {
    let (ring, switch) = (plan(allreduce_ring::algorithm(), 8), node("switch", ""));
    let sizes = [MIB, 16 * MIB, 64 * MIB];
    assert_follows(&ring, &switch, &sizes, |s| s / 8.0 / TILE * 14.0 * (A + TILE / B));
    assert_follows(&ring.with_instances(4).unwrap(), &switch, &sizes, |s| 14.0 * s / 8.0 / B + A);
}

#[test]
fn all_pairs_takes_two_hops_on_one_port_or_on_a_link_for_each_peer() {
    for ranks in [2, 4, 7, 16] {
        let (pairs, n) = (plan(allreduce_allpairs::algorithm(), ranks), ranks as f64);
        assert_follows(&pairs, &node("switch", ONE_TILE), &SIZES, |s| {
            2.0 * (A + (n - 1.0) * s / n / B)
        });
        assert_follows(&pairs, &node("mesh", ONE_TILE), &SIZES, |s| 2.0 * (A + s / n / B));
        let exchange = plan(alltoall_direct::algorithm(), ranks);
        assert_follows(&exchange, &node("switch", ONE_TILE), &SIZES, |s| A + (n - 1.0) * s / n / B);
    }
}

#[test]
fn a_tree_takes_a_hop_for_each_level_and_two_children_share_a_port() {
    for depth in 1..=5 {
        let (binary, d) = (plan(tree::algorithm(), (2 << depth) - 1), f64::from(depth));
        assert_follows(&binary, &node("switch", ONE_TILE), &SIZES, |s| 2.0 * d * (A + 2.0 * s / B));
        let up = plan(up_a_tree::algorithm(), binary.ranks());
        assert_follows(&up, &node("mesh", ONE_TILE), &SIZES, |s| d * (A + s / B));
        let binomial = plan(broadcast_binomial::algorithm(), 1 << depth);
        assert_follows(&binomial, &node("mesh", ONE_TILE), &SIZES, |s| d * (A + s / B));
    }
}

#[test]
fn tiles_follow_each_other_down_a_chain_or_a_tree() {
    let (switch, sizes) = (node("switch", ""), [64 * KIB, MIB, 32 * MIB]);
    let chain = plan(broadcast_chain::algorithm(), 8);
    assert_follows(&chain, &switch, &sizes, |s| 7.0 * (A + TILE / B) + (s - TILE) / B);
    let binary = plan(down_a_tree::algorithm(), 15);
    assert_follows(&binary, &switch, &sizes, |s| 3.0 * (A + 2.0 * TILE / B) + 2.0 * (s - TILE) / B);
}

#[test]
fn a_long_link_carries_one_fifo_for_each_round_trip() {
    let far = topology("ranks_per_node 2, switch 10 500");
    let round_trip = 1000.0 + TILE / B;
    let chain = plan(broadcast_chain::algorithm(), 2);
    assert_follows(&chain, &far, &[64 * MIB], |s| s / (4.0 * TILE) * round_trip - 500.0);
}

#[test]
fn ll_doubles_the_bytes_and_saves_the_signals() {
    let costly = node("switch", &format!("{ONE_TILE}, call 5, step 0.5, signal 3"));
    let ring = plan(allreduce_ring::algorithm(), 4);
    assert_follows(&ring, &costly, &SIZES, |s| 5.0 + 7.0 * 3.5 + 6.0 * (A + s / 4.0 / B));
    let ll = ring.with_protocol(Protocol::LL).unwrap();
    assert_follows(&ll, &costly, &SIZES, |s| 5.0 + 7.0 * 0.5 + 6.0 * (A + 2.0 * s / 4.0 / B));
}

#[test]
fn ranks_queue_for_their_rail_and_their_uplink() {
    let exchange = plan(alltoall_direct::algorithm(), 8);
    for rails in [1, 2, 4] {
        let cluster =
            topology(&format!("ranks_per_node 4, switch 1000 0, rails {rails} 10 2, {ONE_TILE}"));
        assert_follows(&exchange, &cluster, &SIZES, |s| A + 16.0 / f64::from(rails) * s / 8.0 / B);
        let simulation = through_fifos(&exchange, 8 * MIB, &cluster);
        let busiest = simulation.busiest_link().unwrap();
        assert!(busiest.name.starts_with("rail 0"), "{busiest:?}");
        assert_within(1e-6, busiest.bytes, (16 / rails * MIB as u32).into(), rails);
        assert_within(1e-6, simulation.bounds.bandwidth_us, busiest.busy_us, rails);
    }
    let halves = topology(&format!("ranks_per_node 8, switch 1000 0, uplink 4 10 2, {ONE_TILE}"));
    assert_follows(&exchange, &halves, &SIZES, |s| A + 16.0 * s / 8.0 / B);
}

#[test]
fn a_hierarchical_allreduce_takes_its_four_rings() {
    let cluster = topology(&format!("ranks_per_node 8, switch 100 0, rails 8 10 2, {ONE_TILE}"));
    let hierarchical = plan(allreduce_hierarchical::algorithm(), 32);
    let formula = |s| 2.0 * 7.0 * s / 8.0 / (10.0 * B) + 2.0 * 3.0 * (A + s / 32.0 / B);
    let time = through_fifos(&hierarchical, 64 * MIB, &cluster).time_us;
    assert_within(0.02, time, formula(64.0 * MIB as f64), &hierarchical);
}

#[test]
fn direct_forms_take_their_handshakes_or_their_flags() {
    let (oneshot, mesh, s) = (plan(allreduce_oneshot::algorithm(), 2), node("mesh", ""), 4096.0);
    let time = |lowering| simulate(&oneshot, lowering, 4096, &mesh).unwrap().time_us;
    // Entry, a load's round trip, and exit.
    assert_within(0.02, time(Lowering::Direct), A + (2.0 * A + s / B) + A, "direct");
    assert_within(0.02, time(Lowering::Packets), A + 2.0 * s / B, "packets");
}

#[test]
fn a_direct_all_pairs_keeps_every_port_busy_with_any_number_of_blocks() {
    let pairs = plan(allreduce_allpairs::algorithm(), 8);
    for blocks in [16, 256] {
        let switch = node("switch", &format!("blocks {blocks}"));
        let time = simulate(&pairs, Lowering::Direct, 64 * MIB, &switch).unwrap().time_us;
        assert_within(0.02, time, 2.0 * 7.0 / 8.0 * (64 * MIB) as f64 / B, blocks);
    }
}

#[test]
fn ranks_on_one_core_take_turns() {
    let cpu = |cores| {
        topology(&format!("ranks_per_node 4, shared_memory 0, cores {cores}, step 1, yield 10"))
    };
    let chain = broadcast_chain::with(4).in_place(true).compile().unwrap();
    assert_follows(&chain, &cpu(4), &[KIB], |_| 4.0);
    assert_follows(&chain, &cpu(1), &[KIB], |_| 4.0 + 3.0 * 10.0);
    // Each rank's seven steps fill its core.
    assert_follows(&plan(allreduce_ring::algorithm(), 4), &cpu(4), &[KIB], |_| 7.0);
}

#[test]
fn a_core_slows_down_as_buffers_outgrow_its_caches() {
    let cpu =
        topology("ranks_per_node 1, cores 1, core_cache 64 100, shared_cache 1024 10, copy 1");
    let copy = plan(allgather_ring::algorithm(), 1);
    assert_follows(&copy, &cpu, &[32 * KIB], |s| 2.0 * s / 100e3);
    assert_follows(&copy, &cpu, &[512 * KIB], |s| 2.0 * s * (1.0 / 100e3 + 15.0 / 10e3) / 16.0);
    assert_follows(&copy, &cpu, &[64 * MIB], |s| 2.0 * s / 1e3);
}

#[test]
fn the_bounds_of_an_allreduce_are_the_known_ones() {
    let ring = plan(allreduce_ring::algorithm(), 8);
    let bounds = through_fifos(&ring, MIB, &node("switch", "call 5")).bounds;
    assert_within(1e-9, bounds.latency_us, 5.0 + A, "latency");
    assert_within(1e-9, bounds.bandwidth_us, 2.0 * 7.0 / 8.0 * MIB as f64 / B, "bandwidth");

    let links = (0..8).map(|rank| format!("one_way_link {rank} {} 10 2,", (rank + 1) % 8));
    let wired = topology(&format!("{} ranks_per_node 8", String::from_iter(links)));
    let around = through_fifos(&ring, MIB, &wired).bounds;
    assert_within(1e-9, around.latency_us, 7.0 * A, "latency");
    assert_within(1e-9, around.bandwidth_us, bounds.bandwidth_us, "bandwidth");
}
