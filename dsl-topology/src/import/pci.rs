//! PCI addresses and device classes.

use std::fmt;

/// A PCI function. Tools differ in the case of its digits, and in how many its domain has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BusId {
    pub(super) domain: u32,
    pub(super) bus: u8,
    pub(super) device: u8,
    pub(super) function: u8,
}

impl BusId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.trim().split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }

    /// The same for all functions of a card, which share its link.
    pub(super) fn card(self) -> Self {
        Self { function: 0, ..self }
    }
}

/// As sysfs spells it.
impl fmt::Display for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Gpu,
    Nic,
    Cpu,
    /// Switches of either kind, and whatever is unknown.
    Other,
}

impl Class {
    pub(super) fn parse(code: &str) -> Self {
        // AMD's recent GPUs call themselves accelerators.
        [("0x03", Self::Gpu), ("0x120000", Self::Gpu), ("0x02", Self::Nic), ("0x068001", Self::Cpu)]
            .into_iter()
            .find_map(|(prefix, class)| code.starts_with(prefix).then_some(class))
            .unwrap_or(Self::Other)
    }
}
