use ringsmith::prelude::*;

#[collective(AllGather, ranks = [2, 1], chunks = ranks - 2 + 1)]
fn faulty(p: &Program) {
    for from in 0..p.ranks() {
        for to in 0..p.ranks() {
            p.input(from, 0).copy_to(p.output(to, from));
        }
    }
}

fn main() {}
