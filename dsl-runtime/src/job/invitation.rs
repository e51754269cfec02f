//! Which job to join, as which rank, and over what.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};

use super::launcher::Launch;
use super::lineage::Lineage;
use super::rendezvous::{Hosts, Port, Rendezvous};
use super::variables::Variables;
use super::{Store, UniqueId, ancestry};
use crate::fabric::{RailScheduler, Settings, ThresholdScheduler};
use crate::failure::DEFAULT_TIMEOUT;

/// What a process needs to join a communicator.
///
/// ```
/// use std::time::Duration;
///
/// use ringsmith::{HostCommunicator, Invitation, UniqueId};
///
/// let invitation = Invitation::new(UniqueId::new()?, 0, 1).with_timeout(Duration::from_secs(30));
/// let comm = HostCommunicator::join(&invitation)?;
/// assert_eq!((comm.rank(), comm.ranks()), (0, 1));
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone)]
pub struct Invitation {
    rank: usize,
    ranks: usize,
    local_rank: usize,
    launcher: Option<&'static str>,
    pub(super) rendezvous: Rendezvous,
    pub(super) secret: Vec<u8>,
    /// If there is one, it gives the rendezvous and the secret.
    pub(super) store: Option<Arc<dyn Store>>,
    job_ranks: Option<Vec<usize>>,
    /// That of another communicator of this rank.
    pub(super) relative: Option<Lineage>,
    pub(super) timeout: Duration,
    rails: Option<Vec<String>>,
    scheduler: Option<Arc<dyn RailScheduler>>,
    is_over_fabric: bool,
    socket_interfaces: Vec<String>,
    cancelled: Option<Arc<AtomicBool>>,
}

impl Invitation {
    /// For `rank` of the `ranks` that have `id`, on one host or several.
    pub fn new(id: UniqueId, rank: usize, ranks: usize) -> Self {
        Self::at(Rendezvous::Id(id), id.secret().to_vec(), rank, ranks)
    }

    /// For `rank` of the `ranks` that share `store`, on one host or several. They need no id, and no
    /// rank listens on a port for the others.
    pub fn through_store(store: Arc<dyn Store>, rank: usize, ranks: usize) -> Self {
        let unnamed = Rendezvous::Named(String::new());
        Self { store: Some(store), ..Self::at(unnamed, Vec::new(), rank, ranks) }
    }

    fn at(rendezvous: Rendezvous, secret: Vec<u8>, rank: usize, ranks: usize) -> Self {
        Self {
            rank,
            ranks,
            local_rank: rank,
            launcher: None,
            rendezvous,
            secret,
            store: None,
            job_ranks: None,
            relative: None,
            timeout: DEFAULT_TIMEOUT,
            rails: None,
            scheduler: None,
            is_over_fabric: false,
            socket_interfaces: Vec::new(),
            cancelled: None,
        }
    }

    /// From the variables of `torchrun`, of Open MPI's, MPICH's or Cray's `mpirun`, or of `srun`. If
    /// several have set theirs, the innermost counts. A batch script of Slurm's is a job of one rank.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if none of those has started this process, or if a variable that the job
    /// needs is missing or cannot be read, or if it cannot be told which launcher is the innermost.
    pub fn from_env() -> Result<Self, Error> {
        let variables = Variables::OF_PROCESS;
        let Launch { launcher, rank, ranks, local_rank, rendezvous, secret } =
            Launch::read(variables, ancestry::environments())?;
        let timeout = timeout_from_env()?.unwrap_or(DEFAULT_TIMEOUT);
        let launcher = Some(launcher);
        Ok(Self { local_rank, launcher, timeout, ..Self::at(rendezvous, secret, rank, ranks) })
    }

    /// Has rank 0 listen on this TCP port of `host`, which is its own name or address, until all have
    /// come. The id's maker then plays no part. All ranks must give the same.
    #[must_use]
    pub fn with_rendezvous(self, host: &str, port: u16) -> Self {
        let (host, job) = (host.to_owned(), String::new());
        let rendezvous = Rendezvous::Port(Port { host, port, hosts: Hosts::Unknown, job });
        Self { rendezvous, ..self }
    }

    /// Says that the communicator is part of a larger job, in which its ranks have these numbers.
    /// Errors then give both numbers of the rank at fault.
    #[must_use]
    pub fn with_job_ranks(self, job_ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { job_ranks: Some(job_ranks.into_iter().collect()), ..self }
    }

