//! The constants and layouts of `nccl.h`. A test holds each against NVIDIA's own header.

#![expect(missing_docs, reason = "they are NCCL's, under its own names")]

use std::ffi::{c_char, c_int, c_uint, c_void};

use ringsmith::{DataType, Operator};

/// NCCL 2.30.7.
pub const VERSION: c_int = 23_007;
pub const MAGIC: c_uint = 0xcafe_beef;
pub const UNSET: c_int = c_int::MIN;
pub const NO_COLOR: c_int = -1;
pub const SHRINK_ABORT: c_int = 1;
pub const WINDOW_IS_SYMMETRIC: c_int = 1;
pub const SCALAR_ON_DEVICE: c_int = 0;
pub const SCALAR_ON_HOST: c_int = 1;

/// By `ncclDataType_t`.
pub const DATA_TYPES: [DataType; 12] = {
    use DataType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
};

/// By `ncclRedOp_t`: what each means for integers, and for floats.
pub const OPERATORS: [[Operator; 2]; 5] = {
    use Operator::*;
    [[Sum, Sum], [Prod, Prod], [Max, MaxNum], [Min, MinNum], [WrappingAvg, Avg]]
};

/// `ncclResult_t`. It is no enum, since a newer NCCL may answer with more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const UNHANDLED_CUDA_ERROR: Self = Self(1);
    pub const SYSTEM_ERROR: Self = Self(2);
    pub const INTERNAL_ERROR: Self = Self(3);
    pub const INVALID_ARGUMENT: Self = Self(4);
    pub const INVALID_USAGE: Self = Self(5);
    pub const REMOTE_ERROR: Self = Self(6);
    pub const IN_PROGRESS: Self = Self(7);
    pub const TIMEOUT: Self = Self(8);
}

/// `ncclComm_t`: a number if it is ours, and an address if it is the fallback's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

/// `ncclUniqueId`.
#[derive(Clone, Copy, Hash)]
#[repr(C)]
pub struct Id(pub [u8; 128]);

/// How every struct begins that later releases may extend.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
}

/// `ncclConfig_t`, up to the last field that is read here.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    pub header: Header,
    pub blocking: c_int,
    pub cga_cluster_size: c_int,
    pub min_ctas: c_int,
    pub max_ctas: c_int,
    pub net_name: *const c_char,
    pub split_share: c_int,
    pub traffic_class: c_int,
    pub comm_name: *const c_char,
}

/// `ncclCollConfig_t` of NCCL 2.32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollectiveConfig {
    pub header: Header,
    pub hints: [u64; 6],
    pub launch_completion_event: *mut c_void,
}

/// `ncclTeam_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Team {
    pub ranks: c_int,
    pub rank: c_int,
    pub stride: c_int,
}
