use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let mut order = vec![0, 1];
    order.sort_by(|a: &usize, b| p.next(*a).cmp(b));
}

fn main() {}
