//! The real NCCL that `RINGSMITH_NCCL_FALLBACK` names, which gets the calls that no plan fits.

mod comm;
mod library;
mod rebind;

pub(crate) use comm::{NcclComm, Recipe};
pub(crate) use library::{Library, nccl};
