use ringsmith::prelude::*;

#[collectives]
mod family {
    use super::*;

    fn share(p: &Program) {
        let half = p.ranks() as f64 / 2.0;
        p.input(half as usize, 0);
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
