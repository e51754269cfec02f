use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1, build_script)]
fn faulty(p: &Program) {
    p.input(0, 0).copy_to(p.output(0, 0));
}

fn main() {}
