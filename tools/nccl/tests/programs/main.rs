//! C programs on the library, with the PTX executor as their driver. None of this is a run on a GPU.
//!
//! The harness is not the built-in one, which cannot decide at run time that a test is skipped.

mod header;
mod ranged;
mod rig;
mod with_cudarc;

use std::fs;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use rig::{Programs, Run, built};
use ringsmith_hosts::{Hosts, has_libfabric};

/// Each is a case, its processes, and the ranks of each.
const ON_ONE_HOST: [&str; 27] = [
    "every-call 1 1",
    "every-call 1 3",
    "every-call 3 1",
    "every-type 1 3",
    "means 1 2",
    "scalar-on-the-device 2 1",
    "repeated-calls 2 2",
    "groups 1 2",
    "configured-call 1 1",
    "graph 2 1",
    "init-all 1 3",
    "scalable 2 1",
    "split 2 2",
    "not-blocking 2 1",
    "not-blocking-window 2 1",
    "mixed-window 2 1",
    "unequal-registrations 2 1",
    "abort-within-a-group 2 1",
    "end-in-a-destructor 2 1",
    "refusals 2 1",
    "lost-peer 2 1",
    "mismatch 2 1",
    "abort-from-another-thread 2 1",
    "abort-a-stuck-start 2 1",
    "abort-when-done 2 1",
    "exit-when-done 2 1",
    "mixed 2 1",
];
const ON_TWO_HOSTS: [&str; 5] =
    ["every-call 2 2", "means 2 1", "split 2 2", "lost-peer 2 1", "exit-when-done 2 1"];

