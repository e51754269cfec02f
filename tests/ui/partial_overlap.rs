use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, chunks = 4, in_place)]
fn faulty(p: &Program) {
    p.input(0, 0..3).copy_to(p.input(0, 1..4));
}

fn main() {}
