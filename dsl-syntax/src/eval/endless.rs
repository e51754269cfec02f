//! Finds loops that can never end, long before a large variant's budget would.

use std::rc::Rc;

use super::value::Value;
use super::{Flow, Machine, failure};
use crate::tree::{Loop, SpanId};

/// By then, a mistake in the loop's body has had the chance to give its own error.
const FIRST_LOOK: u64 = 1 << 8;

/// All that decides what a `loop` or `while` does from one turn on.
pub(super) struct Snapshot {
    variables: Vec<Value>,
    remote_changes: u64,
}

impl Machine<'_> {
    /// Call before each turn. The snapshot is renewed as the turns double, so any cycle is met.
    pub(super) fn check_progress(
        &mut self,
        repeat: &Loop,
        can_end: bool,
        snapshot: &mut Option<Snapshot>,
        span: SpanId,
    ) -> Flow<()> {
        let [outer @ .., active] = self.activations.as_slice() else { return Ok(()) };
        if active.turns < FIRST_LOOK {
            return Ok(());
        }
        let variables = &self.stack[self.frame..self.frame + repeat.outer_slots];
        let is_repeated = |earlier: &Snapshot| {
            earlier.remote_changes == self.remote_changes
                && earlier.variables.iter().zip(variables).rev().all(|(a, b)| is_same(a, b))
        };
        let reason = if !can_end {
            "nothing leaves it"
        } else if snapshot.as_ref().is_some_and(is_repeated) {
            "its variables come back to the values that they had before"
        } else {
            if active.turns.is_power_of_two() {
                let variables = variables.iter().map(Value::current).collect();
                *snapshot = Some(Snapshot { variables, remote_changes: self.remote_changes });
            }
            return Ok(());
        };
        Err(failure(format!("this loop never ends: {reason}"), None, self.position(span, outer)))
    }
}

/// What the snapshot holds is copied before it is changed, so the same pointer is the same value.
fn is_same(earlier: &Value, slot: &Value) -> bool {
    match (earlier, slot) {
        (_, Value::Shared(store)) => is_same(earlier, &store.get()),
        (Value::Unit, Value::Unit) | (Value::Program, Value::Program) => true,
        (Value::Int(a), Value::Int(b)) => a == b,
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Text(a), Value::Text(b)) => std::sync::Arc::ptr_eq(a, b),
        (Value::Chunk(a), Value::Chunk(b)) => {
            (a.rank(), a.index(), a.len()) == (b.rank(), b.index(), b.len())
        }
        (Value::List(a), Value::List(b)) => Rc::ptr_eq(a, b),
        (Value::Record(first, a), Value::Record(second, b)) => {
            first.discriminant == second.discriminant && (Rc::ptr_eq(a, b) || a.is_empty())
        }
        (Value::Option(Some(a)), Value::Option(Some(b))) => is_same(a, b),
        (Value::Option(None), Value::Option(None)) => true,
        (Value::Reference(a), Value::Reference(b)) => Rc::ptr_eq(a, b),
        (Value::Range(a), Value::Range(b)) => Rc::ptr_eq(a, b),
        (Value::Iter(a), Value::Iter(b)) => Rc::ptr_eq(a, b),
        (Value::Function(a), Value::Function(b)) => Rc::ptr_eq(a, b),
        _ => false,
    }
}