type Test = (&'static str, fn(&Programs));

macro_rules! tests {
    ($($name:ident),+ $(,)?) => { [$((stringify!($name), $name as fn(&Programs))),+] };
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some("with-cudarc") {
        with_cudarc::run();
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::from_args();
    let probe =
        rig::compiler().args(["-E", "-include", "stdio.h", "-x", "c", "/dev/null"]).output();
    let programs =
        probe.is_ok_and(|probe| probe.status.success()).then(|| Arc::new(Programs::build()));
    let has_hosts = has_libfabric() && Hosts::are_possible();
    let mut trials = Vec::new();
    let mut add = |name: String, can_run: bool, run: Box<dyn FnOnce(&Programs) + Send>| {
        let (is_ignored, programs) = (!can_run || programs.is_none(), programs.clone());
        let trial =
            Trial::test(name, move || programs.map(|it| run(&it)).ok_or("no C compiler".into()));
        trials.push(trial.with_ignored_flag(is_ignored));
    };
    for job in ON_ONE_HOST {
        add(format!("one host: {job}"), true, Box::new(|it| drop(it.run(job).on_one_host())));
    }
    for job in ON_TWO_HOSTS {
        let run = |it: &Programs| drop(it.run(job).on(&Hosts::new(1).unwrap()));
        add(format!("two hosts: {job}"), has_hosts, Box::new(run));
    }
    let anywhere = tests![
        has_the_soname_and_the_symbols,
        cudarc_works,
        ranks_may_share_a_gpu,
        registered_memory_is_used_directly,
        a_time_out_can_be_set,
        nccls_variables_turn_on_the_log,
        a_plan_runs_and_one_that_does_not_is_reported,
        the_fallback_gets_what_no_plan_fits,
        the_fallback_gets_what_is_not_provided,
        a_split_of_the_fallbacks_communicator_runs_a_plan,
        a_fallback_that_cannot_serve_is_named,
        a_stuck_fallback_can_be_given_up,
    ];
    let on_hosts = tests![
        nccls_variables_choose_the_meeting_and_the_interface,
        a_plan_runs_across_hosts_beside_the_fallback,
        a_plan_that_names_no_hosts_leaves_several_to_the_fallback,
        a_communicator_that_no_plan_suits_needs_no_libfabric,
    ];
    let with_nvidias = tests![agrees_with_nvidias_header, nvidias_library_loads_as_the_fallback];
    let lists: [(&[Test], bool); 3] = [
        (&anywhere, true),
        (&on_hosts, has_hosts),
        (&with_nvidias, header::nvidias_nccl().is_some()),
    ];
    for (tests, can_run) in lists {
        tests.iter().for_each(|&(name, test)| add(name.into(), can_run, Box::new(test)));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

#[track_caller]
fn assert_has(said: &str, words: &[&str]) {
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in:\n{said}");
}

fn has_the_soname_and_the_symbols(_: &Programs) {
    header::has_the_soname_and_the_symbols();
}

fn agrees_with_nvidias_header(_: &Programs) {
    header::agrees(&header::nvidias_nccl().unwrap());
}

fn cudarc_works(programs: &Programs) {
    programs
        .run("with-cudarc")
        .with("LD_PRELOAD", "")
        .of_program(&std::env::current_exe().unwrap());
}

/// As they do on a machine with one GPU. It also has the check that other cases leave out.
fn ranks_may_share_a_gpu(programs: &Programs) {
    for job in ["every-call 1 2", "repeated-calls 2 2"] {
        programs
            .run(job)
            .with("PTX_EXEC_DEVICES", "1")
            .with("RINGSMITH_SELF_CHECK", "1")
            .on_one_host();
    }
}

fn registered_memory_is_used_directly(programs: &Programs) {
    let stored_bytes = |job: &str| {
        let run = programs.run(job).with("PTX_EXEC_COUNTS", "counts");
        run.on_one_host();
        let counts = fs::read_to_string(run.file("counts")).unwrap();
        let stored = counts.split_whitespace().filter_map(|word| word.strip_prefix("stored="));
        stored.map(|bytes| bytes.parse::<f64>().unwrap()).sum::<f64>()
    };
    // Two ranks get two sums each, and a direct form stores nothing else but flags.
    let outputs = 2.0 * 2.0 * 280_000.0;
    assert!(stored_bytes("unregistered 2 1") > 1.4 * outputs);
    let jobs = [
        ("registered 2 1", outputs),
        ("windows 2 1", outputs / 2.0),
        ("windows 1 2", outputs / 2.0),
    ];
    for (job, outputs) in jobs {
        let ratio = stored_bytes(job) / outputs;
        assert!((1.0..1.05).contains(&ratio), "{job}: {ratio}");
    }
}

fn a_time_out_can_be_set(programs: &Programs) {
    programs.run("time-out 2 1").with("RINGSMITH_TIMEOUT", "10").on_one_host();
}

fn nccls_variables_turn_on_the_log(programs: &Programs) {
    let with_level = |level| programs.run("sum 1 1").with("NCCL_DEBUG", level);
    let banner = concat!("NCCL version 2.30.7+ringsmith", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(programs.run("sum 1 1").on_one_host(), "");
    assert_eq!(with_level("VERSION").on_one_host(), banner);
    let warnings = with_level("warn").on_one_host();
    assert_has(&warnings, &[banner, "ncclAllReduce: the communicator has been finalized"]);
    assert!(!warnings.contains("INFO"), "{warnings}");

    let to_file = with_level("INFO").with("NCCL_DEBUG_FILE", "log.%h.%p.100%%");
    assert_eq!(to_file.on_one_host(), "");
    let mut files = fs::read_dir(to_file.file("")).unwrap().map(|entry| entry.unwrap().path());
    let log = files.find(|file| file.extension().is_some_and(|it| it == "100%")).unwrap();
    assert_eq!(log.to_string_lossy().matches('%').count(), 1, "{}", log.display());
    assert_has(&fs::read_to_string(log).unwrap(), &[banner, "allreduce runs `"]);
}

fn nccls_variables_choose_the_meeting_and_the_interface(programs: &Programs) {
    let hosts = Hosts::new(2).unwrap();
    let address = format!("{}:2000", Hosts::address(0, 0));
    programs.run("own-ids 2 1").with("NCCL_COMM_ID", address).on(&hosts);

    // Rail 0 is the default, and all that it still sends is the probe.
    let before = hosts.bytes_sent(0, 0).unwrap();
    let run = programs.run("windows 2 1").with("NCCL_SOCKET_IFNAME", "^lo,rail0");
    let said = run.with("RINGSMITH_LOG", "info").on(&hosts);
    assert_has(&said, &[&format!("address={}:", Hosts::address(1, 1))]);
    assert!(hosts.bytes_sent(0, 0).unwrap() - before < 10_000);

    let said = programs.run("sum 1 1").with("NCCL_SOCKET_IFNAME", "=eth77").failing().on_one_host();
    assert_has(&said, &["NCCL_SOCKET_IFNAME is \"=eth77\", but this host has "]);
}

/// `ranged`, for so many ranks and so many of them on each host.
fn with_plan(run: Run<'_>, ranks: usize, on_each_host: usize) -> Run<'_> {
    let plan = ranged::ranged::with(ranks).ranks_per_node(on_each_host).compile().unwrap();
    with_json(run, plan.to_json())
}

fn with_json(run: Run<'_>, plan: String) -> Run<'_> {
    let file = run.file("ranged.json");
    fs::write(&file, plan).unwrap();
    run.with("RINGSMITH_PLANS", file).with("RINGSMITH_LOG", "info")
}

fn a_plan_runs_and_one_that_does_not_is_reported(programs: &Programs) {
    assert_has(
        &with_plan(programs.run("mixed 1 2"), 2, 2).on_one_host(),
        &["allreduce runs `ranged`"],
    );
    // It exits without destroying its communicator.
    let unused = with_plan(programs.run("exit-when-done 2 1"), 2, 2).with("RINGSMITH_LOG", "");
    assert_has(
        &unused.on_one_host(),
        &["ranged.json never ran: it is for 1024 bytes or more, not 40"],
    );
}

fn with_stand_in<'a>(programs: &'a Programs, job: &'a str) -> Run<'a> {
    programs.run(job).with("RINGSMITH_NCCL_FALLBACK", programs.stand_in())
}

/// What the stand-in has done for rank 0 of so many.
fn calls_of_rank_0(said: &str, ranks: usize) -> String {
    let start = format!("stand-in: rank 0 of {ranks}: ");
    Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix(&start))).join(", ")
}

const NOT_FITTING: &str = "allreduce 32, send 1200, recv 1200, broadcast 1200, destroy 0";

fn the_fallback_gets_what_no_plan_fits(programs: &Programs) {
    for (job, introduction) in [("mixed 1 2", ""), ("mixed 2 1", "allgather 48, ")] {
        let said = with_plan(with_stand_in(programs, job), 2, 2).on_one_host();
        assert_eq!(calls_of_rank_0(&said, 2), format!("{introduction}{NOT_FITTING}"));
        assert_has(&said, &["allreduce runs `ranged`"]);
    }
    with_plan(with_stand_in(programs, "init-all 1 2"), 2, 2).on_one_host();
    with_plan(with_stand_in(programs, "not-blocking 2 1"), 2, 2).on_one_host();
}

fn the_fallback_gets_what_is_not_provided(programs: &Programs) {
    let said = with_stand_in(programs, "forwarded 1 1").on_one_host();
    assert_eq!(calls_of_rank_0(&said, 1), "register in a group 64, abort 0");
}

fn a_stuck_fallback_can_be_given_up(programs: &Programs) {
    let said = with_stand_in(programs, "abort-at-once 1 1").on_one_host();
    assert_eq!(calls_of_rank_0(&said, 3), "abort 0");
    let said = with_plan(with_stand_in(programs, "deregister-when-stuck 2 1"), 2, 2).on_one_host();
    assert_eq!(calls_of_rank_0(&said, 2), "allgather 48, register 1200, deregister 0, abort 0");
}

fn a_plan_that_names_no_hosts_leaves_several_to_the_fallback(programs: &Programs) {
    let plan = ranged::ranged::with(2).compile().unwrap();
    let run = |job| with_json(with_stand_in(programs, job), plan.to_json());
    assert_has(&run("mixed 2 1").on_one_host(), &["allreduce runs `ranged`"]);
    assert_has(&run("sum 2 1").on(&Hosts::new(1).unwrap()), &["belongs wholly to NCCL"]);
}

fn a_split_of_the_fallbacks_communicator_runs_a_plan(programs: &Programs) {
    let said = with_plan(with_stand_in(programs, "halves 4 1"), 2, 2).on_one_host();
    assert_eq!(calls_of_rank_0(&said, 4), "allreduce 1200, destroy 0");
    assert!(!calls_of_rank_0(&said, 2).contains("allreduce"), "{said}");
}

fn a_plan_runs_across_hosts_beside_the_fallback(programs: &Programs) {
    let said = with_plan(with_stand_in(programs, "mixed 2 2"), 4, 2).on(&Hosts::new(1).unwrap());
    assert_eq!(calls_of_rank_0(&said, 4), format!("allgather 48, {NOT_FITTING}"));
}

fn a_communicator_that_no_plan_suits_needs_no_libfabric(programs: &Programs) {
    let hosts = Hosts::new(1).unwrap();
    let without_fabric = |job, ranks, on_each_host| {
        with_plan(with_stand_in(programs, job), ranks, on_each_host).with("FI_PROVIDER", "none")
    };
    assert_has(&without_fabric("halves 4 1", 2, 2).on(&hosts), &["allreduce runs `ranged`"]);
    let said = without_fabric("sum 2 2", 4, 2).failing().on(&hosts);
    assert_has(&said, &["cannot use the network"]);
    let said = without_fabric("sum 4 1", 4, 1).on(&hosts);
    assert_has(
        &said,
        &["belongs wholly to NCCL", "never ran: it is for 1 ranks on each host, not 2"],
    );
}

fn a_fallback_that_cannot_serve_is_named(programs: &Programs) {
    let unusable = [
        ("libnccl.so.2".into(), "is Ringsmith's library"),
        (built("libringsmith_ptx_exec.so"), "is not NCCL"),
        (built("missing.so"), "missing.so: cannot open"),
    ];
    for (path, words) in unusable {
        let run = programs.run("sum 1 1").with("RINGSMITH_NCCL_FALLBACK", path);
        assert_has(
            &run.failing().on_one_host(),
            &["ncclGetUniqueId: RINGSMITH_NCCL_FALLBACK: ", words],
        );
    }
}

/// It has no GPU here, so it only makes an id, on loopback.
fn nvidias_library_loads_as_the_fallback(programs: &Programs) {
    let library = header::nvidias_nccl().unwrap().join("lib/libnccl.so.2");
    let run = programs.run("only-an-id 1 1").with("RINGSMITH_NCCL_FALLBACK", library);
    run.with("NCCL_SOCKET_IFNAME", "=lo").on_one_host();
}
