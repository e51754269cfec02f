//! Turns the operating system's errors into Ringsmith's.

use std::io;

use ringsmith_compiler::{Error, ErrorKind};

use crate::limits::out_of_descriptors;

/// Says what the operating system was asked to do.
pub(crate) trait Trying<T> {
    fn trying(self, what: &str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Trying<T> for Result<T, E> {
    fn trying(self, what: &str) -> Result<T, Error> {
        self.map_err(|error| match error.into() {
            error if error.raw_os_error() == Some(libc::EMFILE) => out_of_descriptors(what),
            error => Error::new(ErrorKind::System, format!("cannot {what}: {error}")),
        })
    }
}
