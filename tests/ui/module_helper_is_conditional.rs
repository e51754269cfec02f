use ringsmith::prelude::*;

#[collectives]
mod family {
    use super::*;

    #[cfg(all())]
    fn share(_: &Program) {}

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
