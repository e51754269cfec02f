//! Running programs with the PTX executor as their CUDA driver.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::shell::{self, Profile};

/// A folder in which the executor is `libcuda.so`.
pub(crate) struct Executor(TempDir);

impl Executor {
    pub(crate) fn build(profile: Profile) -> Result<Self> {
        // Cargo leaves it only there if it is built for the tests.
        let library = shell::build("ringsmith-ptx-exec", profile, "deps/libringsmith_ptx_exec.so")?;
        let folder = tempfile::tempdir()?;
        std::fs::copy(library, folder.path().join("libcuda.so"))?;
        Ok(Self(folder))
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command whose findings replace those of the last.
    pub(crate) fn command(&self, program: &Path) -> Result<Command> {
        std::fs::write(self.file("findings"), "")?;
        let inherited = std::env::var_os("LD_LIBRARY_PATH");
        let inherited = inherited.iter().flat_map(std::env::split_paths);
        let libraries =
            std::env::join_paths([self.0.path().to_owned()].into_iter().chain(inherited))?;
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", libraries).env("PTX_EXEC_REPORT", self.file("findings"));
        Ok(command)
    }

    pub(crate) fn findings(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.file("findings"))?)
    }

    pub(crate) fn check_no_findings(&self) -> Result<()> {
        let findings = self.findings()?;
        ensure!(findings.is_empty(), "the executor found:\n{findings}");
        Ok(())
    }
}

pub(crate) fn run(command: &[String]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    let program = match program.as_str() {
        "ringsmith" => shell::build("ringsmith-cli", Profile::Dev, "ringsmith")?,
        other => other.into(),
    };
    let executor = Executor::build(Profile::Dev)?;
    eprintln!("CUDA is the PTX executor here, not a GPU");
    let ran = shell::run(executor.command(&program)?.args(arguments));
    executor.check_no_findings().and(ran)
}
