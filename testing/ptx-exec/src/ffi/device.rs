//! Devices and contexts.

use std::ffi::c_char;

use super::{CURRENT, Out, check_flags, count, enter, write_text};
use crate::driver::{Context, Handle, Status};
use crate::memory::Memory;

/// Nothing may take a run on the executor for a run on a GPU.
const DEVICE_NAME: &str = "PTX executor (not a GPU)";
const PCI_BUS_ID: u32 = 33;

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(devices: Out<i32>) -> Status {
    count("cuDeviceGetCount");
    enter(|call| devices.set(call.device_count()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
    count("cuDeviceGet");
    enter(|call| device.set(call.device(ordinal)?.0.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> Status {
    count("cuDeviceGetName");
    enter(|call| {
        call.device(device)?;
        // SAFETY: the caller's buffer holds `capacity` bytes.
        unsafe { write_text(name, capacity.try_into().unwrap_or(0), DEVICE_NAME) }.map(drop)
    })
}

fn get_uuid(uuid: Out<[u8; 16]>, device: i32) -> Status {
    enter(|call| {
        let mut bytes = *b"ptx-exec device\0";
        bytes[15] = call.card(device)?.0;
        uuid.set(bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Status {
    count("cuDeviceGetUuid_v2");
    get_uuid(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) -> Status {
    count("cuDeviceGetUuid");
    get_uuid(uuid, device)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(id: *mut c_char, capacity: i32, device: i32) -> Status {
    count("cuDeviceGetPCIBusId");
    enter(|call| {
        let text = format!("0000:{:02X}:00.0", call.device_attribute(PCI_BUS_ID, device)?);
        // SAFETY: the caller's buffer holds `capacity` bytes.
        unsafe { write_text(id, capacity.try_into().unwrap_or(0), &text) }.map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) -> Status {
    count("cuDeviceGetAttribute");
    enter(|call| value.set(call.device_attribute(attribute, device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
    count("cuDeviceTotalMem_v2");
    enter(|call| call.device(device).and_then(|_| bytes.set(Memory::DEVICE_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Status {
    count("cuDeviceCanAccessPeer");
    enter(|call| {
        let (device, peer) = (call.device(device)?, call.device(peer)?);
        can.set((device != peer && call.can_reach(device, peer)).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle<Context>>, device: i32) -> Status {
    count("cuDevicePrimaryCtxRetain");
    enter(|call| context.set(call.retain_context(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    count("cuDevicePrimaryCtxRelease_v2");
    enter(|call| call.release_context(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle<Context>>) -> Status {
    count("cuCtxGetCurrent");
    enter(|_| context.set(CURRENT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle<Context>) -> Status {
    count("cuCtxSetCurrent");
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
    count("cuCtxGetDevice");
    enter(|call| device.set(call.current_device()?.0.into()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    count("cuCtxSynchronize");
    enter(|call| call.synchronize_context())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle<Context>, flags: u32) -> Status {
    count("cuCtxEnablePeerAccess");
    enter(|call| check_flags(flags, 0).and_then(|()| call.set_peer_access(peer, true)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(peer: Handle<Context>) -> Status {
    count("cuCtxDisablePeerAccess");
    enter(|call| call.set_peer_access(peer, false))
}
