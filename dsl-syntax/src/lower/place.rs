//! Writing to variables, by assignment or through `&mut`.

use proc_macro2::Span;
use syn::Expr as Syntax;

use super::scope::{Access, Effect};
use super::types::Head;
use super::{Lowerer, Typed};
use crate::fault::{Fault, Result};
use crate::inspect::peel;
use crate::method::{Method, RangeMethod};
use crate::tree::{Argument, Expr, Kind, MethodCall, Pattern, Place, Root, Slot, Step, TypeId};

/// The variable or referent that `expr` is, or is a part of.
fn root(expr: &Expr) -> Option<&Expr> {
    match &expr.kind {
        Kind::Local(_) | Kind::Deref(_) => Some(expr),
        Kind::Field(base, _) | Kind::Index(base, _) | Kind::Slice(base, _) => root(base),
        Kind::Method(call) => match &**call {
            MethodCall {
                method: Method::Range(RangeMethod::Start | RangeMethod::End),
                receiver: Argument::Value(range),
                ..
            } => root(range),
            _ => None,
        },
        _ => None,
    }
}

/// The variable through which `expr` is reached.
fn origin(expr: &Expr) -> Option<Slot> {
    match &root(expr)?.kind {
        Kind::Local(slot) => Some(*slot),
        Kind::Deref(reference) => origin(reference),
        _ => None,
    }
}

/// Whether the place is the same whenever it is worked out.
pub(super) fn is_fixed(place: &Expr) -> bool {
    match &place.kind {
        Kind::Local(_) => true,
        Kind::Field(base, _) | Kind::Deref(base) => is_fixed(base),
        _ => false,
    }
}

impl Lowerer<'_> {
    pub(super) fn assign(&mut self, assign: &syn::ExprAssign) -> Result<Typed> {
        let span = assign.eq_token.span;
        if !matches!(peel(&assign.left), Syntax::Tuple(_) | Syntax::Infer(_)) {
            let target = self.expr(&assign.left)?;
            let value = Box::new(self.check(&assign.right, target.ty)?);
            let place = self.assigned_place(target.expr)?;
            return Ok(self.plain(Kind::Assign(place, value), Head::Tuple, span));
        }
        // `(a, b) = value` is `let (x, y) = value; a = x; b = y;`.
        let Typed { expr, ty } = self.expr(&assign.right)?;
        let mut statements = Vec::new();
        let pattern = self.destructure(&assign.left, ty, &mut statements, span)?;
        let split = Kind::Let { pattern, value: Box::new(expr), otherwise: None };
        statements.insert(0, self.node(split, span));
        Ok(self.plain(Kind::Block { statements, value: None }, Head::Tuple, span))
    }

    fn destructure(
        &mut self,
        target: &Syntax,
        ty: TypeId,
        writes: &mut Vec<Expr>,
        span: Span,
    ) -> Result<Pattern> {
        match peel(target) {
            Syntax::Infer(_) => Ok(Pattern::Wild),
            Syntax::Tuple(tuple) => {
                let types = self.types.split(ty, Head::Tuple, tuple.elems.len(), span)?;
                let items = tuple.elems.iter().zip(types);
                let items = items.map(|(item, ty)| self.destructure(item, ty, writes, span));
                Ok(Pattern::List { items: items.collect::<Result<_>>()?, rest: None })
            }
            target => {
                let (target, slot) = (self.check(target, ty)?, self.temporary(ty));
                let value = Box::new(self.node(Kind::Local(slot), span));
                let write = Kind::Assign(self.assigned_place(target)?, value);
                writes.push(self.node(write, span));
                Ok(Pattern::Bind(slot))
            }
        }
    }

    pub(super) fn assigned_place(&mut self, target: Expr) -> Result<Place> {
        let span = self.span_of(&target);
        match self.borrow(target)? {
            Argument::Borrowed(place) => Ok(place),
            Argument::Value(_) => {
                let instead = "assign to a variable, an element, a field, or a tuple of those";
                Err(Fault::unsupported(span, "this assignment", instead).or_invalid_rust())
            }
        }
    }

    /// `&mut target`. Changes to a temporary are lost, so that is passed by value.
    pub(super) fn borrow(&mut self, mut target: Expr) -> Result<Argument> {
        if root(&target).is_none() {
            return Ok(Argument::Value(target));
        }
        let (span, mut path) = (self.span_of(&target), Vec::new());
        let root = loop {
            let (base, step) = match target.kind {
                Kind::Local(slot) => {
                    self.change_variable(slot, span)?;
                    let is_captured = self.frame.locals[slot.0].access == Access::Captured;
                    break if is_captured { Root::Captured(slot) } else { Root::Own(slot) };
                }
                Kind::Deref(reference) => {
                    self.frame.effects.extend(origin(&reference).map(Effect::Write));
                    break Root::Referent(reference);
                }
                Kind::Index(base, at) => (base, Step::Item(*at)),
                Kind::Slice(base, range) => (base, Step::Slice(*range)),
                Kind::Field(base, at) => (base, Step::Item(Kind::Int(at as i128).at(target.span))),
                _ => {
                    let what = "a change to one end of a range";
                    return Err(Fault::unsupported(span, what, "assign the whole range"));
                }
            };
            path.insert(0, step);
            target = *base;
        };
        Ok(Argument::Borrowed(Place { root, path }))
    }

    /// The effects of two operands, which began at `first` and `second`.
    fn operand_effects(&self, first: usize, second: usize) -> (&[Effect], &[Effect]) {
        self.frame.effects[first..].split_at(second - first)
    }

    /// Refuses two operands of which one changes a variable that the other uses.
    pub(super) fn require_independent(
        &self,
        first: usize,
        second: usize,
        span: Span,
    ) -> Result<()> {
        let (left, right) = self.operand_effects(first, second);
        let disturbs = |writer: &[Effect], reader: &[Effect]| {
            writer.iter().any(|effect| match *effect {
                Effect::Write(slot) => reader.contains(&Effect::Read(slot)),
                Effect::Read(_) | Effect::Call => false,
            })
        };
        if disturbs(left, right) || disturbs(right, left) {
            let what = "an operand that changes a variable of the other operand";
            return Err(Fault::unsupported(span, what, "compute it first, with `let`"));
        }
        Ok(())
    }

    /// The right side of a compound assignment, which must have no effect if the left may have one.
    pub(super) fn in_either_order(
        &mut self,
        value: Expr,
        first: usize,
        second: usize,
        span: Span,
    ) -> Result<Expr> {
        let (left, right) = self.operand_effects(first, second);
        if !left.contains(&Effect::Call) || !right.contains(&Effect::Call) {
            return Ok(value);
        }
        if right.iter().any(|effect| matches!(effect, Effect::Write(_))) {
            let what = "calls on both sides of a compound assignment, with an effect on the right";
            return Err(Fault::unsupported(span, what, "compute that side first, with `let`"));
        }
        Ok(self.node(Kind::Unsequenced(Box::new(value)), span))
    }
}
