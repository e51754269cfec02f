use ringsmith::prelude::*;

#[collective(AllGather, ranks = 4)]
fn faulty(p: &Program) {
    for rank in 0..p.ranks() {
        p.link(rank, p.next(rank));
    }
    for from in 0..p.ranks() {
        for to in 0..p.ranks() {
            p.input(from, 0).copy_to(p.output(to, from));
        }
    }
}

fn main() {}
