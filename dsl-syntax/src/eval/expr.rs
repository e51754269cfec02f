//! Expressions, operators and places.

use std::rc::Rc;

use super::iter::{OPTIONAL, UNSEQUENCED};
use super::value::{Range, Value};
use super::{Exit, Flow, Machine, failure};
use crate::int::{IntOp, IntType};
use crate::tree::{Expr, Kind, SpanId};

const STEP_BACK: &str = "to step back round the ranks, use `p.prev(r)` or `p.behind(r, steps)`; \
                         round anything else, add first, as in `(i + n - 1) % n`";

impl<'t> Machine<'t> {
    pub(super) fn eval(&mut self, expr: &'t Expr) -> Flow {
        if self.budget.steps_left == 0 || self.budget.depth_left == 0 {
            return Err(self.exhausted(expr.span));
        }
        self.budget.steps_left -= 1;
        self.budget.depth_left -= 1;
        let span = expr.span;
        let result = match &expr.kind {
            Kind::Int(value) => Ok(Value::Int(*value)),
            Kind::Bool(value) => Ok(Value::Bool(*value)),
            Kind::Text(text) => Ok(Value::Text(text.clone())),
            Kind::Local(slot) => Ok(self.stack.as_slice()[self.frame + slot.0].current()),
            Kind::List(items) => self.list(items, span),
            Kind::Repeat { item, count } => self.repeat(item, count, span),
            Kind::Option(None) => Ok(Value::Option(None)),
            Kind::Option(Some(item)) => self.eval(item).map(|item| Value::option(Some(item))),
            Kind::Range { start, end, inclusive, ty } => self
                .range(start, end, *inclusive, self.int_types[ty.0])
                .map(|range| Value::Range(Rc::new(range))),
            Kind::Field(tuple, position) => self.field(tuple, *position, span),
            Kind::Index(list, index) => self.index(list, index, span),
            Kind::Slice(list, range) => self.slice(list, range, span),
            Kind::Not(value, ty) => self.not(value, self.int_types[ty.0], span),
            Kind::Cast(value, ty) => self.cast(value, self.int_types[ty.0], span),
            Kind::Binary(op, left, right, ty) => {
                self.binary(*op, left, right, self.int_types[ty.0], span)
            }
            Kind::Compare(comparison, left, right) => {
                self.comparison(*comparison, left, right, span)
            }
            Kind::Matches(value, pattern) => {
                self.eval(value).and_then(|value| self.bind(pattern, &value, span)).map(Value::Bool)
            }
            Kind::Let { pattern, value, otherwise } => {
                self.declare(pattern, value, otherwise, span)
            }
            Kind::Assign(place, value) => self.assign(place, value, span),
            Kind::Record { variant, fields, base } => self.construct(variant, fields, base, span),
            Kind::Borrow(target) => self.borrow(target, span),
            Kind::Deref(reference) => {
                self.eval_reference(reference).and_then(|it| self.load(&it, span))
            }
            Kind::Update(op, place, value, ty) => {
                self.update(*op, place, value, self.int_types[ty.0], span)
            }
            Kind::Block { statements, value } => self.block(statements, value),
            Kind::Labelled(label, block) => self.labelled(*label, block),
            Kind::If { condition, then, otherwise } => self.branch(condition, then, otherwise),
            Kind::Match(subject, arms) => self.choose(subject, arms, span),
            Kind::Loop(repeat) => self.run_loop(repeat, span),
            Kind::Break(label, value) => self.leave(Exit::Break(*label), value),
            Kind::Continue(label) => Err(Exit::Continue(*label)),
            Kind::Return(value) => self.leave(Exit::Return, value),
            Kind::Function(body) => self.closure(*body, span),
            Kind::Call(callee, arguments) => self.call(callee, arguments, span),
            Kind::Method(call) => self.method(call, span),
            Kind::Panic(pieces) => self.panic(pieces, span),
            Kind::Print(pieces) => self.print(pieces, span),
            Kind::Optional(check) => self.unordered(OPTIONAL, |this| this.eval(check)),
            Kind::Unsequenced(value) => self.unordered(UNSEQUENCED, |this| this.eval(value)),
        };
        self.budget.depth_left += 1;
        result
    }

