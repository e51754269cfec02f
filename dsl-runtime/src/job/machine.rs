//! Tells the hosts and machines of a job apart.

use ringsmith_compiler::Error;

use crate::trying::Trying;

/// The same for processes that can reach each other's sockets.
pub fn host_id() -> Result<String, Error> {
    let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    Ok(format!("{}/{}", machine_id()?, network.display()))
}

/// The same for processes that share cores.
pub(super) fn machine_id() -> Result<String, Error> {
    match std::fs::read_to_string("/proc/sys/kernel/random/boot_id") {
        // Without it, this process would pass for one of another host.
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            Err(error).trying("read the boot id")
        }
        boot => Ok(boot.unwrap_or_default().trim().to_owned()),
    }
}
