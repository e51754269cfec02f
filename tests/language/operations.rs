//! Chunk operations, where the order of evaluation is the plan.

use ringsmith::prelude::*;

use crate::assert_agree;

#[collective(AllReduce, ranks = [1, 2, 5, 8], chunks = ranks, in_place)]
fn ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            sum = p.input((i + hop) % n, i).reduce(sum);
        }
        for hop in 1..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}

#[test]
fn loops() {
    assert_agree(ring::algorithm());
}

#[test]
fn recursion() {
    #[collective(AllReduce, ranks = [2, 3, 6], in_place, instances = 2, protocol = LL)]
    fn tree(p: &Program) {
        fn sum(p: &Program, ranks: std::ops::Range<usize>) -> Chunk {
            if ranks.len() == 1 {
                return p.input(ranks.start, 0);
            }
            let middle = (ranks.start + ranks.end) / 2;
            sum(p, ranks.start..middle).reduce(sum(p, middle..ranks.end))
        }
        let total = sum(p, 0..p.ranks());
        (1..p.ranks()).rev().for_each(|rank| {
            total.copy_to(p.output(rank, 0));
        });
    }
    assert_agree(tree::algorithm());
}

/// If `map` ran ahead of the loop, each staged chunk would be overwritten before it is read.
#[test]
fn iterators_are_lazy() {
    #[collective(ReduceScatter, ranks = [2, 4])]
    fn staged(p: &Program) {
        for to in 0..p.ranks() {
            let others = (0..p.ranks()).filter(|&from| from != to);
            let stage = |from| p.input(from, to).copy_to(p.scratch(to, 0));
            let own = p.input(to, to).copy_to(p.output(to, 0));
            others.map(stage).rev().fold(own, |sum, part| sum.reduce(part));
        }
    }
    assert_agree(staged::algorithm());
}

#[test]
fn every_kind_of_range() {
    #[collective(AllGather, ranks = [2, 3], chunks = ranks.next_power_of_two() + 2)]
    fn pieces(p: &Program) {
        let c = p.chunks();
        let output = |rank, at| p.output(rank, at);
        for from in 0..p.ranks() {
            let base = from * c;
            let own = p.input(from, ..).copy_to(output(from, base..base + c));
            for to in (0..p.ranks()).filter(|to| *to != from) {
                if to == 0 {
                    own.copy_to(p.output(to, base..=base + c - 1));
                    continue;
                }
                p.input(from, ..1).copy_to(p.output(to, base));
                p.input(from, ..=1).copy_to(p.scratch(to, 0..2));
                p.scratch(to, 1).copy_to(p.output(to, base + 1));
                p.input(from, 2..).copy_to(output(to, base + 2..base + c));
            }
        }
    }
    assert_agree(pieces::algorithm());
}

#[test]
fn both_placements() {
    #[collective(AllToAll, ranks = 3, any_placement)]
    fn exchange(p: &Program) {
        let n = p.ranks();
        let mut parts = Vec::new();
        for (from, to) in (0..n * n).map(|pair| (pair / n, pair % n)) {
            let part = p.input(from, to);
            parts.push(if p.in_place() { part.copy_to(p.scratch(from, to)) } else { part });
        }
        for (pair, part) in parts.into_iter().enumerate() {
            part.copy_to(p.output(pair % n, pair / n));
        }
    }
    let json = |in_place| {
        let variant = exchange::with(3).in_place(in_place);
        let built = variant.plan().unwrap().to_json();
        assert_eq!(built, variant.compile().unwrap().to_json());
        built
    };
    assert_ne!(json(false), json(true));
}
