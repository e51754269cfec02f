//! Hands collectives, sends and receives to the fallback, with the arguments that they came with.

use std::ffi::c_int;

use ringsmith::cudarc::driver::sys::CUstream;

use crate::abi::{Handle, SCALAR_ON_DEVICE, SCALAR_ON_HOST, Status};
use crate::call::{Arguments, Call, Function};
use crate::failure::Outcome;
use crate::fallback::{NcclComm, nccl};
use crate::reduction::{Reduction, Scalar};

/// Returns once they are on their streams, as one group.
pub(super) fn launch<'a>(calls: impl Iterator<Item = &'a Call> + Clone) -> Outcome {
    let calls = calls.filter_map(|call| Some((call, call.comm.nccl.as_ref()?)));
    let mut first_two = calls.clone();
    let Some((first, comm)) = first_two.next() else { return Ok(()) };
    if first_two.next().is_none() {
        return comm.wait(make(first, comm)?);
    }
    comm.library.start_group()?;
    let made = calls.clone().try_for_each(|(call, comm)| make(call, comm).map(drop));
    let status = made.and(comm.library.end_group())?;
    calls.into_iter().try_for_each(|(_, comm)| comm.wait(status))
}

fn make(call: &Call, comm: &NcclComm) -> Outcome<Status> {
    // NCCL launches the work of a communicator of one rank on whichever GPU is current.
    let _context = call.comm.enter()?;
    let (library, handle) = (comm.library, comm.handle()?);
    let (scalar, residence) = match &call.reduction {
        Reduction::BuiltIn(op, _) => return make_with(call, comm, *op),
        Reduction::PreMulSum(Scalar::Value(bytes)) => {
            (bytes.as_ptr().expose_provenance() as u64, SCALAR_ON_HOST)
        }
        Reduction::PreMulSum(Scalar::OnDevice(address)) => (*address, SCALAR_ON_DEVICE),
    };
    let mut op = 0;
    // SAFETY: that is its signature. The scalar is an element of the call's type, where `residence` says.
    unsafe {
        nccl!(library, ncclRedOpCreatePreMulSum(&mut op => *mut c_int, scalar => u64,
            call.arguments.data_type => c_int, residence => c_int, handle => Handle))
    }?;
    let made = make_with(call, comm, op);
    // SAFETY: that is its signature. An operator may go as soon as its last call has returned.
    let destroyed = unsafe { nccl!(library, ncclRedOpDestroy(op => c_int, handle => Handle)) };
    destroyed.and(made)
}

fn make_with(call: &Call, comm: &NcclComm, op: c_int) -> Outcome<Status> {
    let Arguments { input, output, count, data_type, rank, .. } = call.arguments;
    let (handle, stream) = (comm.handle()?, call.stream.raw());
    macro_rules! call {
        ($name:ident($($buffer:ident),+; $($number:ident),*)) => {
            nccl!(comm.library, $name($($buffer => u64,)+ count => usize, data_type => c_int,
                $($number => c_int,)* handle => Handle, stream => CUstream))
        };
    }
    // SAFETY: these are their signatures, and our caller has vouched for the rest as NCCL's would.
    unsafe {
        match call.function {
            Function::AllReduce => call!(ncclAllReduce(input, output; op)),
            Function::AllGather => call!(ncclAllGather(input, output;)),
            Function::ReduceScatter => call!(ncclReduceScatter(input, output; op)),
            Function::AllToAll => call!(ncclAlltoAll(input, output;)),
            Function::Broadcast => call!(ncclBroadcast(input, output; rank)),
            Function::Reduce => call!(ncclReduce(input, output; op, rank)),
            Function::Gather => call!(ncclGather(input, output; rank)),
            Function::Scatter => call!(ncclScatter(input, output; rank)),
            Function::Send => call!(ncclSend(input; rank)),
            Function::Receive => call!(ncclRecv(output; rank)),
        }
    }
}
