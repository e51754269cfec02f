use ringsmith::prelude::*;

#[collective(AllReduce, ranks = [2, 4, 8], chunks = ranks, in_place)]
fn ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            sum = p.input((i + hop) % n, i).reduce(sum);
        }
        for hop in 2..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}

fn main() {
    let _ = ring::plan(8);
}
