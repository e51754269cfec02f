//! `BTreeSet`, `BTreeMap` and `BinaryHeap`, as lists that are kept in order.

use std::cmp::Ordering;
use std::rc::Rc;

use super::method::Call;
use super::value::{List, Value};
use super::{Flow, Machine};
use crate::method::{HeapMethod, Sorted};
use crate::tree::{Layout, SpanId, TypeId};

impl Machine<'_> {
    fn key<'v>(&self, item: &'v Value, is_map: bool, span: SpanId) -> Flow<&'v Value> {
        if is_map { self.item(item, 0, span) } else { Ok(item) }
    }

    /// Where `key` is, or else where it belongs.
    pub(super) fn locate(
        &mut self,
        sorted: &Value,
        key: &Value,
        is_map: bool,
        span: SpanId,
    ) -> Flow<Result<usize, usize>> {
        let items = self.items(sorted, span)?;
        let (mut low, mut high) = (0, items.len());
        while low < high {
            let middle = low.midpoint(high);
            self.spend(1, span)?;
            match self.compare(self.key(&items[middle], is_map, span)?, key, span)? {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(Ok(middle)),
                Ordering::Greater => high = middle,
            }
        }
        Ok(Err(low))
    }

    pub(super) fn insert(
        &mut self,
        list: &mut Value,
        at: usize,
        item: Value,
        span: SpanId,
    ) -> Flow<()> {
        let list = self.unshare(list, span)?;
        if at > list.len() {
            return Err(self.out_of_range(&Value::size(at), list.len(), span));
        }
        self.shift(list.len() - at, span)?;
        self.reserve(1, span)?;
        list.edit(|items| items.insert(at, item));
        Ok(())
    }

    /// Adds `item`, and returns the one with the same key that it replaces.
    fn put(
        &mut self,
        sorted: &mut Value,
        item: Value,
        is_map: bool,
        span: SpanId,
    ) -> Flow<Option<Value>> {
        match self.locate(sorted, self.key(&item, is_map, span)?, is_map, span)? {
            Ok(at) => {
                Ok(Some(std::mem::replace(&mut self.unshare(sorted, span)?.items_mut()[at], item)))
            }
            Err(at) => self.insert(sorted, at, item, span).map(|()| None),
        }
    }

    /// The collection of type `ty` that `collect` makes of these items.
    pub(super) fn gather(&mut self, list: List, ty: TypeId, span: SpanId) -> Flow {
        let layout = self.forms[ty.0].layout;
        if !matches!(layout, Layout::Set | Layout::Map | Layout::Heap) {
            return Ok(Value::List(Rc::new(list)));
        }
        self.reserve(2 * list.len(), span)?;
        let keys = list.iter().map(|item| self.key(item, layout == Layout::Map, span).cloned());
        let keys = keys.collect::<Flow<Vec<_>>>()?;
        let order = self.merge_sort(&keys, None, 0..keys.len(), span)?;
        let mut kept = Vec::new();
        for (position, &at) in order.iter().enumerate() {
            // Of equal keys the last stays.
            match order.get(position + 1).filter(|_| layout != Layout::Heap) {
                Some(&next) if self.compare(&keys[at], &keys[next], span)?.is_eq() => {}
                _ => kept.push(list[at].clone()),
            }
        }
        Ok(Value::list(kept))
    }

    /// Runs `source` to its end.
    fn drained(&mut self, source: Value, span: SpanId) -> Flow<List> {
        let (items, mut list) = (self.iterate(source, span)?, List::new(Vec::new()));
        self.drain_into(&mut list, items, span).map(|()| list)
    }

    pub(super) fn heap_method(
        &mut self,
        method: HeapMethod,
        heap: &mut Value,
        argument: Value,
        span: SpanId,
    ) -> Flow {
        let items = match method {
            HeapMethod::Push => List::new(vec![argument]),
            HeapMethod::Extend => self.drained(argument, span)?,
        };
        for item in items.iter() {
            let (Ok(at) | Err(at)) = self.locate(heap, item, false, span)?;
            self.insert(heap, at, item.clone(), span)?;
        }
        Ok(Value::Unit)
    }

    pub(super) fn sorted_method(
        &mut self,
        method: Sorted,
        is_map: bool,
        sorted: &mut Value,
        [first, second]: [Value; 2],
        Call { span, .. }: Call,
    ) -> Flow {
        let value_of = |this: &Self, item: &Value| this.item(item, 1, span).cloned();
        match method {
            Sorted::Contains => Ok(Value::Bool(self.locate(sorted, &first, is_map, span)?.is_ok())),
            Sorted::Get | Sorted::Index => {
                let found = self.locate(sorted, &first, is_map, span)?.ok();
                let item = found.map(|at| self.item(sorted, at, span)).transpose()?;
                let item = item.map(|it| if is_map { value_of(self, it) } else { Ok(it.clone()) });
                match (method, item.transpose()?) {
                    (Sorted::Get, item) => Ok(Value::option(item)),
                    (_, item) => {
                        item.ok_or_else(|| self.fail(span, format!("the map has no key {first}")))
                    }
                }
            }
            Sorted::Keys | Sorted::Values => {
                let (pairs, side) = (self.items(sorted, span)?, matches!(method, Sorted::Values));
                self.reserve(pairs.len(), span)?;
                let items = pairs.iter().map(|pair| self.item(pair, side.into(), span).cloned());
                self.iterator(Value::list(items.collect::<Flow<_>>()?), span)
            }
            Sorted::Range => {
                let items = self.within_range(sorted, &first, is_map, span)?;
                self.iterator(items, span)
            }
            Sorted::Combine(kept) => {
                let items = self.combine(sorted, &first, kept, span)?;
                self.iterator(Value::list(items), span)
            }
            Sorted::Lacks(kept) => {
                Ok(Value::Bool(self.combine(sorted, &first, kept, span)?.is_empty()))
            }
            Sorted::Insert if is_map => {
                let old = self.put(sorted, Value::pair(first, second), true, span)?;
                old.map(|old| value_of(self, &old)).transpose().map(Value::option)
            }
            Sorted::Insert => Ok(Value::Bool(self.put(sorted, first, false, span)?.is_none())),
            Sorted::Remove => {
                let found = self.locate(sorted, &first, is_map, span)?.ok();
                let list = self.unshare(sorted, span)?;
                self.shift(found.map_or(0, |at| list.len() - at), span)?;
                match found.map(|at| list.edit(|items| items.remove(at))) {
                    old if is_map => {
                        old.map(|old| value_of(self, &old)).transpose().map(Value::option)
                    }
                    old => Ok(Value::Bool(old.is_some())),
                }
            }
            Sorted::Extend | Sorted::Append => {
                let source = match method {
                    Sorted::Append => self.emptied(&first, span)?,
                    _ => first,
                };
                for item in self.drained(source, span)?.iter() {
                    self.put(sorted, item.clone(), is_map, span)?;
                }
                Ok(Value::Unit)
            }
            Sorted::Retain => {
                let mut kept = Vec::new();
                for pair in self.items(sorted, span)? {
                    let (key, mut value) =
                        (self.item(pair, 0, span)?.clone(), value_of(self, pair)?);
                    let verdict = self.lending(&mut value, span, |this, value| {
                        this.invoke(&first, &mut [key.clone(), value], span)
                    })?;
                    kept.extend(self.truth(&verdict, span)?.then(|| Value::pair(key, value)));
                }
                *sorted = Value::list(kept);
                Ok(Value::Unit)
            }
            Sorted::SplitOff => {
                let (Ok(at) | Err(at)) = self.locate(sorted, &first, is_map, span)?;
                let list = self.unshare(sorted, span)?;
                self.reserve(list.len() - at, span)?;
                Ok(Value::list(list.edit(|items| items.split_off(at))))
            }
        }
    }

    fn within_range(&mut self, sorted: &Value, range: &Value, is_map: bool, span: SpanId) -> Flow {
        let Value::Range(bounds) = range else { return Err(self.mistyped(span, "a range")) };
        if bounds.start.zip(bounds.end).is_some_and(|(start, end)| start > end) {
            return Err(self.fail(span, format!("the range {range} starts after its end")));
        }
        let items = self.items(sorted, span)?;
        let mut position = |bound: Option<i128>, is_inclusive| {
            let found = bound.map(|bound| self.locate(sorted, &Value::Int(bound), is_map, span));
            let found = found.transpose();
            found
                .map(|it| it.map(|it| it.map_or_else(|at| at, |at| at + usize::from(is_inclusive))))
        };
        let start = position(bounds.start, false)?.unwrap_or(0);
        let end = position(bounds.end, bounds.inclusive)?.unwrap_or(items.len());
        self.copy_of(items.get(start..end).unwrap_or_default(), span)
    }

    fn combine(&mut self, a: &Value, b: &Value, kept: [bool; 3], span: SpanId) -> Flow<Vec<Value>> {
        let (mut a, mut b, mut items) = (self.items(a, span)?, self.items(b, span)?, Vec::new());
        self.reserve(a.len() + b.len(), span)?;
        loop {
            let (order, item) = match (a.first(), b.first()) {
                (None, None) => return Ok(items),
                (Some(a), None) => (Ordering::Less, a),
                (None, Some(b)) => (Ordering::Greater, b),
                (Some(a), Some(b)) => {
                    self.compare(a, b, span).map(|it| (it, if it.is_le() { a } else { b }))?
                }
            };
            items.extend(kept[(order as i8 + 1) as usize].then(|| item.clone()));
            (a, b) = (&a[usize::from(order.is_le())..], &b[usize::from(order.is_ge())..]);
        }
    }
}
