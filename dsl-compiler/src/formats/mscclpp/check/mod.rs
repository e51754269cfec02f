//! Reads MSCCL++ JSON and verifies it, sharing nothing with the exporter.
//!
//! `load` turns operations into what the executor's threads do. `run` goes through one call, and
//! builds the `graph` of the order that holds in every schedule, against which `memory` checks each
//! access. `calls` extends that to calls in a row, `pipelines` to any number of passes, and
//! `results` compares the outputs. All of it is on symbolic pieces of chunks, from `cuts`, and so
//! holds at every size.
//!
//! What the argument does not cover becomes a *doubt*, and a plan with one is not proved.

mod calls;
mod counters;
mod cuts;
mod deadlock;
mod decode;
mod document;
mod graph;
mod limits;
mod load;
mod memory;
mod pipelines;
mod program;
mod prove;
mod report;
mod results;
mod run;
mod scratch;
mod settings;
mod tables;

pub use report::{Block, Fault, Move, Operation, Place, Position, Remark, Report, Space};
pub(in crate::formats) use results::Expected;

use crate::Error;
use crate::text::Text;

/// Whether a file is meant as an MSCCL++ plan, rather than as one of the other formats.
pub fn is_plan(text: &str) -> bool {
    let has_key = |key: &str| {
        text.match_indices(key).any(|(at, _)| text[at + key.len()..].trim_start().starts_with(':'))
    };
    text.bytes().find(|byte| b"<{".contains(byte)) == Some(b'{') && has_key("\"gpus\"")
}

/// Judges a plan. Without a `root`, a rooted collective may have any.
///
/// # Errors
///
/// [`Format`](crate::ErrorKind::Format) if the text is not a plan, and
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it is too large or cannot have that root.
pub fn verify(text: &str, root: Option<usize>) -> Result<Report, Error> {
    let root = root.map(|root| u32::try_from(root).unwrap_or(u32::MAX));
    verify_as(text, Expected { root, custom: None })
}

pub(in crate::formats) fn verify_as(text: &str, expected: Expected<'_>) -> Result<Report, Error> {
    limits::check_text(text)?;
    let text = Text::new(text)?;
    let document = document::parse(text)?;
    let mut report = Report {
        name: document.name.clone(),
        collective: document.collective.clone(),
        protocol: document.protocol.clone(),
        in_place: document.inplace,
        ..Report::default()
    };
    let (mut program, windows) = load::load(&document, text, &mut report)?;
    let (collective, ranks) = (program.layout.collective, program.layout.ranks());
    match expected.root {
        Some(_) if !collective.is_rooted() => Err(Error::invalid("the collective has no root")),
        Some(root) if root >= ranks => Err(Error::invalid(format!("there is no rank {root}"))),
        _ => Ok(()),
    }?;
    if program.is_whole {
        counters::check_balance(&program, &mut report);
        counters::check_barriers(&program, &mut report);
    }
    counters::mark_contention(&mut program, &mut report);
    if prove::prove(&program, windows, expected, &mut report)? {
        scratch::check(&document, &program, windows, &mut report);
        settings::warn_of_large_sizes(&document, &program.layout, &mut report);
    }
    Ok(report)
}
