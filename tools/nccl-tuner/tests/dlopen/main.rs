//! The shared library, loaded by `host.c` and driven through each version as NCCL drives it.
//!
//! The harness is not the built-in one, which cannot decide at run time that a test is skipped.

#[path = "../vectors/mod.rs"]
mod vectors;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use vectors::{VECTORS, assert_close};

const MODEL: &str = "RINGSMITH_TUNER_MODEL";
const CONFIG: &str = "RINGSMITH_TUNER_CONFIG";
/// A small allreduce on each of two communicators.
const TWO_CALLS: [&str; 2] = ["8,1,4,1024,1,0,0", "16,2,4,1024,1,0,0"];

type Case = (&'static str, fn(&Host));
const CASES: [Case; 10] = [
    ("what_the_user_forced_stands", what_the_user_forced_stands),
    ("channels_fit_the_librarys_field", channels_fit_the_librarys_field),
    ("abstains_unless_asked", abstains_unless_asked),
    ("each_communicator_follows_its_own_rules", each_communicator_follows_its_own_rules),
    ("a_rule_for_an_ignored_cell_gives_way", a_rule_for_an_ignored_cell_gives_way),
    ("registration_counts_where_it_is_known", registration_counts_where_it_is_known),
    ("the_model_gives_the_reference_vectors", the_model_gives_the_reference_vectors),
    ("rules_come_before_the_model", rules_come_before_the_model),
    ("a_bad_file_is_logged_as_text", a_bad_file_is_logged_as_text),
    ("bad_settings_are_logged", bad_settings_are_logged),
];

fn main() -> ExitCode {
    let (arguments, folder) = (Arguments::from_args(), tempfile::tempdir().unwrap());
    let program = compile(folder.path());
    let mut trials = Vec::new();
    for (name, case) in CASES {
        for version in 2..=7 {
            trials.push(match program.clone() {
                Some(program) => Trial::test(format!("v{version}::{name}"), move || {
                    case(&Host { program, version });
                    Ok(())
                }),
                None => Trial::test(format!("v{version}::{name} (no C compiler)"), || {
                    Err("no C compiler".into())
                })
                .with_ignored_flag(true),
            });
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// `None` where `$CC`, or else `cc`, cannot compile any C: Rust needs it only as a linker.
fn compile(folder: &Path) -> Option<PathBuf> {
    let compiler = || Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()));
    let probe = compiler().args(["-E", "-include", "stdio.h", "-x", "c", "/dev/null"]).output();
    probe.ok().filter(|probe| probe.status.success())?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dlopen/host.c");
    let program = folder.join("host");
    let flags = ["-Wall", "-Wextra", "-pthread", source, "-ldl", "-o"];
    assert!(compiler().args(flags).arg(&program).status().unwrap().success());
    Some(program)
}

struct Host {
    program: PathBuf,
    version: u8,
}

struct Outcome {
    answers: Vec<String>,
    log: String,
}

impl Host {
    /// Runs in a folder whose `rules.csv` holds `rules`. See `host.c` for calls and answers.
    fn run(&self, rules: &str, environment: &[(&str, &str)], calls: &[&str]) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("rules.csv"), rules).unwrap();
        let library = std::env::current_exe().unwrap().with_file_name("libnccl_tuner_ringsmith.so");
        let mut host = Command::new(&self.program);
        host.current_dir(&folder).env_clear().envs(environment.to_vec());
        let output = host.arg(library).arg(self.version.to_string()).args(calls).output().unwrap();
        let [out, log] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(output.status.success(), "{}: {log}", output.status);
        Outcome { answers: out.lines().map(str::to_owned).collect(), log }
    }

    /// Checks each call's answer, and returns the log.
    fn expect(&self, rules: &str, model: &str, expected: &[(&str, &str)]) -> String {
        let (calls, answers): (Vec<_>, Vec<_>) = expected.iter().copied().unzip();
        let outcome = self.run(rules, &[(CONFIG, "rules.csv"), (MODEL, model)], &calls);
        assert_eq!(outcome.answers, answers, "{}", outcome.log);
        outcome.log
    }
}

