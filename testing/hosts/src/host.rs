//! One host: a network namespace that has no name, and is kept only by a process that ends with this one.

use std::ffi::OsStr;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A `cat` in the host's namespaces, which ends when its input does.
pub(crate) struct Host(Child);

impl Host {
    /// It is called `host0`, `host1` and so on.
    pub(crate) fn start(number: usize) -> Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "sh", "-c", "echo && exec cat"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut host = Self(command.spawn().context("cannot start unshare")?);
        let ready = host.0.stdout.take().context("it has no output")?.read_exact(&mut [0]);
        ready.context("only root can make a network namespace")?;
        host.run(&format!("hostname host{number} && ip link set lo up")).map(|()| host)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.pid().to_string(), "--net", "--uts"]).arg(program);
        // Cargo keeps tests from opening ports, but here there is nobody else to reach them.
        command.env_remove("RINGSMITH_INTERFACE");
        command
    }

    pub(crate) fn run(&self, line: &str) -> Result<()> {
        let output = self.command("sh").args(["-c", line]).output()?;
        ensure!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// The kernel can take a second to see that a new cable is plugged in.
    pub(crate) fn wait_for_cables(&self) -> Result<()> {
        self.run(
            "for _ in $(seq 500); do ip link show type veth | grep -q 'state [DL]' || exit 0; sleep 0.01; done; exit 1",
        )
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}
