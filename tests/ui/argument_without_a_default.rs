use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1)]
fn faulty(p: &Program, channel: usize) {
    p.on_channel(channel, || p.input(0, 0).copy_to(p.output(0, 0)));
}

fn main() {}
