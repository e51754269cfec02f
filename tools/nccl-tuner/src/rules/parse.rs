//! From a file's bytes to rules. Whatever is not understood is a fault, never a default.

use std::num::NonZeroU8;
use std::ops::RangeInclusive;

use super::{Choice, Rule};
use crate::names::{Named, Pair};

/// Each column's name, then what else a header may call it.
const COLUMNS: [&[&str]; 10] = [
    &["colltype", "collective", "collectivetype"],
    &["minbytes"],
    &["maxbytes"],
    &["algorithm"],
    &["protocol"],
    &["channels", "nchannels"],
    &["nNodes", "nodes"],
    &["nRanks", "ranks"],
    &["numPipeOps", "pipeops"],
    &["regBuff"],
];
const REQUIRED_COLUMNS: usize = 8;
/// NCCL's most. It keeps the number in a signed byte.
/// RCCL has so many, and NCCL half.
const MAX_CHANNELS: u64 = 128;
const MAX_COUNT: u64 = i32::MAX as u64;
const MAX_LINE_BYTES: usize = 4096;
const MAX_FAULTS: usize = 10;
const MAX_QUOTED_CHARS: usize = 40;

/// The rules, or the first bad lines with their causes.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Rule>, Vec<(usize, String)>> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    // A line at a time, so that a quotation mark in a comment cannot swallow the rules below it.
    let mut rows = (1..).zip(text.split(['\n', '\r']).map(without_comment)).peekable();
    while rows.next_if(|(_, row)| is_blank(row) || row.starts_with("sep=")).is_some() {}
    let Some(&(first_line, first_row)) = rows.peek() else { return Ok(Vec::new()) };
    let delimiter = first_row.bytes().find(|byte| b",;".contains(byte)).unwrap_or(b'\t');
    let mut reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();

    let (mut rules, mut faults) = (Vec::new(), Vec::new());
    for (line, row) in rows.filter(|(_, row)| !is_blank(row)) {
        let read = fields(&mut reader, row).and_then(|fields| match fields.first() {
            Some(first) if line == first_line && names(COLUMNS[0], first) => check_header(&fields),
            _ => rule(line, &fields).map(|rule| rules.push(rule)),
        });
        faults.extend(read.err().map(|cause| (line, cause)));
        if faults.len() == MAX_FAULTS {
            break;
        }
    }
    if faults.is_empty() { Ok(rules) } else { Err(faults) }
}

/// Only a `#` that starts the row or follows a space counts: a spreadsheet's `#N/A` is no comment.
fn without_comment(row: &str) -> &str {
    if row.trim_start().trim_start_matches('"').starts_with('#') {
        return "";
    }
    row.split_once(" #").map_or(row, |(before, _)| before)
}

fn is_blank(row: &str) -> bool {
    row.chars().all(|c| c.is_whitespace() || ",;\"".contains(c))
}

/// Trimmed, and without the empty ones with which a spreadsheet pads a row.
fn fields(reader: &mut csv_core::Reader, row: &str) -> Result<Vec<String>, String> {
    if row.len() > MAX_LINE_BYTES {
        return Err(format!("rows are limited to {MAX_LINE_BYTES} bytes"));
    }
    reader.reset();
    let (mut rest, mut field, mut filled) = (row.as_bytes(), vec![0; row.len() + 1], 0);
    let mut fields = Vec::with_capacity(COLUMNS.len());
    loop {
        let (result, read, written) = reader.read_field(rest, &mut field[filled..]);
        (rest, filled) = (&rest[read..], filled + written);
        match result {
            csv_core::ReadFieldResult::InputEmpty => {}
            csv_core::ReadFieldResult::Field { .. } => {
                fields.push(String::from_utf8_lossy(&field[..filled]).trim().to_owned());
                filled = 0;
            }
            _ => break,
        }
    }
    while fields.pop_if(|field| field.is_empty()).is_some() {}
    Ok(fields)
}

fn names(column: &[&str], heading: &str) -> bool {
    let heading = heading.replace(['_', '-', ' '], "");
    column.iter().any(|name| name.eq_ignore_ascii_case(&heading))
}

/// Columns go by position, so a header in another order would be misread.
fn check_header(headings: &[String]) -> Result<(), String> {
    check_count(headings)?;
    match COLUMNS.iter().zip(headings).position(|(column, heading)| !names(column, heading)) {
        None => Ok(()),
        Some(at) => {
            let (found, expected) = (quoted(&headings[at]), COLUMNS[at][0]);
            Err(format!("column {} is headed {found}, but must be {expected}", at + 1))
        }
    }
}

fn check_count(fields: &[String]) -> Result<(), String> {
    if (REQUIRED_COLUMNS..=COLUMNS.len()).contains(&fields.len()) {
        return Ok(());
    }
    let columns = COLUMNS.map(|column| column[0]).join(",");
    Err(format!(
        "a rule has 8 to 10 fields ({columns}), but this has {}; a comment starts with #",
        fields.len()
    ))
}

fn rule(line: usize, fields: &[String]) -> Result<Rule, String> {
    check_count(fields)?;
    let [collective, min, max, algorithm, protocol, channels, nodes, ranks, pipe_ops, registered] =
        std::array::from_fn(|at| Field {
            column: COLUMNS[at][0],
            text: fields.get(at).map_or("-1", String::as_str),
        });
    let rule = Rule {
        line,
        collective: collective.word()?,
        min_bytes: min.number(0..=u64::MAX, "")?,
        max_bytes: max.number_or_any(0..=u64::MAX)?.unwrap_or(u64::MAX),
        choice: Choice {
            pair: Pair(algorithm.word()?, protocol.word()?),
            channels: (channels.number_or_any(0..=MAX_CHANNELS)?)
                .and_then(|channels| NonZeroU8::new(channels as u8)),
        },
        nodes: nodes.number_or_any(1..=MAX_COUNT)?,
        ranks: ranks.number_or_any(1..=MAX_COUNT)?,
        pipe_ops: pipe_ops.number_or_any(1..=MAX_COUNT)?,
        registered: registered.number_or_any(0..=1)?.map(|flag| flag == 1),
    };
    if rule.min_bytes > rule.max_bytes {
        return Err(format!("minbytes {} is above maxbytes {}", rule.min_bytes, rule.max_bytes));
    }
    Ok(rule)
}

struct Field<'a> {
    column: &'static str,
    text: &'a str,
}

impl Field<'_> {
    fn word<T: Named>(&self) -> Result<T, String> {
        let known = T::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(self.text));
        known.copied().ok_or_else(|| {
            let words = Vec::from_iter(T::ALL.iter().map(|value| value.name())).join(", ");
            format!("unknown {} {}: use one of {words}", self.column, quoted(self.text))
        })
    }

    /// A column of floats is saved as `8.0` or `8.00`, whereas `8.000` may mean eight thousand.
    fn digits(&self) -> &str {
        [".0", ".00"].iter().find_map(|zeros| self.text.strip_suffix(zeros)).unwrap_or(self.text)
    }

    fn number(&self, range: RangeInclusive<u64>, or_else: &str) -> Result<u64, String> {
        self.digits().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let expected = match range.into_inner() {
                (_, u64::MAX) => "a number of bytes in plain digits".to_owned(),
                (least, most) => format!("a whole number from {least} to {most}"),
            };
            format!("{} is {}, but must be {expected}{or_else}", self.column, quoted(self.text))
        })
    }

    fn number_or_any(&self, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
        (self.digits() != "-1").then(|| self.number(range, ", or -1")).transpose()
    }
}

/// Short, and with control characters escaped, to fit a line of a log.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
