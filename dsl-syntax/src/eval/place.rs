//! Reading and writing variables and their parts, by name or through a `&mut`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::value::{Address, Home, Store, Value};
use super::{Flow, Machine};
use crate::int::{IntOp, IntType};
use crate::tree::{Argument, Expr, Kind, Place, Root, SpanId, Step};

impl<'t> Machine<'t> {
    pub(super) fn assign(&mut self, place: &'t Place, value: &'t Expr, span: SpanId) -> Flow {
        let value = self.eval(value)?;
        if let (Root::Own(slot), []) = (&place.root, place.path.as_slice()) {
            // A closure that still shares the variable must have taken its old value for good.
            self.stack.as_mut_slice()[self.frame + slot.0] = value;
            return Ok(Value::Unit);
        }
        let address = self.address(place, span)?;
        self.replace(&address, value, span).map(|_| Value::Unit)
    }

    pub(super) fn update(
        &mut self,
        op: IntOp,
        place: &'t Place,
        value: &'t Expr,
        ty: IntType,
        span: SpanId,
    ) -> Flow {
        let (right, address) = (self.eval(value)?, self.address(place, span)?);
        let left = self.read(&address, span)?;
        let result = self.operate(op, &left, &right, ty, span)?;
        self.replace(&address, result, span)?;
        Ok(Value::Unit)
    }

    /// `&mut target`
    pub(super) fn borrow(&mut self, target: &'t Argument, span: SpanId) -> Flow {
        let mut address = match target {
            Argument::Value(temporary) => return self.eval(temporary).map(|it| self.temporary(it)),
            Argument::Borrowed(place) => self.address(place, span)?,
        };
        // An index that is out of range fails here, as it does in Rust.
        self.whole(&address)?;
        if let Home::Slot(slot) = address.home {
            address.home = Home::Store(self.share(slot));
        }
        Ok(Value::Reference(Rc::new(address)))
    }

    fn store(&mut self, value: Value) -> Rc<Store> {
        self.cells += 1;
        Rc::new(Store { value: Cell::new(value), age: self.cells, watches: RefCell::default() })
    }

    /// A `&mut` to a variable that has no name.
    pub(super) fn temporary(&mut self, value: Value) -> Value {
        let home = Home::Store(self.store(value));
        Value::Reference(Rc::new(Address { home, path: Vec::new(), window: None }))
    }

    /// Makes the variable at this position in the stack reachable from other frames.
    pub(super) fn share(&mut self, slot: usize) -> Rc<Store> {
        if let Value::Shared(store) = &self.stack[slot] {
            return store.clone();
        }
        let value = std::mem::take(&mut self.stack[slot]);
        let store = self.store(value);
        self.stack[slot] = Value::Shared(store.clone());
        store
    }

