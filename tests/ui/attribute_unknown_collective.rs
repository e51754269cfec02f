use ringsmith::prelude::*;

#[collective(AllReduse, ranks = 2)]
fn faulty(p: &Program) {
    p.input(0, 0).reduce(p.input(1, 0)).copy_to(p.output(1, 0));
}

fn main() {
    let _ = faulty::compile(2);
}
