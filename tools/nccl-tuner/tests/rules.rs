//! Rules files, as `ringsmith-nccl-rules` reports them. The plugin has the same reader.

use std::path::Path;
use std::process::Command;

const CLEAN: &str = "allreduce,0,65536,tree,ll,2,1,8
allgather,65537,4294967295,ring,simple,-1,-1,-1,4
";
const AS_READ: &str = "allreduce,0,65536,tree,ll,2,1,8,-1,-1
allgather,65537,4294967295,ring,simple,0,-1,-1,4,-1
";

/// The exit status, standard output and standard error.
fn run(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringsmith-nccl-rules"));
    let output = command.current_dir(folder).args(arguments).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn check(file: impl AsRef<[u8]>) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.csv"), file).unwrap();
    run(folder.path(), &["rules.csv"])
}

#[test]
fn prints_rules_that_read_back_with_the_same_digest() {
    let (status, out, err) = check(CLEAN);
    let (summary, rows) = out.split_once('\n').unwrap();
    assert_eq!((status, rows, err.as_str()), (0, AS_READ, ""));
    assert!(summary.starts_with("# 2 rules, digest "), "{summary}");
    assert_eq!(check(&out).1, out);
    assert!(!check(CLEAN.replace("tree", "ring")).1.starts_with(summary));
    assert!(check("# none yet\n").1.starts_with("# 0 rules"));
}

#[test]
fn files_from_windows_and_spreadsheets_read_like_clean_ones() {
    let header = "colltype,minbytes,maxbytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps";
    let quoted = CLEAN.lines().map(|row| format!("\"{}\"\n", row.replace(',', "\",\"")));
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "\t, \u{a0}"),
        CLEAN.to_uppercase(),
        quoted.collect(),
        CLEAN.replace('\n', ",,,\n,,,,,,,,,,\n\n"),
        CLEAN.replace(",-1", ",-1.0").replace(",8", ",8.00"),
        CLEAN.replace('\n', "  # measured, twice\n"),
        format!("\"# small, then large\",,,\n  # a 19\" rack,\"unclosed\n{CLEAN}"),
        format!("# rules\n{header}\n{CLEAN}"),
        format!("Collective,Min Bytes,max_bytes,Algorithm,Protocol,Channels,Nodes,Ranks\n{CLEAN}"),
    ];
    let utf16 = format!("\u{feff}{CLEAN}");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    let latin1 = [b"# 20 \xb5s\n", CLEAN.as_bytes()].concat();
    let clean = check(CLEAN);
    for file in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        assert_eq!(check(&file), clean, "{:?}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_bad_rule_is_reported_with_its_line_and_cause() {
    let long = format!("allreduce,0,9,{},ll,0,-1,-1", "é".repeat(100));
    for (row, cause) in [
        ("alreduce,0,9,ring,ll,0,-1,-1", "unknown colltype \"alreduce\": use one of broadcast, "),
        ("allreduce,0,9,rnig,ll,0,-1,-1", "unknown algorithm \"rnig\": use one of tree, ring, "),
        ("allreduce,0,9,ring,ll64,0,-1,-1", "unknown protocol \"ll64\": use one of ll, ll128, "),
        ("allreduce,0,9,ring,l\0l,0,-1,-1", "unknown protocol \"l\\0l\""),
        ("allreduce,0,9,ring,ll,0,-1", "but this has 7"),
        ("allreduce,0,9,ring,ll,0,-1,-1,-1,-1,5", "but this has 11"),
        ("allreduce,-1,9,ring,ll,0,-1,-1", "minbytes is \"-1\", but must be a number of bytes"),
        ("allreduce,0,4.29497E+09,ring,ll,0,-1,-1", "\"4.29497E+09\", but must be a number of"),
        ("allreduce,0,\"65,536\",ring,ll,0,-1,-1", "maxbytes is \"65,536\""),
        ("allreduce,0,64.000,ring,ll,0,-1,-1", "maxbytes is \"64.000\""),
        ("allreduce,0,64K,ring,ll,0,-1,-1", "maxbytes is \"64K\""),
        ("allreduce,0,18446744073709551616,ring,ll,0,-1,-1", "in plain digits, or -1"),
        ("allreduce,10,9,ring,ll,0,-1,-1", "minbytes 10 is above maxbytes 9"),
        (
            "allreduce,0,9,ring,ll,129,-1,-1",
            "\"129\", but must be a whole number from 0 to 128, or -1",
        ),
        ("allreduce,0,9,ring,ll,-2,-1,-1", "channels is \"-2\""),
        ("allreduce,0,9,ring,ll,0,0,-1", "nNodes is \"0\""),
        ("allreduce,0,9,ring,ll,0,-1,any", "nRanks is \"any\""),
        ("allreduce,0,9,ring,ll,0,-1,-1,,1", "numPipeOps is \"\""),
        ("allreduce,0,9,ring,ll,0,-1,-1,#N/A", "numPipeOps is \"#N/A\""),
        ("allreduce,0,9,ring,ll,0,-1,-1,1,2", "regBuff is \"2\""),
        (&long, "éé\"...: use one of"),
        (&"x".repeat(5000), "rows are limited to 4096 bytes"),
    ] {
        let (status, out, err) = check(format!("# rules\r\n\r\n{CLEAN}{row}\r\n{CLEAN}"));
        assert_eq!((status, out.as_str(), err.lines().count()), (1, "", 1), "{row}");
        assert!(err.starts_with("rules.csv:5: ") && err.contains(cause), "{err}");
    }
}

