//! Irregular programs through the whole compiler, and on the host backend.
//!
//! `RINGSMITH_RANDOM_PROGRAMS` sets how many are compiled; a tenth as many are run.

use std::collections::{BTreeMap, BTreeSet};

use ringsmith::float8::F8E4M3;
use ringsmith::half::bf16;
use ringsmith::internal::{Rank, Share};
use ringsmith::prelude::*;
use ringsmith::{ErrorKind, Finding, FindingKind, Lowering, Operator, Target};
use ringsmith_measure::{Group, Problem, Sample};
use ringsmith_runtime::internal::{Tuning, op_for};
use ringsmith_suite::random::{RandomProgram, Verdict};
use ringsmith_suite::{plans, random};

fn programs() -> u64 {
    std::env::var("RINGSMITH_RANDOM_PROGRAMS").map_or(3000, |count| count.parse().unwrap())
}

/// With FIFOs no larger than the verifier asks for.
fn tight_group(ranks: usize) -> HostGroup {
    let mut group = HostGroup::new(ranks).unwrap();
    group.set_tuning(Tuning { fifo_bytes: 0, fifo_tiles: 0 });
    group.set_timeout(std::time::Duration::from_secs(60));
    group
}

fn assert_runs_correctly(plan: &Plan, operator: Operator) {
    let mut group = Group::Host(tight_group(plan.ranks()));
    for count in [3, 1201] {
        let problem = Problem::<i32>::new(plan, count, operator, 1).unwrap();
        assert_eq!(group.check(plan, &problem).unwrap(), 0, "{plan}, {operator}, count {count}");
    }
}

