use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let mut used = 0;
    let mut fresh = || {
        used += 1;
        p.scratch(0, used)
    };
    fresh();
}

fn main() {}