#[test]
fn a_header_in_another_order_is_refused() {
    let header = "colltype,minbytes,maxbytes,algorithm,protocol,channels,nRanks,nNodes";
    let message = "rules.csv:1: column 7 is headed \"nRanks\", but must be nNodes\n";
    assert_eq!(check(format!("{header}\n{CLEAN}")), (1, String::new(), message.to_owned()));
}

#[test]
fn the_first_ten_faults_are_reported() {
    assert_eq!(check("nonsense\n".repeat(500)).2.lines().count(), 10);
}

#[test]
fn warns_of_rules_that_are_well_formed_but_doubtful() {
    for (row, caution) in [
        ("broadcast,0,9,tree,simple,0,-1,-1", "never applies: NCCL has no tree/simple broadcast"),
        ("allreduce,0,9,ring,ll,0,16,2", "never applies: nNodes"),
        (
            "allreduce,0,9,collnet_chain,simple,8,-1,-1",
            "NCCL does not check that it has 8 channels",
        ),
        ("allgather,0,9,ring,ll,4,-1,-1", "NCCL does not check that it has 4 channels for broad"),
        ("allreduce,0,9,ring,ll,0,-1,-1,-1,1", "ranks that differ in regBuff"),
    ] {
        let (status, _, err) = check(row);
        assert!(
            status == 0 && err.starts_with(&format!("rules.csv:1: warning: {caution}")),
            "{err}"
        );
    }
}

#[test]
fn the_example_in_the_help_is_a_rule() {
    let (status, help, _) = run(Path::new("."), &["--help"]);
    let example = help.lines().find(|line| line.contains("allreduce,")).unwrap();
    assert_eq!(status, 0);
    assert!(check(example).1.ends_with("\nallreduce,0,65536,tree,ll,2,-1,-1,-1,-1\n"), "{help}");
    let version = format!("ringsmith-nccl-rules {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(Path::new("."), &["--version"]).1, version);
}

#[test]
fn an_unreadable_file_has_status_2() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::File::create(folder.path().join("huge")).unwrap().set_len(1 << 30).unwrap();
    for (arguments, message) in [
        (&["missing"][..], "missing: No such file"),
        (&["."], ".: not a regular file"),
        (&["huge"], "huge: rules files are limited to 16 MiB"),
        (&[], "Usage: "),
    ] {
        let (status, _, err) = run(folder.path(), arguments);
        assert!(status == 2 && err.contains(message), "{err}");
    }
}

#[test]
fn damaged_files_give_rules_or_faults_and_never_a_panic() {
    let (mut rng, file) = (fastrand::Rng::with_seed(8), tempfile::NamedTempFile::new().unwrap());
    let mut accepted = 0;
    for _ in 0..500 {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            let stray = rng.choice(*b"\0\t\n\r \"#,-.019;\xc3\xef\xff");
            bytes.splice(at..at + rng.usize(..2), stray);
        }
        std::fs::write(&file, bytes).unwrap();
        accepted += usize::from(nccl_tuner_ringsmith::internal::read(file.path()).is_ok());
    }
    assert!((5..250).contains(&accepted), "{accepted}");
}
