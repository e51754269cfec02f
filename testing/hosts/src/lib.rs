//! Hosts on one machine: network namespaces, joined by virtual cables.
//!
//! They reach nothing but each other, and nothing is left behind.

mod host;
mod mesh;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};
use host::Host;
pub use mesh::Mesh;
use tempfile::TempDir;

/// Whether the system has libfabric, which ranks on different hosts need.
pub fn has_libfabric() -> bool {
    let libraries = Command::new("/sbin/ldconfig").arg("-p").output();
    libraries.is_ok_and(|list| String::from_utf8_lossy(&list.stdout).contains("libfabric.so.1"))
}

/// Hosts 0 and 1. Their rails are the interfaces `rail0`, `rail1` and so on.
pub struct Hosts {
    hosts: [Host; 2],
    /// Has the agent by which `mpirun` gets to the other host.
    folder: TempDir,
}

impl Hosts {
    /// Whether this process can make them.
    pub fn are_possible() -> bool {
        Self::new(1).is_ok()
    }

    /// It needs root, iproute2 and util-linux.
    pub fn new(rails: usize) -> Result<Self> {
        let hosts = Self { hosts: [Host::start(0)?, Host::start(1)?], folder: TempDir::new()? };
        let other = hosts.hosts[1].pid();
        for rail in 0..rails {
            hosts.run(
                0,
                &format!("ip link add rail{rail} type veth peer name rail{rail} netns {other}"),
            )?;
        }
        let mut agent = "#!/bin/sh\ncase $1 in\n".to_owned();
        for (host, holder) in hosts.hosts.iter().enumerate() {
            for rail in 0..rails {
                let add = format!("ip address add {}/24 dev rail{rail}", Self::address(host, rail));
                hosts.run(host, &format!("{add} && ip link set rail{rail} up"))?;
            }
            agent += &format!("{}) holder={} ;;\n", Self::address(host, 0), holder.pid());
        }
        agent += "esac\nshift\nexec nsenter --target $holder --net --uts sh -c \"$*\"\n";
        let path = hosts.folder.path().join("agent");
        fs::write(&path, agent)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        hosts.hosts.iter().try_for_each(Host::wait_for_cables).map(|()| hosts)
    }

    /// The IP address of a host on a rail.
    pub fn address(host: usize, rail: usize) -> String {
        format!("10.77.{rail}.{}", host + 1)
    }

    /// A command that runs `program` on `host`, as the process that it spawns.
    pub fn command(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        self.hosts[host].command(program)
    }

    /// Runs a line of shell on `host`.
    pub fn run(&self, host: usize, line: &str) -> Result<()> {
        self.hosts[host].run(line)
    }

    /// The bytes that `host` has sent on `rail`.
    pub fn bytes_sent(&self, host: usize, rail: usize) -> Result<u64> {
        let table = fs::read_to_string(format!("/proc/{}/net/dev", self.hosts[host].pid()))?;
        let row = table.split_once(&format!("rail{rail}:")).context("there is no such rail")?.1;
        Ok(row.split_whitespace().nth(8).context("its row is short")?.parse()?)
    }

    /// Debian's `mpirun` of Open MPI on host 0, with this many slots on each host.
    pub fn open_mpi(&self, slots: usize) -> Command {
        let mut command = self.command(0, "mpirun.openmpi");
        command
            .args("--allow-run-as-root --bind-to none --mca oob_tcp_if_include rail0".split(' '));
        command.args(["--mca", "plm_rsh_agent"]).arg(self.folder.path().join("agent"));
        command.args(["--host", &Self::slots(slots)]).env("TMPDIR", self.folder.path());
        command
    }

    /// Likewise MPICH's.
    pub fn mpich(&self, slots: usize) -> Command {
        let mut command = self.command(0, "mpirun.mpich");
        command.args(["-iface", "rail0", "-launcher", "rsh", "-launcher-exec"]);
        command.arg(self.folder.path().join("agent")).args(["-hosts", &Self::slots(slots)]);
        command
    }

    fn slots(slots: usize) -> String {
        [0, 1].map(|host| format!("{}:{slots}", Self::address(host, 0))).join(",")
    }
}
