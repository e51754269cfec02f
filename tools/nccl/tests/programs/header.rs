//! Holds the library's constants, layouts and names against NVIDIA's own.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use nccl::abi::{self, CollectiveConfig, Config, Handle, Header, Id, Status, Team};
use ringsmith::{DataType, Operator};

use crate::rig::{SOURCES, built, compiler, succeed};

/// NVIDIA's package, where `.ci/install` has put it.
pub(crate) fn nvidias_nccl() -> Option<PathBuf> {
    Some(built("../../tools/nccl/nvidia/nccl")).filter(|folder| folder.exists())
}

macro_rules! offsets {
    ($theirs:literal, $ours:ty: $($field:literal $($own:ident).+),+) => {
        [$((format!("offsetof({}, {})", $theirs, $field), offset_of!($ours, $($own).+) as i64)),+]
    };
}

/// C expressions, and what we take them to be.
fn facts() -> Vec<(String, i64)> {
    use {DataType::*, Operator::*};
    let data_type = |wanted| abi::DATA_TYPES.iter().position(|&it| it == wanted).unwrap() as i64;
    let operator = |wanted| abi::OPERATORS.iter().position(|it| it[0] == wanted).unwrap() as i64;
    let statuses = [
        ("Success", Status::SUCCESS),
        ("UnhandledCudaError", Status::UNHANDLED_CUDA_ERROR),
        ("SystemError", Status::SYSTEM_ERROR),
        ("InternalError", Status::INTERNAL_ERROR),
        ("InvalidArgument", Status::INVALID_ARGUMENT),
        ("InvalidUsage", Status::INVALID_USAGE),
        ("RemoteError", Status::REMOTE_ERROR),
        ("InProgress", Status::IN_PROGRESS),
        ("Timeout", Status::TIMEOUT),
    ];
    let types = "Int8 Uint8 Int32 Uint32 Int64 Uint64 Float16 Bfloat16 Float32 Float64 Float8e4m3 Float8e5m2";
    let types = types
        .split(' ')
        .zip([I8, U8, I32, U32, I64, U64, F16, Bf16, F32, F64, F8E4M3, F8E5M2].map(data_type));
    let operators =
        "Sum Prod Min Max Avg".split(' ').zip([Sum, Prod, Min, Max, WrappingAvg].map(operator));
    let enums = statuses
        .map(|(name, Status(value))| (name, value.into()))
        .into_iter()
        .chain(types)
        .chain(operators);
    let others = [
        ("NCCL_VERSION(2, 30, 7)", abi::VERSION.into()),
        ("NCCL_API_MAGIC", abi::MAGIC.into()),
        ("NCCL_CONFIG_UNDEF_INT", abi::UNSET.into()),
        ("NCCL_SPLIT_NOCOLOR", abi::NO_COLOR.into()),
        ("NCCL_SHRINK_ABORT", abi::SHRINK_ABORT.into()),
        ("NCCL_WIN_COLL_SYMMETRIC", abi::WINDOW_IS_SYMMETRIC.into()),
        ("ncclScalarDevice", abi::SCALAR_ON_DEVICE.into()),
        ("ncclScalarHostImmediate", abi::SCALAR_ON_HOST.into()),
        ("ncclNumTypes", abi::DATA_TYPES.len() as i64),
        ("ncclNumOps", abi::OPERATORS.len() as i64),
        ("sizeof(ncclResult_t)", size_of::<Status>() as i64),
        ("sizeof(ncclDataType_t)", 4),
        ("sizeof(ncclRedOp_t)", 4),
        ("sizeof(ncclScalarResidence_t)", 4),
        ("sizeof(ncclComm_t)", size_of::<Handle>() as i64),
        ("sizeof(ncclUniqueId)", size_of::<Id>() as i64),
        ("_Alignof(ncclUniqueId)", align_of::<Id>() as i64),
        ("offsetof(ncclCollConfig_t, ext)", size_of::<Header>() as i64),
        ("sizeof(struct ncclTeam)", size_of::<Team>() as i64),
    ];
    let enums = enums.map(|(name, value)| (format!("nccl{name}"), value));
    (enums.chain(others.map(|(name, value)| (name.to_owned(), value))))
        .chain(offsets!("ncclConfig_t", Config: "size" header.size, "magic" header.magic,
            "version" header.version, "blocking" blocking, "cgaClusterSize" cga_cluster_size,
            "minCTAs" min_ctas, "maxCTAs" max_ctas, "netName" net_name, "splitShare" split_share,
            "trafficClass" traffic_class, "commName" comm_name))
        .chain(
            offsets!("ncclCollConfig_t", CollectiveConfig: "size" header.size, "magic" header.magic,
            "version" header.version, "launchCompletionEvent" launch_completion_event),
        )
        .chain(offsets!("struct ncclTeam", Team: "nRanks" ranks, "rank" rank, "stride" stride))
        .collect()
}

