use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1, args(flip = 1))]
fn faulty(p: &Program, flip: bool) {
    if flip {
        p.input(0, 0).copy_to(p.output(0, 0));
    }
}

fn main() {}
