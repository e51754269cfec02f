//! Allgathers.

pub use algorithms::*;

#[ringsmith_macros::collectives(crate = ringsmith_compiler)]
mod algorithms {
    use ringsmith_compiler::Program;
    use ringsmith_macros::collective;

    /// Each rank's share travels once round the ring.
    #[collective(AllGather, ranks = [2, 4, 8], any_placement)]
    pub fn allgather_ring(p: &Program) {
        let n = p.ranks();
        for owner in 0..n {
            let mut share = p.input(owner, 0);
            share.copy_to(p.output(owner, owner));
            for hop in 1..n {
                share = share.copy_to(p.output((owner + hop) % n, owner));
            }
        }
    }

    /// Each rank sends its share straight to every other.
    #[collective(AllGather, ranks = [2, 4, 8], any_placement)]
    pub fn allgather_allpairs(p: &Program) {
        for owner in 0..p.ranks() {
            for distance in 0..p.ranks() {
                p.input(owner, 0).copy_to(p.output(p.ahead(owner, distance), owner));
            }
        }
    }

    /// Pairs of ranks swap all they have, at twice the distance each time.
    #[collective(AllGather, ranks = [2, 4, 8], any_placement)]
    pub fn allgather_recursive_doubling(p: &Program) {
        // A power of two of groups, of one rank or two. The first of each speaks for it.
        let (n, groups) = (p.ranks(), 1 << p.ranks().ilog2());
        let first = |group: usize| group * n / groups;
        for group in 0..groups {
            for rank in first(group)..first(group + 1) {
                p.input(rank, 0).copy_to(p.output(first(group), rank));
            }
        }
        for width in (0..n.ilog2()).map(|level| 1 << level) {
            for group in 0..groups {
                let held = first(group / width * width)..first((group / width + 1) * width);
                p.output(first(group), held.clone()).copy_to(p.output(first(group ^ width), held));
            }
        }
        for group in 0..groups {
            for rank in first(group) + 1..first(group + 1) {
                p.output(first(group), ..).copy_to(p.output(rank, ..));
            }
        }
    }

    /// Each rank fetches all that one further on has, at twice the distance each time.
    #[collective(AllGather, ranks = [2, 4, 8], any_placement)]
    pub fn allgather_bruck(p: &Program) {
        let n = p.ranks();
        for rank in 0..n {
            p.input(rank, 0).copy_to(p.output(rank, rank));
        }
        let mut width = 1;
        while width < n {
            for peer in 0..n {
                // Shares go straight to their final places, so a run may wrap round the end.
                let end = peer + width.min(n - width);
                for run in [peer..end.min(n), 0..end.saturating_sub(n)] {
                    if !run.is_empty() {
                        p.output(peer, run.clone()).copy_to(p.output(p.behind(peer, width), run));
                    }
                }
            }
            width *= 2;
        }
    }
}
