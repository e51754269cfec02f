use ringsmith::prelude::*;

#[collective(Gather, ranks = 2)]
fn faulty(p: &Program) {
    for rank in 0..p.ranks() {
        p.input(rank, 0).copy_to(p.output(rank, rank));
    }
}

fn main() {}
