//! Host memory that kernels share with host threads, which may write it at any time.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rustc_hash::FxHashMap;

pub(crate) struct Pinned {
    start: NonNull<u8>,
    layout: Layout,
    /// What kernels last saw, by offset and size.
    polled: FxHashMap<(u64, u64), u128>,
}

impl Pinned {
    /// The driver does not clear pinned memory, so neither does this.
    const FILLER: u8 = 0xcd;

    pub(super) fn new(size: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size.max(1), alignment).ok()?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: these are exactly the bytes just allocated.
        unsafe { start.write_bytes(Self::FILLER, layout.size()) };
        Some(Self { start, layout, polled: FxHashMap::default() })
    }

    pub(super) fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    /// Callers have checked the access. Checking again is what makes this type safe.
    fn pointer(&self, offset: u64, size: u64) -> *mut u8 {
        assert!(
            size.is_power_of_two()
                && offset.is_multiple_of(size)
                && offset + size <= self.layout.size() as u64
        );
        self.start.as_ptr().wrapping_add(offset as usize)
    }

    pub(super) fn read(&self, offset: u64, size: u64) -> u128 {
        let pointer = self.pointer(offset, size);
        // SAFETY: the pointer is aligned and in bounds for `size` bytes, and the host program
        // uses atomics on whatever it shares with running kernels.
        unsafe {
            match size {
                1 => AtomicU8::from_ptr(pointer).load(Acquire).into(),
                2 => AtomicU16::from_ptr(pointer.cast()).load(Acquire).into(),
                4 => AtomicU32::from_ptr(pointer.cast()).load(Acquire).into(),
                8 => AtomicU64::from_ptr(pointer.cast()).load(Acquire).into(),
                _ => self.read(offset, 8) | self.read(offset + 8, 8) << 64,
            }
        }
    }

    pub(super) fn write(&mut self, offset: u64, size: u64, value: u128) {
        let pointer = self.pointer(offset, size);
        // SAFETY: as in `read`.
        unsafe {
            match size {
                1 => AtomicU8::from_ptr(pointer).store(value as u8, Release),
                2 => AtomicU16::from_ptr(pointer.cast()).store(value as u16, Release),
                4 => AtomicU32::from_ptr(pointer.cast()).store(value as u32, Release),
                8 => AtomicU64::from_ptr(pointer.cast()).store(value as u64, Release),
                _ => {
                    self.write(offset, 8, value);
                    self.write(offset + 8, 8, value >> 64);
                }
            }
        }
    }

    pub(crate) fn note_poll(&mut self, offset: u64, size: u64, value: u128) {
        self.polled.insert((offset, size), value);
    }

    pub(super) fn take_changes(&mut self) -> bool {
        let changed =
            self.polled.iter().any(|(&(offset, size), &seen)| self.read(offset, size) != seen);
        if changed {
            self.polled.clear();
        }
        changed
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
