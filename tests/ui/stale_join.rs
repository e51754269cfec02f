use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, chunks = 2, in_place)]
fn faulty(p: &Program) {
    let (low, high) = (p.output(1, 0), p.output(1, 1));
    p.input(0, 1).copy_to(high);
    p.input(0, 0).copy_to(low).join(high);
}

fn main() {}