#[test]
fn correct_programs_compile_to_verified_plans_with_every_kind_of_step() {
    let mut kinds = BTreeSet::new();
    for seed in 0..programs() {
        let program = RandomProgram::new(seed, 6);
        let plan = program.compile().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let bit_identical = plan.is_bit_identical();
        assert_eq!(program.interpret(), Verdict::Correct { bit_identical }, "seed {seed}");
        assert!(
            program.max_blocks().is_none_or(|most| plan.blocks_per_rank() <= most),
            "seed {seed}"
        );
        let json = plan.to_json();
        kinds.extend(
            json.split("\"op\":\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()),
        );
    }
    assert_eq!(kinds.len(), 8, "{kinds:?}");
}

#[test]
fn edited_programs_are_refused_exactly_when_an_interpreter_finds_them_wrong() {
    let mut seen = BTreeMap::new();
    for seed in 0..programs() {
        let (mut program, mut rng) = (RandomProgram::new(seed, 6), fastrand::Rng::with_seed(!seed));
        (0..rng.u8(1..=2)).for_each(|_| program.edit(&mut rng));
        let verdict = match program.compile() {
            Ok(plan) => Verdict::Correct { bit_identical: plan.is_bit_identical() },
            Err(error) if error.kind() == ErrorKind::Program => Verdict::BreaksARule,
            Err(error) => {
                let kinds = BTreeSet::from_iter(error.findings().iter().map(Finding::kind));
                assert_eq!(kinds, BTreeSet::from([FindingKind::Result]), "seed {seed}: {error}");
                Verdict::WrongResult
            }
        };
        assert_eq!(verdict, program.interpret(), "seed {seed}");
        *seen.entry(format!("{verdict:?}")).or_insert(0) += 1;
    }
    println!("{seen:?}");
    assert_eq!(seen.len(), 4, "every verdict should occur: {seen:?}");
}

#[test]
fn they_compute_their_collective() {
    for seed in 0..programs() / 10 {
        let plan = RandomProgram::new(seed, 6).compile().unwrap();
        assert_runs_correctly(&plan, random::operator(&plan, seed));
    }
}

#[test]
fn every_lowering_gives_the_same_bits() {
    lowerings_agree::<f32>();
    lowerings_agree::<bf16>();
    lowerings_agree::<F8E4M3>();
}

fn lowerings_agree<T: Sample + PartialEq>() {
    let mut packet_runs = 0;
    for seed in 0..programs() / 10 {
        let plan = RandomProgram::new(seed, 6).compile().unwrap();
        let (mut group, mut rng) =
            (HostGroup::new(plan.ranks()).unwrap(), fastrand::Rng::with_seed(seed));
        let count = if seed % 50 == 0 { 300_001 } else { rng.usize(1..400) };
        let op = op_for(random::operator(&plan, seed), T::from_f64(0.3));
        let mut noise = |shares: usize| -> Vec<Vec<T>> {
            let mut buffer = |_| (0..shares * count).map(|_| T::from_f64(rng.f64())).collect();
            (0..plan.ranks()).map(&mut buffer).collect()
        };
        let [inputs, outputs] = [plan.input_shares(), plan.output_shares()];
        let (inputs, before) =
            (noise(inputs), noise(if plan.in_place() { inputs.max(outputs) } else { outputs }));
        let shape = plan.executable().shape;
        let mut results = |lowering| {
            let mut outputs = before.clone();
            group.set_lowering(Some(lowering));
            match plan.in_place() {
                true => group.run_in_place(&plan, &mut outputs, op),
                false => group.run(&plan, &inputs, &mut outputs, op),
            }?;
            // A plan may leave anything where there is no result.
            let result = |(rank, output): (usize, &Vec<T>)| {
                let shares = (0..plan.output_shares()).filter(|&index| {
                    let share = Share { rank: Rank(rank as u32), index: index as u32 };
                    shape.has_output(share.rank)
                        && (plan.collective() != Collective::Custom
                            || plan.postcondition().contains_key(&share))
                });
                let first = if output.len() > plan.output_shares() * count { rank } else { 0 };
                Vec::from_iter(
                    shares.map(|share| output[(first + share) * count..][..count].to_vec()),
                )
            };
            Ok::<_, ringsmith::Error>(Vec::from_iter(outputs.iter().enumerate().map(result)))
        };
        let through_fifos = results(Lowering::Fifo).unwrap();
        assert!(results(Lowering::Direct).unwrap() == through_fifos, "seed {seed}");
        match results(Lowering::Packets) {
            Err(error) => assert!(error.to_string().contains("do not fit"), "seed {seed}: {error}"),
            Ok(found) => {
                assert!(found == through_fifos, "seed {seed}");
                packet_runs += 1;
            }
        }
    }
    assert!(packet_runs > programs() / 30, "{packet_runs}");
}

#[test]
fn the_same_program_gives_the_same_bytes() {
    for seed in 0..300 {
        let [first, second] =
            [(); 2].map(|()| RandomProgram::new(seed, 6).compile().unwrap().to_json());
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn plans_that_need_deep_fifos_or_a_peer_for_order_run() {
    let halving = plans::halving_doubling::compile(8).unwrap();
    assert_eq!(halving.fifo_chunks(), 8);
    for plan in [
        halving,
        plans::doubling::compile(8).unwrap(),
        plans::ordered_through_peer(Protocol::LL).unwrap(),
    ] {
        assert_runs_correctly(&plan, Operator::PreMulSum);
    }
}

#[test]
fn instances_written_out_for_msccl_give_the_same_bits() {
    let mut compared = 0;
    for seed in 0..200 {
        let plan = random::plan(seed, Protocol::LL).unwrap();
        let exported = match plan.export(Target::Azure).fixed_root().ignore_limits().file() {
            Err(error) if error.kind() == ErrorKind::Unsupported => continue,
            xml => Plan::from_msccl_xml(xml.unwrap().text())
                .unwrap_or_else(|error| panic!("seed {seed}: {error}")),
        };
        let ranks = plan.ranks();
        let mut rng = fastrand::Rng::with_seed(seed);
        // A file does not say where a custom collective's shares end, so nothing may be left over.
        let whole_vectors = 4 * plan.executable().shape.chunks() * plan.instances();
        let count = if plan.collective() == Collective::Custom { 3 * whole_vectors } else { 157 };
        let mut noise = |shares: usize| -> Vec<Vec<f32>> {
            (0..ranks).map(|_| (0..shares * count).map(|_| rng.f32()).collect()).collect()
        };
        let (input_shares, output_shares) = (plan.input_shares(), plan.output_shares());
        let inputs = noise(input_shares);
        let outputs =
            noise(if plan.in_place() { input_shares.max(output_shares) } else { output_shares });
        let [ours, theirs] = [&plan, &exported].map(|plan| {
            let (mut group, mut outputs) = (tight_group(ranks), outputs.clone());
            match plan.in_place() {
                true => group.run_in_place(plan, &mut outputs, ReduceOp::Sum).unwrap(),
                false => group.run(plan, &inputs, &mut outputs, ReduceOp::Sum).unwrap(),
            }
            outputs
        });
        assert!(ours == theirs, "{plan}");
        compared += 1;
    }
    assert!(compared > 150, "only {compared} plans could be exported");
}
