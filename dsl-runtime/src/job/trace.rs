//! Writes a rank's calls in the JSON trace format that Perfetto opens.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytemuck::{Pod, Zeroable};
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::signature::Signature;
use crate::limits::check_file_size;
use crate::trying::Trying;

const VARIABLE: &str = "RINGSMITH_TRACE";
/// It follows every write, and the next overwrites it. So the file is whole whenever the process ends.
const ENDING: &str = "\n]}\n";

/// What a communicator's ranks take from rank 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Identity {
    pub(super) name: u32,
    /// When its traces start, in seconds from 1970.
    epoch: u32,
}

impl Identity {
    pub(super) fn new() -> Result<Self, Error> {
        // Other hosts' clocks may be a little behind.
        let epoch =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(1);
        Ok(Self { name: getrandom::u32().trying("draw a random number")?, epoch: epoch as u32 })
    }
}

/// One call, as a trace shows it.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) track: Track,
    pub(crate) signature: Signature,
    pub(crate) start: SystemTime,
    /// For other ranks, and the last of those if it is known.
    pub(crate) waiting: Duration,
    pub(crate) late: Option<Rank>,
    /// The rest of its time.
    pub(crate) working: Duration,
}

impl Span {
    /// One that has taken no time yet.
    pub(crate) fn starting(track: Track, signature: Signature, start: SystemTime) -> Self {
        Self {
            track,
            signature,
            start,
            waiting: Duration::ZERO,
            late: None,
            working: Duration::ZERO,
        }
    }
}

/// A row of calls that do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Track {
    Collectives,
    Sends(Rank),
    Receives(Rank),
    /// What the host does for calls on a GPU.
    Launches,
    Gpu,
}

/// That of one rank of a whole job, with its splits.
#[derive(Debug)]
pub(super) struct TraceFile {
    path: PathBuf,
    rank: Rank,
    epoch: SystemTime,
    /// `None` after a write has failed.
    state: Mutex<Option<State>>,
}

#[derive(Debug)]
struct State {
    file: File,
    /// Without the ending.
    length: u64,
    /// By communicator and track: its number, and when its last call ended.
    rows: FxHashMap<(u32, Track), (usize, SystemTime)>,
}

impl TraceFile {
    /// `None` if no trace is wanted.
    pub(super) fn from_env(
        Identity { name: job, epoch }: Identity,
        rank: Rank,
    ) -> Result<Option<Self>, Error> {
        let Some(folder) = std::env::var_os(VARIABLE).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let path = PathBuf::from(&folder).join(format!("job-{job:08x}-rank-{rank}.json"));
        let what = format!("write {} for {VARIABLE}", path.display());
        let file =
            fs::create_dir_all(folder).and_then(|()| File::create_new(&path)).trying(&what)?;
        let mut state = State { file, length: 0, rows: FxHashMap::default() };
        let name = json!({
            "ph": "M", "name": "process_name", "pid": rank.0, "args": {"name": format!("rank {rank}")}
        });
        let about = json!({"seconds from 1970 to time 0": epoch});
        state.write(format!("{{\"otherData\":{about},\"traceEvents\":[\n{name}"), &what)?;
        let epoch = SystemTime::UNIX_EPOCH + Duration::from_secs(epoch.into());
        Ok(Some(Self { path, rank, epoch, state: Mutex::new(Some(state)) }))
    }

    pub(super) fn add_call(&self, communicator: u32, span: &Span) {
        let Span { track, signature, start, waiting, late, working } = *span;
        let [waiting, working] = [waiting, working].map(in_quarters);
        self.add((communicator, track), start, waiting + working, |start| {
            let (algorithm, lowering) = signature.algorithm().unzip();
            let args = json!({"call": signature.to_string(), "algorithm": algorithm, "lowering": lowering});
            let work = if track == Track::Launches { "enqueueing" } else { "moving data" };
            let slice = |name: &str, start, time: Duration, args| {
                let (ts, dur) = (microseconds(self.since_epoch(start)), microseconds(time));
                json!({"ph": "X", "name": name, "ts": ts, "dur": dur, "args": args})
            };
            let late = json!({"late rank": late.map(|rank| rank.0)});
            vec![
                slice(signature.operation(), start, waiting + working, args),
                slice("waiting for a late rank", start, waiting, late),
                slice(work, start + waiting, working, json!({})),
            ]
        });
    }

    pub(super) fn add_failure(&self, communicator: u32, error: &Error) {
        self.add((communicator, Track::Collectives), SystemTime::now(), Duration::ZERO, |at| {
            let (ts, args) =
                (microseconds(self.since_epoch(at)), json!({"error": error.to_string()}));
            vec![json!({"ph": "i", "name": "failure", "ts": ts, "args": args})]
        });
    }

    fn since_epoch(&self, time: SystemTime) -> Duration {
        time.duration_since(self.epoch).unwrap_or_default()
    }

    /// Perfetto drops slices that overlap, so `events` is given a start after the row's last call.
    fn add(
        &self,
        row: (u32, Track),
        start: SystemTime,
        time: Duration,
        events: impl FnOnce(SystemTime) -> Vec<Value>,
    ) {
        let mut guard = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(state) = &mut *guard else { return };
        let (rows, mut all) = (state.rows.len(), Vec::new());
        let (number, end) = state.rows.entry(row).or_insert_with(|| {
            all.push(json!({"ph": "M", "name": "thread_name", "args": {"name": row_name(row)}}));
            (rows + 1, start)
        });
        let start = start.max(*end);
        all.extend(events(start));
        *end = start + time;
        let mut text = String::new();
        for mut event in all {
            (event["pid"], event["tid"]) = (self.rank.0.into(), (*number).into());
            text += &format!(",\n{event}");
        }
        if let Err(error) = state.write(text, &format!("write {}", self.path.display())) {
            tracing::warn!(%error, "the trace ends here");
            *guard = None;
        }
    }
}

impl State {
    fn write(&mut self, text: String, what: &str) -> Result<(), Error> {
        let end = self.length + text.len() as u64;
        check_file_size(end + ENDING.len() as u64, what)?;
        let written = self.file.write_all_at((text + ENDING).as_bytes(), self.length);
        if written.is_err() {
            // That much has fitted before.
            let _ = self.file.write_all_at(ENDING.as_bytes(), self.length);
            let _ = self.file.set_len(self.length + ENDING.len() as u64);
        }
        written.trying(what).map(|()| self.length = end)
    }
}

fn row_name((communicator, track): (u32, Track)) -> String {
    let track = match track {
        Track::Collectives => "collectives".to_owned(),
        Track::Sends(peer) => format!("sends to rank {peer}"),
        Track::Receives(peer) => format!("receives from rank {peer}"),
        Track::Launches => "launches".to_owned(),
        Track::Gpu => "GPU".to_owned(),
    };
    format!("{communicator:08x}: {track}")
}

/// An `f64` holds quarters of a microsecond exactly, so with no finer times slices nest exactly.
fn in_quarters(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_nanos() / 250 * 250)
}

fn microseconds(time: Duration) -> f64 {
    (time.as_nanos() / 250) as f64 / 4.0
}
