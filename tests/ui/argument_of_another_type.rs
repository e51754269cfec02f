use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1, args(at = 0))]
fn faulty(p: &Program, at: u8) {
    p.input(0, at as usize).copy_to(p.output(0, 0));
}

fn main() {}
