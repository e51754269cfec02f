//! Collectives that use what the attribute cannot evaluate: floats, traits and a `HashMap`.

use std::collections::HashMap;

use ringsmith::prelude::*;

const SMALL: u64 = 1 << 10;

trait Placed {
    fn distance(self, other: Self) -> f64;
}

impl Placed for usize {
    fn distance(self, other: Self) -> f64 {
        ((self as f64).sin() - (other as f64).sin()).abs()
    }
}

/// Each rank gets the data from the nearest one that has it.
#[collective(
    Broadcast,
    ranks = [3, 6],
    args(lanes = 2),
    chunks = lanes,
    any_root,
    any_placement,
    max_bytes = 4 * SMALL,
    tags(version = 2),
    build_script
)]
pub(crate) fn nearest_first(p: &Program, lanes: usize) {
    let first = p.input(p.root(), 0..lanes).copy_to(p.output(p.root(), ..));
    let mut held = HashMap::from([(p.root(), first)]);
    for to in (1..p.ranks()).map(|hop| p.ahead(p.root(), hop)) {
        let nearest = held.keys().min_by(|a, b| a.distance(to).total_cmp(&b.distance(to)));
        let copy = held[nearest.unwrap()].copy_to(p.output(to, ..));
        held.insert(to, copy);
    }
}

#[collectives]
pub(crate) mod other {
    use ringsmith::prelude::*;

    /// A namesake, which must keep its own plans.
    #[collective(AllGather, ranks = 1, build_script)]
    pub(crate) fn nearest_first(p: &Program) {
        p.input(0, 0).copy_to(p.output(0, 0));
    }
}
