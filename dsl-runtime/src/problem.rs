//! Random inputs with known results, for checking a run. It shares nothing with the backends.
//!
//! The values are small integers, chosen so that no partial result is ever rounded. The right
//! answer is then the same in any order, and is compared exactly.

use ringsmith_compiler::{Collective, Error, ErrorKind, Operator};

use crate::{Element, ReduceOp};

/// A pre-multiplied sum's scalar.
const SCALAR: f64 = 2.0;

/// An element type that test data can be made for.
pub trait Sample: Element {
    /// The type holds every integer up to this exactly, and twice each.
    const EXACT_UP_TO: i64;
    /// Whether it has negative values.
    const SIGNED: bool;

    /// Floats round to nearest, and integers towards zero.
    fn from_f64(value: f64) -> Self;
}

macro_rules! samples {
    ($($type:ty: $exact:expr, $signed:literal, $from:expr;)+) => {$(
        impl Sample for $type {
            const EXACT_UP_TO: i64 = $exact;
            const SIGNED: bool = $signed;

            fn from_f64(value: f64) -> Self {
                $from(value)
            }
        }
    )+};
}

samples! {
    i8: 63, true, |x| x as i8;
    u8: 127, false, |x| x as u8;
    i32: 1 << 29, true, |x| x as i32;
    u32: 1 << 30, false, |x| x as u32;
    i64: 1 << 40, true, |x| x as i64;
    u64: 1 << 40, false, |x| x as u64;
    half::f16: 2048, true, half::f16::from_f64;
    half::bf16: 256, true, half::bf16::from_f64;
    f32: 1 << 24, true, |x| x as f32;
    f64: 1 << 52, true, |x| x;
    float8::F8E4M3: 16, true, float8::F8E4M3::from_f64;
    float8::F8E5M2: 8, true, float8::F8E5M2::from_f64;
}

/// The inputs of one call, and what its outputs must be.
#[derive(Debug)]
pub struct Problem<T> {
    collective: Collective,
    count: usize,
    /// By rank.
    pub inputs: Vec<Vec<T>>,
    /// The operator to run it with.
    pub op: ReduceOp<T>,
    /// The reduction of the inputs, if the collective reduces.
    reduced: Vec<T>,
}

impl<T: Sample> Problem<T> {
    /// `count` is NCCL's.
    pub fn new(
        collective: Collective,
        ranks: usize,
        count: usize,
        operator: Operator,
        seed: u64,
    ) -> Result<Self, Error> {
        let length = count.saturating_mul(collective.input_shares(ranks));
        let mut inputs =
            (0..ranks).map(|_| with_capacity(length)).collect::<Result<Vec<_>, _>>()?;
        let operator = if collective.reduces() { operator } else { Operator::Max };
        let mut reduced = with_capacity(if collective.reduces() { length } else { 0 })?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut column = vec![0.0; ranks];
        for _ in 0..length {
            draw::<T>(&mut rng, operator, &mut column);
            inputs
                .iter_mut()
                .zip(&column)
                .for_each(|(input, &value)| input.push(T::from_f64(value)));
            if collective.reduces() {
                reduced.push(T::from_f64(reduce(operator, &column)));
            }
        }
        Ok(Self { collective, count, inputs, op: op_for(operator, T::from_f64(SCALAR)), reduced })
    }

    /// Outputs to pass to the call: noise, with the inputs placed in them if it is in place.
    pub fn outputs(&self, in_place: bool) -> Result<Vec<Vec<T>>, Error> {
        let own = self.count * self.collective.output_shares(self.inputs.len());
        let noise = bytemuck::pod_read_unaligned(&[0x7b; 8][..size_of::<T>()]);
        let output = |(rank, input): (usize, &Vec<T>)| {
            let length = if in_place { own.max(input.len()) } else { own };
            let mut output = with_capacity(length)?;
            output.resize(length, noise);
            if in_place {
                let start = if input.len() < length { rank * self.count } else { 0 };
                output[start..start + input.len()].copy_from_slice(input);
            }
            Ok(output)
        };
        self.inputs.iter().enumerate().map(output).collect()
    }

