//! `ringsmith show`, judged by the data in its pages.
//!
//! The harness is not the built-in one, which cannot decide at run time that a test is skipped.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use tempfile::TempDir;

fn main() {
    macro_rules! trials {
        ($($test:ident),+ $(,)?) => {
            [$(Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })),+]
        };
    }
    let mut trials = Vec::from(trials![
        a_ring_has_its_lanes_rounds_and_traffic,
        a_simulation_gives_times_and_a_critical_path,
        a_page_needs_nothing_else,
        names_stay_text,
        a_race_marks_both_steps,
        a_deadlock_marks_its_cycle_and_what_never_runs,
        ids_that_refer_to_nothing_are_left_out,
        faulty_source_is_drawn,
        steps_know_their_lines,
        an_mscclpp_plan_is_drawn_whatever_its_verdict,
        what_is_too_large_is_refused,
        a_failure_leaves_the_file_as_it_was,
    ]);
    let lacks_node = Command::new("node").arg("--version").output().is_err();
    let needing_node = trials![journeys_in_node_end_where_the_collective_says];
    trials.extend(needing_node.map(|trial| trial.with_ignored_flag(lacks_node)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, file: &str, text: impl ToString) -> Self {
        fs::write(self.0.path().join(file), text.to_string()).unwrap();
        self
    }

    /// Standard error of a command that must end with `status`.
    fn show(&self, arguments: &str, status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringsmith"));
        command.args(["show", "-o", "page.html"]).args(arguments.split(' '));
        let Output { status: found, stderr, .. } = command.current_dir(&self.0).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(found.code(), Some(status), "{arguments}\n{stderr}");
        stderr
    }

    fn page(&self) -> String {
        fs::read_to_string(self.0.path().join("page.html")).unwrap()
    }

    fn data(&self, arguments: &str, status: i32) -> Value {
        self.show(arguments, status);
        let page = self.page();
        let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
        serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
    }
}

/// A sound allreduce on two ranks. Steps 0 and 1 are rank 0's, and step 4 is in a block of its own.
fn swap() -> Value {
    let send = json!({"op": "send", "src": [["input", 0]], "count": 1});
    let add =
        |dst| json!({"op": "recv-reduce-copy", "src": [["input", 0]], "dst": [dst, 0], "count": 1});
    let block = |peer, dst| json!({"recv_from": peer, "send_to": peer, "channel": 0, "steps": [send, add(dst)]});
    let copy = json!({
        "op": "copy", "src": [["scratch", 0]], "dst": ["output", 0], "count": 1, "after": [[0, 1]],
    });
    json!({
        "format": "ringsmith-plan", "version": 1, "name": "swap", "collective": "allreduce",
        "chunks": 1, "in_place": false, "instances": 1, "protocol": "Simple",
        "ranks": [
            {"scratch": 0, "blocks": [block(1, "output")]},
            {"scratch": 1, "blocks": [block(0, "scratch"), {"channel": 0, "steps": [copy]}]},
        ],
    })
}

fn drawn(plan: &Value, status: i32) -> Value {
    Folder::new().with("plan.json", plan).data("plan.json", status)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn a_ring_has_its_lanes_rounds_and_traffic() {
    let data = Folder::new().data("allreduce_ring --ranks 64", 0);
    assert_eq!(list(&data["lanes"]).len(), 64);
    assert_eq!(list(&data["order"]).len(), 64 * 127);
    for (id, step) in list(&data["steps"]).iter().enumerate() {
        let (rank, round) = (id / 127, id % 127);
        assert_eq!(data["times"]["spans"][id], json!([round as f64, round as f64 + 1.0]));
        assert_eq!(step["sender"], json!((round > 0).then(|| (rank + 63) % 64 * 127 + round - 1)));
    }
    let link = |from| json!({"from": from, "to": (from + 1) % 64, "transfers": 126, "chunks": 126});
    assert_eq!(data["links"], Value::from_iter((0..64).map(link)));
    assert_eq!(data["findings"], json!([]));
}

fn a_simulation_gives_times_and_a_critical_path() {
    let wire = "ringsmith-topology 1\nranks_per_node 2\nlink 0 1 1 5\nstep 1";
    let folder = Folder::new().with("wire.txt", wire).with("plan.json", swap());
    let data = folder.data("plan.json --topology wire.txt --bytes 2000", 0);
    let spans = json!([[0.0, 3.0], [8.0, 9.0], [0.0, 3.0], [8.0, 9.0], [9.0, 10.0]]);
    let facts = ["2000 B on wire.txt: 10.00 µs predicted"];
    assert_eq!(
        data["times"],
        json!({"unit": "µs", "spans": spans, "critical": [0, 3, 4], "facts": facts})
    );
    assert!(folder.show("plan.json --topology wire.txt", 2).contains("--bytes"));
}

fn a_page_needs_nothing_else() {
    let folder = Folder::new();
    folder.show("allreduce_allpairs", 0);
    let page = folder.page();
    for reference in ["://", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(reference), "{reference}");
    }
    assert!(page.contains("default-src 'none'"));
}

