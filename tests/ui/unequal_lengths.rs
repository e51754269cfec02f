use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, chunks = 4, in_place)]
fn faulty(p: &Program) {
    p.input(0, 0..2).reduce(p.input(1, 0..3));
}

fn main() {}
