use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, in_place, export = [rccl, azure])]
fn f(p: &Program) {
    p.input(0, 0).copy_to(p.output(1, 0));
}

fn main() {}
