use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, chunks = 3, in_place)]
fn faulty(p: &Program) {
    p.input(0, 0).join(p.input(0, 2)).copy_to(p.output(1, 0..2));
}

fn main() {}
