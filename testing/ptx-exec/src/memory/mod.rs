//! The global address space: device allocations, pinned host memory and other processes' memory.

mod access;
mod contents;
mod export;
mod history;
mod mapping;
mod signal;

use std::io;
use std::ops::Range;

pub(crate) use access::{Access, Action, Strength};
pub(crate) use contents::Contents;
pub(crate) use export::Ticket;
pub(crate) use history::History;
pub(crate) use signal::{Signal, Version};

use crate::finding::Kind;
use crate::order::DeviceId;
use export::Export;
use mapping::Mapping;

/// The size of the widest access. Since accesses are aligned, none spans two cells.
pub(crate) const CELL: u64 = 16;

/// The bytes of its cell that an access touches, one bit each.
#[inline]
pub(crate) fn cell_bytes(offset: u64, size: u64) -> u16 {
    (((1u32 << size) - 1) << (offset % CELL)) as u16
}

/// Splits a range at the multiples of `step`.
fn pieces(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    (range.start / step..range.end.div_ceil(step))
        .map(move |index| range.start.max(index * step)..range.end.min((index + 1) * step))
}

/// Memory that several threads can reach.
pub(crate) struct Storage {
    pub contents: Contents,
    /// Stays empty for memory that other processes share, whose accesses it would not see.
    pub history: History,
}

