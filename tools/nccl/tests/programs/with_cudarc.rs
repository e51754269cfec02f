//! cudarc's `nccl` module, which finds the library as `libnccl.so`.

use cudarc::driver::CudaContext;
use cudarc::nccl::{Comm, ReduceOp, group_end, group_start};

pub(crate) fn run() {
    let streams =
        Vec::from_iter((0..2).map(|gpu| CudaContext::new(gpu).unwrap().new_stream().unwrap()));
    let comms = Comm::from_devices(streams.clone()).unwrap();
    let buffer = |comm: &Comm, length| {
        comm.stream().clone_htod(&vec![comm.rank() as f32 + 1.0; length]).unwrap()
    };
    let mut buffers =
        Vec::from_iter(comms.iter().map(|comm| [5, 5, 10, 5].map(|length| buffer(comm, length))));
    group_start().unwrap();
    for (comm, [input, sum, gathered, received]) in comms.iter().zip(&mut buffers) {
        let peer = 1 - comm.rank() as i32;
        comm.all_reduce(input, sum, &ReduceOp::Sum).unwrap();
        comm.all_gather(input, gathered).unwrap();
        comm.send(input, peer).unwrap();
        comm.recv(received, peer).unwrap();
    }
    group_end().unwrap();
    for (rank, (stream, buffers)) in streams.iter().zip(&buffers).enumerate() {
        let found = buffers.each_ref().map(|buffer| stream.clone_dtoh(buffer).unwrap());
        stream.synchronize().unwrap();
        assert_eq!(found[1], [3.0; 5]);
        assert_eq!(found[2], [[1.0; 5], [2.0; 5]].concat());
        assert_eq!(found[3], [2.0 - rank as f32; 5]);
    }
}
