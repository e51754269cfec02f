//! Embeds the sound collectives, and hands the errors of the others to the crate's tests.

mod faulty;
mod src {
    pub(crate) mod algorithms;
}

use ringsmith::build::embed;
use src::algorithms;

fn main() -> Result<(), ringsmith::Error> {
    for algorithm in [
        faulty::forgets_a_rank::algorithm(),
        faulty::assumes_root_0::algorithm(),
        faulty::panics::algorithm(),
        faulty::cannot_export::algorithm(),
        ringsmith::algorithms::allreduce_ring::algorithm(),
    ] {
        let error = embed(&[algorithm]).err();
        println!("cargo::rustc-env=ERROR_{}={:?}", algorithm.name(), format!("{error:?}"));
    }
    embed(&[algorithms::nearest_first::algorithm(), algorithms::other::nearest_first::algorithm()])
}
