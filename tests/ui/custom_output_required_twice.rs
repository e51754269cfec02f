use ringsmith::prelude::*;

#[collective(Custom, ranks = 3)]
fn faulty(p: &Program) {
    for rank in 1..p.ranks() {
        p.require(p.output(0, 0), [p.input(rank, 0)]);
    }
}

fn main() {}
