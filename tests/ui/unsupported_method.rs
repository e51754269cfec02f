use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let mut order = vec![0, 1];
    for rank in order.iter_mut() {
        *rank += p.ranks();
    }
}

fn main() {}
