use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 3, chunks = 4, in_place)]
fn faulty(p: &Program) {
    p.ring_reduce_scatter((0..p.ranks()).map(|rank| p.input(rank, ..)));
}

fn main() {}
