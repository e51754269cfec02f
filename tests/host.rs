//! The built-ins on the host backend.

use ringsmith::algorithms::{
    self, allgather_ring, allreduce_allpairs, allreduce_oneshot, allreduce_ring,
};
use ringsmith::float8::{F8E4M3, F8E5M2};
use ringsmith::half::{bf16, f16};
use ringsmith::prelude::*;
use ringsmith::{DataType, Element, Error, ErrorKind, Lowering, Operator};
use ringsmith_measure::{Group, Problem, Sample};
use ringsmith_runtime::internal::Sequence;
use ringsmith_runtime::with_element_type;

fn assert_correct<T: Sample>(
    group: &mut Group,
    plan: &Plan,
    count: usize,
    operator: Operator,
) -> Result<(), Error> {
    let problem = Problem::<T>::new(plan, count, operator, 7)?;
    let is_large = count > 1000 || plan.ranks() > 4;
    for &lowering in Lowering::ALL {
        group.set_lowering(Some(lowering));
        let wrong = match group.check(plan, &problem) {
            Err(error) if is_large && error.to_string().contains("packets do not fit") => continue,
            wrong => wrong?,
        };
        assert_eq!(wrong, 0, "{plan}, {lowering}, {} {operator}, count {count}", T::DATA_TYPE);
    }
    Ok(())
}

