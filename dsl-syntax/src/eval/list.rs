//! Tuples, arrays, slices and `Vec`s.

use std::cmp::Ordering;
use std::rc::Rc;

use super::method::Call;
use super::value::{List, Value};
use super::{Exit, Flow, Machine};
use crate::method::{ListEdit, ListMethod};
use crate::tree::{Expr, SpanId};

impl<'t> Machine<'t> {
    pub(super) fn list(&mut self, items: &'t [Expr], span: SpanId) -> Flow {
        self.reserve(items.len(), span)?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.push(self.eval(item)?);
        }
        Ok(Value::list(values))
    }

    pub(super) fn repeat(&mut self, item: &'t Expr, count: &'t Expr, span: SpanId) -> Flow {
        let (item, count) = (self.eval(item)?, self.int(count)? as usize);
        self.reserve(count, span)?;
        Ok(Value::list(vec![item; count]))
    }

    pub(super) fn copy_of(&mut self, items: &[Value], span: SpanId) -> Flow {
        self.reserve(items.len(), span)?;
        Ok(Value::list(items.to_vec()))
    }

    pub(super) fn field(&mut self, tuple: &'t Expr, position: usize, span: SpanId) -> Flow {
        let tuple = self.eval(tuple)?;
        self.item(&tuple, position, span).cloned()
    }

    pub(super) fn index(&mut self, list: &'t Expr, index: &'t Expr, span: SpanId) -> Flow {
        let (list, index) = (self.eval(list)?, self.int(index)?);
        self.item(&list, index as usize, span).cloned()
    }

    pub(super) fn slice(&mut self, list: &'t Expr, range: &'t Expr, span: SpanId) -> Flow {
        let (list, range) = (self.eval(list)?, self.eval(range)?);
        let items = self.items(&list, span)?;
        let Value::Range(bounds) = &range else { return Err(self.mistyped(span, "a range")) };
        let (start, end) = bounds.positions();
        match items.get(start..end.unwrap_or(items.len())) {
            Some(part) => self.copy_of(part, span),
            None => Err(self.out_of_range(&range, items.len(), span)),
        }
    }

    fn items<'v>(&self, list: &'v Value, span: SpanId) -> Flow<&'v [Value]> {
        match list {
            Value::List(items) => Ok(items),
            _ => Err(self.mistyped(span, "a list or tuple")),
        }
    }

    pub(super) fn item<'v>(&self, list: &'v Value, index: usize, span: SpanId) -> Flow<&'v Value> {
        let items = self.items(list, span)?;
        items.get(index).ok_or_else(|| self.out_of_range(&Value::size(index), items.len(), span))
    }

    fn out_of_range(&self, index: &Value, length: usize, span: SpanId) -> Exit {
        self.fail(span, format!("index {index} is out of range for a list of length {length}"))
    }

    /// The list in `value`, copied first if anything else holds it.
    pub(super) fn unshare<'v>(&mut self, value: &'v mut Value, span: SpanId) -> Flow<&'v mut List> {
        let Value::List(list) = value else { return Err(self.mistyped(span, "a list or tuple")) };
        if Rc::strong_count(list) > 1 {
            self.reserve(list.len(), span)?;
        }
        Ok(Rc::make_mut(list))
    }

    pub(super) fn push(&mut self, list: &mut List, item: Value, span: SpanId) -> Flow<()> {
        self.reserve(1, span)?;
        list.edit(|items| items.push(item));
        Ok(())
    }

    pub(super) fn list_method(
        &mut self,
        method: ListMethod,
        list: &Value,
        argument: &Value,
        call: Call,
    ) -> Flow {
        let (items, span) = (self.items(list, call.span)?, call.span);
        Ok(match method {
            ListMethod::Len => Value::size(items.len()),
            ListMethod::IsEmpty => Value::Bool(items.is_empty()),
            ListMethod::First => Value::option(items.first().cloned()),
            ListMethod::Last => Value::option(items.last().cloned()),
            ListMethod::Get => Value::option(items.get(self.size(argument, span)?).cloned()),
            ListMethod::Contains => {
                for item in items {
                    self.spend(1, span)?;
                    if self.compare(item, argument, span)?.is_eq() {
                        return Ok(Value::Bool(true));
                    }
                }
                Value::Bool(false)
            }
            ListMethod::SplitAt => {
                let (front, back) =
                    items.split_at(self.below(argument, items.len() + 1, items.len(), span)?);
                Value::list(vec![self.copy_of(front, span)?, self.copy_of(back, span)?])
            }
            ListMethod::SplitFirst => self.one_and_rest(items.split_first(), span)?,
            ListMethod::SplitLast => self.one_and_rest(items.split_last(), span)?,
            ListMethod::Chunks => self.parts(items.chunks(self.nonzero(argument, call)?), span)?,
            ListMethod::ChunksExact => {
                self.parts(items.chunks_exact(self.nonzero(argument, call)?), span)?
            }
            ListMethod::Concat => {
                let mut whole = List::new(Vec::new());
                for part in items {
                    let part = self.iterate(part.clone(), span)?;
                    self.drain_into(&mut whole, part, span)?;
                }
                Value::List(Rc::new(whole))
            }
            ListMethod::Map => {
                let mut results = List::new(Vec::new());
                for item in items {
                    let result = self.invoke(argument, &mut [item.clone()], span)?;
                    self.push(&mut results, result, span)?;
                }
                Value::List(Rc::new(results))
            }
            ListMethod::Windows => {
                self.parts(items.windows(self.nonzero(argument, call)?), span)?
            }
        })
    }

    fn one_and_rest(&mut self, split: Option<(&Value, &[Value])>, span: SpanId) -> Flow {
        let Some((one, rest)) = split else { return Ok(Value::Option(None)) };
        Ok(Value::option(Some(Value::list(vec![one.clone(), self.copy_of(rest, span)?]))))
    }

    fn parts<'v>(&mut self, parts: impl Iterator<Item = &'v [Value]>, span: SpanId) -> Flow {
        let parts = parts.map(|part| self.copy_of(part, span)).collect::<Flow<_>>()?;
        Ok(Value::Iter(Rc::new(self.iterate(Value::list(parts), span)?)))
    }

    pub(super) fn nonzero(&self, value: &Value, call: Call) -> Flow<usize> {
        match self.size(value, call.span)? {
            0 => {
                Err(self.fail(call.span, format!("the argument of `{}` must not be 0", call.name)))
            }
            size => Ok(size),
        }
    }

    /// An index into a list of `length` items, which must be below `limit`.
    fn below(&self, index: &Value, limit: usize, length: usize, span: SpanId) -> Flow<usize> {
        let position = self.size(index, span)?;
        if position < limit { Ok(position) } else { Err(self.out_of_range(index, length, span)) }
    }

    pub(super) fn edit(
        &mut self,
        edit: ListEdit,
        list: &mut Value,
        [first, second]: [Value; 2],
        call: Call,
    ) -> Flow {
        let span = call.span;
        let list = self.unshare(list, span)?;
        let length = list.len();
        if matches!(
            edit,
            ListEdit::Insert
                | ListEdit::Remove
                | ListEdit::Reverse
                | ListEdit::Fill
                | ListEdit::RotateLeft
                | ListEdit::RotateRight
        ) {
            // Moving an item is far cheaper than evaluating an expression.
            self.spend(length / 16, span)?;
        }
        let element = |index| self.below(index, length, length, span);
        let boundary = |index| self.below(index, length + 1, length, span);
        match edit {
            ListEdit::Push => self.push(list, first, span)?,
            ListEdit::Pop => return Ok(Value::option(list.edit(Vec::pop))),
            ListEdit::Insert => {
                let at = boundary(&first)?;
                self.reserve(1, span)?;
                list.edit(|items| items.insert(at, second));
            }
            ListEdit::Remove => {
                return element(&first).map(|at| list.edit(|items| items.remove(at)));
            }
            ListEdit::SwapRemove => {
                return element(&first).map(|at| list.edit(|items| items.swap_remove(at)));
            }
            ListEdit::Swap => list.items_mut().swap(element(&first)?, element(&second)?),
            ListEdit::Reverse => list.items_mut().reverse(),
            ListEdit::RotateLeft => list.items_mut().rotate_left(boundary(&first)?),
            ListEdit::RotateRight => list.items_mut().rotate_right(boundary(&first)?),
            ListEdit::Sort => self.sort(list, None, call)?,
            ListEdit::SortByKey => self.sort(list, Some(&first), call)?,
            ListEdit::Retain => {
                for item in &*std::mem::replace(list, List::new(Vec::new())) {
                    if self.holds(&first, item, span)? {
                        self.push(list, item.clone(), span)?;
                    }
                }
            }
            ListEdit::Extend => {
                let items = self.iterate(first, span)?;
                self.drain_into(list, items, span)?;
            }
            ListEdit::Dedup => {
                for item in &*std::mem::replace(list, List::new(Vec::new())) {
                    self.spend(1, span)?;
                    let order = list.last().map(|last| self.compare(last, item, span));
                    if order.transpose()? != Some(Ordering::Equal) {
                        self.push(list, item.clone(), span)?;
                    }
                }
            }
            ListEdit::Fill => list.items_mut().fill(first),
            ListEdit::Resize => {
                let wanted = self.size(&first, span)?;
                self.reserve(wanted.saturating_sub(length), span)?;
                list.edit(|items| items.resize(wanted, second));
            }
            ListEdit::SplitOff => {
                let at = boundary(&first)?;
                self.reserve(length - at, span)?;
                return Ok(Value::list(list.edit(|items| items.split_off(at))));
            }
            ListEdit::Truncate => {
                self.size(&first, span).map(|kept| list.edit(|items| items.truncate(kept)))?
            }
            ListEdit::Clear => list.edit(Vec::clear),
        }
        Ok(Value::Unit)
    }

    fn sort(&mut self, list: &mut List, key: Option<&Value>, call: Call) -> Flow<()> {
        let span = call.span;
        self.reserve(2 * list.len(), span)?;
        let keys = list.iter().map(|item| match key {
            Some(key) => {
                self.unordered(call.name, |this| this.invoke(key, &mut [item.clone()], span))
            }
            None => Ok(item.clone()),
        });
        let keys = keys.collect::<Flow<Vec<_>>>()?;
        let order = self.merge_sort(&keys, 0..keys.len(), span)?;
        *list = List::new(order.into_iter().map(|index| list[index].clone()).collect());
        Ok(())
    }

    /// The indices in `part`, in stable order of their keys. `std`'s sorts cannot stop at an error.
    fn merge_sort(
        &mut self,
        keys: &[Value],
        part: std::ops::Range<usize>,
        span: SpanId,
    ) -> Flow<Vec<usize>> {
        if part.len() < 2 {
            return Ok(part.collect());
        }
        self.spend(part.len(), span)?;
        let middle = part.start + part.len() / 2;
        let mut left = self.merge_sort(keys, part.start..middle, span)?.into_iter().peekable();
        let mut right = self.merge_sort(keys, middle..part.end, span)?.into_iter().peekable();
        let mut merged = Vec::with_capacity(part.len());
        while let (Some(&a), Some(&b)) = (left.peek(), right.peek()) {
            merged.extend(match self.compare(&keys[a], &keys[b], span)? {
                Ordering::Greater => right.next(),
                Ordering::Less | Ordering::Equal => left.next(),
            });
        }
        merged.extend(left.chain(right));
        Ok(merged)
    }
}
