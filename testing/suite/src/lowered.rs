//! The cases for the direct form in a group, under both of its lowerings.

use std::time::Duration;

use anyhow::{Context, Result};
use ringsmith::algorithms::{
    self, allgather_ring, allreduce_allpairs, allreduce_halving_doubling, allreduce_oneshot,
    allreduce_ring, broadcast_chain, gather_direct,
};
use ringsmith::prelude::*;
use ringsmith::{DataType, DslAlgorithm, ErrorKind, Lowering, Operator, PreMulSumOnDevice};
use ringsmith_measure::{Sample, upload};
use ringsmith_runtime::internal::{Sequence, Tuning, op_for};
use ringsmith_runtime::with_element_type;

use crate::case::{Case, Outcome, case, expect_failure, large_case};
use crate::compare::{Backends, Size, download, ensure_same};
use crate::rig::{Rig, loses_signals};
use crate::{plans, random};

pub(crate) const LOWERINGS: [Lowering; 2] = [Lowering::Direct, Lowering::Packets];
/// Tiles and slots of 32 vectors, so that a few kilobytes are several blocks.
const TINY_TILES: Tuning = Tuning { fifo_bytes: 1024, fifo_tiles: 2 };
const TILE_BYTES: usize = TINY_TILES.fifo_bytes / TINY_TILES.fifo_tiles;
const SUM: ReduceOp<f32> = ReduceOp::Sum;

pub(crate) fn cases() -> Vec<Case> {
    type Check = fn(&Rig, Lowering) -> Result<()>;
    let checks: [(&str, Check); 8] = [
        ("sync/hops", hops),
        ("sync/back-to-back", back_to_back),
        ("sync/root-far-ahead", root_far_ahead),
        ("unusual-plans", unusual_plans),
        ("generated", random_programs),
        ("many-sources", many_sources),
        ("long-tiles", long_tiles),
        ("scalar-on-device", scalar_on_device),
    ];
    let mut cases = vec![
        case("lowered/flags-wrap", flags_wrap),
        case("lowered/refusals", refusals),
        large_case("large/lowered/over-4-gib", over_4_gib),
    ];
    for lowering in LOWERINGS {
        let name = |name: &str| format!("lowered/{name}/{lowering}");
        cases.extend(checks.map(|(what, check)| case(name(what), move |rig| check(rig, lowering))));
        for &algorithm in algorithms::ALL {
            let check = move |rig: &Rig| built_in(rig, algorithm, lowering);
            cases.push(case(name(algorithm.name()), check));
        }
        for &data_type in DataType::ALL {
            let check =
                move |rig: &Rig| with_element_type!(data_type, T => arithmetic::<T>(rig, lowering));
            cases.push(case(name(data_type.name()), check));
        }
        let lost_signal = Box::new(move |rig: &Rig| lost_signal(rig, lowering));
        cases.push(Case { name: name("lost-signal"), check: lost_signal });
        cases.push(large_case(format!("large/{}", name("full-size")), move |rig| {
            full_size(rig, lowering)
        }));
    }
    cases
}

fn backends(rig: &Rig, ranks: usize, lowering: Lowering) -> Result<Backends> {
    Ok(Backends::new(ranks, rig.gpus, Some(TINY_TILES))?.lowered(lowering))
}

/// The count that gives every chunk of `plan` so many tiles of `f32`.
fn tiles(plan: &Plan, tiles: usize) -> usize {
    plan.executable().shape.chunks() * tiles * TILE_BYTES / size_of::<f32>()
}

/// Less than a vector, then whole vectors, then several blocks with a remainder, aligned and not.
fn compare_sizes(backends: &mut Backends, plan: &Plan) -> Result<()> {
    let sizes =
        [(1, 0), (tiles(plan, 1) / 2, 0), (tiles(plan, 2) + 12, 0), (tiles(plan, 1) + 7, 3)];
    sizes
        .into_iter()
        .try_for_each(|(count, skew)| backends.compare(plan, Size { count, skew }, SUM))
}

fn built_in(rig: &Rig, algorithm: DslAlgorithm, lowering: Lowering) -> Result<()> {
    for (ranks, instances, in_place) in [(2, 1, false), (3, 3, true), (4, 1, false)] {
        let variant = algorithm.with(ranks).instances(instances).in_place(in_place);
        let rooted = algorithm.collective().is_rooted();
        let plan = if rooted { variant.root(ranks / 2) } else { variant }.compile()?;
        compare_sizes(&mut backends(rig, ranks, lowering)?, &plan)?;
    }
    Ok(())
}

fn arithmetic<T: Sample>(rig: &Rig, lowering: Lowering) -> Result<()> {
    let mut backends = backends(rig, 3, lowering)?;
    let plan = allreduce_allpairs::with(3).in_place(true).compile()?;
    for &operator in Operator::ALL.iter().filter(|it| it.applies_to(T::DATA_TYPE)) {
        let count = if rig.small { 3 * 160 / size_of::<T>() } else { 300_000 } + 5;
        for size in [Size { count, skew: 0 }, Size { count: 53, skew: 1 }] {
            backends.compare(&plan, size, op_for(operator, T::from_f64(3.3))).context(operator)?;
        }
    }
    Ok(())
}

