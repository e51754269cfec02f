//! The processes of this host, which are watched through one descriptor each.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ringsmith_compiler::{Error, ErrorKind};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Resource};

use crate::trying::Trying;

/// Its number, and that of its namespace: containers may each have a process 1.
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
        let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino as u32);
        match rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()) {
            Ok(descriptor) => Ok(Self::watch([std::process::id(), namespace], descriptor)),
            Err(Errno::MFILE) => Err(out_of_descriptors("watch a process")),
            Err(error) => Err(error).trying("watch a process (Linux 5.3 is needed)"),
        }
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

/// For `EMFILE` during an attempt to `what`.
pub(super) fn out_of_descriptors(what: &str) -> Error {
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let message = format!(
        "cannot {what}: this process may have only {limit} open files, so raise `ulimit -n`"
    );
    Error::new(ErrorKind::System, message)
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
