//! Virtual memory management: ranges of addresses, physical memory, and the mappings between them.

use std::ops::Range;

use super::{Allocation, Memory, Origin, SharedFile, Slot, Storage};
use crate::order::DeviceId;

/// Names physical memory for as long as a handle or a mapping refers to it.
#[derive(Clone, Copy)]
pub(crate) struct PhysicalId(pub(super) usize);

pub(super) struct Physical {
    pub allocation: Allocation,
    /// Its handle and its mappings.
    references: u32,
}

/// All of some physical memory, at an address.
pub(crate) struct View {
    pub(super) range: Range<u64>,
    pub physical: PhysicalId,
    /// A bit for each device that has been given access.
    grants: u32,
}

impl View {
    pub(crate) fn admits(&self, device: DeviceId) -> bool {
        self.grants & 1 << device.0 != 0
    }

    pub(crate) fn set_access(&mut self, device: DeviceId, allowed: bool) {
        self.grants = self.grants & !(1 << device.0) | u32::from(allowed) << device.0;
    }
}

pub(super) struct Reservation {
    range: Range<u64>,
    /// In the order of their addresses.
    views: Vec<View>,
}

impl Reservation {
    pub(super) fn view_at(&self, address: u64) -> Option<&View> {
        self.views.iter().find(|view| view.range.contains(&address))
    }

    /// The positions of the views that make up exactly this range.
    fn tiling(&self, start: u64, size: u64) -> Result<Range<usize>, Misuse> {
        let first = self.views.partition_point(|view| view.range.start < start);
        let mut end = start;
        for (index, view) in self.views.iter().enumerate().skip(first) {
            if view.range.start != end {
                break;
            }
            end = view.range.end;
            if end - start == size {
                return Ok(first..index + 1);
            }
        }
        Err("the range is not made of whole mappings")
    }
}

/// Why a call's arguments are not valid.
type Misuse = &'static str;

impl Memory {
    /// Of the sizes of physical memory, and of the addresses at which it is mapped.
    pub(crate) const GRANULARITY: u64 = 2 << 20;

    /// The caller holds the one reference.
    pub(crate) fn create_physical(&mut self, owner: DeviceId, size: u64) -> Option<PhysicalId> {
        (size <= Self::DEVICE_BYTES).then(|| {
            self.add_physical(Allocation::new(owner, Origin::Virtual, size, Storage::new(size)))
        })
    }

    /// The caller holds the one reference.
    pub(crate) fn import_physical(&mut self, owner: DeviceId, file: SharedFile) -> PhysicalId {
        let storage = Storage::shared(file.mapping);
        self.add_physical(Allocation::new(owner, Origin::Virtual, file.size, storage))
    }

    fn add_physical(&mut self, allocation: Allocation) -> PhysicalId {
        self.physical.push(Some(Box::new(Physical { allocation, references: 1 })));
        PhysicalId(self.physical.len() - 1)
    }

    fn referenced(&mut self, id: PhysicalId) -> &mut Physical {
        self.physical[id.0].as_mut().expect("whoever has the id holds a reference")
    }

    pub(crate) fn physical(&mut self, id: PhysicalId) -> &mut Allocation {
        &mut self.referenced(id).allocation
    }

    pub(crate) fn release_physical(&mut self, id: PhysicalId) {
        self.referenced(id).references -= 1;
        self.physical[id.0].take_if(|physical| physical.references == 0);
    }

    pub(crate) fn reserve(&mut self, size: u64, alignment: u64) -> Option<u64> {
        if size.max(alignment) > Self::DEVICE_BYTES {
            return None;
        }
        let start = self.next_slot()? + Self::SLOT_BYTES / 4 + alignment.max(Self::GRANULARITY);
        let reservation = Reservation { range: start..start + size, views: Vec::new() };
        self.slots.push(Slot::Reserved(Box::new(reservation)));
        Some(start)
    }

    /// The one that holds all of these addresses.
    fn reservation(&mut self, start: u64, size: u64) -> Result<&mut Reservation, Misuse> {
        match Self::slot(start).and_then(|slot| self.slots.get_mut(slot)) {
            Some(Slot::Reserved(it))
                if it.range.contains(&start) && size <= it.range.end - start =>
            {
                Ok(it)
            }
            _ => Err("the range is not within one reservation"),
        }
    }

    pub(crate) fn free_reservation(&mut self, start: u64, size: u64) -> Result<(), Misuse> {
        let reservation = self.reservation(start, size)?;
        if reservation.range != (start..start + size) {
            return Err("the range is only part of a reservation");
        }
        if !reservation.views.is_empty() {
            return Err("memory is still mapped in the range");
        }
        self.free(start);
        Ok(())
    }

    /// No device has access to the new mapping.
    pub(crate) fn map(&mut self, start: u64, physical: PhysicalId) -> Result<(), Misuse> {
        if !start.is_multiple_of(Self::GRANULARITY) {
            return Err("the address is not a multiple of the granularity");
        }
        let size = self.physical(physical).size;
        let views = &mut self.reservation(start, size)?.views;
        let index = views.partition_point(|view| view.range.end <= start);
        if views.get(index).is_some_and(|next| next.range.start < start + size) {
            return Err("memory is already mapped in the range");
        }
        views.insert(index, View { range: start..start + size, physical, grants: 0 });
        self.referenced(physical).references += 1;
        Ok(())
    }

    /// The mappings that make up exactly this range.
    pub(crate) fn views(&mut self, start: u64, size: u64) -> Result<&mut [View], Misuse> {
        let reservation = self.reservation(start, size)?;
        let positions = reservation.tiling(start, size)?;
        Ok(&mut reservation.views[positions])
    }

    pub(crate) fn unmap(&mut self, start: u64, size: u64) -> Result<(), Misuse> {
        let reservation = self.reservation(start, size)?;
        let positions = reservation.tiling(start, size)?;
        for view in Vec::from_iter(reservation.views.drain(positions)) {
            self.release_physical(view.physical);
        }
        Ok(())
    }
}
