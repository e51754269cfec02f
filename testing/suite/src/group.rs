//! The cases for a group that runs plans through FIFOs.

use std::time::Duration;

use anyhow::Result;
use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_oneshot, allreduce_ring};
use ringsmith::cudarc::driver::{CudaSlice, LaunchConfig};
use ringsmith::cudarc::nvrtc::Ptx;
use ringsmith::half::bf16;
use ringsmith::prelude::*;
use ringsmith::{DataType, DslAlgorithm, ErrorKind, Lowering, Operator, PreMulSumOnDevice};
use ringsmith_measure::{Sample, upload};
use ringsmith_runtime::internal::{Sequence, Tuning, op_for};
use ringsmith_runtime::with_element_type;

use crate::case::{Case, Outcome, case, expect_failure, large_case, side_by_side};
use crate::compare::{Backends, Size, download, ensure_same};
use crate::rig::{Rig, TINY_FIFOS, loses_signals};
use crate::{plans, random};

const PROTOCOLS: [Protocol; 2] = [Protocol::Simple, Protocol::LL];
/// The built-ins that also run at full size, under sanitizers and on further schedules. The others
/// arrange the same kinds of step differently.
const THOROUGHLY_CHECKED: [&str; 7] = [
    "allreduce_ring",
    "allreduce_allpairs",
    "allreduce_oneshot",
    "allgather_ring",
    "reducescatter_ring",
    "alltoall_direct",
    "broadcast_chain",
];
pub(crate) fn cases() -> Vec<Case> {
    let mut cases = vec![large_case("large/over-4-gib", over_4_gib)];
    for protocol in PROTOCOLS {
        for &algorithm in algorithms::ALL {
            let name = format!("{}/{protocol}", algorithm.name());
            let small = move |rig: &Rig| built_in(rig, algorithm, protocol);
            if !THOROUGHLY_CHECKED.contains(&algorithm.name()) {
                cases.push(case(format!("library/{name}"), small));
                continue;
            }
            cases.push(case(format!("builtin/{name}"), small));
            cases.push(large_case(format!("large/{name}"), move |rig| {
                full_size(rig, algorithm, protocol)
            }));
        }
        for &data_type in DataType::ALL {
            let check =
                move |rig: &Rig| with_element_type!(data_type, T => arithmetic::<T>(rig, protocol));
            cases.push(case(format!("arithmetic/{data_type}/{protocol}"), check));
        }
        cases.extend([
            case(format!("ordering/through-peer/{protocol}"), move |rig| {
                ordered_through_peer(rig, protocol)
            }),
            case(format!("ordering/long-runs/{protocol}"), move |rig| long_runs(rig, protocol)),
            case(format!("random/{protocol}"), move |rig| random_programs(rig, protocol)),
            Case {
                name: format!("failure/timeout/{protocol}"),
                check: Box::new(move |rig| timeout(rig, protocol)),
            },
        ]);
    }
    cases.extend([
        case("ordering/back-to-back", back_to_back),
        case("ordering/credit-from-last-launch", credit_from_last_launch),
        case("api/embedded-plan-on-vecs", embedded_plan_on_vecs),
        case("api/scalar-on-device", scalar_on_device),
        case("api/one-rank", one_rank),
        case("api/two-groups-at-once", two_groups_at_once),
        case("failure/wrong-length", wrong_length),
        case("failure/too-many-blocks", too_many_blocks),
        case("failure/abort", abort),
    ]);
    cases
}

/// From nothing to several tiles, ragged and not, aligned and not.
fn small_sizes(plan: &Plan) -> [Size; 6] {
    let chunks = plan.executable().shape.chunks() * plan.instances();
    [(0, 0), (1, 0), (7, 1), (chunks * 64, 0), (chunks * 1300 + 3, 0), (chunks * 300 + 1, 3)]
        .map(|(count, skew)| Size { count, skew })
}

fn compare_small_sizes(backends: &mut Backends, plan: &Plan) -> Result<()> {
    small_sizes(plan)
        .into_iter()
        .try_for_each(|size| backends.compare(plan, size, ReduceOp::<f32>::Sum))
}

