//! Allocation and registration. With a fallback, both are wholly its own.

use std::ffi::c_int;

use super::forwarded::{Unsettled, forward};
use super::{Out, enter};
use crate::abi::{Handle, Status, WINDOW_IS_SYMMETRIC};
use crate::failure::Failure;
use crate::fallback::Library;
use crate::step::{Step, Timing};
use crate::{group, handles, memory};

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclMemAlloc(address: Out<u64>, bytes: usize) -> Status {
    enter("ncclMemAlloc", || match Library::get()? {
        // SAFETY: it has this function's signature and contract.
        Some(library) => unsafe {
            forward!(library, ncclMemAlloc(address.0.addr() => usize, bytes => usize))
        },
        None => {
            address.set(0).and_then(|()| address.set(memory::allocate(bytes)?)).map(Status::from)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclMemFree(address: usize) -> Status {
    enter("ncclMemFree", || match Library::get()? {
        // SAFETY: it has this function's signature and contract.
        Some(library) => unsafe { forward!(library, ncclMemFree(address => usize)) },
        None => memory::free(address as u64).map(Status::from),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommRegister(
    comm: Handle,
    address: usize,
    bytes: usize,
    handle: Out<usize>,
) -> Status {
    enter("ncclCommRegister", || {
        if let Some(library) = Library::get()? {
            // SAFETY: it has this function's signature and contract.
            return unsafe {
                forward!(library, ncclCommRegister(comm => Handle, address => usize, bytes => usize, handle.0.addr() => usize))
            };
        }
        let comm = handles::find(comm)?;
        handle.set(0)?;
        if address != 0 && bytes != 0 {
            handle.set(memory::register(&comm, address, bytes)?)?;
        }
        Ok(Status::SUCCESS)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommWindowRegister(
    comm: Handle,
    address: usize,
    bytes: usize,
    window: Out<usize>,
    flags: c_int,
) -> Status {
    enter("ncclCommWindowRegister", || {
        if let Some(library) = Library::get()? {
            // SAFETY: it has this function's signature and contract.
            return unsafe {
                forward!(library, ncclCommWindowRegister(comm => Handle, address => usize, bytes => usize,
                    window.0.addr() => usize, flags => c_int))
            };
        }
        group::submit(|work| {
            let comm = handles::find(comm)?;
            window.set(0)?;
            if address == 0 || bytes == 0 {
                return Err(Failure::argument("the buffer is null or empty"));
            }
            let handle = memory::register(&comm, address, bytes)?;
            window.set(handle)?;
            work.steps.push(Step::new(comm.clone(), Timing::BeforeCalls, move || {
                memory::share_window(&comm, handle, flags & WINDOW_IS_SYMMETRIC != 0)
            }));
            Ok(())
        })
    })
}

macro_rules! deregistrations {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(comm: Handle, handle: usize) -> Status {
            enter(stringify!($name), || match Library::get()? {
                // SAFETY: it has this function's signature and contract.
                Some(library) => unsafe { forward!(library, $name(Unsettled(comm) => Unsettled, handle => usize)) },
                None => memory::deregister(&*handles::find(comm)?, handle).map(Status::from),
            })
        }
    )+};
}

deregistrations!(ncclCommDeregister, ncclCommWindowDeregister);
