//! Ringsmith's description of a machine, and its simulator. Users depend on the `ringsmith` crate.
//!
//! A [`Topology`] says which ranks can reach which, and at what cost. [`predict`] and [`simulate`]
//! say how long a verified plan takes on one, and [`Bounds`] how long any plan must take.
//! A [`Machine`] is the part of it that a running job knows. Nothing here knows of the runtime, or
//! of how any pass works.

#![forbid(unsafe_code)]

mod import;
mod simulate;
mod topology;

pub use import::{Architecture, Gpu, Host, convert, describe_host, pci_gpus};
pub use simulate::{Bounds, CriticalPath, LinkUse, Place, Simulation, Span, predict, simulate};
pub use topology::{Cluster, Gpus, Link, Machine, Sound, Topology};
