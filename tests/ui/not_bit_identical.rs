use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 3, bit_identical)]
fn faulty(p: &Program) {
    for rank in 0..p.ranks() {
        let mut sum = p.input(rank, 0).copy_to(p.output(rank, 0));
        for hop in 1..p.ranks() {
            sum = sum.reduce(p.input(p.ahead(rank, hop), 0));
        }
    }
}

fn main() {}
