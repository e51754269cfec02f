//! Plans as JSON and as MSCCL XML.

use ringsmith::algorithms::{self, allreduce_allpairs, allreduce_ring};
use ringsmith::prelude::*;
use ringsmith::{DataType, Operator};

#[collective(AllReduce, ranks = 2, chunks = 3)]
fn swap_whole(p: &Program) {
    for rank in 0..2 {
        p.input(rank, ..).copy_to(p.output(rank, ..)).reduce(p.input(1 - rank, ..));
    }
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
            json.replace(r#""version":1"#, r#""version":2,"new":0"#),
            "format version 2; this Ringsmith reads 1",
        ),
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
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn xml_is_what_the_loader_expects() {
    let xml = swap_whole::with(2).protocol(Protocol::LL).compile().unwrap().to_msccl_xml().unwrap();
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
fn every_built_in_exports_to_xml_that_verifies() {
    for algorithm in algorithms::ALL {
        for in_place in [false, true] {
            let plan = algorithm.with(8).in_place(in_place).instances(2).compile().unwrap();
            let xml = plan.to_msccl_xml().unwrap();
            assert_eq!(xml.warnings(), [""; 0], "{plan}");
            let imported = Plan::from_msccl_xml(xml.text()).unwrap();
            assert_eq!(
                (imported.blocks_per_rank(), imported.in_place()),
                (plan.blocks_per_rank(), in_place)
            );
        }
    }
}

#[test]
fn several_dependences_become_nops_before_the_reduction() {
    let xml = allreduce_allpairs::compile(8).unwrap().to_msccl_xml().unwrap();
    let first_gpu = xml.text().split("</gpu>").next().unwrap();
    let lines = |kind: &str| Vec::from_iter(first_gpu.lines().filter(|line| line.contains(kind)));
    assert_eq!(lines(r#"type="nop""#).len(), 5);
    assert!(lines(r#"type="nop""#).iter().all(|line| !line.contains(r#"depid="-1""#)));
    let signals = lines(r#"type="re""#).into_iter().map(|line| line.contains(r#"hasdep="1""#));
    assert_eq!(Vec::from_iter(signals), [false, false, false, false, false, false, true]);
}

#[test]
fn an_export_keeps_msccl_out_of_a_fifo_hang() {
    // Three chunks go as two pieces while two fit in 2 MiB, and as three after that.
    let xml = swap_whole::plan(2).unwrap().to_msccl_xml().unwrap();
    assert!(xml.text().contains(&format!(r#"maxBytes="{}""#, 3 << 20)));
}

#[test]
fn a_limit_that_is_passed_is_a_warning() {
    let xml = allreduce_ring::with(33).instances(33).compile().unwrap().to_msccl_xml().unwrap();
    assert_eq!(
        xml.warnings(),
        [
            "33 channels: Azure MSCCL's limit is 32",
            "65 steps in a block: Azure MSCCL's limit is 64"
        ]
    );
}

#[test]
fn a_name_stays_text() {
    let json = swap_whole::plan(2).unwrap().to_json().replace("swap_whole", r#"a\"><b &\n trap;"#);
    let plan = Plan::from_json(&json).unwrap();
    assert!(plan.to_msccl_xml().unwrap().text().starts_with(r#"<algo name="a___b____trap_" "#));
    assert!(!plan.to_ptx(DataType::F32, Operator::Sum).unwrap().contains("trap"));
}

#[test]
fn xml_reads_as_people_save_it_or_says_where_it_is_wrong() {
    let plan = swap_whole::plan(2).unwrap();
    let xml = plan.to_msccl_xml().unwrap().text().to_owned();
    let resaved = format!(
        "\u{feff}<?xml version='1.0'?><!-- x -->{}",
        xml.replace('"', "'").replace('\n', "\r\n\t")
    );
    assert_eq!(Plan::from_msccl_xml(&resaved).unwrap().to_msccl_xml().unwrap().text(), xml);
    let cases = [
        (xml.replace(r#"cnt="3""#, r#"cnt="x""#), "at line 4 column 7"),
        (xml.replace("</algo>", ""), "cut short"),
        (xml.replace(r#"gpu id="1""#, r#"gpu id="0""#), "ids do not count up"),
        (xml.replace(r#"depid="-1" deps="-1""#, r#"depid="0" deps="0""#), "never signals"),
    ];
    for (text, cause) in cases {
        let error = Plan::from_msccl_xml(&text).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_peer_that_no_step_uses_is_not_exported() {
    let idle = r#""blocks":[{"send_to":1,"channel":1,"steps":[]},{"recv_from":1"#;
    let json = swap_whole::plan(2).unwrap().to_json().replace(r#""blocks":[{"recv_from":1"#, idle);
    let xml = Plan::from_json(&json).unwrap().to_msccl_xml().unwrap();
    assert!(xml.text().contains(r#"<tb id="0" send="-1" recv="-1" chan="1">"#));
}
