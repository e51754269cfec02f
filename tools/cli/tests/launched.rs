//! `ringsmith bench` as the ranks of a job, under each launcher. One that is not installed is skipped.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

const RINGSMITH: &str = env!("CARGO_BIN_EXE_ringsmith");
const SIZES: &str = "--json -b 16 -e 1M -f 256 -n 2";

fn main() {
    let test = |name: &str, run: fn()| {
        Trial::test(name, move || {
            run();
            Ok(())
        })
    };
    let is_missing = |program: &str| Command::new(program).arg("--version").output().is_err();
    let trials = vec![
        test("open_mpi", || under("mpirun.openmpi --allow-run-as-root --oversubscribe"))
            .with_ignored_flag(is_missing("mpirun.openmpi")),
        test("mpich", || under("mpirun.mpich")).with_ignored_flag(is_missing("mpirun.mpich")),
        test("torchrun_variables_with_the_master_port_taken_and_strays", torchrun),
        test("slurm_variables_for_every_collective", slurm),
        test("cuda_on_the_ptx_executor", cuda_on_the_executor),
        test("a_tuned_table_is_what_ranks_run_and_all_must_have_it", tuning),
        test("the_environments_plans_run_or_are_reported_and_all_must_have_them", plans),
        test("the_environments_topology_is_followed_and_all_must_have_it", topology),
        test("gpus_on_the_executor_find_their_links_from_a_stand_in_for_nvml", detection)
            .with_ignored_flag(is_missing("cc")),
        test("tune_on_threads_takes_more_candidates_and_keeps_a_file", tuning_on_threads),
        test("tune_keeps_rank_order_unless_it_may_give_it_up", tuning_in_rank_order),
        test("tune_on_the_ptx_executor", tuning_on_the_executor),
        test("ranks_under_a_launcher_is_warned_of", ranks_under_a_launcher),
        test("unusable_variables_are_named", unusable_variables),
        test("doctor_says_what_works_and_why_not", doctor),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// Rank 0 alone must have printed, and found nothing wrong.
fn assert_measured(outputs: &[Output]) {
    for output in outputs {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let printed =
        String::from_iter(outputs.iter().map(|output| String::from_utf8_lossy(&output.stdout)));
    let rows =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["bytes"].as_u64().unwrap())),
        [16, 4096, 1 << 20]
    );
    assert!(
        rows.iter().all(|row| row["wrong"] == 0 && row["time_us"].as_f64() > Some(0.0)),
        "{printed}"
    );
}

fn under(launcher: &str) {
    let (program, flags) = launcher.split_once(' ').unwrap_or((launcher, ""));
    let mut command = Command::new(program);
    command.args(flags.split_whitespace()).args(["-n", "4", RINGSMITH, "bench", "allreduce"]);
    assert_measured(&[command
        .args(SIZES.split(' '))
        .env("RINGSMITH_TIMEOUT", "60")
        .output()
        .unwrap()]);
}

