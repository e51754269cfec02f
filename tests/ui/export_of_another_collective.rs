use ringsmith::prelude::*;

#[collective(Scatter, ranks = 2, in_place, export = [rccl, azure])]
fn faulty(p: &Program) {
    p.input(0, 1).copy_to(p.output(1, 0));
}

fn main() {}
