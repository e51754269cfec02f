//! Reduce-scatters. In place, they leave the other ranks' shares of the buffer as they were.

pub use algorithms::*;

#[ringsmith_macros::collectives(crate = ringsmith_compiler)]
mod algorithms {
    use ringsmith_compiler::Program;
    use ringsmith_macros::collective;

    /// Each share is summed on its way round the ring to its owner.
    #[collective(ReduceScatter, ranks = [2, 4, 8], any_placement)]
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

    /// Pairs of ranks swap and sum ever smaller halves, at half the distance each time.
    #[collective(ReduceScatter, ranks = [2, 4, 8], any_placement)]
    pub fn reducescatter_recursive_halving(p: &Program) {
        // A power of two of groups, of one rank or two. The first of each speaks for it.
        let (n, groups) = (p.ranks(), 1 << p.ranks().ilog2());
        let first = |group: usize| group * n / groups;
        for group in 0..groups {
            let sums = p.input(first(group), ..).copy_to(p.scratch(first(group), 0..n));
            if first(group) + 1 < first(group + 1) {
                sums.reduce(p.input(first(group) + 1, ..));
            }
        }
        for width in (0..n.ilog2()).rev().map(|level| 1 << level) {
            for group in 0..groups {
                let kept = first(group / width * width)..first((group / width + 1) * width);
                p.scratch(first(group), kept.clone()).reduce(p.scratch(first(group ^ width), kept));
            }
        }
        for group in 0..groups {
            for rank in first(group)..first(group + 1) {
                p.scratch(first(group), rank).copy_to(p.output(rank, 0));
            }
        }
    }
}
