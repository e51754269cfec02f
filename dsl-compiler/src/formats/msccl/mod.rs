//! MSCCL XML: `algo` > `gpu` > `tb` > `step`.
//!
//! ```text
//! text ── read ─▶ document ── import ─▶ plan
//! text ◀─ write ─ document ◀─ compose ─ plan that fits a dialect
//! ```
//!
//! One set of rules judges a document for a loader, whether it was read or is about to be written.

mod compose;
mod dialect;
mod document;
mod early_signal;
mod export;
mod fit;
mod import;
mod loader;
mod objection;
mod read;
mod review;
mod sizes;
mod syntax;
mod write;

pub(super) use dialect::Dialect;
pub(super) use export::export;
pub(super) use fit::Strictness;
pub(super) use import::import;
pub(super) use loader::check_size;
pub use objection::{Objection, Severity};
pub use review::Review;
pub(super) use review::review;