    /// How many elements are wrong in what [`outputs`](Self::outputs) gave, after the call.
    pub fn wrong(&self, outputs: &[Vec<T>]) -> usize {
        let share = |index: usize| index * self.count..(index + 1) * self.count;
        let from_each_rank = |output: &[T], index: usize| -> usize {
            let inputs = self.inputs.iter().enumerate();
            inputs
                .map(|(peer, input)| differences(&output[share(peer)], &input[share(index)]))
                .sum()
        };
        let wrong_on = |(rank, output): (usize, &Vec<T>)| match self.collective {
            Collective::AllGather => from_each_rank(output, 0),
            Collective::AllToAll => from_each_rank(output, rank),
            Collective::ReduceScatter => {
                let own = if output.len() > self.count { &output[share(rank)] } else { output };
                differences(own, &self.reduced[share(rank)])
            }
            _ => differences(output, &self.reduced),
        };
        outputs.iter().enumerate().map(wrong_on).sum()
    }
}

/// The call's form of `operator`.
pub fn op_for<T>(operator: Operator, scalar: T) -> ReduceOp<T> {
    match operator {
        Operator::Prod => ReduceOp::Prod,
        Operator::Min => ReduceOp::Min,
        Operator::Max => ReduceOp::Max,
        Operator::Avg => ReduceOp::Avg,
        Operator::PreMulSum => ReduceOp::PreMulSum(scalar),
        _ => ReduceOp::Sum,
    }
}

fn with_capacity<T>(length: usize) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    match values.try_reserve_exact(length) {
        Ok(()) => Ok(values),
        Err(_) => Err(Error::new(ErrorKind::System, format!("cannot allocate {length} elements"))),
    }
}

/// Every rank's value of one element.
fn draw<T: Sample>(rng: &mut fastrand::Rng, operator: Operator, column: &mut [f64]) {
    let ranks = column.len();
    let up_to = |rng: &mut fastrand::Rng, most: i64| {
        rng.i64(if T::SIGNED { -most } else { 0 }..=most) as f64
    };
    match operator {
        Operator::Min | Operator::Max => column.fill_with(|| up_to(rng, T::EXACT_UP_TO)),
        Operator::Prod => {
            column.fill_with(|| if T::SIGNED && rng.bool() { -1.0 } else { 1.0 });
            for factor in [2.0, 2.0, 3.0] {
                column[rng.usize(..ranks)] *= factor;
            }
        }
        _ => {
            // With more ranks than the type can count, only some of them contribute.
            let contributors = ranks.min(T::EXACT_UP_TO as usize);
            column.fill(0.0);
            column[..contributors].fill_with(|| up_to(rng, T::EXACT_UP_TO / contributors as i64));
            if contributors < ranks {
                rng.shuffle(column);
            }
        }
    }
}

fn reduce(operator: Operator, column: &[f64]) -> f64 {
    let values = column.iter().copied();
    match operator {
        Operator::Prod => values.product(),
        Operator::Min => values.fold(f64::INFINITY, f64::min),
        Operator::Max => values.fold(f64::NEG_INFINITY, f64::max),
        Operator::Avg => values.sum::<f64>() / column.len() as f64,
        Operator::PreMulSum => values.map(|value| value * SCALAR).sum(),
        _ => values.sum(),
    }
}

fn differences<T: Element>(found: &[T], expected: &[T]) -> usize {
    if bytemuck::cast_slice::<T, u8>(found) == bytemuck::cast_slice::<T, u8>(expected) {
        return 0;
    }
    found
        .iter()
        .zip(expected)
        .filter(|(a, b)| bytemuck::bytes_of(*a) != bytemuck::bytes_of(*b))
        .count()
}