fn built_in(rig: &Rig, algorithm: DslAlgorithm, protocol: Protocol) -> Result<()> {
    for (ranks, instances, in_place) in [(2, 1, false), (3, 2, true), (4, 1, false)] {
        let variant = algorithm.with(ranks);
        let rooted = algorithm.collective().is_rooted();
        let plan = if rooted { variant.root(ranks / 2) } else { variant }
            .instances(instances)
            .in_place(in_place)
            .protocol(protocol)
            .compile()?;
        compare_small_sizes(&mut rig.backends(ranks)?, &plan)?;
    }
    Ok(())
}

/// Eight ranks and the default FIFOs, with enough instances that blocks have to shrink.
fn full_size(rig: &Rig, algorithm: DslAlgorithm, protocol: Protocol) -> Result<()> {
    let mut backends = Backends::new(8, rig.gpus, None)?;
    for (instances, in_place) in [(1, true), (6, false)] {
        let plan = algorithm
            .with(8)
            .instances(instances)
            .in_place(in_place)
            .protocol(protocol)
            .compile()?;
        let shape = plan.executable().shape;
        let many_tiles = (8 << 20) / shape.buffer_chunks() * shape.chunks();
        for (count, skew) in [(0, 0), (1, 0), (7, 0), (1_000_003, instances % 2), (many_tiles, 0)] {
            backends.compare(&plan, Size { count, skew }, ReduceOp::<f32>::Sum)?;
        }
    }
    Ok(())
}

/// The ring has the fused reductions, and all-pairs the one with several sources.
fn arithmetic<T: Sample>(rig: &Rig, protocol: Protocol) -> Result<()> {
    let mut backends = rig.backends(3)?;
    let mut algorithms = vec![allreduce_ring::algorithm()];
    // Local steps are the same under both protocols.
    algorithms.extend((protocol == Protocol::Simple).then_some(allreduce_allpairs::algorithm()));
    for algorithm in algorithms {
        let plan = algorithm.with(3).in_place(true).protocol(protocol).compile()?;
        for &operator in Operator::ALL.iter().filter(|it| it.applies_to(T::DATA_TYPE)) {
            let count = if rig.small { 3 * 1100 / size_of::<T>() } else { 300_000 } + 5;
            for size in [Size { count, skew: 0 }, Size { count: 101, skew: 1 }] {
                let op = op_for(operator, T::from_f64(3.3));
                backends.compare(&plan, size, op).map_err(|error| error.context(operator))?;
            }
        }
    }
    Ok(())
}

fn ordered_through_peer(rig: &Rig, protocol: Protocol) -> Result<()> {
    compare_small_sizes(&mut rig.backends(2)?, &plans::ordered_through_peer(protocol)?)
}

fn long_runs(rig: &Rig, protocol: Protocol) -> Result<()> {
    for algorithm in [plans::halving_doubling::algorithm(), plans::doubling::algorithm()] {
        let plan = algorithm.with(4).protocol(protocol).compile()?;
        compare_small_sizes(&mut rig.backends(4)?, &plan)?;
        // With room to spare, a step's chunks move together.
        Backends::new(4, rig.gpus, None)?.compare(
            &plan,
            Size { count: 203, skew: 0 },
            ReduceOp::<i32>::Avg,
        )?;
    }
    Ok(())
}

fn random_programs(rig: &Rig, protocol: Protocol) -> Result<()> {
    for seed in 0..if rig.small { 8 } else { 24 } {
        let plan = random::plan(seed, protocol)?;
        let mut backends = rig.backends(plan.ranks())?;
        let op = op_for(random::operator(&plan, seed), 0.7_f32);
        for count in [5, 2503] {
            backends.compare(&plan, Size { count, skew: 0 }, op)?;
        }
        let op = op_for(random::operator(&plan, seed), bf16::from_f32(0.7));
        backends.compare(&plan, Size { count: 301, skew: 0 }, op)?;
    }
    Ok(())
}

