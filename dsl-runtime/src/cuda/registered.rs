//! Device memory that peers can address.

use std::mem::ManuallyDrop;
use std::ops::{Deref, RangeBounds};
use std::sync::{Arc, Weak};

use cudarc::driver::{
    CudaSlice, CudaStream, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs,
    PushKernelArg, SyncOnDrop,
};
use ringsmith_compiler::Error;

use super::driver::{Memory, Outcome, Stream};
use super::registry::Lease;
use crate::Element;
use crate::fork::Generation;

/// Elements on a GPU that the other ranks can address, so that calls need not copy them.
///
/// It serves wherever a `CudaSlice` does, whole or through its views: in calls, in cudarc's copies,
/// and as a kernel's argument. It comes from the `alloc_registered` of a communicator or group, and
/// is an ordinary buffer to any other.
///
/// ```no_run
/// use ringsmith::prelude::*;
///
/// let comm = CudaCommunicator::from_env()?;
/// let mut gradients = comm.alloc_registered::<f32>(1 << 20)?;
/// comm.stream().memcpy_htod(&vec![1.0; 1 << 20], &mut gradients)?;
/// comm.all_reduce_in_place(&mut gradients.slice_mut(..1000), ReduceOp::Avg)?;
/// comm.synchronize()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CudaRegistered<T> {
    /// Never lent mutably: cudarc would free the memory of one that was swapped out.
    slice: ManuallyDrop<CudaSlice<T>>,
    /// Shared with whatever may still let peers use it.
    memory: Arc<Memory>,
    address: u64,
    generation: Generation,
    _lease: Lease,
}

impl<T: Element> CudaRegistered<T> {
    /// The bytes of `len` elements, or more than can be allocated.
    pub(super) fn bytes(len: usize) -> usize {
        len.saturating_mul(size_of::<T>())
    }

    /// # Safety
    ///
    /// `memory` must be on the GPU of `stream`, with `len` initialised elements at `address` that have no
    /// other user.
    pub(super) unsafe fn new(
        stream: &Arc<CudaStream>,
        (memory, _lease): (Arc<Memory>, Lease),
        address: u64,
        len: usize,
    ) -> Result<Self, Error> {
        // cudarc panics below if it cannot create an event.
        stream.context().new_event(None).asked_to("create an event")?;
        // SAFETY: the caller vouches for the memory, which the slice never frees.
        let slice = unsafe { stream.upgrade_device_ptr(address, len) };
        let generation = Generation::current();
        Ok(Self { slice: ManuallyDrop::new(slice), memory, address, generation, _lease })
    }

    /// New memory that no registry knows of.
    pub(super) fn zeroed(stream: &Arc<CudaStream>, len: usize) -> Result<Self, Error> {
        let memory = Memory::on_device(stream.context(), Self::bytes(len))?;
        memory.clear(&Stream::from(stream), Self::bytes(len))?;
        let address = memory.address();
        // SAFETY: it is new, and has just been zeroed.
        unsafe { Self::new(stream, (Arc::new(memory), Lease::default()), address, len) }
    }

    pub(super) fn memory(&self) -> Weak<Memory> {
        Arc::downgrade(&self.memory)
    }
}

impl<T> CudaRegistered<T> {
    /// A mutable view of it all.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }

    /// A mutable view of a part. Like a `CudaSlice`'s, it panics if `bounds` are outside it.
    pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> CudaViewMut<'_, T> {
        self.slice.slice_mut(bounds)
    }

    /// Mutable views of what comes before `mid` and of the rest. It panics if `mid` is past the end.
    pub fn split_at_mut(&mut self, mid: usize) -> (CudaViewMut<'_, T>, CudaViewMut<'_, T>) {
        self.slice.split_at_mut(mid)
    }
}

impl<T> Deref for CudaRegistered<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> Drop for CudaRegistered<T> {
    fn drop(&mut self) {
        // A forked child must not call the driver.
        if self.generation.is_inherited() {
            return std::mem::forget(self.memory.clone());
        }
        let stream = self.slice.stream().clone();
        // SAFETY: it is not used again. Leaking puts its stream behind its uses on others.
        unsafe { ManuallyDrop::take(&mut self.slice) }.leak();
        if self.memory.outlive(&Stream::from(&stream)).is_err() {
            std::mem::forget(self.memory.clone());
        }
    }
}

impl<T> std::fmt::Debug for CudaRegistered<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaRegistered({} elements at {:#x})", self.slice.len(), self.address)
    }
}

impl<T> DeviceSlice<T> for CudaRegistered<T> {
    fn len(&self) -> usize {
        self.slice.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.slice.stream()
    }
}

impl<T> DevicePtr<T> for CudaRegistered<T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.slice.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for CudaRegistered<T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.slice.device_ptr_mut(stream)
    }
}

// SAFETY: it passes its slice on.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b CudaRegistered<T>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b CudaRegistered<T>) -> &mut Self {
        self.arg(&*buffer.slice)
    }
}

// SAFETY: it passes its slice on, which cudarc then takes to be written.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut CudaRegistered<T>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b mut CudaRegistered<T>) -> &mut Self {
        self.arg(&mut *buffer.slice)
    }
}