impl Storage {
    pub(crate) fn new(size: u64) -> Self {
        Self { contents: Contents::uninitialised(size), history: History::new(size) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// From `cuMemAlloc`, so peers can be given access.
    Device,
    /// From the stream-ordered pool, which `cuCtxEnablePeerAccess` does not open.
    Pool,
    /// A module's `.global` variable.
    Module,
    Pinned,
    /// Another process's, mapped for the owning device alone.
    Imported,
}

pub(crate) struct Allocation {
    pub start: u64,
    pub size: u64,
    pub owner: DeviceId,
    pub origin: Origin,
    pub storage: Storage,
    export: Option<Export>,
}

impl Allocation {
    pub(crate) fn export(&mut self) -> io::Result<Ticket> {
        if let Some(export) = &self.export {
            return Ok(export.ticket);
        }
        let (export, mapping) = Export::new(self.size)?;
        self.storage.contents.share(self.size, mapping);
        self.storage.history = History::new(self.size);
        Ok(self.export.insert(export).ticket)
    }
}

/// Why an address cannot be used.
pub(crate) struct BadAddress {
    pub kind: Kind,
    pub detail: String,
}

/// Each device allocation sits in the middle of a large slot that is never used again, so a stray
/// or dangling pointer cannot land in another allocation, and tells which one it came from.
#[derive(Default)]
pub(crate) struct Memory {
    slots: Vec<Option<Box<Allocation>>>,
    /// These are at their host addresses, as under unified addressing.
    pinned: Vec<Allocation>,
    /// For each device, a bit for each device whose memory it may reach.
    peers: [u32; DeviceId::LIMIT as usize],
}

impl Memory {
    pub(crate) const DEVICE_BYTES: u64 = 64 << 30;
    const FIRST_SLOT: u64 = 1 << 62;
    const SLOT_BYTES: u64 = 4 * Self::DEVICE_BYTES;
    /// The driver promises this alignment and no more.
    const ALIGNMENT: u64 = 256;

    pub(crate) fn allocate(
        &mut self,
        owner: DeviceId,
        origin: Origin,
        size: u64,
    ) -> Option<&mut Allocation> {
        if size > Self::DEVICE_BYTES {
            return None;
        }
        if origin != Origin::Pinned {
            return self.occupy_slot(owner, origin, size, Storage::new(size));
        }
        let mapping = Mapping::private(size as usize).ok()?;
        let start = mapping.address();
        let mut storage =
            Storage { contents: Contents::Pinned(mapping), history: History::new(size) };
        // The driver does not clear pinned memory either.
        storage.contents.fill(0..size, contents::FILLER);
        self.pinned.push(Allocation { start, size, owner, origin, storage, export: None });
        self.pinned.last_mut()
    }

    /// Maps another process's allocation, and returns its address here.
    pub(crate) fn import(&mut self, device: DeviceId, ticket: Ticket) -> io::Result<u64> {
        let (mapping, size) = ticket.redeem()?;
        let storage =
            Storage { contents: Contents::Interprocess(mapping), history: History::new(size) };
        let allocation = self.occupy_slot(device, Origin::Imported, size, storage);
        allocation.map(|allocation| allocation.start).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    fn occupy_slot(
        &mut self,
        owner: DeviceId,
        origin: Origin,
        size: u64,
        storage: Storage,
    ) -> Option<&mut Allocation> {
        let slot = (self.slots.len() as u64)
            .checked_mul(Self::SLOT_BYTES)?
            .checked_add(Self::FIRST_SLOT)?;
        // An import never has the address that its exporter sees, whichever slot it gets.
        let place = Self::SLOT_BYTES / if origin == Origin::Imported { 8 } else { 2 };
        let start = slot + place + Self::ALIGNMENT;
        let allocation = Allocation { start, size, owner, origin, storage, export: None };
        self.slots.push(Some(Box::new(allocation)));
        self.slots.last_mut()?.as_deref_mut()
    }

    pub(crate) fn free(&mut self, start: u64) {
        match Self::slot(start) {
            Some(slot) => drop(self.slots.get_mut(slot).map(Option::take)),
            None => self.pinned.retain(|allocation| allocation.start != start),
        }
    }

    /// Forgets all that a device's context owned or was granted.
    pub(crate) fn reset(&mut self, device: DeviceId) {
        for slot in &mut self.slots {
            slot.take_if(|allocation| allocation.owner == device);
        }
        self.pinned.retain(|allocation| allocation.owner != device);
        self.peers[device.index()] = 0;
        for reachable in &mut self.peers {
            *reachable &= !(1 << device.0);
        }
    }

    pub(crate) fn used_bytes(&self, device: DeviceId) -> u64 {
        self.slots
            .iter()
            .flatten()
            .filter(|allocation| {
                allocation.owner == device && allocation.origin != Origin::Imported
            })
            .map(|allocation| allocation.size)
            .sum()
    }

    /// Returns whether the access was allowed before.
    pub(crate) fn set_peer_access(&mut self, from: DeviceId, to: DeviceId, allowed: bool) -> bool {
        let (reachable, bit) = (&mut self.peers[from.index()], 1 << to.0);
        let before = *reachable & bit != 0;
        *reachable = if allowed { *reachable | bit } else { *reachable & !bit };
        before
    }

    #[inline]
    fn slot(address: u64) -> Option<usize> {
        address.checked_sub(Self::FIRST_SLOT).map(|offset| (offset / Self::SLOT_BYTES) as usize)
    }

    /// The allocation that holds all of these bytes, and their offset in it.
    #[inline]
    pub(crate) fn find(
        &mut self,
        address: u64,
        size: u64,
    ) -> Result<(&mut Allocation, u64), BadAddress> {
        let allocation = match Self::slot(address) {
            Some(slot) => match self.slots.get_mut(slot) {
                Some(Some(allocation)) => Some(&mut **allocation),
                Some(None) => return Err(out_of_bounds(format!("{address:#x} has been freed"))),
                None => None,
            },
            None => self
                .pinned
                .iter_mut()
                .find(|pinned| (pinned.start..pinned.start + pinned.size).contains(&address)),
        };
        let allocation =
            allocation.ok_or_else(|| out_of_bounds(format!("{address:#x} is in no allocation")))?;
        let offset = address.wrapping_sub(allocation.start);
        if offset > allocation.size || size > allocation.size - offset {
            return Err(out_of_bounds(format!(
                "{size} bytes at offset {} of an allocation of {} bytes",
                offset as i64, allocation.size
            )));
        }
        Ok((allocation, offset))
    }

    /// Like [`find`](Self::find), for a kernel running on `device`.
    #[inline]
    pub(crate) fn reach(
        &mut self,
        device: DeviceId,
        address: u64,
        size: u64,
    ) -> Result<(&mut Storage, u64), BadAddress> {
        let peers = self.peers[device.index()];
        let (allocation, offset) = self.find(address, size)?;
        let obstacle = match allocation.origin {
            _ if allocation.owner == device => None,
            Origin::Pinned => None,
            Origin::Pool => Some("in the stream-ordered pool, which peer access does not cover"),
            Origin::Imported => Some("which alone has opened its IPC handle"),
            Origin::Device | Origin::Module => {
                (peers & 1 << allocation.owner.0 == 0).then_some("and peer access is not enabled")
            }
        };
        match obstacle {
            None => Ok((&mut allocation.storage, offset)),
            Some(why) => Err(BadAddress {
                kind: Kind::NoPeerAccess,
                detail: format!("{address:#x} is on {}, {why}", allocation.owner),
            }),
        }
    }
}

#[cold]
fn out_of_bounds(detail: String) -> BadAddress {
    BadAddress { kind: Kind::OutOfBounds, detail }
}
