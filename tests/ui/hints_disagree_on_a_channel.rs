use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, in_place)]
fn faulty(p: &Program) {
    p.input(0, 0).on_channel(0).copy_to(p.output(1, 0).on_channel(1));
}

fn main() {}
