//! Passes a value to the other ranks of this process, by a ticket that can be exchanged as a number.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ringsmith_compiler::{Error, ErrorKind};

use crate::cuda::lock;

static OFFERS: Mutex<Vec<(u64, Arc<dyn Any + Send + Sync>)>> = Mutex::new(Vec::new());

/// The value can be taken for as long as this lives.
pub(in crate::cuda) struct Offer {
    /// It is never 0.
    pub(in crate::cuda) ticket: u64,
}

impl Offer {
    pub(in crate::cuda) fn new<T: Clone + Send + Sync + 'static>(value: T) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let ticket = NEXT.fetch_add(1, Relaxed);
        lock(&OFFERS).push((ticket, Arc::new(value)));
        Self { ticket }
    }

    /// A copy of what is offered under `ticket`.
    pub(in crate::cuda) fn take<T: Clone + 'static>(ticket: u64) -> Result<T, Error> {
        let offers = lock(&OFFERS);
        let value = offers.iter().find(|(known, _)| *known == ticket);
        let gone = || Error::new(ErrorKind::Remote, "another rank of this process has given up");
        value.and_then(|(_, value)| value.downcast_ref()).cloned().ok_or_else(gone)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // The value is dropped after the lock.
        let _withdrawn = Vec::from_iter(lock(&OFFERS).extract_if(.., |(it, _)| *it == self.ticket));
    }
}
