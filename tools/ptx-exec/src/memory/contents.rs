//! The bytes of an allocation, and which of them have been written.

use std::ops::Range;

use super::pinned::Pinned;
use super::{CELL, cell_bytes, pieces};

const PAGE: u64 = 4096;
const CELLS_PER_PAGE: usize = (PAGE / CELL) as usize;

pub(crate) enum Contents {
    Paged(Vec<Page>),
    Pinned(Pinned),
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
            Self::Pinned(pinned) => return Some(pinned.read(offset, size)),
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
            Self::Pinned(pinned) => return pinned.write(offset, size, value),
        };
        let (index, shift) = (cell_index(offset), 8 * (offset % CELL));
        let field = value_mask(size) << shift;
        cells.bytes[index] = (u128::from_le_bytes(cells.bytes[index]) & !field
            | value << shift & field)
            .to_le_bytes();
        cells.written[index] |= cell_bytes(offset, size);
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
        for piece in pieces(offset..offset + bytes.len() as u64, self.widest_unaligned()) {
            let source = &bytes[(piece.start - offset) as usize..(piece.end - offset) as usize];
            let mut cell = [0; _];
            cell[..source.len()].copy_from_slice(source);
            self.write(piece.start, piece.end - piece.start, u128::from_le_bytes(cell));
        }
    }

    /// The error is the offset of the first byte that was never written.
    pub(crate) fn read_bytes(&self, range: Range<u64>) -> Result<Vec<u8>, u64> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for mut piece in pieces(range, self.widest_unaligned()) {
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

    fn widest_unaligned(&self) -> u64 {
        match self {
            Self::Paged(_) => CELL,
            Self::Pinned(_) => 1,
        }
    }
}
