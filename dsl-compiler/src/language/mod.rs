//! What a `#[collective]` function is written against.

mod algorithm;
mod program;
mod recorder;

pub use algorithm::{Algorithm, Definition, Embedded, Placement, Variant};
pub use program::{At, Program};
pub use recorder::{Chunk, Recorder, Settings};
