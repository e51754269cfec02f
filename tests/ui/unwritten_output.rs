use ringsmith::prelude::*;

#[collective(AllGather, ranks = 2)]
fn faulty(p: &Program) {
    for rank in 0..2 {
        p.input(rank, 0).copy_to(p.output(1 - rank, rank));
    }
}

fn main() {}
