//! The buffers that one communicator has registered, where there is no fallback.

use std::collections::BTreeMap;
use std::ops::Range;

use ringsmith::raw::CudaEnrolment;

use crate::failure::{Failure, Outcome};
use crate::handles;

pub(crate) struct Registration {
    /// `None` for memory that is not ours.
    pub(crate) enrolment: Option<CudaEnrolment>,
    pub(crate) addresses: Range<u64>,
    /// Whether the caller has promised that all ranks' buffers lie in it whenever one's do.
    pub(crate) is_symmetric: bool,
}

/// By handle.
#[derive(Default)]
pub(crate) struct Registrations(BTreeMap<usize, Registration>);

impl Registrations {
    pub(crate) fn insert(&mut self, registration: Registration) -> usize {
        let handle = handles::fresh();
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

    /// Whether it is in a symmetric window that peers have mapped.
    pub(crate) fn is_symmetric(&self, address: u64) -> bool {
        let mut windows =
            self.0.values().filter(|it| it.is_symmetric && it.addresses.contains(&address));
        windows.any(|window| window.enrolment.as_ref().is_some_and(CudaEnrolment::is_shared))
    }
}
