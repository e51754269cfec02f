//! What to write in place of a type or a path that cannot be evaluated.

use proc_macro2::Span;

use crate::fault::Fault;
use crate::int::IntType;

pub(super) const USE_SUPPORTED: &str =
    "use integers, `bool`, `Chunk`, collections, or a type that the attribute can see";

/// What to use in place of a type that cannot be evaluated.
pub(super) fn instead_of_type(name: &str) -> &'static str {
    match name {
        "f32" | "f64" => "use integer methods such as `ilog2`, `isqrt` and `div_ceil`",
        "HashMap" => "use a `BTreeMap`, whose order is the same in every run",
        "HashSet" => "use a `BTreeSet`, whose order is the same in every run",
        "String" => "use a `&str`",
        _ => USE_SUPPORTED,
    }
}

/// Whether `path` is into `std`, so that its user cannot move what it names.
pub(super) fn is_standard(path: &str) -> bool {
    const ROOTS: [&str; 11] = [
        "std",
        "core",
        "alloc",
        "bool",
        "Box",
        "Option",
        "Result",
        "VecDeque",
        "BTreeSet",
        "BTreeMap",
        "BinaryHeap",
    ];
    let is_root = |first| ROOTS.contains(&first) || IntType::named(first).is_some();
    path.split_once("::").is_some_and(|(first, _)| is_root(first))
        || path.ends_with("Entry::Vacant")
        || path.ends_with("Entry::Occupied")
}

pub(super) fn unknown_path(path: &str, span: Span) -> Fault {
    let (owner, name) = path.rsplit_once("::").unwrap_or_default();
    let instead = match (owner.rsplit("::").next().unwrap_or_default(), name) {
        ("array", "from_fn") => "give it to a `let` with a type, as in `let a: [_; 4] = …`",
        ("Vec", _) => "use `vec!`, `Vec::new`, `to_vec` or `collect`",
        (owner @ ("f32" | "f64" | "String" | "HashMap" | "HashSet"), _) => instead_of_type(owner),
        ("Entry", "Vacant" | "Occupied") => "use `contains_key` and `insert`",
        _ if is_standard(path) => "write it with the functions and methods that the manual lists",
        _ => "define it in the body, or in a `#[collectives] mod` with this function",
    };
    Fault::unsupported(span, &format!("`{path}`"), instead).or_invalid_rust()
}