fn abstains_unless_asked(host: &Host) {
    for environment in [&[][..], &[(MODEL, "0")], &[(MODEL, ""), (CONFIG, "")]] {
        let Outcome { answers, log } = host.run("", environment, &TWO_CALLS);
        assert_eq!(answers, ["abstains"; 2]);
        let line = format!(
            "INFO TUNER/Ringsmith: v{}, nRanks 16, nNodes 2: {CONFIG} is not set; \
             without a rule, the library chooses\n",
            host.version
        );
        assert!(log.contains(&line) && log.lines().count() == 2, "{log}");
    }
}

fn each_communicator_follows_its_own_rules(host: &Host) {
    let rules = "\u{feff}allreduce,1024,2048,tree,ll,2,1,-1\r
        allreduce,1024,2048,ring,simple,64,-1,16\r
        allreduce,0,2048,ring,ll,3,-1,-1,4\r
        broadcast,0,-1,ring,ll,-1,-1,-1\r
        reduce,0,-1,ring,ll,1,-1,-1\r
        allgather,0,-1,ring,ll,5,-1,-1\r
        reducescatter,0,-1,ring,simple,0,2,16\r\n";
    let expected = [
        ("8,1,4,1023,1,0,0", "abstains"),
        ("8,1,4,1024,1,0,0", "0 0 2 0"),
        ("8,1,4,2048,4,0,0", "0 0 2 0"),
        ("8,1,4,2049,1,0,0", "abstains"),
        ("8,1,4,1023,4,0,0", "1 0 3 0"),
        ("16,2,4,1024,1,0,0", "1 2 64 0"),
        ("16,2,0,18446744073709551615,1,0,0", "1 0 0 0"),
        ("16,2,1,0,1,0,0", "1 0 1 0"),
        ("16,2,2,0,1,0,0", "1 0 5 0"),
        ("16,2,3,0,1,0,0", "1 2 0 0"),
        ("8,1,3,0,1,0,0", "abstains"),
        ("8,1,8,1024,1,0,0", "abstains"),
    ];
    let log = host.expect(rules, "0", &expected);
    assert!(log.contains("rules.csv: 7 rules, digest ") && !log.contains("WARN"), "{log}");
    assert!(log.contains(", 5 for this communicator") && log.contains(", 6 for this"), "{log}");
}

fn a_rule_for_an_ignored_cell_gives_way(host: &Host) {
    let rules = "allreduce,0,-1,ring,ll128,2,-1,-1\nallreduce,0,-1,tree,simple,4,-1,-1";
    // Ring/LL128 is bit 4, and Tree/Simple bit 2. Version 2 is not told of them.
    let calls = ["8,1,4,8,1,0,0", "16,2,4,8,1,0,16", "16,2,4,8,1,0,20"];
    let answers = match host.version {
        2 => ["1 1 2 0"; 3],
        _ => ["1 1 2 0", "0 2 4 0", "abstains"],
    };
    let log = host.expect(rules, "0", &Vec::from_iter(calls.into_iter().zip(answers)));
    assert_eq!(log.contains("whether ll128 is safe"), host.version == 2, "{log}");
}

fn registration_counts_where_it_is_known(host: &Host) {
    let rules = "allreduce,0,-1,ring,ll,1,-1,-1,-1,1
        allreduce,0,-1,ring,ll,2,-1,-1,-1,0
        allreduce,0,-1,ring,ll,3,-1,-1";
    let [on, off] = if host.version < 4 { ["1 0 3 0"; 2] } else { ["1 0 1 0", "1 0 2 0"] };
    let log = host.expect(rules, "0", &[("8,1,4,8,1,1,0", on), ("16,2,4,8,1,0,0", off)]);
    assert_eq!(log.contains("has no regBuff"), host.version < 4, "{log}");
}

