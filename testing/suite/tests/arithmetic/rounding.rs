//! That backends round where the plan says.

use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_ring};
use ringsmith::half::{bf16, f16};
use ringsmith::prelude::*;
use ringsmith::{DataType, Lowering, Operator, Rounding};
use ringsmith_suite::plans::twin_sums;
use ringsmith_suite::random::RandomProgram;

use crate::{bytes, run};

/// Works out the start of a `ReductionOrder`'s formula, and leaves the rest.
fn evaluate(formula: &mut &str, column: &[bf16]) -> f32 {
    let term = |formula: &mut &str| {
        if let Some((opening, rest)) =
            formula.split_once('(').filter(|it| ["", "round"].contains(&it.0))
        {
            *formula = rest;
            let sum = evaluate(formula, column);
            *formula = formula.strip_prefix(')').unwrap();
            return if opening.is_empty() { sum } else { bf16::from_f32(sum).to_f32() };
        }
        let (rank, rest) = formula.split_at(formula.find([' ', ')']).unwrap_or(formula.len()));
        *formula = rest;
        column[rank.parse::<usize>().unwrap()].to_f32()
    };
    let mut sum = term(formula);
    while let Some(rest) = formula.strip_prefix(" + ") {
        *formula = rest;
        sum += term(formula);
    }
    sum
}

#[test]
fn a_plans_order_is_what_every_lowering_computes() {
    let reductions = [Collective::AllReduce, Collective::Reduce];
    let built_ins = algorithms::ALL.iter().filter(|it| reductions.contains(&it.collective()));
    let built_ins =
        built_ins.flat_map(|it| [3, 6, 19].map(|ranks| it.with(ranks).compile().unwrap()));
    let random = (0..1500).map(|seed| RandomProgram::new(seed, 6).compile().unwrap());
    let plans = built_ins.chain(random).chain([twin_sums::compile(5).unwrap()]);
    let (mut rng, mut checked) = (fastrand::Rng::with_seed(0), 0);
    for plan in plans.filter(|it| reductions.contains(&it.collective()) && it.is_batch_invariant())
    {
        let plan = plan
            .with_rounding(if plan.name() == "twin_sums" {
                Rounding::Links
            } else {
                *rng.choice(Rounding::ALL).unwrap()
            })
            .unwrap();
        let Some(order) = plan.reduction_order().map(ToString::to_string) else { panic!("{plan}") };
        let mut values =
            |_| Vec::from_iter((0..99).map(|_| bf16::from_f32(rng.f32().powi(8) * 100.0)));
        let inputs = Vec::from_iter((0..plan.ranks()).map(&mut values));
        let expected = Vec::from_iter((0..99).map(|at| {
            let column = Vec::from_iter(inputs.iter().map(|input| input[at]));
            bf16::from_f32(evaluate(&mut &*order, &column))
        }));
        for outputs in Lowering::ALL.iter().filter_map(|&it| run(&plan, it, &inputs, ReduceOp::Sum))
        {
            let results = outputs
                .iter()
                .enumerate()
                .filter(|(rank, _)| plan.root().is_none_or(|it| it == *rank));
            results.for_each(|(rank, found)| {
                assert_eq!(found, &expected, "rank {rank} of {plan}: {order}")
            });
        }
        checked += 1;
    }
    assert!(checked > 60, "{checked}");
}

#[test]
fn a_sum_is_rounded_wherever_an_equal_one_crosses_a_link() {
    let order = twin_sums::plan(4).unwrap().reduction_order().unwrap();
    assert_eq!(order.to_string(), "round(round(0 + 1) + 2 + 3)");
    assert_eq!((order.is_rank_order(), order.roundings()), (true, 2));
}

