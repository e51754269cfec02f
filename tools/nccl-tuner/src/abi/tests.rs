//! The exported functions, called from Rust. `tests/dlopen` has what needs a process of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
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

const ALL_REDUCE: c_int = 4;

/// For 16 ranks on two nodes.
fn tuner(rules: &str, model: &str) -> Tuner {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rules).unwrap();
    let variable = |name: &str| match name {
        "RINGSMITH_TUNER_MODEL" => Some(model.into()),
        "RINGSMITH_TUNER_CONFIG" => Some(file.path().into()),
        _ => None,
    };
    // SAFETY: there is no logger.
    let log = unsafe { Log::new(None) };
    Tuner::new(Communicator { version: 6, ranks: 16, nodes: 2 }, variable, log)
}

/// Returns the channels.
fn ask_v6(tuner: &Tuner, function: c_int, bytes: usize, cells: &mut [f32], width: usize) -> c_int {
    let (get, mut channels) = (ncclTunerPlugin_v6.v5.get_coll_info, MaybeUninit::new(0));
    let (rows, width, cells) = ((cells.len() / width) as c_int, width as c_int, cells.as_mut_ptr());
    // SAFETY: the table has these dimensions, and `channels` was initialised.
    unsafe {
        assert_eq!(
            get(Some(tuner), function, bytes, 1, cells, rows, width, 0, Some(&mut channels)),
            0
        );
        channels.assume_init()
    }
}

/// Returns the algorithm, the protocol and the channels.
fn ask_v2(tuner: &Tuner, function: c_int, bytes: usize, [collnet, nvls]: [c_int; 2]) -> [c_int; 3] {
    let mut answer = [-1, -1, 0].map(MaybeUninit::new);
    let [algorithm, protocol, channels] = answer.each_mut().map(Some);
    let get = ncclTunerPlugin_v2.get_coll_info;
    assert_eq!(
        get(Some(tuner), function, bytes, collnet, nvls, 1, algorithm, protocol, channels),
        0
    );
    // SAFETY: all three were initialised.
    answer.map(|output| unsafe { output.assume_init() })
}

#[test]
fn get_coll_info_allocates_nothing() {
    let rules = (0..1000).map(|at| format!("allreduce,{at},{},ring,ll,4,-1,-1\n", 2 * at));
    let rules = String::from_iter(rules);
    let at_start = ALLOCATIONS.get();
    let tuners = [tuner("", "0"), tuner("", "1"), tuner(&rules, "1"), tuner("nonsense", "1")];
    let (after_init, mut ruled) = (ALLOCATIONS.get(), 0);
    assert!(after_init > at_start);
    for tuner in &tuners {
        for (function, bytes) in (-1..16).flat_map(|f| (0..40).map(move |shift| (f, 1 << shift))) {
            let (mut cells, mut channels) = ([9.0; 21], MaybeUninit::new(0));
            let (get, table) = (ncclTunerPlugin_v3.get_coll_info, cells.as_mut_ptr());
            // SAFETY: the table has these dimensions, and `channels` was initialised.
            let v3 = unsafe {
                get(Some(tuner), function, bytes, 1, table, 7, 3, Some(&mut channels));
                channels.assume_init()
            };
            let v6 = ask_v6(tuner, function, bytes, &mut [9.0; 21], 3);
            ruled += usize::from([ask_v2(tuner, function, bytes, [1, 1])[2], v3, v6] == [4; 3]);
        }
    }
    assert_eq!((ALLOCATIONS.get(), ruled), (after_init, 11));
}

#[test]
fn a_panic_is_a_success() {
    assert_eq!(succeed(|| panic!("a bug in the plugin")), SUCCESS);
}

