//! Seeing inside a job: `ringsmith status`, traces and a failure's log. The ranks are this program,
//! run again, and those on GPUs use the PTX executor.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use ringsmith::prelude::*;
use ringsmith::{Communicator, Error};
use ringsmith_measure::{Buffers, Measurable};
use serde_json::{Value, json};
use tempfile::TempDir;

const RINGSMITH: &str = env!("CARGO_BIN_EXE_ringsmith");
/// Holds the backend.
const ROLE: &str = "RINGSMITH_TEST_ROLE";
const LATE: usize = 2;

fn main() -> Result<(), Error> {
    match std::env::var(ROLE).as_deref() {
        Ok("host") => return rank(HostCommunicator::from_env()?),
        Ok(_) => return rank(CudaCommunicator::from_env()?),
        Err(_) => {}
    }
    type Test = fn(&str);
    let tests: [(&str, Test); _] = [
        ("status_names_the_rank_that_is_asleep", status),
        ("a_trace_has_waiting_apart_from_moving", trace),
        ("a_failures_log_has_the_last_calls", log),
    ];
    let trial = |(name, test): (&str, Test), backend| {
        Trial::test(format!("{name}/{backend}"), move || {
            test(backend);
            Ok(())
        })
    };
    let mut trials = Vec::from_iter(
        ["host", "cuda"].into_iter().flat_map(|it| tests.map(|test| trial(test, it))),
    );
    let others = trial(("status_shows_nothing_of_other_users", other_users), "host");
    trials.push(others.with_ignored_flag(!as_nobody("true").status().is_ok_and(|it| it.success())));
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// The late rank makes its second allreduce only once its input is closed.
fn rank<B: Buffers>(comm: Communicator<B>) -> Result<(), Error> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut buffer = B::Ordinary::<f32>::upload(&comm, vec![1.0; 1000])?;
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    buffer.download(&comm)?;
    println!("ready");
    if comm.rank() == LATE {
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    }
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    assert_eq!(buffer.download(&comm)?[999], 16.0);
    let mut received = B::Ordinary::<f32>::upload(&comm, vec![0.0; 1000])?;
    let (rank, buffer) = (comm.rank(), &buffer);
    comm.group(|g| g.send(buffer, (rank + 1) % 4).and(g.recv(&mut received, (rank + 3) % 4)))?;
    comm.close()
}

/// Four ranks, of which three have come to their second call.
struct Job {
    ranks: Vec<Child>,
    folder: TempDir,
}

