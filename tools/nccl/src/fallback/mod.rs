//! The real NCCL that `RINGSMITH_NCCL_FALLBACK` names, which gets the calls that no plan fits.

mod calls;
mod comm;
mod library;
mod rebind;

pub(crate) use calls::launch;
pub(crate) use comm::{NcclComm, Recipe};
pub(crate) use library::{Library, nccl};
