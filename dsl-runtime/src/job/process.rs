//! The processes of this host, which are watched through one descriptor each.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ringsmith_compiler::Error;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::PidfdFlags;

use crate::fork::Generation;
use crate::trying::Trying;

/// Its number, and a random one: containers may each have a process 1.
pub(super) type ProcessId = [u32; 2];

/// All ranks and jobs of this process share them.
static WATCHED: Mutex<BTreeMap<ProcessId, Weak<Process>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub(super) struct Process {
    pub(super) id: ProcessId,
    /// Readable once the process has ended.
    descriptor: OwnedFd,
}

impl Process {
    pub(super) fn own() -> Result<Arc<Self>, Error> {
        let descriptor =
            rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
        let descriptor = descriptor.trying("watch a process, which needs Linux 5.3")?;
        Ok(Self::watch([std::process::id(), own_tag()?], descriptor))
    }

    /// It closes `descriptor` if that process is being watched already.
    pub(super) fn watch(id: ProcessId, descriptor: OwnedFd) -> Arc<Self> {
        let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        // The number of one that has ended may have gone to another.
        if let Some(known) = watched.get(&id).and_then(Weak::upgrade).filter(|it| !it.has_ended()) {
            return known;
        }
        if watched.len().is_power_of_two() {
            watched.retain(|_, process| process.strong_count() > 0);
        }
        let process = Arc::new(Self { id, descriptor });
        watched.insert(id, Arc::downgrade(&process));
        process
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    pub(super) fn has_ended(&self) -> bool {
        has_any_ended([self])
    }
}

pub(super) fn has_any_ended<'a>(processes: impl IntoIterator<Item = &'a Process>) -> bool {
    let watch = |process: &'a Process| PollFd::new(&process.descriptor, PollFlags::IN);
    let mut watched = smallvec::SmallVec::<[_; 16]>::from_iter(processes.into_iter().map(watch));
    !watched.is_empty()
        && rustix::event::poll(&mut watched, Some(&Timespec::default()))
            .is_ok_and(|ended| ended > 0)
}

/// A random number that stays the same until this process forks.
fn own_tag() -> Result<u32, Error> {
    static TAG: Mutex<Option<(Generation, u32)>> = Mutex::new(None);
    let mut known = TAG.lock().unwrap_or_else(PoisonError::into_inner);
    match *known {
        Some((generation, tag)) if !generation.is_inherited() => Ok(tag),
        _ => {
            let tag = getrandom::u32().trying("draw a random number")?;
            Ok(known.insert((Generation::current(), tag)).1)
        }
    }
}

/// Who is at the other end of a Unix socket. A process in another PID namespace has the number 0,
/// which rustix takes for an error.
pub(super) fn peer_of(socket: RawFd) -> Option<libc::ucred> {
    let [pid, uid, gid] = socket_option::<[u32; 3]>(socket, libc::SO_PEERCRED)?;
    Some(libc::ucred { pid: pid as _, uid, gid })
}

/// From Linux 6.9 on, a number for that process which is the same in all namespaces.
#[allow(unsafe_code, reason = "the kernel gives a descriptor as a number")]
pub(super) fn inode_of_peer(socket: RawFd) -> Option<u64> {
    const SO_PEERPIDFD: c_int = 77;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let process = unsafe { OwnedFd::from_raw_fd(socket_option(socket, SO_PEERPIDFD)?) };
    rustix::fs::fstat(process).ok().map(|file| file.st_ino)
}

#[allow(unsafe_code, reason = "rustix cannot read these")]
fn socket_option<T: bytemuck::Pod>(socket: RawFd, name: c_int) -> Option<T> {
    let (mut value, mut bytes) = (T::zeroed(), size_of::<T>() as _);
    // SAFETY: it is told how much room there is, and fails harmlessly for what is not a socket.
    let code = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut bytes)
    };
    (code == 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_one_descriptor_until_it_ends() {
        assert!(Arc::ptr_eq(&Process::own().unwrap(), &Process::own().unwrap()));

        let mut child = std::process::Command::new("true").spawn().unwrap();
        let open = |pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).unwrap();
        let ended = Process::watch([0, 0], open(rustix::process::Pid::from_child(&child)));
        child.wait().unwrap();
        let successor = Process::watch([0, 0], open(rustix::process::getpid()));
        assert!(ended.has_ended() && !successor.has_ended());
    }
}
