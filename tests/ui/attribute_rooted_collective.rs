use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.output(1, 0));
}

fn main() {}
