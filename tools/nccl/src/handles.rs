//! The handles that callers have. None is given twice, so a stale one is known for what it is.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::abi::Handle;
use crate::comm::Comm;
use crate::failure::{Failure, Outcome};
use crate::lock;

static COMMS: Mutex<BTreeMap<Handle, Arc<Comm>>> = Mutex::new(BTreeMap::new());

/// For anything that a caller takes to be a pointer. It is aligned like one, since some keep tags in those.
pub(crate) fn fresh() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x5253_0000_0000);
    NEXT.fetch_add(64, Relaxed)
}

pub(crate) fn insert(comm: Arc<Comm>) -> Handle {
    let handle = Handle(fresh());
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
