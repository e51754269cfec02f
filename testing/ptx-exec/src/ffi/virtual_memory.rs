//! Virtual memory management.

use std::fs::File;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use super::{Out, count, enter};
use crate::driver::{Handle, Outcome, PhysicalMemory, Status};
use crate::memory::Memory;

const TYPE_PINNED: u32 = 1;
const LOCATION_DEVICE: u32 = 1;
const HANDLE_NONE: u32 = 0;
const HANDLE_FILE_DESCRIPTOR: u32 = 1;
const GRANULARITY_RECOMMENDED: u32 = 1;
const ACCESS_NONE: u32 = 0;
const ACCESS_READ_WRITE: u32 = 3;

/// `CUmemLocation`
#[repr(C)]
struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    fn ordinal(&self) -> Outcome<i32> {
        match self.kind {
            LOCATION_DEVICE => Ok(self.id),
            kind => Err(Status::NotSupported.because(format_args!("location type {kind}"))),
        }
    }
}

/// `CUmemAllocationProp`
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    flags: [u8; 8],
}

impl Properties {
    /// The device's ordinal, and whether the memory can be exported.
    fn check(&self) -> Outcome<(i32, bool)> {
        if self.kind != TYPE_PINNED || self.windows_metadata != 0 {
            return Err(Status::InvalidValue.because("the type must be PINNED, with no metadata"));
        }
        if self.flags != [0; _] {
            return Err(Status::NotSupported.because("allocation flags"));
        }
        let exportable = self.handle_types != HANDLE_NONE;
        if exportable {
            only_descriptors(self.handle_types)?;
        }
        Ok((self.location.ordinal()?, exportable))
    }
}

/// `CUmemAccessDesc`
#[repr(C)]
struct Grant {
    location: Location,
    flags: u32,
}

impl Grant {
    fn check(&self) -> Outcome<(i32, bool)> {
        match self.flags {
            ACCESS_NONE | ACCESS_READ_WRITE => {
                Ok((self.location.ordinal()?, self.flags == ACCESS_READ_WRITE))
            }
            flags => Err(Status::NotSupported.because(format_args!("access flags {flags:#x}"))),
        }
    }
}

fn only_descriptors(handle_type: u32) -> Outcome<()> {
    match handle_type {
        HANDLE_FILE_DESCRIPTOR => Ok(()),
        other => Err(Status::NotSupported.because(format_args!("handle type {other:#x}"))),
    }
}

fn no_flags(flags: u64) -> Outcome<()> {
    if flags == 0 { Ok(()) } else { Err(Status::InvalidValue.because("the flags must be zero")) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    granularity: Out<u64>,
    properties: Option<&Properties>,
    option: u32,
) -> Status {
    count("cuMemGetAllocationGranularity");
    enter(|call| {
        let properties = properties.filter(|_| option <= GRANULARITY_RECOMMENDED);
        call.device(properties.ok_or(Status::InvalidValue)?.check()?.0)?;
        granularity.set(Memory::GRANULARITY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle<PhysicalMemory>>,
    size: u64,
    properties: Option<&Properties>,
    flags: u64,
) -> Status {
    count("cuMemCreate");
    enter(|call| {
        no_flags(flags)?;
        let (ordinal, exportable) = properties.ok_or(Status::InvalidValue)?.check()?;
        handle.set(call.create_physical(ordinal, size, exportable)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle<PhysicalMemory>) -> Status {
    count("cuMemRelease");
    enter(|call| call.release_physical(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemExportToShareableHandle(
    descriptor: Option<&mut RawFd>,
    handle: Handle<PhysicalMemory>,
    handle_type: u32,
    flags: u64,
) -> Status {
    count("cuMemExportToShareableHandle");
    enter(|call| {
        no_flags(flags)?;
        only_descriptors(handle_type)?;
        let descriptor = descriptor.ok_or(Status::InvalidValue)?;
        *descriptor = call.export_physical(handle)?.into_raw_fd();
        Ok(())
    })
}

/// The descriptor comes in place of a pointer, and not through one.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemImportFromShareableHandle(
    handle: Out<Handle<PhysicalMemory>>,
    descriptor: usize,
    handle_type: u32,
) -> Status {
    count("cuMemImportFromShareableHandle");
    enter(|call| {
        only_descriptors(handle_type)?;
        let invalid = || Status::InvalidValue.because("that is not an open file descriptor");
        let descriptor = RawFd::try_from(descriptor).map_err(|_| invalid())?;
        // SAFETY: it is not negative, and the caller keeps it open during the call.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        handle.set(call.import_physical(&File::from(file.map_err(|_| invalid())?))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    start: Out<u64>,
    size: u64,
    alignment: u64,
    hint: u64,
    flags: u64,
) -> Status {
    count("cuMemAddressReserve");
    enter(|call| {
        no_flags(flags)?;
        start.set(call.reserve(size, alignment, hint)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(start: u64, size: u64) -> Status {
    count("cuMemAddressFree");
    enter(|call| call.free_reservation(start, size))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    start: u64,
    size: u64,
    offset: u64,
    handle: Handle<PhysicalMemory>,
    flags: u64,
) -> Status {
    count("cuMemMap");
    enter(|call| no_flags(flags).and_then(|()| call.map(start, size, offset, handle)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(start: u64, size: u64) -> Status {
    count("cuMemUnmap");
    enter(|call| call.unmap(start, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemSetAccess(
    start: u64,
    size: u64,
    grants: *const Grant,
    length: usize,
) -> Status {
    count("cuMemSetAccess");
    enter(|call| {
        if grants.is_null() || length == 0 {
            return Err(Status::InvalidValue);
        }
        // SAFETY: the caller's array has `length` elements.
        let grants = unsafe { std::slice::from_raw_parts(grants, length) };
        call.set_access(start, size, &grants.iter().map(Grant::check).collect::<Outcome<Vec<_>>>()?)
    })
}
