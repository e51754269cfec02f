use ringsmith::prelude::*;

#[collective(AllGather, ranks = [4, 8])]
fn faulty(p: &Program) {
    for rank in 0..p.ranks() {
        p.input(rank, 0).copy_to(p.output(rank + 1, rank));
    }
}

fn main() {}
