//! Where each step was written, for those that a plan file or a run-time call accounts for.

use std::collections::{BTreeMap, BTreeSet};

use ringsmith::internal::{Site, line_and_column};

/// Line and column, by offset into the plan file.
pub(super) struct Sources(BTreeMap<u32, (usize, usize)>);

impl Sources {
    /// Counts from each step on to the next, so that `text` is read only once.
    pub(super) fn new(sites: impl Iterator<Item = Site>, text: &str) -> Self {
        let offsets = sites.filter_map(|site| match site {
            Site::File(offset) => Some(offset),
            _ => None,
        });
        let (mut start, mut line, mut column) = (0, 1, 1);
        let locate = |offset: u32| {
            let end = text.floor_char_boundary(offset as usize);
            (line, column) = match line_and_column(&text[start..end], end - start) {
                (1, further) => (line, column + further - 1),
                (further, column) => (line + further - 1, column),
            };
            start = end;
            (offset, (line, column))
        };
        Self(BTreeSet::from_iter(offsets).into_iter().map(locate).collect())
    }

    pub(super) fn of(&self, site: Site) -> Option<String> {
        match site {
            Site::Caller(location) => Some(location.to_string()),
            Site::File(offset) => {
                self.0.get(&offset).map(|(line, column)| format!("line {line}, column {column}"))
            }
            _ => None,
        }
    }
}