fn compiles(nccl: &Path, facts: &[(String, i64)]) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let toolkit =
        "typedef struct CUstream_st *cudaStream_t; typedef struct CUevent_st *cudaEvent_t;";
    fs::write(folder.path().join("cuda_runtime.h"), toolkit).unwrap();
    fs::write(folder.path().join("cuda_fp16.h"), "").unwrap();
    // The header that has it is for CUDA C++.
    let device_api = fs::read_to_string(nccl.join("include/nccl_device/core.h")).unwrap();
    let team = device_api.split_once("struct ncclTeam {").unwrap().1.split_once('}').unwrap().0;
    let mut source = format!(
        "#include <stddef.h>\n#include <nccl.h>\n#include <cases/api.h>\nstruct ncclTeam {{{team}}};\n"
    );
    for (expression, value) in facts {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    let file = folder.path().join("facts.c");
    fs::write(&file, source).unwrap();
    let mut compiler = compiler();
    for include in [folder.path(), &nccl.join("include"), SOURCES.as_ref()] {
        compiler.arg("-I").arg(include);
    }
    let output = compiler.arg("-fsyntax-only").arg(file).output().unwrap();
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
}

pub(crate) fn agrees(nccl: &Path) {
    let mut facts = facts();
    compiles(nccl, &facts).unwrap_or_else(|complaints| panic!("{complaints}"));
    facts[3].1 += 1;
    assert!(compiles(nccl, &facts).unwrap_err().contains("ncclInternalError"));
}

/// What PyTorch 2.11 to 2.16 and nccl-tests import, and vLLM looks up.
const IMPORTS: &str = "AllGather AllGatherConfig AllReduce AllReduceConfig AlltoAll AlltoAllConfig Bcast \
    Broadcast BroadcastConfig CommAbort CommCount CommCuDevice CommDeregister CommDestroy CommFinalize \
    CommGetAsyncError CommGetUniqueId CommGrow CommInitAll CommInitRank CommInitRankConfig \
    CommInitRankScalable CommMemStats CommQueryProperties CommRegister CommResume CommRevoke CommShrink \
    CommSplit CommSuspend CommUserRank CommWindowDeregister CommWindowRegister DevCommCreate DevCommDestroy \
    Gather GatherConfig GetErrorString GetLastError GetLsaMultimemDevicePointer GetMultimemDeviceLeInfo \
    GetPeerDeviceLeInfo GetPeerDevicePointer GetUniqueId GetVersion GroupEnd GroupSimulateEnd GroupStart \
    MemAlloc MemFree PutSignal Recv RedOpCreatePreMulSum RedOpDestroy Reduce ReduceConfig ReduceScatter \
    ReduceScatterConfig Scatter Send SetEncryption Signal TeamLsa WaitSignal WinGetUserPtr";

pub(crate) fn has_the_soname_and_the_symbols() {
    let mut readelf = Command::new("readelf");
    let said =
        succeed(readelf.args(["--wide", "--dynamic", "--dyn-syms"]).arg(built("libnccl.so")));
    assert!(said.contains("soname: [libnccl.so.2]"), "{said}");
    let is_exported = |name: &&str| {
        said.lines().any(|line| line.ends_with(&format!(" nccl{name}")) && !line.contains(" UND "))
    };
    assert_eq!(Vec::from_iter(IMPORTS.split(' ').filter(|name| !is_exported(name))), [""; 0]);
}
