//! Which algorithm a communicator's call runs: the user's collection, selectors and tuning table,
//! with [`policy`](crate::policy) as the last resort.

mod algorithm;
mod chooser;
mod collection;
mod description;
mod environment;
mod explanation;
mod folder;
mod table;

pub use algorithm::{Algorithm, Built};
pub(crate) use chooser::Chooser;
pub use collection::Collection;
pub use description::{BufferMode, Description, Kind};
pub use environment::{EnvironmentPlans, PLANS_VARIABLE};
pub use explanation::Explanation;
pub(crate) use table::JobKind;
pub use table::{CandidateName, Row, TUNING_VARIABLE, TuningTable};
