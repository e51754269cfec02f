//! Files as people write them, and as they should not.

use anyhow::Result;
use ringsmith::prelude::*;
use ringsmith::{ErrorKind, FindingKind, Import, Target};

use crate::xml::Element;
use crate::{rooted, sample, sample_with};

#[test]
fn a_file_means_the_same_however_it_is_saved() -> Result<()> {
    let expected = Plan::from_msccl_xml(&sample())?.to_json();
    let mut backwards = Element::parse(&sample());
    backwards.children.reverse();
    for gpu in &mut backwards.children {
        gpu.children.reverse();
        gpu.attributes.reverse();
    }
    let saved = [
        format!(
            "\u{feff}<?xml version='1.0' encoding='UTF-8'?>\n<!DOCTYPE algo><!-- a & b -->{}",
            sample()
        ),
        sample().replace('"', "'").replace('\n', "\r\n").replace("  ", "\t"),
        sample().replace("=\"", " = \" ").replace(" cnt", "\n cnt"),
        sample().replace("/>", "><note>R & D</note></step>"),
        sample().replace("</gpu>", r#"<copy i_off="0"/><old><tb id="0"/></old></gpu>"#),
        sample().replace("<tb ", r#"<tb colour="red" "#).replace(r#"cnt="3""#, r#"cnt="0x3""#),
        sample().replace(r#" i_chunks="3" o_chunks="3""#, "").replace(r#" nchannels="1""#, ""),
        sample().replace(r#"s="1" type"#, r#"s="7" type"#).replace(r#"deps="1""#, r#"deps="7""#),
        sample().replace(r#"deps="1""#, r#"deps="0""#),
        sample().replace("sample", "s&#97;mple"),
        backwards.to_string(),
    ];
    for text in saved {
        assert_eq!(Import::new(&text).plan()?.to_json(), expected, "{text}");
    }
    Ok(())
}

#[test]
fn optional_attributes_may_be_left_out() -> Result<()> {
    let text = sample_with(r#" outofplace="1" minBytes="0" maxBytes="4096""#, "");
    let plan = Plan::from_msccl_xml(&text.replace(r#" name="sample""#, ""))?;
    assert_eq!(
        (plan.name(), plan.in_place(), plan.byte_range()),
        ("imported", false, 0..=u64::MAX)
    );
    Ok(())
}

#[test]
fn the_root_is_found_from_the_steps() -> Result<()> {
    use Collective::{Broadcast, Gather, Reduce, Scatter};
    for collective in [Broadcast, Reduce, Gather, Scatter] {
        for (root, in_place) in [(0, false), (11, false), (10, true)] {
            let plan = rooted(collective, 12, root, in_place)?;
            let text = plan.export(Target::Rccl).fixed_root().text()?;
            let unmarked = text.replace(&format!(r#" root="{root}""#), "");
            assert_ne!(unmarked, text);
            assert_eq!(Plan::from_msccl_xml(&unmarked)?.to_string(), plan.to_string());
            assert_eq!(Import::new(&unmarked).root(root).plan()?.root(), Some(root));
            let refusal = |root| Import::new(&text).root(root).plan().unwrap_err().kind();
            assert_eq!([refusal(1), refusal(12)], [ErrorKind::Faulty, ErrorKind::InvalidArgument]);
        }
    }
    Ok(())
}

#[test]
fn a_gather_may_count_its_whole_output() -> Result<()> {
    let text = rooted(Collective::Gather, 3, 0, false)?.export(Target::Rccl).fixed_root().text()?;
    let text = text.replace(r#"nchunksperloop="2""#, r#"nchunksperloop="6""#);
    assert_eq!(Plan::from_msccl_xml(&text)?.output_shares(), 3);
    assert!(crate::checks::objections(&text, Target::Rccl)[0].contains("agree with"));
    Ok(())
}

#[test]
fn a_file_for_both_placements_must_be_sound_in_both() {
    // In place, the copy overwrites what the other block sends, and does not wait for it.
    let error =
        Plan::from_msccl_xml(&sample_with(r#" inplace="0""#, r#" inplace="1""#)).unwrap_err();
    assert_eq!(error.findings()[0].kind(), FindingKind::Race);
    assert!(error.to_string().contains("it is sound out of place"), "{error}");
}

#[test]
fn a_fault_that_only_xml_can_have_is_a_finding() {
    use FindingKind::{Bounds, Deadlock, Structure};
    let cases = [
        (r#"hasdep="1""#, r#"hasdep="0""#, Deadlock, "never signals", "line 7 column 7"),
        (
            r#"deps="1""#,
            r#"deps="2""#,
            Structure,
            "step 2, which does not exist",
            "line 7 column 7",
        ),
        (r#"depid="0""#, r#"depid="2""#, Structure, "block 2 step 1", "line 7 column 7"),
        (r#"srcoff="0""#, r#"srcoff="-1""#, Bounds, "input chunk -1", "line 4 column 7"),
        (r#"gpu id="1""#, r#"gpu id="0""#, Structure, "do not count up", "line 10 column 3"),
        (r#"tb id="1""#, r#"tb id="2""#, Structure, "do not count up", "line 6 column 10"),
        (r#"s="1" type"#, r#"s="0" type"#, Structure, "is not above", "line 5 column 7"),
        (r#"ngpus="2""#, r#"ngpus="3""#, Structure, "there are 2 `gpu`", "line 1 column 1"),
    ];
    for (old, new, kind, cause, position) in cases {
        let error = Plan::from_msccl_xml(&sample_with(old, new)).unwrap_err();
        assert_eq!(
            (error.kind(), error.findings()[0].kind()),
            (ErrorKind::Faulty, kind),
            "{error}"
        );
        assert!([cause, position].iter().all(|part| error.to_string().contains(part)), "{error}");
    }
}

#[test]
fn an_unreadable_or_absurd_file_gets_its_cause_and_position() {
    let laughs = r#"<!DOCTYPE algo [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;&a;">]>"#;
    let cases = [
        (String::new(), "is empty at line 1 column 1"),
        ("<html/>".to_owned(), "is not `algo` at line 1 column 1"),
        (sample()[..300].to_owned(), "at line 4 column 7"),
        (sample_with("</algo>", ""), "cut short at line 17 column 9"),
        (sample_with("</gpu>", "</tb>"), "at line 9 column 3"),
        (sample().repeat(2), "one `algo` at line 19 column 1"),
        (sample_with("</gpu>", "<step/></gpu>"), "inside a `tb` at line 9 column 3"),
        (sample_with(r#" cnt="3""#, ""), "`cnt` is missing at line 4 column 7"),
        (
            sample_with(r#"cnt="3""#, r#"cnt="3" cnt="2""#),
            "`cnt` is given twice at line 4 column 7",
        ),
        (sample_with(r#"cnt="3""#, "cnt=3"), "at line 4 column 7"),
        (sample_with(r#"type="s""#, r#"type="ra""#), r#"`type` cannot be "ra""#),
        (sample_with("allreduce", "alltoallv"), r#"`coll` cannot be "alltoallv""#),
        (sample_with("allreduce", "allgather"), "not a multiple of `ngpus` at line 1 column 1"),
        (sample_with(r#"loop="3""#, r#"loop="1000000000""#), "1 to 1048576) at line 1 column 1"),
        (sample_with(r#"s_chunks="3""#, r#"s_chunks="1000000000""#), "1048576) at line 2 column 3"),
        (sample_with(r#"ngpus="2""#, r#"ngpus="4097""#), "1 to 4096) at line 1 column 1"),
        (sample_with(r#"chan="0""#, r#"chan="65536""#), "0 to 65535) at line 3 column 5"),
        (sample_with("LL", &"L".repeat(1 << 20)), r#"LLL"… (use Simple"#),
        (sample_with("<gpu", &"<a>".repeat(1 << 20)), "more than 32 deep at line 2 column 96"),
        (format!("{laughs}{}", sample_with("sample", "&b;")), "not expanded at line 1 column 11"),
    ];
    for (text, cause) in cases {
        let error = Plan::from_msccl_xml(&text).unwrap_err();
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Format && message.contains(cause), "{cause}: {error:?}");
        assert!(message.contains(" at line ") && message.len() < 400, "{message}");
    }
}

#[test]
fn neighbouring_reduces_are_one_step_but_keep_their_lines() -> Result<()> {
    let plan = ringsmith::algorithms::allreduce_allpairs::compile(4)?;
    let text = plan.export(Target::Azure).text()?;
    let reduces = |plan: &Plan| plan.to_json().matches(r#""op":"reduce""#).count();
    assert_eq!(reduces(&Plan::from_msccl_xml(&text)?), reduces(&plan));

    let lines = Vec::from_iter(text.lines());
    let last = lines.iter().rposition(|line| line.contains(r#"type="re""#)).unwrap();
    let stray = lines[last].replace(r#"srcoff=""#, r#"srcoff="9"#);
    let text = [&lines[..last], &[&*stray], &lines[last + 1..]].concat().join("\n");
    let error = Plan::from_msccl_xml(&text).unwrap_err().to_string();
    assert!(error.ends_with(&format!("line {} column 7", last + 1)), "{error}");
    Ok(())
}

#[test]
fn huge_buffers_that_the_steps_do_not_fill_are_not_followed_chunk_by_chunk() -> Result<()> {
    let idle = |coll: &str, chunks: usize| {
        let gpus = (0..32).map(|id| format!(r#"<gpu id="{id}" s_chunks="500000"/>"#));
        let algo = format!(r#"proto="LL" nchunksperloop="{chunks}" ngpus="32" coll="{coll}""#);
        Plan::from_msccl_xml(&format!(
            r#"<algo {algo} inplace="1">{}</algo>"#,
            String::from_iter(gpus)
        ))
    };
    for (coll, shares) in [("allreduce", 32), ("broadcast", 31), ("allgather", 31), ("reduce", 1)] {
        let error = idle(coll, 1 << 19).unwrap_err();
        assert_eq!(error.findings()[0].kind(), FindingKind::Result);
        assert!(error.message().ends_with(&format!("need {}", shares << 19)), "{error}");
    }
    assert!(!idle("custom", 1)?.to_json().contains("500000"));
    Ok(())
}

#[test]
fn the_most_ranks_are_read() -> Result<()> {
    let plan = rooted(Collective::Broadcast, 4096, 77, true)?;
    let text = plan.export(Target::Azure).fixed_root().ignore_limits().text()?;
    let imported = Plan::from_msccl_xml(&text.replace(r#" root="77""#, ""))?;
    assert_eq!((imported.ranks(), imported.root()), (4096, Some(77)));
    Ok(())
}
