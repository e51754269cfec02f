//! The buffers that one communicator has registered, where there is no fallback.

use std::collections::BTreeMap;
use std::ops::Range;

use ringsmith::raw::CudaEnrolment;

use crate::failure::{Failure, Outcome};
use crate::fresh_handle;

pub(crate) struct Registration {
    /// `None` for memory that is not ours.
    pub(crate) enrolment: Option<CudaEnrolment>,
    pub(crate) addresses: Range<u64>,
    /// Whether the caller has promised that all ranks' buffers lie in it whenever one's do, and all have mapped it.
    pub(crate) is_symmetric: bool,
}

/// By handle.
#[derive(Default)]
pub(crate) struct Registrations(BTreeMap<usize, Registration>);

impl Registrations {
    pub(crate) fn insert(&mut self, registration: Registration) -> usize {
        let handle = fresh_handle();
        self.0.insert(handle, registration);
        handle
    }

    /// A null handle is no error.
    pub(crate) fn remove(&mut self, handle: usize) -> Outcome<Option<Registration>> {
        match self.0.remove(&handle) {
            None if handle != 0 => {
                Err(Failure::argument(format!("this communicator has no registration {handle:#x}")))
            }
            removed => Ok(removed),
        }
    }

    pub(crate) fn is_shared(&self, handle: usize) -> bool {
        self.0
            .get(&handle)
            .and_then(|it| it.enrolment.as_ref())
            .is_some_and(CudaEnrolment::is_shared)
    }

    pub(crate) fn make_symmetric(&mut self, handle: usize) {
        self.0.entry(handle).and_modify(|window| window.is_symmetric = true);
    }

    pub(crate) fn is_symmetric(&self, address: u64) -> bool {
        self.0.values().any(|it| it.is_symmetric && it.addresses.contains(&address))
    }
}
