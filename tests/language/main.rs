//! The build-time evaluator and rustc must make the same plan from the same function.

// The cases spell things in many ways on purpose, not in the best way.
#![allow(clippy::style, clippy::complexity, clippy::perf)]

use ringsmith::prelude::*;

/// Defines a test that evaluator and rustc agree on the numbers that a block pushes to `out`.
///
/// A hash of them picks the route of each of 64 chunks, so any difference changes the plan.
macro_rules! same_values {
    ($name:ident, |$n:ident, $out:ident| $body:block) => {
        #[test]
        fn $name() {
            #[collective(AllGather, ranks = [3, 4, 7], chunks = 64)]
            fn probe(p: &Program) {
                fn values($n: usize) -> Vec<usize> {
                    let mut $out: Vec<usize> = Vec::new();
                    $body;
                    $out
                }
                let mut hash = 1_u64;
                for value in values(p.ranks()) {
                    hash = (hash ^ value as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                    hash ^= hash >> 29;
                }
                for from in 0..p.ranks() {
                    for bit in 0..64 {
                        let mut source = p.input(from, bit);
                        for to in 0..p.ranks() {
                            let copy = source.copy_to(p.output(to, from * 64 + bit));
                            if hash >> bit & 1 == 1 {
                                source = copy;
                            }
                        }
                    }
                }
            }
            crate::assert_agree(probe::algorithm());
        }
    };
}

mod attribute;
mod collections;
mod control;
mod expansion;
mod integers;
mod library;
mod modules;
mod mutation;
mod operations;
mod program;
mod published;
mod references;
mod sorted;
mod types;

fn assert_agree(algorithm: ringsmith::DslAlgorithm) {
    for ranks in algorithm.built_ranks() {
        let variant = algorithm.with(ranks);
        let (built, run) = (variant.plan().unwrap(), variant.compile().unwrap());
        assert!(built.to_json() == run.to_json(), "the plans differ for {ranks} ranks");
    }
}

/// `same_values!` rests on this.
#[test]
fn the_route_of_one_chunk_shows_in_the_plan() {
    macro_rules! relaying {
        ($chunk:literal) => {{
            #[collective(AllGather, ranks = 3, chunks = 2)]
            fn probe(p: &Program) {
                for (from, at) in (0..3).flat_map(|from| [(from, 0), (from, 1)]) {
                    let mut source = p.input(from, at);
                    for to in 0..3 {
                        let copy = source.copy_to(p.output(to, from * 2 + at));
                        source = if at == $chunk { copy } else { source };
                    }
                }
            }
            probe::plan(3).unwrap().to_json()
        }};
    }
    assert_ne!(relaying!(0), relaying!(1));
}
