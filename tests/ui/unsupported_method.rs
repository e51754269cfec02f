use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let mut order = vec![0, 1];
    order.select_nth_unstable(p.root());
}

fn main() {}