/// Stages that wait for each other, in blocks that each take several tiles.
fn hops(rig: &Rig, lowering: Lowering) -> Result<()> {
    let mut backends = backends(rig, 3, lowering)?;
    // In place, the one-shot needs scratch and a signal. The other hands a chunk round the ranks.
    for algorithm in [allreduce_oneshot::algorithm(), allreduce_halving_doubling::algorithm()] {
        let plan = algorithm.with(3).in_place(true).instances(2).compile()?;
        backends.compare(&plan, Size { count: 101, skew: 0 }, ReduceOp::PreMulSum(0.7_f32))?;
        let count = tiles(&plan, if rig.small { 35 } else { 1000 }) + 5;
        backends.compare(&plan, Size { count, skew: 0 }, ReduceOp::<f32>::Avg)?;
    }
    Ok(())
}

/// Plans share signals and scratch with no pause between them, and then with other numbers of blocks.
/// Wrapping sums carry any call's mistake through to the end.
fn back_to_back(rig: &Rig, lowering: Lowering) -> Result<()> {
    let algorithms = [
        allreduce_ring::algorithm(),
        allreduce_oneshot::algorithm(),
        allreduce_allpairs::algorithm(),
    ];
    let plans = algorithms.map(|algorithm| algorithm.with(3).in_place(true).compile());
    let plans = plans.into_iter().collect::<Result<Vec<_>, _>>()?;
    let sequence =
        Sequence { plans: &Vec::from_iter(&plans), repeats: if rig.small { 3 } else { 501 } };
    let mut backends = backends(rig, 3, lowering)?;
    [9, 500, 1, 450].into_iter().try_for_each(|count| {
        backends.compare_sequence(sequence, Size { count, skew: 0 }, ReduceOp::<u32>::Sum)
    })
}

/// Nothing that these senders read holds them back.
fn root_far_ahead(rig: &Rig, lowering: Lowering) -> Result<()> {
    for plan in [broadcast_chain::plan(2)?, gather_direct::plan(2)?] {
        let sequence = Sequence { plans: &[plan], repeats: if rig.small { 40 } else { 5000 } };
        let size = Size { count: 5, skew: 0 };
        backends(rig, 2, lowering)?.compare_sequence(sequence, size, ReduceOp::<u32>::Sum)?;
    }
    Ok(())
}

/// A call fills the slots, and the next to do so has the same flag. Only small calls come between.
fn flags_wrap(rig: &Rig) -> Result<()> {
    let (plan, mut backends) = (broadcast_chain::plan(2)?, backends(rig, 2, Lowering::Packets)?);
    let calls_between_equal_flags = 2 * 2 * TILE_BYTES / 16;
    let small = Sequence { plans: &[plan], repeats: calls_between_equal_flags - 1 };
    for _ in 0..6 {
        backends.compare(plan, Size { count: tiles(plan, 1), skew: 0 }, SUM)?;
        backends.compare_sequence(small, Size { count: 1, skew: 0 }, SUM)?;
    }
    Ok(())
}

fn unusual_plans(rig: &Rig, lowering: Lowering) -> Result<()> {
    let through_peer = plans::ordered_through_peer(Protocol::Simple)?;
    let alone = allreduce_ring::with(1).in_place(true).compile()?;
    for plan in [&through_peer, plans::halving_doubling::plan(4)?, plans::doubling::plan(4)?] {
        compare_sizes(&mut backends(rig, plan.ranks(), lowering)?, plan)?;
    }
    let size = Size { count: 203, skew: 0 };
    backends(rig, 1, lowering)?.compare(&alone, size, ReduceOp::PreMulSum(3_i32))
}

fn random_programs(rig: &Rig, lowering: Lowering) -> Result<()> {
    for seed in 0..if rig.small { 12 } else { 24 } {
        let plan = random::plan(seed, Protocol::Simple)?;
        let mut backends = backends(rig, plan.ranks(), lowering)?;
        let op = op_for(random::operator(&plan, seed), 0.7_f32);
        for count in [5, 703] {
            backends.compare(&plan, Size { count, skew: 0 }, op)?;
        }
    }
    Ok(())
}

/// As many sources as a thread has loads in flight, more, and more than a pass has.
fn many_sources(rig: &Rig, lowering: Lowering) -> Result<()> {
    for ranks in [8, 11, 18] {
        let plan = allreduce_allpairs::compile(ranks)?;
        let size = Size { count: 9 * ranks + 2, skew: 0 };
        backends(rig, ranks, lowering)?.compare(&plan, size, ReduceOp::<f32>::Avg)?;
        backends(rig, ranks, lowering)?.compare(&plan, size, ReduceOp::PreMulSum(3_i8))?;
    }
    Ok(())
}

