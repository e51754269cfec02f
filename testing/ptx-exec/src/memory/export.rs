//! How an allocation gets from one process to another.
//!
//! Its bytes move to a file that exists only in memory and has no path, so it goes when the last
//! process that holds it does, however that process ends. An importer opens it through `/proc`.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::{io, process};

use rustix::fs::{MemfdFlags, memfd_create};

use super::mapping::Mapping;

const FILE_NAME: &str = "ptx-exec";

/// What a `CUipcMemHandle` holds. All of it comes from the caller, so none of it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Ticket([[u8; 8]; 8]);

struct Fields {
    process: u64,
    descriptor: u64,
    /// Tells the file from a later one that has the same descriptor.
    inode: u64,
    size: u64,
}

impl Ticket {
    const MAGIC: u64 = u64::from_le_bytes(*b"ptx-exec");

    fn new(Fields { process, descriptor, inode, size }: Fields) -> Self {
        Self([Self::MAGIC, process, descriptor, inode, size, 0, 0, 0].map(u64::to_le_bytes))
    }

    fn fields(self) -> Option<Fields> {
        match self.0.map(u64::from_le_bytes) {
            [Self::MAGIC, process, descriptor, inode, size, 0, 0, 0] => {
                Some(Fields { process, descriptor, inode, size })
            }
            _ => None,
        }
    }

    pub(crate) fn is_from_this_process(self) -> bool {
        self.fields().is_some_and(|fields| fields.process == u64::from(process::id()))
    }

    /// The exporter's bytes, and how many there are.
    pub(super) fn redeem(self) -> io::Result<(Mapping, u64)> {
        let Fields { process, descriptor, inode, size } =
            self.fields().ok_or_else(|| io::Error::other("cuIpcGetMemHandle did not make it"))?;
        let freed = || io::Error::other("its memory has been freed");
        let path = format!("/proc/{process}/fd/{descriptor}");
        // The descriptor may have been reused for something that even opening would disturb.
        if fs::read_link(&path)?.as_os_str() != &*format!("/memfd:{FILE_NAME} (deleted)") {
            return Err(freed());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let found = file.metadata()?;
        if (found.ino(), found.len()) != (inode, size) {
            return Err(freed());
        }
        Ok((Mapping::of_file(file.as_fd(), size as usize)?, size))
    }
}

/// An allocation's link to other processes.
pub(super) struct Export {
    pub ticket: Ticket,
    /// The ticket is good for as long as this is open.
    _file: File,
}

impl Export {
    /// The mapping is zeroed.
    pub(super) fn new(size: u64) -> io::Result<(Self, Mapping)> {
        let file = File::from(memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
        file.set_len(size)?;
        let mapping = Mapping::of_file(file.as_fd(), size as usize)?;
        let ticket = Ticket::new(Fields {
            process: process::id().into(),
            descriptor: file.as_raw_fd() as u64,
            inode: file.metadata()?.ino(),
            size,
        });
        Ok((Self { ticket, _file: file }, mapping))
    }
}