/// Different plans and protocols share connections with no pause between them. Wrapping sums carry
/// any call's mistake through to the end.
fn back_to_back(rig: &Rig) -> Result<()> {
    let mut plans = Vec::new();
    for protocol in PROTOCOLS {
        for algorithm in [
            allreduce_ring::algorithm(),
            allreduce_oneshot::algorithm(),
            allreduce_allpairs::algorithm(),
        ] {
            plans.push(algorithm.with(3).in_place(true).protocol(protocol).compile()?);
        }
    }
    let sequence =
        Sequence { plans: &Vec::from_iter(&plans), repeats: if rig.small { 2 } else { 500 } };
    let mut backends = rig.backends(3)?;
    [9, 1001].into_iter().try_for_each(|count| {
        backends.compare_sequence(sequence, Size { count, skew: 0 }, ReduceOp::<u32>::Sum)
    })
}

/// Each call fills the FIFOs, and only the credit that the next call starts with orders its sends
/// after the peer's reads.
fn credit_from_last_launch(rig: &Rig) -> Result<()> {
    let sequence = Sequence { plans: &[plans::swap::plan(2)?], repeats: 30 };
    let size = Size { count: TINY_FIFOS.fifo_bytes / size_of::<u32>(), skew: 0 };
    rig.backends(2)?.compare_sequence(sequence, size, ReduceOp::<u32>::Sum)
}

fn embedded_plan_on_vecs(_: &Rig) -> Result<()> {
    let inputs = Vec::from_iter((1..=4).map(|rank| Vec::from_iter((0..1001).map(|at| rank * at))));
    let mut outputs = vec![vec![-1_i32; 1001]; 4];
    let mut group = CudaGroup::new(4)?;
    group.set_lowering(Some(Lowering::Fifo));
    group.run(allreduce_ring::plan(4)?, &inputs, &mut outputs, ReduceOp::Sum)?;
    outputs
        .iter()
        .try_for_each(|output| ensure_same(output, &Vec::from_iter((0..1001).map(|at| 10 * at))))
}

fn scalar_on_device(rig: &Rig) -> Result<()> {
    let group = &mut rig.backends(2)?.cuda;
    let scalars = upload(group, &vec![vec![0.25_f32]; group.device_names().len()])?;
    let mut buffers = vec![vec![8.0_f32; 77], vec![4.0; 77]];
    let plan = allreduce_ring::with(2).in_place(true).plan()?;
    group.run_in_place(plan, &mut buffers, PreMulSumOnDevice(&scalars))?;
    buffers.iter().try_for_each(|buffer| ensure_same(buffer, &[3.0; 77]))
}

fn one_rank(rig: &Rig) -> Result<()> {
    let mut backends = rig.backends(1)?;
    for algorithm in [allreduce_ring::algorithm(), algorithms::allgather_ring::algorithm()] {
        for in_place in [false, true] {
            let plan = algorithm.with(1).in_place(in_place).compile()?;
            backends.compare(&plan, Size { count: 1003, skew: 0 }, ReduceOp::PreMulSum(3_i32))?;
        }
    }
    Ok(())
}

/// Each group is held up on a different GPU, and so could begin on the other. On the executor its
/// grid takes over half of that, and leaves no room for the other group's.
fn two_groups_at_once(rig: &Rig) -> Result<()> {
    let instances = if rig.gpus > 1 { 65 } else { 1 };
    let plan = allreduce_ring::with(2).in_place(true).instances(instances).compile()?;
    let warmed_up = |late_rank: usize| {
        let mut group = rig.backends(2)?.cuda;
        let mut buffers = upload(&group, &vec![vec![1_u32; 7]; 2])?;
        group.run_in_place(&plan, &mut buffers, ReduceOp::Sum)?;
        let stream = group.streams().remove(late_rank);
        let module = stream.context().load_module(Ptx::from_src(include_str!("pause.ptx")))?;
        Ok((group, buffers, stream, module.load_function("pause")?))
    };
    let mut groups = (0..2).map(warmed_up).collect::<Result<Vec<_>>>()?;
    side_by_side(groups.iter_mut().collect(), |(group, buffers, stream, pause)| {
        let one_thread = LaunchConfig { block_dim: (1, 1, 1), ..LaunchConfig::for_num_elems(1) };
        // SAFETY: it has no parameters.
        unsafe { stream.launch_builder(pause).launch(one_thread) }?;
        group.run_in_place(&plan, buffers, ReduceOp::Sum)?;
        ensure_same(&download(&buffers[0])?, &[4; 7])
    })
}

