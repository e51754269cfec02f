//! Building and launching each contestant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ringsmith_compiler::Collective;

use super::{Arguments, Case};
use crate::shell::{self, Profile};

const LAUNCH_LIMIT_SECONDS: &str = "300";

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Contestant {
    /// Ringsmith with ordinary buffers
    Ordinary,
    /// Ringsmith with registered buffers
    Registered,
    /// Open MPI
    #[value(name = "openmpi")]
    OpenMpi,
    /// MPICH, where each rank has a core
    Mpich,
    /// The hand-written loop, for two ranks with a core each
    Loop,
}

impl Contestant {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "Ringsmith",
            Self::Registered => "Ringsmith, registered",
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Loop => "Hand-written loop",
        }
    }

    /// MPICH and the loop wait without yielding, so on a shared core they would time the scheduler.
    pub(super) fn takes_part_in(self, case: Case) -> bool {
        match self {
            Self::Ordinary | Self::Registered | Self::OpenMpi => true,
            Self::Mpich => !case.oversubscribed(),
            Self::Loop => !case.oversubscribed() && case.ranks == 2,
        }
    }

    /// Debian's suffix for the compiler and launcher that it uses.
    fn mpi(self) -> &'static str {
        if self == Self::Mpich { "mpich" } else { "openmpi" }
    }
}

pub(super) struct Programs<'a> {
    arguments: &'a Arguments,
    paths: BTreeMap<Contestant, PathBuf>,
}

impl<'a> Programs<'a> {
    pub(super) fn build(arguments: &'a Arguments, folder: &Path) -> Result<Self> {
        let compile =
            |one: Contestant, name| compile(one.mpi(), name, &["measure.c", "-lm"], folder);
        let build = |contestant| match (contestant, &arguments.ringsmith) {
            (Contestant::OpenMpi | Contestant::Mpich, _) => compile(contestant, "library"),
            (Contestant::Loop, _) => compile(contestant, "loop"),
            (_, Some(path)) => {
                path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
            }
            (_, None) => shell::build("ringsmith-cli", Profile::Release, "ringsmith"),
        };
        let paths = arguments.contestants().into_iter().map(|one| Ok((one, build(one)?)));
        Ok(Self { arguments, paths: paths.collect::<Result<_>>()? })
    }

    /// A command that prints a JSON line for each size.
    pub(super) fn launch(&self, contestant: Contestant, case: Case) -> Command {
        let mut command = Command::new(format!("mpirun.{}", contestant.mpi()));
        command.env("MPIEXEC_TIMEOUT", LAUNCH_LIMIT_SECONDS);
        if contestant != Contestant::Mpich {
            let yields = u8::from(case.oversubscribed());
            let options = format!(
                "--allow-run-as-root --oversubscribe --bind-to none \
                 --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle {yields}"
            );
            command.args(options.split(' '));
        }
        // `taskset` binds the ranks, so that it is done alike under both launchers.
        let cores = Vec::from_iter(self.arguments.cores.iter().map(usize::to_string));
        for rank in 0..case.ranks {
            let bound = if case.oversubscribed() { cores.join(",") } else { cores[rank].clone() };
            command.args((rank > 0).then_some(":")).args(["-n", "1", "taskset", "-c", &bound]);
            command.arg(&self.paths[&contestant]).args(self.rank_arguments(contestant, case));
        }
        command
    }

    fn rank_arguments(&self, contestant: Contestant, Case { collective, .. }: Case) -> Vec<String> {
        let Arguments { min_bytes, max_bytes, factor, bench_arguments, .. } = self.arguments;
        let words = |text: String| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
        if !matches!(contestant, Contestant::Ordinary | Contestant::Registered) {
            return words(format!("{collective} {min_bytes} {max_bytes} {factor}"));
        }
        let mut all =
            words(format!("bench {collective} --json -b {min_bytes} -e {max_bytes} -f {factor}"));
        all.extend((contestant == Contestant::Registered).then(|| "--registered".to_owned()));
        // MPI's broadcast has one buffer.
        all.extend((collective == Collective::Broadcast).then(|| "--in-place".to_owned()));
        all.extend_from_slice(bench_arguments);
        all
    }
}

/// Builds `name`.c, with `more` sources and libraries.
pub(super) fn compile(mpi: &str, name: &str, more: &[&str], folder: &Path) -> Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let program = folder.join(format!("{mpi}-{name}"));
    let mut compiler = Command::new(format!("mpicc.{mpi}"));
    compiler.current_dir(shell::root().join("xtask/mpi"));
    compiler.args(["-O3", "-march=native", &format!("{name}.c")]).args(more);
    shell::run(compiler.arg("-o").arg(&program))
        .with_context(|| format!("{name}.c needs Debian's lib{mpi}-dev"))?;
    Ok(program)
}
