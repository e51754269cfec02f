//! Plans as plain data, which the passes, the formats and the verifier all share.
//!
//! Nothing here is known to be sound, and nothing here can fail: an error holds the plan that it
//! is about.

pub(crate) mod direct;
mod draft;
mod ids;
pub(crate) mod lowering;
pub(crate) mod metadata;
pub(crate) mod postcondition;
pub(crate) mod rounding;
pub(crate) mod shape;

pub(crate) use draft::{Action, Block, Draft, RankPlan, Step};
pub(crate) use ids::Slot;
pub use ids::{BlockId, Buffer, Channel, Rank, StepRef};
