//! The items that the attribute writes, in unfriendly surroundings.

#![forbid(unsafe_code, dead_code, non_camel_case_types, unused_variables)]
#![deny(warnings, missing_debug_implementations, clippy::all, clippy::pedantic)]

mod shadowed {
    use ringsmith::{Program, collective};

    pub(super) struct Result;
    pub(super) struct Plan;
    pub(super) struct Error;

    /// Copies the only rank's input
    /// to its output.
    ///
    /// This is not part of the summary.
    #[collective(AllGather, ranks = 1, crate = crate::expansion::renamed)]
    pub(super) fn r#move(p: &Program) {
        p.input(0, 0).copy_to(p.output(0, 0));
    }

    #[collective(AllReduce, ranks = [1], in_place)]
    pub(super) fn ranks(_: &ringsmith::Program) {}
}

use ringsmith as renamed;

#[test]
fn the_algorithm_is_a_constant() {
    const ALGORITHM: ringsmith::DslAlgorithm = shadowed::r#move::algorithm();
    let _ = (shadowed::Result, shadowed::Plan, shadowed::Error);
    assert_eq!(ALGORITHM.name(), "move");
    assert_eq!(ALGORITHM.summary(), "Copies the only rank's input to its output.");
    assert_eq!(ALGORITHM.collective(), ringsmith::Collective::AllGather);
    assert_eq!(ALGORITHM.built_ranks(), [1]);
}

#[test]
fn other_sizes_are_checked_when_compiled() {
    assert!(shadowed::ranks::plan(1).is_ok());
    assert_eq!(shadowed::ranks::plan(2).unwrap_err().kind(), ringsmith::ErrorKind::InvalidArgument);
    assert!(!shadowed::ranks::compile(2).unwrap_err().findings().is_empty());
}