    /// Sets this rank's rails, in place of `RINGSMITH_RAILS`. Each is an IP address, or libfabric's
    /// name for a domain. They pair up with other ranks' in order.
    #[must_use]
    pub fn with_rails(self, rails: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { rails: Some(rails.into_iter().map(Into::into).collect()), ..self }
    }

    /// Has the rails that are discovered be among these interfaces, if they carry TCP and not RDMA.
    #[must_use]
    pub fn with_socket_interfaces(
        self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { socket_interfaces: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Ends the wait for the others to join, with `Aborted`, once any thread has set `cancelled`.
    #[must_use]
    pub fn with_cancellation(self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled: Some(cancelled), ..self }
    }

    /// Sets what spreads this rank's messages over its rails, here and in splits. The default is a
    /// [`ThresholdScheduler`], with `RINGSMITH_STRIPE_THRESHOLD` if that is set.
    #[must_use]
    pub fn with_scheduler(self, scheduler: Arc<dyn RailScheduler>) -> Self {
        Self { scheduler: Some(scheduler), ..self }
    }

    /// Treats every rank as a host of its own, as `RINGSMITH_TRANSPORT=fabric` does. All ranks must.
    #[must_use]
    pub fn with_fabric_transport(self) -> Self {
        Self { is_over_fabric: true, ..self }
    }

    /// Bounds the wait for the others to join, and then every wait of the communicator. The default
    /// is 10 minutes or, in a launched job, `RINGSMITH_TIMEOUT` seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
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

    /// Its place among the ranks of its host, which picks its GPU. If no launcher says, it is the rank.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The name of the launcher whose variables it came from, for showing to people.
    pub fn launcher(&self) -> Option<&'static str> {
        self.launcher
    }

    /// The bound on each wait.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn keep_waiting(&self) -> Result<(), Error> {
        if self.cancelled.as_ref().is_some_and(|it| it.load(Relaxed)) {
            let message = format!("rank {} was aborted during start-up", self.rank);
            return Err(Error::new(ErrorKind::Aborted, message).blaming(self.rank));
        }
        self.store.as_ref().map_or(Ok(()), |store| store.keep_waiting())
    }

    pub(super) fn lineage(&self) -> Result<Lineage, Error> {
        let job_ranks = self.job_ranks.as_deref();
        if job_ranks.is_some_and(|all| all.len() != self.ranks) {
            let message =
                format!("each of the {} ranks needs one number in the whole job", self.ranks);
            return Err(Error::invalid(message));
        }
        Ok(self.relative.clone().unwrap_or_default().relative(job_ranks.unwrap_or_default()))
    }

    /// What it was given, or else what the variables say.
    pub(super) fn fabric(&self) -> Result<Settings, Error> {
        let variables = Variables::OF_PROCESS;
        let is_forced = match variables.text("RINGSMITH_TRANSPORT").as_deref() {
            None | Some("auto") => self.is_over_fabric,
            Some("fabric") => true,
            Some(other) => {
                let message = format!("RINGSMITH_TRANSPORT is `auto` or `fabric`, not {other:?}");
                return Err(Error::invalid(message));
            }
        };
        let rails = self.rails.clone().unwrap_or_else(|| {
            let list = variables.text("RINGSMITH_RAILS").unwrap_or_default();
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
        });
        let threshold = variables.number("RINGSMITH_STRIPE_THRESHOLD")?;
        let standard = || Arc::new(threshold.map(ThresholdScheduler::new).unwrap_or_default()) as _;
        Ok(Settings {
            rails,
            scheduler: self.scheduler.clone().unwrap_or_else(standard),
            is_forced,
            socket_interfaces: self.socket_interfaces.clone(),
            unreachable: Vec::new(),
        })
    }
}

/// What `RINGSMITH_TIMEOUT` says, if it is set.
pub fn timeout_from_env() -> Result<Option<Duration>, Error> {
    let seconds = Variables::OF_PROCESS.number("RINGSMITH_TIMEOUT")?;
    let timeout = seconds.map(Duration::try_from_secs_f64).transpose();
    timeout.map_err(|_| Error::invalid("RINGSMITH_TIMEOUT must be a number of seconds"))
}

impl std::fmt::Debug for Invitation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rank, ranks, rendezvous, .. } = self;
        let mut fields = f.debug_struct("Invitation");
        fields
            .field("rank", rank)
            .field("ranks", ranks)
            .field("rendezvous", rendezvous)
            .finish_non_exhaustive()
    }
}
