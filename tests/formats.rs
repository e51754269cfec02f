//! Plans as JSON and as MSCCL XML.

use std::panic::{RefUnwindSafe, UnwindSafe};

use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_ring};
use ringsmith::prelude::*;
use ringsmith::{DataType, ErrorKind, ExportedFile, Import, Operator, Target, include_plan};

#[collective(AllReduce, ranks = 2, chunks = 3)]
fn swap_whole(p: &Program) {
    for rank in 0..2 {
        p.input(rank, ..).copy_to(p.output(rank, ..)).reduce(p.input(1 - rank, ..));
    }
}

fn for_azure(plan: &Plan) -> ExportedFile {
    plan.export(Target::Azure).ignore_limits().file().unwrap()
}

#[test]
fn json_comes_back_as_it_was_however_it_is_saved() {
    for algorithm in algorithms::ALL {
        let json =
            algorithm.with(3).instances(2).protocol(Protocol::LL128).compile().unwrap().to_json();
        let resaved = format!("\u{feff}{}\r\n", json.replace(',', ",\r\n\t"));
        for text in [&json, &resaved] {
            assert_eq!(Plan::from_json(text).unwrap().to_json(), json);
        }
    }
}

#[test]
fn unreadable_json_gets_its_cause() {
    let json = swap_whole::plan(2).unwrap().to_json();
    let cases = [
        (json[..40].to_owned(), "line 1 column 40"),
        (
            json.replace(r#""version":2"#, r#""version":3,"new":0"#),
            "format version 3; this Ringsmith reads 1 to 2",
        ),
        (json.replace(r#""version":2"#, r#""version":1"#), "`rounding` needs format version 2"),
        (json.replace(r#""rounding":"links","#, ""), "`rounding` is missing"),
        (json.replace("links", "never"), "unknown rounding"),
        (json.replace("ringsmith-plan", "other"), r#"`format` is "other""#),
        (json.replace("count", "cuont"), "unknown field `cuont`"),
        (json.replace("allreduce", "allreduc"), "unknown collective"),
        (json.replace(r#""op":"send""#, r#""op":"recv""#), "rank 0 block 0 step 0 cannot be a"),
        (json.replace(r#""chunks":3"#, r#""chunks":1000000000"#), "must be from 1 to 1048576"),
        (json.replace(r#""scratch":0"#, r#""scratch":4000000000"#), "the limit is 1048576"),
        ("[".repeat(100_000), "not a Ringsmith plan"),
    ];
    for (text, cause) in cases {
        let error = Plan::from_json(&text).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Format);
        assert!(
            [cause, " at line 1 column "].iter().all(|part| error.to_string().contains(part)),
            "{error}"
        );
    }
}

#[test]
fn xml_is_what_the_loader_expects() {
    let xml = for_azure(&swap_whole::with(2).protocol(Protocol::LL).compile().unwrap());
    let gpu = |id: usize| {
        let peer = 1 - id;
        format!(
            r#"  <gpu id="{id}" i_chunks="3" o_chunks="3" s_chunks="0">
    <tb id="0" send="{peer}" recv="{peer}" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrc" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
"#
        )
    };
    let algo = r#"<algo name="swap_whole" proto="LL" nchannels="1" nchunksperloop="3" ngpus="2" coll="allreduce" inplace="0" outofplace="1" minBytes="0" maxBytes="0">"#;
    assert_eq!(xml.text(), format!("{algo}\n{}{}</algo>\n", gpu(0), gpu(1)));
    assert!(xml.warnings().is_empty());
}

#[test]
fn several_dependences_become_nops_before_the_reduction() {
    let xml = for_azure(&allreduce_allpairs::compile(8).unwrap());
    let first_gpu = xml.text().split("</gpu>").next().unwrap();
    let lines = |kind: &str| Vec::from_iter(first_gpu.lines().filter(|line| line.contains(kind)));
    assert_eq!(lines(r#"type="nop""#).len(), 5);
    assert!(lines(r#"type="nop""#).iter().all(|line| !line.contains(r#"depid="-1""#)));
    let signals = lines(r#"type="re""#).into_iter().map(|line| line.contains(r#"hasdep="1""#));
    assert_eq!(Vec::from_iter(signals), [false, false, false, false, false, false, true]);
}

#[test]
fn a_limit_that_is_passed_is_a_warning() {
    let xml = for_azure(&allreduce_ring::with(33).instances(33).compile().unwrap());
    assert_eq!(
        xml.warnings(),
        [
            "33 channels: Azure MSCCL's limit is 32",
            "65 steps in a block: Azure MSCCL's limit is 64"
        ]
    );
}

#[test]
fn every_target_gives_its_notes_with_its_text() -> Result<(), ringsmith::Error> {
    let plan = swap_whole::plan(2)?;
    for &target in Target::ALL {
        let file = plan.export(target).file()?;
        assert_eq!(file.text(), plan.export(target).text()?);
        assert!(file.warnings().is_empty());
        let note = match file.hangs_above() {
            Some(bytes) => format!("up to {bytes} bytes"),
            None => "the lowering is".to_owned(),
        };
        assert_eq!(file.hangs_above().is_none(), target == Target::Mscclpp);
        assert!(file.notes().iter().any(|it| it.contains(&note)), "{target}: {:?}", file.notes());
    }
    Ok(())
}

#[test]
fn an_import_has_the_placement_that_is_asked_for() -> Result<(), ringsmith::Error> {
    for in_place in [false, true] {
        let both = Import::new(include_str!("plans/swap.xml"));
        assert_eq!(both.in_place(in_place).plan()?.in_place(), in_place);
        let json = allreduce_ring::with(2).in_place(in_place).plan()?.to_json();
        assert_eq!(Import::new(&json).plan()?.in_place(), in_place);
        let error = Import::new(&json).in_place(!in_place).plan().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
    Ok(())
}

#[test]
fn a_name_stays_text() {
    let json = swap_whole::plan(2).unwrap().to_json().replace("swap_whole", r#"a\"><b &\n trap;"#);
    let plan = Plan::from_json(&json).unwrap();
    assert!(for_azure(&plan).text().starts_with(r#"<algo name="a___b____trap_" "#));
    assert!(!plan.to_ptx(DataType::F32, Operator::Sum).unwrap().contains("trap"));
}

#[test]
fn a_peer_that_no_step_uses_is_not_exported() {
    let idle = r#""blocks":[{"send_to":1,"channel":1,"steps":[]},{"recv_from":1"#;
    let json = swap_whole::plan(2).unwrap().to_json().replace(r#""blocks":[{"recv_from":1"#, idle);
    let xml = for_azure(&Plan::from_json(&json).unwrap());
    assert!(xml.text().contains(r#"<tb id="0" send="-1" recv="-1" chan="1">"#));
}

#[test]
fn an_included_plan_is_watched_by_cargo() -> Result<(), ringsmith::Error> {
    let plans = [include_plan!("plans/swap.xml")?, include_plan!("plans/swap.xml", in_place)?];
    assert_eq!(plans.map(Plan::in_place), [false, true]);
    assert_eq!(plans[0].to_string(), "swap: out-of-place allreduce on 2 ranks (LL, 1 instance)");

    // Beside this test is the list of files that cargo rebuilds it for.
    let watched = std::fs::read_to_string(std::env::current_exe().unwrap().with_extension("d"));
    assert!(watched.unwrap().contains("plans/swap.xml"));
    Ok(())
}

#[test]
fn a_schedule_may_be_data() -> Result<(), ringsmith::Error> {
    // As (chunk, from, to).
    let mut sends = vec![(0, 0, 1), (1, 1, 2), (2, 2, 0), (0, 1, 2), (1, 2, 0), (2, 0, 1)];
    let builder = Plan::builder("solved", Collective::AllGather, 3).in_place(true);
    let compile = |sends: &[(usize, usize, usize)]| {
        builder.compile(|p| {
            for &(chunk, from, to) in sends {
                p.output(from, chunk).copy_to(p.output(to, chunk));
            }
        })
    };
    assert_eq!(
        compile(&sends)?.to_string(),
        "solved: in-place allgather on 3 ranks (Simple, 1 instance)"
    );
    sends.pop();
    let error = compile(&sends).unwrap_err();
    assert!(error.message().starts_with("rank 1's output chunk 2 is never written"), "{error}");
    Ok(())
}

#[collective(
    AllReduce,
    ranks = 2,
    ranks_per_node = 1,
    instances = 3,
    protocol = LL,
    min_bytes = 16,
    max_bytes = 64,
    tags(level = 7)
)]
fn labelled(p: &Program) {
    p.input(0, 0).copy_to(p.output(0, 0)).reduce(p.input(1, 0)).copy_to(p.output(1, 0));
}

#[test]
fn a_builder_can_say_what_an_attribute_can() -> Result<(), ringsmith::Error> {
    let builder = Plan::builder("labelled", Collective::AllReduce, 2)
        .ranks_per_node(1)
        .instances(3)
        .protocol(Protocol::LL)
        .min_bytes(16)
        .max_bytes(64)
        .tag("level", 7);
    assert_eq!(builder.compile(labelled)?.to_json(), labelled::plan(2)?.to_json());
    let error = builder.max_blocks(2).compile(labelled).unwrap_err();
    assert!(error.to_string().starts_with("`max_blocks` is 2"), "{error}");

    let own_first = |p: &Program| {
        for rank in 0..3 {
            let own = p.input(rank, 0).copy_to(p.output(rank, 0));
            own.reduce(p.input(p.next(rank), 0)).reduce(p.input(p.prev(rank), 0));
        }
    };
    let builder = Plan::builder("own_first", Collective::AllReduce, 3);
    assert!(!builder.compile(own_first)?.is_bit_identical());
    assert_eq!(builder.bit_identical().compile(own_first).unwrap_err().kind(), ErrorKind::Program);
    Ok(())
}

#[test]
fn errors_and_plans_cross_threads_and_panics() {
    fn is_portable<T: Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() {}
    is_portable::<ringsmith::Error>();
    is_portable::<Plan>();
    is_portable::<ringsmith::Variant>();

    let cause = std::io::Error::other("the disk is full");
    let error = ringsmith::Error::new(ErrorKind::Other, "cannot log").with_source(cause);
    assert_eq!(error.to_string(), "cannot log");
    assert_eq!(format!("{:?}", error.clone()), "Other: cannot log\ncaused by: the disk is full");
}
