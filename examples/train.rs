//! Trains a small network data-parallel across processes, and compares it with training alone.
//!
//! Run it under `mpirun`, `srun` or `torchrun`, or by itself, when it starts four ranks.

use std::process::Command;

use ringsmith::prelude::*;
use ringsmith::{Invitation, UniqueId};

const HIDDEN: usize = 16;
/// For each hidden unit: its two input weights, its bias, and its output weight.
const PARAMETERS: usize = 4 * HIDDEN;
const SAMPLES: usize = 256;
const STEPS: usize = 500;
const LEARNING_RATE: f64 = 0.1;
const OWN_RANKS: usize = 4;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Fallible<()> {
    let invitation = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [id, rank] => Invitation::new(id.parse()?, rank.parse()?, OWN_RANKS),
        _ => match Invitation::from_env() {
            Ok(launched) => launched,
            Err(reason) => return start_ranks(&reason),
        },
    };
    let communicator = HostCommunicator::join(&invitation)?;
    let (rank, ranks) = (communicator.rank(), communicator.ranks());

    // Each rank draws other weights, and all start from rank 0's.
    let mut start = random_weights(rank as u64);
    communicator.broadcast_in_place(&mut start, 0)?;
    let own_samples = Vec::from_iter((rank..SAMPLES).step_by(ranks));
    let (weights, loss) =
        train(start, &own_samples, |sums| communicator.all_reduce_in_place(sums, ReduceOp::Sum))?;

    let (expected, _) = train(random_weights(0), &Vec::from_iter(0..SAMPLES), |_| Ok(()))?;
    let mut difference =
        [weights.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)];
    communicator.all_reduce_in_place(&mut difference, ReduceOp::Max)?;
    if rank == 0 {
        println!(
            "{ranks} processes, {STEPS} steps: the loss went from {:.4} to {:.4}",
            loss[0],
            loss[STEPS - 1]
        );
        println!("the weights are within {:.1e} of one process's", difference[0]);
    }
    // Only the order of additions differs.
    if difference[0] < 1e-9 && loss[STEPS - 1] < loss[0] {
        Ok(())
    } else {
        Err("the results do not match".into())
    }
}

fn start_ranks(reason: &ringsmith::Error) -> Fallible<()> {
    println!("starting {OWN_RANKS} ranks ({reason})");
    let (program, id) = (std::env::current_exe()?, UniqueId::new()?.to_string());
    let start = |rank: usize| Command::new(&program).args([&id, &rank.to_string()]).spawn();
    let mut all_succeeded = true;
    for mut rank in (0..OWN_RANKS).map(start).collect::<Result<Vec<_>, _>>()? {
        all_succeeded &= rank.wait()?.success();
    }
    if all_succeeded { Ok(()) } else { Err("a rank failed".into()) }
}

fn random_weights(seed: u64) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..PARAMETERS).map(|_| rng.f64() - 0.5).collect()
}

/// Gradient descent. `add_others` adds the other ranks' sums to this one's. Returns each step's loss too.
fn train(
    mut weights: Vec<f64>,
    samples: &[usize],
    add_others: impl Fn(&mut [f64]) -> Result<(), ringsmith::Error>,
) -> Fallible<(Vec<f64>, Vec<f64>)> {
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        // The gradient, and then the loss.
        let mut sums = [0.0; PARAMETERS + 1];
        samples.iter().for_each(|&sample| add_gradient(&weights, sample, &mut sums));
        add_others(&mut sums)?;
        for (weight, sum) in weights.iter_mut().zip(sums) {
            *weight -= LEARNING_RATE * sum / SAMPLES as f64;
        }
        losses.push(sums[PARAMETERS] / SAMPLES as f64);
    }
    Ok((weights, losses))
}

/// The network learns sin(2x) + y / 2 on a grid.
fn add_gradient(weights: &[f64], sample: usize, sums: &mut [f64]) {
    let [x, y] = [sample % 16, sample / 16].map(|step| step as f64 / 7.5 - 1.0);
    let (units, _) = weights.as_chunks::<4>();
    let activation = |[wx, wy, bias, _]: &[f64; 4]| (wx * x + wy * y + bias).tanh();
    let error = units.iter().map(|unit| unit[3] * activation(unit)).sum::<f64>()
        - ((2.0 * x).sin() + y / 2.0);
    for (unit, sums) in units.iter().zip(sums.chunks_mut(4)) {
        let slope = error * unit[3] * (1.0 - activation(unit).powi(2));
        let gradient = [slope * x, slope * y, slope, error * activation(unit)];
        sums.iter_mut().zip(gradient).for_each(|(sum, part)| *sum += part);
    }
    sums[PARAMETERS] += error * error / 2.0;
}
