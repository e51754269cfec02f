//! The inside of the `ringsmith` command. It is no interface, and may change in any release.

mod algo;
mod backend;
mod bench;
mod build;
mod completions;
mod dialect;
mod doctor;
mod failure;
mod file;
mod heap;
mod list;
mod machine;
mod names;
mod output;
pub mod plans;
mod run;
mod show;
mod simulate;
mod size;
mod status;
mod synth;
mod topology;
mod tune;
mod verify;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use ringsmith_runtime::internal::{PLANS_VARIABLE, TUNING_VARIABLE};
use tracing_subscriber::filter::LevelFilter;

use failure::Failure;

const OVERVIEW: &str = "\
An ALGO is a built-in's name, a Rust file with a #[collective] function (FILE.rs, or FILE.rs:NAME
for one of several), or a plan file in JSON or MSCCL XML. Sizes take K, M and G: powers of 1024.

Examples:
  ringsmith run allreduce_ring --ranks 4 --count 64K
  ringsmith build ring.rs --dialect rccl -o ring.xml
  mpirun -n 2 ringsmith bench allreduce";

const REFERENCE: &str = "\
Exit status:
  0  Success
  1  A faulty plan, a wrong result or a failed run
  2  Unusable arguments or an unreadable file

Environment:
  RINGSMITH_LOG               Logs to standard error: error, warn, info, debug or trace
  RINGSMITH_TRACE             A folder to which each rank writes its calls, for Perfetto
  RINGSMITH_PLANS             A plan file, or a folder of them, that communicators load
  RINGSMITH_TOPOLOGY          A preset or a file that says how a job's ranks are linked
  RINGSMITH_TUNING            A table from `ringsmith tune`, which `bench` follows
  RINGSMITH_KERNEL_COPIES     0 keeps ranks from trying process_vm_readv

Environment of a launched job (mpirun, srun and torchrun set what one host needs):
  RANK, WORLD_SIZE            This process's rank, and how many there are
  LOCAL_RANK                  Picks the GPU
  MASTER_ADDR, MASTER_PORT    Rank 0's host, and the port before the one where ranks meet
  RINGSMITH_PORT              Another port to meet on
  RINGSMITH_JOB_KEY           A secret that every rank must know
  RINGSMITH_TIMEOUT           Seconds to wait for another rank [default: 600]
  RINGSMITH_RAILS             This rank's rails, by address or interface, with commas between them
  RINGSMITH_STRIPE_THRESHOLD  Messages of more bytes are striped over the rails
  RINGSMITH_TRANSPORT         `fabric` uses libfabric even on one host";

/// Compile, verify, export and run collectives
#[derive(clap::Parser)]
#[command(name = "ringsmith", version, after_help = OVERVIEW)]
#[command(after_long_help = format!("{OVERVIEW}\n\n{REFERENCE}"))]
#[command(mut_subcommands = |command| command.mut_args(names::in_any_case))]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the built-in algorithms
    #[command(after_help = "Examples:\n  ringsmith list | grep allreduce")]
    List,
    /// Compile and verify an algorithm, and write it as JSON, PTX, MSCCL XML or MSCCL++ JSON
    Build(build::Arguments),
    /// Verify algorithms or plan files
    Verify(verify::Arguments),
    /// Run an algorithm on random data and check the result
    Run(run::Arguments),
    /// Time a collective over a range of sizes, as nccl-tests does
    Bench(bench::Arguments),
    /// Measure which algorithm is fastest at each size, and write a table for RINGSMITH_TUNING
    Tune(tune::Arguments),
    /// Draw an algorithm or plan file, with any faults, as one HTML page
    Show(show::Arguments),
    /// Predict the time of algorithms on a topology
    Simulate(simulate::Arguments),
    /// Find a plan that suits a topology, verify it and write it
    Synth(synth::Arguments),
    /// Write this machine's topology, or another tool's description of one, as a topology file
    Topology(topology::Arguments),
    /// Show your running jobs on this host: their last calls, and who is holding them up
    Status(status::Arguments),
    /// Try threads, processes, the launcher and each GPU, and say what works and why not
    #[command(after_help = "Examples:\n  ringsmith doctor\n  mpirun -n 2 ringsmith doctor")]
    Doctor,
    /// Write a shell's completion script
    Completions(completions::Arguments),
}

impl CommandLine {
    /// Whether it runs no collective, whose buffers would have to be like anyone's.
    fn only_handles_plans(&self) -> bool {
        use Command::{Build, Show, Simulate, Synth, Verify};
        matches!(self.command, Build(_) | Verify(_) | Show(_) | Simulate(_) | Synth(_))
    }

    /// An outdated table or plan must not stand in the way of a new table, or of jobs made up for a check.
    fn ignores_environment(&self) -> bool {
        matches!(self.command, Command::Tune(_) | Command::Doctor)
    }

    /// Carries it out, and reports any failure.
    fn run(&self) -> u8 {
        let out = &mut std::io::stdout().lock();
        let is_logged = std::env::var_os("RINGSMITH_LOG").is_some();
        let logging = if is_logged { start_logging("error") } else { Ok(()) };
        let result = logging.map_err(Failure::unusable).and_then(|()| match &self.command {
            Command::List => list::list(out),
            Command::Build(arguments) => build::build(arguments, out),
            Command::Verify(arguments) => verify::verify(arguments, out),
            Command::Run(arguments) => run::run(arguments, out),
            Command::Bench(arguments) => bench::bench(arguments, out),
            Command::Tune(arguments) => tune::tune(arguments, out),
            Command::Show(arguments) => show::show(arguments, out),
            Command::Simulate(arguments) => simulate::simulate(arguments, out),
            Command::Synth(arguments) => synth::synth(arguments, out),
            Command::Topology(arguments) => topology::write(arguments, out),
            Command::Status(arguments) => status::status(arguments, out),
            Command::Doctor => doctor::doctor(out),
            Command::Completions(arguments) => completions::write(arguments, Self::command(), out),
        });
        result.map_or_else(|failure| failure.report(), |()| 0)
    }
}

/// Sets up the process, runs the command, and returns its exit status. `arguments` start with its name.
///
/// # Safety
///
/// No other thread may exist.
pub unsafe fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command_line = CommandLine::parse_from(arguments);
    if command_line.only_handles_plans() {
        // SAFETY: there is no other thread yet.
        unsafe { heap::tune_for_large_plans() };
    }
    if command_line.ignores_environment() {
        for variable in [TUNING_VARIABLE, PLANS_VARIABLE] {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(variable) };
        }
    }
    command_line.run()
}

/// Logs to standard error, at the level of `RINGSMITH_LOG` or else at `default`. Only the first call counts.
///
/// # Errors
///
/// A message, if the variable names no level.
pub fn start_logging(default: &str) -> Result<(), String> {
    let level = std::env::var("RINGSMITH_LOG").ok().filter(|level| !level.is_empty());
    let level = level.as_deref().unwrap_or(default).parse();
    let level: LevelFilter = level.map_err(|error| format!("RINGSMITH_LOG: {error}"))?;
    // It would report a closed standard error by printing there, which panics.
    let logger = tracing_subscriber::fmt().log_internal_errors(false);
    let _ = logger.with_max_level(level).with_writer(std::io::stderr).try_init();
    Ok(())
}
