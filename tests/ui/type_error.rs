use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let last: u32 = p.ranks() - 1;
    p.input(0, 0).reduce(p.input(last as usize, 0));
}

fn main() {}
