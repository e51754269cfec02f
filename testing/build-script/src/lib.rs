//! Tests `ringsmith::build::embed`, which `build.rs` has called on `algorithms`.

#![cfg(test)]

mod algorithms;

use algorithms::{nearest_first, other};
use ringsmith::Collective;

#[test]
fn the_embedded_plans_are_those_that_the_function_gives() {
    assert_eq!(nearest_first::algorithm().built_ranks(), [3, 6]);
    for (ranks, in_place) in [(3, false), (3, true), (6, false), (6, true)] {
        let variant = nearest_first::with(ranks).in_place(in_place);
        let (built, run) = (variant.plan().unwrap(), variant.compile().unwrap());
        assert_eq!(built.to_json(), run.to_json());
        assert_eq!((built.ranks(), built.in_place()), (ranks, in_place));
        assert!(built.to_json().contains("4096"), "`max_bytes` is lost");
    }
    assert!(nearest_first::plan(4).is_err());
}

#[test]
fn namesakes_keep_their_own_plans() {
    assert_eq!(other::nearest_first::plan(1).unwrap().collective(), Collective::AllGather);
}

#[test]
fn an_error_has_the_line_and_the_variant() {
    for (error, expected) in [
        (env!("ERROR_forgets_a_rank"), ["faulty.rs:7:", "`ranks = 3`, in place"]),
        (env!("ERROR_assumes_root_0"), ["faulty.rs:13:", "root 1"]),
        (env!("ERROR_panics"), ["faulty.rs:17:", "too few"]),
        (env!("ERROR_cannot_export"), ["faulty.rs:22:", "Azure"]),
        (env!("ERROR_allreduce_ring"), ["InvalidUsage", "add `build_script`"]),
    ] {
        assert!(expected.iter().all(|part| error.contains(part)), "{error}");
    }
}
