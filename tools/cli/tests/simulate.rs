//! The commands that take a topology, as a user runs them.

mod folder;

use folder::Folder;

const WIRE: &str = "ringsmith-topology 1\nranks_per_node 2\nlink 0 1 1 5\n";

fn folder() -> Folder {
    let utf16 = "\u{feff}".encode_utf16().chain(WIRE.encode_utf16()).flat_map(u16::to_le_bytes);
    Folder::with(&[
        ("wire.txt", Vec::from(WIRE)),
        ("utf16.txt", utf16.collect()),
        ("slow.txt", WIRE.replace("1 5", "slow 5").into()),
        ("one-way.txt", WIRE.replace("link", "one_way_link").into()),
    ])
}

#[test]
fn one_call_gets_its_time_bounds_link_and_path() {
    let folder = folder();
    // Two hops of 8,000 bytes, at 1,000 bytes in a µs.
    let command =
        "simulate allreduce_ring --ranks 2 --instances 1 --topology wire.txt --bytes 16000";
    let lines = folder.json_lines(&format!("{command} --json"), 0);
    let [line] = &lines[..] else { panic!("{lines:?}") };
    for (found, expected) in [
        (&line["time_us"], 26.0),
        (&line["lower_bound_us"], 16.0),
        (&line["latency_bound_us"], 5.0),
        (&line["busiest_link"]["bytes"], 16000.0),
        (&line["critical_path"]["latency_us"], 10.0),
        (&line["critical_path"]["steps"], 3.0),
    ] {
        assert!((found.as_f64().unwrap() - expected).abs() < 1e-3, "{expected}: {line}");
    }
    assert_eq!(folder.json_lines(&format!("{command} --json").replace("wire", "utf16"), 0), lines);

    let (out, _) = folder.run(command, 0);
    for part in ["26.00 µs", "5.20× this", "the link from rank 0 to rank 1", "block 0 step 2"] {
        assert!(out.contains(part), "{part}\n{out}");
    }
}

#[test]
fn a_preset_takes_as_many_nodes_as_the_plan_needs() {
    let (out, _) = folder()
        .run("simulate allreduce_hierarchical --ranks 32 --topology dgx-h100 --bytes 1M", 0);
    assert!(out.contains("1 MiB on 4 nodes of dgx-h100") && out.contains(" 7.20 µs"), "{out}");
}

#[test]
fn algorithms_and_lowerings_are_compared_in_a_table_and_a_plot() {
    let folder = folder();
    let command = "simulate allreduce_ring allreduce_oneshot --topology host --lowering fifo,direct -b 1K -e 1M -f 32";
    let (out, _) = folder.run(&format!("{command} --plot plot.svg"), 0);
    let rows = Vec::from_iter(
        out.lines().skip(2).map(|row| Vec::from_iter(row.split_whitespace().skip(2))),
    );
    let lines = folder.json_lines(&format!("{command} --json"), 0);
    assert_eq!((rows.len(), lines.len()), (3, 12), "{out}");
    for (row, lines) in rows.iter().zip(lines.chunks(4)) {
        let times = Vec::from_iter(lines.iter().map(|line| line["time_us"].as_f64().unwrap()));
        let cell = |&time: &f64| {
            format!("{time:.2}{}", if times.iter().all(|&it| time <= it) { "*" } else { "" })
        };
        assert_eq!(row[..4], Vec::from_iter(times.iter().map(cell)), "{out}");
    }
    let plot = std::fs::read_to_string(folder.0.path().join("plot.svg")).unwrap();
    assert!(plot.contains(">allreduce_oneshot/direct<") && plot.contains(">lower bound<"));
}

#[test]
fn what_cannot_be_simulated_is_refused_with_its_cause() {
    let folder = folder();
    for (arguments, status, cause) in [
        ("--topology slow.txt --bytes 1K", 2, "slow.txt:3:10: GB/s of `link` must be a number"),
        ("--topology dgx-h200 --bytes 1K", 2, "unknown preset \"dgx-h200\": use one of dgx-a100"),
        ("--topology none.txt --bytes 1K", 2, "none.txt: "),
        ("--topology wire.txt --bytes 1K", 2, "8 ranks, but the topology has only 2"),
        ("--topology one-way.txt --bytes 1K --ranks 2", 1, "no link from rank 1 to rank 0"),
        ("--topology pcie --bytes 1K --lowering fast", 2, "possible values: fifo"),
        ("--topology pcie --bytes 1K -e 1M", 2, "cannot be used with"),
        ("--topology pcie -b 2K -e 1K", 2, "more than -e"),
        ("allgather_ring --topology pcie", 2, "the same collective and ranks"),
    ] {
        let (out, err) = folder.run(&format!("simulate allreduce_ring {arguments}"), status);
        assert!(out.is_empty() && err.contains(cause), "{arguments}\n{out}{err}");
    }
}

