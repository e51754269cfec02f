//! Why a command failed, and the exit status that says so.

use std::io::Write;

use ringsmith::{Error, ErrorKind, Finding};

/// Writes a diagnostic. If standard error is full or closed, there is nowhere to say so.
pub(crate) fn tell(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    /// Whoever read the output has stopped, as `head` does.
    OutputClosed = 0,
    /// A faulty plan, a wrong result or a failed run.
    Failed = 1,
    /// Unusable arguments or an unreadable file.
    Unusable = 2,
}

pub(crate) struct Failure {
    pub(crate) status: Status,
    /// Each with its position, where there is one.
    pub(crate) messages: Vec<String>,
    pub(crate) findings: Vec<Finding>,
}

impl Failure {
    pub(crate) fn unusable(message: impl Into<String>) -> Self {
        Self::new(Status::Unusable, message)
    }

    pub(crate) fn new(status: Status, message: impl Into<String>) -> Self {
        Self { messages: vec![message.into()], ..Self::silent(status) }
    }

    /// For one that needs no words, or has had them.
    pub(crate) fn silent(status: Status) -> Self {
        Self { status, messages: Vec::new(), findings: Vec::new() }
    }

    pub(crate) fn about(mut self, file: &str) -> Self {
        self.messages.iter_mut().for_each(|message| *message = format!("{file}: {message}"));
        self
    }

    pub(crate) fn report(&self) -> u8 {
        self.messages.iter().for_each(|message| tell(format_args!("error: {message}")));
        self.status as u8
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let unusable = matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Format);
        let status = if unusable { Status::Unusable } else { Status::Failed };
        Self { findings: error.findings().to_vec(), ..Self::new(status, error.to_string()) }
    }
}

/// For errors in writing to standard output.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::silent(Status::OutputClosed),
            _ => Self::new(Status::Failed, format!("cannot write the output: {error}")),
        }
    }
}
