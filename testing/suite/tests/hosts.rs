//! CUDA ranks on the PTX executor, in two network namespaces. None of this is a run on a GPU.

mod driver;

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use libtest_mimic::{Arguments, Trial};
use ringsmith_hosts::{Hosts, has_libfabric};
use tempfile::TempDir;

fn main() {
    let has_hosts = has_libfabric() && Hosts::are_possible();
    let has_mpi = has_hosts && Command::new("mpirun.openmpi").arg("--version").output().is_ok();
    let trial = |name: String, can_run: bool, run: Box<dyn FnOnce() + Send>| {
        let test = Trial::test(name, || {
            run();
            Ok(())
        });
        test.with_ignored_flag(!can_run)
    };
    let mut trials = Vec::new();
    let on_four = ["every-call", "as-selected", "graph", "split", "default-fifos", "placements"];
    let on_two = [
        "returns-at-once",
        "mismatches",
        "busy-first-calls",
        "pairs",
        "refusals",
        "mismatched-length",
        "abort",
        "refusal-by-one",
        "close",
        "close-in-vain",
        "left-after-its-part",
        "left-before-a-receive",
        "left-before-a-replay",
    ];
    for (each, cases) in [(2, &on_four[..]), (1, &on_two[..])] {
        for &case in cases {
            let run = Box::new(move || Cluster::new().run_under_mpirun(case, each));
            trials.push(trial(format!("mpirun/{case}"), has_mpi, run));
        }
    }
    let failures: [(&str, fn()); _] = [
        ("a_killed_rank_stops_replays_on_both_hosts", killed_among_replays),
        ("a_killed_host_stops_a_receive", killed_before_a_receive),
        ("a_downed_rail_stops_replays_and_is_named", downed_rail),
    ];
    trials.extend(failures.map(|(name, run)| trial(name.into(), has_hosts, Box::new(run))));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// Two hosts with two rails and two modelled GPUs.
struct Cluster {
    hosts: Hosts,
    driver: TempDir,
}

impl Cluster {
    fn new() -> Self {
        Self { hosts: Hosts::new(2).unwrap(), driver: driver::suite_on_executor().1 }
    }

    /// Completes a command that starts `env`.
    fn add_case(&self, env: &mut Command, case: &str) {
        // The inherited folders may have another version of libfabric.
        let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        env.arg("CUDA_VISIBLE_DEVICES=0,1")
            .arg(format!("LD_LIBRARY_PATH={}:{inherited}", self.driver.path().display()))
            .arg(format!("MASTER_ADDR={}", Hosts::address(0, 0)))
            .args(["FI_PROVIDER=tcp", "RINGSMITH_TIMEOUT=120", "PTX_EXEC_DEVICES=2"])
            .args(driver::STRICT.map(|(name, value)| format!("{name}={value}")))
            .args(["RINGSMITH_INTERFACE=rail0", "RINGSMITH_SUITE_IS_RANK=1"])
            .args([env!("CARGO_BIN_EXE_ringsmith-suite"), "--child", &format!("hosts/{case}")]);
    }

    fn run_under_mpirun(&self, case: &str, each: usize) {
        let (mut mpirun, ranks) = (self.hosts.open_mpi(each), 2 * each);
        self.add_case(mpirun.args(["-n", &ranks.to_string(), "env"]), case);
        let output = mpirun.output().unwrap();
        let [said, complaints] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let passed = format!("passed as one of {ranks} ranks on 2 hosts\n");
        assert!(output.status.success() && said == passed.repeat(ranks), "{said}{complaints}");
    }

    /// Returns once all are ready to be cut off. `mpirun` would end the others when one is killed.
    fn start(&self, case: &str, each: usize) -> Vec<Rank> {
        let start = |rank: usize| {
            let mut env = self.hosts.command(rank / each, "env");
            let numbers = [("RANK", rank), ("LOCAL_RANK", rank % each), ("WORLD_SIZE", 2 * each)];
            env.args(numbers.map(|(name, number)| format!("{name}={number}")));
            self.add_case(env.arg("MASTER_PORT=2000"), case);
            let mut process = env.stdout(Stdio::piped()).spawn().unwrap();
            Rank { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
        };
        let mut ranks = Vec::from_iter((0..2 * each).map(start));
        ranks.iter_mut().for_each(|rank| assert_eq!(rank.line(), "ready"));
        ranks
    }
}

/// Dropping it kills it.
struct Rank {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Rank {
    fn line(&mut self) -> String {
        self.lines.next().expect("it ended without a word").unwrap()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
fn assert_all_report(ranks: Vec<Rank>, words: &[&str]) {
    for mut rank in ranks {
        let error = rank.line();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
        assert!(rank.process.wait().unwrap().success());
    }
}

fn killed_among_replays() {
    let cluster = Cluster::new();
    let mut ranks = cluster.start("replays-until-cut-off", 2);
    drop(ranks.pop());
    assert_all_report(ranks, &["Remote: rank 3 ", "has died"]);
}

fn killed_before_a_receive() {
    let cluster = Cluster::new();
    let mut ranks = cluster.start("receives-until-cut-off", 1);
    drop(ranks.pop());
    assert_all_report(ranks, &["Remote: rank 1 has died"]);
}

fn downed_rail() {
    let cluster = Cluster::new();
    let ranks = cluster.start("replays-until-cut-off", 2);
    cluster.hosts.run(1, "ip link set rail1 down").unwrap();
    assert_all_report(ranks, &["Remote: ", "rail rail1 (10.77.1."]);
}
