//! Allreduces. Each gives all ranks the same bits.

use ringsmith_compiler::Program;
use ringsmith_macros::collective;

/// Each chunk travels the ring once to be summed and once more to be shared.
#[collective(AllReduce, ranks = [2, 4, 8], chunks = ranks, any_placement, crate = ringsmith_compiler)]
pub fn allreduce_ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            let rank = (i + hop) % n;
            sum = p.input(rank, i).copy_to(p.output(rank, i)).reduce(sum);
        }
        for hop in 0..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}

/// Each rank sums one chunk from all the others, then sends it to them all.
#[collective(AllReduce, ranks = [2, 4, 8], chunks = ranks, any_placement, crate = ringsmith_compiler)]
pub fn allreduce_allpairs(p: &Program) {
    let n = p.ranks();
    for rank in 0..n {
        let mut sum = p.input(rank, rank).copy_to(p.output(rank, rank));
        for distance in 1..n {
            let mut part = p.input((rank + distance) % n, rank);
            // Several parts land in scratch side by side, and are then summed in one pass.
            if n > 2 {
                part = part.copy_to(p.scratch(rank, distance - 1));
            }
            sum = sum.reduce(part);
        }
        for distance in 1..n {
            sum.copy_to(p.output((rank + distance) % n, rank));
        }
    }
}

/// Each rank sums every rank's whole input: one hop, for small messages.
#[collective(AllReduce, ranks = [2, 4, 8], any_placement, crate = ringsmith_compiler)]
pub fn allreduce_oneshot(p: &Program) {
    let n = p.ranks();
    if n == 2 && !p.in_place() {
        // a ⊕ b and b ⊕ a are the same bits, so each may add the other's input as it arrives.
        for rank in 0..2 {
            p.input(rank, 0).copy_to(p.output(rank, 0)).reduce(p.input(1 - rank, 0));
        }
        return;
    }
    for rank in 0..n {
        for peer in 0..n {
            p.input(peer, 0).copy_to(p.scratch(rank, peer));
        }
    }
    for rank in 0..n {
        let mut sum = p.scratch(rank, 0);
        for peer in 1..n {
            sum = sum.reduce(p.scratch(rank, peer));
        }
        sum.copy_to(p.output(rank, 0));
    }
}
