//! A call's buffers as the addresses that all backends share, and back.

use crate::call::Region;

pub(super) fn region<T>(start: *mut T, length: usize) -> Region {
    Region { address: start.expose_provenance() as u64, bytes: length * size_of::<T>() }
}

pub(super) fn pointer(region: Region) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(
        std::ptr::with_exposed_provenance_mut(region.address as usize),
        region.bytes,
    )
}
