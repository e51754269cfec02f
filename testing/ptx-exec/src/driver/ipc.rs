//! Memory that processes share through IPC handles.

use super::{Call, Outcome, Status};
use crate::memory::{Origin, Ticket};
use crate::order::DeviceId;

/// A handle that a context has opened.
pub(super) struct Import {
    ticket: Ticket,
    pub device: DeviceId,
    address: u64,
    references: u32,
}

impl Call<'_> {
    /// The handle is for the whole allocation, wherever in it `address` points.
    pub(crate) fn export_memory(&mut self, address: u64) -> Outcome<Ticket> {
        self.current_device()?;
        let allocation = self.allocation_at(address)?;
        if allocation.origin != Origin::Device {
            return Err(Status::InvalidValue.because("only memory from cuMemAlloc has IPC handles"));
        }
        let ticket = allocation.export().map_err(|error| Status::MapFailed.because(error))?;
        self.run_in_background()?;
        Ok(ticket)
    }

    pub(crate) fn import_memory(&mut self, ticket: Ticket) -> Outcome<u64> {
        let device = self.current_device()?;
        self.forbid_during_capture("opening an IPC handle")?;
        if ticket.is_from_this_process() {
            return Err(Status::InvalidContext
                .because("an IPC handle cannot be opened by the process that made it"));
        }
        self.run_in_background()?;
        let state = self.state();
        let same = |import: &&mut Import| (import.ticket, import.device) == (ticket, device);
        if let Some(import) = state.imports.iter_mut().find(same) {
            import.references += 1;
            return Ok(import.address);
        }
        let address = state.machine.memory().import(device, ticket).map_err(|error| {
            Status::InvalidHandle.because(format_args!("cannot open the IPC handle: {error}"))
        })?;
        state.imports.push(Import { ticket, device, address, references: 1 });
        Ok(address)
    }

    /// Waits for nothing, since the driver does not promise to.
    pub(crate) fn close_import(&mut self, address: u64) -> Outcome<()> {
        let device = self.current_device()?;
        self.forbid_during_capture("closing an IPC handle")?;
        let state = self.state();
        let same = |import: &Import| (import.address, import.device) == (address, device);
        let index = state.imports.iter().position(same).ok_or_else(|| {
            Status::InvalidValue
                .because(format_args!("this context has opened no IPC handle at {address:#x}"))
        })?;
        state.imports[index].references -= 1;
        if state.imports[index].references == 0 {
            state.imports.swap_remove(index);
            state.machine.memory().free(address);
        }
        Ok(())
    }
}
