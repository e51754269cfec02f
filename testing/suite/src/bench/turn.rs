//! Each turn has a process of its own, so that one that hangs or crashes loses nothing but itself.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::contestant::Contestant;
use super::gpu::Layout;
use super::measure::Mode;

/// How long a process gets to end. One that is stuck in the driver may outlast a kill.
const GRACE: Duration = Duration::from_secs(3);

/// One contestant at all sizes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Turn {
    pub(super) contestant: Contestant,
    pub(super) layout: Layout,
    /// A rank's input, in bytes, ascending.
    pub(super) sizes: Vec<usize>,
    pub(super) modes: Vec<Mode>,
    /// What Ringsmith runs in place of its own selection.
    pub(super) family: Option<Family>,
    pub(super) nccl: PathBuf,
    pub(super) is_brief: bool,
}

/// One algorithm and lowering, with the limits to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Family {
    pub(super) algorithm: String,
    pub(super) lowering: String,
    /// Blocks and threads.
    pub(super) limits: Vec<(usize, usize)>,
}

impl Family {
    pub(super) fn name(&self) -> String {
        format!("{}, {}", self.algorithm, self.lowering)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Timing {
    pub(super) bytes: usize,
    pub(super) mode: Mode,
    pub(super) microseconds: f64,
    /// What ran.
    pub(super) label: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Ending {
    Finished,
    Skipped(String),
    Failed(String),
    OutOfTime,
}

/// A line of a turn's output.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Timed(Timing),
    Ended(Ending),
}

/// An error that says why a contestant cannot run here.
#[derive(Debug)]
pub(super) struct Skipped(pub(super) String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

impl Message {
    /// Tells the parent.
    pub(super) fn send(&self) -> Result<()> {
        // NCCL logs here too, and may have left a line open.
        println!("\n{}", serde_json::to_string(self)?);
        Ok(())
    }
}

pub(super) struct Limits {
    /// The longest that a turn may take over one size, or over starting.
    pub(super) patience: Duration,
    pub(super) deadline: Instant,
}

/// The parent's side. Returns what was timed before it ended.
pub(super) fn supervise(
    turn: &Turn,
    environment: &[(&str, String)],
    limits: &Limits,
) -> Result<(Vec<Timing>, Ending)> {
    let mut timings = Vec::new();
    if Instant::now() >= limits.deadline {
        return Ok((timings, Ending::OutOfTime));
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["bench", "--turn", &serde_json::to_string(turn)?]);
    let mut child = command.envs(environment.iter().cloned()).stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(child.stdout.take().context("a turn has no output")?);
    let (sender, messages) = mpsc::channel();
    std::thread::spawn(move || {
        for line in output.split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty()) {
            match serde_json::from_slice(&line) {
                Ok(message) => drop(sender.send(message)),
                Err(_) => eprintln!("{}", String::from_utf8_lossy(&line)),
            }
        }
    });
    let ending = loop {
        let left = limits.deadline.saturating_duration_since(Instant::now());
        match messages.recv_timeout(limits.patience.min(left)) {
            Ok(Message::Timed(timing)) => timings.push(timing),
            Ok(Message::Ended(ending)) => break ending,
            Err(RecvTimeoutError::Timeout) if left < limits.patience => break Ending::OutOfTime,
            Err(RecvTimeoutError::Timeout) => {
                break Ending::Failed(format!("it hung for {:?}, and was killed", limits.patience));
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = status_soon(&mut child)?.map(|status| format!(" ({status})"));
                break Ending::Failed(format!("it crashed{}", status.unwrap_or_default()));
            }
        }
    };
    child.kill()?;
    status_soon(&mut child)?;
    Ok((timings, ending))
}

fn status_soon(child: &mut Child) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    while child.try_wait()?.is_none() && started.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(child.try_wait()?)
}
