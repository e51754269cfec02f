use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    for part in (0..2).map(|rank| p.input(rank, 0).copy_to(p.scratch(0, rank))).skip(1) {
        p.input(0, 0).reduce(part);
    }
}

fn main() {}
