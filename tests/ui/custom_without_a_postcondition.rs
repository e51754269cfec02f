use ringsmith::prelude::*;

#[collective(Custom, ranks = 2)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.output(1, 0));
}

fn main() {}
