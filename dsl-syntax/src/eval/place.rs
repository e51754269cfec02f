//! Writing to variables and their parts.

use super::value::Value;
use super::{Exit, Flow, Machine};
use crate::int::{IntOp, IntType};
use crate::tree::{Expr, Place, Slot, SpanId};

/// A [`Place`] whose indices have been evaluated.
pub(super) struct Address {
    slot: Slot,
    path: Vec<(usize, SpanId)>,
}

impl<'t> Machine<'t> {
    pub(super) fn assign(&mut self, place: &'t Place, value: &'t Expr, span: SpanId) -> Flow {
        let value = self.eval(value)?;
        if place.path.is_empty() && !place.is_captured {
            // A closure that still shares the variable must have taken its old value for good.
            self.stack.as_mut_slice()[self.frame + place.slot.0] = value;
            return Ok(Value::Unit);
        }
        let address = self.address(place, span)?;
        match self.replace(&address, value)? {
            Value::Unit if place.path.is_empty() => {
                let message = "this closure outlives the call or turn that lent it the variable: \
                               pass the variable to it, or use a helper `fn`";
                Err(self.fail(span, message))
            }
            _ => Ok(Value::Unit),
        }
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
        let left = self.read(&address)?;
        let result = self.operate(op, &left, &right, ty, span)?;
        self.replace(&address, result)?;
        Ok(Value::Unit)
    }

    pub(super) fn lend(
        &mut self,
        place: &'t Place,
        slot: Slot,
        body: &'t Expr,
        span: SpanId,
    ) -> Flow {
        let address = self.address(place, span)?;
        self.stack[self.frame + slot.0] = self.replace(&address, Value::Unit)?;
        let outcome = self.eval(body);
        if !matches!(outcome, Err(Exit::Fail(_))) {
            let value = self.stack[self.frame + slot.0].exchange(Value::Unit);
            self.replace(&address, value)?;
        }
        outcome
    }

    /// For a place that is about to be changed.
    pub(super) fn address(&mut self, place: &'t Place, span: SpanId) -> Flow<Address> {
        if place.is_captured {
            self.effect(span)?;
        }
        let mut path = Vec::new();
        let mut steps = place.path.as_slice();
        while let [step, rest @ ..] = steps {
            path.push((self.int(step)? as usize, step.span));
            steps = rest;
        }
        Ok(Address { slot: place.slot, path })
    }

    fn read(&self, address: &Address) -> Flow {
        let mut value = &self.stack[self.frame + address.slot.0].current();
        for &(index, span) in &address.path {
            value = self.item(value, index, span)?;
        }
        Ok(value.clone())
    }

    /// Stores `value` at `address`, and returns what was there.
    pub(super) fn replace(&mut self, address: &Address, value: Value) -> Flow {
        let slot = self.frame + address.slot.0;
        if address.path.is_empty() {
            return Ok(self.stack.as_mut_slice()[slot].exchange(value));
        }
        let mut variable = self.stack[slot].exchange(Value::Unit);
        let mut target = &mut variable;
        for &(index, span) in &address.path {
            self.item(target, index, span)?;
            target = &mut self.unshare(target, span)?.items_mut()[index];
        }
        let old = std::mem::replace(target, value);
        self.stack[slot].exchange(variable);
        Ok(old)
    }
}
