//! Each file in `ui/` makes one mistake, and the error that it must give is beside it.
//!
//! `TRYBUILD=overwrite cargo test --test ui` rewrites those errors.

#[test]
fn each_mistake_fails_the_build_with_its_own_message() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
