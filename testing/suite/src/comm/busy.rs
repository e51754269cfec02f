//! First calls behind a kernel that waits, where loading a module or freeing memory could wait for ever.

use anyhow::{Context, Result, ensure};
use ringsmith::cudarc::driver::CudaSlice;
use ringsmith::float8::F8E5M2;
use ringsmith::prelude::*;
use ringsmith::{Activity, Options};
use ringsmith_measure::Sample;

use super::calls::{COLLECTIVES, Trial};
use super::graphs::{allow_capture, capture};
use super::job::{ensure_holds, fifo, own_pattern, pattern, total};
use crate::compare::{download, ensure_same};
use crate::rig::Rig;

/// Runs `calls` while rank 0 has a receive waiting, on a stream of its own, for what is sent after them.
fn behind_a_receive<T>(comm: &CudaCommunicator, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let (mut other, spare) =
        (comm.split(Some(0), 0)?.context("no split")?, comm.split(Some(0), 0)?);
    other.set_stream(comm.stream().context().new_stream()?)?;
    let mut message = own_pattern(&other, 8, 0)?;
    if comm.rank() == 0 {
        other.recv(&mut message, 1)?;
    }
    drop(spare);
    let outcome = calls()?;
    comm.synchronize()?;
    ensure!(comm.rank() != 0 || other.check()? == Activity::InProgress, "nothing was waiting");
    super::job::meet(comm)?;
    match comm.rank() {
        0 => ensure_holds(&other, &message, &pattern(1, 8, 0))?,
        1 => other.send(&message, 0).and_then(|()| other.synchronize())?,
        _ => {}
    }
    Ok(outcome)
}

/// The bytes of float reductions, which show the order of every ⊕ and where it is rounded.
fn reduce_floats(comm: &CudaCommunicator) -> Result<Vec<u8>> {
    let factor = 0.3 + comm.rank() as f32;
    let results = [
        reduced(comm, ReduceOp::<f32>::Avg)?,
        reduced(comm, ReduceOp::PreMulSum(factor))?,
        reduced(comm, ReduceOp::PreMulSum(F8E5M2::from_f32(factor)))?,
    ];
    Ok(results.concat())
}

fn reduced<T: Sample>(comm: &CudaCommunicator, op: ReduceOp<T>) -> Result<Vec<u8>> {
    let values =
        pattern(comm.rank(), 1003, 0).into_iter().map(|bits| T::from_f64(f64::from(bits) / 7e5));
    let (input, mut all) = (comm.stream().clone_htod(&Vec::from_iter(values))?, Vec::new());
    for name in ["allreduce_ring", "allreduce_allpairs"] {
        let mut output: CudaSlice<T> = input.try_clone()?;
        comm.with_options(&fifo().with_algorithm(name)).all_reduce(&input, &mut output, op)?;
        all.extend(bytemuck::cast_slice::<T, u8>(&download(&output)?));
    }
    Ok(all)
}

pub(super) fn first_calls(mut comm: CudaCommunicator, _: &Rig) -> Result<()> {
    comm.limit_workspace(8 << 10)?;
    let while_busy = behind_a_receive(&comm, || {
        for (salt, collective) in COLLECTIVES.into_iter().enumerate() {
            let (root, in_place) = (usize::from(collective.is_rooted()), comm.rank() == salt % 3);
            Trial { root, in_place, ..Trial::new(collective, 701, salt) }
                .check(&comm, &Options::new())?;
        }
        drop(comm.alloc_registered::<u32>(8)?);
        drop(comm.alloc_registered::<u32>(8)?);
        reduce_floats(&comm)
    })?;
    ensure_same(&while_busy, &reduce_floats(&comm)?)
}

pub(super) fn captured_first_call(mut comm: CudaCommunicator, _: &Rig) -> Result<()> {
    allow_capture(&mut comm)?;
    let mut buffer = own_pattern(&comm, 301, 0)?;
    let graphs = behind_a_receive(&comm, || {
        capture(&[comm.stream().clone()], || comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum))
    })?;
    for salt in 0..2 {
        comm.stream().memcpy_htod(&pattern(comm.rank(), 301, salt), &mut buffer)?;
        graphs[0].launch()?;
        // This one has the plan's own kernel.
        comm.all_reduce_in_place(&mut buffer, ReduceOp::Max)?;
        ensure_holds(&comm, &buffer, &total(2, 301, salt))?;
    }
    Ok(())
}
