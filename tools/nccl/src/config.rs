//! Reads NCCL's versioned structs, which a caller's release may have shorter or longer than ours.

use std::ffi::{CStr, CString, c_char, c_uint};
use std::mem::offset_of;
use std::ptr;

use crate::abi::{self, CollectiveConfig, Header, MAGIC, UNSET};
use crate::environment::forced_blocking;
use crate::failure::{Failure, Outcome};

/// Far more than any release has. A larger size is not one that an initializer wrote.
const MOST_BYTES: usize = 4096;

/// A copy of a caller's struct, which outlasts the call.
struct Versioned {
    header: Header,
    words: Vec<u64>,
}

impl Versioned {
    /// # Safety
    ///
    /// `given` must be null, or have a header and as many bytes as that says.
    unsafe fn read(given: *const Header, initializer: &str) -> Outcome<Option<Self>> {
        // SAFETY: the caller vouches for the header.
        let Some(&header) = (unsafe { given.as_ref() }) else { return Ok(None) };
        if header.magic != MAGIC || !(size_of::<Header>()..=MOST_BYTES).contains(&header.size) {
            return Err(Failure::argument(format!("the configuration is not from {initializer}")));
        }
        let mut words = vec![0_u64; header.size.div_ceil(8)];
        // SAFETY: both have that many bytes.
        unsafe {
            ptr::copy_nonoverlapping(given.cast::<u8>(), words.as_mut_ptr().cast(), header.size)
        };
        Ok(Some(Self { header, words }))
    }

    /// The field at `offset`, if the caller's release has it.
    fn field<T: bytemuck::Pod>(&self, offset: usize, since: c_uint) -> Option<T> {
        let bytes = &bytemuck::cast_slice::<u64, u8>(&self.words)[..self.header.size];
        let bytes = bytes.get(offset..offset + size_of::<T>())?;
        (self.header.version >= since).then(|| bytemuck::pod_read_unaligned(bytes))
    }
}

/// A communicator's. Ringsmith goes only by `blocking`, and the fallback gets all of it.
#[derive(Default)]
pub(crate) struct Config {
    copy: Option<Versioned>,
    /// What the copy's names point to.
    _names: Vec<CString>,
}

impl Config {
    /// # Safety
    ///
    /// `given` must be null, or a configuration whose names are null or terminated.
    pub(crate) unsafe fn read(given: *const abi::Config) -> Outcome<Self> {
        // SAFETY: a configuration starts with a header.
        let copy = unsafe { Versioned::read(given.cast(), "NCCL_CONFIG_INITIALIZER") }?;
        let Some(mut copy) = copy else { return Ok(Self::default()) };
        let mut names = Vec::new();
        for (offset, since) in [
            (offset_of!(abi::Config, net_name), 21_700),
            (offset_of!(abi::Config, comm_name), 22_700),
        ] {
            let Some(address) = copy.field(offset, since).filter(|&it: &usize| it != 0) else {
                continue;
            };
            // SAFETY: the caller vouches for its names.
            let name = unsafe { CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(address)) }
                .to_owned();
            copy.words[offset / 8] = name.as_ptr().expose_provenance() as u64;
            names.push(name);
        }
        let this = Self { copy: Some(copy), _names: names };
        match this.blocking() {
            0 | 1 | UNSET => Ok(this),
            other => Err(Failure::argument(format!("`blocking` is 0 or 1, not {other}"))),
        }
    }

    fn blocking(&self) -> i32 {
        let field = |copy: &Versioned| copy.field(offset_of!(abi::Config, blocking), 21_400);
        self.copy.as_ref().and_then(field).unwrap_or(UNSET)
    }

    /// `inherited` counts if there is no configuration.
    pub(crate) fn is_blocking(&self, inherited: bool) -> bool {
        forced_blocking().unwrap_or(if self.copy.is_some() {
            self.blocking() != 0
        } else {
            inherited
        })
    }

    pub(crate) fn as_ptr(&self) -> *const abi::Config {
        self.copy.as_ref().map_or(ptr::null(), |copy| copy.words.as_ptr().cast())
    }
}

/// The handle of the event that a collective's configuration wants recorded. The rest of it is hints.
///
/// # Safety
///
/// `given` must be null, or such a configuration.
pub(crate) unsafe fn launch_event(given: *const CollectiveConfig) -> Outcome<Option<usize>> {
    // SAFETY: it starts with a header.
    let copy = unsafe { Versioned::read(given.cast(), "NCCL_COLLCONFIG_INITIALIZER") }?;
    let offset = offset_of!(CollectiveConfig, launch_completion_event);
    Ok(copy.and_then(|copy| copy.field(offset, 23_200)).filter(|&event| event != 0))
}