fn over_4_gib(rig: &Rig) -> Result<()> {
    let mut backends = Backends::new(2, rig.gpus, None)?;
    // One chunk, so that offsets inside a chunk pass 32 bits as well.
    let plan = allreduce_oneshot::plan(2)?;
    backends.compare(plan, Size { count: (1 << 29) + 100_003, skew: 0 }, ReduceOp::<u64>::Sum)
}

fn wrong_length(rig: &Rig) -> Result<()> {
    let group = &mut rig.backends(2)?.cuda;
    let before = vec![vec![1_i32; 100], vec![2; 99]];
    let mut buffers = upload(group, &before)?;
    let result = group.run_in_place(
        allreduce_ring::with(2).in_place(true).plan()?,
        &mut buffers,
        ReduceOp::Sum,
    );
    expect_failure(result, ErrorKind::InvalidArgument, &["rank 1", "99"])?;
    buffers
        .iter()
        .zip(&before)
        .try_for_each(|(buffer, before)| ensure_same(&download(buffer)?, before))
}

fn too_many_blocks(_: &Rig) -> Result<()> {
    let mut group = CudaGroup::on_devices(&[0; 8])?;
    group.set_lowering(Some(Lowering::Fifo));
    let mut buffers = vec![vec![1_i32; 64]; 8];
    let variant = algorithms::alltoall_direct::with(8).in_place(true);
    let result =
        group.run_in_place(&variant.instances(256).compile()?, &mut buffers, ReduceOp::Sum);
    expect_failure(
        result,
        ErrorKind::Unsupported,
        &["1792 thread blocks resident together for each rank"],
    )?;
    // The refusal costs the group nothing.
    group.run_in_place(
        allreduce_ring::with(8).in_place(true).plan()?,
        &mut buffers,
        ReduceOp::Sum,
    )?;
    ensure_same(&buffers[7], &[8; 64])
}

/// Rank 1 has nothing to do until rank 0 has made a long local copy, all in one tile.
#[collective(AllReduce, ranks = 2, in_place)]
fn slow_start(p: &Program) {
    let mut held = p.input(0, 0);
    for hop in 0..32 {
        held = held.copy_to(p.scratch(0, hop % 2));
    }
    p.input(1, 0).reduce(held).copy_to(p.output(0, 0));
}

/// A group in which `slow_start` keeps a rank waiting, and buffers for it.
fn stalling(rig: &Rig) -> Result<(CudaGroup, Vec<CudaSlice<i32>>)> {
    let count = if rig.small { 64 } else { 1 << 22 };
    let one_tile = Tuning { fifo_bytes: 8 * count, fifo_tiles: 2 };
    let group = Backends::new(2, rig.gpus, Some(one_tile))?.cuda;
    let buffers = upload(&group, &vec![vec![0; count]; 2])?;
    Ok((group, buffers))
}

fn timeout(rig: &Rig, protocol: Protocol) -> Result<Outcome> {
    if rig.small && !loses_signals() {
        return Ok(Outcome::Skipped("needs a GPU, or a lost signal".into()));
    }
    let (mut group, mut buffers) = stalling(rig)?;
    group.set_timeout(Duration::from_micros(1));
    let plan = slow_start::with(2).protocol(protocol).compile()?;
    let mut run = || group.run_in_place(&plan, &mut buffers, ReduceOp::Sum);
    expect_failure(
        run(),
        ErrorKind::Timeout,
        &["`slow_start`: rank ", "waited for data from rank"],
    )?;
    expect_failure(run(), ErrorKind::Aborted, &["timed out"]).map(|()| Outcome::Passed)
}

/// Calls go on until the abort lands. If signals are lost, only the abort can end the first.
fn abort(rig: &Rig) -> Result<()> {
    let (mut group, mut buffers) = stalling(rig)?;
    group.set_timeout(Duration::MAX);
    let (plan, handle) = (slow_start::plan(2)?, group.abort_handle());
    let mut run = || group.run_in_place(plan, &mut buffers, ReduceOp::Sum);
    if !loses_signals() {
        run()?;
    }
    let result = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(300));
            handle.abort();
        });
        (0..1_000_000).try_for_each(|_| run())
    });
    expect_failure(result, ErrorKind::Aborted, &["aborted"])
}
