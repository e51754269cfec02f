//! Plans and command lines as other tools leave them.

use serde_json::Value;

use crate::RING;
use crate::folder::Folder;

/// Two ranks swap their shares. Each copies its own by a `copy` element.
fn swap(attributes: &str) -> String {
    let gpu = |(rank, peer): (usize, usize)| {
        let step = |(s, kind)| {
            format!(
                r#"<step s="{s}" type="{kind}" srcbuf="i" srcoff="0" dstbuf="o" dstoff="{peer}" cnt="1" depid="-1" deps="-1" hasdep="0"/>"#
            )
        };
        let steps = [(0, "s"), (1, "r")].map(step).concat();
        format!(
            r#"<gpu id="{rank}" i_chunks="1" o_chunks="2" s_chunks="0"><copy i_off="0" o_off="{rank}"/>
<tb id="0" send="{peer}" recv="{peer}" chan="0">{steps}</tb></gpu>"#
        )
    };
    let gpus = [(0, 1), (1, 0)].map(gpu).concat();
    format!(
        r#"<algo name="swap" proto="Simple" nchannels="1" nchunksperloop="2" {attributes}>{gpus}</algo>"#
    )
}

#[test]
fn what_old_generators_leave_out_or_add_is_read_and_loaders_object() {
    let whole = r#"ngpus="2" coll="allgather" inplace="1""#;
    let printed = |line: &str| format!("{line}\n{}", swap(whole));
    for (text, flags, objection) in [
        (swap(r#"ngpus="2" coll="allgather" inplace="0""#), "", "skips a `copy` element"),
        (swap(r#"coll="allgather" inplace="1""#), "", "needs the attribute `ngpus`"),
        (swap(r#"ngpus="2" inplace="1""#), " --collective allgather", "needs the attribute `coll`"),
        (swap(r#"ngpus="2" coll="allgather""#), " --in-place", "needs the attribute `inplace`"),
        (printed("order [0, 1]"), "", "printed before"),
        (printed("{0: 1} <Ring object at 0x7f> a < b"), "", "printed before"),
    ] {
        let folder = Folder::with(&[("plan.xml", &text)]);
        folder.run(&format!("run plan.xml --count 100{flags}"), 0);
        let (out, err) = folder.run(&format!("verify plan.xml --dialect msccl{flags}"), 1);
        assert!((out + &err).contains(objection), "{text}\n{err}");
    }
}

#[test]
fn what_is_not_certain_is_not_guessed() {
    let wrong_copy = swap(r#"coll="allgather""#).replace(r#"o_off="1""#, r#"o_off="0""#);
    let folder = Folder::with(&[("bare.xml", swap("")), ("wrong.xml", wrong_copy)]);
    assert!(folder.run("verify bare.xml", 2).1.contains("--collective"));
    folder.run("verify bare.xml --collective alltoall", 1);
    folder.run("verify wrong.xml", 1);
    folder.run("build bare.xml --collective allgather -o plan.json", 0);
    assert!(folder.run("verify plan.json --collective reduce", 2).1.contains("is for allgather"));
}

#[test]
fn xml_is_held_to_a_loaders_limits_unless_they_are_ignored() {
    let folder = Folder::new();
    folder.run("build allreduce_ring --ranks 64 -o ring.xml", 0);
    folder.run("verify ring.xml --dialect azure", 0);
    let (_, err) = folder.run("build allreduce_ring --ranks 64 --ignore-limits -o ring.xml", 0);
    assert!(err.contains("limit is 64"), "{err}");
    folder.run("verify ring.xml --dialect azure", 1);
    for (options, limit) in
        [("--ranks 4096", "4096 ranks"), ("--ranks 64 --instances 256", "elements for a rank")]
    {
        let (_, err) = folder.run(&format!("build allreduce_ring {options} -o large.xml"), 1);
        assert!(err.contains(limit), "{err}");
    }
}

#[test]
fn build_sets_a_plans_range_of_sizes() {
    let folder = Folder::with(&[("RING.RS", RING)]);
    folder.run("build RING.RS:ring --min-bytes 1K --max-bytes 2M -o plan.json", 0);
    let (xml, _) = folder.run("build plan.json --max-bytes 4K --dialect rccl", 0);
    assert!(xml.contains(r#"minBytes="1024" maxBytes="4096""#), "{xml}");
    for options in
        ["RING.RS --min-bytes 2 --max-bytes 1", "RING.RS --max-bytes 0", "plan.json --min-bytes 3M"]
    {
        assert!(folder.run(&format!("build {options}"), 2).1.contains("must be at least"));
    }
}

#[test]
fn bench_takes_the_command_lines_of_nccl_tests() {
    let folder = Folder::new();
    let column = |arguments: &str, field: &str| {
        let rows = folder.json_lines(&format!("bench {arguments} --json -n 1"), 0);
        assert!(rows.iter().all(|row| row["wrong"] == 0));
        Value::from_iter(rows.into_iter().map(|row| row[field].clone())).to_string()
    };
    for (arguments, field, expected) in [
        ("./build/all_reduce_perf_mpi -b 8 -e 32 -f 2 -g 2 -w 3 -c 0", "bytes", "[8,16,32]"),
        (
            "reduce_scatter --minbytes 64 --maxbytes 200 --stepbytes 64 -g 2 -t 2",
            "bytes",
            "[64,128,192]",
        ),
        ("all_gather -b 8 -e 3M -f 1 -g 1 -m 1 -z 0", "bytes", "[8,1048584,2097160]"),
        ("reduce -e 8 -g 2 -r 1 --datatype bfloat16 -o avg", "dtype", r#"["bf16"]"#),
        (
            "all_reduce -e 8 -g 2 -d half -o all -r 0",
            "op",
            r#"["sum","prod","max","min","avg","premulsum"]"#,
        ),
        ("sendrecv -b 4 -e 1M -f 512 -g 3 -d int32", "bytes", "[4,2048,1048576]"),
        ("sendrecv -e 8 -g 1 -R 1", "algorithm", r#"["sendrecv"]"#),
    ] {
        assert_eq!(column(arguments, field), expected, "{arguments}");
    }
    for (arguments, cause) in [
        ("sendrecv -g 2 --algo allreduce_ring", "runs no plan"),
        ("all_reduce -g 2 -i 1", "over 65536 sizes"),
        ("all_reduce -g 2 -G 5", "possible values: 0"),
    ] {
        assert!(folder.run(&format!("bench {arguments}"), 2).1.contains(cause), "{arguments}");
    }
}