fn the_model_gives_the_reference_vectors(host: &Host) {
    let calls = VECTORS.map(|(ranks, nodes, bytes, ..)| format!("{ranks},{nodes},4,{bytes},1,0,0"));
    let outcome = host.run("", &[(MODEL, "1")], &calls.each_ref().map(String::as_str));
    assert_eq!(outcome.answers.len(), 18);
    for (answer, (.., algorithm, protocol, time_us)) in outcome.answers.iter().zip(VECTORS) {
        let (choice, time) = answer.rsplit_once(' ').unwrap();
        assert_eq!(choice, format!("{} {} 0", algorithm as u8, protocol as u8));
        if host.version > 2 {
            assert_close(time.parse().unwrap(), time_us);
        }
    }
}

fn rules_come_before_the_model(host: &Host) {
    let modelled = if host.version == 2 { "1 0 0 0" } else { "1 0 0 21.5" };
    let expected = [
        ("8,1,0,0,1,0,0", "1 2 1 0"),
        ("16,2,0,0,1,0,0", modelled),
        ("16,2,8,0,1,0,0", "abstains"),
        ("1,1,4,0,1,0,0", "abstains"),
    ];
    host.expect("broadcast,0,-1,ring,simple,1,1,8", "1", &expected);
}

fn a_bad_file_is_logged_as_text(host: &Host) {
    let rules = "allreduce,0,-1,ring,ll,2,-1,-1\n\nallreduce,0,-1,%s%n%d,ll,2,-1,-1";
    let log = host.expect(rules, "1", &TWO_CALLS.map(|call| (call, "abstains")));
    let fault = "WARN TUNER/Ringsmith: rules.csv:3: unknown algorithm \"%s%n%d\": use one of tree";
    assert!(log.contains(fault) && log.contains("WARN TUNER/Ringsmith: abstaining"), "{log}");
}

fn bad_settings_are_logged(host: &Host) {
    for (config, model, fault) in [
        ("100%s.csv", "1", "100%s.csv: No such file"),
        (".", "1", ".: not a regular file"),
        ("rules.csv", "yes", "RINGSMITH_TUNER_MODEL is \"yes\", but must be 1 or 0"),
    ] {
        let environment = [(CONFIG, config), (MODEL, model)];
        let outcome = host.run("allreduce,0,-1,ring,ll,2,-1,-1", &environment, &TWO_CALLS);
        assert_eq!(outcome.answers, ["abstains"; 2]);
        assert!(outcome.log.contains(&format!("WARN TUNER/Ringsmith: {fault}")), "{}", outcome.log);
    }
}

fn what_the_user_forced_stands(host: &Host) {
    let rules = "allreduce,0,-1,tree,ll,1,-1,-1\nallreduce,0,-1,ring,ll,2,-1,-1\nallreduce,0,-1,ring,simple,3,-1,-1";
    // Later versions are told by the cells that NCCL marks.
    for (algorithms, protocols, ignored, answer) in [
        ("Ring", "", 0b000_111, "1 0 2 0"),
        ("^tree", "allreduce:Simple", 0b011_111, "1 2 3 0"),
        ("", "LL128", 0b101_101, "abstains"),
    ] {
        let environment = [
            (CONFIG, "rules.csv"),
            (MODEL, "1"),
            ("NCCL_ALGO", algorithms),
            ("NCCL_PROTO", protocols),
        ];
        let outcome = host.run(rules, &environment, &[&format!("16,2,4,8,1,0,{ignored}")]);
        assert_eq!(outcome.answers, [answer], "{algorithms} and {protocols}");
    }
}

fn channels_fit_the_librarys_field(host: &Host) {
    let most = if host.version == 2 { "1 2 128 0" } else { "1 2 127 0" };
    let rules = "allreduce,0,-1,ring,simple,112,1,-1\nallreduce,0,-1,ring,simple,128,-1,-1";
    host.expect(rules, "0", &[(TWO_CALLS[0], "1 2 112 0"), (TWO_CALLS[1], most)]);
}
