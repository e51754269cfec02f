//! What the variables of torchrun, Open MPI, MPICH and Slurm say about a job.
//!
//! Every release must find the same rendezvous and secret in them, or ranks of two would wait for each
//! other, and not be told that they differ.

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;

use ringsmith_compiler::Error;
use rustix::process::Pid;

use super::check_ranks;
use super::rendezvous::{Hosts, Port, Rendezvous};
use super::variables::Variables;
use crate::fingerprint::fingerprint;

/// It must fit a message of the handshake.
const MAX_SECRET_BYTES: usize = 512;

/// The variables of a launcher. Where there are several names, the first that is set counts.
struct Launcher {
    name: &'static str,
    rank: &'static str,
    ranks: &'static [&'static str],
    local_rank: &'static str,
    local_ranks: &'static str,
    /// Together they tell this job from others on the host.
    job: &'static [&'static str],
    /// Those of them that are the same on all hosts.
    shared_job: &'static [&'static str],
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
        shared_job: &[],
        secret: "TORCHELASTIC_RUN_ID",
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_ranks: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMIX_SERVER_TMPDIR"],
        shared_job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
        secret: "OMPI_MCA_orte_precondition_transports",
    },
    Launcher {
        name: "MPICH",
        rank: "PMI_RANK",
        ranks: &["PMI_SIZE"],
        local_rank: "MPI_LOCALRANKID",
        local_ranks: "MPI_LOCALNRANKS",
        job: &["PMI_JOBID"],
        shared_job: &["PMI_JOBID"],
        secret: "",
    },
    Launcher {
        name: "Slurm",
        rank: "SLURM_PROCID",
        ranks: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: "SLURM_LOCALID",
        local_ranks: "",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        shared_job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        secret: "",
    },
];

/// One process's part in a launched job.
#[derive(Debug)]
pub(super) struct Launch {
    pub(super) launcher: &'static str,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) local_rank: usize,
    pub(super) rendezvous: Rendezvous,
    pub(super) secret: Vec<u8>,
}

impl Launch {
    pub(super) fn read(variables: Variables<'_>) -> Result<Self, Error> {
        let launcher = LAUNCHERS.iter().find(|it| it.has_started(variables)).ok_or_else(|| {
            Error::invalid(
                "this process is not part of a launched job: start it with mpirun, srun or \
                 torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
            )
        })?;
        let required = |name| variables.number(name)?.ok_or_else(|| launcher.lacks(name));
        let size = launcher.ranks.iter().find(|name| variables.text(name).is_some());
        let (rank, ranks) =
            (required(launcher.rank)?, required(size.unwrap_or(&launcher.ranks[0]))?);
        check_ranks(rank, ranks)?;
        Ok(Self {
            launcher: launcher.name,
            rank,
            ranks,
            local_rank: local_rank(variables, rank)?,
            rendezvous: launcher.rendezvous(variables, ranks)?,
            secret: launcher.secret(variables)?,
        })
    }
}

impl Launcher {
    fn has_started(&self, variables: Variables<'_>) -> bool {
        // A script under `sbatch` is task 0 of as many as it has asked for, but the only one.
        let is_batch_script = self.name == "Slurm"
            && variables.text("ENVIRONMENT").as_deref() == Some("BATCH")
            && variables.text("SLURM_STEP_NUM_TASKS").is_none();
        variables.text(self.rank).is_some() && !is_batch_script
    }

    fn lacks(&self, name: &str) -> Error {
        Error::invalid(format!("{} is set, but {name} is not", self.rank))
    }

    fn rendezvous(&self, variables: Variables<'_>, ranks: usize) -> Result<Rendezvous, Error> {
        let local_ranks = variables.number::<usize>(self.local_ranks)?;
        let hosts = match local_ranks {
            Some(local) if local < ranks => Hosts::Several,
            None if self.name == "torchrun" => Hosts::Unknown,
            // `srun --mpi=pmi2` also sets MPICH's variables.
            None if variables.number::<usize>("SLURM_STEP_NUM_NODES")? > Some(1) => Hosts::Several,
            _ => Hosts::One,
        };
        let master = variables.text("MASTER_ADDR");
        if self.name == "torchrun" {
            let host = master.ok_or_else(|| self.lacks("MASTER_ADDR"))?;
            let port = port(variables)?.ok_or_else(|| self.lacks("MASTER_PORT"))?;
            return Ok(Rendezvous::Port(Port { host, port, hosts }));
        }
        if hosts == Hosts::One {
            return Ok(Rendezvous::Named(self.socket_name(variables)));
        }
        // Under `mpirun`, the step is that of its daemons.
        let step = variables.text("SLURM_STEP_NODELIST").filter(|_| local_ranks.is_none());
        let host = master.or(step.as_deref().map(first_node)).ok_or_else(|| {
            Error::invalid("the job is on several hosts: set MASTER_ADDR to that of rank 0")
        })?;
        // Below the ports that Linux gives to outgoing connections.
        let of_job = 20_000 + (fingerprint(joined(variables, self.shared_job)) % 10_000) as u16;
        Ok(Rendezvous::Port(Port { host, port: port(variables)?.unwrap_or(of_job), hosts }))
    }

    fn socket_name(&self, variables: Variables<'_>) -> String {
        let job = Some(joined(variables, self.job)).filter(|ids| !ids.is_empty());
        let job = job.unwrap_or_else(|| launcher_process(variables).to_string());
        let user = rustix::process::geteuid().as_raw();
        format!("{:016x}", fingerprint(format!("{} {job} {user}", self.name)))
    }

