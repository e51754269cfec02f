//! Makes jobs for the cases, and data that says where it came from.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringsmith::cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use ringsmith::{Calls, CudaCommunicator, CudaRegistered, Lowering, Options, UniqueId};

use crate::case::{Case, case, report, side_by_side};
use crate::compare::{download, ensure_same};
use crate::rig::{Rig, TINY_FIFOS};

/// What each rank does.
pub(super) type Script = fn(CudaCommunicator, &Rig) -> Result<()>;

const TIMEOUT: Duration = Duration::from_secs(50);
/// Set in a process that is one rank of a case.
pub(super) const IS_RANK: &str = "RINGSMITH_SUITE_IS_RANK";

/// A stream of its own for each rank, dealt round the GPUs.
pub(super) fn streams(rig: &Rig, ranks: usize) -> Result<Vec<Arc<CudaStream>>> {
    (0..ranks).map(|rank| Ok(CudaContext::new(rank % rig.gpus)?.new_stream()?)).collect()
}

pub(super) fn tuned(mut comm: CudaCommunicator) -> Result<CudaCommunicator> {
    comm.set_timeout(TIMEOUT)?;
    // SAFETY: every rank of every case does this first.
    unsafe { comm.set_tuning(TINY_FIFOS) }?;
    Ok(comm)
}

pub(super) fn on_streams(streams: Vec<Arc<CudaStream>>) -> Result<Vec<CudaCommunicator>> {
    CudaCommunicator::from_streams(streams)?.into_iter().map(tuned).collect()
}

pub(super) fn threads(name: &str, ranks: usize, script: Script) -> Case {
    case(format!("threads/{name}"), move |rig| {
        side_by_side(on_streams(streams(rig, ranks)?)?, |comm| script(comm, rig))
    })
}

pub(super) fn processes(
    name: &str,
    ranks: usize,
    script: impl Fn(CudaCommunicator, &Rig) -> Result<()> + Sync + 'static,
) -> Case {
    launched(&format!("processes/{name}"), Launch::Plain, ranks, from_env(script))
}

/// The last rank is killed when it calls [`await_death`].
pub(super) fn processes_with_victim(
    name: &str,
    ranks: usize,
    script: impl Fn(CudaCommunicator, &Rig) -> Result<()> + Sync + 'static,
) -> Case {
    launched(&format!("processes/{name}"), Launch::WithVictim, ranks, from_env(script))
}

/// Each process can see only its own GPU.
pub(super) fn confined_processes(name: &str, ranks: usize, script: Script) -> Case {
    launched(&format!("processes/confined/{name}"), Launch::Confined, ranks, from_env(script))
}

/// Two processes with two ranks each, on threads.
pub(super) fn pairs(name: &str, script: Script) -> Case {
    launched(&format!("processes/pairs/{name}"), Launch::Plain, 2, move |rig| {
        in_pairs(&CudaCommunicator::from_env()?, rig, script)
    })
}

/// Runs `script` on a job that has two ranks for each of `parent`'s, and starts from the last one's id.
pub(super) fn in_pairs(parent: &CudaCommunicator, rig: &Rig, script: Script) -> Result<()> {
    let last = parent.ranks() - 1;
    let bytes = if parent.rank() == last { UniqueId::new()?.to_bytes() } else { [0; 32] };
    let mut id = parent.stream().clone_htod(&bytes)?;
    parent.broadcast_in_place(&mut id, last)?;
    parent.synchronize()?;
    let id = UniqueId::from_bytes(download(&id)?[..].try_into()?);
    let own = streams(rig, 2 * parent.ranks())?.into_iter().enumerate().skip(2 * parent.rank());
    side_by_side(own.take(2).collect(), |(rank, stream)| {
        script(tuned(CudaCommunicator::from_rank(stream, id, rank, 2 * parent.ranks())?)?, rig)
    })
}

fn from_env(
    script: impl Fn(CudaCommunicator, &Rig) -> Result<()> + Sync,
) -> impl Fn(&Rig) -> Result<()> + Sync {
    move |rig| script(tuned(CudaCommunicator::from_env()?)?, rig)
}

#[derive(Clone, Copy, PartialEq)]
enum Launch {
    Plain,
    WithVictim,
    Confined,
}

