//! The exported functions. A function that is not here is not modelled, and looking it up fails.
//!
//! Each has the signature and the contract that the CUDA driver API gives it. For the `unsafe` ones
//! that means a pointer is null or valid for what the call reads or writes through it.

#![allow(non_snake_case, reason = "the names are the driver's")]

mod calls;
mod device;
mod ipc;
mod memory;
mod module;
mod stream;
mod virtual_memory;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use crate::config::Config;
use crate::driver::{Call, Context, Driver, Handle, Outcome, Status};
use calls::count;

static DRIVER: OnceLock<Outcome<Driver>> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Handle<Context>> = const { Cell::new(Handle::NULL) };
}

/// Keeps a panic, which is a bug in the executor, from unwinding into the caller.
fn contain(body: impl FnOnce() -> Outcome<()>) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Status::Unknown));
    outcome.err().unwrap_or(Status::Success)
}

fn enter(body: impl FnOnce(&mut Call<'_>) -> Outcome<()>) -> Status {
    contain(|| match DRIVER.get() {
        Some(Ok(driver)) => body(&mut driver.call(CURRENT.get())?),
        _ => Err(Status::NotInitialized),
    })
}

/// A pointer through which a call returns a value. Only the C caller can make one.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(self, value: T) -> Outcome<()> {
        if self.0.is_null() {
            return Err(Status::InvalidValue);
        }
        // SAFETY: the driver's contract makes a non-null result pointer valid for writing.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// For a result that the caller may decline with a null pointer.
    fn offer(self, value: T) {
        self.set(value).ok();
    }
}

/// A NUL-terminated string. Only the C caller can make one.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Outcome<&CStr> {
        if self.0.is_null() {
            return Err(Status::InvalidValue);
        }
        // SAFETY: the driver's contract makes it a terminated string that outlasts the call.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// Writes as much of `text` as fits, with a NUL, and returns the length without the NUL.
///
/// # Safety
/// `buffer` is null, or valid for writing `capacity` bytes.
unsafe fn write_text(buffer: *mut c_char, capacity: usize, text: &str) -> Outcome<usize> {
    if buffer.is_null() || capacity == 0 {
        return Err(Status::InvalidValue);
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: `length + 1` bytes fit the buffer.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    Ok(length)
}

/// Refuses flags other than the `known` ones.
fn check_flags(flags: impl Into<u64>, known: u32) -> Outcome<()> {
    match flags.into() & !u64::from(known) {
        0 => Ok(()),
        unknown => Err(Status::NotSupported.because(format_args!("flags {unknown:#x}"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    count("cuInit");
    contain(|| {
        check_flags(flags, 0)?;
        let driver = DRIVER.get_or_init(|| match Config::from_environment() {
            Ok(config) if config.devices == 0 => Err(Status::NoDevice),
            Ok(config) => Ok(Driver::new(config)),
            Err(reason) => Err(Status::InvalidValue.because(reason)),
        });
        driver.as_ref().map(drop).map_err(|&status| status)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Status {
    count("cuDriverGetVersion");
    contain(|| version.set(12080))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
    count("cuGetErrorName");
    contain(|| name.set(Status::explain(code).ok_or(Status::InvalidValue)?.0.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, description: Out<*const c_char>) -> Status {
    count("cuGetErrorString");
    contain(|| description.set(Status::explain(code).ok_or(Status::InvalidValue)?.1.as_ptr()))
}