/// With more items in a tile than threads in a block, a thread has several in flight, and its last
/// are short of a full set.
fn long_tiles(rig: &Rig, lowering: Lowering) -> Result<()> {
    let chunk = if rig.small { 4 * 4500 } else { 1 << 22 };
    let plans = [
        allgather_ring::with(8).instances(3).compile()?,
        allreduce_oneshot::with(2).in_place(true).compile()?,
        allreduce_allpairs::with(4).instances(3).compile()?,
    ];
    // Packets have one item in flight whatever the plan.
    for plan in plans.iter().skip(if lowering == Lowering::Packets { 2 } else { 0 }) {
        let scale = plan.executable().shape.chunks() * (4 / plan.ranks()).max(1);
        let mut backends = Backends::new(plan.ranks(), 1, None)?.lowered(lowering);
        backends.compare(plan, Size { count: scale * chunk + 12, skew: 0 }, SUM)?;
    }
    Ok(())
}

fn scalar_on_device(_: &Rig, lowering: Lowering) -> Result<()> {
    let mut group = CudaGroup::on_devices(&[0, 0])?;
    group.set_lowering(Some(lowering));
    let scalars = upload(&group, &[vec![0.25_f32]])?;
    let mut buffers = vec![vec![8.0_f32; 77], vec![4.0; 77]];
    let plan = allreduce_allpairs::with(2).in_place(true).plan()?;
    group.run_in_place(plan, &mut buffers, PreMulSumOnDevice(&scalars))?;
    buffers.iter().try_for_each(|buffer| ensure_same(buffer, &[3.0; 77]))
}

/// What a forced lowering refuses, the default runs through FIFOs.
fn refusals(rig: &Rig) -> Result<()> {
    let check = |gpus: &[usize], plan: &Plan, count: usize, words: &str| {
        let mut group = CudaGroup::on_devices(gpus)?;
        let mut buffers = upload(&group, &vec![vec![1_i32; count]; gpus.len()])?;
        group.set_lowering(Some(Lowering::Direct));
        let refused = group.run_in_place(plan, &mut buffers, ReduceOp::Sum);
        expect_failure(refused, ErrorKind::InvalidArgument, &[words])?;
        group.set_lowering(None);
        group.run_in_place(plan, &mut buffers, ReduceOp::Sum)?;
        ensure_same(&download(&buffers[1])?, &vec![gpus.len() as i32; count])
    };
    let ring = |ranks| allreduce_ring::with(ranks).in_place(true).compile();
    check(&[0; 33], &ring(33)?, 5, "at most 32 ranks")?;
    if rig.gpus > 1 {
        check(&[0, 1], &ring(2)?, 300, "buffers are registered")?;
    }
    Ok(())
}

/// `PTX_EXEC_MUTATE` has removed the stores that rank 1 waits for.
fn lost_signal(rig: &Rig, lowering: Lowering) -> Result<Outcome> {
    if !loses_signals() || rig.gpus < 2 {
        return Ok(Outcome::Skipped("needs a lost signal between two GPUs".into()));
    }
    let mut group = backends(rig, 2, lowering)?.cuda;
    group.set_timeout(Duration::from_micros(1));
    let (plan, mut buffers) =
        (broadcast_chain::with(2).in_place(true).plan()?, vec![vec![0; 4]; 2]);
    let mut run = || group.run_in_place(plan, &mut buffers, ReduceOp::<i32>::Sum);
    let wait = match lowering {
        Lowering::Packets => "rank 1 stage 0 waited for a packet from rank 0",
        _ => " waited for rank ",
    };
    expect_failure(run(), ErrorKind::Timeout, &["`broadcast_chain`: rank ", wait])?;
    expect_failure(run(), ErrorKind::Aborted, &["timed out"]).map(|()| Outcome::Passed)
}

/// Eight ranks with the default tiles.
fn full_size(rig: &Rig, lowering: Lowering) -> Result<()> {
    let mut backends = Backends::new(8, rig.gpus, None)?.lowered(lowering);
    for algorithm in algorithms::ALL {
        for (instances, in_place, count, skew) in [(1, true, 1 << 20, 0), (6, false, 300_003, 1)] {
            let plan = algorithm.with(8).instances(instances).in_place(in_place).compile()?;
            backends.compare(&plan, Size { count, skew }, SUM)?;
        }
    }
    Ok(())
}

fn over_4_gib(rig: &Rig) -> Result<()> {
    let mut backends = Backends::new(2, rig.gpus, None)?.lowered(Lowering::Direct);
    // One chunk, so that offsets inside a chunk pass 32 bits as well.
    let size = Size { count: (1 << 29) + 100_003, skew: 0 };
    backends.compare(allreduce_oneshot::plan(2)?, size, ReduceOp::<u64>::Sum)
}
