//! Allocation, copies and fills.
//!
//! Each call waits for as little as the driver's documentation promises. In particular a fill, a
//! copy between devices and a copy from pageable memory may all be unfinished when the call
//! returns, even in their synchronous forms.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{Call, Handle, Outcome, Status, Stream};
use crate::machine::{Transfer, Work};
use crate::memory::{Allocation, Origin};
use crate::order::DeviceId;

/// Which form of a copy was called.
#[derive(Clone, Copy)]
pub(crate) enum Blocking {
    /// The synchronous one, which uses the default stream.
    Yes,
    No(Handle<Stream>),
}

impl Call<'_> {
    fn allocate_on(&mut self, device: DeviceId, origin: Origin, size: u64) -> Outcome<u64> {
        let allocation = self.state().machine.memory().allocate(device, origin, size);
        allocation.map(|allocation| allocation.start).ok_or(Status::OutOfMemory)
    }

    pub(crate) fn allocate(&mut self, origin: Origin, size: u64) -> Outcome<u64> {
        let device = self.current_device()?;
        self.forbid_during_capture("allocating memory")?;
        if size == 0 && origin == Origin::Device {
            return Err(Status::InvalidValue.because("cuMemAlloc of no bytes"));
        }
        if size == 0 { Ok(0) } else { self.allocate_on(device, origin, size) }
    }

    pub(crate) fn allocate_on_stream(&mut self, size: u64, stream: Handle<Stream>) -> Outcome<u64> {
        let device = self.uncaptured_device(stream)?;
        if size == 0 { Ok(0) } else { self.allocate_on(device, Origin::Pool, size) }
    }

    fn uncaptured_device(&mut self, stream: Handle<Stream>) -> Outcome<DeviceId> {
        match self.capture_of(stream)? {
            Some(capture) => Err(self.spoil(
                capture,
                Status::NotSupported,
                "memory nodes, which are not modelled",
            )),
            None => {
                self.forbid_during_capture("allocating or freeing on another stream")?;
                Ok(self.stream(stream)?.device)
            }
        }
    }

    /// The allocation that `address` points into, and its offset there.
    pub(super) fn allocation_at(&mut self, address: u64) -> Outcome<(&mut Allocation, u64)> {
        let found = self.healthy()?.machine.memory().find(address, 1);
        found.map_err(|bad| Status::InvalidValue.because(bad.detail))
    }

    /// The start and the size of the allocation or the mapping that `address` points into.
    pub(crate) fn address_range(&mut self, address: u64) -> Outcome<(u64, u64)> {
        self.current_device()?;
        let (allocation, offset) = self.allocation_at(address).map_err(|_| Status::NotFound)?;
        Ok((address - offset, allocation.size))
    }

    pub(crate) fn pointer_attribute(&mut self, attribute: u32, address: u64) -> Outcome<i32> {
        const DEVICE_ORDINAL: u32 = 9;
        const IS_LEGACY_CUDA_IPC_CAPABLE: u32 = 10;
        let address = self.device_pointer(address).unwrap_or(address);
        let (allocation, _) = self.allocation_at(address)?;
        match attribute {
            DEVICE_ORDINAL => Ok(allocation.home().unwrap_or(allocation.owner).0.into()),
            IS_LEGACY_CUDA_IPC_CAPABLE => Ok((allocation.origin == Origin::Device).into()),
            _ => Err(Status::NotSupported.because(format_args!("pointer attribute {attribute}"))),
        }
    }

    /// The device that owns the allocation which starts at `address`.
    fn owner(&mut self, address: u64, origins: &[Origin]) -> Outcome<DeviceId> {
        match self.healthy()?.machine.memory().find(address, 0) {
            Ok((allocation, 0)) if origins.contains(&allocation.origin) => Ok(allocation.owner),
            _ => Err(Status::InvalidValue
                .because(format_args!("{address:#x} cannot be freed by this call"))),
        }
    }

    /// Waits for the owning device first, as the driver does, but not for its peers.
    pub(crate) fn free(&mut self, address: u64) -> Outcome<()> {
        self.current_device()?;
        if address == 0 {
            return Ok(());
        }
        self.forbid_during_capture("freeing memory")?;
        let owner = self.owner(address, &[Origin::Device, Origin::Pool])?;
        self.drain(owner)?;
        self.state().machine.memory().free(address);
        Ok(())
    }

    /// Waits for every device first, since all of them map it.
    pub(crate) fn free_pinned(&mut self, address: u64) -> Outcome<()> {
        if address == 0 {
            return Ok(());
        }
        self.current_device()?;
        self.forbid_during_capture("freeing memory")?;
        self.owner(address, &[Origin::Pinned])?;
        let devices = self.all_devices();
        self.drain_each(devices)?;
        self.state().machine.memory().free(address);
        Ok(())
    }

    pub(crate) fn free_on_stream(&mut self, address: u64, stream: Handle<Stream>) -> Outcome<()> {
        self.uncaptured_device(stream)?;
        if address == 0 {
            return Ok(());
        }
        self.owner(address, &[Origin::Device, Origin::Pool])?;
        self.submit(stream, Work::Free(address))
    }

    pub(super) fn is_pinned(&mut self, address: u64) -> bool {
        self.state()
            .machine
            .memory()
            .find(address, 0)
            .is_ok_and(|(allocation, _)| allocation.origin == Origin::Pinned)
    }

    /// Where devices have the host's memory at `host`, unless it is pageable.
    pub(crate) fn device_pointer(&mut self, host: u64) -> Option<u64> {
        if self.is_pinned(host) {
            return Some(host);
        }
        self.state().registrations.iter().find_map(|it| it.device_pointer(host))
    }

    /// Checks the ranges that a transfer touches, and queues it unless it is empty.
    fn transfer(
        &mut self,
        stream: Handle<Stream>,
        addresses: &[u64],
        size: u64,
        transfer: Transfer,
    ) -> Outcome<()> {
        self.stream(stream)?;
        if size == 0 {
            return Ok(());
        }
        for &address in addresses {
            self.state()
                .machine
                .memory()
                .find(address, size)
                .map_err(|bad| Status::InvalidValue.because(bad.detail))?;
        }
        self.submit(stream, Work::Transfer(transfer))
    }

    fn stream_for(&mut self, blocking: Blocking) -> Outcome<Handle<Stream>> {
        match blocking {
            Blocking::Yes => {
                self.forbid_during_capture("a synchronous copy or fill").map(|()| Handle::NULL)
            }
            Blocking::No(stream) => Ok(stream),
        }
    }

    pub(crate) fn fill(&mut self, to: u64, byte: u8, size: u64, blocking: Blocking) -> Outcome<()> {
        let stream = self.stream_for(blocking)?;
        self.transfer(stream, &[to], size, Transfer::Fill { to, size, byte })?;
        self.finish_if_pinned(&[to], blocking)
    }

    /// Copies between allocations, either of which may be pinned.
    pub(crate) fn copy(
        &mut self,
        to: u64,
        from: u64,
        size: u64,
        blocking: Blocking,
    ) -> Outcome<()> {
        let stream = self.stream_for(blocking)?;
        if (1..size).contains(&to.abs_diff(from)) {
            return Err(Status::InvalidValue.because("the two sides of the copy overlap"));
        }
        self.transfer(stream, &[to, from], size, Transfer::Copy { to, from, size })?;
        self.finish_if_pinned(&[to, from], blocking)
    }

    fn finish_if_pinned(&mut self, addresses: &[u64], blocking: Blocking) -> Outcome<()> {
        let memory = self.state().machine.memory();
        let on_host = |&address| memory.find(address, 0).is_ok_and(|(it, _)| it.home().is_none());
        if matches!(blocking, Blocking::Yes) && addresses.iter().any(on_host) {
            self.finish_stream(Handle::NULL)?;
        }
        Ok(())
    }

    /// Copies from pageable memory.
    pub(crate) fn upload(&mut self, to: u64, bytes: &[u8], blocking: Blocking) -> Outcome<()> {
        let stream = self.stream_for(blocking)?;
        self.forbid_capture_of(stream, "a copy from pageable memory")?;
        if matches!(blocking, Blocking::Yes) {
            self.finish_stream(stream)?;
        }
        self.transfer(
            stream,
            &[to],
            bytes.len() as u64,
            Transfer::Upload { to, bytes: bytes.into() },
        )
    }

    /// Copies to pageable memory, which waits in both forms.
    pub(crate) fn download(
        &mut self,
        from: u64,
        size: u64,
        blocking: Blocking,
    ) -> Outcome<Vec<u8>> {
        let stream = self.stream_for(blocking)?;
        self.forbid_capture_of(stream, "a copy to pageable memory")?;
        let into = Rc::new(OnceCell::new());
        self.transfer(
            stream,
            &[from],
            size,
            Transfer::Download { from, size, into: into.clone() },
        )?;
        if size > 0 {
            self.finish_stream(stream)?;
        }
        Ok(Rc::into_inner(into).and_then(OnceCell::into_inner).unwrap_or_default())
    }
}