/// `variables` is as a shell would take them.
fn start(arguments: &str, variables: &str) -> Child {
    let variables = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let mut command = Command::new(RINGSMITH);
    command.args(arguments.split(' ')).env_clear().env("RINGSMITH_TIMEOUT", "60").envs(variables);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(ranks: impl IntoIterator<Item = Child>) -> Vec<Output> {
    Vec::from_iter(ranks).into_iter().map(|rank| rank.wait_with_output().unwrap()).collect()
}

fn torchrun() {
    let listen = |port| TcpListener::bind(("127.0.0.1", port));
    let followed_by_a_free_port =
        |master: &TcpListener| listen(master.local_addr().unwrap().port() + 1).is_ok();
    let master =
        std::iter::repeat_with(|| listen(0).unwrap()).find(followed_by_a_free_port).unwrap();
    let port = master.local_addr().unwrap().port();
    let rank = |rank: usize, job: &str| {
        let place = format!("MASTER_ADDR=127.0.0.1 MASTER_PORT={port} TORCHELASTIC_RUN_ID={job}");
        start(&format!("bench allreduce {SIZES}"), &format!("RANK={rank} WORLD_SIZE=4 {place}"))
    };
    let mut ranks = vec![rank(3, "ours"), rank(0, "ours")];

    let deadline = Instant::now() + Duration::from_secs(60);
    let connect = || loop {
        match TcpStream::connect(("127.0.0.1", port + 1)) {
            Ok(stream) if stream.local_addr().unwrap().port() != port + 1 => return stream,
            _ => assert!(Instant::now() < deadline, "rank 0 does not listen"),
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let _silent = [connect(), connect()];
    // Rank 0 may already have hung up.
    let _ = connect().write_all(b"GET / HTTP/1.1\r\n\r\n");
    let outsider = finish([rank(1, "theirs")]).remove(0);
    assert!(String::from_utf8_lossy(&outsider.stderr).contains("belongs to another job"));

    ranks.extend([rank(1, "ours"), rank(2, "ours")]);
    assert_measured(&finish(ranks));
}

fn slurm() {
    let calls = [
        "allreduce --algo allreduce_hierarchical --in-place --op avg",
        "allgather",
        "reducescatter --in-place",
        "alltoall --instances 2",
        "broadcast --root 3",
        "reduce --op max",
        "gather --in-place --root 1",
        "scatter --op prod",
        "sendrecv -g 1",
    ];
    for (step, call) in calls.into_iter().enumerate() {
        let job =
            format!("SLURM_NTASKS=4 SLURM_JOB_ID={} SLURM_STEP_ID={step}", std::process::id());
        let rank =
            |rank| start(&format!("bench {call} {SIZES}"), &format!("SLURM_PROCID={rank} {job}"));
        assert_measured(&finish((0..4).map(rank)));
    }
}

/// Variables with which the executor stands in for the driver, so that nothing runs on a GPU.
fn executor_in(folder: &Path) -> String {
    let executor = std::env::current_exe().unwrap().with_file_name("libringsmith_ptx_exec.so");
    std::os::unix::fs::symlink(executor, folder.join("libcuda.so")).unwrap();
    format!("LD_LIBRARY_PATH={} PTX_EXEC_DEVICES=2", folder.display())
}

fn cuda_on_the_executor() {
    let folder = tempfile::tempdir().unwrap();
    let driver = executor_in(folder.path());
    let job = format!("SLURM_NTASKS=2 SLURM_JOB_ID=cuda-{}", std::process::id());
    let arguments = format!("bench allreduce --backend cuda {SIZES}");
    let outputs = finish(
        (0..2).map(|rank| start(&arguments, &format!("SLURM_PROCID={rank} {job} {driver}"))),
    );
    assert_measured(&outputs);
    assert!(String::from_utf8_lossy(&outputs[0].stderr).contains("not a GPU"));
    assert_measured(&finish([start(
        &format!("bench sendrecv --backend cuda -g 2 {SIZES}"),
        &driver,
    )]));
}

/// What a command that must succeed has printed.
fn printed(output: &Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn assert_refused(output: &Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(words), "{said}");
}

/// Each row that `bench` has printed must be what the table has for its size.
fn assert_follows(table: &str, series: &str, bench: &Output) {
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let rows = Vec::from_iter(rows.filter(|row| row.join(" ").starts_with(series)));
    assert!(!printed(bench).is_empty());
    for line in printed(bench).lines() {
        let ran: Value = serde_json::from_str(line).unwrap();
        let row = rows.iter().find(|row| row[4].parse().ok() >= ran["bytes"].as_u64()).unwrap();
        assert!(ran["algorithm"] == row[5] && ran["lowering"] == row[6], "{line}\n{table}");
        assert!(
            row.len() == 7
                || ran["protocol"] == row[7] && ran["instances"].as_u64() == row[8].parse().ok()
        );
    }
}

fn tuning() {
    let folder = tempfile::tempdir().unwrap();
    let [good, bad] = ["good", "bad"].map(|name| folder.path().join(name).display().to_string());
    let step = std::cell::Cell::new(0);
    let job = |arguments: &str, tables: [&str; 2]| {
        let (id, step) = (std::process::id(), step.replace(step.get() + 1));
        let job = format!("SLURM_NTASKS=2 SLURM_JOB_ID=tune-{id} SLURM_STEP_ID={step}");
        let variables =
            |rank| format!("SLURM_PROCID={rank} {job} RINGSMITH_TUNING={}", tables[rank]);
        finish((0..2).map(|rank| start(arguments, &variables(rank))))
    };
    let sizes = "allreduce -b 16 -e 64K -f 64";
    let tuned = job(&format!("tune {sizes} --passes 1 -o {good}"), [&bad, &bad]);
    assert!(tuned.iter().all(|output| printed(output).is_empty()) && tuned[1].stderr.is_empty());
    assert!(String::from_utf8_lossy(&tuned[0].stderr).contains("100%"));
    let (table, bench) =
        (std::fs::read_to_string(&good).unwrap(), format!("bench {sizes} --json -n 2"));
    assert_follows(&table, "allreduce ordinary out-of-place", &job(&bench, [&good, &good])[0]);
    let other = job(&format!("{bench} --registered --in-place"), [&good, &good]);
    assert_follows(&table, "allreduce registered in-place", &other[0]);
    let audit = job(&format!("tune allreduce -e 16 --passes 1 --audit {good}"), ["", ""]);
    assert!(printed(&audit[0]).contains("of 8 sizes\nuntuned: "), "{}", printed(&audit[0]));

    std::fs::write(&bad, table.replace("hosts 1", "hosts one")).unwrap();
    let unreadable = format!("rank 1 cannot use a tuning table: RINGSMITH_TUNING: {bad}:3:7: ");
    for (tables, words) in [([&good[..], &bad], &unreadable[..]), ([&good, ""], "none on rank 1")] {
        job(&bench, tables).iter().for_each(|output| assert_refused(output, words));
    }
    let threads = start(&format!("{bench} --ranks 2"), &format!("RINGSMITH_TUNING={good}"));
    assert_refused(&finish([threads])[0], "is for 2 processes");
}

fn plans() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    for (algo, ranks, file) in [
        ("allreduce_ring", 2, "mine"),
        ("allreduce_ring", 3, "larger"),
        ("allgather_ring", 2, "other"),
    ] {
        let build = format!("build {algo} --ranks {ranks} -o {}.json", path(file));
        printed(&finish([start(&build, "")])[0]);
    }
    let (bench, step) = ("bench allreduce --json -b 16 -e 16 -n 2", std::cell::Cell::new(0));
    let job = |plans: [&str; 2]| {
        let (id, step) = (std::process::id(), step.replace(step.get() + 1));
        let job = format!("SLURM_NTASKS=2 SLURM_JOB_ID=plans-{id} SLURM_STEP_ID={step}");
        let variables = |rank| format!("SLURM_PROCID={rank} {job} RINGSMITH_PLANS={}", plans[rank]);
        finish((0..2).map(|rank| start(bench, &variables(rank))))
    };
    let on_threads = start(&format!("{bench} --ranks 2"), &format!("RINGSMITH_PLANS={}", path("")));
    let launched = job([&path(""), &path("")]);
    assert!(launched[1].stderr.is_empty());
    // No default would choose a ring for so few bytes.
    for output in [&launched[0], &finish([on_threads])[0]] {
        assert!(printed(output).contains("allreduce_ring"), "{}", printed(output));
        let reports = String::from_utf8_lossy(&output.stderr);
        assert!(reports.contains("larger.json never ran: it is for 3 ranks, not 2"), "{reports}");
        assert!(reports.contains("other.json never ran: no call of allgather was made"));
        assert!(!reports.contains("mine"), "{reports}");
    }

    let (mine, empty) = (path("mine.json"), path("empty"));
    std::fs::create_dir(&empty).unwrap();
    for (other, words) in [
        ("", "none on rank 1"),
        (&path("larger.json"), "ranks disagree on RINGSMITH_PLANS"),
        (&path("lost.json"), "lost.json: cannot read it"),
        (&path("ring.rs"), "`ringsmith build FILE.rs"),
        (&empty, "it has no .json or .xml file"),
    ] {
        job([&mine, other]).iter().for_each(|output| assert_refused(output, words));
    }
}

fn topology() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, faults: &str| {
        let text = format!("ringsmith-topology 2\nranks_per_node 3\nmesh 1 1\n{faults}");
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (slow, sound) = (file("slow", "slow 0 1 0.01"), file("sound", ""));
    let (bench, step) = ("bench allgather --json -b 3M -e 3M -n 1", std::cell::Cell::new(0));
    let job = |files: [&str; 3]| {
        let (id, step) = (std::process::id(), step.replace(step.get() + 1));
        let job = format!("SLURM_NTASKS=3 SLURM_JOB_ID=topology-{id} SLURM_STEP_ID={step}");
        let variables =
            |rank| format!("SLURM_PROCID={rank} {job} RINGSMITH_TOPOLOGY={}", files[rank]);
        finish((0..3).map(|rank| start(bench, &variables(rank))))
    };
    let on_threads = |ranks| {
        finish([start(&format!("{bench} --ranks {ranks}"), &format!("RINGSMITH_TOPOLOGY={slow}"))])
    };
    for (outputs, is_synthesised) in [
        (job([&slow; 3].map(String::as_str)), true),
        (on_threads(3), true),
        (on_threads(2), false),
        (job(["none"; 3]), false),
    ] {
        let row: Value = serde_json::from_str(&printed(&outputs[0])).unwrap();
        assert_eq!(
            (row["algorithm"] == "allgather_synthesised", &row["wrong"]),
            (is_synthesised, &0.into())
        );
    }
    for (other, words) in [
        (sound.as_str(), "ranks disagree on RINGSMITH_TOPOLOGY"),
        ("", "none on rank 2"),
        ("dgx-h200", "it is no preset, and cannot be read"),
        (&file("wrong", "cut 0 3"), "no link between"),
    ] {
        job([&slow, &slow, other]).iter().for_each(|output| assert_refused(output, words));
    }
}

fn detection() {
    let folder = tempfile::tempdir().unwrap();
    let driver = executor_in(folder.path()).replace("DEVICES=2", "DEVICES=4");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml.c"), "-o"]);
    assert!(compiler.arg(folder.path().join("libnvidia-ml.so.1")).status().unwrap().success());

    let file = printed(&finish([start("topology", &driver)])[0]);
    let links = file.lines().filter(|line| line.starts_with("link ") && line.ends_with(" 1"));
    assert_eq!(
        Vec::from_iter(links),
        ["link 0 3 50 1", "link 1 2 50 1", "link 2 3 50 1"],
        "{file}"
    );

    // The usual ring would send all its data over PCIe, from rank 0 to rank 1.
    let job = format!("SLURM_NTASKS=4 SLURM_JOB_ID=nvml-{} {driver}", std::process::id());
    let bench = "bench allgather --backend cuda --json -b 5M -e 5M -n 1";
    let rank = |rank| {
        start(bench, &format!("SLURM_PROCID={rank} SLURM_LOCALID={rank} RINGSMITH_LOG=info {job}"))
    };
    let output = finish((0..4).map(rank)).remove(0);
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        printed(&output).contains(r#""wrong":0"#) && log.contains("chosen for the topology"),
        "{log}"
    );
}

fn tuning_on_threads() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let run = |arguments: &str| finish([start(arguments, "")]).remove(0);
    let (plan, table) = (path("mine.json"), path("table"));
    printed(&run(&format!("build broadcast_chain --ranks 2 --format json -o {plan}")));
    let tune = format!("tune broadcast gather --ranks 2 -e 8 --passes 1 -o {table} --algo");
    let tuned = run(&format!("{tune} {}", folder.path().display()));
    printed(&tuned);
    let written = std::fs::read_to_string(&table).unwrap();
    let note =
        if written.contains("mine") { "must register mine" } else { "nothing from `--algo`" };
    assert!(String::from_utf8_lossy(&tuned.stderr).contains(note), "{written}");
    assert_eq!(written.matches(" registered ").count(), 4, "{written}");

    std::fs::rename(&plan, path("a,b.json")).unwrap();
    assert_refused(&run(&format!("{tune} {}", path("a,b.json"))), "`a,b` cannot be tuned");
    assert_eq!(std::fs::read_to_string(&table).unwrap(), written);
    assert_refused(&run(&format!("tune --ranks 2 -o {}", path("no/folder"))), "cannot write");
}

fn tuning_in_rank_order() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| finish([start(arguments, "")]).remove(0);
    let plan = folder.path().join("mine.json").display().to_string();
    printed(&run(&format!("build allreduce_ring --ranks 3 --format json -o {plan}")));
    let tune = format!("tune allreduce --ranks 3 -b 16K -e 256K --passes 1 --algo {plan}");
    let leaves_out = |output: &Output| {
        String::from_utf8_lossy(&output.stderr).contains("`mine` does not add in rank order")
    };
    let kept = run(&tune);
    let table = printed(&kept);
    assert!(leaves_out(&kept) && !table.contains("mine"), "{table}");
    let winners = Vec::from_iter(table.lines().filter_map(|line| line.strip_prefix("built_in ")));
    assert!(!winners.is_empty(), "{table}");
    for algorithm in ringsmith::algorithms::ALL.iter().filter(|it| winners.contains(&it.name())) {
        let plan = algorithm.with(3).compile().unwrap();
        assert!(plan.reduction_order().is_some_and(|order| order.is_rank_order()), "{table}");
    }
    let given_up = run(&format!("{tune} --batch-invariant false"));
    assert!(printed(&given_up).contains("allreduce") && !leaves_out(&given_up));
}

