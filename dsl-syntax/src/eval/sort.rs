//! Sorting, and searching what is sorted. Where `std` leaves the result open, these refuse.

use std::cmp::Ordering;

use super::method::Call;
use super::value::{List, Value};
use super::{Flow, Machine};
use crate::method::SortBy;
use crate::standard::Standard;
use crate::tree::SpanId;

const SEVERAL_MATCH: &str = "several items match, and Rust may find any: use `partition_point`";

/// Whether a glance shows that `value` holds no `&mut`, through which it could change unseen.
fn is_small_data(value: &Value, depth: usize) -> bool {
    match value {
        Value::Int(_) | Value::Bool(_) | Value::Text(_) | Value::Option(None) => true,
        _ if depth == 0 => false,
        Value::Option(Some(item)) => is_small_data(item, depth - 1),
        Value::List(items) | Value::Record(_, items) => {
            items.len() <= 8 && items.iter().all(|item| is_small_data(item, depth - 1))
        }
        _ => false,
    }
}

impl Machine<'_> {
    pub(super) fn sort(
        &mut self,
        list: &mut List,
        (by, function): (SortBy, &Value),
        is_stable: bool,
        call: Call,
    ) -> Flow<()> {
        // With nothing to compare, `std` calls no closure.
        if list.len() < 2 {
            return Ok(());
        }
        let span = call.span;
        self.reserve(2 * list.len(), span)?;
        let order = self.unordered(call.name, |this| {
            let keys = match by {
                SortBy::Key => this.mapped(list, function, span)?,
                SortBy::Item | SortBy::Comparison => list.to_vec(),
            };
            let comparison = matches!(by, SortBy::Comparison).then_some(function);
            let order = this.merge_sort(&keys, comparison, 0..keys.len(), span)?;
            for pair in order.windows(2).filter(|_| comparison.is_some() || !is_stable) {
                let (a, b) = (&keys[pair[0]], &keys[pair[1]]);
                let forward = this.compare_by(comparison, a, b, span)?;
                let problem = if forward != this.compare_by(comparison, b, a, span)?.reverse() {
                    "this comparison is not an order: it contradicts itself when its sides are swapped"
                } else if !is_stable && forward.is_eq() && !this.are_alike(&list[pair[0]], &list[pair[1]], span) {
                    "an unstable sort may leave items that tie in any order: drop the `unstable`"
                } else {
                    continue;
                };
                return Err(this.refuse(span, problem));
            }
            Ok(order)
        })?;
        *list = List::new(order.into_iter().map(|index| list[index].clone()).collect());
        Ok(())
    }

    /// Items that cannot be compared count as different.
    fn are_alike(&mut self, a: &Value, b: &Value, span: SpanId) -> bool {
        self.equal(a, b, span).unwrap_or(false)
    }

    fn mapped(&mut self, items: &[Value], function: &Value, span: SpanId) -> Flow<Vec<Value>> {
        items.iter().map(|item| self.invoke(function, &mut [item.clone()], span)).collect()
    }

    /// With no `comparison`, by their own order.
    pub(super) fn compare_by(
        &mut self,
        comparison: Option<&Value>,
        a: &Value,
        b: &Value,
        span: SpanId,
    ) -> Flow<Ordering> {
        let Some(comparison) = comparison else { return self.compare(a, b, span) };
        let order = self.invoke(comparison, &mut [a.clone(), b.clone()], span)?;
        self.order(&order, span)
    }

    /// The indices in `part`, in stable order of their keys. `std`'s sorts cannot stop at an error.
    pub(super) fn merge_sort(
        &mut self,
        keys: &[Value],
        comparison: Option<&Value>,
        part: std::ops::Range<usize>,
        span: SpanId,
    ) -> Flow<Vec<usize>> {
        if part.len() < 2 {
            return Ok(part.collect());
        }
        self.spend(part.len(), span)?;
        let middle = part.start + part.len() / 2;
        let left = self.merge_sort(keys, comparison, part.start..middle, span)?;
        let right = self.merge_sort(keys, comparison, middle..part.end, span)?;
        let (mut left, mut right) = (left.into_iter().peekable(), right.into_iter().peekable());
        let mut merged = Vec::with_capacity(part.len());
        while let (Some(&a), Some(&b)) = (left.peek(), right.peek()) {
            merged.extend(match self.compare_by(comparison, &keys[a], &keys[b], span)? {
                Ordering::Greater => right.next(),
                Ordering::Less | Ordering::Equal => left.next(),
            });
        }
        merged.extend(left.chain(right));
        Ok(merged)
    }

    pub(super) fn binary_search(
        &mut self,
        list: &Value,
        wanted: &Value,
        key: Option<&Value>,
        call: Call,
    ) -> Flow {
        let span = call.span;
        let items = self.items(list, span)?;
        if let (Value::List(known), None) = (list, key)
            && self.is_ordered(known, span)?
        {
            let at = match self.locate(list, wanted, false, span)? {
                Ok(at) => at,
                Err(at) => return Ok(Value::standard(Standard::Err, Some(Value::size(at)))),
            };
            for neighbour in [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| items.get(at))
            {
                if self.compare(neighbour, wanted, span)?.is_eq() {
                    return Err(self.refuse(span, SEVERAL_MATCH));
                }
            }
            return Ok(Value::standard(Standard::Ok, Some(Value::size(at))));
        }
        let orders = self.probe(items, call, |this, item| match key {
            Some(key) => {
                let key = this.invoke(key, &mut [item.clone()], span)?;
                this.compare(&key, wanted, span)
            }
            None => this.compare(item, wanted, span),
        })?;
        let before = Some(Value::size(orders.partition_point(|order| order.is_lt())));
        match orders.iter().filter(|order| order.is_eq()).count() {
            0 => Ok(Value::standard(Standard::Err, before)),
            1 => Ok(Value::standard(Standard::Ok, before)),
            _ => Err(self.refuse(span, SEVERAL_MATCH)),
        }
    }

    /// The list remembers a yes, so that searching it again need not look at every item.
    fn is_ordered(&mut self, list: &List, span: SpanId) -> Flow<bool> {
        if !list.is_ordered.get() {
            list.is_ordered.set(self.stay_ordered(list, span)?);
        }
        Ok(list.is_ordered.get())
    }

    /// Whether `items` are in order, and only a change to their list can alter that.
    pub(super) fn stay_ordered(&mut self, items: &[Value], span: SpanId) -> Flow<bool> {
        self.spend(items.len(), span)?;
        if !items.iter().all(|item| is_small_data(item, 2)) {
            return Ok(false);
        }
        for pair in items.windows(2) {
            if self.compare(&pair[0], &pair[1], span)?.is_gt() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn partition_point(
        &mut self,
        items: &[Value],
        predicate: &Value,
        call: Call,
    ) -> Flow {
        let orders = self.probe(items, call, |this, item| {
            Ok(true.cmp(&this.holds(predicate, item, call.span)?))
        })?;
        Ok(Value::size(orders.partition_point(|order| order.is_eq())))
    }

    /// Looks at every item, since a search that skips some is defined only if they are in order.
    fn probe(
        &mut self,
        items: &[Value],
        Call { name, span, .. }: Call,
        mut order_of: impl FnMut(&mut Self, &Value) -> Flow<Ordering>,
    ) -> Flow<Vec<Ordering>> {
        self.spend(items.len(), span)?;
        let orders: Vec<_> =
            self.unordered(name, |this| items.iter().map(|item| order_of(this, item)).collect())?;
        if !orders.is_sorted() {
            return Err(
                self.fail(span, format!("the list is not in the order that `{name}` needs"))
            );
        }
        Ok(orders)
    }
}
