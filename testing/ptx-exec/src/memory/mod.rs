//! The global address space: device allocations, pinned host memory and other processes' memory.

mod access;
mod contents;
mod export;
mod history;
mod mapping;
mod reservation;
mod signal;

use std::io;
use std::ops::Range;

pub(crate) use access::{Access, Action, Strength};
pub(crate) use contents::Contents;
pub(crate) use export::{Exporter, SharedFile, Ticket};
pub(crate) use history::History;
pub(crate) use mapping::Mapping;
pub(crate) use reservation::PhysicalId;
pub(crate) use signal::{Signal, Version};

use crate::config::Card;
use crate::finding::Kind;
use crate::order::DeviceId;
use export::Export;
use reservation::{Physical, Reservation, View};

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

    fn shared(mapping: Mapping) -> Self {
        Self { contents: Contents::Interprocess(mapping), history: History::new(0) }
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
    /// The host's own, from `cuMemHostRegister`. Devices have it at another address than the host.
    Registered,
    /// Another process's, which lies on `home` and is mapped for the owning device alone.
    Imported {
        home: DeviceId,
    },
    /// From `cuMemCreate`, in any process. Each mapping says which devices have access.
    Virtual,
}

pub(crate) struct Allocation {
    /// Zero for [`Origin::Virtual`], whose addresses are those of its mappings.
    pub start: u64,
    pub size: u64,
    pub owner: DeviceId,
    pub origin: Origin,
    pub storage: Storage,
    export: Option<Export>,
    /// The process whose memory this is, if it can be used only while that one keeps it.
    exporter: Option<Exporter>,
}

impl Allocation {
    fn new(owner: DeviceId, origin: Origin, size: u64, storage: Storage) -> Self {
        Self { start: 0, size, owner, origin, storage, export: None, exporter: None }
    }

    /// The device on which the bytes lie, unless they are the host's.
    pub(crate) fn home(&self) -> Option<DeviceId> {
        match self.origin {
            Origin::Device | Origin::Pool | Origin::Module | Origin::Virtual => Some(self.owner),
            Origin::Imported { home } => Some(home),
            Origin::Pinned | Origin::Registered => None,
        }
    }

    /// `card` is that of the owner.
    pub(crate) fn export(&mut self, card: Card) -> io::Result<&Export> {
        let export = match self.export.take() {
            Some(export) => export,
            None => {
                let (export, mapping) = Export::new(self.size, card)?;
                self.storage.contents.share(self.size, mapping);
                self.storage.history = History::new(0);
                export
            }
        };
        Ok(self.export.insert(export))
    }

    /// Whether it is mapped from a process that has freed it or ended.
    #[inline]
    pub(crate) fn is_orphaned(&self) -> bool {
        self.exporter.as_ref().is_some_and(|it| it.has_let_go(&self.storage.contents, self.size))
    }

    #[inline]
    fn usable(&mut self, address: u64) -> Result<&mut Storage, BadAddress> {
        if self.is_orphaned() {
            return Err(out_of_bounds(format!(
                "{address:#x} is in an IPC mapping whose exporter has freed the memory or ended"
            )));
        }
        Ok(&mut self.storage)
    }
}

