//! Allocation, copies and fills.

use super::{Out, check_flags, enter};
use crate::driver::{Blocking, Call, Context, Handle, Outcome, Status, Stream};
use crate::memory::Origin;

/// `PORTABLE`, `DEVICEMAP` and `WRITECOMBINED`, none of which matters under unified addressing.
const HOST_ALLOC_FLAGS: u32 = 1 | 2 | 4;

/// # Safety
/// `from` is null, or valid for reading `size` bytes.
unsafe fn to_device(
    call: &mut Call<'_>,
    to: u64,
    from: *const u8,
    size: u64,
    blocking: Blocking,
) -> Outcome<()> {
    if size == 0 || from.is_null() || call.is_pinned(from as u64) {
        return call.copy(to, from as u64, size, blocking);
    }
    // SAFETY: it is not null, so the caller vouches for it.
    call.upload(to, unsafe { std::slice::from_raw_parts(from, size as usize) }, blocking)
}

/// # Safety
/// `to` is null, or valid for writing `size` bytes.
unsafe fn to_host(
    call: &mut Call<'_>,
    to: *mut u8,
    from: u64,
    size: u64,
    blocking: Blocking,
) -> Outcome<()> {
    if size == 0 || to.is_null() || call.is_pinned(to as u64) {
        return call.copy(to as u64, from, size, blocking);
    }
    let bytes = call.download(from, size, blocking)?;
    // SAFETY: it is not null, so the caller vouches for `size` bytes, which is what was downloaded.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    enter(|call| {
        let (free_bytes, total_bytes) = call.memory_info()?;
        free.set(free_bytes)?;
        total.set(total_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: u64) -> Status {
    enter(|call| address.set(call.allocate(Origin::Device, size)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    enter(|call| call.free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64) -> Status {
    enter(|call| {
        let range = call.address_range(address)?;
        start.offer(range.0);
        size.offer(range.1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: u64, stream: Handle<Stream>) -> Status {
    enter(|call| address.set(call.allocate_on_stream(size, stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle<Stream>) -> Status {
    enter(|call| call.free_on_stream(address, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: u32) -> Status {
    enter(|call| {
        check_flags(flags, HOST_ALLOC_FLAGS)?;
        address.set(call.allocate(Origin::Pinned, size)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) -> Status {
    enter(|call| {
        check_flags(flags, 0)?;
        call.current_device()?;
        if call.is_pinned(host) {
            address.set(host)
        } else {
            Err(Status::InvalidValue.because("the memory is not pinned"))
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    enter(|call| call.free_pinned(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, byte: u8, size: u64) -> Status {
    enter(|call| call.fill(to, byte, size, Blocking::Yes))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, size: u64) -> Status {
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_device(call, to, from, size, Blocking::Yes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: u64) -> Status {
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_host(call, to, from, size, Blocking::Yes) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, size: u64) -> Status {
    enter(|call| call.copy(to, from, size, Blocking::Yes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, size: u64, stream: Handle<Stream>) -> Status {
    enter(|call| call.fill(to, byte, size, Blocking::No(stream)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    size: u64,
    stream: Handle<Stream>,
) -> Status {
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_device(call, to, from, size, Blocking::No(stream)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    size: u64,
    stream: Handle<Stream>,
) -> Status {
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_host(call, to, from, size, Blocking::No(stream)) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(
    to: u64,
    from: u64,
    size: u64,
    stream: Handle<Stream>,
) -> Status {
    enter(|call| call.copy(to, from, size, Blocking::No(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle<Context>,
    from: u64,
    from_context: Handle<Context>,
    size: u64,
    stream: Handle<Stream>,
) -> Status {
    enter(|call| {
        call.device_of(to_context)?;
        call.device_of(from_context)?;
        call.copy(to, from, size, Blocking::No(stream))
    })
}
