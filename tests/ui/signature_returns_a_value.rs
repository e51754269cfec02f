use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) -> Chunk {
    p.input(0, 0)
}

fn main() {}
