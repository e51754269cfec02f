//! Buffers in the job's shared memory, which every rank has mapped.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::SharedWindow;
use crate::Element;
use crate::host::memory::span::pointer;
use crate::job::Member;
use crate::shared::PAGE;

/// A slice that the other ranks of its communicator can address, so that calls on it, or on any
/// part of it, need no copies. [`alloc_registered`](crate::HostCommunicator::alloc_registered) makes one.
///
/// To any other communicator it is an ordinary buffer. It may outlive its own.
///
/// ```
/// use ringsmith::prelude::*;
///
/// let rank = |comm: HostCommunicator| {
///     let mut gradients = comm.alloc_registered::<f32>(1000)?;
///     gradients.fill(1.0);
///     comm.all_reduce_in_place(&mut gradients[..10], ReduceOp::Sum)?;
///     assert_eq!(gradients[9..11], [2.0, 1.0]);
///     Ok::<(), ringsmith::Error>(())
/// };
/// let comms = HostCommunicator::for_threads(2)?;
/// let threads: Vec<_> = comms.into_iter().map(|comm| std::thread::spawn(move || rank(comm))).collect();
/// threads.into_iter().try_for_each(|thread| thread.join().unwrap())?;
/// # Ok::<(), ringsmith::Error>(())
/// ```
pub struct HostRegistered<T> {
    window: Arc<SharedWindow>,
    /// Whose part it is.
    rank: Rank,
    elements: PhantomData<T>,
}

impl<T: Element> HostRegistered<T> {
    /// This rank's part of a new window. All ranks call this alike.
    pub(super) fn allocate(
        member: &mut Member,
        bytes_of: impl Fn(Rank) -> usize,
    ) -> Result<Self, Error> {
        let window = Arc::new(SharedWindow::allocate(member, bytes_of, PAGE as usize)?);
        Ok(Self { window, rank: member.rank(), elements: PhantomData })
    }

    pub(super) fn window(&self) -> &Arc<SharedWindow> {
        &self.window
    }

    fn slice(&self) -> *mut [T] {
        let part = self.window.part(self.rank);
        std::ptr::slice_from_raw_parts_mut(pointer(part).cast(), part.bytes / size_of::<T>())
    }
}

impl<T: Element> Deref for HostRegistered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it is mapped and page-aligned, and any bytes are a `T`. Peers write it only
        // during a call that has borrowed it mutably.
        unsafe { &*self.slice() }
    }
}

impl<T: Element> DerefMut for HostRegistered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: it is mapped and page-aligned, and any bytes are a `T`. No other value has this
        // part, and peers touch it only during a call that has borrowed it.
        unsafe { &mut *self.slice() }
    }
}

impl<T: Element> AsRef<[T]> for HostRegistered<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for HostRegistered<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T> Drop for HostRegistered<T> {
    fn drop(&mut self) {
        self.window.release(self.rank);
    }
}

impl<T> std::fmt::Debug for HostRegistered<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HostRegistered({} bytes)", self.window.part(self.rank).bytes)
    }
}
