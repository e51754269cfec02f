//! Reduce-scatters.

use ringsmith_compiler::Program;
use ringsmith_macros::collective;

/// Each share is summed on its way round the ring to its owner.
#[collective(ReduceScatter, ranks = [2, 4, 8], any_placement, crate = ringsmith_compiler)]
pub fn reducescatter_ring(p: &Program) {
    let n = p.ranks();
    for owner in 0..n {
        let mut sum = p.input((owner + 1) % n, owner);
        for hop in 2..=n {
            let rank = (owner + hop) % n;
            // The compiler forwards a passing sum without storing it, so no scratch is allocated.
            let place = if rank == owner { p.output(rank, 0) } else { p.scratch(rank, owner) };
            sum = p.input(rank, owner).copy_to(place).reduce(sum);
        }
        sum.copy_to(p.output(owner, 0));
    }
}
