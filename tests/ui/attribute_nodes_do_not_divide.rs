use ringsmith::prelude::*;

#[collective(AllGather, ranks = [4, 6], ranks_per_node = 4)]
fn faulty(p: &Program) {
    for from in 0..p.ranks() {
        for to in 0..p.ranks() {
            p.input(from, 0).copy_to(p.output(to, from));
        }
    }
}

fn main() {}
