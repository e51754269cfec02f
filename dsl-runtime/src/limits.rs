//! The limits that `ulimit` sets, and errors that name them.

use std::os::fd::AsFd;

use ringsmith_compiler::{Error, ErrorKind};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// What a library may have opened and closed again, in a call that failed for want of one more.
const SPARE_DESCRIPTORS: usize = 16;

/// For `EMFILE` during an attempt to `what`.
pub(crate) fn out_of_descriptors(what: &str) -> Error {
    Error::new(ErrorKind::System, format!("cannot {what}: {}", descriptor_limit()))
}

fn descriptor_limit() -> String {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    format!("this process may have only {limit} open files, so raise `ulimit -n`")
}

/// For a failure in the loader, libfabric or the driver, which do not say when descriptors have run
/// out. It puts that cause first if next to none are left.
pub(crate) fn or_out_of_descriptors(error: Error) -> Error {
    let open = || rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC);
    let copies = open().and_then(|first| {
        let copy = |_| rustix::io::fcntl_dupfd_cloexec(first.as_fd(), 0);
        (0..SPARE_DESCRIPTORS).map(copy).collect::<Result<Vec<_>, _>>()
    });
    let cause = descriptor_limit();
    match copies {
        Err(Errno::MFILE) if !error.to_string().contains(&cause) => {
            Error::new(ErrorKind::System, format!("{cause} ({error})"))
        }
        _ => error,
    }
}

/// Fails if a file may not reach to byte `end`. Trying would end the process, by `SIGXFSZ`.
pub(crate) fn check_file_size(end: u64, what: &str) -> Result<(), Error> {
    let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| end > limit) else {
        return Ok(());
    };
    let message = format!(
        "cannot {what}: it needs a file of {end} bytes, but this process may write only {limit}, \
         so raise `ulimit -f`"
    );
    Err(Error::new(ErrorKind::System, message))
}
