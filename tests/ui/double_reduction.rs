use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let sum = p.input(0, 0).reduce(p.input(1, 0));
    let sum = sum.reduce(p.input(1, 0));
    sum.copy_to(p.output(1, 0));
}

fn main() {}
