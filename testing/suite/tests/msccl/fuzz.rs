//! Damaged files never panic an importer. `RINGSMITH_FUZZ_ROUNDS` makes the runs longer.

use anyhow::Result;
use fastrand::Rng;
use ringsmith::prelude::*;
use ringsmith::{DataType, ErrorKind, Import, Operator, Target};
use ringsmith_suite::{plans, random};

use crate::checks::DIALECTS;
use crate::rooted;

const WORDS: &[&str] = &[
    "-1",
    "0",
    "1",
    "2",
    "3",
    "7",
    "72",
    "010",
    "0x1",
    "4097",
    "65535",
    "2147483647",
    "-2147483648",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "1e9",
    "null",
    "true",
    "custom",
    "gather",
    "scatter",
    "reduce",
    "broadcast",
    "alltoall",
    "nop",
    "re",
    "rrs",
    "s",
    "o",
    "scratch",
    "gpu",
    "tb",
    "é",
    "",
];
const MARKUP: &[&str] = &[
    "<",
    ">",
    "/>",
    "</",
    "\"",
    "'",
    "=",
    "&",
    "&#0;",
    "<!--",
    "-->",
    "<![CDATA[",
    "<?",
    "<!DOCTYPE",
    "<!DOCTYPE a [",
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    "\\",
    "\\u0073",
    "\0",
    "\u{feff}",
    "\r",
    "\t",
    "\u{2003}",
];

fn damage(text: &mut String, rng: &mut Rng) {
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.floor_char_boundary(start + rng.usize(..300));
    match rng.u8(..12) {
        0 => text.truncate(start),
        1 => text.replace_range(start..end, ""),
        2 => text.insert_str(end, &text.clone()[start..end]),
        3 | 4 => text.insert_str(start, rng.choice(MARKUP).unwrap()),
        // A whole value, so that the file gets past the parser. The header has the most say.
        kind => {
            let start = if kind < 8 { text.floor_char_boundary(rng.usize(..200)) } else { start };
            let Some(at) = text[start..].find(['=', ':']) else { return };
            let is_part = |c: char| c.is_alphanumeric() || c == '-';
            let Some(word) = text[start + at..].find(is_part).map(|skip| start + at + skip) else {
                return;
            };
            let length = text[word..].find(|c| !is_part(c)).unwrap_or(0);
            text.replace_range(word..word + length, rng.choice(WORDS).unwrap());
        }
    }
}

/// Returns the kind of error, if there is one.
fn exercise(text: &str, target: Target) -> Option<ErrorKind> {
    let verdict = Import::new(text).plan();
    Import::new(text).review(target, verdict.as_ref().ok());
    match verdict {
        Ok(plan) => {
            Plan::from_json(&plan.to_json()).unwrap();
            if let Err(error) = plan.export(target).fixed_root().text() {
                assert!(!error.to_string().contains("does not verify"), "{error}");
            }
            let _ = plan.to_ptx(DataType::F32, Operator::Sum);
            None
        }
        Err(error) => {
            let is_placed =
                error.kind() == ErrorKind::Format && error.to_string().contains(" at line ");
            assert!(is_placed || !error.findings().is_empty(), "{error:?}");
            Some(error.kind())
        }
    }
}

fn fuzz(write: impl Fn(&Plan) -> Result<String, ringsmith::Error>) -> Result<()> {
    let custom = Plan::builder("pass", Collective::Custom, 2).shares(1, 2).compile(|p| {
        p.require(p.output(1, 1), [p.input(0, 0)]);
        p.input(0, 0).copy_to(p.output(1, 1));
    })?;
    let plans = [
        ringsmith::algorithms::allreduce_allpairs::compile(3)?,
        plans::ordered_through_peer(Protocol::LL)?,
        random::plan(5, Protocol::Simple)?,
        rooted(Collective::Scatter, 3, 1, true)?,
        custom,
    ];
    let files = plans.iter().map(write).collect::<Result<Vec<_>, _>>()?;
    let rounds =
        std::env::var("RINGSMITH_FUZZ_ROUNDS").map_or(Ok(2000), |rounds| rounds.parse())?;
    let mut outcomes = Vec::new();
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let mut text = rng.choice(&files).unwrap().clone();
        (0..rng.usize(1..4)).for_each(|_| damage(&mut text, &mut rng));
        let target = rng.choice(DIALECTS).unwrap();
        let outcome = std::panic::catch_unwind(|| exercise(&text, target));
        outcomes.push(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")));
    }
    let tally = [None, Some(ErrorKind::Faulty), Some(ErrorKind::Format)]
        .map(|kind| outcomes.iter().filter(|&&outcome| outcome == kind).count());
    println!("sound, faulty, unreadable: {tally:?}");
    assert!(tally.iter().all(|&count| count > 10), "{tally:?}");
    Ok(())
}

#[test]
fn xml() -> Result<()> {
    fuzz(|plan| plan.export(Target::Azure).fixed_root().ignore_limits().text())
}

#[test]
fn json() -> Result<()> {
    fuzz(|plan| Ok(plan.to_json()))
}
