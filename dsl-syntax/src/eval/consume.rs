//! The methods that run an iterator.

use std::mem::take;
use std::rc::Rc;

use super::method::Call;
use super::value::{Each, Iter, List, State, Value};
use super::{Flow, Machine};
use crate::int::IntOp;
use crate::method::{Consumer, Search};
use crate::tree::SpanId;

impl Machine<'_> {
    fn fold<T>(
        &mut self,
        mut items: Iter,
        mut total: T,
        span: SpanId,
        mut step: impl FnMut(&mut Self, T, Value) -> Flow<T>,
    ) -> Flow<T> {
        self.activate(span, &[], |this| {
            while let Some(item) = this.pull(&mut items, span)? {
                this.turn();
                total = step(this, total, item)?;
            }
            Ok(total)
        })
    }

    pub(super) fn drain_into(&mut self, list: &mut List, items: Iter, span: SpanId) -> Flow<()> {
        self.fold(items, (), span, |this, (), item| this.push(list, item, span))
    }

    pub(super) fn consume(
        &mut self,
        consumer: Consumer,
        items: Value,
        [first, second]: [Value; 2],
        call: Call,
    ) -> Flow {
        let Call { name, element, result, span } = call;
        let items = self.iterate(items, span)?;
        match consumer {
            Consumer::Collect => {
                let mut list = List::new(Vec::new());
                self.drain_into(&mut list, items, span)?;
                self.gather(list, result, span)
            }
            Consumer::Unzip => self.share_out(items, call, |this, [left, right], pair| {
                this.push(left, this.item(&pair, 0, span)?.clone(), span)?;
                this.push(right, this.item(&pair, 1, span)?.clone(), span)
            }),
            Consumer::Partition => self.share_out(items, call, |this, [left, right], item| {
                let side = if this.holds(&first, &item, span)? { left } else { right };
                this.push(side, item, span)
            }),
            Consumer::Count => self
                .unordered(name, |this| this.fold(items, 0, span, |_, count, _| Ok(count + 1)))
                .map(Value::size),
            Consumer::Last => self
                .unordered(name, |this| this.fold(items, None, span, |_, _, item| Ok(Some(item))))
                .map(Value::option),
            Consumer::Sum => self.fold(items, Value::Int(0), span, |this, sum, item| {
                this.operate(IntOp::Add, &sum, &item, element, span)
            }),
            Consumer::Product => self.fold(items, Value::Int(1), span, |this, product, item| {
                this.operate(IntOp::Mul, &product, &item, element, span)
            }),
            Consumer::Min => self.extreme(items, [None, None], false, call),
            Consumer::Max => self.extreme(items, [None, None], true, call),
            Consumer::MinByKey => self.extreme(items, [Some(&first), None], false, call),
            Consumer::MaxByKey => self.extreme(items, [Some(&first), None], true, call),
            Consumer::MinBy => self.extreme(items, [None, Some(&first)], false, call),
            Consumer::MaxBy => self.extreme(items, [None, Some(&first)], true, call),
            Consumer::IsSorted => self.unordered(name, |this| this.is_sorted(items, span)),
            Consumer::Eq => self.unordered(name, |this| this.are_equal(items, first, span)),
            Consumer::Fold => self.fold(items, first, span, |this, total, item| {
                this.invoke(&second, &mut [total, item], span)
            }),
            Consumer::Reduce => self
                .fold(items, None, span, |this, total, item| match total {
                    Some(total) => this.invoke(&first, &mut [total, item], span).map(Some),
                    None => Ok(Some(item)),
                })
                .map(Value::option),
            Consumer::ForEach => self.fold(items, Value::Unit, span, |this, _, item| {
                this.invoke(&first, &mut [item], span)
            }),
        }
    }

    fn is_sorted(&mut self, mut items: Iter, span: SpanId) -> Flow {
        let mut last = None;
        while let Some(item) = self.pull(&mut items, span)? {
            if let Some(last) = last.replace(item.clone())
                && self.compare(&last, &item, span)?.is_gt()
            {
                return Ok(Value::Bool(false));
            }
        }
        Ok(Value::Bool(true))
    }

    fn are_equal(&mut self, mut items: Iter, others: Value, span: SpanId) -> Flow {
        let mut others = self.iterate(others, span)?;
        loop {
            match (self.pull(&mut items, span)?, self.pull(&mut others, span)?) {
                (Some(a), Some(b)) if self.equal(&a, &b, span)? => {}
                (a, b) => return Ok(Value::Bool(a.is_none() && b.is_none())),
            }
        }
    }

    /// The pair of collections that `place` puts the items in.
    fn share_out(
        &mut self,
        items: Iter,
        Call { result, span, .. }: Call,
        mut place: impl FnMut(&mut Self, &mut [List; 2], Value) -> Flow<()>,
    ) -> Flow {
        let mut lists = [(); 2].map(|()| List::new(Vec::new()));
        self.fold(items, (), span, |this, (), item| place(this, &mut lists, item))?;
        let sides = lists.into_iter().zip(&self.forms[result.0].parts);
        sides.map(|(list, &ty)| self.gather(list, ty, span)).collect::<Flow<_>>().map(Value::list)
    }

    /// Of equal items, `min` gives the first and `max` the last.
    fn extreme(
        &mut self,
        items: Iter,
        [key, comparison]: [Option<&Value>; 2],
        is_max: bool,
        call: Call,
    ) -> Flow {
        let span = call.span;
        let step = |this: &mut Self, best: Option<(Value, Value)>, item: Value| {
            let key = match key {
                Some(key) => this.invoke(key, &mut [item.clone()], span)?,
                None => item.clone(),
            };
            Ok(Some(match best {
                Some(best)
                    if this.compare_by(comparison, &best.0, &key, span)?.is_gt() == is_max =>
                {
                    best
                }
                _ => (key, item),
            }))
        };
        let best = self.unordered(call.name, |this| this.fold(items, None, span, step))?;
        Ok(Value::option(best.map(|(_, item)| item)))
    }

    pub(super) fn search(
        &mut self,
        search: Search,
        receiver: &mut Value,
        argument: &Value,
        call: Call,
    ) -> Flow {
        let span = call.span;
        let mut items = self.iterate(take(receiver), span)?;
        let mut first_where =
            |this: &mut Self, wanted| this.first_where(&mut items, argument, wanted, span);
        let result = match search {
            Search::Any => Value::Bool(first_where(self, true)?.is_some()),
            Search::All => Value::Bool(first_where(self, false)?.is_none()),
            Search::Find => Value::option(first_where(self, true)?.map(|(_, item)| item)),
            Search::Position => {
                Value::option(first_where(self, true)?.map(|(at, _)| Value::size(at)))
            }
            Search::FindMap => {
                Value::option(self.next_of_each(&mut items, Each::FilterMap, argument, span)?)
            }
            Search::Next => Value::option(self.pull(&mut items, span)?),
            Search::Rposition => {
                self.reverse(&mut items, span)?;
                let found = self.first_where(&mut items, argument, true, span)?;
                self.reverse(&mut items, span)?;
                let before = items.len().ok_or_else(|| self.mistyped(span, "a known length"))?;
                Value::option(found.map(|_| Value::size(before)))
            }
            Search::NextBack => {
                self.reverse(&mut items, span)?;
                let item = self.pull(&mut items, span)?;
                self.reverse(&mut items, span).map(|()| Value::option(item))?
            }
            Search::Peek | Search::NextIf => {
                let item = self.pull(&mut items, span)?;
                let is_taken = match (search, &item) {
                    (Search::NextIf, Some(item)) => self.holds(argument, item, span)?,
                    _ => false,
                };
                // A reversed `Peekable` has become a plain list.
                if !matches!(items.state, State::Peekable(..)) {
                    items = Iter {
                        _link: self.link(span)?,
                        state: State::Peekable(Box::new(items), None),
                    };
                }
                if let State::Peekable(_, peeked) = &mut items.state {
                    *peeked = (!is_taken).then(|| item.clone());
                }
                Value::option(item.filter(|_| is_taken || matches!(search, Search::Peek)))
            }
            Search::Nth => {
                let dropped = self.size(argument, span)?;
                Value::option(
                    self.unordered(call.name, |this| this.nth(&mut items, dropped, span))?,
                )
            }
        };
        *receiver = Value::Iter(Rc::new(items));
        Ok(result)
    }

    /// The first item for which `predicate` gives `wanted`, with its position.
    fn first_where(
        &mut self,
        items: &mut Iter,
        predicate: &Value,
        wanted: bool,
        span: SpanId,
    ) -> Flow<Option<(usize, Value)>> {
        self.activate(span, &[], |this| {
            let mut position = 0;
            while let Some(item) = this.pull(items, span)? {
                this.turn();
                if this.holds(predicate, &item, span)? == wanted {
                    return Ok(Some((position, item)));
                }
                position += 1;
            }
            Ok(None)
        })
    }
}
