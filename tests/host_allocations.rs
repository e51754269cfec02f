//! The host backend's hot path allocates nothing. This counts for the whole process, so it is alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use ringsmith::Options;
use ringsmith::algorithms::allreduce_allpairs;
use ringsmith::prelude::*;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn assert_only_the_first_allocates(mut call: impl FnMut()) {
    let at_start = ALLOCATIONS.load(Ordering::Relaxed);
    call();
    let after_first = ALLOCATIONS.load(Ordering::Relaxed);
    (0..50).for_each(|_| call());
    assert!(after_first > at_start);
    assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), after_first);
}

#[test]
fn calls_after_the_first_allocate_nothing() {
    let plan = allreduce_allpairs::plan(4).unwrap();
    let (inputs, mut outputs) = (vec![vec![1.0_f32; 100_003]; 4], vec![vec![0.0; 100_003]; 4]);
    let mut group = HostGroup::new(4).unwrap();
    assert_only_the_first_allocates(|| {
        group.run(plan, &inputs, &mut outputs, ReduceOp::PreMulSum(0.5)).unwrap()
    });
    assert_eq!(outputs[3][100_002], 2.0);

    let ranks = HostCommunicator::for_threads(4).unwrap();
    let (options, mut words) =
        (Options::new().with_algorithm("allreduce_double_tree"), [[[0.0_f32; 8]; 2]; 4]);
    assert_only_the_first_allocates(|| {
        let calls = ranks[0].group(|g| {
            for (c, (output, [shared, received])) in
                ranks.iter().zip(outputs.iter_mut().zip(&mut words))
            {
                let (g, rank) = (g.on(c), c.rank());
                g.with_options(&options).all_reduce(&inputs[rank], output, ReduceOp::Sum)?;
                match rank {
                    0 => g.broadcast_in_place(shared, 0)?,
                    _ => g.broadcast(None::<&[f32]>, shared, 0)?,
                }
                g.send(&inputs[rank][..8], (rank + 1) % 4)?;
                g.recv(received, (rank + 3) % 4)?;
                g.barrier()?;
            }
            Ok(())
        });
        calls.unwrap();
    });
    assert_eq!((outputs[3][100_002], words[2][1][7]), (4.0, 1.0));
}
