//! The plan of the fallback's cases. It is a file of its own so that the command can build it too.

use ringsmith::prelude::*;

/// Rank 0 adds up all inputs, and gives every rank the sum.
#[collective(AllReduce, ranks = [1, 2, 4], min_bytes = 1 << 10, max_bytes = 1 << 20, in_place)]
pub(crate) fn ranged(p: &Program) {
    let mut sum = p.input(0, 0);
    for rank in 1..p.ranks() {
        sum = sum.reduce(p.input(rank, 0));
    }
    for rank in 1..p.ranks() {
        sum.copy_to(p.output(rank, 0));
    }
}
