//! Reads the boards of the user's running jobs from outside, through `/proc`.
//!
//! It takes no lock and needs no answer, so a job may be hung or stopped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::board::{Board, Description};
use super::journal::{Entry, uptime};
use super::notice::{Culprit, Need};
use super::rank_set::RankSet;
use crate::shared::Segment;
use crate::trying::Trying;

/// One communicator, as far as it is on this host.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Status {
    /// The name of the whole job's communicator.
    pub job: u32,
    pub communicator: u32,
    pub backend: String,
    pub ranks: usize,
    pub hosts: usize,
    pub failure: Option<Error>,
    pub wait: Option<WaitStatus>,
    pub ranks_here: Vec<RankStatus>,
}

/// What holds a communicator up.
#[derive(Debug)]
pub struct WaitStatus {
    /// The ranks that have not made the call, or else those that others need in order to go on.
    pub waiting_for: Vec<usize>,
    /// The ranks of this host that wait for them.
    pub waiting: Vec<usize>,
    /// The latest call of the one that has waited longest.
    pub call: Option<CallStatus>,
    /// How long that one has.
    pub waited: Duration,
}

/// One rank of this host.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct RankStatus {
    pub rank: usize,
    /// Its number in the whole job.
    pub job_rank: usize,
    /// In its own PID namespace.
    pub process: u32,
    pub collectives_made: u64,
    pub has_left: bool,
    pub awaits: Vec<usize>,
    /// The rank of the whole job at which its wait on another communicator ends.
    pub awaits_elsewhere: Option<usize>,
    /// Oldest first.
    pub last_calls: Vec<CallStatus>,
}

/// A call that a rank has made.
#[derive(Clone, Debug)]
pub struct CallStatus {
    /// Among its rank's collective calls, from 1.
    pub number: Option<u64>,
    /// With its arguments and algorithm.
    pub description: String,
    /// The time since it was made.
    pub age: Duration,
}

impl From<Entry> for CallStatus {
    fn from(Entry { number, made_at, signature }: Entry) -> Self {
        Self { number, description: signature.to_string(), age: uptime().saturating_sub(made_at) }
    }
}

impl Status {
    /// Those of this user's processes, with each job's own first among its splits.
    pub fn of_running_jobs() -> Result<Vec<Self>, Error> {
        let (user, mut files) = (rustix::process::geteuid().as_raw(), BTreeMap::new());
        // Processes and their descriptors come and go, and those of others cannot be read.
        for process in fs::read_dir("/proc").trying("list the processes")?.flatten() {
            if !process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                continue;
            }
            for descriptor in
                fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten()
            {
                let path = descriptor.path();
                if fs::read_link(&path).is_ok_and(|link| link == Path::new(Segment::LINK))
                    && let Ok(file) = fs::metadata(&path)
                    && file.uid() == user
                    && let known @ None = files.entry(file.ino()).or_default()
                {
                    *known = Self::read(&path);
                }
            }
        }
        let mut all = Vec::from_iter(files.into_values().flatten());
        all.sort_by_key(|it| (it.job, it.communicator != it.job));
        Ok(all)
    }

    /// `None` unless the file has a board of this release, with a rank that has not left.
    fn read(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        let (board, Description { job, communicator, backend, ranks, hosts }) =
            Board::inspect(&Segment::from_descriptor(file.into()))?;
        let ranks_here = Vec::from_iter(
            (0..ranks as u32).filter_map(|rank| RankStatus::read(&board, Rank(rank))),
        );
        let failure = board.failure(None);
        let wait = WaitStatus::read(&board, &ranks_here).filter(|_| failure.is_none());
        let is_running = ranks_here.iter().any(|rank| !rank.has_left);
        is_running.then_some(Self {
            job,
            communicator,
            backend,
            ranks,
            hosts,
            failure,
            wait,
            ranks_here,
        })
    }
}

fn numbers(ranks: RankSet) -> Vec<usize> {
    ranks.iter().map(Rank::index).collect()
}

impl RankStatus {
    fn read(board: &Board, rank: Rank) -> Option<Self> {
        let ((process, job_rank), record) = (board.identity(rank)?, board.record(rank)?);
        let notice = record.notice.load();
        Some(Self {
            rank: rank.index(),
            job_rank: job_rank.index(),
            process,
            collectives_made: record.journal.made(),
            has_left: board.has_left(rank),
            awaits: notice.wait.map(|wait| numbers(wait.awaited)).unwrap_or_default(),
            awaits_elsewhere: match notice.elsewhere {
                Some(Culprit::Rank(rank)) => Some(rank.index()),
                Some(Culprit::Cycle) | None => None,
            },
            last_calls: record.journal.entries().map(CallStatus::from).collect(),
        })
    }
}

impl WaitStatus {
    fn read(board: &Board, ranks: &[RankStatus]) -> Option<Self> {
        let id = |rank: &RankStatus| Rank(rank.rank as u32);
        let mut waits = Vec::from_iter(ranks.iter().filter_map(|rank| {
            let notice = board.record(id(rank))?.notice.load();
            let waited = notice.waited + uptime().saturating_sub(notice.noted_at);
            Some((rank, notice.wait.filter(|wait| !wait.awaited.is_empty())?, waited))
        }));
        let is_call = waits.iter().any(|(_, wait, _)| wait.need == Need::Call);
        waits.retain(|(_, wait, _)| !is_call || wait.need == Need::Call);
        let &(first, _, waited) = waits.iter().max_by_key(|&&(_, _, waited)| waited)?;
        let waiting = RankSet::from_iter(waits.iter().map(|(rank, ..)| id(rank)));
        let mut awaited =
            waits.iter().fold(RankSet::EMPTY, |all, (_, wait, _)| all.union(wait.awaited));
        if is_call {
            // A rank on a GPU first waits only for those that share it.
            let made = waits.iter().map(|(rank, ..)| rank.collectives_made).min()?;
            let behind = ranks.iter().filter(|rank| rank.collectives_made < made);
            awaited = awaited.union(behind.map(id).collect());
        }
        let late =
            Some(awaited.without(waiting)).filter(|late| !late.is_empty()).unwrap_or(awaited);
        let call = first.last_calls.iter().rfind(|call| !is_call || call.number.is_some()).cloned();
        Some(Self { waiting_for: numbers(late), waiting: numbers(waiting), call, waited })
    }
}
