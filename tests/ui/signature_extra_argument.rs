use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place)]
fn faulty(p: &Program, leader: usize) {
    p.input(leader, 0);
}

fn main() {}
