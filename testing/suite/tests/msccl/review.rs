//! What each loader is reported to refuse or misread.

use ringsmith::algorithms::allreduce_allpairs;
use ringsmith::{Import, Target};

use crate::checks::{DIALECTS, objections};
use crate::{sample, sample_with};

const ALL: &[Target] = &DIALECTS;
const RCCL: &[Target] = &[Target::Rccl];
const MSCCL: &[Target] = &[Target::Msccl];
const NOT_RCCL: &[Target] = &[Target::Azure, Target::Msccl];
const NOT_MSCCL: &[Target] = &[Target::Rccl, Target::Azure];

/// `targets` have this objection to a sound file, and the others have none.
fn assert_objection(text: &str, targets: &[Target], objection: &str) {
    Import::new(text).plan().unwrap_or_else(|error| panic!("{objection}: {error}"));
    for target in DIALECTS {
        let found = objections(text, target);
        let is_found = found.iter().any(|found| found.contains(objection));
        let is_right = if targets.contains(&target) { is_found } else { found.is_empty() };
        assert!(is_right, "{objection} for {target}: {found:?}");
    }
}

/// A `step` that does local work on a rank's first chunks.
fn step(number: usize, kind: &str, count: usize, awaited: i32) -> String {
    format!(
        r#"<step s="{number}" type="{kind}" srcbuf="i" srcoff="0" dstbuf="s" dstoff="0" cnt="{count}" depid="{awaited}" deps="1" hasdep="0"/>"#
    )
}

/// The sample, with more steps at the end of rank 0's second block, from number 2 on.
fn with_steps(steps: impl IntoIterator<Item = String>) -> String {
    sample_with("    </tb>\n  </gpu>", &format!("{}</tb></gpu>", String::from_iter(steps)))
}

#[test]
fn what_loaders_cope_with_is_not_reported() {
    let comment = sample_with("<gpu", "<!-- a=b --><copy from=\"0\"/>\r\n<gpu");
    for text in [sample(), comment, sample().replace("/>", " />").replace("\" cnt", "\"  cnt")] {
        assert_objection(&text, &[], "");
    }
}

#[test]
fn xml_that_their_parser_cannot_read() {
    let cases = [
        ("<algo", "\u{feff}<algo", "a byte-order mark"),
        ("<algo", "<?xml version=\"1.0\"?><algo", "a declaration"),
        ("  <gpu", "\t<gpu", "a tab"),
        (" cnt", "\tcnt", "a tab"),
        ("<gpu", "rank 0: <gpu", "text between tags"),
        ("<gpu", "<!--a=b--><gpu", "this comment"),
        (" cnt", "\n cnt", "a tag that spans lines"),
        ("\"LL\"", "'LL'", "single quotes"),
        ("cnt=", "cnt = ", "spaces around `=`"),
        ("</tb>", "</tb >", "a space in a closing tag"),
        ("/>", "><x/></step>", "inside a `step`"),
        (" cnt", "        cnt", "drops `hasdep`"),
        ("\"LL\"", "\"ll\"", "does not know proto=\"ll\""),
        ("dstbuf=\"i\"", "dstbuf=\"none\"", "does not know dstbuf"),
        (" dstoff=\"0\"", "", "needs the attribute `dstoff`"),
        ("4096", "04096", "octal"),
        ("sample", &"x".repeat(256), "overruns a buffer"),
    ];
    for (old, new, objection) in cases {
        assert_objection(&sample_with(old, new), ALL, objection);
    }
}

