//! Evaluates a `#[collective]` function from its source. Users depend on the `ringsmith` crate.
//!
//! A macro cannot run its caller's code, so this crate interprets it. `lower` resolves names and
//! infers types once, which gives a `tree`; `eval` runs that tree for each variant against the
//! recorder that the function also drives when it runs as Rust.
//!
//! The two runs must agree. So whatever this crate cannot do exactly as rustc does, it refuses.

#![forbid(unsafe_code)]

mod attribute;
mod eval;
mod explain;
mod fault;
mod function;
mod inspect;
mod int;
mod interface;
mod lower;
mod method;
mod module;
#[cfg(feature = "source")]
mod source;
mod standard;
mod tokens;
mod tree;

pub use attribute::{Attribute, Constant};
pub use fault::Fault;
pub use function::{Built, Function};
pub use interface::{Expression, Interface};
pub use module::{Module, split_items};
#[cfg(feature = "source")]
pub use source::{Compiled, Diagnostic, Request, SourceError, compile_source};
pub use tokens::check_nesting;