pub(super) fn await_death() -> Result<()> {
    println!("ready");
    std::thread::sleep(TIMEOUT);
    bail!("it was not killed")
}

/// Each rank is this program again, with the variables that `srun` would give it.
fn launched(
    name: &str,
    launch: Launch,
    ranks: usize,
    rank: impl Fn(&Rig) -> Result<()> + Sync + 'static,
) -> Case {
    let name = name.to_owned();
    case(name.clone(), move |rig| {
        if std::env::var_os(IS_RANK).is_some() {
            return rank(rig);
        }
        let job = format!("{}-{}", std::process::id(), fastrand::u64(..));
        let start = |rank: usize| {
            let mut command = rig.child(&name)?;
            for other_launcher in
                ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_NUM_NODES"]
            {
                command.env_remove(other_launcher);
            }
            let seconds = TIMEOUT.as_secs() as usize;
            let numbers = [
                ("SLURM_PROCID", rank),
                ("SLURM_LOCALID", rank),
                ("SLURM_STEP_NUM_TASKS", ranks),
                ("RINGSMITH_TIMEOUT", seconds),
            ];
            command.envs(numbers.map(|(name, number)| (name, number.to_string())));
            command.env("SLURM_JOB_ID", &job).env(IS_RANK, "1");
            if launch == Launch::Confined {
                command.env("CUDA_VISIBLE_DEVICES", visible_gpu(rank % rig.gpus));
            }
            Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
        };
        let mut children = (0..ranks).map(start).collect::<Result<Vec<_>>>()?;
        let killed = children.pop_if(|_| launch == Launch::WithVictim).map(kill_when_ready);
        report(children.into_iter().map(finish).chain(killed))
    })
}

/// How a child names one of the GPUs that this process sees.
fn visible_gpu(ordinal: usize) -> String {
    let listed = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    listed
        .and_then(|list| list.split(',').nth(ordinal).map(str::to_owned))
        .unwrap_or(ordinal.to_string())
}

/// Blocks on the host until all ranks have come, and puts nothing on a stream.
pub(super) fn meet(comm: &CudaCommunicator) -> Result<()> {
    Ok(comm.set_tuning_table(None)?)
}

fn finish(child: Child) -> Result<()> {
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

fn kill_when_ready(mut victim: Child) -> Result<()> {
    let mut line = String::new();
    BufReader::new(victim.stdout.take().context("no output")?).read_line(&mut line)?;
    if line.is_empty() {
        return finish(victim).and(Err(anyhow!("it ended before it could be killed")));
    }
    victim.kill()?;
    Ok(victim.wait().map(drop)?)
}

/// Elements that differ by rank, place and `salt`.
pub(super) fn pattern(rank: usize, length: usize, salt: usize) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed((salt << 16 | rank) as u64);
    (0..length).map(|_| rng.u32(..)).collect()
}

/// The wrapping sum of all ranks' patterns.
pub(super) fn total(ranks: usize, length: usize, salt: usize) -> Vec<u32> {
    let add = |sum: Vec<u32>, part: Vec<u32>| {
        sum.iter().zip(part).map(|(a, b)| a.wrapping_add(b)).collect()
    };
    (0..ranks).map(|rank| pattern(rank, length, salt)).fold(vec![0; length], add)
}

pub(super) fn own_pattern(
    comm: &CudaCommunicator,
    length: usize,
    salt: usize,
) -> Result<CudaSlice<u32>> {
    Ok(comm.stream().clone_htod(&pattern(comm.rank(), length, salt))?)
}

/// All ranks call this together.
pub(super) fn registered(comm: &CudaCommunicator, values: &[u32]) -> Result<CudaRegistered<u32>> {
    let mut buffer = comm.alloc_registered(values.len())?;
    comm.stream().memcpy_htod(values, &mut buffer)?;
    Ok(buffer)
}

/// For the cases that are about FIFOs, which small calls would not otherwise use.
pub(super) fn fifo() -> Options {
    Options::new().with_lowering(Lowering::Fifo)
}

/// Waits for the communicator, whose failure would explain a difference.
pub(super) fn ensure_holds<T: ringsmith::Element>(
    comm: &CudaCommunicator,
    buffer: &CudaSlice<T>,
    expected: &[T],
) -> Result<()> {
    comm.synchronize()?;
    ensure_same(&download(buffer)?, expected)
}
