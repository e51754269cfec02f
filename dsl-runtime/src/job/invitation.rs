//! Which job to join and as which rank: from a unique id, or from a launcher's variables.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::BorrowedFd;
use std::str::FromStr;
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};

use super::{UniqueId, check_ranks};
use crate::failure::DEFAULT_TIMEOUT;

/// What a process needs to join a communicator.
#[derive(Clone)]
pub struct Invitation {
    rank: usize,
    ranks: usize,
    local_rank: usize,
    launcher: Option<&'static str>,
    pub(super) place: Place,
    pub(super) secret: Vec<u8>,
    pub(super) timeout: Duration,
}

/// Where rank 0 is found.
#[derive(Clone, Debug)]
pub(super) enum Place {
    /// At the socket of this name.
    Named(String),
    /// At a socket whose name it tells to whoever connects to this host and port.
    Port(String, u16),
}

/// The variables of a launcher. Where there are several names, the first that is set counts.
struct Launcher {
    name: &'static str,
    rank: &'static str,
    ranks: &'static [&'static str],
    local_rank: &'static str,
    local_ranks: &'static str,
    /// Together they tell this job from others on the host.
    job: &'static [&'static str],
    secret: &'static str,
}

/// Innermost first, as when `srun` starts `torchrun`.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "torchrun",
        rank: "RANK",
        ranks: &["WORLD_SIZE"],
        local_rank: "LOCAL_RANK",
        local_ranks: "LOCAL_WORLD_SIZE",
        job: &[],
        secret: "TORCHELASTIC_RUN_ID",
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_ranks: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMIX_SERVER_TMPDIR"],
        secret: "OMPI_MCA_orte_precondition_transports",
    },
    Launcher {
        name: "MPICH",
        rank: "PMI_RANK",
        ranks: &["PMI_SIZE"],
        local_rank: "MPI_LOCALRANKID",
        local_ranks: "MPI_LOCALNRANKS",
        job: &["PMI_PORT", "PMI_JOBID"],
        secret: "",
    },
    Launcher {
        name: "Slurm",
        rank: "SLURM_PROCID",
        ranks: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: "SLURM_LOCALID",
        local_ranks: "",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        secret: "",
    },
];

impl Invitation {
    /// For `rank` of the `ranks` that have `id`.
    pub fn new(id: UniqueId, rank: usize, ranks: usize) -> Self {
        let (place, secret) = (Place::Named(id.name()), id.secret().to_vec());
        Self {
            rank,
            ranks,
            local_rank: rank,
            launcher: None,
            place,
            secret,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// From the variables of `torchrun`, Open MPI's or MPICH's `mpirun`, or `srun`.
    pub fn from_env() -> Result<Self, Error> {
        let launcher =
            LAUNCHERS.iter().find(|launcher| text(launcher.rank).is_some()).ok_or_else(|| {
                Error::invalid(
                    "this process is not part of a launched job: start it with mpirun, srun or \
                 torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
                )
            })?;
        let missing =
            |name: &str| Error::invalid(format!("{} is set, but {name} is not", launcher.rank));
        let required = |name| number::<usize>(name)?.ok_or_else(|| missing(name));
        let size =
            launcher.ranks.iter().find(|name| text(name).is_some()).unwrap_or(&launcher.ranks[0]);
        let (rank, ranks) = (required(launcher.rank)?, required(size)?);
        check_ranks(rank, ranks)?;
        let has_several_hosts = match number::<usize>(launcher.local_ranks)? {
            Some(local) => local < ranks,
            // `srun` may also set MPICH's variables.
            None => {
                launcher.name != "torchrun" && number::<usize>("SLURM_STEP_NUM_NODES")? > Some(1)
            }
        };
        if has_several_hosts {
            return Err(several_hosts());
        }
        let place = match launcher.name {
            "torchrun" => Place::Port(
                text("MASTER_ADDR").ok_or_else(|| missing("MASTER_ADDR"))?,
                port(missing)?,
            ),
            _ => Place::Named(job_name(launcher)),
        };
        let secret =
            [launcher.secret, "RINGSMITH_JOB_KEY"].map(|name| text(name).unwrap_or_default());
        let secret = secret.join("\n").into_bytes();
        if secret.len() > super::wire::MAX_SECRET_BYTES {
            return Err(Error::invalid("RINGSMITH_JOB_KEY is too long: 256 bytes are enough"));
        }
        let local_rank = number(launcher.local_rank)?.unwrap_or(rank);
        let timeout =
            number("RINGSMITH_TIMEOUT")?.map_or(Ok(DEFAULT_TIMEOUT), Duration::try_from_secs_f64);
        let timeout =
            timeout.map_err(|_| Error::invalid("RINGSMITH_TIMEOUT must be a number of seconds"))?;
        Ok(Self { rank, ranks, local_rank, launcher: Some(launcher.name), place, secret, timeout })
    }

    /// Bounds the wait for the others to join, and then every wait of the communicator. The default
    /// is 10 minutes or, in a launched job, `RINGSMITH_TIMEOUT` seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The rank that it is for.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Its place among the ranks of its host, which picks its GPU.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The launcher whose variables it came from.
    pub fn launcher(&self) -> Option<&'static str> {
        self.launcher
    }
}

impl std::fmt::Debug for Invitation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rank, ranks, place, .. } = self;
        let mut fields = f.debug_struct("Invitation");
        fields
            .field("rank", rank)
            .field("ranks", ranks)
            .field("place", place)
            .finish_non_exhaustive()
    }
}

pub(super) fn several_hosts() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the job has ranks on several hosts, but a communicator is limited to one",
    )
}

fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn number<T: FromStr>(name: &str) -> Result<Option<T>, Error> {
    let parse = |value: String| {
        value.parse().map_err(|_| Error::invalid(format!("{name} cannot be {value:?}")))
    };
    text(name).map(parse).transpose()
}

/// torchrun itself listens on `MASTER_PORT`.
fn port(missing: impl Fn(&str) -> Error) -> Result<u16, Error> {
    if let Some(port) = number::<std::num::NonZeroU16>("RINGSMITH_PORT")? {
        return Ok(port.get());
    }
    let master: u16 = number("MASTER_PORT")?.ok_or_else(|| missing("MASTER_PORT"))?;
    master
        .checked_add(1)
        .ok_or_else(|| Error::invalid("no port follows MASTER_PORT: set RINGSMITH_PORT"))
}

fn job_name(launcher: &Launcher) -> String {
    let mut ids = Vec::from_iter(launcher.job.iter().filter_map(|name| text(name)));
    if ids.is_empty() {
        ids.push(launcher_process().to_string());
    }
    let mut hasher = DefaultHasher::new();
    (launcher.name, ids, rustix::process::geteuid().as_raw()).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// MPICH names no job, but all its ranks on a host have a socket to one process. Unlike the
/// parent, that stays the same if a script comes between.
fn launcher_process() -> i32 {
    let descriptor = number::<i32>("PMI_FD").ok().flatten().filter(|&descriptor| descriptor >= 0);
    let peer = descriptor.and_then(|descriptor| {
        // SAFETY: it is only asked for its peer, which fails harmlessly if it is not that socket.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
        rustix::net::sockopt::socket_peercred(socket).ok()
    });
    peer.map(|peer| peer.pid)
        .or(rustix::process::getppid())
        .map_or(0, rustix::process::Pid::as_raw_pid)
}
