//! IPC handles for memory.

use super::{Out, count, enter};
use crate::driver::Status;
use crate::memory::Ticket;

const LAZY_ENABLE_PEER_ACCESS: u32 = 1;

#[unsafe(no_mangle)]
extern "C" fn cuIpcGetMemHandle(handle: Out<Ticket>, address: u64) -> Status {
    count("cuIpcGetMemHandle");
    enter(|call| handle.set(call.export_memory(address)?))
}

fn open(address: Out<u64>, handle: Ticket, flags: u32) -> Status {
    enter(|call| {
        if flags != LAZY_ENABLE_PEER_ACCESS {
            return Err(Status::InvalidValue.because("the flag must be LAZY_ENABLE_PEER_ACCESS"));
        }
        address.set(call.import_memory(handle)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle(address: Out<u64>, handle: Ticket, flags: u32) -> Status {
    count("cuIpcOpenMemHandle");
    open(address, handle, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle_v2(address: Out<u64>, handle: Ticket, flags: u32) -> Status {
    count("cuIpcOpenMemHandle_v2");
    open(address, handle, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcCloseMemHandle(address: u64) -> Status {
    count("cuIpcCloseMemHandle");
    enter(|call| call.close_import(address))
}
