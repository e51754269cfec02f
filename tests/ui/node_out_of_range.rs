use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 4, ranks_per_node = 2, chunks = 2, in_place)]
fn faulty(p: &Program) {
    for node in 0..=p.nodes() {
        p.ring_reduce_scatter(p.node(node).map(|rank| p.input(rank, ..)));
    }
}

fn main() {}