    pub(super) fn reference<'v>(&self, value: &'v Value, span: SpanId) -> Flow<&'v Rc<Address>> {
        match value {
            Value::Reference(address) => Ok(address),
            _ => Err(self.mistyped(span, "a `&mut`")),
        }
    }

    /// Like `eval`. Naming or taking a `&mut` is no step of its own: only its use is.
    pub(super) fn eval_reference(&mut self, expr: &'t Expr) -> Flow {
        match &expr.kind {
            Kind::Local(slot)
                if let reference @ Value::Reference(_) = &self.stack[self.frame + slot.0] =>
            {
                Ok(reference.clone())
            }
            Kind::Borrow(target)
                if let Argument::Borrowed(Place {
                    root: Root::Own(_) | Root::Captured(_), ..
                }) = **target =>
            {
                self.borrow(target, expr.span)
            }
            _ => self.eval(expr),
        }
    }

    /// Pays for copying or walking a path, which in a recursive type can be any length.
    pub(super) fn follow(&mut self, address: &Address, span: SpanId) -> Flow<()> {
        const FREE: usize = 8;
        match address.path.len().checked_sub(FREE) {
            Some(steps) => self.spend(steps, span),
            None => Ok(()),
        }
    }

    /// `*reference`
    pub(super) fn load(&mut self, reference: &Value, span: SpanId) -> Flow {
        let address = self.reference(reference, span)?;
        self.read(address, span)
    }

    /// For a place that is about to be changed.
    pub(super) fn address(&mut self, place: &'t Place, span: SpanId) -> Flow<Address> {
        let in_frame = |slot| Address { home: Home::Slot(slot), path: Vec::new(), window: None };
        let mut address = match &place.root {
            Root::Own(slot) => in_frame(self.frame + slot.0),
            Root::Captured(slot) => {
                self.effect(span)?;
                self.remote_changes += 1;
                in_frame(self.frame + slot.0)
            }
            Root::Referent(reference) => {
                let reference = self.eval_reference(reference)?;
                let address = self.reference(&reference, span)?;
                self.follow(address, span)?;
                Address::clone(address)
            }
        };
        let mut steps = place.path.as_slice();
        while let [step, rest @ ..] = steps {
            match step {
                Step::Item(at) => {
                    let index = self.int(at)? as usize;
                    self.descend(&mut address, index, at.span)?;
                }
                Step::Slice(at) => {
                    let range = self.eval(at)?;
                    let part = self.span_of(&range, self.length(&address, span)?, at.span)?;
                    address = narrowed(&address, part);
                }
            }
            steps = rest;
        }
        Ok(address)
    }

    /// Goes on to one item or field.
    pub(super) fn descend(&self, address: &mut Address, index: usize, span: SpanId) -> Flow<()> {
        let start = match address.window.take() {
            Some(window) if index >= window.len() => {
                return Err(self.out_of_range(&Value::size(index), window.len(), span));
            }
            window => window.map_or(0, |window| window.start),
        };
        address.path.push((start + index, span));
        Ok(())
    }

    pub(super) fn length(&self, address: &Address, span: SpanId) -> Flow<usize> {
        match &address.window {
            Some(window) => Ok(window.len()),
            None => Ok(self.items(&self.whole(address)?, span)?.len()),
        }
    }

    /// What is at `address`, whatever its window.
    pub(super) fn whole(&self, address: &Address) -> Flow {
        let variable = match &address.home {
            Home::Slot(slot) => self.stack.as_slice()[*slot].current(),
            Home::Store(store) => store.get(),
        };
        if address.path.is_empty() {
            return Ok(variable);
        }
        let mut value = &variable;
        for &(index, span) in &address.path {
            value = self.item(value, index, span)?;
        }
        Ok(value.clone())
    }

    pub(super) fn read(&mut self, address: &Address, span: SpanId) -> Flow {
        self.follow(address, span)?;
        let whole = self.whole(address)?;
        let Some(window) = &address.window else { return Ok(whole) };
        match self.items(&whole, span)?.get(window.clone()) {
            Some(items) => self.copy_of(items, span),
            None => Err(self.mistyped(span, "a list that is still as long")),
        }
    }

    /// Has `change` work on what is at `address`, which nothing else can see meanwhile.
    pub(super) fn change_at<T>(
        &mut self,
        address: &Address,
        span: SpanId,
        change: impl FnOnce(&mut Self, &mut Value) -> Flow<T>,
    ) -> Flow<T> {
        let mut value = match address.window {
            Some(_) => self.read(address, span)?,
            None => self.replace(address, Value::Unit, span)?,
        };
        let result = change(self, &mut value)?;
        self.replace(address, value, span)?;
        Ok(result)
    }

    /// Stores `value` at `address`, and returns what was there.
    pub(super) fn replace(&mut self, address: &Address, value: Value, span: SpanId) -> Flow {
        let mut variable = match &address.home {
            Home::Slot(slot) => {
                if let Value::Shared(store) = &self.stack.as_slice()[*slot] {
                    self.alert(&store.clone(), address, span)?;
                }
                self.stack.as_mut_slice()[*slot].exchange(Value::Unit)
            }
            Home::Store(store) => {
                self.alert(store, address, span)?;
                self.change_of(store.age, span)?;
                self.remote_changes += 1;
                store.value.take()
            }
        };
        let mut target = &mut variable;
        for &(index, span) in &address.path {
            self.item(target, index, span)?;
            target = match target {
                Value::Option(Some(item)) => Rc::make_mut(item),
                list => &mut self.unshare(list, span)?.items_mut()[index],
            };
        }
        let old = match &address.window {
            None => std::mem::replace(target, value),
            Some(window) => {
                let mut new = self.items(&value, span)?.to_vec();
                match self.unshare(target, span)?.items_mut().get_mut(window.clone()) {
                    Some(old) if old.len() == new.len() => old.swap_with_slice(&mut new),
                    _ => return Err(self.mistyped(span, "a slice of the same length")),
                }
                Value::list(new)
            }
        };
        match &address.home {
            Home::Slot(slot) => drop(self.stack.as_mut_slice()[*slot].exchange(variable)),
            Home::Store(store) => store.value.set(variable),
        }
        Ok(old)
    }
}

/// Some of the items at `address`.
pub(super) fn narrowed(address: &Address, part: std::ops::Range<usize>) -> Address {
    let start = address.window.as_ref().map_or(0, |window| window.start);
    Address { window: Some(start + part.start..start + part.end), ..address.clone() }
}
