use ringsmith::prelude::*;

#[collective(Broadcast, ranks = 2, chunks = 600, in_place, export = [rccl])]
fn f(p: &Program) {
    for at in (0..p.chunks()).rev() {
        let staged = p.input(0, at).copy_to(p.new_scratch(1, 1).in_block(0));
        staged.in_block(0).copy_to(p.output(1, at));
    }
}

fn main() {}
