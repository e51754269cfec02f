//! The bytes of an allocation, and which of them have been written.

use std::ops::Range;

use super::mapping::Mapping;
use super::{CELL, cell_bytes, pieces};

const PAGE: u64 = 4096;
/// What stands for bytes that were never written, where that is not tracked.
pub(super) const FILLER: u8 = 0xcd;
const CELLS_PER_PAGE: usize = (PAGE / CELL) as usize;

pub(crate) enum Contents {
    Paged(Vec<Page>),
    Pinned(Mapping),
    /// Other processes map these too.
    Interprocess(Mapping),
}

/// Only a page with mixed contents takes space, so a huge allocation is cheap even when filled.
pub(crate) enum Page {
    Uninitialised,
    Filled(u8),
    Mixed(Box<Cells>),
}

pub(crate) struct Cells {
    bytes: [[u8; CELL as usize]; CELLS_PER_PAGE],
    written: [u16; CELLS_PER_PAGE],
}

impl Page {
    #[inline]
    fn cells(&mut self) -> &mut Cells {
        loop {
            let (byte, written) = match self {
                Self::Mixed(cells) => return cells,
                Self::Filled(byte) => (*byte, u16::MAX),
                Self::Uninitialised => (0, 0),
            };
            *self = Self::Mixed(Box::new(Cells { bytes: [[byte; _]; _], written: [written; _] }));
        }
    }
}

#[inline]
fn page_index(offset: u64) -> usize {
    (offset / PAGE) as usize
}

#[inline]
fn cell_index(offset: u64) -> usize {
    (offset % PAGE / CELL) as usize
}

#[inline]
fn value_mask(size: u64) -> u128 {
    u128::MAX >> (8 * (CELL - size))
}

impl Contents {
    pub(crate) fn uninitialised(size: u64) -> Self {
        Self::Paged((0..size.div_ceil(PAGE)).map(|_| Page::Uninitialised).collect())
    }

    /// Reads within one cell. `None` if any of the bytes was never written.
    #[inline]
    pub(crate) fn read(&self, offset: u64, size: u64) -> Option<u128> {
        let pages = match self {
            Self::Paged(pages) => pages,
            Self::Pinned(real) | Self::Interprocess(real) => return Some(real.read(offset, size)),
        };
        let cell = match &pages[page_index(offset)] {
            Page::Uninitialised => return None,
            Page::Filled(byte) => [*byte; _],
            Page::Mixed(cells)
                if cell_bytes(offset, size) & !cells.written[cell_index(offset)] != 0 =>
            {
                return None;
            }
            Page::Mixed(cells) => cells.bytes[cell_index(offset)],
        };
        Some(u128::from_le_bytes(cell) >> (8 * (offset % CELL)) & value_mask(size))
    }

    /// Writes within one cell.
    #[inline]
    pub(crate) fn write(&mut self, offset: u64, size: u64, value: u128) {
        let cells = match self {
            Self::Paged(pages) => pages[page_index(offset)].cells(),
            Self::Pinned(real) | Self::Interprocess(real) => {
                return real.write(offset, size, value);
            }
        };
        let (index, shift) = (cell_index(offset), 8 * (offset % CELL));
        let field = value_mask(size) << shift;
        cells.bytes[index] = (u128::from_le_bytes(cells.bytes[index]) & !field
            | value << shift & field)
            .to_le_bytes();
        cells.written[index] |= cell_bytes(offset, size);
    }

    /// Ends an atomic that read `old`. `false` if something outside the executor wrote in between.
    pub(crate) fn replace(&mut self, offset: u64, size: u64, old: u128, new: u128) -> bool {
        match self {
            Self::Paged(_) => {
                self.write(offset, size, new);
                true
            }
            Self::Pinned(real) | Self::Interprocess(real) => real.replace(offset, size, old, new),
        }
    }

    /// Whether something outside the executor can write these.
    pub(crate) fn is_external(&self) -> bool {
        !matches!(self, Self::Paged(_))
    }

    #[inline]
    pub(crate) fn is_interprocess(&self) -> bool {
        matches!(self, Self::Interprocess(_))
    }

    /// Moves the `size` bytes to a zeroed mapping.
    pub(super) fn share(&mut self, size: u64, mapping: Mapping) {
        let Self::Paged(pages) = std::mem::replace(self, Self::Interprocess(mapping)) else {
            unreachable!("only device memory is exported, and only once");
        };
        for (page, range) in pages.iter().zip(pieces(0..size, PAGE)) {
            match page {
                Page::Filled(0) => {}
                Page::Filled(byte) => self.fill(range, *byte),
                Page::Uninitialised => self.fill(range, FILLER),
                Page::Mixed(cells) => {
                    let byte =
                        |offset| match cells.written[cell_index(offset)] & cell_bytes(offset, 1) {
                            0 => FILLER,
                            _ => cells.bytes[cell_index(offset)][(offset % CELL) as usize],
                        };
                    self.write_bytes(range.start, &range.map(byte).collect::<Vec<_>>());
                }
            }
        }
    }

    pub(crate) fn fill(&mut self, range: Range<u64>, byte: u8) {
        for piece in pieces(range, PAGE) {
            match (&mut *self, piece.end - piece.start) {
                (Self::Paged(pages), PAGE) => pages[page_index(piece.start)] = Page::Filled(byte),
                (_, size) => self.write_bytes(piece.start, &[byte; PAGE as usize][..size as usize]),
            }
        }
    }

    pub(crate) fn write_bytes(&mut self, offset: u64, bytes: &[u8]) {
        for piece in aligned_pieces(offset..offset + bytes.len() as u64) {
            let source = &bytes[(piece.start - offset) as usize..(piece.end - offset) as usize];
            let mut cell = [0; _];
            cell[..source.len()].copy_from_slice(source);
            self.write(piece.start, piece.end - piece.start, u128::from_le_bytes(cell));
        }
    }

    /// The error is the offset of the first byte that was never written.
    pub(crate) fn read_bytes(&self, range: Range<u64>) -> Result<Vec<u8>, u64> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for mut piece in aligned_pieces(range) {
            let size = piece.end - piece.start;
            match self.read(piece.start, size) {
                Some(value) => bytes.extend_from_slice(&value.to_le_bytes()[..size as usize]),
                None => {
                    return Err(piece
                        .find(|&offset| self.read(offset, 1).is_none())
                        .unwrap_or(piece.end));
                }
            }
        }
        Ok(bytes)
    }
}

/// Splits a range into the widest aligned accesses, so that a copy does not tear a flag.
fn aligned_pieces(mut rest: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let fits = (rest.end - rest.start).checked_ilog2()?;
        let start = rest.start;
        rest.start += 1 << fits.min((start | CELL).trailing_zeros());
        Some(start..rest.start)
    })
}
