//! The driver's result codes.

use std::ffi::CStr;

use crate::finding::Kind;

macro_rules! statuses {
    ($($variant:ident = $code:literal, $name:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub(crate) enum Status {
            $($variant = $code,)*
        }

        impl Status {
            /// The name and the description of a code that this library can return.
            pub(crate) fn explain(code: u32) -> Option<(&'static CStr, &'static CStr)> {
                match code {
                    $($code => Some(($name, $text)),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    Success = 0, c"CUDA_SUCCESS", c"no error";
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"an argument is not valid";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"cuInit has not succeeded";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"there is no device";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"there is no such device";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"the context is missing or not valid";
    MapFailed = 205, c"CUDA_ERROR_MAP_FAILED", c"the memory cannot be mapped";
    PeerAccessUnsupported = 217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"the devices cannot be peers";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"the PTX executor refused the module";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"a handle is not valid here";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"the resource is in the wrong state";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"there is no such symbol";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"the work has not finished";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"the PTX executor found a stray access";
    LaunchOutOfResources = 701, c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", c"a block does not fit the device";
    LaunchTimeout = 702, c"CUDA_ERROR_LAUNCH_TIMEOUT", c"the PTX executor found a hang";
    PeerAccessAlreadyEnabled = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is already enabled";
    PeerAccessNotEnabled = 705, c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"peer access is not enabled";
    AlreadyRegistered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"some of the memory is registered already";
    NotRegistered = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"the memory is not registered";
    MisalignedAddress = 716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"the PTX executor found a misaligned access";
    LaunchFailed = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"the PTX executor found a fault in device code";
    CooperativeLaunchTooLarge = 720, c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"the grid cannot be resident at once";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"the PTX executor does not model this";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"the call is not allowed during capture";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error spoiled the capture";
    CaptureMerge = 902, c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"the call would merge two captures";
    CaptureUnmatched = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture began in another stream";
    CaptureUnjoined = 904, c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"captured work was not joined";
    CaptureIsolation = 905, c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"captured work would depend on other work";
    CapturedEvent = 907, c"CUDA_ERROR_CAPTURED_EVENT", c"the event was last recorded in a capture";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"another thread began the capture";
    Unknown = 999, c"CUDA_ERROR_UNKNOWN", c"the PTX executor itself failed";
}

impl Status {
    /// Says why on standard error, since a code alone tells little.
    pub(crate) fn because(self, reason: impl std::fmt::Display) -> Self {
        super::report::say(format_args!("{self:?}: {reason}"));
        self
    }
}

impl From<Kind> for Status {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::OutOfBounds | Kind::NoPeerAccess => Self::IllegalAddress,
            Kind::Misaligned => Self::MisalignedAddress,
            Kind::Hang => Self::LaunchTimeout,
            Kind::Uninitialised | Kind::Race | Kind::DivergentBarrier | Kind::Trap => {
                Self::LaunchFailed
            }
        }
    }
}

pub(crate) type Outcome<T> = Result<T, Status>;
