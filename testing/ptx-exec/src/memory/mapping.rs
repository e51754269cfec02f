//! Real memory, which host threads or other processes may write at any time.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rustix::mm::{self, MapFlags, ProtFlags};

pub(crate) struct Mapping {
    start: *mut u8,
    size: usize,
    /// Whether dropping this unmaps it.
    owned: bool,
}

/// Evaluates `$body` with `$word` as the atomic of `$size` bytes at `$offset`.
macro_rules! with_atomic {
    ($mapping:expr, $offset:expr, $size:expr, |$word:ident| $body:expr) => {
        with_atomic!($mapping, $offset, $size, $word, $body,
            1 AtomicU8, 2 AtomicU16, 4 AtomicU32, 8 AtomicU64)
    };
    ($mapping:expr, $offset:expr, $size:expr, $word:ident, $body:expr, $($bytes:literal $atomic:ty),*) => {
        match $size {
            $($bytes => {
                let pointer = $mapping.pointer($offset, $bytes);
                // SAFETY: the pointer is aligned and in bounds, and whoever else touches these
                // bytes while a kernel runs uses atomics too.
                let $word = unsafe { <$atomic>::from_ptr(pointer.cast()) };
                $body
            })*
            size => unreachable!("no atomic has {size} bytes"),
        }
    };
}

impl Mapping {
    /// The widest atomic access.
    pub(super) const WORD: u64 = 8;
    const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    pub(super) fn private(size: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), size, Self::READ_WRITE, MapFlags::PRIVATE)
        }?;
        Ok(Self { start: start.cast(), size, owned: true })
    }

    pub(super) fn of_file(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), size, Self::READ_WRITE, MapFlags::SHARED, file, 0)
        }?;
        Ok(Self { start: start.cast(), size, owned: true })
    }

    /// Memory that the host has mapped. `None` unless it is aligned for the widest access.
    ///
    /// # Safety
    /// The bytes stay valid for reading and writing until this is dropped.
    pub(crate) unsafe fn borrowed(start: *mut u8, size: usize) -> Option<Self> {
        (start.addr() as u64).is_multiple_of(super::CELL).then(|| Self {
            start,
            size,
            owned: false,
        })
    }

    pub(super) fn address(&self) -> u64 {
        self.start.expose_provenance() as u64
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.address()..self.address() + self.size as u64
    }

    /// Callers have checked the access. Checking again is what makes this type safe.
    fn pointer(&self, offset: u64, size: u64) -> *mut u8 {
        assert!(offset.is_multiple_of(size) && offset + size <= self.size as u64);
        self.start.wrapping_add(offset as usize)
    }

    pub(super) fn read(&self, offset: u64, size: u64) -> u128 {
        if size > Self::WORD {
            return self.read(offset, Self::WORD)
                | self.read(offset + Self::WORD, Self::WORD) << 64;
        }
        with_atomic!(self, offset, size, |word| word.load(Acquire).into())
    }

    pub(super) fn write(&self, offset: u64, size: u64, value: u128) {
        if size > Self::WORD {
            self.write(offset, Self::WORD, value);
            return self.write(offset + Self::WORD, Self::WORD, value >> 64);
        }
        with_atomic!(self, offset, size, |word| word.store(value as _, Release))
    }

    /// Stores `new` if the value is still `old`, and says whether it was.
    pub(super) fn replace(&self, offset: u64, size: u64, old: u128, new: u128) -> bool {
        with_atomic!(self, offset, size, |word| {
            word.compare_exchange(old as _, new as _, AcqRel, Acquire).is_ok()
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the range that was mapped, and no reference into it is kept.
            let _ = unsafe { mm::munmap(self.start.cast(), self.size) };
        }
    }
}
