//! Keeps a forked child out of its parent's jobs.
//!
//! The child has a copy of every value, but none of the threads, and it shares memory and sockets with
//! the parent. So as it starts, its shared mappings become private and some descriptors are closed.
//! Values that would reach the job in another way know their [`Generation`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use ringsmith_compiler::{Error, ErrorKind};
use rustix::mm::{MapFlags, ProtFlags};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// By the numbers of their guards.
static GUARDED: Mutex<Guarded> = Mutex::new(BTreeMap::new());
type Guarded = BTreeMap<u64, (Generation, Resource)>;

thread_local! {
    /// From just before a fork until just after it, so that the child finds the list whole.
    static LOCKED: RefCell<Option<MutexGuard<'static, Guarded>>> = const { RefCell::new(None) };
}

/// Tells the process that made a value from the children that have inherited it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn current() -> Self {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers do not unwind. It fails only for want of memory.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        Self(GENERATION.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<(), Error> {
        if self.is_inherited() { Err(inherited()) } else { Ok(()) }
    }
}

#[cold]
fn inherited() -> Error {
    let message = "the communicator belongs to the process from which this one was forked";
    Error::new(ErrorKind::InvalidUsage, message)
}

enum Resource {
    Mapping { address: usize, bytes: usize, file: Arc<OwnedFd>, offset: u64 },
    Descriptor(RawFd),
}

/// While it lives, children do not share a resource.
#[derive(Debug)]
pub(crate) struct Guard(u64);

impl Guard {
    /// Children get a private mapping in place of this shared one.
    ///
    /// # Safety
    ///
    /// The `bytes` at `start` must map `file` from `offset` for as long as the guard lives.
    pub(crate) unsafe fn of_mapping(
        start: *mut u8,
        bytes: usize,
        file: Arc<OwnedFd>,
        offset: u64,
    ) -> Self {
        Self::new(Resource::Mapping { address: start.expose_provenance(), bytes, file, offset })
    }

    fn new(resource: Resource) -> Self {
        let (generation, mut guarded) = (Generation::current(), lock());
        let number = guarded.last_key_value().map_or(0, |(last, _)| last + 1);
        guarded.insert(number, (generation, resource));
        Self(number)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        lock().remove(&self.0);
    }
}

/// A descriptor that children do not keep open, so that its closing shows that this process has ended.
#[derive(Debug)]
pub(crate) struct Unshared {
    /// First, so that no child closes a number that has been given out again.
    _guard: Guard,
    descriptor: OwnedFd,
}

impl Unshared {
    pub(crate) fn new(descriptor: impl Into<OwnedFd>) -> Self {
        let descriptor = descriptor.into();
        Self { _guard: Guard::new(Resource::Descriptor(descriptor.as_raw_fd())), descriptor }
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

fn lock() -> MutexGuard<'static, Guarded> {
    GUARDED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = LOCKED.try_with(|locked| locked.replace(Some(lock())));
}

extern "C" fn in_parent() {
    let _ = LOCKED.try_with(RefCell::take);
}

extern "C" fn in_child() {
    let parent = Generation(GENERATION.fetch_add(1, Relaxed));
    let Ok(Some(guarded)) = LOCKED.try_with(RefCell::take) else { return };
    let mut blank = None;
    // What is older has been dealt with in an ancestor.
    for (_, resource) in guarded.values().filter(|(generation, _)| *generation == parent) {
        match *resource {
            Resource::Mapping { address, bytes, ref file, offset } => {
                let start = std::ptr::with_exposed_provenance_mut(address);
                let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
                let access = ProtFlags::READ | ProtFlags::WRITE;
                // SAFETY: its guard vouches for the range, whose contents stay. A child that cannot
                // have them must fault, rather than write to the job.
                unsafe {
                    if rustix::mm::mmap(start, bytes, access, flags, file, offset).is_err() {
                        libc::mprotect(start, bytes, libc::PROT_NONE);
                    }
                }
            }
            // Its owner still closes the number, so that must stay in use.
            Resource::Descriptor(number) => {
                let open = || rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC);
                if let Ok(blank) = blank.get_or_insert_with(open) {
                    // SAFETY: an `Unshared` owns the number, and does not depend on what it names.
                    unsafe { libc::dup3(blank.as_raw_fd(), number, libc::O_CLOEXEC) };
                }
            }
        }
    }
}