#[test]
fn a_plan_for_other_nodes_than_the_machine_has_gets_a_note() {
    let command = "simulate allreduce_hierarchical --ranks 16 --topology dgx-h100 --bytes 1K";
    assert_eq!(folder().run(command, 0).1, "");
    let (_, err) = folder().run(&format!("{command} --ranks-per-node 4"), 0);
    assert!(err.contains("is for nodes of 4 ranks, but dgx-h100 puts 8 on a node"), "{err}");
}

const SQUARE: &str = "ringsmith-topology 2\nranks_per_node 4\nmesh 50 1\ncut 0 1\nslow 2 3 10\n";
const MATRIX: &str =
    "\tGPU0\tGPU1\tGPU2\nGPU0\t X \tNV2\tPIX\nGPU1\tNV2\t X \tPIX\nGPU2\tPIX\tPIX\t X \n";

#[test]
fn a_synthesised_plan_is_verified_runs_and_is_drawn_with_its_loads() {
    let folder = Folder::with(&[("square.txt", SQUARE)]);
    let (out, err) = folder.run("synth allreduce --topology square.txt -o plan.json", 0);
    assert!(out.is_empty() && err.contains("busiest link") && err.contains("× the bound"), "{err}");
    folder.run("run plan.json --count 1001", 0);
    let line =
        &folder.json_lines("simulate plan.json --topology square.txt --bytes 1G --json", 0)[0];
    assert!(
        line["time_us"].as_f64() < line["lower_bound_us"].as_f64().map(|it| 1.1 * it),
        "{line}"
    );
    let (page, _) = folder.run("show plan.json --topology square.txt --bytes 1G", 0);
    assert!(
        page.contains("the link from rank 2 to rank 3") && !page.contains("from rank 0 to rank 1")
    );

    folder.run("synth alltoall --topology square.txt --bytes 1K --dialect rccl -o plan.xml", 0);
    folder.run("verify plan.xml --dialect rccl", 0);
}

#[test]
fn a_collectives_name_compares_all_that_can_run() {
    let folder = Folder::with(&[("square.txt", SQUARE)]);
    let names = |topology: &str| {
        let lines = folder
            .json_lines(&format!("simulate allgather --topology {topology} --bytes 1G --json"), 0);
        Vec::from_iter(lines.iter().map(|line| line["algorithm"].as_str().unwrap().to_owned()))
    };
    assert_eq!(names("square.txt"), ["allgather_synthesised"]);
    assert_eq!(names("dgx-a100").len(), 6);
}

#[test]
fn a_built_in_gets_the_runtimes_instances_and_too_many_are_warned_of() {
    let command = "simulate allreduce_ring --topology dgx-h100 --json --bytes";
    let instances =
        |rest: &str| folder().json_lines(&format!("{command} {rest}"), 0)[0]["instances"].as_u64();
    assert_eq!(["1K", "1G", "1G --instances 3"].map(instances), [1, 256, 3].map(Some));
    let (_, err) =
        folder().run("simulate alltoall_direct --topology dgx-h100 --bytes 1K --instances 64", 0);
    assert!(err.contains("blocks for each rank, but a GPU holds 264"), "{err}");
}

#[test]
fn other_tools_descriptions_are_converted_or_taken_as_they_are() {
    let folder = Folder::with(&[
        ("smi.txt", MATRIX),
        ("empty.xml", "<system version=\"1\"><cpu numaid=\"0\"/></system>"),
    ]);
    folder.run("topology smi.txt -o ours.txt", 0);
    let simulate = |file| {
        folder.json_lines(&format!("simulate allgather --topology {file} --bytes 1M --json"), 0)
    };
    assert_eq!(simulate("smi.txt"), simulate("ours.txt"));
    assert!(folder.run("topology empty.xml", 2).1.contains("no GPU"));
}

#[test]
fn what_cannot_be_synthesised_is_refused_and_nothing_is_written() {
    let folder = folder();
    for (arguments, status, cause) in [
        ("allgather --topology one-way.txt", 1, "rank 1 cannot reach rank 0"),
        ("allgather --topology wire.txt --ranks 3", 2, "the topology has only 2"),
        ("gather --topology wire.txt", 2, "possible values: allgather"),
        ("allgather --topology wire.txt --root 1", 2, "root"),
        ("allgather --topology /dev/zero", 2, "not text"),
    ] {
        let (_, err) = folder.run(&format!("synth {arguments} -o plan.json"), status);
        assert!(err.contains(cause) && !folder.0.path().join("plan.json").exists(), "{err}");
    }
}
