use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let rounds = (p.ranks() as f64).log2();
    let _ = rounds;
}

fn main() {}
