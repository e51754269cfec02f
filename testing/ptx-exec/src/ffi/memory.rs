//! Allocation, copies and fills.

use super::{Out, check_flags, count, enter};
use crate::driver::{Blocking, Call, Context, Handle, Outcome, Status, Stream};
use crate::memory::{Mapping, Origin};

/// `PORTABLE`, `DEVICEMAP` and `WRITECOMBINED`, none of which matters under unified addressing.
const HOST_ALLOC_FLAGS: u32 = 1 | 2 | 4;
/// `PORTABLE` and `DEVICEMAP`.
const HOST_REGISTER_FLAGS: u32 = 1 | 2;

/// # Safety
/// `from` is null, or valid for reading `size` bytes.
unsafe fn to_device(
    call: &mut Call<'_>,
    to: u64,
    from: *const u8,
    size: u64,
    blocking: Blocking,
) -> Outcome<()> {
    let pinned = call.device_pointer(from as u64);
    if size == 0 || from.is_null() || pinned.is_some() {
        return call.copy(to, pinned.unwrap_or(0), size, blocking);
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
    let pinned = call.device_pointer(to as u64);
    if size == 0 || to.is_null() || pinned.is_some() {
        return call.copy(pinned.unwrap_or(0), from, size, blocking);
    }
    let bytes = call.download(from, size, blocking)?;
    // SAFETY: it is not null, so the caller vouches for `size` bytes, which is what was downloaded.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    count("cuMemGetInfo_v2");
    enter(|call| {
        let (free_bytes, total_bytes) = call.memory_info()?;
        free.set(free_bytes)?;
        total.set(total_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: u64) -> Status {
    count("cuMemAlloc_v2");
    enter(|call| address.set(call.allocate(Origin::Device, size)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    count("cuMemFree_v2");
    enter(|call| call.free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64) -> Status {
    count("cuMemGetAddressRange_v2");
    enter(|call| {
        let range = call.address_range(address)?;
        start.offer(range.0);
        size.offer(range.1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: u64, stream: Handle<Stream>) -> Status {
    count("cuMemAllocAsync");
    enter(|call| address.set(call.allocate_on_stream(size, stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle<Stream>) -> Status {
    count("cuMemFreeAsync");
    enter(|call| call.free_on_stream(address, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: u32) -> Status {
    count("cuMemHostAlloc");
    enter(|call| {
        check_flags(flags, HOST_ALLOC_FLAGS)?;
        address.set(call.allocate(Origin::Pinned, size)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) -> Status {
    count("cuMemHostGetDevicePointer_v2");
    enter(|call| {
        check_flags(flags, 0)?;
        call.current_device()?;
        let pinned = call.device_pointer(host);
        address.set(pinned.ok_or_else(|| Status::InvalidValue.because("the memory is not pinned"))?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemHostRegister_v2(host: *mut u8, size: usize, flags: u32) -> Status {
    count("cuMemHostRegister_v2");
    enter(|call| {
        if host.is_null() || size == 0 || host.addr().checked_add(size).is_none() {
            return Err(Status::InvalidValue);
        }
        if flags != HOST_REGISTER_FLAGS {
            return Err(Status::NotSupported.because("the flags must be PORTABLE and DEVICEMAP"));
        }
        // SAFETY: the caller keeps the memory mapped until the registration ends, which drops this.
        let mapping = unsafe { Mapping::borrowed(host, size) };
        let unaligned = || Status::NotSupported.because("the memory must be aligned to 16 bytes");
        call.register(mapping.ok_or_else(unaligned)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(host: u64) -> Status {
    count("cuMemHostUnregister");
    enter(|call| call.unregister(host))
}

/// Each attribute that is modelled takes four bytes.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Out<i32>, attribute: u32, address: u64) -> Status {
    count("cuPointerGetAttribute");
    enter(|call| value.set(call.pointer_attribute(attribute, address)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    count("cuMemFreeHost");
    enter(|call| call.free_pinned(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, byte: u8, size: u64) -> Status {
    count("cuMemsetD8_v2");
    enter(|call| call.fill(to, byte, size, Blocking::Yes))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, size: u64) -> Status {
    count("cuMemcpyHtoD_v2");
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_device(call, to, from, size, Blocking::Yes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: u64) -> Status {
    count("cuMemcpyDtoH_v2");
    // SAFETY: the caller's buffer holds `size` bytes.
    enter(|call| unsafe { to_host(call, to, from, size, Blocking::Yes) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, size: u64) -> Status {
    count("cuMemcpyDtoD_v2");
    enter(|call| call.copy(to, from, size, Blocking::Yes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, size: u64, stream: Handle<Stream>) -> Status {
    count("cuMemsetD8Async");
    enter(|call| call.fill(to, byte, size, Blocking::No(stream)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    size: u64,
    stream: Handle<Stream>,
) -> Status {
    count("cuMemcpyHtoDAsync_v2");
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
    count("cuMemcpyDtoHAsync_v2");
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
    count("cuMemcpyDtoDAsync_v2");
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
    count("cuMemcpyPeerAsync");
    enter(|call| {
        call.device_of(to_context)?;
        call.device_of(from_context)?;
        call.copy(to, from, size, Blocking::No(stream))
    })
}