enum Slot {
    Freed,
    Allocated(Box<Allocation>),
    Reserved(Box<Reservation>),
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
    slots: Vec<Slot>,
    physical: Vec<Option<Box<Physical>>>,
    /// The slots whose allocations have an exporter.
    dependent: Vec<usize>,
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
            return self.occupy_slot(Allocation::new(owner, origin, size, Storage::new(size)));
        }
        let mapping = Mapping::private(size as usize).ok()?;
        let start = mapping.address();
        let mut storage =
            Storage { contents: Contents::Pinned(mapping), history: History::new(size) };
        // The driver does not clear pinned memory either.
        storage.contents.fill(0..size, contents::FILLER);
        self.pinned.push(Allocation { start, ..Allocation::new(owner, origin, size, storage) });
        self.pinned.last_mut()
    }

    /// Maps the host's memory, and returns the address that devices have for it.
    pub(crate) fn register(&mut self, owner: DeviceId, mapping: Mapping) -> Option<u64> {
        let size = Some(mapping.range().end - mapping.address());
        let size = size.filter(|&size| size <= Self::DEVICE_BYTES)?;
        let allocation = Allocation::new(owner, Origin::Registered, size, Storage::shared(mapping));
        Some(self.occupy_slot(allocation)?.start)
    }

    /// Maps another process's allocation for `device`, and returns its address here. With an
    /// `exporter`, it can be used only while that process keeps it.
    pub(crate) fn import(
        &mut self,
        device: DeviceId,
        home: DeviceId,
        file: SharedFile,
        exporter: Option<Exporter>,
    ) -> Option<u64> {
        self.dependent.extend(exporter.is_some().then_some(self.slots.len()));
        let (origin, storage) = (Origin::Imported { home }, Storage::shared(file.mapping));
        let allocation = Allocation::new(device, origin, file.size, storage);
        Some(self.occupy_slot(Allocation { exporter, ..allocation })?.start)
    }

    /// Notes which exporters have ended. That they have freed their memory shows without this.
    pub(crate) fn look_for_exporters(&mut self) {
        self.dependent.retain(|&slot| match self.slots.get_mut(slot) {
            Some(Slot::Allocated(import)) => import.exporter.as_mut().map(Exporter::look).is_some(),
            Some(Slot::Freed | Slot::Reserved(_)) | None => false,
        });
    }

    /// The address at which it begins.
    fn next_slot(&self) -> Option<u64> {
        (self.slots.len() as u64).checked_mul(Self::SLOT_BYTES)?.checked_add(Self::FIRST_SLOT)
    }

    fn occupy_slot(&mut self, allocation: Allocation) -> Option<&mut Allocation> {
        // An import never has the address that its exporter sees, whichever slot it gets.
        let imported = matches!(allocation.origin, Origin::Imported { .. });
        let place = Self::SLOT_BYTES / if imported { 8 } else { 2 };
        let start = self.next_slot()? + place + Self::ALIGNMENT;
        self.slots.push(Slot::Allocated(Box::new(Allocation { start, ..allocation })));
        self.find(start, 0).ok().map(|(allocation, _)| allocation)
    }

    pub(crate) fn free(&mut self, start: u64) {
        match Self::slot(start) {
            Some(slot) => self.slots.get_mut(slot).into_iter().for_each(|it| *it = Slot::Freed),
            None => self.pinned.retain(|allocation| allocation.start != start),
        }
    }

    /// Forgets all that a device's context owned or was granted. Virtual memory has no context.
    pub(crate) fn reset(&mut self, device: DeviceId) {
        for slot in &mut self.slots {
            if matches!(slot, Slot::Allocated(allocation) if allocation.owner == device) {
                *slot = Slot::Freed;
            }
        }
        self.pinned.retain(|allocation| allocation.owner != device);
        self.peers[device.index()] = 0;
        for reachable in &mut self.peers {
            *reachable &= !(1 << device.0);
        }
    }

    pub(crate) fn used_bytes(&self, device: DeviceId) -> u64 {
        let allocated = self.slots.iter().filter_map(|slot| match slot {
            Slot::Allocated(allocation) => Some(&**allocation),
            Slot::Freed | Slot::Reserved(_) => None,
        });
        allocated
            .chain(self.physical.iter().flatten().map(|physical| &physical.allocation))
            .filter(|allocation| allocation.home() == Some(device))
            // What is shared and was not exported here is another process's.
            .filter(|it| it.export.is_some() || !it.storage.contents.is_interprocess())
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
        self.locate(address, size).map(|(allocation, offset, _)| (allocation, offset))
    }

    /// Like [`find`](Self::find), with the mapping that leads there if the memory is virtual.
    #[inline]
    fn locate(
        &mut self,
        address: u64,
        size: u64,
    ) -> Result<(&mut Allocation, u64, Option<&View>), BadAddress> {
        let mut view = None;
        let allocation = match Self::slot(address) {
            Some(slot) => match self.slots.get_mut(slot) {
                Some(Slot::Allocated(allocation)) => Some(&mut **allocation),
                Some(Slot::Reserved(reservation)) => {
                    view = reservation.view_at(address);
                    let physical = view.and_then(|view| self.physical[view.physical.0].as_mut());
                    let unmapped = || out_of_bounds(format!("nothing is mapped at {address:#x}"));
                    Some(&mut physical.ok_or_else(unmapped)?.allocation)
                }
                Some(Slot::Freed) => {
                    return Err(out_of_bounds(format!("{address:#x} has been freed")));
                }
                None => None,
            },
            None => self
                .pinned
                .iter_mut()
                .find(|pinned| (pinned.start..pinned.start + pinned.size).contains(&address)),
        };
        let allocation =
            allocation.ok_or_else(|| out_of_bounds(format!("{address:#x} is in no allocation")))?;
        let offset = address.wrapping_sub(view.map_or(allocation.start, |view| view.range.start));
        if offset > allocation.size || size > allocation.size - offset {
            return Err(out_of_bounds(format!(
                "{size} bytes at offset {} of an allocation of {} bytes",
                offset as i64, allocation.size
            )));
        }
        Ok((allocation, offset, view))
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
        let (allocation, offset, view) = self.locate(address, size)?;
        let obstacle = match allocation.origin {
            Origin::Virtual => view.is_none_or(|view| !view.admits(device)).then_some(NOT_GRANTED),
            _ if allocation.owner == device => None,
            Origin::Pinned | Origin::Registered => None,
            Origin::Pool => Some("in the stream-ordered pool, which peer access does not cover"),
            Origin::Imported { .. } => Some("which alone has opened its IPC handle"),
            Origin::Device | Origin::Module => {
                (peers & 1 << allocation.owner.0 == 0).then_some("and peer access is not enabled")
            }
        };
        match obstacle {
            None => Ok((allocation.usable(address)?, offset)),
            Some(why) => Err(no_access(address, allocation.owner, why)),
        }
    }

    /// Like [`find`](Self::find), for a copy or a fill on a stream of `device`. It needs no peer
    /// access, since the driver can have the owner do the work.
    pub(crate) fn reach_by_transfer(
        &mut self,
        device: DeviceId,
        address: u64,
        size: u64,
    ) -> Result<(&mut Storage, u64), BadAddress> {
        let (allocation, offset, view) = self.locate(address, size)?;
        if view.is_some_and(|view| !view.admits(device) && !view.admits(allocation.owner)) {
            return Err(no_access(address, allocation.owner, NOT_GRANTED));
        }
        Ok((allocation.usable(address)?, offset))
    }
}

const NOT_GRANTED: &str = "in a mapping that cuMemSetAccess has not opened to this device";

#[cold]
fn no_access(address: u64, owner: DeviceId, why: &str) -> BadAddress {
    BadAddress { kind: Kind::NoPeerAccess, detail: format!("{address:#x} is on {owner}, {why}") }
}

#[cold]
fn out_of_bounds(detail: String) -> BadAddress {
    BadAddress { kind: Kind::OutOfBounds, detail }
}
