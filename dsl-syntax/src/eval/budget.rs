//! Limits on an evaluation's time, stack and memory.

use ringsmith_compiler::internal::Shape;

use super::value::{Link, live_items, live_links};
use super::{Exit, Flow, Machine, failure};
use crate::fault::ANY_RUST;
use crate::tree::SpanId;

const BASE_STEPS: u64 = 1 << 23;
/// A ring takes about 50.
const STEPS_PER_CHUNK: u64 = 512;
/// Also keeps the number of a site within its type.
const MAX_STEPS: u64 = u32::MAX as u64;
/// Of expressions, calls and iterators together.
const MAX_DEPTH: usize = 10_000;
/// Many times what `MAX_DEPTH` takes unoptimised. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;
const MAX_LIVE_ITEMS: usize = 1 << 24;
const MAX_LIVE_LINKS: usize = 1 << 14;

const TOO_DEEP: &str = "this recursion is too deep: check that it ends, or write it as a loop";

/// Runs `work` on a thread whose stack is known to be enough, unlike the caller's.
pub(crate) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| format!("cannot start a thread to evaluate on: {error}"))?;
        thread.join().map_err(|_| "Ringsmith panicked on this function, which is a bug".into())
    })
}

pub(super) struct Budget {
    steps: u64,
    pub(super) steps_left: u64,
    pub(super) depth_left: usize,
}

impl Budget {
    /// Grows with the variant, so that an endless loop in a small one is found quickly.
    pub(super) fn new(shape: Option<Shape>) -> Self {
        let chunks = shape.map_or(0, |shape| {
            shape.ranks() * shape.ranks().max(shape.input_chunks()).max(shape.output_chunks())
        });
        let steps = (BASE_STEPS + STEPS_PER_CHUNK * chunks as u64).min(MAX_STEPS);
        Self { steps, steps_left: steps, depth_left: MAX_DEPTH }
    }
}

impl Machine<'_> {
    pub(super) fn spend(&mut self, steps: usize, span: SpanId) -> Flow<()> {
        self.budget.steps_left = self.budget.steps_left.saturating_sub(steps as u64);
        if self.budget.steps_left == 0 { Err(self.exhausted(span)) } else { Ok(()) }
    }

    /// Call before making room for `items` more list items.
    pub(super) fn reserve(&mut self, items: usize, span: SpanId) -> Flow<()> {
        if live_items().saturating_add(items) > MAX_LIVE_ITEMS {
            let message =
                format!("all lists and tuples together are limited to {MAX_LIVE_ITEMS} items");
            return Err(self.refuse(span, message));
        }
        self.spend(items, span)
    }

    /// Call before adding `slots` variables to the stack.
    pub(super) fn reserve_frame(&mut self, slots: usize, span: SpanId) -> Flow<()> {
        if self.stack.len() + slots > MAX_LIVE_ITEMS {
            return Err(self.fail(span, TOO_DEEP));
        }
        self.spend(slots, span)
    }

    pub(super) fn link(&self, span: SpanId) -> Flow<Link> {
        if live_links() >= MAX_LIVE_LINKS {
            let message =
                format!("at most {MAX_LIVE_LINKS} closures and iterators can exist at once");
            return Err(self.refuse(span, message));
        }
        Ok(Link::new())
    }

    /// Counts one turn of the innermost loop.
    pub(super) fn turn(&mut self) {
        if let [.., innermost] = &mut *self.activations {
            innermost.turns += 1;
        }
    }

    /// The error for having no steps or no depth left.
    pub(super) fn exhausted(&self, span: SpanId) -> Exit {
        if self.budget.steps_left > 0 {
            let call = self.activations.iter().rev().find(|activation| activation.turns == 0);
            return self.fail(call.map_or(span, |call| call.span), TOO_DEEP);
        }
        // The innermost loop is often an innocent one inside the endless one.
        let longest = self.activations.iter().enumerate().max_by_key(|(_, active)| active.turns);
        let steps = self.budget.steps;
        match longest {
            Some((index, active)) if active.turns > 0 => failure(
                format!("this loop has not ended within the budget of {steps} evaluation steps"),
                Some(ANY_RUST),
                self.position(active.span, &self.activations[..index]),
            ),
            _ => self.refuse(span, format!("the budget of {steps} evaluation steps runs out here")),
        }
    }
}
