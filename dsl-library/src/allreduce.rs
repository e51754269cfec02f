//! Allreduces whose order depends on the chunk. Each gives all ranks the same bits.

pub use algorithms::*;

#[ringsmith_macros::collectives(crate = ringsmith_compiler)]
mod algorithms {
    use ringsmith_compiler::Program;
    use ringsmith_macros::collective;

    /// Each chunk travels the ring once to be summed and once more to be shared.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, chunks = ranks, bit_identical)]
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

    /// All-pairs in which each rank's sum starts from its own chunk, which MSCCL++ does in one operation.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, chunks = ranks, bit_identical)]
    pub fn allreduce_owner_first(p: &Program) {
        let n = p.ranks();
        for rank in 0..n {
            let mut sum = p.input(rank, rank).copy_to(p.output(rank, rank));
            for distance in 1..n {
                let mut part = p.input(p.ahead(rank, distance), rank);
                // Several parts land in scratch side by side, and are then summed in one pass.
                if n > 2 {
                    part = part.copy_to(p.scratch(rank, distance - 1));
                }
                sum = sum.reduce(part);
            }
            for distance in 1..n {
                sum.copy_to(p.output(p.ahead(rank, distance), rank));
            }
        }
    }

    /// Pairs of ranks swap and sum ever smaller halves, then swap the sums back in ever larger ones.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, chunks = 1 << ranks.ilog2(), bit_identical)]
    pub fn allreduce_halving_doubling(p: &Program) {
        // Ranks past the largest power of two hand their input to a partner, and get the result from it.
        let (n, core) = (p.ranks(), p.chunks());
        for rank in 0..core {
            let own = p.input(rank, ..).copy_to(p.output(rank, ..));
            if rank + core < n {
                own.reduce(p.input(rank + core, ..));
            }
        }
        let part = |rank: usize, owner: usize, width: usize| {
            p.output(rank, owner / width * width..(owner / width + 1) * width)
        };
        for width in (0..core.ilog2()).rev().map(|level| 1 << level) {
            for rank in 0..core {
                part(rank, rank, width).reduce(part(rank ^ width, rank, width));
            }
        }
        for width in (0..core.ilog2()).map(|level| 1 << level) {
            for rank in 0..core {
                part(rank, rank, width).copy_to(part(rank ^ width, rank, width));
            }
        }
        for rank in core..n {
            p.output(rank - core, ..).copy_to(p.output(rank, ..));
        }
    }

    /// Each half is summed up a binary tree and sent back down; one tree's leaves are the other's forks.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, chunks = 2, bit_identical)]
    pub fn allreduce_double_tree(p: &Program) {
        let n = p.ranks();
        // Places count from 1, left to right, so the odd ones are the leaves.
        let mut places: Vec<usize> = (1..=n).collect();
        places.sort_by_key(|place| place.trailing_zeros());
        places.pop();
        for tree in 0..2 {
            let half = |place: usize| p.output((place - 1 + tree) % n, tree);
            for rank in 0..n {
                p.input(rank, tree).copy_to(p.output(rank, tree));
            }
            // With a channel each way, one tile can go up while the last comes down.
            for &place in &places {
                half(parent(place, n)).reduce(half(place).on_channel(2 * tree));
            }
            for &place in places.iter().rev() {
                half(parent(place, n)).on_channel(2 * tree + 1).copy_to(half(place));
            }
        }
    }

    /// In a full binary tree, skipping the places past `last`.
    fn parent(place: usize, last: usize) -> usize {
        let bit = 1 << place.trailing_zeros();
        let above = (place - bit) | (2 * bit);
        if above <= last { above } else { parent(above, last) }
    }
}
