//! Reductions that add every element in rank order and round it once, so that all give the same bits.
//! In place, they write nothing but results.

pub use algorithms::*;

#[ringsmith_macros::collectives(crate = ringsmith_compiler)]
mod algorithms {
    use ringsmith_compiler::{Chunk, Program};
    use ringsmith_macros::collective;

    /// Each rank sums one chunk from all the others in rank order, then sends it to them all: two hops.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, chunks = ranks, batch_invariant)]
    pub fn allreduce_allpairs(p: &Program) {
        for rank in 0..p.ranks() {
            let sum = sum_in_rank_order(p, rank, p.output(rank, rank));
            for distance in 1..p.ranks() {
                sum.copy_to(p.output(p.ahead(rank, distance), rank));
            }
        }
    }

    /// Rank 0 sums every input in rank order, and sends all the result: the fewest messages.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, batch_invariant)]
    pub fn allreduce_star(p: &Program) {
        let sum = sum_in_rank_order(p, 0, p.output(0, 0));
        for rank in 1..p.ranks() {
            sum.copy_to(p.output(rank, 0));
        }
    }

    /// The sum passes unrounded from rank 0 to the last, and the result back: rank order, between
    /// neighbours only.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, batch_invariant, wide_partials)]
    pub fn allreduce_chain(p: &Program) {
        let mut sum = p.input(0, 0);
        for rank in 1..p.ranks() {
            sum = p.input(rank, 0).copy_to(p.output(rank, 0)).reduce(sum.on_channel(0));
        }
        // With a channel each way, one tile can go up while the last comes down.
        for rank in (0..p.ranks()).rev() {
            sum = sum.on_channel(1).copy_to(p.output(rank, 0));
        }
    }

    /// Each rank sums every rank's whole input: one hop, for small messages.
    #[collective(AllReduce, ranks = [2, 4, 8], any_placement, batch_invariant)]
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

    /// Each rank gets its share straight from every other, and sums them in rank order.
    #[collective(ReduceScatter, ranks = [2, 4, 8], any_placement, batch_invariant)]
    pub fn reducescatter_allpairs(p: &Program) {
        for owner in 0..p.ranks() {
            sum_in_rank_order(p, owner, p.output(owner, 0));
        }
    }

    /// The sums pass unrounded from rank 0 to the last, and each result back as far as its owner.
    #[collective(ReduceScatter, ranks = [2, 4, 8], any_placement, batch_invariant, wide_partials)]
    pub fn reducescatter_chain(p: &Program) {
        let n = p.ranks();
        let mut sums = p.input(0, ..);
        for rank in 1..n {
            sums = p.input(rank, ..).copy_to(p.new_scratch(rank, n)).reduce(sums.on_channel(0));
        }
        for rank in (0..n).rev() {
            sums.slice(rank).copy_to(p.output(rank, 0));
            if rank > 0 {
                sums = sums.slice(..rank).on_channel(1).copy_to(p.new_scratch(rank - 1, rank));
            }
        }
    }

    /// The root gets every input, and sums them in rank order: one hop.
    #[collective(Reduce, ranks = [2, 4, 8], any_placement, any_root, batch_invariant)]
    pub fn reduce_star(p: &Program) {
        sum_in_rank_order(p, 0, p.output(p.root(), 0));
    }

    /// Each rank sums one chunk from all the others in rank order, and sends it to the root.
    #[collective(Reduce, ranks = [2, 4, 8], any_placement, any_root, chunks = ranks, batch_invariant)]
    pub fn reduce_allpairs(p: &Program) {
        for rank in 0..p.ranks() {
            let result = p.output(p.root(), rank);
            let place = if rank == p.root() { result } else { p.new_scratch(rank, 1) };
            let sum = sum_in_rank_order(p, rank, place);
            if rank != p.root() {
                sum.copy_to(result);
            }
        }
    }

    /// The sum passes unrounded from rank 0 to the last, which sends the result to the root.
    #[collective(Reduce, ranks = [2, 4, 8], any_placement, any_root, batch_invariant, wide_partials)]
    pub fn reduce_ordered_chain(p: &Program) {
        let mut sum = p.input(0, 0);
        for rank in 1..p.ranks() {
            sum = p.input(rank, 0).copy_to(p.new_scratch(rank, 1)).reduce(sum.on_channel(0));
        }
        sum.on_channel(1).copy_to(p.output(p.root(), 0));
    }

    /// Reduces every rank's input chunk `index` into `result`. Returns a handle to the sum on that rank.
    fn sum_in_rank_order(p: &Program, index: usize, result: Chunk) -> Chunk {
        let (n, owner) = (p.ranks(), result.rank());
        if n <= 2 {
            // a ⊕ b and b ⊕ a are the same bits, so the other's input can be added as it arrives.
            let own = p.input(owner, index).copy_to(result);
            return if n == 1 { own } else { own.reduce(p.input(1 - owner, index)) };
        }
        // The parts land in scratch side by side, and are then summed in one pass.
        let part = |rank: usize| match rank == owner {
            true => p.input(rank, index),
            false => p.input(rank, index).copy_to(p.new_scratch(owner, 1)),
        };
        let mut parts: Vec<Chunk> = (0..n).map(part).collect();
        // A sum replaces its first part, which must not be an input.
        if owner == 0 {
            parts.swap(0, 1);
        }
        let sum = parts[1..].iter().fold(parts[0], |sum, &part| sum.reduce(part));
        sum.copy_to(result);
        sum
    }
}
