//! Items shared through `#[collectives]`.

#![deny(warnings)]

use ringsmith::collectives;

use crate::assert_agree;

#[collectives(crate = ::ringsmith)]
mod family {
    #![allow(clippy::needless_pass_by_value)]

    use std::cmp::{self, min as least};
    use std::collections::HashMap;

    use ringsmith::{Chunk, Program, collective};

    type Group<'a> = &'a [usize];
    const LARGEST_NODE: usize = if HALF > 0 { 2 * HALF } else { 1 };
    const HALF: usize = 1;
    const KIB: u64 = 1 << 10;

    pub(super) struct Unrelated<const N: usize>(pub(super) HashMap<String, f32>);

    impl Unrelated<{ 1 + 1 }> {
        pub(super) fn new() -> Self {
            Self(HashMap::new())
        }
    }

    /// It has the name of a variable below, and could not be evaluated.
    pub(super) fn total<T: Into<f64>>(value: T) -> String {
        format!("{}", value.into())
    }

    fn node_size(ranks: usize) -> usize {
        cmp::max(1, least(ranks / 2, LARGEST_NODE))
    }

    pub(crate) const fn middle(length: usize) -> usize {
        length / 2
    }

    fn sum(group: Group<'_>, part: &impl Fn(usize) -> Chunk) -> Chunk {
        match group {
            [only] => part(*only),
            _ => {
                let (left, right) = group.split_at(middle(group.len()));
                sum(left, part).reduce(sum(right, part))
            }
        }
    }

    fn share(p: &Program, total: Chunk) {
        for rank in 0..p.ranks() {
            total.copy_to(p.output(rank, ..));
        }
    }

    #[collective(AllReduce, ranks = [2, 6], ranks_per_node = node_size(ranks), in_place)]
    pub(super) fn tree(p: &Program) {
        let leaders: Vec<usize> = (0..p.nodes()).collect();
        let of_node = |node| sum(&p.node(node).collect::<Vec<_>>(), &|rank| p.input(rank, ..));
        let total = sum(&leaders, &of_node);
        share(p, total);
    }

    #[ringsmith::collective(AllReduce, ranks = 4, chunks = LARGEST_NODE, max_bytes = KIB, in_place,)]
    pub(super) fn small(p: &Program) {
        tree(p);
    }

    #[cfg(any())]
    #[collective(AllReduce, ranks = 2)]
    fn configured_away(_: &Program) {}
}

#[test]
fn collectives_share_helpers() {
    assert_agree(family::tree::algorithm());
    assert_agree(family::small::algorithm());
    assert_eq!(family::tree::plan(6).unwrap().ranks_per_node(), Some(2));
}

#[test]
fn other_items_are_left_alone() {
    assert_eq!(family::total(family::Unrelated::new().0.len() as u8), "0");
}

#[test]
fn items_may_come_from_a_macro() {
    macro_rules! module {
        ($visibility:vis, $helper:item, $body:block, $value:expr) => {
            #[collectives]
            $visibility mod made {
                use ringsmith::prelude::*;
                $helper
                const CHUNKS: usize = $value * 2;
                $visibility fn last() -> usize $body
                #[collective(AllGather, ranks = 1, chunks = CHUNKS + first() + last())]
                $visibility fn alone(p: &Program) {
                    p.input(0, ..).copy_to(p.output(0, ..));
                }
            }
        };
    }
    module!(pub(crate), fn first() -> usize { 3 }, { 5 }, 1 + 1);
    assert_agree(made::alone::algorithm());
}
