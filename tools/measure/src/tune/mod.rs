//! Measures a tuning table on a live job, and how good a communicator's choices are.

mod race;
mod track;

use race::{Race, typical};
use ringsmith_compiler::Error;
use ringsmith_runtime::internal::{CandidateName, Row, Series};
use ringsmith_runtime::{Communicator, Kind, TuningTable};
use track::Track;

use crate::buffers::Buffers;

/// From here time is all bandwidth, so what is hopeless at one size is so at the next.
const HOPELESS_STAYS_FROM: u64 = 1 << 20;
/// Of the timings in which a selected candidate meets the best.
const AUDIT_ROUNDS: usize = 16;

/// What to measure. All ranks give the same, and call the same methods together.
#[derive(Debug)]
pub struct Tuner<'a, B: Buffers> {
    /// Its algorithms are the candidates. Its tuning table is lost.
    pub communicator: &'a Communicator<B>,
    /// The kinds of call.
    pub series: &'a [Series],
    /// Of a rank's larger buffer, rising.
    pub sizes: &'a [usize],
    /// How often to go through them all. After the first time, only close contests are left.
    pub passes: usize,
    /// Whether a reduction's candidates must add in rank order and round once.
    pub is_batch_invariant: bool,
}

/// How the choices for one series and size compare with the best candidate.
#[derive(Debug)]
pub struct Verdict {
    /// The kind of call.
    pub series: Series,
    /// Its size.
    pub bytes: u64,
    /// The fastest candidate, and the time of its call in µs.
    pub best: (CandidateName, f64),
    /// What the table selects, and its time as a multiple of that.
    pub tuned: (CandidateName, f64),
    /// The same without a table.
    pub untuned: (CandidateName, f64),
}

/// By size.
type Races<'a, B> = Vec<(Track<'a, B>, Race<CandidateName>)>;

impl<'a, B: Buffers> Tuner<'a, B> {
    /// How often [`tune`](Self::tune) or [`audit`](Self::audit) reports a step.
    pub fn steps(&self) -> usize {
        (self.passes + 1) * self.series.len() * self.sizes.len()
    }

    /// The fastest candidate at each size, whose result has been checked.
    pub fn tune(&self, step: &mut dyn FnMut(Series)) -> Result<TuningTable, Error> {
        let mut rows = Vec::<Row>::new();
        for (&series, races) in self.series.iter().zip(self.race(step)?) {
            // Where it is a tie, fewer rows are better.
            let (mut last, mut from) = (None, self.sizes.first().map_or(0, |first| first / 2 + 1));
            if self.sizes.first().is_some_and(|&first| first <= 8) {
                from = 0;
            }
            for ((track, race), &to) in races.iter().zip(self.sizes) {
                let winner = race.winner(last);
                winner.map_or(Ok(()), |winner| track.check(winner))?;
                match (rows.last_mut(), winner) {
                    (_, None) => {}
                    (Some(row), _) if winner == last => row.bytes = *row.bytes.start()..=to as u64,
                    (_, Some(winner)) => {
                        let bytes = from as u64..=to as u64;
                        rows.push(Row { series, bytes, candidate: winner.clone() });
                    }
                }
                (last, from) = (winner, to + 1);
                step(series);
            }
        }
        self.communicator.table_of(rows)
    }

    /// Races all candidates afresh, and then times the winner again beside what is selected.
    pub fn audit(
        &self,
        table: &TuningTable,
        step: &mut dyn FnMut(Series),
    ) -> Result<Vec<Verdict>, Error> {
        self.communicator.set_tuning_table(Some(table))?;
        let mut verdicts = Vec::new();
        for (&series, races) in self.series.iter().zip(self.race(step)?) {
            for (track, race) in &races {
                let (tuned, untuned) =
                    (track.selected_with(Some(table))?, track.selected_with(None)?);
                let finalists = [race.winner(None).unwrap_or(&tuned), &tuned, &untuned];
                let (mut decider, mut stopwatch) =
                    (Race::new(finalists.map(Clone::clone)), track.stopwatch()?);
                (0..AUDIT_ROUNDS).try_for_each(|_| decider.run_round(&mut stopwatch))?;
                let best = decider.winner(None).unwrap_or(&tuned);
                let best_us = decider.times_us(best);
                let against_best = |candidate: &CandidateName| {
                    let pairs = decider.times_us(candidate).iter().zip(best_us);
                    (candidate.clone(), typical(pairs.map(|(own, best)| own / best)))
                };
                verdicts.push(Verdict {
                    series,
                    bytes: track.bytes(),
                    best: (best.clone(), typical(best_us.iter().copied())),
                    tuned: against_best(&tuned),
                    untuned: against_best(&untuned),
                });
                step(series);
            }
        }
        Ok(verdicts)
    }

    /// By series.
    fn race(&self, step: &mut dyn FnMut(Series)) -> Result<Vec<Races<'a, B>>, Error> {
        self.check_algorithms()?;
        let first_passes = self.series.iter().map(|&series| self.first_pass(series, step));
        let mut all = first_passes.collect::<Result<Vec<_>, _>>()?;
        // Coming back later lets each contest see the machine in another state.
        for _ in 1..self.passes {
            for (&series, races) in self.series.iter().zip(&mut all) {
                for (track, race) in races {
                    if race.is_open() {
                        race.run_heat(&mut track.stopwatch()?)?;
                    }
                    step(series);
                }
            }
        }
        Ok(all)
    }

    fn first_pass(
        &self,
        series: Series,
        step: &mut dyn FnMut(Series),
    ) -> Result<Races<'a, B>, Error> {
        let (mut races, mut dropped) = (Races::new(), Vec::new());
        for &bytes in self.sizes {
            let track = Track::new(self.communicator, series, bytes, self.is_batch_invariant)?;
            let candidates = track.candidates()?;
            // They were hopeless beside one that cannot run this size.
            if let Some(leader) = races.last().and_then(|(_, race)| race.winner(None))
                && !candidates
                    .iter()
                    .any(|it| (&it.algorithm, it.lowering) == (&leader.algorithm, leader.lowering))
            {
                dropped.clear();
            }
            let mut race = Race::new(candidates.into_iter().filter(|it| !dropped.contains(it)));
            let hopeless = race.run_heat(&mut track.stopwatch()?)?;
            if track.bytes() >= HOPELESS_STAYS_FROM {
                dropped.extend(hopeless);
            }
            races.push((track, race));
            step(series);
        }
        Ok(races)
    }

    fn check_algorithms(&self) -> Result<(), Error> {
        let algorithms = self.communicator.algorithms()?;
        match algorithms
            .iter()
            .find(|it| it.kind != Kind::Dsl || !CandidateName::can_spell(&it.name))
        {
            Some(it) => Err(Error::invalid(format!(
                "`{}` cannot be tuned: only plans can, whose names have no spaces, commas, \
                 semicolons, quotes or `#`",
                it.name
            ))),
            None => Ok(()),
        }
    }
}
