//! What the manual promises of default reductions, checked through communicators of either backend.

use anyhow::{Context, Result, ensure};
use ringsmith::float8::{F8E4M3, F8E5M2};
use ringsmith::half::{bf16, f16};
use ringsmith::prelude::*;
use ringsmith::{Communicator, Lowering, Options};
use ringsmith_measure::{Buffers, Measurable, Sample};

use crate::compare::ensure_same;

/// With `all`, the cases take every number of ranks from 2 to 32 at both counts.
const RANKS: &str = "RINGSMITH_ARITHMETIC_RANKS";
/// A prime, so that every plan's chunks are ragged.
pub const LARGE: usize = 200_003;

/// The numbers of ranks to check, each with a count: `usual`, unless more are asked for.
pub fn sizes(usual: &[(usize, usize)]) -> Vec<(usize, usize)> {
    match std::env::var(RANKS).as_deref() {
        Ok("all") => (2..=32).flat_map(|ranks| [(ranks, 4), (ranks, LARGE)]).collect(),
        _ => usual.to_vec(),
    }
}

fn all_reduce<B: Buffers, T: Sample>(
    comm: &Communicator<B>,
    values: Vec<T>,
    op: ReduceOp<T>,
) -> Result<Vec<T>> {
    let mut buffer = B::Ordinary::<T>::upload(comm, values)?;
    comm.all_reduce_in_place(&mut buffer, op)?;
    Ok(buffer.download(comm)?)
}

/// Means whose sums do not fit their type, and a sum that would stall if it were rounded on the way.
pub fn equal_terms<B: Buffers>(comm: &Communicator<B>, count: usize) -> Result<()> {
    fn check<B: Buffers, T: Sample>(
        comm: &Communicator<B>,
        count: usize,
        op: ReduceOp<T>,
        [each, expected]: [f64; 2],
    ) -> Result<()> {
        let found = all_reduce(comm, vec![T::from_f64(each); count], op)?;
        ensure_same(&found, &vec![T::from_f64(expected); count]).context(T::DATA_TYPE)
    }
    check::<B, f16>(comm, count, ReduceOp::Avg, [10_000.0; 2])?;
    check::<B, F8E4M3>(comm, count, ReduceOp::Avg, [96.0; 2])?;
    check::<B, F8E5M2>(comm, count, ReduceOp::Avg, [1.0; 2])?;
    check::<B, F8E4M3>(comm, count, ReduceOp::Sum, [1.0, comm.ranks() as f64])?;
    check::<B, i8>(comm, count, ReduceOp::Avg, [-100.0; 2])?;
    check::<B, i32>(comm, count, ReduceOp::Avg, [2e9; 2])
}

/// A rank's values, which are exactly `T`s.
fn values<T: Sample + Into<f64>>(rank: usize, count: usize) -> impl Iterator<Item = T> {
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    (0..count).map(move |_| T::from_f64(rng.f64() * 2.0 - 1.0))
}

/// The total error of a random sum, as a multiple of that of rounding the exact sums once.
pub fn error_of_sums<B: Buffers, T: Sample + Into<f64>>(
    comm: &Communicator<B>,
    count: usize,
) -> Result<f64> {
    let found = all_reduce(comm, values::<T>(comm.rank(), count).collect(), ReduceOp::Sum)?;
    // Each rank judges its own part of the result.
    let (mut sums, part) = (vec![0.0; count], comm.rank()..count);
    for rank in 0..comm.ranks() {
        sums.iter_mut().zip(values::<T>(rank, count)).for_each(|(sum, value)| *sum += value.into());
    }
    let error = |result: &dyn Fn(usize) -> T| -> f64 {
        part.clone().step_by(comm.ranks()).map(|at| (result(at).into() - sums[at]).abs()).sum()
    };
    let (own, least) = (error(&|at| found[at]), error(&|at| T::from_f64(sums[at])));
    Ok(if own == least { 1.0 } else { own / least })
}

