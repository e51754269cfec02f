//! A child process that plays a role.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A child lowers its `ulimit -n` to this, or its `ulimit -f` to the other's bytes.
pub(crate) const OPEN_FILES: &str = "RINGSMITH_TEST_OPEN_FILES";
pub(crate) const FILE_BYTES: &str = "RINGSMITH_TEST_FILE_BYTES";

/// The loader has opened its files by then.
pub(crate) fn lower_limits() {
    for (name, resource) in [(OPEN_FILES, libc::RLIMIT_NOFILE), (FILE_BYTES, libc::RLIMIT_FSIZE)] {
        if let Ok(limit) = std::env::var(name).map(|limit| limit.parse().unwrap()) {
            let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
            // SAFETY: it reads a local.
            assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
        }
    }
}

pub(crate) struct Rank {
    pub(crate) process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Rank {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub(crate) fn line(&mut self) -> String {
        self.lines.next().expect("it ended without a word").unwrap()
    }

    /// Its last words, which it says after dropping its communicators.
    pub(crate) fn finish(mut self) -> String {
        let line = self.line();
        assert!(self.process.wait().unwrap().success(), "{line}");
        line
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
