//! `Program` and the methods of `Chunk`, for a `#[collective]` function that runs as Rust.
//!
//! A `Chunk` has no lifetime, so its methods find their recorder in a thread-local.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops;
use std::panic::Location;

use super::{Chunk, Recorder};
use crate::Error;
use crate::error::Site;
use crate::ir::Buffer;
use crate::shape::Shape;

thread_local! {
    /// The recording under way, or the first mistake made in it.
    static CURRENT: RefCell<Option<Result<Recorder, Error>>> = const { RefCell::new(None) };
}

/// The collective being written: its size, and every rank's buffers.
#[derive(Debug)]
pub struct Program {
    shape: Shape,
    this_thread_only: PhantomData<*const ()>,
}

impl Program {
    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.shape.ranks()
    }

    /// The number of chunks in NCCL's `count` elements: the attribute's `chunks`.
    pub fn chunks(&self) -> usize {
        self.shape.chunks()
    }

    /// Whether input and output alias in the variant being built.
    pub fn in_place(&self) -> bool {
        self.shape.in_place()
    }

    /// A chunk, or a range of chunks, of `rank`'s input.
    #[track_caller]
    pub fn input(&self, rank: usize, at: impl At) -> Chunk {
        take(Buffer::Input, rank, at)
    }

    /// A chunk, or a range of chunks, of `rank`'s output.
    #[track_caller]
    pub fn output(&self, rank: usize, at: impl At) -> Chunk {
        take(Buffer::Output, rank, at)
    }

    /// A chunk, or a range of chunks, of `rank`'s scratch, which is as large as its use.
    #[track_caller]
    pub fn scratch(&self, rank: usize, at: impl At) -> Chunk {
        take(Buffer::Scratch, rank, at)
    }
}

impl Chunk {
    /// Sets `dst` to these chunks, and returns a fresh handle to `dst`.
    #[track_caller]
    pub fn copy_to(self, dst: Chunk) -> Chunk {
        with_recorder(|recorder, site| recorder.copy(self, dst, site))
    }

    /// Sets these chunks to `self ⊕ other`, and returns a fresh handle to them.
    #[track_caller]
    pub fn reduce(self, other: Chunk) -> Chunk {
        with_recorder(|recorder, site| recorder.reduce(self, other, site))
    }
}

#[track_caller]
fn take(buffer: Buffer, rank: usize, at: impl At) -> Chunk {
    let (start, end) = at.bounds();
    with_recorder(|recorder, site| recorder.chunk(buffer, rank, start, end, site))
}

#[track_caller]
fn with_recorder(operation: impl FnOnce(&mut Recorder, Site) -> Result<Chunk, Error>) -> Chunk {
    let site = Site::Caller(Location::caller());
    CURRENT.with_borrow_mut(|current| {
        let Some(Ok(recorder)) = current else { return Chunk::INVALID };
        operation(recorder, site).unwrap_or_else(|error| {
            *current = Some(Err(error));
            Chunk::INVALID
        })
    })
}

/// Runs `body` and returns what it did, or its first mistake.
pub(super) fn record(shape: Shape, body: fn(&Program)) -> Result<Recorder, Error> {
    let outer = CURRENT.replace(Some(Ok(Recorder::new(shape))));
    let ran = std::panic::catch_unwind(|| body(&Program { shape, this_thread_only: PhantomData }));
    match (CURRENT.replace(outer), ran) {
        (Some(Err(mistake)), _) => Err(mistake),
        (Some(recorder), Ok(())) => recorder,
        (_, ran) => {
            let reason = ran.as_ref().err().and_then(|panic| {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                formatted.or(panic.downcast_ref::<&str>().copied())
            });
            let message = format!("the function panicked: {}", reason.unwrap_or("no message"));
            Err(Error::program(Site::Unknown, message))
        }
    }
}

/// Where chunks are in a buffer: a `usize`, or any range of them.
#[diagnostic::on_unimplemented(message = "a chunk index must be a `usize` or a range of `usize`")]
pub trait At: sealed::Bounds {}

mod sealed {
    pub trait Bounds {
        /// The first chunk, and one past the last unless the range is open.
        fn bounds(self) -> (usize, Option<usize>);
    }
}

macro_rules! at {
    ($($type:ty: |$at:pat_param| $bounds:expr;)+) => {$(
        impl At for $type {}

        impl sealed::Bounds for $type {
            fn bounds(self) -> (usize, Option<usize>) {
                let $at = self;
                $bounds
            }
        }
    )+};
}

at! {
    usize: |at| (at, Some(at.saturating_add(1)));
    ops::Range<usize>: |at| (at.start, Some(at.end));
    ops::RangeInclusive<usize>: |at| (*at.start(), Some(at.end().saturating_add(1)));
    ops::RangeFrom<usize>: |at| (at.start, None);
    ops::RangeTo<usize>: |at| (0, Some(at.end));
    ops::RangeToInclusive<usize>: |at| (0, Some(at.end.saturating_add(1)));
    ops::RangeFull: |_| (0, None);
}