#[test]
fn null_pointers_and_negative_dimensions_are_successes() {
    let tuner = tuner("allreduce,0,-1,tree,ll,4,-1,-1", "1");
    let (get, mut cells) = (ncclTunerPlugin_v4.get_coll_info, [9.0; 21]);
    let (tuner, table) = (Some(&tuner), cells.as_mut_ptr());
    // SAFETY: each table is null, or no smaller than its dimensions.
    let statuses = unsafe {
        [
            (ncclTunerPlugin_v2.init)(8, 1, None, None),
            (ncclTunerPlugin_v5.init)(None, 0, 8, 1, None, null_mut(), null_mut()),
            (ncclTunerPlugin_v2.get_coll_info)(tuner, ALL_REDUCE, 8, 0, 0, 1, None, None, None),
            get(None, ALL_REDUCE, 8, 1, table, 7, 3, 0, None),
            get(tuner, ALL_REDUCE, 8, 1, null_mut(), 7, 3, 0, None),
            get(tuner, ALL_REDUCE, 8, 1, table, -7, -3, 0, None),
            get(tuner, ALL_REDUCE, 8, 1, table, 7, 0, 0, None),
            (ncclTunerPlugin_v5.finalize)(None),
        ]
    };
    assert_eq!((statuses, cells), ([SUCCESS; 8], [9.0; 21]));
}

#[test]
fn the_table_has_the_dimensions_passed_in() {
    let rules = "allreduce,0,-1,pat,simple,1,-1,-1
                 allreduce,0,-1,ring,simple,2,-1,-1
                 allreduce,0,-1,ring,ll,3,-1,-1";
    let tuner = tuner(rules, "0");
    for (rows, width, cell, channels) in [(7, 3, 20, 1), (6, 3, 5, 2), (9, 4, 26, 1), (7, 2, 2, 3)]
    {
        let (mut cells, mut expected) = ([9.0; 40], [9.0; 40]);
        expected[cell] = 0.0;
        assert_eq!(ask_v6(&tuner, ALL_REDUCE, 8, &mut cells[..rows * width], width), channels);
        assert_eq!(cells, expected);
    }
}

#[test]
fn the_model_writes_its_times_and_outbids_the_pairs_it_lacks() {
    let mut cells = [-1.0, 5.0, 5.0, 5.0, 900.0, 5.0, f32::NAN, -1.0, 0.0];
    assert_eq!(ask_v6(&tuner("", "1"), ALL_REDUCE, 0, &mut cells, 3), 0);
    // At no bytes the times are the latencies. Tree/LL would win, were it not ignored.
    let (tree_simple, ring_ll, ring_simple) = (96.8, 76.0_f32, 189.8);
    let beaten = ring_ll.next_up();
    let expected = [-1.0, beaten, tree_simple, ring_ll, 900.0, ring_simple, f32::NAN, -1.0, beaten];
    assert_eq!(format!("{cells:.3?}"), format!("{expected:.3?}"));
    assert!(cells[1] > cells[3] && cells[8] > cells[3]);
}

#[test]
fn the_model_abstains_when_none_of_its_pairs_can_run() {
    let only_ll128 = [-1.0, 5.0, -1.0, -1.0, 4.0, -1.0];
    let mut cells = only_ll128;
    ask_v6(&tuner("", "1"), ALL_REDUCE, 1024, &mut cells, 3);
    assert_eq!(cells, only_ll128);
}

#[test]
fn version_2_is_given_only_pairs_that_can_run() {
    let none = [-1, -1, 0];
    for (rule, function, support, expected) in [
        ("allreduce,0,-1,tree,simple", 4, [0, 0], [0, 2, 2]),
        ("broadcast,0,-1,tree,simple", 0, [1, 1], none),
        ("allgather,0,-1,pat,simple", 2, [1, 1], none),
        ("allreduce,0,-1,collnet_chain,simple", 4, [1, 0], [3, 2, 2]),
        ("allreduce,0,-1,collnet_chain,simple", 4, [0, 1], none),
        ("allreduce,0,-1,collnet_direct,ll", 4, [1, 1], none),
        ("allreduce,0,-1,nvls,simple", 4, [1, 1], [4, 2, 2]),
        ("allreduce,0,-1,nvls,simple", 4, [0, 1], none),
        ("allgather,0,-1,nvls,simple", 2, [1, 1], none),
        ("allreduce,0,-1,nvls_tree,simple", 4, [0, 1], [5, 2, 2]),
        ("allreduce,0,-1,nvls_tree,simple", 4, [1, 0], none),
    ] {
        let tuner = tuner(&format!("{rule},2,-1,-1"), "0");
        assert_eq!(ask_v2(&tuner, function, 8, support), expected, "{rule} with {support:?}");
    }
}
