//! All that the turns have timed.

use std::collections::BTreeMap;

use super::contestant::Contestant;
use super::gpu::Layout;
use super::measure::Mode;
use super::turn::Timing;

/// A line of the plot.
pub(super) type Series = (Layout, Contestant, Mode);

#[derive(Default)]
pub(super) struct Results {
    pub(super) layouts: Vec<Layout>,
    pub(super) sizes: Vec<usize>,
    /// Times on anything else are never shown.
    pub(super) is_hardware: bool,
    /// By size, with a timing from each round.
    timings: BTreeMap<(Series, usize), Vec<Timing>>,
}

impl Results {
    pub(super) fn new(layouts: Vec<Layout>, sizes: Vec<usize>, is_hardware: bool) -> Self {
        Self { layouts, sizes, is_hardware, ..Self::default() }
    }

    pub(super) fn add(&mut self, layout: Layout, contestant: Contestant, timing: Timing) {
        let rounds = self.timings.entry(((layout, contestant, timing.mode), timing.bytes));
        let rounds = rounds.or_default();
        rounds.push(timing);
        rounds.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
    }

    /// The median over the rounds, in microseconds.
    pub(super) fn time(&self, series: Series, bytes: usize) -> Option<f64> {
        let rounds = self.timings.get(&(series, bytes))?;
        let [low, high] = [rounds.len() - 1, rounds.len()].map(|at| rounds[at / 2].microseconds);
        Some(low.midpoint(high))
    }

    /// How far the round furthest from the median is from it, as a part of it.
    pub(super) fn spread(&self, series: Series, bytes: usize) -> Option<f64> {
        let (median, rounds) = (self.time(series, bytes)?, &self.timings[&(series, bytes)]);
        let distances = rounds.iter().map(|round| (round.microseconds / median - 1.0).abs());
        distances.reduce(f64::max).filter(|_| rounds.len() > 1)
    }

    pub(super) fn label(&self, series: Series, bytes: usize) -> Option<&str> {
        Some(&self.timings.get(&(series, bytes))?[0].label)
    }

    /// Those with any timing.
    pub(super) fn contestants(&self, layout: Layout, mode: Mode) -> Vec<Contestant> {
        let series = self.timings.keys().map(|&(series, _)| series);
        let here = series.filter(|series| (series.0, series.2) == (layout, mode));
        let mut contestants = Vec::from_iter(here.map(|series| series.1));
        contestants.dedup();
        contestants
    }
}
