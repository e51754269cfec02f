//! The handles that callers have. None is given twice, so a stale one is known for what it is.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::abi::Handle;
use crate::comm::Comm;
use crate::failure::{Failure, Outcome};
use crate::{fresh_handle, lock};

static COMMS: Mutex<BTreeMap<Handle, Arc<Comm>>> = Mutex::new(BTreeMap::new());

pub(crate) fn insert(comm: Arc<Comm>) -> Handle {
    let handle = Handle(fresh_handle());
    lock(&COMMS).insert(handle, comm);
    handle
}

pub(crate) fn find(handle: Handle) -> Outcome<Arc<Comm>> {
    lock(&COMMS).get(&handle).cloned().ok_or_else(|| unknown(handle))
}

pub(crate) fn remove(handle: Handle) -> Outcome<Arc<Comm>> {
    lock(&COMMS).remove(&handle).ok_or_else(|| unknown(handle))
}

pub(crate) fn all() -> Vec<Arc<Comm>> {
    lock(&COMMS).values().cloned().collect()
}

fn unknown(handle: Handle) -> Failure {
    Failure::argument(match handle {
        Handle::NULL => "the communicator is null".to_owned(),
        Handle(other) => format!("{other:#x} is no communicator, or has been destroyed or aborted"),
    })
}
