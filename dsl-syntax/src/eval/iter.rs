//! Iterators, as lazy as Rust's.
//!
//! A closure has effects if it adds to the program or changes a variable from outside it. `std`
//! may skip or reorder the calls under some adapters, so those run their source `unordered`, where
//! an effect is refused.

use std::rc::Rc;

use super::method::Call;
use super::value::{Each, Iter, List, Range, State, Value, live_links};
use super::{Exit, Flow, Machine};
use crate::int::IntOp;
use crate::method::Adapter;
use crate::tree::SpanId;

/// The one method whose source we may run sooner than Rust does.
const EARLY: &str = "rev";
/// Stands for a method, since Rust may not run it at all.
pub(super) const OPTIONAL: &str = "debug_assert!";
/// Stands for a method while the right side of a compound assignment runs.
pub(super) const UNSEQUENCED: &str = "+=";

impl Machine<'_> {
    fn iter(&self, state: State, span: SpanId) -> Flow<Iter> {
        Ok(Iter { state, _link: self.link(span)? })
    }

    pub(super) fn iterator(&mut self, value: Value, span: SpanId) -> Flow {
        Ok(Value::Iter(Rc::new(self.iterate(value, span)?)))
    }

    /// `IntoIterator::into_iter`
    pub(super) fn iterate(&mut self, value: Value, span: SpanId) -> Flow<Iter> {
        let state = match value {
            Value::Iter(iter) => {
                return Rc::try_unwrap(iter).or_else(|shared| self.duplicate(&shared, span));
            }
            Value::List(list) => State::Items { left: 0..list.len(), list, backwards: false },
            Value::Reference(address) => match self.whole(&address)? {
                Value::Iter(_) | Value::Range(_) | Value::Reference(_) => State::Borrowed(address),
                _ => return self.lent_parts(&address, span).and_then(|it| self.iterate(it, span)),
            },
            Value::Option(None) => State::Done,
            Value::Option(Some(item)) => {
                return self.iterate(Value::list(vec![(*item).clone()]), span);
            }
            Value::Range(range) => match *range {
                Range { start: Some(next), end: None, ty, .. } => State::CountUp { next, ty },
                Range { start: Some(next), end: Some(end), inclusive, .. }
                    if range.contains(next) =>
                {
                    State::Count { next, last: end - i128::from(!inclusive), step: 1 }
                }
                Range { start: Some(_), .. } => State::Done,
                Range { start: None, .. } => {
                    return Err(self.mistyped(span, "a range with a start"));
                }
            },
            _ => return Err(self.mistyped(span, "something to iterate over")),
        };
        self.iter(state, span)
    }

    fn duplicate(&mut self, iter: &Iter, span: SpanId) -> Flow<Iter> {
        let before = live_links();
        let copy = iter.clone();
        self.spend(live_links() - before, span)?;
        self.link(span).map(|_| copy)
    }

    /// Runs `work`, in which the method `name` leaves the calls of closures unspecified.
    pub(super) fn unordered<T>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        let outer = (self.unordered_by, self.unordered_since);
        self.unordered_by = outer.0.filter(|&outer| outer == EARLY).or(Some(name));
        self.unordered_since = self.cells;
        let result = work(self);
        (self.unordered_by, self.unordered_since) = outer;
        result
    }

    /// Call before anything that must happen exactly as often as in Rust, and in its order.
    pub(super) fn effect(&mut self, span: SpanId) -> Flow<()> {
        self.change_of(0, span)
    }

    /// Call before changing a variable of this age through a `&mut`.
    pub(super) fn change_of(&mut self, age: u64, span: SpanId) -> Flow<()> {
        self.oldest_change = self.oldest_change.min(age);
        match self.unordered_by {
            Some(method) if age <= self.unordered_since => Err(self.uncertain(method, span)),
            _ => Ok(()),
        }
    }

    /// Call before taking a handle. One too many does no harm, but one taken early may go stale.
    pub(super) fn on_time(&self, span: SpanId) -> Flow<()> {
        match self.unordered_by {
            Some(EARLY) => Err(self.uncertain(EARLY, span)),
            _ => Ok(()),
        }
    }

    fn uncertain(&self, method: &str, span: SpanId) -> Exit {
        if method == UNSEQUENCED {
            let message = "this is an effect on the right of a compound assignment that has calls on \
                           both sides: compute that side first, with `let`";
            return self.refuse(span, message);
        }
        if method == OPTIONAL {
            let message = "this has an effect, which a release build would skip: drop the `debug_`";
            return self.refuse(span, message);
        }
        let message = format!(
            "this runs in a closure under `{method}`, where Rust does not promise which calls \
             happen or in what order: use a `for` loop, or `collect` first"
        );
        self.refuse(span, message)
    }

    pub(super) fn adapt(
        &mut self,
        adapter: Adapter,
        source: Value,
        [argument, second]: [Value; 2],
        call: Call,
    ) -> Flow {
        let Call { name, span, .. } = call;
        if let (Adapter::IntoIter, Value::Range(_) | Value::Iter(_)) = (adapter, &source) {
            return Ok(source);
        }
        let mut source = Box::new(self.iterate(source, span)?);
        let state = match adapter {
            Adapter::IntoIter => source.state,
            Adapter::Rev => {
                self.reverse(&mut source, span)?;
                source.state
            }
            Adapter::StepBy => step_by(source, self.nonzero(&argument, call)?),
            Adapter::Skip => {
                State::Stride { source, pending: self.size(&argument, span)?, between: 0, name }
            }
            Adapter::Take => State::Take(source, self.size(&argument, span)?),
            Adapter::Map => State::Each(source, Each::Map, argument),
            Adapter::Filter => State::Each(source, Each::Filter, argument),
            Adapter::FilterMap => State::Each(source, Each::FilterMap, argument),
            Adapter::FlatMap => {
                let source = Box::new(self.iter(State::Each(source, Each::Map, argument), span)?);
                State::Flatten { source, current: None }
            }
            Adapter::Flatten => State::Flatten { source, current: None },
            Adapter::TakeWhile => State::TakeWhile(source, argument),
            Adapter::SkipWhile => State::SkipWhile(source, Some(argument)),
            Adapter::Enumerate => State::Enumerate(source, 0),
            Adapter::Zip => State::Zip(source, Box::new(self.iterate(argument, span)?)),
            Adapter::Chain => State::Chain(source, Box::new(self.iterate(argument, span)?)),
            Adapter::Successors => State::Successors(self.pull(&mut source, span)?, argument),
            Adapter::Peekable => State::Peekable(source, None),
            Adapter::Inspect => State::Each(source, Each::Inspect, argument),
            Adapter::MapWhile => State::MapWhile(source, argument),
            Adapter::Scan => State::Scan(source, argument, second),
            Adapter::Cycle => {
                State::Cycle { current: Box::new(self.duplicate(&source, span)?), original: source }
            }
        };
        Ok(Value::Iter(Rc::new(self.iter(state, span)?)))
    }

    pub(super) fn reverse(&mut self, iter: &mut Iter, span: SpanId) -> Flow<()> {
        self.nested(span, |this| {
            match &mut iter.state {
                State::Done => {}
                State::Count { next, last, step } => (*next, *last, *step) = (*last, *next, -*step),
                State::Items { backwards, .. } => *backwards = !*backwards,
                State::Each(source, ..) => this.reverse(source, span)?,
                State::Chain(first, second) => {
                    std::mem::swap(first, second);
                    this.reverse(first, span)?;
                    this.reverse(second, span)?;
                }
                // Without side effects, it makes no difference when the items are computed.
                state => {
                    let source = this.iter(std::mem::replace(state, State::Done), span)?;
                    let mut list = List::new(Vec::new());
                    this.unordered(EARLY, |this| this.drain_into(&mut list, source, span))?;
                    *state =
                        State::Items { left: 0..list.len(), list: Rc::new(list), backwards: true };
                }
            }
            Ok(())
        })
    }

    pub(super) fn nested<T>(
        &mut self,
        span: SpanId,
        work: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        if self.budget.steps_left == 0 || self.budget.depth_left == 0 {
            return Err(self.exhausted(span));
        }
        self.budget.steps_left -= 1;
        self.budget.depth_left -= 1;
        let result = work(self);
        self.budget.depth_left += 1;
        result
    }

    /// `Iterator::next`
    pub(super) fn pull(&mut self, iter: &mut Iter, span: SpanId) -> Flow<Option<Value>> {
        self.nested(span, |this| this.advance(&mut iter.state, span))
    }

    fn advance(&mut self, state: &mut State, span: SpanId) -> Flow<Option<Value>> {
        match state {
            State::Done | State::Take(_, 0) => Ok(None),
            State::Count { next, last, step } => {
                let item = *next;
                if item == *last {
                    *state = State::Done
                } else {
                    *next += *step
                }
                Ok(Some(Value::Int(item)))
            }
            State::CountUp { next, ty } => {
                let item = Value::Int(*next);
                let following = self.operate(IntOp::Add, &item, &Value::Int(1), *ty, span)?;
                *next = self.integer(&following, span)?;
                Ok(Some(item))
            }
            State::Items { list, left, backwards } => {
                let index = if *backwards { left.next_back() } else { left.next() };
                Ok(index.map(|index| list[index].clone()))
            }
            State::Each(source, each, function) => self.next_of_each(source, *each, function, span),
            State::Chain(first, second) => match self.pull(first, span)? {
                None => {
                    first.state = State::Done;
                    self.pull(second, span)
                }
                item => Ok(item),
            },
            State::Stride { source, pending, between, name } => {
                let dropped = std::mem::replace(pending, *between);
                self.unordered(name, |this| this.nth(source, dropped, span))
            }
            State::Take(source, left) => {
                *left -= 1;
                self.pull(source, span)
            }
            State::TakeWhile(source, predicate) => match self.pull(source, span)? {
                Some(item) if self.holds(predicate, &item, span)? => Ok(Some(item)),
                _ => {
                    *state = State::Done;
                    Ok(None)
                }
            },
            State::SkipWhile(source, predicate) => {
                let predicate = predicate.take();
                loop {
                    match (self.pull(source, span)?, &predicate) {
                        (Some(item), Some(predicate)) if self.holds(predicate, &item, span)? => {}
                        (item, _) => return Ok(item),
                    }
                }
            }
            State::Flatten { source, current } => loop {
                if let Some(inner) = current
                    && let Some(item) = self.pull(inner, span)?
                {
                    return Ok(Some(item));
                }
                let Some(inner) = self.pull(source, span)? else {
                    *state = State::Done;
                    return Ok(None);
                };
                *current = Some(Box::new(self.iterate(inner, span)?));
            },
            State::Enumerate(source, count) => {
                let Some(item) = self.pull(source, span)? else { return Ok(None) };
                *count += 1;
                Ok(Some(Value::list(vec![Value::size(*count - 1), item])))
            }
            State::Zip(left, right) => self.next_pair(left, right, span),
            State::Successors(next, function) => {
                let Some(item) = next.take() else { return Ok(None) };
                let following = self.invoke(function, &mut [item.clone()], span)?;
                *next = self.optional(following, span)?;
                Ok(Some(item))
            }
            State::Peekable(source, peeked) => {
                peeked.take().map_or_else(|| self.pull(source, span), Ok)
            }
            State::MapWhile(..) | State::Scan(..) => {
                let item = self.next_while(state, span)?;
                if item.is_none() {
                    *state = State::Ended;
                }
                Ok(item)
            }
            State::Ended => {
                let message =
                    "this iterator has already given `None`, after which Rust's may go on";
                Err(self.refuse(span, message))
            }
            State::Borrowed(address) => self.change_at(address, span, |this, value| {
                let mut items = this.iterate(std::mem::take(value), span)?;
                let item = this.pull(&mut items, span)?;
                *value = Value::Iter(Rc::new(items));
                Ok(item)
            }),
            State::Cycle { original, current } => match self.pull(current, span)? {
                None => {
                    **current = self.duplicate(original, span)?;
                    self.pull(current, span)
                }
                item => Ok(item),
            },
        }
    }

    fn next_while(&mut self, state: &mut State, span: SpanId) -> Flow<Option<Value>> {
        let (source, total, function) = match state {
            State::MapWhile(source, function) => (source, None, &*function),
            State::Scan(source, total, function) => (source, Some(total), &*function),
            _ => return Ok(None),
        };
        let Some(item) = self.pull(source, span)? else { return Ok(None) };
        let result = match total {
            Some(total) => self.lending(total, span, |this, total| {
                this.invoke(function, &mut [total, item], span)
            })?,
            None => self.invoke(function, &mut [item], span)?,
        };
        self.optional(result, span)
    }

    /// Rust advances the left side and then the right, but may or may not try once one has ended.
    fn next_pair(
        &mut self,
        left: &mut Iter,
        right: &mut Iter,
        span: SpanId,
    ) -> Flow<Option<Value>> {
        let (cells, earlier) = (self.cells, std::mem::replace(&mut self.oldest_change, u64::MAX));
        let pair = match self.pull(left, span)? {
            Some(left) => self.pull(right, span)?.map(|right| Value::pair(left, right)),
            None => None,
        };
        let has_effect = self.oldest_change <= cells;
        self.oldest_change = self.oldest_change.min(earlier);
        if pair.is_some() || !has_effect {
            return Ok(pair);
        }
        let message = "a closure under `zip` has an effect after the last pair, where Rust does not \
                       promise to call it: make the sides equally long, or `collect` first";
        Err(self.refuse(span, message))
    }

    pub(super) fn next_of_each(
        &mut self,
        source: &mut Iter,
        each: Each,
        function: &Value,
        span: SpanId,
    ) -> Flow<Option<Value>> {
        while let Some(item) = self.pull(source, span)? {
            let kept = match each {
                Each::Map => Some(self.invoke(function, &mut [item], span)?),
                Each::Filter => self.holds(function, &item, span)?.then_some(item),
                Each::Inspect => {
                    self.invoke(function, &mut [item.clone()], span).map(|_| Some(item))?
                }
                Each::FilterMap => {
                    let result = self.invoke(function, &mut [item], span)?;
                    self.optional(result, span)?
                }
            };
            if kept.is_some() {
                return Ok(kept);
            }
            self.turn();
        }
        Ok(None)
    }

    pub(super) fn nth(
        &mut self,
        iter: &mut Iter,
        dropped: usize,
        span: SpanId,
    ) -> Flow<Option<Value>> {
        for _ in 0..dropped {
            if self.pull(iter, span)?.is_none() {
                return Ok(None);
            }
        }
        self.pull(iter, span)
    }
}

fn step_by(source: Box<Iter>, stride: usize) -> State {
    if let State::Count { next, last, step } = source.state
        && let (Some(distance), Some(step)) =
            (last.checked_sub(next), step.checked_mul(stride as i128))
        && step != i128::MIN
    {
        return State::Count { next, last: last - distance % step, step };
    }
    State::Stride { source, pending: 0, between: stride - 1, name: "step_by" }
}
