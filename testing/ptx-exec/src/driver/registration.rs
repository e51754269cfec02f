//! The host's own memory, registered for devices to use.

use std::ops::Range;

use super::{Call, Outcome, Status};
use crate::memory::Mapping;
use crate::order::DeviceId;

pub(super) struct Registration {
    host: Range<u64>,
    /// Where devices have it.
    address: u64,
    /// The registration ends with this device's context.
    pub device: DeviceId,
}

impl Registration {
    pub(super) fn device_pointer(&self, host: u64) -> Option<u64> {
        self.host.contains(&host).then(|| self.address + (host - self.host.start))
    }
}

impl Call<'_> {
    /// Other processes may have the same pages, so this counts as sharing them.
    pub(crate) fn register(&mut self, mapping: Mapping) -> Outcome<()> {
        let (device, host) = (self.current_device()?, mapping.range());
        self.forbid_during_capture("registering memory")?;
        if self.is_pinned(host.start) {
            return Err(Status::InvalidValue.because("the driver allocated that memory"));
        }
        let overlaps = |it: &Registration| it.host.start < host.end && host.start < it.host.end;
        if self.state().registrations.iter().any(overlaps) {
            return Err(Status::AlreadyRegistered);
        }
        self.run_in_background()?;
        let state = self.state();
        let address =
            state.machine.memory().register(device, mapping).ok_or(Status::OutOfMemory)?;
        state.registrations.push(Registration { host, address, device });
        Ok(())
    }

    /// The driver does not promise to wait for kernels.
    pub(crate) fn unregister(&mut self, host: u64) -> Outcome<()> {
        self.current_device()?;
        self.forbid_during_capture("unregistering memory")?;
        let devices = self.all_devices();
        self.drain_if_loads_wait(devices)?;
        let state = self.state();
        let index = state.registrations.iter().position(|it| it.host.start == host);
        let registration = state.registrations.swap_remove(index.ok_or(Status::NotRegistered)?);
        state.machine.memory().free(registration.address);
        Ok(())
    }
}
