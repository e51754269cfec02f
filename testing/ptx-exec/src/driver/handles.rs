//! The opaque values that the host holds. None is ever reused, so a stale one is always noticed.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use super::{Outcome, Status};

/// Passed through the C interface where it has a pointer to an opaque type.
#[repr(transparent)]
pub(crate) struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub(crate) const NULL: Self = Self::special(0);

    pub(super) fn number(self) -> u64 {
        self.0 as u64
    }

    /// One of the small values that the driver gives a meaning.
    pub(super) const fn special(value: usize) -> Self {
        Self(value, PhantomData)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub(super) struct Table<T>(FxHashMap<usize, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Table<T> {
    pub(super) fn insert(&mut self, value: T) -> Handle<T> {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let key = NEXT.fetch_add(1, Ordering::Relaxed);
        self.0.insert(key, value);
        Handle(key, PhantomData)
    }

    pub(super) fn get(&self, handle: Handle<T>) -> Option<&T> {
        self.0.get(&handle.0)
    }

    pub(super) fn find(&mut self, handle: Handle<T>) -> Outcome<&mut T> {
        self.0.get_mut(&handle.0).ok_or_else(Self::unknown)
    }

    pub(super) fn remove(&mut self, handle: Handle<T>) -> Outcome<T> {
        self.0.remove(&handle.0).ok_or_else(Self::unknown)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = T> {
        self.0.drain().map(|(_, value)| value)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.0.retain(|_, value| keep(value));
    }

    fn unknown() -> Status {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or("");
        Status::InvalidHandle.because(format_args!("no such {}", kind.to_lowercase()))
    }
}
