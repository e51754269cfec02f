//! How an allocation gets from one process to another.
//!
//! Its bytes move to a file that exists only in memory and has no path, so it goes when the last
//! process that holds it does, however that process ends. An importer is given a descriptor of the
//! file, or a ticket with which it opens the file through `/proc`.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{io, process};

use rustix::fs::{MemfdFlags, memfd_create};

use super::mapping::Mapping;
use super::{CELL, Contents};
use crate::config::Card;

const FILE_NAME: &str = "ptx-exec";
const MAGIC: u64 = u64::from_le_bytes(*b"ptx-exec");

/// The file ends with four words: `MAGIC`, the size, the card, and whether the exporter has let go.
const TRAILER: u64 = 32;
const FREED_WORD: u64 = 24;

fn trailer_offset(size: u64) -> u64 {
    size.next_multiple_of(CELL)
}

/// The memory behind a file that some executor has exported.
pub(crate) struct SharedFile {
    pub(super) mapping: Mapping,
    pub(super) size: u64,
    pub card: Card,
}

impl SharedFile {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        let foreign = || io::Error::other("the driver did not export it");
        let length = file.metadata()?.len();
        let offset = length.checked_sub(TRAILER).ok_or_else(foreign)?;
        let mut words = [[0; 8]; 3];
        file.read_exact_at(words.as_flattened_mut(), offset)?;
        match words.map(u64::from_le_bytes) {
            [MAGIC, size, card] if size <= offset && trailer_offset(size) == offset => {
                let mapping = Mapping::of_file(file.as_fd(), length as usize)?;
                Ok(Self { mapping, size, card: Card(card as u8) })
            }
            _ => Err(foreign()),
        }
    }
}

/// What a `CUipcMemHandle` holds. All of it comes from the caller, so none of it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Ticket([[u8; 8]; 8]);

impl Ticket {
    /// `None` unless an executor made the ticket.
    pub(crate) fn exporter(self) -> Option<Exporter> {
        match self.0.map(u64::from_le_bytes) {
            [MAGIC, process, descriptor, inode, 0, 0, 0, 0] => {
                Some(Exporter { process, descriptor, inode, gone: false })
            }
            _ => None,
        }
    }
}

/// A process's hold on a file that it has given a ticket for.
pub(crate) struct Exporter {
    process: u64,
    descriptor: u64,
    /// Tells the file from a later one that has the same descriptor.
    inode: u64,
    gone: bool,
}

impl Exporter {
    pub(crate) fn is_this_process(&self) -> bool {
        self.process == u64::from(process::id())
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.process, self.descriptor)
    }

    pub(crate) fn open(&self) -> io::Result<SharedFile> {
        let freed = || io::Error::other("its memory has been freed");
        // The descriptor may have been reused for something that even opening would disturb.
        if fs::read_link(self.path())?.as_os_str() != &*format!("/memfd:{FILE_NAME} (deleted)") {
            return Err(freed());
        }
        let file = File::options().read(true).write(true).open(self.path())?;
        if file.metadata()?.ino() != self.inode {
            return Err(freed());
        }
        SharedFile::map(&file)
    }

    /// Finds out whether the process has ended, which sets no flag. It takes a system call.
    pub(super) fn look(&mut self) {
        self.gone = self.gone || !fs::metadata(self.path()).is_ok_and(|it| it.ino() == self.inode);
    }

    /// `contents` and `size` are those of the file that this exporter's ticket opened.
    pub(super) fn has_let_go(&self, contents: &Contents, size: u64) -> bool {
        self.gone || contents.read(trailer_offset(size) + FREED_WORD, 8) != Some(0)
    }
}

/// An allocation's link to other processes.
pub(crate) struct Export {
    file: File,
    size: u64,
}

impl Export {
    /// The mapping is zeroed.
    pub(super) fn new(size: u64, card: Card) -> io::Result<(Self, Mapping)> {
        let file = File::from(memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
        let trailer = [MAGIC, size, card.0.into(), 0].map(u64::to_le_bytes);
        file.write_all_at(trailer.as_flattened(), trailer_offset(size))?;
        let mapping = Mapping::of_file(file.as_fd(), size as usize)?;
        Ok((Self { file, size }, mapping))
    }

    /// It is good until this is dropped.
    pub(crate) fn ticket(&self) -> io::Result<Ticket> {
        let (descriptor, inode) = (self.file.as_raw_fd() as u64, self.file.metadata()?.ino());
        let words = [MAGIC, process::id().into(), descriptor, inode, 0, 0, 0, 0];
        Ok(Ticket(words.map(u64::to_le_bytes)))
    }

    /// It keeps the memory alive.
    pub(crate) fn descriptor(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(OwnedFd::from)
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // If this fails, importers still come to see that the file has been closed.
        let _ = self.file.write_all_at(&[1], trailer_offset(self.size) + FREED_WORD);
    }
}
