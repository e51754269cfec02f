use ringsmith::prelude::*;

#[collectives]
mod family {
    use super::*;

    fn share(p: &Program) {
        let rank: usize = p.in_place();
        p.input(rank, 0);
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
