//! Zeroed, line-aligned memory that is only ever reached through raw pointers.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use ringsmith_compiler::{Error, ErrorKind};

pub(super) const CACHE_LINE: usize = 64;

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

    pub(super) fn len(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start(), self.layout) };
    }
}
