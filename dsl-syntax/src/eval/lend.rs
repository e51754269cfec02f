//! The methods that return a `&mut` into their receiver.

use std::rc::Rc;

use super::method::Call;
use super::place::narrowed;
use super::value::{Address, List, Value};
use super::{Flow, Machine};
use crate::method::{EntryMethod, Lend};
use crate::tree::SpanId;

impl Machine<'_> {
    /// A `&mut` to what is at `path` from `address`.
    fn lent(&mut self, address: &Address, path: &[usize], span: SpanId) -> Flow {
        self.follow(address, span)?;
        let mut part = address.clone();
        path.iter().try_for_each(|&index| self.descend(&mut part, index, span))?;
        Ok(Value::Reference(Rc::new(part)))
    }

    fn all_lent(&mut self, address: &Address, then: &[usize], span: SpanId) -> Flow<Vec<Value>> {
        let length = self.length(address, span)?;
        self.reserve(length, span)?;
        let paths = (0..length).map(|index| [&[index], then].concat());
        paths.map(|path| self.lent(address, &path, span)).collect()
    }

    /// What is at `address`, with a `&mut` in place of each of its parts.
    pub(super) fn lent_parts(&mut self, address: &Address, span: SpanId) -> Flow {
        Ok(match self.whole(address)? {
            Value::Option(Some(_)) => Value::option(Some(self.lent(address, &[0], span)?)),
            Value::List(_) => Value::list(self.all_lent(address, &[], span)?),
            Value::Record(variant, _) => {
                Value::Record(variant, Rc::new(List::new(self.all_lent(address, &[], span)?)))
            }
            other => other,
        })
    }

    /// Has `work` use a `&mut` to `value`.
    pub(super) fn lending<T>(
        &mut self,
        value: &mut Value,
        span: SpanId,
        work: impl FnOnce(&mut Self, Value) -> Flow<T>,
    ) -> Flow<T> {
        let reference = self.temporary(std::mem::take(value));
        let result = work(self, reference.clone())?;
        *value = self.load(&reference, span)?;
        Ok(result)
    }

    pub(super) fn lend(
        &mut self,
        method: Lend,
        receiver: Value,
        argument: Value,
        call: Call,
    ) -> Flow {
        let span = call.span;
        let address = &**self.reference(&receiver, span)?;
        let window = |part| Value::Reference(Rc::new(narrowed(address, part)));
        let items = match method {
            Lend::Whole => return Ok(receiver),
            Lend::Parts => return self.lent_parts(address, span),
            Lend::Entry => return Ok(Value::pair(receiver, argument)),
            Lend::Get | Lend::First | Lend::Last => {
                let length = self.length(address, span)?;
                let index = match method {
                    Lend::Get => self.size(&argument, span)?,
                    Lend::Last => length.saturating_sub(1),
                    _ => 0,
                };
                let item = (index < length).then(|| self.lent(address, &[index], span));
                return item.transpose().map(Value::option);
            }
            Lend::Value => {
                let found = self.locate(&self.whole(address)?, &argument, true, span)?;
                let value = found.ok().map(|index| self.lent(address, &[index, 1], span));
                return value.transpose().map(Value::option);
            }
            Lend::Insert | Lend::GetOrInsert | Lend::GetOrInsertWith => {
                let is_none = matches!(self.whole(address)?, Value::Option(None));
                let item = match method {
                    Lend::GetOrInsertWith if is_none => {
                        Some(self.invoke(&argument, &mut [], span)?)
                    }
                    _ => (is_none || matches!(method, Lend::Insert)).then_some(argument),
                };
                if item.is_some() {
                    self.replace(address, Value::option(item), span)?;
                }
                return self.lent(address, &[0], span);
            }
            Lend::SplitAt => {
                let length = self.length(address, span)?;
                let middle = self.below(&argument, length + 1, length, span)?;
                return Ok(Value::pair(window(0..middle), window(middle..length)));
            }
            Lend::Chunks => {
                let (length, size) = (self.length(address, span)?, self.nonzero(&argument, call)?);
                self.reserve(length / size * (address.path.len() + 1), span)?;
                let starts = (0..length).step_by(size);
                Value::list(
                    starts.map(|at| window(at..length.min(at.saturating_add(size)))).collect(),
                )
            }
            Lend::Iter => self.lent_parts(address, span)?,
            Lend::Values => Value::list(self.all_lent(address, &[1], span)?),
            Lend::Pairs => {
                let (map, values) = (self.whole(address)?, self.all_lent(address, &[1], span)?);
                let pairs = self.items(&map, span)?.iter().zip(values);
                let pairs =
                    pairs.map(|(pair, it)| Ok(Value::pair(self.item(pair, 0, span)?.clone(), it)));
                Value::list(pairs.collect::<Flow<_>>()?)
            }
        };
        self.iterator(items, span)
    }

    /// An entry is the pair of a `&mut` to the map, and a key.
    pub(super) fn entry(
        &mut self,
        method: EntryMethod,
        entry: Value,
        argument: Value,
        span: SpanId,
    ) -> Flow {
        let address = self.reference(self.item(&entry, 0, span)?, span)?.clone();
        let key = self.item(&entry, 1, span)?.clone();
        let found = self.locate(&self.whole(&address)?, &key, true, span)?;
        let (index, value) = match (method, found) {
            (EntryMethod::AndModify, Ok(index)) => {
                let value = self.lent(&address, &[index, 1], span)?;
                return self.invoke(&argument, &mut [value], span).map(|_| entry);
            }
            (EntryMethod::AndModify, Err(_)) => return Ok(entry),
            (_, Ok(index)) => return self.lent(&address, &[index, 1], span),
            (EntryMethod::OrInsert, Err(index)) => (index, argument),
            (EntryMethod::OrInsertWith, Err(index)) => {
                (index, self.invoke(&argument, &mut [], span)?)
            }
        };
        self.change_at(&address, span, |this, map| {
            this.insert(map, index, Value::pair(key, value), span)
        })?;
        self.lent(&address, &[index, 1], span)
    }
}
