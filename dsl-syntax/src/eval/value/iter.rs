//! An iterator as a value: what it has left to give.

use std::rc::Rc;

use super::{Address, Link, List, Value};
use crate::int::IntType;

#[derive(Clone)]
pub(in crate::eval) struct Iter {
    pub(in crate::eval) state: State,
    pub(in crate::eval) _link: Link,
}

#[derive(Clone)]
pub(in crate::eval) enum State {
    Done,
    /// `last` is a whole number of steps from `next`.
    Count {
        next: i128,
        last: i128,
        step: i128,
    },
    /// `next..`
    CountUp {
        next: i128,
        ty: IntType,
    },
    Items {
        list: Rc<List>,
        left: std::ops::Range<usize>,
        backwards: bool,
    },
    /// An adapter that treats each item alone, and so can be reversed.
    Each(Box<Iter>, Each, Value),
    Chain(Box<Iter>, Box<Iter>),
    /// `skip` and `step_by`: drops `pending` items, and `between` more after each that it yields.
    Stride {
        source: Box<Iter>,
        pending: usize,
        between: usize,
        name: &'static str,
    },
    Take(Box<Iter>, usize),
    TakeWhile(Box<Iter>, Value),
    SkipWhile(Box<Iter>, Option<Value>),
    Flatten {
        source: Box<Iter>,
        current: Option<Box<Iter>>,
    },
    Enumerate(Box<Iter>, usize),
    Zip(Box<Iter>, Box<Iter>),
    /// The next item, and the function that gives the one after.
    Successors(Option<Value>, Value),
    /// With what `peek` has taken.
    Peekable(Box<Iter>, Option<Option<Value>>),
    MapWhile(Box<Iter>, Value),
    /// With its state and its function.
    Scan(Box<Iter>, Value, Value),
    /// One of those two after its first `None`, when Rust's may go on.
    Ended,
    /// `&mut` of another iterator.
    Borrowed(Rc<Address>),
    Cycle {
        original: Box<Iter>,
        current: Box<Iter>,
    },
}

#[derive(Clone, Copy)]
pub(in crate::eval) enum Each {
    Map,
    Filter,
    FilterMap,
    Inspect,
}

impl Iter {
    /// `None` unless it is known without running anything.
    pub(in crate::eval) fn len(&self) -> Option<usize> {
        match &self.state {
            State::Done => Some(0),
            State::Count { next, last, step } => {
                usize::try_from(last.checked_sub(*next)? / step).ok()?.checked_add(1)
            }
            State::Items { left, .. } => Some(left.len()),
            State::Each(source, Each::Map | Each::Inspect, _)
            | State::Enumerate(source, _)
            | State::Peekable(source, None) => source.len(),
            State::Peekable(source, Some(peeked)) => source.len()?.checked_add(peeked.iter().len()),
            State::Stride { source, pending, between, .. } => {
                Some(source.len()?.saturating_sub(*pending).div_ceil(between + 1))
            }
            State::Take(source, left) => Some(source.len()?.min(*left)),
            State::Zip(left, right) => Some(left.len()?.min(right.len()?)),
            _ => None,
        }
    }
}
