//! Which algorithm a communicator's call runs.

mod algorithm;
mod chooser;
mod collection;
mod explanation;
mod folder;
mod request;

pub use algorithm::{Algorithm, BufferMode, Built, Description, Kind, on_demand};
pub(crate) use chooser::{Chooser, Chosen};
pub use collection::Collection;
pub use explanation::Explanation;
pub use request::Request;
