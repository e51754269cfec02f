//! The host backend's hot path allocates nothing. This counts for the whole process, so it is alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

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

#[test]
fn calls_after_the_first_allocate_nothing() {
    let plan = allreduce_allpairs::plan(4).unwrap();
    let (inputs, mut outputs) = (vec![vec![1.0_f32; 100_003]; 4], vec![vec![0.0; 100_003]; 4]);
    let mut group = HostGroup::new(4).unwrap();
    let mut call = || group.run(plan, &inputs, &mut outputs, ReduceOp::PreMulSum(0.5)).unwrap();
    let at_start = ALLOCATIONS.load(Ordering::Relaxed);
    call();
    let after_first = ALLOCATIONS.load(Ordering::Relaxed);
    (0..50).for_each(|_| call());
    assert!(after_first > at_start);
    assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), after_first);
    assert_eq!(outputs[3][100_002], 2.0);
}