#[test]
fn headers_that_differ_between_loaders() {
    let cases = [
        (" minBytes=\"0\"", "", NOT_MSCCL, "`minBytes`"),
        (" name=\"sample\"", "", MSCCL, "`name`"),
        ("outofplace=\"1\"", "outofplace=\"0\"", NOT_MSCCL, "neither placement"),
        ("allreduce", "custom", NOT_MSCCL, "does not run custom"),
        ("allreduce", "all_reduce", ALL, "spells this collective `allreduce`"),
        ("nchannels=\"1\"", "nchannels=\"0\"", ALL, "below `nchannels`"),
        ("nchannels=\"1\"", "nchannels=\"33\"", NOT_RCCL, "limit is 32"),
        ("i_chunks=\"3\"", "i_chunks=\"0\"", ALL, "past the size that `gpu` declares"),
        ("i_chunks=\"3\"", "i_chunks=\"4\"", MSCCL, "agree with `nchunksperloop`"),
    ];
    for (old, new, targets, objection) in cases {
        assert_objection(&sample_with(old, new), targets, objection);
    }
    let unlimited = sample_with("4096", "0");
    assert!(objections(&unlimited, Target::Msccl)[0].contains("matches no size"));
}

#[test]
fn steps_that_they_refuse_or_change() {
    let copies = with_steps((2..65).map(|number| step(number, "cpy", 1, -1)));
    assert_objection(&copies, NOT_MSCCL, "65 steps in a block");
    let nop_first = with_steps([step(2, "nop", 0, 0), step(3, "cpy", 1, -1)]);
    assert_objection(&nop_first, ALL, "a dependence of its own");
    let unequal = with_steps([step(2, "re", 2, -1), step(3, "re", 1, -1)]);
    assert_objection(&unequal, ALL, "joins this `re`");
    // The loader's own cap ends a group at the block's 16th `re`, and never again.
    let reduces = |count: usize| with_steps((2..2 + count).map(|number| step(number, "re", 1, -1)));
    assert_objection(&reduces(31), &[], "");
    assert_objection(&reduces(32), NOT_RCCL, "the 16 that it can add under LL");
    // The first of a block's `re`s is the sample's own.
    let simple = |count| reduces(count).replacen("LL", "Simple", 1);
    assert_objection(&simple(30), &[], "");
    assert_objection(&simple(31), NOT_RCCL, "the 15 that it can add under Simple");

    let gap = sample()
        .replace(r#"s="1" type="r""#, r#"s="2" type="r""#)
        .replace(r#"deps="1""#, r#"deps="2""#);
    assert_objection(&gap, ALL, "another number than its `s`");
    let fused = sample_with(r#"type="r" srcbuf="s""#, r#"type="rrc" srcbuf="i""#)
        .replace("allreduce", "custom");
    assert!(
        RCCL.iter()
            .all(|&rccl| objections(&fused, rccl).iter().any(|found| found.contains("no kernel")))
    );
}

#[test]
fn a_hang_counts_only_at_a_size_that_the_file_claims() {
    let up_to = |bytes: usize| sample_with("LL", "Simple").replace("4096", &bytes.to_string());
    assert_objection(&up_to(3 << 20), &[], "");
    // MSCCL's upper bound is exclusive.
    assert_objection(&up_to((3 << 20) + 1), NOT_MSCCL, "above 3145728 bytes");
    assert_objection(&up_to(1 << 30), ALL, "above 3145728 bytes");
}

#[test]
fn a_wait_hangs_past_the_tiles_that_a_flag_can_count() {
    let up_to = |bytes: u64| sample_with("4096", &bytes.to_string());
    assert_objection(&up_to(3 << 30), &[], "");
    assert_objection(&up_to((3 << 30) + 1), RCCL, "above 3221225472 bytes");
    assert_objection(&up_to(7 << 30), ALL, "hangs on messages above");
}

#[test]
fn no_block_may_follow_the_one_that_fills_a_channel() -> anyhow::Result<()> {
    let full = allreduce_allpairs::compile(33)?.export(Target::Msccl).text()?;
    let with_block_on = |channel: usize| {
        let idle = format!(r#"<tb id="32" send="-1" recv="-1" chan="{channel}"/></gpu>"#);
        objections(&full.replacen("</gpu>", &idle, 1), Target::Msccl)
    };
    assert_eq!(with_block_on(1), [""; 0]);
    assert!(with_block_on(0)[0].contains("follows the 32nd sender"));
    Ok(())
}
