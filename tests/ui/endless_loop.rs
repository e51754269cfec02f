use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program) {
    let mut distance = 0;
    while distance < p.ranks() {
        for _ in 0..100 {
            distance *= 2;
        }
    }
}

fn main() {}
