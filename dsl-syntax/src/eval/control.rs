//! Blocks, branches, loops, calls and pattern matching.

use std::mem::take;
use std::rc::Rc;

use super::value::{Closure, Value};
use super::{Exit, Flow, Machine};
use crate::int::IntType;
use crate::tree::{Arm, Body, BodyId, Expr, Header, Kind, Label, Loop, Pattern, SpanId};

impl<'t> Machine<'t> {
    pub(super) fn block(
        &mut self,
        mut statements: &'t [Expr],
        value: &'t Option<Box<Expr>>,
    ) -> Flow {
        while let [statement, rest @ ..] = statements {
            self.eval(statement)?;
            statements = rest;
        }
        self.value_or_unit(value)
    }

    fn value_or_unit(&mut self, value: &'t Option<Box<Expr>>) -> Flow {
        match value {
            Some(value) => self.eval(value),
            None => Ok(Value::Unit),
        }
    }

    pub(super) fn declare(
        &mut self,
        pattern: &'t Pattern,
        value: &'t Expr,
        otherwise: &'t Option<Box<Expr>>,
        span: SpanId,
    ) -> Flow {
        let value = self.eval(value)?;
        if self.bind(pattern, &value, span)? {
            return Ok(Value::Unit);
        }
        self.value_or_unit(otherwise)?;
        Err(self.unmatched(&value, span))
    }

    pub(super) fn branch(
        &mut self,
        condition: &'t Expr,
        then: &'t Expr,
        otherwise: &'t Option<Box<Expr>>,
    ) -> Flow {
        if self.test(condition)? { self.eval(then) } else { self.value_or_unit(otherwise) }
    }

    pub(super) fn choose(&mut self, subject: &'t Expr, arms: &'t [Arm], span: SpanId) -> Flow {
        let subject = self.eval(subject)?;
        for Arm { pattern, guard, value } in arms {
            if self.bind(pattern, &subject, span)?
                && guard.as_ref().map_or(Ok(true), |guard| self.test(guard))?
            {
                // A list that is still shared would be copied when the arm changes it.
                drop(subject);
                return self.eval(value);
            }
        }
        Err(self.unmatched(&subject, span))
    }

    pub(super) fn labelled(&mut self, label: Label, block: &'t Expr) -> Flow {
        let outcome = self.eval(block);
        self.catch_break(label, outcome)
    }

    fn catch_break(&mut self, label: Label, outcome: Flow) -> Flow {
        match outcome {
            Err(Exit::Break(target)) if target == label => Ok(take(&mut self.carried)),
            outcome => outcome,
        }
    }

    pub(super) fn leave(&mut self, exit: Exit, value: &'t Option<Box<Expr>>) -> Flow {
        self.carried = self.value_or_unit(value)?;
        Err(exit)
    }

    pub(super) fn run_loop(&mut self, repeat: &'t Loop, span: SpanId) -> Flow {
        let mut items = match &repeat.header {
            Header::For(pattern, items) => {
                let items = self.eval(items)?;
                Some((pattern, self.iterate(items, span)?))
            }
            Header::While(_) | Header::Forever => None,
        };
        let can_end = repeat.has_exit
            || match &repeat.header {
                Header::While(condition) => !matches!(condition.kind, Kind::Bool(true)),
                Header::For(..) => true,
                Header::Forever => false,
            };
        let mut snapshot = None;
        let outcome = self.activate(span, &[], |this| {
            loop {
                if items.is_none() {
                    this.check_progress(repeat, can_end, &mut snapshot, span)?;
                }
                let goes_on = match (&mut items, &repeat.header) {
                    (Some((pattern, items)), _) => match this.pull(items, span)? {
                        Some(item) => this.bind_always(pattern, &item, span).map(|()| true),
                        None => Ok(false),
                    },
                    (None, Header::While(condition)) => this.test(condition),
                    (None, _) => Ok(true),
                };
                let outcome = match goes_on {
                    Ok(true) => this.loop_body(repeat),
                    Ok(false) => return Ok(Value::Unit),
                    Err(exit) => Err(exit),
                };
                match outcome {
                    Ok(_) => {}
                    Err(Exit::Continue(target)) if target == repeat.label => {}
                    Err(exit) => return Err(exit),
                }
            }
        });
        self.catch_break(repeat.label, outcome)
    }

    fn loop_body(&mut self, repeat: &'t Loop) -> Flow {
        if let [.., active] = self.activations.as_mut_slice() {
            // Only now do the loop's variables have values.
            active.shown = &repeat.shown;
            active.turns += 1;
        }
        self.eval(&repeat.body)
    }

    pub(super) fn closure(&mut self, body: BodyId, span: SpanId) -> Flow {
        let captures = &self.bodies[body.0].captures;
        self.spend(captures.len(), span)?;
        let captured = captures.iter().map(|capture| {
            let slot = self.frame + capture.outer.0;
            if capture.is_shared {
                Value::Shared(self.share(slot))
            } else {
                self.stack[slot].current()
            }
        });
        let captured = Vec::from_iter(captured);
        let watch = self.watch_captures(body, &captured, span)?;
        let closure = Closure { body, captured, watch, _link: self.link(span)? };
        Ok(Value::Function(Rc::new(closure)))
    }

