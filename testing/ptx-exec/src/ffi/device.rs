//! Devices and contexts.

use std::ffi::c_char;

use super::{CURRENT, Out, check_flags, enter, write_text};
use crate::driver::{Context, Handle, Status};
use crate::memory::Memory;

/// Nothing may take a run on the executor for a run on a GPU.
const DEVICE_NAME: &str = "PTX executor (not a GPU)";
const PCI_BUS_ID: u32 = 33;

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    enter(|call| count.set(call.device_count()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
    enter(|call| device.set(call.device(ordinal)?.0.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> Status {
    enter(|call| {
        call.device(device)?;
        // SAFETY: the caller's buffer holds `capacity` bytes.
        unsafe { write_text(name, capacity.try_into().unwrap_or(0), DEVICE_NAME) }.map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) -> Status {
    enter(|call| {
        let mut bytes = *b"ptx-exec device\0";
        bytes[15] = call.device(device)?.0;
        uuid.set(bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Status {
    cuDeviceGetUuid(uuid, device)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(id: *mut c_char, capacity: i32, device: i32) -> Status {
    enter(|call| {
        let text = format!("0000:{:02X}:00.0", call.device_attribute(PCI_BUS_ID, device)?);
        // SAFETY: the caller's buffer holds `capacity` bytes.
        unsafe { write_text(id, capacity.try_into().unwrap_or(0), &text) }.map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) -> Status {
    enter(|call| value.set(call.device_attribute(attribute, device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
    enter(|call| call.device(device).and_then(|_| bytes.set(Memory::DEVICE_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Status {
    enter(|call| can.set((call.device(device)? != call.device(peer)?).into()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle<Context>>, device: i32) -> Status {
    enter(|call| context.set(call.retain_context(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    enter(|call| call.release_context(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle<Context>>) -> Status {
    enter(|_| context.set(CURRENT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle<Context>) -> Status {
    enter(|call| {
        if context != Handle::NULL {
            call.device_of(context)?;
        }
        CURRENT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> Status {
    enter(|call| device.set(call.current_device()?.0.into()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    enter(|call| call.synchronize_context())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle<Context>, flags: u32) -> Status {
    enter(|call| check_flags(flags, 0).and_then(|()| call.set_peer_access(peer, true)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(peer: Handle<Context>) -> Status {
    enter(|call| call.set_peer_access(peer, false))
}
