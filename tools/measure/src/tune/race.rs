//! Finds the fastest of several ways to make a call, on a machine whose speed drifts.
//!
//! A round times each in turn, and only times of one round are compared. All ranks see the same
//! times, so they come to the same decisions.

use ringsmith_compiler::Error;

/// After each round of a heat, those that are slower than the best by more than this drop out.
/// Any one timing may have been interrupted.
const MARGINS: [f64; 8] = [f64::INFINITY, 2.0, 1.5, 1.3, 1.25, 1.2, 1.2, 1.2];
/// Within this factor, the one that is preferred for other reasons wins.
const TIE: f64 = 1.02;

pub(super) struct Race<T> {
    /// Those that are still in it.
    runners: Vec<Runner<T>>,
    rounds: usize,
}

struct Runner<T> {
    entrant: T,
    /// Of one call, by round.
    times_us: Vec<f64>,
}

impl<T: PartialEq> Race<T> {
    pub(super) fn new(entrants: impl IntoIterator<Item = T>) -> Self {
        let mut runners = Vec::<Runner<T>>::new();
        for entrant in entrants {
            if runners.iter().all(|runner| runner.entrant != entrant) {
                runners.push(Runner { entrant, times_us: Vec::new() });
            }
        }
        Self { runners, rounds: 0 }
    }

    pub(super) fn is_open(&self) -> bool {
        self.runners.len() > 1
    }

    /// `time_us` is given an entrant and its last time.
    pub(super) fn run_round(
        &mut self,
        time_us: &mut impl FnMut(&T, Option<f64>) -> Result<f64, Error>,
    ) -> Result<(), Error> {
        // Nobody always runs first, or after the same one.
        let mut order = Vec::from_iter(&mut self.runners);
        fastrand::Rng::with_seed(self.rounds as u64).shuffle(&mut order);
        for Runner { entrant, times_us } in order {
            times_us.push(time_us(entrant, times_us.last().copied())?);
        }
        self.rounds += 1;
        Ok(())
    }

    /// Runs rounds while there is a contest. Returns who dropped out as hopeless at the first chance.
    pub(super) fn run_heat(
        &mut self,
        time_us: &mut impl FnMut(&T, Option<f64>) -> Result<f64, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut hopeless = Vec::new();
        for _ in MARGINS {
            if !self.is_open() {
                break;
            }
            self.run_round(time_us)?;
            // Noise only adds time, so nobody drops out whose best round was close.
            let margin = MARGINS[(self.rounds - 1).min(MARGINS.len() - 1)];
            let fastest = Vec::from_iter((0..self.rounds).map(|round| self.fastest_in(round)));
            let is_out = |runner: &mut Runner<T>| {
                runner.times_us.iter().zip(&fastest).all(|(own, fastest)| *own > margin * fastest)
            };
            let out = self.runners.extract_if(.., is_out).map(|runner| runner.entrant);
            let out = Vec::from_iter(out);
            if self.rounds == 2 {
                hopeless = out;
            }
        }
        Ok(hopeless)
    }

    fn fastest_in(&self, round: usize) -> f64 {
        self.runners.iter().map(|runner| runner.times_us[round]).fold(f64::INFINITY, f64::min)
    }

    /// Each one's typical time as a multiple of the round's fastest.
    fn scores(&self) -> impl Iterator<Item = (&T, f64)> {
        self.runners.iter().map(|runner| {
            let ratio = |round: usize| runner.times_us[round] / self.fastest_in(round);
            (&runner.entrant, typical((0..self.rounds).map(ratio)))
        })
    }

    pub(super) fn winner(&self, preferred: Option<&T>) -> Option<&T> {
        let (best, score) = self.scores().min_by(|one, other| one.1.total_cmp(&other.1))?;
        let tied = self.scores().find(|&(it, own)| Some(it) == preferred && own <= TIE * score);
        Some(tied.map_or(best, |(entrant, _)| entrant))
    }

    /// By round. It must still be in the race.
    pub(super) fn times_us(&self, entrant: &T) -> &[f64] {
        let runner = self.runners.iter().find(|runner| runner.entrant == *entrant);
        runner.map_or(&[], |runner| &runner.times_us)
    }
}

/// The mean of the middle half, or 1 of nothing. Unlike a median, it weighs both of two states
/// that a machine flips between.
pub(super) fn typical(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let middle = &values[values.len() / 4..values.len() - values.len() / 4];
    if middle.is_empty() { 1.0 } else { middle.iter().sum::<f64>() / middle.len() as f64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_wins_through_drift_and_spikes_and_the_hopeless_are_timed_twice() {
        for seed in 0..50 {
            let (mut rng, mut timings) = (fastrand::Rng::with_seed(seed), Vec::new());
            let mut race = Race::new([130, 100, 112, 2000, 100]);
            let mut time_us = |&cost: &u32, _| {
                timings.push(cost);
                let drift = 1.0 + timings.len() as f64 / 60.0;
                let spike = if timings.len() % 11 == seed as usize % 11 { 20.0 } else { 1.0 };
                Ok(f64::from(cost) * drift * spike * (1.0 + 0.04 * rng.f64()))
            };
            assert_eq!(race.run_heat(&mut time_us).unwrap(), [2000]);
            race.run_heat(&mut time_us).unwrap();
            assert_eq!(race.winner(Some(&112)), Some(&100), "seed {seed}");
            assert_eq!(timings.iter().filter(|&&cost| cost == 2000).count(), 2);
        }
    }

    #[test]
    fn a_tie_goes_to_the_preferred() {
        let mut race = Race::new([100, 101]);
        race.run_heat(&mut |&cost: &u32, _| Ok(f64::from(cost))).unwrap();
        assert_eq!((race.winner(None), race.winner(Some(&101))), (Some(&100), Some(&101)));
    }
}