impl Job {
    fn start(backend: &str, is_traced: bool) -> Self {
        let (folder, program) = (TempDir::new().unwrap(), std::env::current_exe().unwrap());
        let executor = program.with_file_name("libringsmith_ptx_exec.so");
        std::os::unix::fs::symlink(executor, folder.path().join("libcuda.so")).unwrap();
        let start = |rank: usize| {
            let mut command = Command::new(&program);
            command.env_clear().env(ROLE, backend).env("LD_LIBRARY_PATH", folder.path());
            command.envs([
                ("SLURM_NTASKS", "4"),
                ("PTX_EXEC_DEVICES", "4"),
                ("RINGSMITH_TIMEOUT", "60"),
            ]);
            command.env("SLURM_PROCID", rank.to_string()).env("SLURM_JOB_ID", folder.path());
            command.envs(is_traced.then(|| ("RINGSMITH_TRACE", folder.path().join("trace"))));
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut ranks = Vec::from_iter((0..4).map(start));
        for rank in &mut ranks {
            assert_eq!(
                BufReader::new(rank.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(),
                "ready"
            );
        }
        Self { ranks, folder }
    }

    /// What `ringsmith status --json` says of it.
    fn status(&self, mut command: Command) -> Option<Value> {
        let output = command.args(["status", "--json"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        lines
            .map(Result::unwrap)
            .find(|line| line["ranks_here"][0]["process"] == self.ranks[0].id())
    }

    fn await_all_waiting(&self) -> Value {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let status = self.status(Command::new(RINGSMITH)).unwrap();
            if status["waiting"] == json!([0, 1, 3]) && status["waiting_for"] == json!([LATE]) {
                return status;
            }
            assert!(Instant::now() < deadline, "{status}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Wakes the late rank, and returns each rank's log and whether it has succeeded.
    fn finish(&mut self) -> Vec<(String, bool)> {
        self.ranks[LATE].stdin.take();
        let finish = |rank: &mut Child| {
            (
                std::io::read_to_string(rank.stderr.take().unwrap()).unwrap(),
                rank.wait().unwrap().success(),
            )
        };
        self.ranks.iter_mut().map(finish).collect()
    }

    fn succeed(&mut self) {
        self.finish().into_iter().for_each(|(log, has_succeeded)| assert!(has_succeeded, "{log}"));
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: they are this test's children, and have not been waited for.
        self.ranks
            .iter()
            .for_each(|rank| assert_eq!(unsafe { libc::kill(rank.id() as _, signal) }, 0));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.ranks.iter_mut().for_each(|rank| drop((rank.kill(), rank.wait())));
    }
}

fn status(backend: &str) {
    let (mut job, started) = (Job::start(backend, false), Instant::now());
    let status = job.await_all_waiting();
    println!("status on {backend} named the rank after {:.2?}", started.elapsed());
    assert!(
        status["call"]["call"].as_str().unwrap().starts_with("allreduce of 1000 f32"),
        "{status}"
    );
    let made =
        [0, LATE].map(|rank| status["ranks_here"][rank]["collectives_made"].as_u64().unwrap());
    assert_eq!(made[0], made[1] + 1);

    job.signal(libc::SIGSTOP);
    let text = Command::new(RINGSMITH).arg("status").output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    let own =
        text.split("\n\n").find(|it| it.contains(status["job"].as_str().unwrap())).expect(&text);
    assert!(own.contains("Waiting for rank 2") && own.contains("by `allreduce_"), "{own}");
    job.signal(libc::SIGCONT);
    job.succeed();
    assert_eq!(job.status(Command::new(RINGSMITH)), None);
}

fn as_nobody(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(program);
    command
}

/// Root could read any job, so it is root that must not show another user's.
fn other_users(_: &str) {
    let folder = TempDir::new().unwrap();
    let (program, copy) = (std::env::current_exe().unwrap(), folder.path().join("ranks"));
    std::fs::copy(program, &copy).unwrap();
    assert!(
        Command::new("chmod").args(["-R", "a+rx"]).arg(folder.path()).status().unwrap().success()
    );
    let start = |rank: usize| {
        let mut command = as_nobody(&copy);
        command.env(ROLE, "host").env("SLURM_NTASKS", "4").env("SLURM_JOB_ID", folder.path());
        command.env("SLURM_PROCID", rank.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut job = Job { ranks: (0..4).map(start).collect(), folder };
    job.ranks[0].stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    assert_eq!(job.status(Command::new(RINGSMITH)), None);
    job.succeed();
}

fn events(folder: &Path, rank: usize) -> Vec<Value> {
    let mut files = std::fs::read_dir(folder.join("trace")).unwrap().map(|it| it.unwrap().path());
    let file =
        files.find(|it| it.to_string_lossy().ends_with(&format!("rank-{rank}.json"))).unwrap();
    let trace: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

fn trace(backend: &str) {
    const SLEEP: Duration = Duration::from_millis(500);
    let mut job = Job::start(backend, true);
    job.await_all_waiting();
    // It is whole while the job runs.
    assert!(!events(job.folder.path(), 0).is_empty());
    std::thread::sleep(SLEEP);
    job.succeed();

    let events = events(job.folder.path(), 0);
    let calls = Vec::from_iter(events.windows(3).filter(|it| it[2]["name"] == "moving data"));
    let sums = Vec::from_iter(
        calls
            .iter()
            .filter(|it| it[0]["args"]["call"].to_string().contains("allreduce of 1000 f32")),
    );
    let [_, [call, waiting, moving]] = sums[..] else { panic!("{events:#?}") };
    assert!(call["args"]["algorithm"].as_str().unwrap().starts_with("allreduce_"), "{call}");
    let span = |event: &Value| {
        let start = event["ts"].as_f64().unwrap();
        [start, start + event["dur"].as_f64().unwrap()]
    };
    let ([start, end], [first, met], [began, last]) = (span(call), span(waiting), span(moving));
    assert_eq!([first, began, last], [start, met, end]);
    assert!(waiting["name"] == "waiting for a late rank" && met - start > SLEEP.as_micros() as f64);
    assert!(backend != "host" || waiting["args"]["late rank"] == LATE, "{waiting}");
    assert!(calls.iter().any(|it| it[0]["name"] == "send"), "{events:#?}");
}

fn log(backend: &str) {
    let mut job = Job::start(backend, false);
    job.await_all_waiting();
    job.ranks[LATE].kill().unwrap();
    let (log, _) = job.finish().remove(0);
    let line = log.lines().find(|line| line.contains("the communicator has failed")).expect(&log);
    assert!(
        line.contains("has died") && line.matches("allreduce of 1000 f32").count() == 2,
        "{line}"
    );
}
