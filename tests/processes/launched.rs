//! Jobs on one host that start from their variables, in the places where people start them.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use ringsmith::Error;
use ringsmith::prelude::*;

use crate::ROLE;
use crate::child::{FILE_BYTES, Rank};
use crate::edge_cases::{self, assert_all_say};

/// For a role that has no id.
pub(crate) fn play(role: &str) -> Result<String, Error> {
    let c = HostCommunicator::from_env()?;
    crate::edges::play(role, c).unwrap_or_else(|c| {
        // Ever larger buffers, of which a few are alive at a time.
        let mut held = std::collections::VecDeque::new();
        for round in 0..300 {
            let mut buffer = c.alloc_registered::<u32>(200_000 + 1000 * round)?;
            assert!(buffer.iter().all(|&it| it == 0));
            buffer.fill(1 + round as u32);
            c.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
            held.push_back((buffer, 2 + 2 * round as u32));
            let (oldest, sum) = &held[0];
            assert!(oldest[0] == *sum && oldest[oldest.len() - 1] == *sum);
            held.drain(..held.len().saturating_sub(2 + c.rank()));
        }
        c.alloc_registered::<u8>(100 << 20).map(|_| String::new())
    })
}

/// `variables` is as a shell would take them. `wrapper` is what starts the process, if anything.
fn start(wrapper: &str, role: &str, variables: &str) -> Rank {
    let mut command = Command::new("env");
    command.args(["RINGSMITH_TIMEOUT=60", &format!("{ROLE}={role}")]);
    command.args(variables.split_whitespace()).args(wrapper.split_whitespace());
    // MPICH's `mpirun` fails if its input is closed after its ranks have ended.
    let input = if wrapper.is_empty() { Stdio::piped() } else { Stdio::null() };
    Rank::spawn(command.arg(std::env::current_exe().unwrap()).stdin(input))
}

/// Holds a port, so that no other test has the same.
struct Master(TcpListener);

impl Master {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    /// They make the port that is held the one at which ranks would meet.
    fn variables(&self, rank: usize, ranks: usize) -> String {
        let port = self.0.local_addr().unwrap().port() - 1;
        format!("RANK={rank} WORLD_SIZE={ranks} MASTER_ADDR=127.0.0.1 MASTER_PORT={port}")
    }

    fn job(&self, role: &str, ranks: usize, more: impl Fn(usize) -> String) -> Vec<Rank> {
        let start =
            |rank| start("", role, &format!("{} {}", self.variables(rank, ranks), more(rank)));
        (0..ranks).map(start).collect()
    }
}

pub(crate) fn on_one_host(case: fn(edge_cases::Start<'_>)) {
    let master = Master::new();
    case(&|role, ranks| master.job(role, ranks, |_| String::new()));
}

pub(crate) fn a_taken_port() {
    for variables in ["", "LOCAL_WORLD_SIZE=3"] {
        let master = Master::new();
        assert_all_say(master.job("sum", 3, |_| variables.to_owned()), "3 from 3 ranks");
    }
    // This one answers, as a web server would.
    let master = Master::new();
    let ranks = [1, 2].map(|rank| start("", "sum", &master.variables(rank, 3)));
    master.0.accept().unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
    assert_all_say(
        ranks.into_iter().chain([start("", "sum", &master.variables(0, 3))]),
        "3 from 3",
    );
}

pub(crate) fn two_jobs_on_one_port() {
    for name in ["SLURM_JOB_ID", "PBS_JOBID"] {
        let master = Master::new();
        let impatient = |rank| format!("{name}={rank} RINGSMITH_TIMEOUT=1");
        assert_all_say(master.job("sum", 2, impatient), "Timeout");
        let [first, second] =
            [2, 3].map(|ranks| master.job("sum", ranks, |_| format!("{name}={ranks}")));
        assert_all_say(first, "2 from 2 ranks");
        assert_all_say(second, "3 from 3 ranks");
        let keyed = |rank| format!("{name}={rank} RINGSMITH_JOB_KEY=ours");
        assert_all_say(master.job("sum", 2, keyed), "2 from 2 ranks");
    }
}

pub(crate) const LAUNCHERS: [&str; 2] =
    ["mpirun.openmpi --allow-run-as-root --oversubscribe -n 2", "mpirun.mpich -n 2"];

pub(crate) fn nested_launchers() {
    for launcher in LAUNCHERS {
        let mut job =
            start(launcher, "sum", "RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=1");
        assert_eq!([job.line(), job.finish()], ["2 from 2 ranks on 1 hosts"; 2]);
        let mut job = start(&format!("{launcher} env RANK=0 WORLD_SIZE=1"), "sum", "");
        let verdicts = [job.line(), job.finish()];
        assert!(
            verdicts.iter().all(|it| it.contains("SIZE=2, but there is also RANK=0")),
            "{verdicts:?}"
        );
    }
}

pub(crate) fn a_batch_script() {
    let variables = "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=1";
    assert_all_say([start("", "sum", variables)], "1 from 1 ranks");
}

pub(crate) const OWN_PIDS: &str = "unshare --pid --fork --kill-child --mount-proc";

pub(crate) fn pid_namespaces() {
    let master = Master::new();
    for role in [("sum", "3 from 3 ranks on 1 hosts"), ("fork", "right")] {
        assert_all_say(
            (0..3).map(|rank| start(OWN_PIDS, role.0, &master.variables(rank, 3))),
            role.1,
        );
    }
}

pub(crate) fn pid_namespaces_under_launchers() {
    for launcher in LAUNCHERS {
        let mut job = start(&format!("{launcher} {OWN_PIDS}"), "sum", "");
        assert_eq!([job.line(), job.finish()], ["2 from 2 ranks on 1 hosts"; 2]);
    }
}

pub(crate) fn limits() {
    let master = Master::new();
    // The buffers come to 800 MB in all, and only the last is too large by itself.
    let limited = master.job("reallocate", 2, |_| format!("{FILE_BYTES}={}", 64 << 20));
    for verdict in limited.into_iter().map(Rank::finish) {
        let needed = verdict.split_once("it needs a file of ").expect(&verdict).1;
        assert!(needed.split(' ').next().unwrap().parse::<u64>().unwrap() > 100 << 20, "{verdict}");
    }
    edge_cases::descriptor_limits(|limited, limit| {
        let own =
            |rank| format!("RINGSMITH_TIMEOUT=5 {}", if rank == limited { limit } else { "" });
        master.job("sum", 2, own)
    });
}