#[test]
fn every_built_in_works_at_any_count() -> Result<(), Error> {
    for ranks in [1, 2, 3, 5, 8] {
        let mut group = Group::Host(HostGroup::new(ranks)?);
        for algorithm in algorithms::ALL {
            for (in_place, instances) in [(false, 1), (true, 1), (false, 3), (true, 2)] {
                let plan =
                    algorithm.with(ranks).in_place(in_place).instances(instances).compile()?;
                for count in [0, 1, 7, 960, 5003] {
                    assert_correct::<f32>(&mut group, &plan, count, Operator::Sum)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn every_built_in_works_over_many_tiles() -> Result<(), Error> {
    let mut group = Group::Host(HostGroup::new(2)?);
    for algorithm in algorithms::ALL {
        assert_correct::<f32>(&mut group, algorithm.with(2).plan()?, 1_000_003, Operator::Sum)?;
    }
    let eight = allreduce_ring::with(8).in_place(true).plan()?;
    assert_correct::<f32>(&mut Group::Host(HostGroup::new(8)?), eight, 1_000_003, Operator::Sum)
}

#[test]
fn every_type_works_with_every_operator() -> Result<(), Error> {
    for ranks in [1, 3] {
        let mut group = Group::Host(HostGroup::new(ranks)?);
        for algorithm in algorithms::ALL.iter().filter(|algorithm| algorithm.collective().reduces())
        {
            let plan = algorithm.with(ranks).in_place(true).compile()?;
            for &data_type in DataType::ALL {
                for &operator in Operator::ALL.iter().filter(|it| it.applies_to(data_type)) {
                    with_element_type!(data_type, T => assert_correct::<T>(&mut group, &plan, 503, operator))?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn far_more_ranks_than_cores_finish() -> Result<(), Error> {
    let mut group = Group::Host(HostGroup::new(64)?);
    assert_correct::<i32>(&mut group, &allreduce_ring::compile(64)?, 10_007, Operator::Sum)
}

#[test]
fn a_group_may_have_thousands_of_ranks() -> Result<(), Error> {
    let mut buffers = Vec::from_iter((0..4096).map(|rank| [rank; 3]));
    let plan = algorithms::broadcast_binomial::with(4096).in_place(true).root(7).compile()?;
    HostGroup::new(4096)?.run_in_place(&plan, &mut buffers, ReduceOp::Sum)?;
    assert!(buffers.iter().all(|buffer| *buffer == [7; 3]));
    Ok(())
}

#[test]
fn the_check_notices_a_wrong_element() -> Result<(), Error> {
    for algorithm in algorithms::ALL {
        let problem = Problem::<i32>::new(algorithm.with(2).plan()?, 50, Operator::Sum, 0)?;
        let mut outputs = problem.outputs(false)?;
        HostGroup::new(2)?.run(
            algorithm.with(2).plan()?,
            &problem.inputs,
            &mut outputs,
            problem.op,
        )?;
        assert_eq!(problem.wrong(&outputs), 0);
        *outputs[0].last_mut().unwrap() += 1;
        assert_eq!(problem.wrong(&outputs), 1);
    }
    Ok(())
}

/// `a ⊕ b`, having checked that the vector loop, the scalar loop and both ranks agree on it.
fn reduced<T: Element + std::fmt::Debug>(a: T, b: T, op: ReduceOp<T>) -> T {
    let mut outputs = vec![vec![a; 77]; 2];
    let plan = allreduce_oneshot::plan(2).unwrap();
    HostGroup::new(2).unwrap().run(plan, &[[a; 77], [b; 77]], &mut outputs, op).unwrap();
    let first = outputs[0][0];
    assert!(outputs.concat().iter().all(|value| format!("{value:?}") == format!("{first:?}")));
    first
}

#[test]
fn arithmetic_is_as_documented() {
    assert_eq!(reduced(0.0_f32, -0.0, ReduceOp::Min).to_bits(), (-0.0_f32).to_bits());
    assert_eq!(reduced(0.0_f64, -0.0, ReduceOp::Max).to_bits(), 0);
    assert!(reduced(f32::NAN, 1.0, ReduceOp::Min).is_nan());
    assert!(reduced(bf16::ONE, bf16::NAN, ReduceOp::Max).is_nan());
    assert_eq!(reduced(f32::from_bits(1), f32::from_bits(1), ReduceOp::Sum).to_bits(), 2);
    assert_eq!(reduced(f16::from_f32(2048.0), f16::ONE, ReduceOp::Sum).to_f32(), 2048.0);
    assert_eq!(reduced(bf16::from_f32(258.0), bf16::ONE, ReduceOp::Sum).to_f32(), 260.0);
    assert_eq!(
        reduced(F8E4M3::from_f32(448.0), F8E4M3::from_f32(2.0), ReduceOp::Prod).to_f32(),
        448.0
    );
    assert_eq!(reduced(F8E5M2::from_bits(0x7c), F8E5M2::ONE, ReduceOp::Sum).to_bits(), 0x7c);
    assert_eq!(reduced(100_i8, 100, ReduceOp::Sum), -56);
    assert_eq!(reduced(-3_i32, 0, ReduceOp::Avg), -1);
    assert_eq!(reduced(u64::MAX, 1, ReduceOp::Max), u64::MAX);
    // Each product is rounded before the sum: fused, this would be 2⁻⁴⁶.
    let near_one = 1.0 + f32::EPSILON;
    assert_eq!(reduced(near_one, -near_one, ReduceOp::PreMulSum(near_one)), 0.0);
}

#[test]
fn all_ranks_of_an_allreduce_get_the_same_bits() -> Result<(), Error> {
    let mut rng = fastrand::Rng::with_seed(3);
    for algorithm in algorithms::ALL.iter().filter(|a| a.collective() == Collective::AllReduce) {
        let mut buffers: Vec<Vec<f32>> =
            (0..5).map(|_| (0..999).map(|_| rng.f32()).collect()).collect();
        let plan = algorithm.with(5).in_place(true).compile()?;
        HostGroup::new(5)?.run_in_place(&plan, &mut buffers, ReduceOp::Sum)?;
        assert!(buffers.iter().all(|buffer| *buffer == buffers[0]), "{plan}");
    }
    Ok(())
}

#[test]
fn different_plans_run_back_to_back_without_a_pause() -> Result<(), Error> {
    let algorithms = [
        allreduce_ring::algorithm(),
        allreduce_oneshot::algorithm(),
        allreduce_allpairs::algorithm(),
    ];
    let plans = algorithms.map(|algorithm| algorithm.with(3).in_place(true).compile().unwrap());
    let sequence = Sequence { plans: &plans.each_ref(), repeats: 100 };
    let mut group = HostGroup::new(3)?;
    for (lowering, count) in
        [(Lowering::Fifo, 10_001), (Lowering::Packets, 101), (Lowering::Direct, 60_001)]
    {
        let mut buffers = vec![Vec::from_iter(0..count); 3];
        group.set_lowering(Some(lowering));
        group.run_sequence(sequence, None::<&[Vec<u32>]>, &mut buffers, ReduceOp::Sum)?;
        let expected = (0..count).map(|value: u32| value.wrapping_mul(3_u32.wrapping_pow(300)));
        assert!(buffers == vec![Vec::from_iter(expected); 3], "{lowering}");
    }
    Ok(())
}

#[test]
fn outputs_too_large_for_the_caches_are_right_at_any_alignment() -> Result<(), Error> {
    let (mut group, count) = (HostGroup::new(2)?, (17 << 20) / 8 + 3);
    let input = Vec::from_iter(0..count as u64);
    for (lowering, skipped) in
        [Lowering::Fifo, Lowering::Direct].into_iter().flat_map(|it| [(it, 0), (it, 1)])
    {
        let mut outputs = vec![vec![1; count + 2]; 2];
        let mut views =
            Vec::from_iter(outputs.iter_mut().map(|output| &mut output[skipped..][..count]));
        group.set_lowering(Some(lowering));
        group.run(allreduce_allpairs::plan(2)?, &[&input, &input], &mut views, ReduceOp::Sum)?;
        assert!(views.iter().all(|view| view.iter().zip(&input).all(|(&sum, own)| sum == 2 * own)));
        assert!(outputs.iter().all(|output| output[skipped + count] == 1));
    }
    Ok(())
}

#[test]
fn nothing_outside_the_buffers_is_touched() -> Result<(), Error> {
    let mut padded = vec![vec![9_u8; 64]; 4];
    let mut buffers: Vec<_> = padded.iter_mut().map(|buffer| &mut buffer[3..40]).collect();
    HostGroup::new(4)?.run_in_place(
        allreduce_ring::with(4).in_place(true).plan()?,
        &mut buffers,
        ReduceOp::Sum,
    )?;
    assert_eq!(padded, vec![[&[9; 3][..], &[36; 37], &[9; 24]].concat(); 4]);
    Ok(())
}

#[test]
fn a_call_that_does_not_fit_is_refused_before_anything_is_written() -> Result<(), Error> {
    let mut group = HostGroup::new(2)?;
    let mut refusal = |plan: &Plan, inputs: Option<&[usize]>, outputs: &[usize]| {
        let buffers =
            |lengths: &[usize]| Vec::from_iter(lengths.iter().map(|&length| vec![1_i32; length]));
        let mut written = buffers(outputs);
        let result = match inputs {
            Some(inputs) => group.run(plan, &buffers(inputs), &mut written, ReduceOp::Sum),
            None => group.run_in_place(plan, &mut written, ReduceOp::Sum),
        };
        assert_eq!(written, buffers(outputs));
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        error.to_string()
    };
    let (gather, in_place) =
        (allgather_ring::plan(2)?, allgather_ring::with(2).in_place(true).plan()?);
    assert_eq!(
        refusal(gather, Some(&[5, 5]), &[10, 9]),
        "rank 1's output has 9 elements, but allgather on 2 ranks with a count of 5 needs 10"
    );
    assert_eq!(
        refusal(in_place, None, &[7, 7]),
        "rank 0's buffer has 7 elements, but allgather on 2 ranks needs a multiple of 2"
    );
    assert!(refusal(gather, Some(&[5, 4]), &[10, 10]).starts_with("rank 1's input has 4"));
    assert_eq!(refusal(gather, Some(&[5]), &[10, 10]), "1 buffers were given for 2 ranks");
    assert!(refusal(gather, None, &[10, 10]).contains("out-of-place plan"));
    assert!(refusal(in_place, Some(&[5, 5]), &[10, 10]).contains("use `run_in_place`"));
    assert!(refusal(allgather_ring::plan(4)?, Some(&[5, 5]), &[10, 10]).contains("is for 4 ranks"));
    assert_correct::<f32>(&mut Group::Host(group), gather, 5, Operator::Sum)
}

#[test]
fn an_aborted_group_refuses_further_calls() -> Result<(), Error> {
    let mut group = HostGroup::new(2)?;
    group.abort_handle().abort();
    let result = group.run(allreduce_ring::plan(2)?, &[[1], [2]], &mut [[0], [0]], ReduceOp::Sum);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Aborted);
    Ok(())
}

#[test]
fn groups_need_a_possible_number_of_ranks() {
    for ranks in [0, usize::MAX] {
        assert_eq!(HostGroup::new(ranks).unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert_eq!(CudaGroup::new(ranks).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn a_cuda_group_opens_or_says_that_there_is_no_gpu() {
    match CudaGroup::new(2) {
        Ok(group) => assert_eq!(group.ranks(), 2),
        Err(error) => assert_eq!(error.kind(), ErrorKind::NoDevice, "{error}"),
    }
}

#[test]
fn a_buffer_that_a_rank_has_no_use_for_may_be_empty() -> Result<(), Error> {
    let mut group = HostGroup::new(3)?;
    let mut outputs = vec![vec![], vec![], vec![0; 6]];
    let gather = algorithms::gather_direct::with(3).root(2).compile()?;
    group.run(&gather, &[[1, 2], [3, 4], [5, 6]], &mut outputs, ReduceOp::Sum)?;
    assert_eq!(outputs[2], [1, 2, 3, 4, 5, 6]);

    let mut shares = [[0; 2]; 3];
    let scatter = algorithms::scatter_direct::with(3).root(2).compile()?;
    group.run(&scatter, &outputs, &mut shares, ReduceOp::Sum)?;
    assert_eq!(shares, [[1, 2], [3, 4], [5, 6]]);

    let other_root = algorithms::scatter_direct::compile(3)?;
    let error = group.run(&other_root, &outputs, &mut shares, ReduceOp::Sum).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    Ok(())
}

/// Each rank gets its two neighbours' sum, and then its own input.
#[collective(Custom, ranks = 4, outputs = 2, chunks = 3)]
fn neighbours(p: &Program) {
    for rank in 0..p.ranks() {
        let (left, right) = (p.input(p.prev(rank), ..), p.input(p.next(rank), ..));
        p.require(p.output(rank, ..3), [left, right]);
        p.require(p.output(rank, 3..), [p.input(rank, ..)]);
        left.copy_to(p.output(rank, ..3)).reduce(right);
        p.input(rank, ..).copy_to(p.output(rank, 3..));
    }
}

#[test]
fn a_custom_collective_runs_with_any_operator_that_does_not_scale() -> Result<(), Error> {
    let (mut group, plan) = (HostGroup::new(4)?, neighbours::plan(4)?);
    let (inputs, mut outputs) = ([[1], [10], [100], [1000]], [[0; 2]; 4]);
    group.run(plan, &inputs, &mut outputs, ReduceOp::Sum)?;
    assert_eq!(outputs, [[1010, 1], [101, 10], [1010, 100], [101, 1000]]);
    group.run(plan, &inputs, &mut outputs, ReduceOp::Min)?;
    assert_eq!(outputs.map(|output| output[0]), [10, 1, 10, 1]);
    let error = group.run(plan, &inputs, &mut outputs, ReduceOp::Avg).unwrap_err();
    assert_eq!(error.to_string(), "`neighbours` is a custom collective, which cannot use avg");
    Ok(())
}
