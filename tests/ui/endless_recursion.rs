use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    fn depth(ranks: usize) -> usize {
        if ranks == 0 { 0 } else { 1 + depth(ranks.div_ceil(2)) }
    }
    depth(p.ranks());
}

fn main() {}
