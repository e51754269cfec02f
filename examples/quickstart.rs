//! Writes a ring allreduce, and runs it on 8 ranks on whatever this machine has.

use std::time::{Duration, Instant};

use ringsmith::cudarc::driver::CudaSlice;
use ringsmith::prelude::*;

const RANKS: usize = 8;
const COUNT: usize = 4_000_037;
const CALLS: u32 = 20;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// Each chunk travels the ring once to be summed and once more to be shared.
#[collective(AllReduce, ranks = [2, 4, 8], chunks = ranks, in_place, instances = 16)]
pub fn ring(p: &Program) {
    let n = p.ranks();
    for i in 0..n {
        let mut sum = p.input((i + 1) % n, i);
        for hop in 2..=n {
            sum = p.input((i + hop) % n, i).reduce(sum);
        }
        for hop in 1..n {
            sum = sum.copy_to(p.output((i + hop) % n, i));
        }
    }
}

fn main() -> Fallible<()> {
    let plan = ring::plan(RANKS)?;
    println!("{plan}");
    println!("proved by `cargo build`:");
    println!("  every output chunk holds every rank's contribution exactly once");
    println!("  no access is out of bounds, unwritten or racing, in any schedule");
    println!("  no block waits for ever, given FIFOs of {} chunks", plan.fifo_chunks());

    // Small whole numbers add up exactly in any order.
    let random = |_| (0..COUNT).map(|_| f32::from(fastrand::i16(..))).collect();
    let mut buffers: Vec<Vec<f32>> = (0..RANKS).map(random).collect();
    let sums: Vec<f32> =
        (0..COUNT).map(|at| buffers.iter().map(|buffer| buffer[at]).sum()).collect();

    let time = match CudaGroup::new(RANKS) {
        Ok(group) => on_gpu(group, plan, &mut buffers)?,
        Err(reason) => {
            println!("backend: host threads ({reason})");
            on_host(plan, &mut buffers)?
        }
    };
    if buffers.iter().any(|buffer| *buffer != sums) {
        return Err("the result is wrong".into());
    }
    println!("checked: all {RANKS} ranks hold the {COUNT} right sums");
    let bandwidth = (COUNT * size_of::<f32>()) as f64 / time.as_secs_f64() / 1e9;
    println!("{time:.1?} a call: {bandwidth:.2} GB/s of algorithm bandwidth");
    Ok(())
}

fn on_host(plan: &Plan, buffers: &mut [Vec<f32>]) -> Fallible<Duration> {
    let mut group = HostGroup::new(RANKS)?;
    group.run_in_place(plan, buffers, ReduceOp::Sum)?;
    let mut copies = buffers.to_vec();
    time_one_call(|| group.run_in_place(plan, &mut copies, ReduceOp::Sum))
}

fn on_gpu(mut group: CudaGroup, plan: &Plan, buffers: &mut [Vec<f32>]) -> Fallible<Duration> {
    println!("backend: CUDA on {}", group.device_names().join(", "));
    // A `Vec` is copied to its GPU and back, and a `CudaSlice` is used where it is.
    group.run_in_place(plan, buffers, ReduceOp::Sum)?;
    let copies =
        buffers.iter().zip(group.streams()).map(|(buffer, stream)| stream.clone_htod(buffer));
    let mut copies: Vec<CudaSlice<f32>> = copies.collect::<Result<_, _>>()?;
    group.run_in_place(plan, &mut copies, ReduceOp::Sum)?;
    time_one_call(|| group.run_in_place(plan, &mut copies, ReduceOp::Sum))
}

fn time_one_call(mut call: impl FnMut() -> Result<(), ringsmith::Error>) -> Fallible<Duration> {
    let started = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    Ok(started.elapsed() / CALLS)
}
