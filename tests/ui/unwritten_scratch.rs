use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    p.input(0, 0).reduce(p.scratch(0, 0));
}

fn main() {}
