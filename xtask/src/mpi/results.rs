//! The times of one case, and the ratios between them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Case, Contestant};
use crate::shell;

pub(super) struct Results {
    pub(super) case: Case,
    pub(super) sizes: Vec<usize>,
    /// In microseconds.
    pub(super) times: BTreeMap<Contestant, Rounds>,
}

/// A figure for each round and size.
pub(super) struct Rounds(Vec<Vec<f64>>);

/// A figure's median and range over the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub(super) median: f64,
    pub(super) least: f64,
    pub(super) most: f64,
}

#[derive(serde::Deserialize)]
pub(super) struct Row {
    pub(super) bytes: usize,
    pub(super) time_us: f64,
    pub(super) wrong: usize,
}

impl Results {
    pub(super) fn new(case: Case) -> Self {
        Self { case, sizes: Vec::new(), times: BTreeMap::new() }
    }

    /// Takes what a contestant printed in its next round.
    pub(super) fn add(&mut self, contestant: Contestant, output: &str) -> Result<()> {
        let (mut sizes, mut times) = (Vec::new(), Vec::new());
        for line in output.lines() {
            let Row { bytes, time_us, wrong } = serde_json::from_str(line)?;
            ensure!(wrong == 0, "{wrong} elements were wrong at {bytes} bytes");
            sizes.push(bytes);
            times.push(time_us);
        }
        ensure!(!sizes.is_empty(), "it timed nothing");
        let agreed = self.sizes.is_empty() || self.sizes == sizes;
        ensure!(agreed, "it timed {sizes:?} bytes, and the others {:?}", self.sizes);
        self.sizes = sizes;
        self.times.entry(contestant).or_insert(Rounds(Vec::new())).0.push(times);
        Ok(())
    }

    /// The time of the fastest of `dividends` over `divisor`'s, within each round and size.
    /// There is none if `divisor`, or all the others, did not run.
    pub(super) fn ratios(&self, dividends: &[Contestant], divisor: Contestant) -> Option<Rounds> {
        let dividends = Vec::from_iter(dividends.iter().filter_map(|one| self.times.get(one)));
        let ratio = |round: usize, size: usize, time: f64| {
            dividends.iter().map(|times| times.0[round][size] / time).reduce(f64::min)
        };
        let rounds = self.times.get(&divisor)?.0.iter().enumerate().map(|(round, times)| {
            times.iter().enumerate().map(|(size, &time)| ratio(round, size, time)).collect()
        });
        rounds.collect::<Option<_>>().map(Rounds)
    }
}

impl Rounds {
    pub(super) fn by_size(&self) -> Vec<Spread> {
        let at = |size: usize| Spread::of(self.0.iter().map(|round| round[size]).collect());
        (0..self.0[0].len()).map(at).collect()
    }

    /// Over the sizes of each round.
    pub(super) fn geometric_mean(&self) -> Spread {
        let mean = |round: &Vec<f64>| {
            (round.iter().map(|value| value.ln()).sum::<f64>() / round.len() as f64).exp()
        };
        Spread::of(self.0.iter().map(mean).collect())
    }
}

impl Spread {
    pub(super) fn of(mut values: Vec<f64>) -> Self {
        let median = shell::median(&mut values);
        Self { median, least: values[0], most: values[values.len() - 1] }
    }
}
