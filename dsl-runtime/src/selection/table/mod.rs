//! Tuning tables: what `ringsmith tune` found fastest on one kind of job.

mod file;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use file::TUNING_VARIABLE;
use ringsmith_compiler::internal::words;
use ringsmith_compiler::{Error, Lowering};

use super::Description;
use crate::candidate::Launch;
use crate::policy::Machine;
use crate::request::{Request, Series};

/// Which algorithm runs at which size, and how, on one kind of job. `ringsmith tune` writes one.
///
/// It is read with [`load`](Self::load) or `parse`, and written with `Display`. Clones are cheap.
/// Every later release reads what this one writes.
///
/// ```
/// use ringsmith::selection::TuningTable;
///
/// let table: TuningTable = "
///     ringsmith-tuning 1
///     ranks 4 processes
///     hosts 1
///     cpu_cores 4
///     allreduce ordinary in-place 0 4096 allreduce_oneshot packets"
///     .parse()?;
/// assert_eq!(table.missing_built_ins().count(), 0);
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TuningTable {
    pub(crate) job: JobKind,
    /// The first that fits a call counts.
    rows: Arc<[Row]>,
    missing_built_ins: Arc<BTreeSet<String>>,
}

/// What must be the same for one job's timings to say something about another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JobKind {
    ranks: usize,
    is_one_process: bool,
    hosts: usize,
    workers: Workers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Workers {
    /// Of all hosts, up to one for each rank.
    Cores(usize),
    /// For each rank, which tells models of GPU apart, and how many ranks share one.
    Blocks(usize),
}

/// A candidate as a row spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CandidateName {
    /// Its name in the collection.
    pub algorithm: String,
    /// How its plan is run.
    pub lowering: Lowering,
    /// `None` for the one that it would get without a table.
    pub launch: Option<Launch>,
}

/// What a table has for some calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Their kind.
    pub series: Series,
    /// Their sizes, of a rank's larger buffer.
    pub bytes: RangeInclusive<u64>,
    /// What runs them.
    pub candidate: CandidateName,
}

impl TuningTable {
    pub(crate) fn new(job: JobKind, rows: impl Into<Arc<[Row]>>) -> Self {
        Self { job, rows: rows.into(), missing_built_ins: Arc::default() }
    }

    /// The algorithms in it that were built into the release that wrote it, and are not in this
    /// one. Calls pass over their rows, unless an algorithm is registered under that name.
    pub fn missing_built_ins(&self) -> impl Iterator<Item = &str> {
        self.missing_built_ins.iter().map(String::as_str)
    }

    /// If ranks may differ in placement, the rows for calls in place follow the others.
    pub(super) fn candidates_for(
        &self,
        request: &Request<'_>,
    ) -> impl Iterator<Item = &CandidateName> {
        let (own, bytes) = (request.series(), request.bytes());
        let other = request.is_placement_open.then_some(Series { in_place: true, ..own });
        [own].into_iter().chain(other).flat_map(move |series| {
            let fits = move |row: &&Row| row.series == series && row.bytes.contains(&bytes);
            self.rows.iter().filter(fits).map(|row| &row.candidate)
        })
    }

    /// Whether any row names `algorithm`.
    pub(super) fn has(&self, algorithm: &Description) -> bool {
        let its = (algorithm.collective, &algorithm.name);
        self.rows.iter().any(|row| (row.series.collective, &row.candidate.algorithm) == its)
    }

    /// Those of all rows that run `algorithm` through FIFOs.
    pub(super) fn launches_of(&self, algorithm: &Description) -> impl Iterator<Item = Launch> {
        let is_its = |row: &&Row| {
            (row.series.collective, &row.candidate.algorithm, row.candidate.lowering)
                == (algorithm.collective, &algorithm.name, Lowering::Fifo)
        };
        self.rows.iter().filter(is_its).filter_map(|row| row.candidate.launch)
    }

    pub(crate) fn check_is_for(&self, job: JobKind) -> Result<(), Error> {
        if self.job == job {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the tuning table is for {}, but this job has {job}: run `ringsmith tune` on it",
            self.job
        )))
    }
}

impl CandidateName {
    /// Whether a row can have an algorithm of this name.
    pub fn can_spell(algorithm: &str) -> bool {
        words(algorithm) == [algorithm]
    }
}

impl JobKind {
    pub(crate) fn new(machine: Machine, ranks: usize, is_one_process: bool) -> Self {
        let workers = match machine {
            Machine::Host { cores, .. } => Workers::Cores(cores.min(ranks)),
            Machine::Cuda(gpus) => Workers::Blocks(gpus.block_budget),
        };
        Self { ranks, is_one_process, hosts: machine.hosts(), workers }
    }

    fn kind_of_ranks(self) -> &'static str {
        file::KINDS_OF_RANK[usize::from(self.is_one_process)]
    }
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ranks, self.kind_of_ranks())?;
        match self.workers {
            Workers::Cores(cores) => write!(f, " on {cores} cores")?,
            Workers::Blocks(blocks) => write!(f, " with {blocks} blocks of a GPU each")?,
        }
        if self.hosts > 1 { write!(f, ", over {} hosts", self.hosts) } else { Ok(()) }
    }
}

/// As in a table's row, here and below.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = file::BUFFERS[usize::from(self.registered)];
        let placement = file::PLACEMENTS[usize::from(self.in_place)];
        write!(f, "{:<13} {buffers:<10} {placement:<12}", self.collective)
    }
}

impl fmt::Display for CandidateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.algorithm, self.lowering)?;
        self.launch
            .map_or(Ok(()), |Launch { instances, protocol }| write!(f, " {protocol} {instances}"))
    }
}
