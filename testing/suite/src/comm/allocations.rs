//! Calls allocate nothing once they have been made before.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use ringsmith::algorithms::allreduce_ring;
use ringsmith::prelude::*;
use ringsmith::{Lowering, Options};

use super::calls::check_all_reduce;
use super::job::{ensure_holds, meet, own_pattern, total};
use crate::rig::Rig;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// The suite's global allocator, which counts each thread's allocations.
#[derive(Debug)]
pub struct CountingAllocator;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc`, and so the system, gave it with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub(super) fn steady_state(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let (input, peer) = (own_pattern(&comm, 200, 0)?, 1 - comm.rank());
    let (mut sum, mut received) = (input.try_clone()?, input.try_clone()?);
    let (context, mut shared) = (comm.stream().context(), comm.alloc_registered::<u32>(200)?);
    let options = Vec::from_iter(Lowering::ALL.iter().map(|&at| Options::new().with_lowering(at)));
    let plan = allreduce_ring::with(2).in_place(true).plan()?;
    let mut round = || -> Result<(usize, usize)> {
        let before = ALLOCATIONS.get();
        comm.all_reduce(&input, &mut sum, ReduceOp::Sum)?;
        for options in &options {
            comm.with_options(options).all_reduce_in_place(&mut shared, ReduceOp::Sum)?;
            comm.with_options(options).run_in_place(plan, &mut shared, ReduceOp::Sum)?;
        }
        comm.group(|group| group.send(&input, peer).and(group.recv(&mut received, peer)))?;
        comm.barrier()?;
        comm.synchronize()?;
        // On a GPU, other processes change what is free.
        let free = if rig.is_hardware() { 0 } else { context.mem_get_info()?.0 };
        Ok((ALLOCATIONS.get() - before, free))
    };
    let (first, free) = round()?;
    ensure!(first > 0, "allocations are not being counted");
    for _ in 0..5 {
        let found = round()?;
        ensure!(found == (0, free), "{found:?} allocations and free bytes, not 0 and {free}");
    }
    // No rank frees its buffers while another still looks.
    comm.barrier()?;
    ensure_holds(&comm, &sum, &total(2, 200, 0))
}

/// What a dropped communicator had lent to its peers is freed once they have left too.
pub(super) fn splits_give_memory_back(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let mut free = Vec::new();
    for salt in 0..4 {
        let child = comm.split(Some(0), 0)?.context("no split")?;
        check_all_reduce(&child, 50, salt)?;
        child.synchronize()?;
        free.push(comm.stream().context().mem_get_info()?.0);
        drop(child);
        comm.barrier()?;
    }
    // The first barrier connects the parent. On a GPU, other processes change what is free.
    ensure!(rig.is_hardware() || free[1] == free[3], "free bytes: {free:?}");
    Ok(comm.synchronize()?)
}

/// A long job that keeps loading plans must not keep all their memory, and one that is forgotten still runs.
pub(super) fn old_plans_are_forgotten(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let (json, packets) =
        (allreduce_ring::plan(2)?.to_json(), Options::new().with_lowering(Lowering::Packets));
    let mut free = Vec::new();
    for number in (0..90).chain([0]) {
        let plan = Plan::from_json(&json.replace("allreduce_ring", &format!("ring_{number}")))?;
        let (input, mut sum) = (own_pattern(&comm, 9, number)?, own_pattern(&comm, 9, 0)?);
        comm.with_options(&packets).run(&plan, &input, &mut sum, ReduceOp::Sum)?;
        ensure_holds(&comm, &sum, &total(2, 9, number))?;
        meet(&comm)?;
        free.push(comm.stream().context().mem_get_info()?.0 as i64);
        meet(&comm)?;
    }
    let (at_first, at_last) = (free[10] - free[25], free[75] - free[90]);
    // On a GPU, other processes change what is free.
    ensure!(
        rig.is_hardware() || at_last < at_first / 3,
        "15 plans took {at_first} bytes, and then {at_last}"
    );
    Ok(())
}
