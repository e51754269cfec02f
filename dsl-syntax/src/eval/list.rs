//! Tuples, structs, arrays, slices, `Vec` and `VecDeque`.

use std::rc::Rc;
use std::sync::Arc;

use super::method::Call;
use super::value::{Address, List, Value};
use super::{Exit, Flow, Machine};
use crate::method::{ListEdit, ListMethod};
use crate::tree::{Expr, Kind, SpanId, Variant};

impl<'t> Machine<'t> {
    pub(super) fn list(&mut self, items: &'t [Expr], span: SpanId) -> Flow {
        self.reserve(items.len(), span)?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.push(self.eval(item)?);
        }
        Ok(Value::list(values))
    }

    pub(super) fn construct(
        &mut self,
        variant: &Arc<Variant>,
        fields: &'t [(usize, Expr)],
        base: &'t Option<Box<Expr>>,
        span: SpanId,
    ) -> Flow {
        self.reserve(variant.fields.len(), span)?;
        let mut values = vec![Value::Unit; variant.fields.len()];
        for (position, field) in fields {
            values[*position] = self.eval(field)?;
        }
        if let Some(base) = base {
            let base = self.eval(base)?;
            for (position, value) in values.iter_mut().enumerate() {
                if fields.iter().all(|field| field.0 != position) {
                    *value = self.item(&base, position, span)?.clone();
                }
            }
        }
        Ok(Value::Record(variant.clone(), Rc::new(List::new(values))))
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
        // Looking through a `&mut` to a sub-slice would copy all of it.
        if let Kind::Deref(reference) = &list.kind {
            let (reference, index) = (self.eval_reference(reference)?, self.int(index)?);
            let mut address = Address::clone(self.reference(&reference, span)?);
            self.descend(&mut address, index as usize, span)?;
            return self.read(&address, span);
        }
        let (list, index) = (self.eval(list)?, self.int(index)?);
        self.item(&list, index as usize, span).cloned()
    }

    pub(super) fn slice(&mut self, list: &'t Expr, range: &'t Expr, span: SpanId) -> Flow {
        let (list, range) = (self.eval(list)?, self.eval(range)?);
        let items = self.items(&list, span)?;
        self.copy_of(&items[self.span_of(&range, items.len(), span)?], span)
    }

    /// The positions that `range` takes from a list of `length` items.
    pub(super) fn span_of(
        &self,
        range: &Value,
        length: usize,
        span: SpanId,
    ) -> Flow<std::ops::Range<usize>> {
        let Value::Range(bounds) = range else { return Err(self.mistyped(span, "a range")) };
        let (start, end) = bounds.positions();
        match end.unwrap_or(length) {
            end if start <= end && end <= length => Ok(start..end),
            _ => Err(self.out_of_range(range, length, span)),
        }
    }

    /// Its items or fields.
    pub(super) fn items<'v>(&self, list: &'v Value, span: SpanId) -> Flow<&'v [Value]> {
        match list {
            Value::List(items) | Value::Record(_, items) => Ok(items),
            Value::Option(Some(item)) => Ok(std::slice::from_ref(item)),
            _ => Err(self.mistyped(span, "a list or tuple")),
        }
    }

    pub(super) fn item<'v>(&self, list: &'v Value, index: usize, span: SpanId) -> Flow<&'v Value> {
        let items = self.items(list, span)?;
        items.get(index).ok_or_else(|| self.out_of_range(&Value::size(index), items.len(), span))
    }

    pub(super) fn out_of_range(&self, index: &Value, length: usize, span: SpanId) -> Exit {
        self.fail(span, format!("index {index} is out of range for a list of length {length}"))
    }

    /// The list in `value`, copied first if anything else holds it.
    pub(super) fn unshare<'v>(&mut self, value: &'v mut Value, span: SpanId) -> Flow<&'v mut List> {
        let (Value::List(list) | Value::Record(_, list)) = value else {
            return Err(self.mistyped(span, "a list or tuple"));
        };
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

    /// Opening or closing a gap is one copy of memory, far cheaper than evaluating an expression.
    pub(super) fn shift(&mut self, items: usize, span: SpanId) -> Flow<()> {
        self.spend(items / 128, span)
    }

    /// Takes all the items of the collection that `reference` refers to.
    pub(super) fn emptied(&mut self, reference: &Value, span: SpanId) -> Flow {
        self.replace(self.reference(reference, span)?, Value::list(Vec::new()), span)
    }

    pub(super) fn list_method(
        &mut self,
        method: ListMethod,
        list: &Value,
        [argument, second]: &[Value; 2],
        call: Call,
    ) -> Flow {
        let (items, span) = (self.items(list, call.span)?, call.span);
        Ok(match method {
            ListMethod::Len => Value::size(items.len()),
            ListMethod::IsEmpty => Value::Bool(items.is_empty()),
            ListMethod::First => Value::option(items.first().cloned()),
            ListMethod::Last => Value::option(items.last().cloned()),
            ListMethod::Get => Value::option(items.get(self.size(argument, span)?).cloned()),
            ListMethod::GetRange => match self.span_of(argument, items.len(), span) {
                Ok(part) => Value::option(Some(self.copy_of(&items[part], span)?)),
                Err(_) if matches!(argument, Value::Range(_)) => Value::Option(None),
                Err(exit) => return Err(exit),
            },
            ListMethod::Rchunks => {
                self.parts(items.rchunks(self.nonzero(argument, call)?), span)?
            }
            ListMethod::Contains => {
                for item in items {
                    self.spend(1, span)?;
                    if self.equal(item, argument, span)? {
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
            ListMethod::StartsWith | ListMethod::EndsWith => {
                let length = self.items(argument, span)?.len().min(items.len());
                let start =
                    if let ListMethod::EndsWith = method { items.len() - length } else { 0 };
                let part = self.copy_of(&items[start..start + length], span)?;
                Value::Bool(self.equal(&part, argument, span)?)
            }
            ListMethod::Repeat => {
                let length = items.len().saturating_mul(self.size(argument, span)?);
                self.reserve(length, span)?;
                Value::list(items.iter().cycle().take(length).cloned().collect())
            }
            ListMethod::BinarySearch => self.binary_search(list, argument, None, call)?,
            ListMethod::BinarySearchByKey => {
                self.binary_search(list, argument, Some(second), call)?
            }
            ListMethod::PartitionPoint => self.partition_point(items, argument, call)?,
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
        self.iterator(Value::list(parts), span)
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
    pub(super) fn below(
        &self,
        index: &Value,
        limit: usize,
        length: usize,
        span: SpanId,
    ) -> Flow<usize> {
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
        let (length, was_ordered) = (list.len(), list.is_ordered.get());
        match edit {
            ListEdit::Insert
            | ListEdit::Remove
            | ListEdit::PushFront
            | ListEdit::PopFront
            | ListEdit::TryRemove
            | ListEdit::Drain => self.shift(length, span)?,
            ListEdit::Reverse | ListEdit::Fill | ListEdit::RotateLeft | ListEdit::RotateRight => {
                self.spend(length / 16, span)?;
            }
            _ => {}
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
                // A list is often kept in order by searching it and inserting there.
                let near = &list[at.saturating_sub(1)..list.len().min(at + 2)];
                list.is_ordered.set(was_ordered && self.stay_ordered(near, span)?);
            }
            ListEdit::Remove => {
                let item = element(&first).map(|at| list.edit(|items| items.remove(at)));
                list.is_ordered.set(was_ordered);
                return item;
            }
            ListEdit::SwapRemove => {
                return element(&first).map(|at| list.edit(|items| items.swap_remove(at)));
            }
            ListEdit::Swap => list.items_mut().swap(element(&first)?, element(&second)?),
            ListEdit::Reverse => list.items_mut().reverse(),
            ListEdit::RotateLeft => list.items_mut().rotate_left(boundary(&first)?),
            ListEdit::RotateRight => list.items_mut().rotate_right(boundary(&first)?),
            ListEdit::Sort(by) => self.sort(list, (by, &first), true, call)?,
            ListEdit::SortUnstable(by) => self.sort(list, (by, &first), false, call)?,
            ListEdit::PushFront => {
                self.reserve(1, span)?;
                list.edit(|items| items.insert(0, first));
            }
            ListEdit::PopFront | ListEdit::TryRemove => {
                let at = if let ListEdit::PopFront = edit { 0 } else { self.size(&first, span)? };
                return Ok(Value::option(
                    (at < length).then(|| list.edit(|items| items.remove(at))),
                ));
            }
            ListEdit::Drain => {
                let part = self.span_of(&first, length, span)?;
                self.reserve(part.len(), span)?;
                return self.iterator(Value::list(list.edit(|it| it.drain(part).collect())), span);
            }
            ListEdit::Append => {
                let items = self.emptied(&first, span).and_then(|it| self.iterate(it, span))?;
                self.drain_into(list, items, span)?;
            }
            ListEdit::CopyFrom => match self.items(&first, span)? {
                source if source.len() == length => {
                    self.spend(length, span).map(|()| list.items_mut().clone_from_slice(source))?;
                }
                source => {
                    let message =
                        format!("the slices differ in length: {length} and {}", source.len());
                    return Err(self.fail(span, message));
                }
            },
            ListEdit::Reserve => {}
            ListEdit::ResizeWith => {
                let wanted = self.size(&first, span)?;
                list.edit(|items| items.truncate(wanted));
                while list.len() < wanted {
                    let item = self.invoke(&second, &mut [], span)?;
                    self.push(list, item, span)?;
                }
            }
            ListEdit::RetainMut => {
                for item in std::mem::replace(list, List::new(Vec::new())).items_mut() {
                    if self.lending(item, span, |this, item| this.holds(&first, &item, span))? {
                        self.push(list, item.clone(), span)?;
                    }
                }
            }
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
            ListEdit::Dedup => self.dedup(list, None, call)?,
            ListEdit::DedupByKey => self.dedup(list, Some(&first), call)?,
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

    fn dedup(&mut self, list: &mut List, key: Option<&Value>, call: Call) -> Flow<()> {
        // With nothing to compare, `std` asks for no key.
        if list.len() < 2 {
            return Ok(());
        }
        let (span, mut last) = (call.span, None);
        for item in &*std::mem::replace(list, List::new(Vec::new())) {
            let key = match key {
                Some(key) => {
                    let item = self.temporary(item.clone());
                    self.unordered(call.name, |this| this.invoke(key, &mut [item], span))?
                }
                None => item.clone(),
            };
            self.spend(1, span)?;
            if !last.replace(key.clone()).map_or(Ok(false), |last| self.equal(&last, &key, span))? {
                self.push(list, item.clone(), span)?;
            }
        }
        Ok(())
    }
}
