//! The text of a plan or topology file, and places in it.

use crate::site::Site;
use crate::{Error, ErrorKind};

/// The largest plan file.
pub const MAX_FILE_BYTES: usize = 1 << 30;
const MAX_QUOTED_CHARS: usize = 40;
const MAX_EXCERPT_CHARS: usize = 300;

/// A file's text, which gives errors their places.
#[derive(Clone, Copy)]
pub struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    /// Fails if the text is too long.
    pub fn new(text: &'a str) -> Result<Self, Error> {
        if text.len() > MAX_FILE_BYTES {
            return Err(Self(text).malformed(MAX_FILE_BYTES, "the file passes the limit of 1 GiB"));
        }
        Ok(Self(text))
    }

    /// Without a byte-order mark.
    pub fn body(self) -> &'a str {
        self.0.trim_start_matches('\u{feff}')
    }

    pub(crate) fn body_start(self) -> usize {
        self.offset_of(self.body())
    }

    /// Just after the last character that can be seen.
    pub fn end(self) -> usize {
        self.0.trim_end().len()
    }

    /// `part` must be borrowed from this text.
    pub fn offset_of(self, part: &str) -> usize {
        part.as_ptr().addr() - self.0.as_ptr().addr()
    }

    pub(crate) fn site(offset: usize) -> Site {
        Site::File(offset as u32)
    }

    /// The error for a mistake at `offset`.
    pub fn malformed(self, offset: usize, reason: impl std::fmt::Display) -> Error {
        let (line, column) = line_and_column(self.0, offset);
        let message = format!("{reason} at line {line} column {column}");
        Error::new(ErrorKind::Format, message).at(Self::site(offset))
    }

    /// Places at `offset` the passing of a limit, which is found without a position.
    pub fn place_limit(self, offset: usize, error: Error) -> Error {
        match error.kind() {
            ErrorKind::InvalidArgument => self.malformed(offset, error.message()),
            _ => error,
        }
    }
}

/// Both count from 1, and columns count characters.
pub fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rfind('\n').map_or(before, |end| &before[end + 1..]);
    let column = line.trim_start_matches('\u{feff}').chars().count();
    (before.bytes().filter(|&byte| byte == b'\n').count() + 1, column + 1)
}

/// A value from a file, made fit for a message.
pub fn quoted(value: &str) -> String {
    match value.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &value[..end]),
        None => format!("{value:?}"),
    }
}

/// A parser's message, which may quote any amount of anything.
pub(crate) fn excerpt(message: impl std::fmt::Display) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    message.to_string().chars().take(MAX_EXCERPT_CHARS).map(printable).collect()
}

/// The words of a line of settings, up to any `#`.
///
/// A spreadsheet quotes cells and pads rows. Where it parts them with semicolons or tabs, a comma
/// is a decimal mark, and must not cut a number in two.
pub fn words(line: &str) -> Vec<&str> {
    let line = line.split('#').next().unwrap_or(line);
    let comma_parts = !line.contains([';', '\t']);
    let parts = |c: char| c.is_whitespace() || c == ';' || c == '"' || (c == ',' && comma_parts);
    line.split(parts).filter(|word| !word.is_empty()).collect()
}
