use ringsmith::prelude::*;

#[collective(AllReduce, ranks = 2, in_place, instances = 0)]
fn faulty(p: &Program) {
    p.input(0, 0).reduce(p.input(1, 0)).copy_to(p.output(1, 0));
}

fn main() {}
