//! The calls of one series and size, made with one candidate after another.

use std::time::Duration;

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Error, ErrorKind, Lowering, Operator, Protocol};

use crate::comm::What;
use crate::measure::problem::filled;
use crate::measure::rank::{call, time_together};
use crate::measure::{Buffers, Measurable, Trial};
use crate::policy::Machine;
use crate::request::{Request, Series};
use crate::selection::{Candidate, Choice, Row, TuningTable};
use crate::{Communicator, Options, ReduceOp};

/// How long a timing should be: short, so that a round sees the machine in one state.
const TIMING_US: f64 = 400.0;
/// A first call of a larger size costs too little more than the next to be worth leaving out.
const WARM_UP_TO_US: f64 = 2000.0;

/// Given a candidate and its last time, returns its time for one call.
pub(super) type Stopwatch<'a> = Box<dyn FnMut(&Candidate, Option<f64>) -> Result<f64, Error> + 'a>;

/// All ranks use theirs together. It leaves any table on the communicator.
pub(super) struct Track<'a, B: Buffers> {
    communicator: &'a Communicator<B>,
    series: Series,
    shape: Shape,
    /// NCCL's, of `f32`.
    count: usize,
}

impl<'a, B: Buffers> Track<'a, B> {
    pub(super) fn new(
        communicator: &'a Communicator<B>,
        series: Series,
        bytes: usize,
    ) -> Result<Self, Error> {
        let shape = Shape::new(series.collective, communicator.ranks(), 1, series.in_place)?;
        let count = (bytes / size_of::<f32>() / shape.buffer_chunks()).max(1);
        Ok(Self { communicator, series, shape, count })
    }

    fn request(&self) -> Request<'static> {
        let Series { collective, registered, in_place } = self.series;
        Request { registered, in_place, ..self.communicator.request::<f32>(collective, self.count) }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.request().bytes()
    }

    fn choice_with(&self, table: Option<TuningTable>) -> Result<Choice, Error> {
        self.communicator.with_chooser(|chooser| chooser.set_table(table))?;
        self.communicator.choice(&self.request())
    }

    pub(super) fn selected_with(&self, table: Option<&TuningTable>) -> Result<Candidate, Error> {
        Ok(self.choice_with(table.cloned())?.candidate(self.communicator.machine()?))
    }

    /// Makes plain calls run `candidate`, so that it is timed on the path that a job's calls take.
    /// Returns `None` if it cannot run them.
    fn pin(&self, candidate: &Candidate) -> Result<Option<Choice>, Error> {
        let row = Row { series: self.series, bytes: 0..=u64::MAX, candidate: candidate.clone() };
        let table = TuningTable::new(self.communicator.job_kind()?, [row]);
        Ok(Some(self.choice_with(Some(table))?).filter(|choice| choice.is_from_table))
    }

    /// Every way in which the communicator's plans can run these calls.
    pub(super) fn candidates(&self) -> Result<Vec<Candidate>, Error> {
        let (machine, mut found) = (self.communicator.machine()?, Vec::new());
        let algorithms = self.communicator.algorithms()?;
        for description in algorithms.iter().filter(|it| it.collective == self.series.collective) {
            for &lowering in Lowering::ALL {
                let usual =
                    Candidate { algorithm: description.name.clone(), lowering, launch: None };
                let Some(choice) = self.pin(&usual)? else { continue };
                found.push(choice.candidate(machine));
                for launch in self.other_launches(machine, &choice) {
                    let candidate = Candidate { launch: Some(launch), ..usual.clone() };
                    found.extend(self.pin(&candidate)?.map(|_| candidate));
                }
            }
        }
        Ok(found)
    }

    /// Both protocols, with about the instances that suit the size, wherever those count.
    fn other_launches(&self, machine: Machine, choice: &Choice) -> Vec<(usize, Protocol)> {
        let Choice { plan, lowering, .. } = choice;
        let single = plan.with_instances(1).ok();
        let suited = single.and_then(|plan| {
            crate::policy::tuning(machine, &plan, *lowering, self.bytes() as usize, None)
        });
        let near = |crate::candidate::Launch { instances: usual, .. }| {
            [usual.div_ceil(4), usual.div_ceil(2), usual, 256.min(2 * usual)]
        };
        let instances = suited.into_iter().flat_map(near);
        instances.flat_map(|count| [(count, Protocol::LL), (count, Protocol::Simple)]).collect()
    }

    fn what(&self) -> What<'static> {
        match self.series.collective {
            collective if collective.is_rooted() => What::Rooted(collective, 0),
            collective => What::Unrooted(collective),
        }
    }

    /// Fails if `candidate` gives a wrong result on any rank.
    pub(super) fn check(&self, candidate: &Candidate) -> Result<(), Error> {
        let Some(Choice { plan, .. }) = &self.pin(candidate)? else { return Ok(()) };
        let trial = Trial {
            plan,
            by_selection: true,
            count: self.count,
            operator: Operator::Sum,
            registered: self.series.registered,
            lowering: None,
            calls: None,
        };
        match trial.check::<B, f32>(self.communicator)? {
            0 => Ok(()),
            wrong => Err(Error::new(
                ErrorKind::Internal,
                format!("{candidate} got {wrong} elements of {} bytes wrong", self.bytes()),
            )),
        }
    }

    pub(super) fn stopwatch(&self) -> Result<Stopwatch<'_>, Error> {
        match self.series.registered {
            true => self.stopwatch_on::<B::Registered<f32>>(),
            false => self.stopwatch_on::<B::Ordinary<f32>>(),
        }
    }

    fn stopwatch_on<M: Measurable<B, f32> + 'a>(&self) -> Result<Stopwatch<'_>, Error> {
        let Self { communicator, shape, count, .. } = *self;
        // Zeros stay finite however often they are summed in place.
        let zeros = |shares: usize| M::upload(communicator, filled(shares * count, 0.0)?);
        let (input, mut output) = match shape.in_place() {
            true => (None, zeros(shape.buffer_chunks())?),
            false => (Some(zeros(shape.input_shares())?), zeros(shape.output_shares())?),
        };
        let (options, mut is_warm) = (Options::new(), false);
        Ok(Box::new(move |candidate, last_us| {
            self.pin(candidate)?;
            let mut time_us = |calls: usize| {
                let once = || {
                    call(
                        communicator,
                        &options,
                        self.what(),
                        input.as_ref(),
                        &mut output,
                        ReduceOp::Sum,
                    )
                };
                let time = time_together::<B, f32, M>(communicator, calls, once)?;
                Ok::<_, Error>(time.max(Duration::from_nanos(1)).as_secs_f64() * 1e6 / calls as f64)
            };
            // A first call makes connections and scratch, and later ones bring them into the cache.
            if last_us.is_none_or(|us| us < WARM_UP_TO_US) || !is_warm {
                time_us(if last_us.is_some_and(|us| us < TIMING_US) { 3 } else { 1 })?;
            }
            is_warm = true;
            let calls_for = |us: f64| (TIMING_US / us).ceil() as usize;
            match last_us.map_or_else(|| time_us(1), Ok)? {
                us if last_us.is_none() && us >= TIMING_US => Ok(us),
                us => time_us(calls_for(us).max(if us < TIMING_US { 4 } else { 1 })),
            }
        }))
    }
}