fn tuning_on_the_executor() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, path) = (executor_in(folder.path()), folder.path().join("table"));
    let calls = "gather --ranks 2 --backend cuda -b 64 -e 64";
    let table = printed(&finish([start(&format!("tune {calls} --passes 1"), &driver)])[0]);
    std::fs::write(&path, &table).unwrap();
    let variables = format!("{driver} RINGSMITH_TUNING={}", path.display());
    // Selection on GPUs sees a placement only if the command declares it.
    for (flag, placement) in [("", "out-of-place"), (" --in-place", "in-place")] {
        let bench = finish([start(&format!("bench {calls} --json -n 1{flag}"), &variables)]);
        assert_follows(&table, &format!("gather registered {placement}"), &bench[0]);
    }
}

fn ranks_under_a_launcher() {
    let rank =
        |rank| start("bench gather --ranks 1 -e 8 -n 1", &format!("PMI_RANK={rank} PMI_SIZE=2"));
    let warns = |output: &&Output| String::from_utf8_lossy(&output.stderr).contains("a whole job");
    assert_eq!(finish((0..2).map(rank)).iter().filter(warns).count(), 1);
}

fn unusable_variables() {
    for (variables, status, words) in [
        ("", 2, "not part of a launched job"),
        ("RANK=0", 2, "RANK is set, but WORLD_SIZE is not"),
        ("RANK=0 WORLD_SIZE=2 MASTER_PORT=1", 2, "MASTER_ADDR is not"),
        ("RANK=2 WORLD_SIZE=2", 2, "there is no rank 2"),
        ("RANK=zero WORLD_SIZE=2", 2, "RANK cannot be \"zero\""),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=65535", 2, "set RINGSMITH_PORT"),
        ("PMI_RANK=0 PMI_SIZE=1 RINGSMITH_TIMEOUT=-1", 2, "a number of seconds"),
        ("PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=2", 2, "several hosts: set MASTER_ADDR"),
    ] {
        let output = finish([start("bench allreduce", variables)]).remove(0);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(words),
            "{variables}: {said}"
        );
    }
}

fn doctor() {
    let [alone, launched] = ["", "PMI_RANK=1 PMI_SIZE=3 RINGSMITH_LOG=info"]
        .map(|variables| finish([start("doctor", variables)]).remove(0));
    let said = String::from_utf8_lossy(&alone.stdout);
    for words in [
        "host threads   yes",
        "processes      yes",
        "launched job   no   this process is not",
        "\nGPU",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(String::from_utf8_lossy(&launched.stdout).contains("rank 1 of 3 by MPICH's variables"));
    assert!(
        alone.stderr.is_empty()
            && String::from_utf8_lossy(&launched.stderr).contains("joined a communicator")
    );
}
