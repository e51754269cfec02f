//! Plan files on the command line: findings as snippets, dialects, and exports.

mod folder;

use std::fs;

use folder::Folder;

/// Two ranks that swap and add. Their steps are on lines 4, 5, 10 and 11.
const SWAP: &str = include_str!("../../../tests/plans/swap.xml");

const WIDE: &str = "\
#[collective(AllGather, ranks = 2, in_place, instances = 65)]
fn wide(p: &Program) {
    for rank in 0..2 {
        p.input(rank, 0).copy_to(p.output(1 - rank, rank));
    }
}
";

fn folder_with(name: &str, content: impl AsRef<[u8]>) -> Folder {
    Folder::with(&[(name, content)])
}

fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in\n{text}");
}

#[test]
fn a_race_shows_both_sides() {
    let apart = r#"</tb><tb id="1" send="-1" recv="1" chan="0"><step s="1""#;
    let text = SWAP.replacen(r#"recv="1""#, r#"recv="-1""#, 1).replacen(r#"<step s="1""#, apart, 1);
    let (out, err) = folder_with("race.xml", text).run("verify race.xml", 1);
    assert_has(&out, &["race.xml: refused\n  race: rank 0 block 0 step 0 and rank 0 block 1"]);
    let expected = r#"error: race.xml:4:7: race: rank 0 block 0 step 0 and rank 0 block 1 step 0 race on output chunk 0: one writes it, and nothing orders them
  |
4 |       <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
  |       ^^^^^ rank 0 block 0 step 0
  ::: race.xml:5:51
  |
5 |       </tb><tb id="1" send="-1" recv="1" chan="0"><step s="1" type="rrc" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
  |                                                   ^^^^^ rank 0 block 1 step 0
note: it is sound out of place, but also claims `inplace`
"#;
    assert_eq!(err, expected);
}

#[test]
fn a_deadlock_shows_the_whole_cycle() {
    let text = SWAP.replace(r#""s" srcbuf"#, "FIRST").replace(r#""rrc" srcbuf"#, r#""s" srcbuf"#);
    let folder = folder_with("cycle.xml", text.replace("FIRST", r#""rrc" srcbuf"#));
    let (_, err) = folder.run("verify cycle.xml", 1);
    assert_has(
        &err,
        &[
            "cycle.xml:4:7: deadlock",
            "::: cycle.xml:11:7",
            "::: cycle.xml:10:7",
            "::: cycle.xml:5:7",
        ],
    );
    assert_eq!(err.matches("waits for the next").count(), 3);
    assert_has(&err, &["rank 0 block 0 step 1 waits for the first"]);
}

#[test]
fn a_finding_without_a_step_points_at_its_block_or_rank() {
    let folder = folder_with("peer.xml", SWAP.replacen(r#"send="1""#, r#"send="7""#, 1));
    assert_has(&folder.run("verify peer.xml", 1).1, &["peer.xml:3:5: structure", "3 |     <tb"]);
    let text = SWAP.replace("allreduce", "allgather").replace(r#"loop="1""#, r#"loop="2""#);
    let folder = folder_with("short.xml", text);
    assert_has(
        &folder.run("verify short.xml", 1).1,
        &["short.xml:2:3: result", "no step of this rank"],
    );
}

#[test]
fn json_on_one_line_is_quoted_in_part() {
    let (json, _) = folder_with("swap.xml", SWAP).run("build allreduce_ring", 0);
    let column = json.rfind(r#""recv""#).unwrap() + 1;
    let faulty = format!(
        "{}{}",
        &json[..column],
        json[column..].replacen(r#""count":1"#, r#""count":99"#, 1)
    );
    let (_, err) = folder_with("plan.json", faulty).run("verify plan.json", 1);
    assert_has(&err, &[&format!("plan.json:1:{column}: bounds")]);
    assert!(err.len() < 1000, "{err}");
}

#[test]
fn utf_16_and_stray_bytes_are_read() {
    let utf_16 =
        Vec::from_iter(format!("\u{feff}{SWAP}").encode_utf16().flat_map(u16::to_le_bytes));
    for content in [utf_16, [b"<!-- caf\xe9 -->", SWAP.as_bytes()].concat()] {
        folder_with("saved.xml", content).run("run saved.xml --count 9", 0);
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let folder = folder_with("huge.xml", "");
    fs::File::create(folder.0.path().join("huge.xml")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_has(&folder.run("verify huge.xml", 2).1, &["limited to 1 GiB"]);
}

#[test]
fn a_dialect_adds_what_its_loader_would_refuse_and_where_it_would_hang() {
    let text = SWAP.replace("LL", "Simple").replace(r#"loop="1""#, r#"loop="3""#);
    let text = text.replace(r#"cnt="1""#, r#"cnt="3""#).replace(r#"_chunks="1""#, r#"_chunks="3""#);
    let folder = folder_with("long.xml", &text);
    folder.run("verify long.xml", 0);
    let (_, err) = folder.run("verify long.xml --dialect rccl", 1);
    assert_has(
        &err,
        &["long.xml:5:7: RCCL has no kernel", "long.xml:1:1: RCCL hangs on messages above 3145728"],
    );
    let line = &folder.json_lines("verify long.xml --dialect azure --json", 1)[0];
    assert_eq!(
        (&line["findings"][0]["kind"], &line["hangs_above_bytes"]),
        (&"deadlock".into(), &(3 << 20).into())
    );

    // Converting it mends both.
    let (_, err) = folder.run("build long.xml --format msccl-xml --dialect rccl -o fixed.xml", 0);
    assert_has(&err, &["note: the file is for sizes up to 3145728 bytes"]);
    assert_has(
        &folder.run("verify fixed.xml --dialect rccl", 0).0,
        &["would hang there above 3145728 bytes"],
    );
    assert_has(&folder.run("verify allreduce_ring --dialect rccl", 0).0, &["never hangs there"]);
}

#[test]
fn an_export_says_when_its_target_would_compute_something_else() {
    let folder = Folder(tempfile::tempdir().unwrap());
    let warnings = |arguments: &str| folder.run(&format!("build {arguments}"), 0).1;
    let (ring, star) = ("allreduce_ring --format msccl-xml", "allreduce_star --format msccl-xml");
    for (arguments, words) in [
        (format!("{ring} --dialect rccl --op avg"), "rccl never runs a file for avg"),
        (format!("{ring} --dialect msccl --dtype i16"), "msccl cannot reduce i16"),
        (format!("{ring} --dialect rccl --dtype u32 --op bxor"), "rccl has no bxor"),
        (format!("{star} --dialect rccl --dtype bf16"), "rounds to bf16 after every operation"),
    ] {
        assert_has(&warnings(&arguments), &["warning: ", words]);
    }
    // A ring's partial results cross a link after every addition, so it rounds as RCCL does.
    assert_eq!(warnings(&format!("{ring} --dialect rccl --dtype bf16")), "");
}

#[test]
fn a_limit_is_an_error_at_its_line_or_a_warning_if_it_is_ignored() {
    let folder = folder_with("wide.rs", WIDE);
    let (_, err) = folder.run("build wide.rs --ignore-limits -o wide.xml", 0);
    assert_has(&err, &["warning: 65 channels"]);
    let written = fs::read(folder.0.path().join("wide.xml")).unwrap();
    let limit = "65 blocks on a rank: RCCL's limit is 64";
    for (algo, position) in [("wide.rs", "wide.rs:4:26: "), ("wide.xml", "wide.xml:260:7: ")] {
        let (_, err) =
            folder.run(&format!("build {algo} --format msccl-xml --dialect rccl -o wide.xml"), 1);
        assert_has(&err, &[position, limit]);
        assert_eq!(fs::read(folder.0.path().join("wide.xml")).unwrap(), written);
    }
    folder.run("build wide.rs --format json --dialect rccl", 2);
}

#[test]
fn a_rooted_plan_is_exported_only_with_its_root_confirmed() {
    let sends = r#"<step s="0" type="s" srcbuf="i" srcoff="0" cnt="1" depid="-1" hasdep="0"/>"#;
    let receives = r#"<step s="0" type="r" dstbuf="o" dstoff="0" cnt="1" depid="-1" hasdep="0"/>"#;
    let text = format!(
        r#"<algo proto="LL" nchunksperloop="1" ngpus="2" coll="broadcast" inplace="1">
        <gpu id="0" s_chunks="0"><tb id="0" send="-1" recv="1" chan="0">{receives}</tb></gpu>
        <gpu id="1" s_chunks="0"><tb id="0" send="0" recv="-1" chan="0">{sends}</tb></gpu></algo>"#
    );
    let folder = folder_with("cast.xml", text);
    assert_has(&folder.run("run cast.xml --count 9", 0).0, &["with root 1"]);
    folder.run("verify cast.xml --root 0", 1);
    for format in ["msccl-xml", "msccl-xml --dialect msccl", "mscclpp-json"] {
        assert_has(
            &folder.run(&format!("build cast.xml --format {format}"), 1).1,
            &["--fixed-root"],
        );
        assert_has(
            &folder.run(&format!("build cast.xml --format {format} --fixed-root"), 0).0,
            &["broadcast"],
        );
    }
}

#[test]
fn an_export_for_mscclpp_says_which_lowering_it_has() {
    let folder = folder_with("swap.xml", SWAP);
    let build =
        |rest: &str, status| folder.run(&format!("build {rest} --format mscclpp-json"), status);
    let across_nodes = "allreduce_hierarchical --ranks 4 --ranks-per-node 2";
    for (arguments, name, note) in [
        ("swap.xml --lowering direct", "-direct-", "results are wrong"),
        ("swap.xml", "-fifo-", "`fifo`, which stages"),
        (across_nodes, "-fifo-", "`fifo`, which stages"),
    ] {
        let (text, notes) = build(arguments, 0);
        assert_has(&text, &[name]);
        assert_has(&notes, &[note]);
    }
    assert_has(&build(&format!("{across_nodes} --lowering direct"), 1).1, &["on another node"]);
}

#[test]
fn a_result_that_cannot_be_checked_is_a_warning() {
    let text = SWAP.replace(r#"coll="allreduce""#, r#"coll="custom""#);
    let (out, err) = folder_with("custom.xml", text).run("verify custom.xml --json", 0);
    assert_has(&out, &[r#""warnings":["the file does not say"#]);
    assert_has(&err, &["warning: custom.xml: ", "its result is unchecked"]);
}

#[test]
fn an_mscclpp_plan_is_sound_faulty_or_not_judged() {
    let build = "build allgather_ring --ranks 2 --format mscclpp-json";
    let text = Folder::with(&[("none", "")]).run(build, 0).0;
    let utf16 = format!("\u{feff}{}", text.replace(",", ",\r\n"));
    let folder = Folder::with(&[
        ("sound.json", text.clone().into_bytes()),
        ("utf16.json", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("racy.json", text.replace(r#"{"name":"nop"},"#, "").into_bytes()),
        ("switch.json", text.replace(r#""put""#, r#""gstore""#).into_bytes()),
        ("cut.json", text.as_bytes()[..text.len() / 2].to_vec()),
    ]);
    let out = folder.run("verify sound.json utf16.json", 0).0;
    assert_eq!(out.matches(": ok (MSCCL++ out-of-place allgather on 2 ranks").count(), 2, "{out}");

    let (out, err) = folder.run("verify racy.json", 1);
    assert!(out.starts_with("racy.json: refused\n  race: rank "), "{out}");
    assert!(err.starts_with("error: racy.json:1:") && err.contains("block 0 operation"), "{err}");

    let out = folder.run("verify switch.json", 2).0;
    assert!(out.starts_with("switch.json: cannot be judged\n  unjudged: rank 0 block"), "{out}");
    let line = &folder.json_lines("verify switch.json --json", 2)[0];
    assert!(line["ok"] == false && line["findings"][0]["kind"] == "unjudged", "{line}");

    for (arguments, words) in [
        ("verify cut.json", "not an MSCCL++ plan"),
        ("verify sound.json --ranks 3", "for 2 ranks"),
        ("verify sound.json --instances 2", "judged as it is"),
        ("verify sound.json --dialect rccl", "do not read MSCCL++"),
        ("build sound.json", "can only be verified and shown"),
    ] {
        let err = folder.run(arguments, 2).1;
        assert!(err.contains(words), "{arguments}: {err}");
    }
}
