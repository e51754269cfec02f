//! The arguments that say where and on what a plan runs.

use ringsmith::{CudaGroup, DataType, HostGroup, Invitation, Operator, Plan, Protocol};
use ringsmith_measure::Group;

use crate::failure::{Failure, tell};
use crate::names::one_of;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Arithmetic {
    /// The type of the elements
    #[arg(long, default_value = "f32", value_parser = one_of(DataType::ALL, DataType::name))]
    pub(crate) dtype: DataType,
    /// How elements are reduced; premulsum doubles them first
    #[arg(long, default_value = "sum", value_parser = one_of(Operator::ALL, Operator::name))]
    pub(crate) op: Operator,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum Backend {
    /// A thread for each rank
    Host,
    /// A GPU for each rank, or else all ranks on one
    Cuda,
}

impl Backend {
    pub(crate) fn open(self, ranks: usize) -> Result<Group, Failure> {
        Ok(match self {
            Self::Host => Group::Host(HostGroup::new(ranks)?),
            Self::Cuda => Group::Cuda(CudaGroup::new(ranks)?),
        })
    }
}

pub(crate) const RANKS_HELP: &str = "Run so many ranks in this process [default: be one rank of a job from mpirun, srun or torchrun]";

/// For a command that was given `--ranks`. Copies of it would compete, and spoil its timings.
pub(crate) fn warn_if_launched() {
    if let Some(job) = Invitation::from_env().ok().filter(|job| job.rank() == 1) {
        tell(format_args!(
            "warning: with `--ranks`, each of these {} processes runs a whole job: \
             leave it out to make them the ranks of one",
            job.ranks()
        ));
    }
}

/// For a command that is one rank of a launched job unless it is given `--ranks`.
pub(crate) fn invitation() -> Result<Invitation, Failure> {
    Invitation::from_env().map_err(|error| {
        let mut failure = Failure::from(error);
        failure.messages[0] += "\nhelp: with `--ranks N`, all ranks run in this process";
        failure
    })
}

pub(crate) fn describe(group: &Group) -> String {
    match group {
        Group::Host(_) => "host threads".to_owned(),
        Group::Cuda(group) => group.device_names().join(", "),
    }
}

pub(crate) fn note_substitutions(group: &Group, plan: &Plan) {
    if matches!(group, Group::Cuda(_)) && plan.protocol() == Protocol::LL128 {
        tell(format_args!(
            "note: LL128 runs as LL, because PTX does not promise that 128-byte stores are atomic"
        ));
    }
}
