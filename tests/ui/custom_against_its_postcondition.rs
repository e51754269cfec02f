use ringsmith::prelude::*;

#[collective(Custom, ranks = 3)]
fn faulty(p: &Program) {
    for rank in 0..p.ranks() {
        p.require(p.output(p.next(rank), 0), [p.input(rank, 0)]);
        p.input(rank, 0).copy_to(p.output(p.prev(rank), 0));
    }
}

fn main() {}
