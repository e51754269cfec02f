//! Refuses a closure that would see a change which Rust hides from it.
//!
//! Ours shares the whole of a variable that it changes, or reaches through a `&mut`. Rust's captures
//! each field apart, and may move one, or keep only what one refers to. Other code can then assign
//! to that field between calls. In no other case does rustc let it change what a live closure uses.

use std::rc::Rc;

use super::value::{Address, Closure, Home, Store, Value, Watch};
use super::{Flow, Machine};
use crate::tree::{BodyId, SpanId};

const WATCHES_PER_STEP: usize = 8;

impl Machine<'_> {
    /// The watch of a new closure, if it needs one.
    pub(super) fn watch_captures(
        &mut self,
        body: BodyId,
        captured: &[Value],
        span: SpanId,
    ) -> Flow<Option<Rc<Watch>>> {
        let mut watch = None;
        for (capture, value) in self.bodies[body.0].captures.iter().zip(captured) {
            for part in &capture.parts {
                self.watch_part(value.clone(), part, &mut watch, span)?;
            }
        }
        Ok(watch)
    }

    /// Watches each variable that the way from `value` along `fields` passes through.
    fn watch_part(
        &mut self,
        mut value: Value,
        mut fields: &[usize],
        watch: &mut Option<Rc<Watch>>,
        span: SpanId,
    ) -> Flow<()> {
        loop {
            let (store, start, next) = match (&value, fields) {
                (Value::Shared(store), _) => (store, &[][..], store.get()),
                // Rust captures a slice whole.
                (Value::Reference(address), _)
                    if let Address { home: Home::Store(store), path, window: None } =
                        &**address =>
                {
                    self.follow(address, span)?;
                    (store, &path[..], self.whole(address).unwrap_or_default())
                }
                (Value::List(items) | Value::Record(_, items), [field, rest @ ..]) => {
                    (value, fields) = (items.get(*field).cloned().unwrap_or_default(), rest);
                    continue;
                }
                _ => return Ok(()),
            };
            let path = start.iter().map(|step| step.0).chain(fields.iter().copied()).collect();
            let mut watches = store.watches.take();
            self.spend(1 + watches.len() / WATCHES_PER_STEP, span)?;
            watches.retain(|(other, _)| other.strong_count() > 0);
            watches.push((Rc::downgrade(watch.get_or_insert_default()), path));
            store.watches.replace(watches);
            value = next;
        }
    }

    /// Call before changing what is at `address`, which is in `store`.
    pub(super) fn alert(&mut self, store: &Store, address: &Address, span: SpanId) -> Flow<()> {
        let mut watches = store.watches.borrow_mut();
        if watches.is_empty() {
            return Ok(());
        }
        self.spend(watches.len() / WATCHES_PER_STEP, span)?;
        watches.retain(|(watch, part)| {
            let Some(watch) = watch.upgrade() else { return false };
            if !watch.is_running.get() && part.iter().zip(&address.path).all(|(a, b)| *a == b.0) {
                watch.is_stale.set(true);
            }
            !watch.is_stale.get()
        });
        Ok(())
    }

    pub(super) fn invoke_watched(
        &mut self,
        closure: &Closure,
        watch: &Watch,
        arguments: &mut [Value],
        span: SpanId,
    ) -> Flow {
        if watch.is_stale.get() {
            let message = "something that this closure uses has been assigned to since it was made: \
                           make the closure after that, or copy the value with `let` first";
            return Err(self.refuse(span, message));
        }
        let was_running = watch.is_running.replace(true);
        let result = self.enter(closure.body, &closure.captured, arguments, span);
        watch.is_running.set(was_running);
        result
    }
}