fn names_stay_text() {
    let name = "</script><img onerror=alert(1)><!--<script> {script} &amp; \" \\ \u{2028}";
    let mut plan = swap();
    plan["name"] = json!(name);
    let folder = Folder::new().with("plan.json", plan);
    assert_eq!(folder.data("plan.json", 0)["about"]["name"], name);
    for markup in ["<img", "<!--", "innerHTML"] {
        assert!(!folder.page().contains(markup), "{markup}");
    }
}

fn finding<'a>(data: &'a Value, kind: &str) -> &'a Value {
    let found = list(&data["findings"]).iter().find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {}", data["findings"]))
}

fn a_race_marks_both_steps() {
    let mut plan = swap();
    assert_eq!(drawn(&plan, 0)["steps"][4]["after"], json!([3]));
    plan["ranks"][1]["blocks"][1]["steps"][0]["after"] = json!([]);
    assert_eq!(finding(&drawn(&plan, 1), "race")["steps"], json!([3, 4]));
}

fn a_deadlock_marks_its_cycle_and_what_never_runs() {
    let mut plan = swap();
    plan["ranks"][1]["blocks"][0]["steps"][1]["after"] = json!([[1, 0]]);
    let data = drawn(&plan, 1);
    assert_eq!(finding(&data, "deadlock")["steps"], json!([3, 4]));
    assert_eq!(data["order"], json!([0, 2, 1]));
    assert_eq!(data["times"]["spans"][4], json!([2.0, 3.0]));
}

fn ids_that_refer_to_nothing_are_left_out() {
    let mut plan = swap();
    plan["ranks"][0]["blocks"][0]["send_to"] = json!(4_000_000_000_u32);
    let copy = &mut plan["ranks"][1]["blocks"][1]["steps"][0];
    copy["after"] = json!([[0, 2], [7, 0], [0, 1]]);
    copy["count"] = json!(u32::MAX);
    let data = drawn(&plan, 1);
    assert_eq!(finding(&data, "structure")["lanes"], json!([0]));
    assert_eq!(finding(&data, "bounds")["steps"], json!([4]));
    assert_eq!(data["steps"][4]["after"], json!([3]));
    assert_eq!(data["links"], json!([{"from": 1, "to": 0, "transfers": 1, "chunks": 1}]));
}

fn faulty_source_is_drawn() {
    let source = "#[collective(AllGather, ranks = 2)]
        fn forgetful(p: &Program) {
            for (from, to) in [(0, 0), (0, 1), (1, 1)] {
                p.input(from, 0).copy_to(p.output(to, from));
            }
        }";
    let data = Folder::new().with("forgetful.rs", source).data("forgetful.rs", 1);
    assert_eq!(finding(&data, "result")["output"], json!([0, 1]));
}

fn steps_know_their_lines() {
    let xml = r#"<algo name="é" proto="Simple" nchannels="1" nchunksperloop="3" ngpus="1" coll="allgather" inplace="0">
<gpu id="0" i_chunks="3" o_chunks="3" s_chunks="0"><tb id="0" send="-1" recv="-1" chan="0">
  STEP0
STEP1 STEP2</tb></gpu></algo>"#;
    let step = |at| {
        format!(
            r#"<step s="{at}" type="cpy" srcbuf="i" srcoff="{at}" dstbuf="o" dstoff="{at}" cnt="1" depid="-1" deps="-1" hasdep="0"/>"#
        )
    };
    let xml = (0..3).fold(xml.to_owned(), |xml, at| xml.replace(&format!("STEP{at}"), &step(at)));
    let data = Folder::new().with("plan.xml", xml.replace('\n', "\r\n")).data("plan.xml", 0);
    let sources = Vec::from_iter(list(&data["steps"]).iter().map(|step| step["source"].clone()));
    let last = format!("line 4, column {}", step(0).len() + 2);
    assert_eq!(sources, ["line 3, column 3", "line 4, column 1", &last]);
}

