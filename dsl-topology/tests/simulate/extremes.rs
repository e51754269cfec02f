//! The least and the most that a call, a plan and a topology can be.

use ringsmith::algorithms;
use ringsmith::{Lowering, Plan};
use ringsmith_topology::{Topology, predict, simulate};

use crate::{assert_within, through_fifos, topology};

const MOST_BYTES: usize = 1 << 50;

const TOPOLOGIES: [&str; 10] = [
    "ranks_per_node 3, switch 1e-6 1e9, call 1e9, step 1e9, signal 1e9, copy 1e-6, memory 1e-6",
    "ranks_per_node 4096, mesh 1e9 -0, blocks 4096, fifo 262144 2",
    "ranks_per_node 3, mesh 1 100, fifo 1 1024",
    "ranks_per_node 3, shared_memory 0",
    "ranks_per_node 3, shared_memory 100",
    "ranks_per_node 3, shared_memory 100, cores 4096",
    "ranks_per_node 3, shared_memory 1, cores 1, yield 1e9, core_cache 1 1e-6, memory 1",
    "ranks_per_node 3, switch 1 1, uplink 1 1e-6 5, cores 2, shared_cache 1073741824 1e9",
    "ranks_per_node 3, link 0 1 1 1, link 1 2 2 0, one_way_link 0 2 1 9, one_way_link 2 0 9 1",
    "ranks_per_node 1, rails 1 1 1",
];

#[test]
fn every_extreme_has_a_time_that_keeps_to_its_bounds() {
    for (algorithm, (ranks, in_place)) in algorithms::ALL
        .iter()
        .flat_map(|it| [(1, false), (1, true), (3, false)].map(|variant| (it, variant)))
    {
        let plan = algorithm.with(ranks).in_place(in_place).compile().unwrap();
        for settings in TOPOLOGIES {
            let (topology, has_nodes) = (topology(settings), settings.contains("rails"));
            for &lowering in if has_nodes { &[Lowering::Fifo] } else { Lowering::ALL } {
                let mut longest_us = 0.0;
                for bytes in [0, 1, 500] {
                    let case = (&plan, settings, lowering, bytes);
                    let simulation = simulate(&plan, lowering, bytes, &topology).unwrap();
                    let (time_us, path) = (simulation.time_us, simulation.critical_path(false));
                    assert!(simulation.bounds.lower_us() <= time_us * 1.000_001, "{case:?}");
                    assert!(simulation.bounds.bandwidth_us.is_finite(), "{case:?}");
                    let parts =
                        path.overhead_us + path.latency_us + path.copying_us + path.contention_us;
                    assert_within(1e-6, parts, time_us, case);
                    longest_us = time_us;
                }
                let time_us = predict(&plan, lowering, MOST_BYTES, &topology).unwrap();
                let case = (&plan, settings, lowering, time_us);
                assert!(time_us.is_finite() && time_us >= longest_us, "{case:?}");
            }
        }
    }
}

#[test]
fn blocks_with_no_steps_cost_nothing_however_many_tiles_there_are() {
    let lone = algorithms::allgather_ring::with(1).in_place(true).compile().unwrap().to_json();
    let idle = vec![r#"{"channel":0,"steps":[]}"#; 10_000].join(",");
    let plan = Plan::from_json(&lone.replace(r#""blocks":[]"#, &format!(r#""blocks":[{idle}]"#)));
    let plan = plan.unwrap();
    assert_eq!(plan.blocks_per_rank(), 10_000);
    assert_eq!(
        through_fifos(&plan, MOST_BYTES, &topology("ranks_per_node 1, call 2")).time_us,
        2.0
    );
}

#[test]
fn a_host_can_have_any_number_of_ranks_and_cores() {
    let plan = algorithms::allreduce_ring::plan(4).unwrap();
    let time = |size| through_fifos(plan, 1000, &Topology::host(size, size).unwrap()).time_us;
    assert_eq!(time(1 << 32), time(4));
}
