//! Zeroed, line-aligned memory that is only ever reached through raw pointers.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use ringsmith_compiler::{Error, ErrorKind};

use crate::sync::CACHE_LINE;

pub(super) struct Memory {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns plain bytes, and those who use its pointer order their own accesses.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    pub(super) fn new(bytes: usize) -> Result<Self, Error> {
        let refused = || Error::new(ErrorKind::System, format!("cannot allocate {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.max(1), CACHE_LINE).map_err(|_| refused())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refused)?;
        Ok(Self { start, layout })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Makes `memory` at least `bytes` long. What it held may be lost.
    pub(super) fn reserve(memory: &mut Option<Self>, bytes: usize) -> Result<*mut u8, Error> {
        if bytes > memory.as_ref().map_or(0, |memory| memory.layout.size()) {
            *memory = None;
            *memory = Some(Self::new(bytes)?);
        }
        Ok(memory.as_ref().map_or(NonNull::dangling().as_ptr(), Self::start))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start(), self.layout) };
    }
}
