//! Sound plans of kinds that the built-ins do not produce.

use ringsmith::prelude::*;

/// An in-place allreduce on 2 ranks in which rank 0 has no dependences: only round trips through
/// rank 1 order its blocks.
///
/// One block sends a chunk that a second overwrites; a third reads what the second stored.
pub fn ordered_through_peer(protocol: Protocol) -> Result<Plan, ringsmith::Error> {
    Plan::from_json(include_str!("ordered_through_peer.json"))?.with_protocol(protocol)
}

/// Recursive halving, then doubling: steps of several chunks, which a connection must hold at once.
#[collective(AllReduce, ranks = [4], chunks = 2 * ranks, in_place)]
pub fn halving_doubling(p: &Program) {
    let n = p.ranks();
    let mut width = n / 2;
    while width > 0 {
        for rank in 0..n {
            let kept = rank / width * width;
            let half = 2 * kept..2 * (kept + width);
            p.input(rank, half.clone()).reduce(p.input(rank ^ width, half));
        }
        width /= 2;
    }
    width = 1;
    while width < n {
        for rank in 0..n {
            let kept = rank / width * width;
            let half = 2 * kept..2 * (kept + width);
            p.input(rank, half.clone()).copy_to(p.output(rank ^ width, half));
        }
        width *= 2;
    }
}

/// Recursive doubling, whose runs of several chunks cross from one share into the next.
#[collective(AllGather, ranks = [4], in_place)]
pub fn doubling(p: &Program) {
    let mut width = 1;
    while width < p.ranks() {
        for rank in 0..p.ranks() {
            let first = rank / width * width;
            p.output(rank, first..first + width)
                .copy_to(p.output(rank ^ width, first..first + width));
        }
        width *= 2;
    }
}

/// Both ranks send everything before they receive anything.
#[collective(AllReduce, ranks = 2, chunks = 2)]
pub fn swap(p: &Program) {
    for rank in 0..2 {
        p.input(rank, ..).copy_to(p.output(rank, ..)).reduce(p.input(1 - rank, ..));
    }
}

/// Rank 0 sends the sum of the first two inputs to the last rank. The others make that sum for
/// themselves in the middle of a step, and must round it as rank 0 has to.
#[collective(AllReduce, ranks = 4, bit_identical, batch_invariant)]
pub fn twin_sums(p: &Program) {
    let last = p.ranks() - 1;
    let pair = p.input(0, 0).copy_to(p.new_scratch(0, 1)).reduce(p.input(1, 0));
    for rank in 0..p.ranks() {
        let fetched = |peer: usize| p.input(peer, 0).copy_to(p.new_scratch(rank, 1));
        let mut parts: Vec<Chunk> = (2..p.ranks()).map(fetched).collect();
        if rank == 0 || rank == last {
            parts.insert(0, pair.copy_to(p.new_scratch(rank, 1)));
        } else {
            parts = [vec![fetched(0), fetched(1)], parts].concat();
        }
        parts[1..].iter().fold(parts[0], |sum, &part| sum.reduce(part)).copy_to(p.output(rank, 0));
    }
}
