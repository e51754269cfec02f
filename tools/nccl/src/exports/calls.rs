//! Collectives, sends and receives, and the operators that they take.

use std::ffi::c_int;
use std::ptr;

use ringsmith::cudarc::driver::sys::CUstream;
use ringsmith_runtime::internal::Stream;

use super::{In, Out, enter};
use crate::abi::{CollectiveConfig, Handle, SCALAR_ON_DEVICE, SCALAR_ON_HOST, Status};
use crate::call::{Arguments, Call, Function};
use crate::failure::Failure;
use crate::reduction::{Element, Scalar};
use crate::{config, group, handles};

/// # Safety
///
/// The stream and the buffers must be as NCCL needs them, and `config` null or a collective's.
unsafe fn submit(
    name: &str,
    what: (Function, Arguments),
    (comm, stream): (Handle, CUstream),
    config: *const CollectiveConfig,
) -> Status {
    enter(name, || {
        group::submit(|work| {
            // SAFETY: the caller vouches for the configuration, and keeps the stream until the call is on it.
            let (event, stream) =
                unsafe { (config::launch_event(config)?, Stream::from_raw(stream)) };
            work.calls.push(Call::new(handles::find(comm)?, what, stream, event)?);
            Ok(())
        })
    })
}

/// Each takes its buffers, a count and a type, its numbers, a communicator and a stream. The second name is
/// that of the form which also takes a configuration.
macro_rules! calls {
    ($($function:ident: $name:ident $parameters:tt $(/ $configured:ident)?;)+) => {$(
        calls!(@export $function, $name, $parameters, {}, ptr::null());
        $(calls!(@export $function, $configured, $parameters, { config: *const CollectiveConfig }, config);)?
    )+};
    (@export $function:ident, $name:ident, ($($buffer:ident),+; $($number:ident),*), { $($last:tt)* }, $config:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($buffer: u64,)+ count: usize, data_type: c_int, $($number: c_int,)* comm: Handle,
            stream: CUstream, $($last)*
        ) -> Status {
            #[allow(clippy::needless_update, reason = "only a reduction to a root has them all")]
            let arguments = Arguments { $($buffer,)+ count, data_type, $($number,)* ..Arguments::default() };
            // SAFETY: that is this function's own contract.
            unsafe { submit(stringify!($name), (Function::$function, arguments), (comm, stream), $config) }
        }
    };
}

calls! {
    AllReduce: ncclAllReduce(input, output; op) / ncclAllReduceConfig;
    AllGather: ncclAllGather(input, output;) / ncclAllGatherConfig;
    ReduceScatter: ncclReduceScatter(input, output; op) / ncclReduceScatterConfig;
    AllToAll: ncclAlltoAll(input, output;) / ncclAlltoAllConfig;
    Broadcast: ncclBroadcast(input, output; rank) / ncclBroadcastConfig;
    Reduce: ncclReduce(input, output; op, rank) / ncclReduceConfig;
    Gather: ncclGather(input, output; rank) / ncclGatherConfig;
    Scatter: ncclScatter(input, output; rank) / ncclScatterConfig;
    Send: ncclSend(input; rank);
    Receive: ncclRecv(output; rank);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclBcast(
    buffer: u64,
    count: usize,
    data_type: c_int,
    rank: c_int,
    comm: Handle,
    stream: CUstream,
) -> Status {
    let arguments = Arguments { input: buffer, output: buffer, count, data_type, op: 0, rank };
    // SAFETY: that is this function's own contract.
    unsafe { submit("ncclBcast", (Function::Broadcast, arguments), (comm, stream), ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclRedOpCreatePreMulSum(
    op: Out<c_int>,
    scalar: In<u8>,
    data_type: c_int,
    residence: c_int,
    comm: Handle,
) -> Status {
    enter("ncclRedOpCreatePreMulSum", || {
        let (comm, element) = (handles::find(comm)?, Element::new(data_type)?);
        let (size, mut bytes) = (element.data_type.size(), [0; 8]);
        let scalar = match residence {
            _ if scalar.0.is_null() => return Err(Failure::argument("the scalar is null")),
            SCALAR_ON_DEVICE => Scalar::OnDevice(scalar.0.addr() as u64),
            SCALAR_ON_HOST => {
                // SAFETY: such a scalar is one element in the host's memory.
                bytes[..size].copy_from_slice(&unsafe { scalar.read(size) }.unwrap_or_default());
                Scalar::Value(bytes)
            }
            other => return Err(Failure::argument(format!("there is no residence {other}"))),
        };
        op.set(0)?;
        op.set(comm.running()?.operators.create(element, scalar))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclRedOpDestroy(op: c_int, comm: Handle) -> Status {
    enter("ncclRedOpDestroy", || handles::find(comm)?.state().operators.destroy(op))
}
