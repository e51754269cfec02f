//! What a `#[collective]` function is written against.

mod algorithm;
mod builder;
mod chunk;
mod compile;
mod contract;
mod declare;
mod explain;
mod memory;
mod program;
mod recorder;
mod routines;
mod setup;
mod unused;

pub use algorithm::{Definition, DslAlgorithm, Embedded, Script, Variant};
pub use builder::PlanBuilder;
pub use chunk::{At, Chunk};
pub use contract::no_link;
pub use program::Program;
pub use recorder::{Recorder, Region};
pub use setup::{Argument, Choices, Declaration, Formula, Known, Parameter, Placement, Setup};