    fn secret(&self, variables: Variables<'_>) -> Result<Vec<u8>, Error> {
        let parts = [self.shared_job, &[self.secret], &["RINGSMITH_JOB_KEY"]];
        let secret = parts.map(|names| joined(variables, names)).join("\n").into_bytes();
        if secret.len() > MAX_SECRET_BYTES {
            return Err(Error::invalid("RINGSMITH_JOB_KEY is too long: 256 bytes are enough"));
        }
        Ok(secret)
    }
}

/// The values of those that are set.
fn joined(variables: Variables<'_>, names: &[&str]) -> String {
    Vec::from_iter(names.iter().filter_map(|name| variables.text(name))).join(" ")
}

/// An outer launcher may be the one that knows: `srun --mpi=pmi2` gives MPICH's rank but not its local
/// rank, and a script may copy only Slurm's rank to torchrun's.
fn local_rank(variables: Variables<'_>, rank: usize) -> Result<usize, Error> {
    let agrees = |it: &&Launcher| variables.number(it.rank).is_ok_and(|own| own == Some(rank));
    let told = |it: &Launcher| variables.number(it.local_rank).transpose();
    LAUNCHERS.iter().filter(agrees).find_map(told).unwrap_or(Ok(rank))
}

/// torchrun itself listens on `MASTER_PORT`.
fn port(variables: Variables<'_>) -> Result<Option<u16>, Error> {
    if let Some(port) = variables.number::<NonZeroU16>("RINGSMITH_PORT")? {
        return Ok(Some(port.get()));
    }
    let last = || Error::invalid("no port follows MASTER_PORT: set RINGSMITH_PORT");
    let master = variables.number::<u16>("MASTER_PORT")?;
    master.map(|master| master.checked_add(1).ok_or_else(last)).transpose()
}

/// `rack1-node07` of Slurm's `rack[1-2]-node[07,09-12],login`.
fn first_node(mut list: &str) -> String {
    let mut name = String::new();
    while let Some((plain, rest)) = list.split_once('[').filter(|(plain, _)| !plain.contains(',')) {
        let ranges;
        (ranges, list) = rest.split_once(']').unwrap_or((rest, ""));
        name.extend([plain].into_iter().chain(ranges.split([',', '-']).next()));
    }
    name + list.split(',').next().unwrap_or_default()
}

/// MPICH names no job, but all its ranks on a host have a socket to one process. Unlike the
/// parent, that stays the same if a script comes between.
#[allow(unsafe_code, reason = "the launcher passes a descriptor by its number")]
fn launcher_process(variables: Variables<'_>) -> i32 {
    let descriptor = variables.number::<i32>("PMI_FD").ok().flatten().filter(|&it| it >= 0);
    let peer = descriptor.and_then(|descriptor| {
        // SAFETY: it is only asked for its peer, which fails harmlessly if it is not that socket.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
        rustix::net::sockopt::socket_peercred(socket).ok()
    });
    peer.map(|peer| peer.pid).or(rustix::process::getppid()).map_or(0, Pid::as_raw_pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Task 5 of 8, which is the second on its node.
    const SRUN: &str = "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8 \
        SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[3-4] SLURM_JOB_ID=70 SLURM_STEP_ID=0 ENVIRONMENT=BATCH";

    fn read(variables: &str) -> Result<Launch, Error> {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        Launch::read(Variables(&|name| Some(pairs().find(|pair| pair.0 == name)?.1.to_owned())))
    }

    #[test]
    fn the_local_rank_is_that_of_the_innermost_launcher_which_numbers_ranks_alike() {
        let master = "WORLD_SIZE=16 MASTER_ADDR=a MASTER_PORT=1";
        for (inner, expected) in [
            (String::new(), ("Slurm", 1)),
            ("PMI_RANK=5 PMI_SIZE=8 PMI_JOBID=70.0".to_owned(), ("MPICH", 1)),
            ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=2".to_owned(), ("MPICH", 2)),
            (format!("{master} RANK=5"), ("torchrun", 1)),
            (format!("{master} RANK=9"), ("torchrun", 9)),
            (format!("{master} RANK=9 LOCAL_RANK=3"), ("torchrun", 3)),
        ] {
            let launch = read(&format!("{SRUN} {inner}")).unwrap();
            assert_eq!((launch.launcher, launch.local_rank), expected, "{inner}");
        }
    }

    #[test]
    fn a_batch_script_is_not_a_launched_job() {
        let error = read("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=70");
        assert!(error.unwrap_err().to_string().contains("start it with mpirun, srun"));
    }

    #[test]
    fn every_release_finds_the_same_rendezvous_and_secret() {
        let launch = read(&format!("{SRUN} RINGSMITH_JOB_KEY=key")).unwrap();
        let port = Port { host: "n3".to_owned(), port: 26546, hosts: Hosts::Several };
        assert_eq!(
            (launch.rendezvous, launch.secret),
            (Rendezvous::Port(port), b"70 0\n\nkey".to_vec())
        );
    }

    #[test]
    fn the_first_node_of_a_list_is_found() {
        for (list, first) in [
            ("gpu7", "gpu7"),
            ("a-1,b[2-3]", "a-1"),
            ("node[007-012,20],x", "node007"),
            ("rack[1-2]-node[07,09-12].eu,login", "rack1-node07.eu"),
        ] {
            assert_eq!(first_node(list), first);
        }
    }
}
