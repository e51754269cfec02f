use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, chunks = 2, in_place)]
fn faulty(p: &Program) {
    for at in 0..2 {
        p.input(0, at).in_block(0).on_channel(at).copy_to(p.output(1, at));
    }
}

fn main() {}
