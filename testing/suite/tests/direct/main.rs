//! The direct forms: that every plan has them, what they cost, and that faulty ones are refused.

mod sabotage;

use ringsmith::algorithms::{self, *};
use ringsmith::internal::{Direct, DirectRank, Memory};
use ringsmith::prelude::*;
use ringsmith::{DslAlgorithm, ErrorKind, Lowering};
use ringsmith_suite::random::RandomProgram;

const DIRECT_LOWERINGS: [Lowering; 2] = [Lowering::Direct, Lowering::Packets];

fn built_ins(ranks: usize) -> impl Iterator<Item = Plan> {
    algorithms::ALL
        .iter()
        .flat_map(move |&algorithm| [false, true].map(|at| plan(algorithm, ranks, at)))
}

fn plan(algorithm: DslAlgorithm, ranks: usize, in_place: bool) -> Plan {
    algorithm.with(ranks).in_place(in_place).compile().unwrap()
}

fn direct(plan: &Plan, lowering: Lowering) -> &Direct {
    plan.direct(lowering).unwrap_or_else(|error| panic!("{plan}, {lowering:?}: {error}"))
}

/// The chunks that all ranks read, and that they write.
fn traffic(form: &Direct) -> [usize; 2] {
    let passes = || form.ranks.iter().flat_map(DirectRank::passes);
    [
        passes().map(|pass| pass.sources.len()).sum(),
        passes().map(|pass| pass.destinations.len()).sum(),
    ]
}

/// At entry, between stages, and at exit.
fn signals(form: &Direct) -> [usize; 3] {
    let count = |of: fn(&DirectRank) -> usize| form.ranks.iter().map(of).sum();
    [
        count(|rank| rank.entry.signals.len()),
        count(|rank| rank.stages.iter().map(|stage| stage.signals.len()).sum()),
        count(|rank| rank.exit.signals.len()),
    ]
}

#[test]
fn every_built_in_has_both_forms() {
    for plan in [1, 2, 3, 4, 7, 8, 19].into_iter().flat_map(built_ins) {
        assert!(
            DIRECT_LOWERINGS.iter().all(|&lowering| direct(&plan, lowering).keeps_places),
            "{plan}"
        );
    }
}

#[test]
fn every_random_program_has_both_forms() {
    let programs = std::env::var("RINGSMITH_RANDOM_PROGRAMS").map_or(1500, |n| n.parse().unwrap());
    for seed in 0..programs {
        let plan = RandomProgram::new(seed, 6).compile().unwrap();
        for lowering in DIRECT_LOWERINGS {
            assert_eq!(
                plan.direct(lowering).err().map(|error| error.to_string()),
                None,
                "seed {seed}"
            );
        }
        for (rank, part) in plan.direct_by_reads().unwrap().ranks.iter().enumerate() {
            let mut written = part.passes().flat_map(|pass| &pass.destinations);
            assert!(written.all(|cell| cell.rank.index() == rank), "seed {seed}");
        }
    }
}

#[test]
fn all_pairs_allreduce_reads_each_input_and_writes_each_output_once() {
    for (n, in_place) in [2, 4, 8, 16].into_iter().flat_map(|n| [(n, false), (n, true)]) {
        let plan = plan(allreduce_allpairs::algorithm(), n, in_place);
        let form = direct(&plan, Lowering::Direct);
        assert!(form.ranks.iter().all(|rank| rank.passes().count() == 1), "{plan}");
        assert_eq!((traffic(form), form.scratch_chunks), ([n * n; 2], 0), "{plan}");
        assert_eq!(signals(form), [n * (n - 1), 0, n * (n - 1)], "{plan}");
    }
}

#[test]
fn collectives_that_only_move_data_stage_nothing() {
    let n = 8;
    for (algorithm, reads, writes) in [
        (allgather_allpairs::algorithm(), n, n * n),
        (alltoall_direct::algorithm(), n * n, n * n),
        (gather_direct::algorithm(), n, n),
        (scatter_direct::algorithm(), n, n),
    ] {
        let plan = plan(algorithm, n, false);
        let form = direct(&plan, Lowering::Direct);
        assert_eq!((traffic(form), form.scratch_chunks), ([reads, writes], 0), "{plan}");
        assert!(form.ranks.iter().all(|rank| !rank.stages.is_empty()), "{plan} leaves a rank idle");
    }
}

#[test]
fn all_ranks_share_the_work_of_an_all_pairs_broadcast() {
    for n in [2, 4, 8] {
        let plan = plan(broadcast_allpairs::algorithm(), n, true);
        let form = direct(&plan, Lowering::Direct);
        let loads =
            form.ranks.iter().map(|rank| rank.passes().map(|pass| pass.cells().count()).sum());
        // A rank that fetched everything itself would read and write all n chunks.
        assert!(loads.max() < Some(2 * n), "{plan}");
        assert_eq!(form.scratch_chunks, 0);
    }
}

#[test]
fn a_ring_stays_a_ring_and_keeps_its_partial_sums_in_its_outputs() {
    for in_place in [false, true] {
        let plan = plan(allreduce_ring::algorithm(), 8, in_place);
        let form = direct(&plan, Lowering::Direct);
        assert_eq!(form.scratch_chunks, 0);
        for (rank, part) in form.ranks.iter().enumerate() {
            let mut cells = part.passes().flat_map(|pass| pass.cells());
            assert!(cells.all(|cell| [7, 0, 1].contains(&((cell.rank.index() + 8 - rank) % 8))));
        }
    }
}

#[test]
fn packets_need_credits_only_where_nothing_comes_back() {
    let credits = |algorithm| signals(direct(&plan(algorithm, 8, false), Lowering::Packets));
    assert_eq!(credits(allreduce_oneshot::algorithm()), [0; 3]);
    assert_eq!(credits(alltoall_direct::algorithm()), [0; 3]);
    assert_eq!(credits(broadcast_binomial::algorithm()), [7, 0, 0]);
}

#[test]
fn one_shot_allreduce_is_one_flight_of_packets() {
    for in_place in [false, true] {
        let plan = plan(allreduce_oneshot::algorithm(), 8, in_place);
        let form = direct(&plan, Lowering::Packets);
        assert_eq!((form.packet_slots, form.scratch_chunks), (7, 0));
        for rank in &form.ranks {
            let [send, sum] = Vec::from_iter(rank.passes())[..] else { panic!("{rank:?}") };
            assert!(send.destinations.iter().all(|cell| cell.memory == Memory::Packets));
            assert_eq!((send.sources.len(), sum.sources.len(), sum.destinations.len()), (1, 8, 1));
        }
    }
}

#[test]
fn a_plan_past_the_limit_is_refused() {
    let plan = Plan::builder("wide", Collective::Broadcast, 2).chunks(1 << 20).compile(|p| {
        (0..2).for_each(|rank| _ = p.input(0, ..).copy_to(p.output(rank, ..)));
    });
    assert_eq!(plan.unwrap().direct(Lowering::Direct).unwrap_err().kind(), ErrorKind::Unsupported);
}
