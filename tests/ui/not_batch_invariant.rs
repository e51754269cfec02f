use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 3, chunks = 2, batch_invariant)]
fn faulty(p: &Program) {
    let first = p.input(0, 0).copy_to(p.output(0, 0)).reduce(p.input(1, 0));
    let first = first.reduce(p.input(2, 0));
    let second = p.input(0, 1).copy_to(p.output(0, 1)).reduce(p.input(2, 1));
    let second = second.reduce(p.input(1, 1));
    for rank in 1..p.ranks() {
        first.join(second).copy_to(p.output(rank, ..));
    }
}

fn main() {}
