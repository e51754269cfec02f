use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 6, in_place)]
fn faulty(p: &Program) {
    let n = p.ranks();
    assert!(n.is_power_of_two(), "{n} is not a power of two");
}

fn main() {}
