//! Random inputs with known results, for checking a run. It shares nothing with the backends.
//!
//! The values are small integers, chosen so that no partial result is ever rounded. The right
//! answer is then the same in any order, and is compared exactly.

use std::ops::Range;

use ringsmith_compiler::internal::{Rank, Shape, Share};
use ringsmith_compiler::{Collective, DataType, Error, ErrorKind, Operator, Plan};
use ringsmith_runtime::internal::op_for;
use ringsmith_runtime::{Element, ReduceOp, float8, half};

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
    i16: 1 << 13, true, |x| x as i16;
    u16: 1 << 14, false, |x| x as u16;
    bool: 1, false, |x| x != 0.0;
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
    shape: Shape,
    pub(crate) count: usize,
    pub(crate) operator: Operator,
    /// By rank.
    pub inputs: Vec<Vec<T>>,
    /// The operator to run it with.
    pub op: ReduceOp<T>,
    /// The reduction of the inputs, if the collective reduces.
    reduced: Vec<T>,
    /// The output shares that a custom collective promises.
    promised: Vec<(Share, Vec<T>)>,
}

impl<T: Sample> Problem<T> {
    /// A call of `plan`'s collective. `count` is NCCL's.
    pub fn new(plan: &Plan, count: usize, operator: Operator, seed: u64) -> Result<Self, Error> {
        let shape = plan.executable().shape;
        let length = count.saturating_mul(shape.input_shares());
        let inputs = (0..shape.ranks()).map(|_| filled(length, T::zeroed()));
        let mut problem = Self {
            shape,
            count,
            operator,
            inputs: inputs.collect::<Result<_, _>>()?,
            op: op_for(operator, T::from_f64(SCALAR)),
            reduced: Vec::new(),
            promised: Vec::new(),
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        match shape.collective() {
            Collective::Custom => problem.draw_custom(&mut rng, plan, operator)?,
            collective => {
                problem.draw_standard(&mut rng, collective.reduces().then_some(operator))?
            }
        }
        Ok(problem)
    }

    fn draw_standard(
        &mut self,
        rng: &mut fastrand::Rng,
        operator: Option<Operator>,
    ) -> Result<(), Error> {
        let length = self.inputs[0].len();
        self.reduced = filled(operator.map_or(0, |_| length), T::zeroed())?;
        let mut column = vec![0.0; self.inputs.len()];
        for at in 0..length {
            draw::<T>(rng, operator.unwrap_or(Operator::Max), &mut column);
            for (input, &value) in self.inputs.iter_mut().zip(&column) {
                input[at] = T::from_f64(value);
            }
            if let Some(operator) = operator {
                self.reduced[at] = T::from_f64(reduce(operator, &column));
            }
        }
        Ok(())
    }

    /// Any shares may be reduced together, so a column is one element of them all.
    fn draw_custom(
        &mut self,
        rng: &mut fastrand::Rng,
        plan: &Plan,
        operator: Operator,
    ) -> Result<(), Error> {
        let postcondition = plan.postcondition();
        if postcondition.is_empty() {
            let name = plan.name();
            return Err(Error::invalid(format!(
                "`{name}` does not say what it computes, so a run cannot be checked"
            )));
        }
        for &output in postcondition.keys() {
            self.promised.push((output, filled(self.count, T::zeroed())?));
        }
        let only_copies = postcondition.values().all(|sources| sources.len() == 1);
        let shares = self.shape.input_shares();
        let (mut column, mut parts) = (vec![0.0; self.inputs.len() * shares], Vec::new());
        for at in 0..self.count {
            draw::<T>(rng, if only_copies { Operator::Max } else { operator }, &mut column);
            for (place, &value) in column.iter().enumerate() {
                self.inputs[place / shares][place % shares * self.count + at] = T::from_f64(value);
            }
            for ((_, result), sources) in self.promised.iter_mut().zip(postcondition.values()) {
                parts.clear();
                parts.extend(
                    sources.iter().map(|s| column[s.rank.index() * shares + s.index as usize]),
                );
                result[at] = T::from_f64(reduce(operator, &parts));
            }
        }
        Ok(())
    }

    fn share(&self, index: usize) -> Range<usize> {
        index * self.count..(index + 1) * self.count
    }

    /// Outputs to pass to the call: noise, with the inputs placed in them if it is in place.
    pub fn outputs(&self, in_place: bool) -> Result<Vec<Vec<T>>, Error> {
        let own = self.count * self.shape.output_shares();
        let noise = bytemuck::checked::try_pod_read_unaligned(&[0x7b; 8][..size_of::<T>()]);
        let noise = noise.unwrap_or(T::from_f64(1.0));
        let output = |(rank, input): (usize, &Vec<T>)| {
            let length = if in_place { own.max(input.len()) } else { own };
            let mut output = filled(length, noise)?;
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
        outputs.iter().enumerate().map(|(rank, output)| self.wrong_on(rank, output)).sum()
    }

    /// The same, for one rank.
    pub(crate) fn wrong_on(&self, rank: usize, output: &[T]) -> usize {
        let from_each_rank = |output: &[T], index: usize| -> usize {
            let inputs = self.inputs.iter().enumerate();
            inputs
                .map(|(peer, input)| {
                    differences(&output[self.share(peer)], &input[self.share(index)])
                })
                .sum()
        };
        let own_share = |rank: usize, output: &[T], whole: &[T]| {
            let own = if output.len() > self.count { &output[self.share(rank)] } else { output };
            differences(own, &whole[self.share(rank)])
        };
        let from_root = &self.inputs[self.shape.root().index()];
        match self.shape.collective() {
            _ if !self.shape.has_output(Rank(rank as u32)) => 0,
            Collective::AllReduce | Collective::Reduce => differences(output, &self.reduced),
            Collective::AllGather | Collective::Gather => from_each_rank(output, 0),
            Collective::AllToAll => from_each_rank(output, rank),
            Collective::ReduceScatter => own_share(rank, output, &self.reduced),
            Collective::Scatter => own_share(rank, output, from_root),
            Collective::Broadcast => differences(output, from_root),
            _ => {
                let own = self.promised.iter().filter(|(share, _)| share.rank.index() == rank);
                own.map(|(share, result)| {
                    differences(&output[self.share(share.index as usize)], result)
                })
                .sum()
            }
        }
    }
}

pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    let refusal = |_| Error::new(ErrorKind::System, format!("cannot allocate {length} elements"));
    values.try_reserve_exact(length).map_err(refusal)?;
    values.resize(length, value);
    Ok(values)
}

/// Every rank's value of one element.
fn draw<T: Sample>(rng: &mut fastrand::Rng, operator: Operator, column: &mut [f64]) {
    let ranks = column.len();
    let up_to = |rng: &mut fastrand::Rng, most: i64| {
        rng.i64(if T::SIGNED { -most } else { 0 }..=most) as f64
    };
    match operator {
        // Independent values would nearly always make these all zeros or all ones.
        Operator::BitAnd | Operator::BitOr => {
            column.fill(up_to(rng, T::EXACT_UP_TO));
            column[rng.usize(..ranks)] = up_to(rng, T::EXACT_UP_TO);
        }
        Operator::Prod if T::DATA_TYPE == DataType::Bool => {
            draw::<T>(rng, Operator::BitAnd, column)
        }
        Operator::Min | Operator::Max | Operator::MinNum | Operator::MaxNum | Operator::BitXor => {
            column.fill_with(|| up_to(rng, T::EXACT_UP_TO))
        }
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
    let bits = values.clone().map(|value| value as i64);
    match operator {
        Operator::BitAnd => bits.fold(-1, |all, value| all & value) as f64,
        Operator::BitOr => bits.fold(0, |all, value| all | value) as f64,
        Operator::BitXor => bits.fold(0, |all, value| all ^ value) as f64,
        Operator::Prod => values.product(),
        Operator::Min | Operator::MinNum => values.fold(f64::INFINITY, f64::min),
        Operator::Max | Operator::MaxNum => values.fold(f64::NEG_INFINITY, f64::max),
        Operator::Avg | Operator::WrappingAvg => values.sum::<f64>() / column.len() as f64,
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
