use ringsmith::prelude::*;

#[collective(Scatter, ranks = 3)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.output(0, 0));
    p.input(0, 1).in_block(0).copy_to(p.output(1, 0));
    p.input(0, 2).in_block(0).copy_to(p.output(2, 0));
}

fn main() {}
