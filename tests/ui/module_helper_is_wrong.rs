use ringsmith::prelude::*;

#[collectives]
mod family {
    use super::*;

    fn share(p: &Program) {
        for rank in 0..p.ranks() {
            p.input(rank, 0).copy_to(p.output(rank + 1, rank));
        }
    }

    #[collective(AllGather, ranks = 2)]
    fn first(p: &Program) {
        share(p);
    }

    #[collective(AllGather, ranks = 2)]
    fn second(p: &Program) {
        share(p);
    }
}

fn main() {}
