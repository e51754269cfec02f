//! Equality and order, as `std` and its derives define them.

use std::cmp::Ordering;

use super::value::Value;
use super::{Flow, Machine};
use crate::tree::{Comparison, Derives, Expr, SpanId};

impl<'t> Machine<'t> {
    pub(super) fn comparison(
        &mut self,
        comparison: Comparison,
        left: &'t Expr,
        right: &'t Expr,
        span: SpanId,
    ) -> Flow {
        let (left, right) = (self.eval(left)?, self.eval(right)?);
        let needs_order = !matches!(comparison, Comparison::Eq | Comparison::Ne);
        let order = self.relate(&left, &right, needs_order, span)?;
        Ok(Value::Bool(match comparison {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::Ge => order.is_ge(),
        }))
    }

    pub(super) fn compare(&mut self, left: &Value, right: &Value, span: SpanId) -> Flow<Ordering> {
        self.relate(left, right, true, span)
    }

    pub(super) fn equal(&mut self, left: &Value, right: &Value, span: SpanId) -> Flow<bool> {
        self.relate(left, right, false, span).map(Ordering::is_eq)
    }

    /// The `Ordering` that `value` is.
    pub(super) fn order(&self, value: &Value, span: SpanId) -> Flow<Ordering> {
        match value {
            Value::Record(variant, _) => Ok(variant.discriminant.cmp(&0)),
            _ => Err(self.mistyped(span, "an `Ordering`")),
        }
    }

    /// Unless it `needs_order`, only whether the result is `Equal` has a meaning.
    fn relate(&mut self, a: &Value, b: &Value, needs_order: bool, span: SpanId) -> Flow<Ordering> {
        match (a, b) {
            (Value::Int(a), Value::Int(b)) => Ok(a.cmp(b)),
            (Value::Bool(a), Value::Bool(b)) => Ok(a.cmp(b)),
            (Value::Text(a), Value::Text(b)) => self.spend(a.len() / 16, span).map(|()| a.cmp(b)),
            (Value::Option(Some(a)), Value::Option(Some(b))) => {
                self.relate(a, b, needs_order, span)
            }
            (Value::Option(a), Value::Option(b)) => Ok(a.is_some().cmp(&b.is_some())),
            (Value::List(a), Value::List(b)) => self.relate_items(a, b, needs_order, span),
            (Value::Range(a), Value::Range(b)) if !needs_order => {
                Ok((a.start, a.end).cmp(&(b.start, b.end)))
            }
            (Value::Reference(_), _) => {
                let a = self.load(a, span)?;
                self.nested(span, |this| this.relate(b, &a, needs_order, span))
                    .map(Ordering::reverse)
            }
            (_, Value::Reference(_)) => self.relate(b, a, needs_order, span).map(Ordering::reverse),
            (Value::Record(variant, a), Value::Record(other, b)) => match variant.derives {
                Derives::ReversedOrder => self.relate_items(b, a, needs_order, span),
                derives
                    if derives == Derives::Neither
                        || (needs_order && derives != Derives::Order) =>
                {
                    let (name, derive) = (&variant.name, if needs_order { "Ord" } else { "Eq" });
                    let message = format!(
                        "a collective can compare `{name}` only if its type derives `Partial{derive}`"
                    );
                    Err(self.refuse(span, message))
                }
                _ => match variant.discriminant.cmp(&other.discriminant) {
                    Ordering::Equal => self.relate_items(a, b, needs_order, span),
                    order => Ok(order),
                },
            },
            _ => Err(self.refuse(
                span,
                "a collective can compare only integers, `bool`s, text, and what is made of them",
            )),
        }
    }

    fn relate_items(
        &mut self,
        a: &[Value],
        b: &[Value],
        needs_order: bool,
        span: SpanId,
    ) -> Flow<Ordering> {
        for (a, b) in a.iter().zip(b) {
            let order = self.nested(span, |this| this.relate(a, b, needs_order, span))?;
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok(a.len().cmp(&b.len()))
    }
}
