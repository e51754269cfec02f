use ringsmith::prelude::*;

#[collective(AllGather, ranks = 1)]
fn faulty(p: &Program) {
    let mut next = 0;
    let mut fresh = move || {
        next += 1;
        next - 1
    };
    p.input(0, 0).copy_to(p.output(0, fresh()));
}

fn main() {}
