//! Files that the user names, and diagnostics that quote them.

use std::io::Read;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ringsmith::internal::{MAX_FILE_BYTES, Site, line_and_column};
use ringsmith::{Error, Finding, FindingKind};
use ringsmith_plot::size_label;

use crate::failure::Failure;

/// One cause usually makes many findings. `verify --json` has the rest.
const MAX_FINDINGS_QUOTED: usize = 8;
/// Of one wait cycle. Its message names every step.
const MAX_STEPS_QUOTED: usize = 256;
/// On each side of a place, since a whole plan may be one line.
const MAX_QUOTED_BYTES: [usize; 2] = [80, 160];

/// Enough to see that a file is not text.
const FIRST_BYTES: u64 = 4096;

pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl File {
    pub(crate) fn read(name: &str) -> Result<Self, Failure> {
        Self::read_up_to(name, MAX_FILE_BYTES)
    }

    pub(crate) fn read_up_to(name: &str, most_bytes: usize) -> Result<Self, Failure> {
        let unusable = |message: String| Failure::unusable(message).about(name);
        let too_large =
            || unusable(format!("such files are limited to {}", size_label(most_bytes)));
        let opened = std::fs::File::open(name).map_err(|error| unusable(error.to_string()))?;
        let size = opened.metadata().map_or(0, |metadata| metadata.len());
        if size > most_bytes as u64 {
            return Err(too_large());
        }
        let (mut bytes, mut rest) = (Vec::new(), opened.take(most_bytes as u64 + 1));
        let unreadable = |error: std::io::Error| unusable(error.to_string());
        rest.by_ref().take(FIRST_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
        // Otherwise it is refused below, and may be a device or a checkpoint of any size.
        if !bytes.contains(&0) || encoding_rs::Encoding::for_bom(&bytes).is_some() {
            bytes.reserve(size as usize);
            rest.read_to_end(&mut bytes).map_err(unreadable)?;
        }
        if bytes.len() > most_bytes {
            return Err(too_large());
        }
        // A byte-order mark stays, since loaders object to one.
        let text = String::from_utf8(bytes).unwrap_or_else(|other| {
            let marked = encoding_rs::Encoding::for_bom(other.as_bytes());
            let encoding = marked.map_or(encoding_rs::UTF_8, |(encoding, _)| encoding);
            encoding.decode_without_bom_handling(other.as_bytes()).0.into_owned()
        });
        let file = Self { name: name.to_owned(), text };
        match file.text.find('\0') {
            Some(offset) => {
                Err(Failure::unusable("this is a NUL, so the file is not text in UTF-8")
                    .about(&file.position(Site::File(offset as u32))))
            }
            None => Ok(file),
        }
    }

    /// Of a line and column as rustc counts them: from 1, in characters.
    pub(crate) fn site(&self, (line, column): (usize, usize)) -> Site {
        let body = self.text.strip_prefix('\u{feff}').unwrap_or(&self.text);
        let lines: usize = body.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let columns: usize = body[lines..].chars().take(column - 1).map(char::len_utf8).sum();
        Site::File((self.text.len() - body.len() + lines + columns) as u32)
    }

    /// For an error about the plan that was read from this file.
    pub(crate) fn failure(&self, error: Error) -> Failure {
        let findings = error.findings();
        let mut messages: Vec<_> = (findings.iter().take(MAX_FINDINGS_QUOTED))
            .map(|finding| self.finding(finding))
            .collect();
        if findings.is_empty() {
            messages.push(self.diagnostic(error.site(), &error.to_string()));
        } else if findings.len() > MAX_FINDINGS_QUOTED {
            messages.push(format!("{}: there are more findings than these", self.name));
        }
        if let Some(last) = messages.last_mut() {
            last.extend(error.related().iter().map(|(_, note)| format!("\nnote: {note}")));
        }
        Failure { messages, ..error.into() }
    }

    /// `FILE:LINE:COLUMN: message`, and that line.
    pub(crate) fn diagnostic(&self, site: Site, message: &str) -> String {
        // The library's message may end by saying where, for callers that do not.
        let (first, hints) = message.split_at(message.find('\n').unwrap_or(message.len()));
        let repeated = self.line_and_column(site).and_then(|(line, column)| {
            first.strip_suffix(&format!(" at line {line} column {column}"))
        });
        self.quote(&format!("{}{hints}", repeated.unwrap_or(first)), &[(site, String::new())])
    }

    fn finding(&self, finding: &Finding) -> String {
        let mut places = finding.places();
        let count = places.len();
        places.truncate(MAX_STEPS_QUOTED);
        if finding.kind() == FindingKind::Deadlock && count > 1 {
            for (nth, (_, label)) in (1..).zip(&mut places) {
                *label += if nth < count { " waits for the next" } else { " waits for the first" };
            }
        }
        self.quote(&format!("{}: {finding}", finding.kind()), &places)
    }

    fn line_and_column(&self, site: Site) -> Option<(usize, usize)> {
        let Site::File(offset) = site else { return None };
        Some(line_and_column(&self.text, offset as usize))
    }

    fn position(&self, site: Site) -> String {
        let Some((line, column)) = self.line_and_column(site) else { return self.name.clone() };
        format!("{}:{line}:{column}", self.name)
    }

    fn quote(&self, message: &str, places: &[(Site, String)]) -> String {
        let first = places.first().map_or(Site::Unknown, |(site, _)| *site);
        let mut lines = vec![format!("{}: {message}", self.position(first))];
        for (nth, (site, label)) in places.iter().enumerate() {
            let Site::File(offset) = *site else { continue };
            lines.extend((nth > 0).then(|| format!("  ::: {}", self.position(*site))));
            lines.push(self.snippet(self.text.floor_char_boundary(offset as usize), label));
        }
        lines.join("\n")
    }

    fn snippet(&self, offset: usize, label: &str) -> String {
        let (text, [before, after]) = (&self.text, MAX_QUOTED_BYTES);
        let start = text.ceil_char_boundary(offset.saturating_sub(before));
        let earlier = match text[start..offset].rsplit_once(['\r', '\n', '\u{feff}']) {
            Some((_, earlier)) => earlier.to_owned(),
            None => format!("{}{}", if start > 0 { "..." } else { "" }, &text[start..offset]),
        };
        let rest = &text[offset..text.floor_char_boundary(offset + after)];
        let rest = rest.split(['\r', '\n']).next().unwrap_or(rest);
        let first_word = rest.split([' ', ',', ':', '(', ')', ';']).next().unwrap_or(rest);
        let marked = AnnotationKind::Primary.span(earlier.len()..earlier.len() + first_word.len());
        let snippet = Snippet::source(format!("{earlier}{rest}"))
            .line_start(line_and_column(text, offset).0)
            .annotation(marked.label(label));
        let group = Group::with_level(Level::ERROR).element(snippet);
        Renderer::plain().term_width(2 * after).render(&[group]).trim_end().to_owned()
    }
}

/// A diagnostic without the lines that it quotes.
pub(crate) fn without_quotation(diagnostic: &str) -> String {
    let in_margin = |c: char| c == ' ' || c.is_ascii_digit();
    let is_said = |line: &&str| !line.trim_start_matches(in_margin).starts_with('|');
    Vec::from_iter(diagnostic.lines().filter(is_said)).join("\n")
}
