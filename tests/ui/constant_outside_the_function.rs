use ringsmith::prelude::*;

const LEADER: usize = 0;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    p.input(LEADER, 0).reduce(p.input(1, 0));
}

fn main() {}
