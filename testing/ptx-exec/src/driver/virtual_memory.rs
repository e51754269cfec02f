//! Virtual memory management, and sharing its memory through file descriptors.

use std::fs::File;
use std::os::fd::OwnedFd;

use super::{Call, Handle, Outcome, Status};
use crate::memory::{Memory, PhysicalId, SharedFile};

const HOST_PAGE: u64 = 4096;

/// What a `CUmemGenericAllocationHandle` names.
pub(crate) struct PhysicalMemory {
    id: PhysicalId,
    /// Whether this process created it, and asked then for a file descriptor.
    exportable: bool,
}

fn invalid(reason: &str) -> Status {
    Status::InvalidValue.because(reason)
}

impl Call<'_> {
    /// What every call here needs: a context, and no capture that bars it.
    fn manage_memory(&mut self) -> Outcome<&mut Memory> {
        self.current_device()?;
        self.forbid_during_capture("managing virtual memory")?;
        Ok(self.state().machine.memory())
    }

    pub(crate) fn create_physical(
        &mut self,
        ordinal: i32,
        size: u64,
        exportable: bool,
    ) -> Outcome<Handle<PhysicalMemory>> {
        let owner = self.device(ordinal)?;
        if size == 0 || !size.is_multiple_of(Memory::GRANULARITY) {
            return Err(invalid("the size is not a multiple of the granularity"));
        }
        let id = self.manage_memory()?.create_physical(owner, size).ok_or(Status::OutOfMemory)?;
        Ok(self.state().physical.insert(PhysicalMemory { id, exportable }))
    }

    pub(crate) fn release_physical(&mut self, handle: Handle<PhysicalMemory>) -> Outcome<()> {
        self.manage_memory()?;
        let state = self.state();
        state.machine.memory().release_physical(state.physical.remove(handle)?.id);
        Ok(())
    }

    pub(crate) fn export_physical(&mut self, handle: Handle<PhysicalMemory>) -> Outcome<OwnedFd> {
        self.current_device()?;
        let state = self.state();
        let physical = state.physical.find(handle)?;
        if !physical.exportable {
            return Err(invalid("cuMemCreate did not make it for a file descriptor"));
        }
        let allocation = state.machine.memory().physical(physical.id);
        let export = allocation.export(state.config.card(allocation.owner));
        let descriptor = export.and_then(|export| export.descriptor());
        let descriptor = descriptor.map_err(|error| Status::MapFailed.because(error))?;
        self.run_in_background()?;
        Ok(descriptor)
    }

    pub(crate) fn import_physical(&mut self, file: &File) -> Outcome<Handle<PhysicalMemory>> {
        self.manage_memory()?;
        let file = SharedFile::map(file).map_err(|error| {
            Status::InvalidValue.because(format_args!("cannot import the descriptor: {error}"))
        })?;
        let owner = self.home_on(file.card)?;
        self.run_in_background()?;
        let state = self.state();
        let id = state.machine.memory().import_physical(owner, file);
        Ok(state.physical.insert(PhysicalMemory { id, exportable: false }))
    }

    /// The driver need not heed `hint`, so this does not.
    pub(crate) fn reserve(&mut self, size: u64, alignment: u64, hint: u64) -> Outcome<u64> {
        if size == 0 || !(size | hint).is_multiple_of(HOST_PAGE) {
            return Err(invalid("the size or the address is not a multiple of the page size"));
        }
        if alignment != 0 && !alignment.is_power_of_two() {
            return Err(invalid("the alignment is not a power of two"));
        }
        self.manage_memory()?.reserve(size, alignment).ok_or(Status::OutOfMemory)
    }

    pub(crate) fn free_reservation(&mut self, start: u64, size: u64) -> Outcome<()> {
        self.manage_memory()?.free_reservation(start, size).map_err(invalid)
    }

    pub(crate) fn map(
        &mut self,
        start: u64,
        size: u64,
        offset: u64,
        handle: Handle<PhysicalMemory>,
    ) -> Outcome<()> {
        let id = self.state().physical.find(handle)?.id;
        let memory = self.manage_memory()?;
        if (offset, size) != (0, memory.physical(id).size) {
            return Err(
                Status::NotSupported.because("a mapping must be of all the handle's memory")
            );
        }
        memory.map(start, id).map_err(invalid)
    }

    /// The driver does not promise to wait for kernels.
    pub(crate) fn unmap(&mut self, start: u64, size: u64) -> Outcome<()> {
        let (current, devices) = (self.current_device()?, self.all_devices());
        let views = self.manage_memory()?.views(start, size).map_err(invalid)?;
        let is_affected = |&it: &_| it == current || views.iter().any(|view| view.admits(it));
        let affected = Vec::from_iter(devices.filter(is_affected));
        self.drain_if_loads_wait(affected)?;
        self.state().machine.memory().unmap(start, size).map_err(invalid)
    }

    /// Gives each device, by its ordinal, access or none. Nothing changes unless all can be done.
    pub(crate) fn set_access(
        &mut self,
        start: u64,
        size: u64,
        grants: &[(i32, bool)],
    ) -> Outcome<()> {
        let views = self.manage_memory()?.views(start, size).map_err(invalid)?;
        let mapped = Vec::from_iter(views.iter().map(|view| view.physical));
        let mut checked = Vec::new();
        for &(ordinal, allowed) in grants {
            let device = self.device(ordinal)?;
            for &physical in &mapped {
                let owner = self.state().machine.memory().physical(physical).owner;
                if allowed && !self.can_reach(device, owner) {
                    return Err(Status::InvalidDevice
                        .because(format_args!("{device} has no peer access to {owner}")));
                }
            }
            checked.push((device, allowed));
        }
        for view in self.state().machine.memory().views(start, size).map_err(invalid)? {
            checked.iter().for_each(|&(device, allowed)| view.set_access(device, allowed));
        }
        Ok(())
    }
}
