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
        let (allocation, _) = self.allocation_at(address)?;
        if allocation.origin != Origin::Device {
            return Err(Status::InvalidValue.because("only memory from cuMemAlloc has IPC handles"));
        }
        let owner = allocation.owner;
        let card = self.state().config.card(owner);
        let export = self.allocation_at(address)?.0.export(card);
        let ticket =
            export.and_then(|it| it.ticket()).map_err(|error| Status::MapFailed.because(error))?;
        self.run_in_background()?;
        Ok(ticket)
    }

    pub(crate) fn import_memory(&mut self, ticket: Ticket) -> Outcome<u64> {
        let device = self.current_device()?;
        self.forbid_during_capture("opening an IPC handle")?;
        let exporter = ticket.exporter().ok_or_else(|| {
            Status::InvalidHandle.because("cuIpcGetMemHandle did not make the IPC handle")
        })?;
        if exporter.is_this_process() {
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
        let file = exporter.open().map_err(|error| {
            Status::InvalidHandle.because(format_args!("cannot open the IPC handle: {error}"))
        })?;
        let home = self.home_on(file.card)?;
        if !self.can_reach(device, home) {
            return Err(Status::PeerAccessUnsupported);
        }
        let state = self.state();
        let exporter = state.config.strict_ipc.then_some(exporter);
        let address = state.machine.memory().import(device, home, file, exporter);
        let address = address.ok_or(Status::OutOfMemory)?;
        state.imports.push(Import { ticket, device, address, references: 1 });
        Ok(address)
    }

    /// The driver does not promise to wait for kernels.
    pub(crate) fn close_import(&mut self, address: u64) -> Outcome<()> {
        let device = self.current_device()?;
        self.forbid_during_capture("closing an IPC handle")?;
        self.drain_if_loads_wait([device])?;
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