#[test]
fn a_float_mean_sends_no_more_than_a_sum() {
    let ring = allreduce_ring::plan(8).unwrap();
    let sent = |data_type, operator, rounding| -> u32 {
        let executable = ring.specialised(data_type, operator, rounding).executable();
        executable.ranks.iter().flatten().map(|block| block.chunks_sent()).sum()
    };
    for data_type in [DataType::F16, DataType::Bf16, DataType::F32, DataType::F64] {
        assert_eq!(sent(data_type, Operator::Avg, None), 8 * 14, "{data_type}");
    }
    // Of a chunk's 14 hops, the first carries an input and the last 7 the result.
    assert_eq!(sent(DataType::Bf16, Operator::Sum, Some(Rounding::Results)), 8 * (14 + 6));
    assert_eq!(sent(DataType::F8E4M3, Operator::Sum, None), 8 * (14 + 6 * 3));
}

#[test]
fn a_mean_of_extremes_is_that_extreme() {
    fn check<T: ringsmith::Element>(plan: &Plan, values: Vec<T>) {
        let outputs =
            run(plan, Lowering::Fifo, &vec![values.clone(); plan.ranks()], ReduceOp::Avg).unwrap();
        assert_eq!(bytes(&outputs[0]), bytes(&values), "{plan}, {}", T::DATA_TYPE);
    }
    let plan = &allreduce_allpairs::compile(21).unwrap();
    check(plan, vec![f16::MAX, f16::MIN, f16::from_bits(1), f16::INFINITY]);
    check(plan, vec![bf16::MAX, bf16::MIN, bf16::from_bits(1), bf16::NEG_INFINITY]);
    check(plan, vec![f32::MAX, f32::MIN, f32::from_bits(1), -0.0]);
    check(plan, vec![f64::from_bits(1), f64::INFINITY, 2_f64.powi(1023)]);
}

#[test]
fn partial_means_that_round_up_do_not_overflow() {
    // Past 256 terms, a bf16 cannot count them.
    for ranks in [259, 263, 387, 511] {
        let plan = algorithms::allreduce_double_tree::compile(ranks).unwrap();
        let outputs =
            run(&plan, Lowering::Fifo, &vec![vec![bf16::MAX; 32]; ranks], ReduceOp::Avg).unwrap();
        assert!(
            outputs[0]
                .iter()
                .all(|mean| mean.is_finite() && mean.to_f64() > 0.97 * bf16::MAX.to_f64())
        );
    }
}

#[test]
fn an_export_warns_where_its_target_computes_something_else() {
    let (ring, allpairs) = (allreduce_ring::plan(4).unwrap(), allreduce_allpairs::plan(4).unwrap());
    let wide = ring.with_rounding(Rounding::Results).unwrap();
    let gather = algorithms::allgather_ring::plan(4).unwrap();
    for (plan, target, data_type, operator, words) in [
        (ring, Target::Rccl, DataType::F32, Operator::Avg, Some("never runs a file for avg")),
        (ring, Target::Mscclpp, DataType::F32, Operator::Max, Some("would compute a sum")),
        (ring, Target::Azure, DataType::I32, Operator::BitOr, Some("has no bor")),
        (ring, Target::Msccl, DataType::I16, Operator::Sum, Some("cannot reduce i16")),
        (ring, Target::Rccl, DataType::F8E4M3, Operator::Sum, Some("after every operation")),
        (allpairs, Target::Rccl, DataType::Bf16, Operator::Sum, Some("after every operation")),
        (&wide, Target::Rccl, DataType::F32, Operator::Sum, Some("travel wide")),
        (ring, Target::Rccl, DataType::Bf16, Operator::Sum, None),
        (allpairs, Target::Rccl, DataType::Bf16, Operator::Max, None),
        (gather, Target::Rccl, DataType::F32, Operator::Avg, None),
    ] {
        let file = plan.export(target).reduction(data_type, operator).file().unwrap();
        let is_expected = |warning: &String| words.is_some_and(|words| warning.contains(words));
        assert_eq!(
            file.warnings().len(),
            usize::from(words.is_some()),
            "{plan} {data_type} {operator}"
        );
        assert!(file.warnings().iter().all(is_expected), "{:?}", file.warnings());
    }
}