    pub(super) fn call(&mut self, callee: &'t Expr, arguments: &'t [Expr], span: SpanId) -> Flow {
        let callee = self.eval(callee)?;
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.eval_reference(argument)?);
        }
        self.invoke(&callee, &mut values, span)
    }

    pub(super) fn invoke(&mut self, callee: &Value, arguments: &mut [Value], span: SpanId) -> Flow {
        match callee {
            Value::Function(closure) if let Some(watch) = &closure.watch => {
                self.invoke_watched(closure, watch, arguments, span)
            }
            Value::Function(closure) => {
                self.enter(closure.body, &closure.captured, arguments, span)
            }
            _ => Err(self.mistyped(span, "a function")),
        }
    }

    pub(super) fn enter(
        &mut self,
        body: BodyId,
        captured: &[Value],
        arguments: &mut [Value],
        span: SpanId,
    ) -> Flow {
        let body = &self.bodies[body.0];
        self.reserve_frame(body.slots, span)?;
        let caller = std::mem::replace(&mut self.frame, self.stack.len());
        self.stack.resize(self.frame + body.slots, Value::Unit);
        for (capture, value) in body.captures.iter().zip(captured) {
            self.stack[self.frame + capture.inner.0] = value.clone();
        }
        let result = self.activate(span, &body.shown, |this| this.run_body(body, arguments, span));
        self.stack.truncate(self.frame);
        self.frame = caller;
        result
    }

    fn run_body(&mut self, body: &'t Body, arguments: &mut [Value], span: SpanId) -> Flow {
        for (pattern, argument) in body.parameters.iter().zip(&mut *arguments) {
            self.bind_always(pattern, &take(argument), span)?;
        }
        match self.eval(&body.value) {
            Err(Exit::Return) => Ok(take(&mut self.carried)),
            outcome => outcome,
        }
    }

    fn unmatched(&self, value: &Value, span: SpanId) -> Exit {
        self.fail(span, format!("no pattern here matches {value}"))
    }

    fn bind_always(&mut self, pattern: &'t Pattern, value: &Value, span: SpanId) -> Flow<()> {
        if self.bind(pattern, value, span)? { Ok(()) } else { Err(self.unmatched(value, span)) }
    }

    /// Whether `value` matches. If not, some of the pattern's variables may have been set.
    pub(super) fn bind(&mut self, pattern: &'t Pattern, value: &Value, span: SpanId) -> Flow<bool> {
        match (pattern, value) {
            (Pattern::Wild, _) => Ok(true),
            (Pattern::Bind(slot), _) => {
                self.stack.as_mut_slice()[self.frame + slot.0] = value.clone();
                Ok(true)
            }
            (Pattern::BindIf(slot, inner), _) => {
                self.stack[self.frame + slot.0] = value.clone();
                self.bind(inner, value, span)
            }
            (Pattern::Equal(expected), _) => {
                let expected = self.eval(expected)?;
                self.equal(value, &expected, span)
            }
            (Pattern::Range { start, end, inclusive }, &Value::Int(value)) => {
                // The type matters only to a range that is iterated.
                Ok(self.range(start, end, *inclusive, IntType::I32)?.contains(value))
            }
            (Pattern::Option(Some(inner)), Value::Option(Some(item))) => {
                self.bind(inner, item, span)
            }
            (Pattern::Option(inner), Value::Option(item)) => Ok(inner.is_none() && item.is_none()),
            (Pattern::List { items, .. }, Value::Unit) => Ok(items.is_empty()),
            (Pattern::List { items, rest }, Value::List(values)) => {
                self.bind_list(items, *rest, values, span)
            }
            (Pattern::Record(discriminant, _), Value::Record(variant, _))
                if *discriminant != variant.discriminant =>
            {
                Ok(false)
            }
            (Pattern::Record(_, fields), _) => {
                for (position, pattern) in fields {
                    if !self.bind(pattern, self.item(value, *position, span)?, span)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Pattern::Ends(ends), Value::Range(range))
                if let Some((start, end)) = range.start.zip(range.end) =>
            {
                self.bind(ends, &Value::pair(Value::Int(start), Value::Int(end)), span)
            }
            (Pattern::Deref(inner), _) => {
                self.load(value, span).and_then(|referent| self.bind(inner, &referent, span))
            }
            (Pattern::Parts(inner), Value::Reference(address)) => {
                self.lent_parts(address, span).and_then(|parts| self.bind(inner, &parts, span))
            }
            (Pattern::Or(cases), _) => {
                for case in cases {
                    if self.bind(case, value, span)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => Err(self.mistyped(span, "a value of the pattern's type")),
        }
    }

    fn bind_list(
        &mut self,
        patterns: &'t [Pattern],
        rest: Option<usize>,
        mut values: &[Value],
        span: SpanId,
    ) -> Flow<bool> {
        let fixed = patterns.len() - usize::from(rest.is_some());
        let Some(spare) =
            values.len().checked_sub(fixed).filter(|&spare| spare == 0 || rest.is_some())
        else {
            return Ok(false);
        };
        self.spend(patterns.len(), span)?;
        for (position, pattern) in patterns.iter().enumerate() {
            let is_rest = rest == Some(position);
            let (taken, others) = values.split_at(if is_rest { spare } else { 1 });
            values = others;
            let matches = match (pattern, is_rest) {
                (Pattern::Wild, _) => true,
                (_, true) => {
                    self.copy_of(taken, span).and_then(|rest| self.bind(pattern, &rest, span))?
                }
                (_, false) => self.bind(pattern, &taken[0], span)?,
            };
            if !matches {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