    /// Most of a collective is index arithmetic, which goes faster without making `Value`s.
    pub(super) fn int(&mut self, expr: &'t Expr) -> Flow<i128> {
        match &expr.kind {
            Kind::Int(value) => return Ok(*value),
            Kind::Local(slot)
                if let Value::Int(value) = self.stack.as_slice()[self.frame + slot.0] =>
            {
                return Ok(value);
            }
            Kind::Deref(reference) if let Kind::Local(_) = reference.kind => {
                let value = self.eval_reference(reference)?;
                return self.load(&value, expr.span).and_then(|it| self.integer(&it, expr.span));
            }
            Kind::Binary(op, left, right, ty)
                if self.budget.steps_left > 0 && self.budget.depth_left > 0 =>
            {
                self.budget.steps_left -= 1;
                self.budget.depth_left -= 1;
                let operands = self.int(left).and_then(|left| Ok((left, self.int(right)?)));
                self.budget.depth_left += 1;
                let (left, right) = operands?;
                return self.calculate(*op, left, right, self.int_types[ty.0], expr.span);
            }
            _ => {}
        }
        match self.eval(expr) {
            Ok(Value::Int(value)) => Ok(value),
            Ok(_) => Err(self.mistyped(expr.span, "an integer")),
            Err(exit) => Err(exit),
        }
    }

    pub(super) fn test(&mut self, expr: &'t Expr) -> Flow<bool> {
        let value = self.eval(expr)?;
        self.truth(&value, expr.span)
    }

    pub(super) fn range(
        &mut self,
        start: &'t Option<Box<Expr>>,
        end: &'t Option<Box<Expr>>,
        inclusive: bool,
        ty: IntType,
    ) -> Flow<Range> {
        let start = start.as_ref().map(|start| self.int(start)).transpose()?;
        let end = end.as_ref().map(|end| self.int(end)).transpose()?;
        Ok(Range { start, end, inclusive, ty })
    }

    fn not(&mut self, value: &'t Expr, ty: IntType, span: SpanId) -> Flow {
        match self.eval(value)? {
            Value::Bool(value) => Ok(Value::Bool(!value)),
            value => match ty.wrap(!self.integer(&value, span)?) {
                Some(result) => Ok(Value::Int(result)),
                None => Err(self.fail(span, ty.overflow(format_args!("!{value}")))),
            },
        }
    }

    fn cast(&mut self, value: &'t Expr, ty: IntType, span: SpanId) -> Flow {
        match self.eval(value)? {
            Value::Bool(value) => Ok(Value::Int(value.into())),
            Value::Record(variant, _) if let Some(int) = ty.wrap(variant.discriminant) => {
                Ok(Value::Int(int))
            }
            value => match ty.wrap(self.integer(&value, span)?) {
                Some(result) => Ok(Value::Int(result)),
                None => Err(self.fail(span, ty.overflow(format_args!("{value} as {ty}")))),
            },
        }
    }

    fn binary(
        &mut self,
        op: IntOp,
        left: &'t Expr,
        right: &'t Expr,
        ty: IntType,
        span: SpanId,
    ) -> Flow {
        let (left, right) = (self.eval(left)?, self.eval(right)?);
        self.operate(op, &left, &right, ty, span)
    }

    pub(super) fn operate(
        &self,
        op: IntOp,
        left: &Value,
        right: &Value,
        ty: IntType,
        span: SpanId,
    ) -> Flow {
        match (op, left, right) {
            (_, &Value::Int(a), &Value::Int(b)) => {
                self.calculate(op, a, b, ty, span).map(Value::Int)
            }
            (IntOp::And, Value::Bool(a), Value::Bool(b)) => Ok(Value::Bool(a & b)),
            (IntOp::Or, Value::Bool(a), Value::Bool(b)) => Ok(Value::Bool(a | b)),
            (IntOp::Xor, Value::Bool(a), Value::Bool(b)) => Ok(Value::Bool(a ^ b)),
            _ => Err(self.mistyped(span, "integers")),
        }
    }

    fn calculate(&self, op: IntOp, a: i128, b: i128, ty: IntType, span: SpanId) -> Flow<i128> {
        match ty.apply(op, a, b) {
            Some(result) => Ok(result),
            None if b == 0 => Err(self.fail(span, format!("`{a} {op} 0` divides by zero"))),
            None => {
                let message = ty.overflow(format_args!("{a} {op} {b}"));
                let hint = (op == IntOp::Sub && ty == IntType::USIZE).then_some(STEP_BACK);
                Err(failure(message, hint, self.position(span, &self.activations)))
            }
        }
    }
}