/// The 16-bit floats' sums have the error of one rounding.
pub fn one_rounding<B: Buffers>(comm: &Communicator<B>, count: usize) -> Result<()> {
    let ratios = [error_of_sums::<B, bf16>(comm, count)?, error_of_sums::<B, f16>(comm, count)?];
    ensure!(
        ratios.iter().all(|&ratio| ratio <= 1.05),
        "bf16 and f16 have {ratios:?} times that error"
    );
    Ok(())
}

/// A row gets the bits of a sum in rank order, alone and at the end of a batch of `count` elements.
pub fn row_in_a_batch<B: Buffers>(comm: &Communicator<B>, count: usize) -> Result<()> {
    fn check<B: Buffers, T: Sample + Into<f64>>(
        comm: &Communicator<B>,
        count: usize,
    ) -> Result<()> {
        let length = count.min(257);
        let mut expected = vec![0.0_f32; length];
        for rank in 0..comm.ranks() {
            let row = values::<T>(rank, length);
            expected.iter_mut().zip(row).for_each(|(sum, value)| *sum += value.into() as f32);
        }
        let expected = Vec::from_iter(expected.into_iter().map(|sum| T::from_f64(sum.into())));
        let row = || values::<T>(comm.rank(), length);
        ensure_same(&all_reduce(comm, row().collect(), ReduceOp::Sum)?, &expected)
            .context("alone")?;
        let batch = values::<T>(100 + comm.rank(), count).chain(row()).collect();
        ensure_same(&all_reduce(comm, batch, ReduceOp::Sum)?[count..], &expected)
            .context("in a batch")
    }
    check::<B, f32>(comm, count).context("f32")?;
    check::<B, bf16>(comm, count).context("bf16")
}

/// All of the above.
pub fn promises<B: Buffers>(comm: &Communicator<B>, count: usize) -> Result<()> {
    equal_terms(comm, count)
        .and_then(|()| one_rounding(comm, count))
        .and_then(|()| row_in_a_batch(comm, count))
        .with_context(|| format!("{} ranks, {count} elements", comm.ranks()))
}

/// Every reducing collective gives an allreduce's bits, in any lowering, placement and kind of buffer.
pub fn same_bits_every_way<B: Buffers>(comm: &Communicator<B>, share: usize) -> Result<()> {
    let (rank, count, op) = (comm.rank(), comm.ranks() * share, ReduceOp::Avg);
    let own = Vec::from_iter(values::<bf16>(rank, count));
    let expected = all_reduce(comm, own.clone(), op)?;
    let input = B::Registered::<bf16>::upload(comm, own.clone())?;
    for &lowering in Lowering::ALL {
        let options = Options::new().with_lowering(lowering);
        let (caller, zeros) = (comm.with_options(&options), |length| {
            B::Registered::upload(comm, vec![bf16::ZERO; length])
        });
        let (mut whole, mut part, mut rooted) = (zeros(count)?, zeros(share)?, zeros(count)?);
        caller.all_reduce(&input, &mut whole, op)?;
        caller.reduce_scatter(&input, &mut part, op)?;
        caller.reduce(&input, Some(&mut rooted), op, 1)?;
        ensure_same(&whole.download(comm)?, &expected).context(lowering)?;
        ensure_same(&part.download(comm)?, &expected[rank * share..][..share]).context(lowering)?;
        if rank == 1 {
            ensure_same(&rooted.download(comm)?, &expected).context(lowering)?;
        }
    }
    // A ring that is asked for wide partial results rounds once too, so sums that f32 holds are alike.
    let options = Options::new().with_algorithm("allreduce_ring").with_wide_partials(true);
    let terms = vec![bf16::from_f32(if rank == 0 { 256.0 } else { 1.0 }); count];
    let mut buffer = B::Ordinary::upload(comm, terms)?;
    comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    ensure_same(&buffer.download(comm)?, &vec![bf16::from_f32(255.0 + comm.ranks() as f32); count])
}
