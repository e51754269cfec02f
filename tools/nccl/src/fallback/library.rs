//! Loads the fallback, and calls its functions.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::rebind;
use crate::abi::{Handle, Status};
use crate::environment::{FALLBACK, variable};
use crate::failure::{Failure, Outcome};

/// Calls one of the fallback's functions, with arguments of the types given. Its outcome is `Ok` for
/// `ncclInProgress` too. The caller vouches for the signature, and for what any pointer leads to.
macro_rules! nccl {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let name = stringify!($name);
        match *ADDRESS.get_or_init(|| $library.address_of(name)) {
            Some(address) => {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                Ok(std::mem::transmute::<usize, Function>(address)($($argument),*))
            }
            None => Err($crate::failure::Failure::usage(format!("the fallback has no {name}"))),
        }
    }};
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        nccl!($library, $name($($argument => $type),*) -> $crate::abi::Status)
            .and_then(|status| $library.check(status))
    };
}

pub(crate) use nccl;

/// It is never unloaded.
pub(crate) struct Library(NonNull<c_void>);

// SAFETY: any thread may look symbols up by the handle.
unsafe impl Send for Library {}
// SAFETY: likewise, and several at once.
unsafe impl Sync for Library {}

impl Library {
    /// `None` unless the variable is set.
    pub(crate) fn get() -> Outcome<Option<&'static Self>> {
        static LOADED: OnceLock<Outcome<Option<Library>>> = OnceLock::new();
        let load = |path: String| {
            Self::load(&path)
                .map_err(|why| Failure::new(Status::SYSTEM_ERROR, format!("{FALLBACK}: {why}")))
        };
        let loaded = LOADED.get_or_init(|| variable(FALLBACK).map(load).transpose());
        loaded.as_ref().map(Option::as_ref).map_err(Failure::clone)
    }

    fn load(path: &str) -> Result<Self, String> {
        let name = CString::new(path).map_err(|error| error.to_string())?;
        // SAFETY: the user has named it as an NCCL, whose initialisers are sound.
        let handle = NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
        // SAFETY: a failure leaves a message for this thread.
        let this = handle.map(Self).ok_or_else(|| unsafe { text(libc::dlerror()) })?;
        if this.address_of("ringsmith_nccl_version").is_some() {
            return Err(format!("{path} is Ringsmith's library: give the whole path of NVIDIA's"));
        }
        this.address_of("ncclCommInitRank").ok_or_else(|| format!("{path} is not NCCL"))?;
        // SAFETY: the handle is open, and nothing of ours has called the library yet.
        unsafe { rebind::to_itself(this.0) }
            .map_err(|error| format!("cannot rebind {path}: {error}"))?;
        tracing::info!(path, "loaded the fallback");
        Ok(this)
    }

    pub(crate) fn address_of(&self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name is terminated.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
            .map(|address| address.as_ptr().expose_provenance())
    }

    /// Gives a failure the fallback's own message.
    pub(crate) fn check(&self, status: Status) -> Outcome<Status> {
        if matches!(status, Status::SUCCESS | Status::IN_PROGRESS) {
            return Ok(status);
        }
        // SAFETY: that is its signature. It ignores the communicator, and gives a terminated text.
        let said = unsafe {
            nccl!(self, ncclGetLastError(Handle::NULL => Handle) -> *const c_char)
                .map(|it| text(it))
        };
        Err(Failure::new(status, format!("NCCL has failed: {}", said.unwrap_or_default())))
    }

    pub(crate) fn start_group(&self) -> Outcome {
        // SAFETY: it takes nothing.
        unsafe { nccl!(self, ncclGroupStart()) }.map(drop)
    }

    pub(crate) fn end_group(&self) -> Outcome<Status> {
        // SAFETY: it takes nothing, and whoever added to the group has vouched for that.
        unsafe { nccl!(self, ncclGroupEnd()) }
    }
}

/// # Safety
///
/// `given` must be null, or terminated.
unsafe fn text(given: *const c_char) -> String {
    // SAFETY: the caller vouches for one that is not null.
    let text = (!given.is_null()).then(|| unsafe { CStr::from_ptr(given) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}