fn for_mscclpp(arguments: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringsmith"));
    command.args(["build", "--format", "mscclpp-json"]).args(arguments.split(' '));
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

fn an_mscclpp_plan_is_drawn_whatever_its_verdict() {
    let mut plan = for_mscclpp("allgather_ring --ranks 2 --in-place --lowering direct");
    let data = drawn(&plan, 0);
    let names = Vec::from_iter(list(&data["steps"]).iter().map(|step| step["op"].clone()));
    assert_eq!(names[..7], ["signal", "wait", "nop", "put", "nop", "signal", "wait"]);
    assert_eq!(data["steps"][1]["after"], json!([7]));
    assert_eq!(data["steps"][3]["moves"][0]["to"], json!([[1, 1, 0]]));
    assert_eq!(data["times"]["spans"][13], json!([6, 7]));
    assert_eq!(data["links"][0], json!({"from": 0, "to": 1, "transfers": 1, "chunks": 1}));

    let markup = "</script><img onerror=alert(1)>";
    (plan["name"], plan["protocol"]) = (json!(markup), json!(markup));
    plan["gpus"][0]["threadblocks"][0]["ops"][3]["name"] = json!(markup);
    let folder = Folder::new().with("plan.json", &plan);
    assert_eq!(finding(&folder.data("plan.json", 2), "unjudged")["steps"], json!([3]));
    assert!(!folder.page().contains("<img"));

    let ops = &mut plan["gpus"][0]["threadblocks"][0]["ops"];
    ops[3]["name"] = json!("put");
    ops.as_array_mut().unwrap().swap(2, 3);
    assert_eq!(finding(&drawn(&plan, 1), "race")["steps"], json!([2]));
}

fn what_is_too_large_is_refused() {
    let copy =
        |count| json!({"op": "copy", "src": [["input", 0]], "dst": ["output", 0], "count": count});
    let mut plan = swap();
    plan["chunks"] = json!(1 << 20);
    plan["ranks"] =
        json!([{"scratch": 0, "blocks": [{"channel": 0, "steps": vec![copy(1 << 20); 3]}]}]);
    let folder = Folder::new().with("plan.json", plan);
    let refusal = folder.show("allreduce_allpairs --ranks 4096", 2);
    assert!(refusal.contains("4096 ranks are too many to draw; the limit is 256"), "{refusal}");
    let refusal = folder.show("plan.json", 2);
    assert!(refusal.contains("chunk reads and writes are too many"), "{refusal}");
    assert!(!folder.0.path().join("page.html").exists());
}

fn a_failure_leaves_the_file_as_it_was() {
    let folder = Folder::new().with("page.html", "before").with("cut.xml", "<algo name=");
    for arguments in ["cut.xml", "missing.json", "allreduce_ring --ranks 257"] {
        folder.show(arguments, 2);
        assert_eq!(folder.page(), "before");
    }
}

fn journeys_in_node_end_where_the_collective_says() {
    type Ends = fn(usize, usize) -> Vec<[usize; 2]>;
    let on_all: Ends = |_, index| (0..4).map(|rank| [rank, index]).collect();
    let transposed: Ends = |rank, index| vec![[index, rank]];
    let cases: [(&str, [(usize, Ends); 2]); 5] = [
        ("allreduce_ring", [(4, on_all), (4, on_all)]),
        ("allreduce_allpairs", [(4, on_all), (4, on_all)]),
        ("alltoall_direct", [(4, transposed), (4, transposed)]),
        (
            "allgather_ring",
            [(1, |from, _| (0..4).map(|to| [to, from]).collect()), (4, |_, at| vec![[at, 0]])],
        ),
        (
            "reducescatter_ring",
            [(4, |_, at| vec![[at, 0]]), (1, |to, _| (0..4).map(|from| [from, to]).collect())],
        ),
    ];
    for (algo, buffers) in cases {
        let expected = buffers.map(|(chunks, ends)| {
            [0, 1, 2, 3].map(|rank| Vec::from_iter((0..chunks).map(|index| ends(rank, index))))
        });
        for (placement, is_export) in [("", false), (" --in-place", false), (" --in-place", true)] {
            let (mut folder, mut arguments) =
                (Folder::new(), format!("{algo} --ranks 4{placement}"));
            if is_export {
                folder = folder
                    .with("plan.json", for_mscclpp(&format!("{arguments} --lowering direct")));
                arguments = "plan.json".into();
            }
            folder.show(&arguments, 0);
            let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/show/journeys.js");
            let page = fs::File::open(folder.0.path().join("page.html")).unwrap();
            let output = Command::new("node").arg(script).stdin(page).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let found: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(found, json!(expected), "{algo}: {arguments}");
        }
    }
}
