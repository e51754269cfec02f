use ringsmith::prelude::*;

#[collective(AllGather, ranks = 4, ranks_per_node = 2, args(shift = ranks_per_node))]
fn faulty(p: &Program, shift: usize) {
    for from in 0..p.ranks() {
        for to in 0..p.ranks() {
            p.input(from, 0).copy_to(p.output(to, from + shift));
        }
    }
}

fn main() {}
