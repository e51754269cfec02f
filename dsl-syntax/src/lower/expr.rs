//! Expressions that compute values: literals, names, operators and indexing.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{BinOp, Expr as Syntax, Lit, UnOp};

use super::advice::{is_standard, unknown_path};
use super::place::is_fixed;
use super::scope::{Effect, Meaning, unknown_name};
use super::signatures::MAP_INDEX;
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::inspect::{bare_name, peel};
use crate::int::{IntOp, IntType};
use crate::module::Space;
use crate::tree::{Comparison, Expr, Kind, TypeId};

impl Lowerer<'_> {
    pub(super) fn expr(&mut self, expr: &Syntax) -> Result<Typed> {
        match peel(expr) {
            Syntax::Lit(literal) => self.literal(&literal.lit, false),
            Syntax::Path(path) => self.path(path),
            Syntax::Tuple(tuple) => self.tuple(tuple),
            Syntax::Array(array) => {
                let list = self.list(array.elems.iter(), array.bracket_token.span.join())?;
                Ok(Typed { ty: self.types.mark_array(list.ty), ..list })
            }
            Syntax::Repeat(repeat) => {
                let span = repeat.bracket_token.span.join();
                let list = self.repeat(&repeat.expr, &repeat.len, span)?;
                Ok(Typed { ty: self.types.mark_array(list.ty), ..list })
            }
            Syntax::Struct(literal) => self.struct_literal(literal),
            Syntax::Range(range) => self.range(range),
            Syntax::Field(field) => self.field(field),
            Syntax::Index(index) => self.index(index),
            Syntax::Reference(shared) if shared.mutability.is_none() => self.operand(&shared.expr),
            Syntax::Reference(unique) => self.unique_reference(&unique.expr),
            Syntax::Unary(unary) => self.unary(unary),
            Syntax::Binary(binary) => self.binary(binary),
            Syntax::Cast(cast) => self.cast(cast),
            Syntax::Assign(assign) => self.assign(assign),
            Syntax::Block(block) => self.labelled_block(block),
            Syntax::If(branch) => self.branch(branch),
            Syntax::Let(test) => self.let_test(test),
            Syntax::Match(choice) => self.choice(choice),
            Syntax::ForLoop(each) => self.for_loop(each),
            Syntax::While(repeat) => self.while_loop(repeat),
            Syntax::Loop(repeat) => self.forever(repeat),
            Syntax::Break(leave) => self.break_to(leave),
            Syntax::Continue(next) => self.continue_to(next),
            Syntax::Return(leave) => self.return_from(leave),
            Syntax::Try(attempt) => self.propagate(attempt),
            Syntax::Closure(closure) => self.closure(closure, None),
            Syntax::Call(call) => self.call(call),
            Syntax::MethodCall(call) => self.method_call(call),
            Syntax::Macro(call) => self.macro_call(&call.mac),
            other => Err(refusal(other)),
        }
    }

    /// Lowers an expression that is only looked through, and so hands no `&mut` to other code.
    pub(super) fn operand(&mut self, expr: &Syntax) -> Result<Typed> {
        if let Some(name) = bare_name(expr)
            && let Some(slot) = self.local_named(name)?
        {
            return Ok(self.typed(Kind::Local(slot), self.frame.locals[slot.0].ty, name.span()));
        }
        self.expr(expr)
    }

    pub(super) fn literal(&mut self, literal: &Lit, negated: bool) -> Result<Typed> {
        let span = literal.span();
        match literal {
            Lit::Bool(flag) if !negated => Ok(self.plain(Kind::Bool(flag.value), Head::Bool, span)),
            Lit::Int(int) if int.suffix().is_empty() || IntType::named(int.suffix()).is_some() => {
                let sign = if negated { "-" } else { "" };
                let Ok(value) = format!("{sign}{}", int.base10_digits()).parse() else {
                    return unsupported(int, "numbers from 2^127 up", "use a smaller one");
                };
                let head = IntType::named(int.suffix()).map_or(Head::AnyInt, Head::Int);
                let typed = self.plain(Kind::Int(value), head, span);
                self.literals.push((value, typed.ty, span));
                Ok(typed)
            }
            Lit::Int(_) | Lit::Float(_) => unsupported(
                literal,
                "floating-point numbers",
                "use integer methods such as `ilog2`, `isqrt` and `div_ceil`",
            ),
            Lit::Str(text) if !negated => {
                Ok(self.plain(Kind::Text(text.value().into()), Head::Text, span))
            }
            _ => unsupported(literal, "this literal", "use an integer or a string"),
        }
    }

    pub(super) fn path(&mut self, path: &syn::ExprPath) -> Result<Typed> {
        let span = path.span();
        if path.qself.is_some() {
            return unsupported(path, "`<…>::` in a path", "name the type directly");
        }
        let name = path.path.get_ident();
        if let Some(slot) = name.map(|name| self.local_named(name)).transpose()?.flatten() {
            let ty = self.frame.locals[slot.0].ty;
            if self.types.head(ty) == Head::Mut {
                self.frame.effects.push(Effect::Write(slot));
            }
            return Ok(self.typed(Kind::Local(slot), ty, span));
        }
        match (self.resolve(&path.path, Space::Value)?, name) {
            (Some(Meaning::Const(body, ty)), _) => {
                Ok(Typed { expr: self.value_of(body, span), ty })
            }
            (Some(Meaning::Function(callee)), _) => {
                Ok(self.typed(Kind::Function(callee.body), callee.ty, span))
            }
            (Some(Meaning::Variant(constructor)), _) if constructor.fields.is_empty() => {
                self.construct(constructor, &[], span)
            }
            (Some(Meaning::Variant(_)), _) => {
                unsupported(path, "a constructor as a value here", "write a closure")
            }
            (None, _)
                if let full = self.full_path(&path.path)
                    && !is_standard(&full)
                    && self.module.is_static(&full) =>
            {
                unsupported(path, "a `static`", "make it a `const`")
            }
            (_, None) => self.associated_constant(path),
            (_, Some(name)) if name == "None" => {
                let item = self.types.unknown();
                let ty = self.types.make(Head::Option, &[item]);
                Ok(self.typed(Kind::Option(None), ty, span))
            }
            (_, Some(name)) if name == "Some" => {
                unsupported(name, "`Some` as a value", "write `|x| Some(x)`")
            }
            (_, Some(name)) => Err(match self.full_path(&path.path) {
                full if full.contains("::") => unknown_path(&full, span),
                _ => unknown_name(&name.to_string(), span),
            }),
        }
    }

    fn associated_constant(&mut self, path: &syn::ExprPath) -> Result<Typed> {
        let (text, span) = (self.full_path(&path.path), path.span());
        let (owner, name) = text.split_once("::").unwrap_or_default();
        let (value, int) = match (IntType::named(owner), name) {
            (Some(int), "MIN") => (int.min(), int),
            (Some(int), "MAX") if !int.is_u128() => (int.max(), int),
            (Some(int), "BITS") => (int.bits.into(), IntType::U32),
            _ => {
                return Err(unknown_path(&text, span));
            }
        };
        Ok(self.plain(Kind::Int(value), Head::Int(int), span))
    }

    fn tuple(&mut self, tuple: &syn::ExprTuple) -> Result<Typed> {
        let items = tuple.elems.iter().map(|item| self.expr(item)).collect::<Result<Vec<_>>>()?;
        let (items, types): (_, Vec<_>) =
            items.into_iter().map(|item| (item.expr, item.ty)).unzip();
        let ty = self.types.make(Head::Tuple, &types);
        Ok(self.typed(Kind::List(items), ty, tuple.paren_token.span.join()))
    }

    pub(super) fn list<'e>(
        &mut self,
        items: impl Iterator<Item = &'e Syntax>,
        span: Span,
    ) -> Result<Typed> {
        let item_type = self.types.unknown();
        let items = items.map(|item| self.check(item, item_type)).collect::<Result<_>>()?;
        let ty = self.types.make(Head::List, &[item_type]);
        Ok(self.typed(Kind::List(items), ty, span))
    }

    pub(super) fn repeat(&mut self, item: &Syntax, count: &Syntax, span: Span) -> Result<Typed> {
        let item = self.expr(item)?;
        let count = Box::new(self.check_plain(count, Head::Int(IntType::USIZE))?);
        let ty = self.types.make(Head::List, &[item.ty]);
        Ok(self.typed(Kind::Repeat { item: Box::new(item.expr), count }, ty, span))
    }

    fn range(&mut self, range: &syn::ExprRange) -> Result<Typed> {
        let int = self.types.plain(Head::AnyInt);
        let (start, end) = (self.optional(&range.start, int)?, self.optional(&range.end, int)?);
        let inclusive = matches!(range.limits, syn::RangeLimits::Closed(_));
        let ty = self.types.make(Head::Iter, &[int]);
        Ok(self.typed(Kind::Range { start, end, inclusive, ty: int }, ty, range.limits.span()))
    }

    pub(super) fn optional(
        &mut self,
        expr: &Option<Box<Syntax>>,
        ty: TypeId,
    ) -> Result<Option<Box<Expr>>> {
        expr.as_ref().map(|expr| self.check(expr, ty).map(Box::new)).transpose()
    }

    fn index(&mut self, index: &syn::ExprIndex) -> Result<Typed> {
        let span = index.bracket_token.span.join();
        let first = self.frame.effects.len();
        let base = self.operand(&index.expr)?;
        let base = self.referent(base);
        if self.types.head(base.ty) == Head::Map {
            return self.apply_as(&MAP_INDEX, base, span, None, &[&index.index]);
        }
        let second = self.frame.effects.len();
        let at = self.expr(&index.index)?;
        self.require_independent(first, second, span)?;
        let head = if self.types.head(base.ty) == Head::Deque { Head::Deque } else { Head::List };
        let item = self.types.split(base.ty, head, 1, span)?[0];
        self.require_position(at.ty, span)?;
        let (list, position) = (Box::new(base.expr), Box::new(at.expr));
        Ok(match self.types.head(at.ty) {
            Head::Iter => self.typed(Kind::Slice(list, position), base.ty, span),
            _ => self.typed(Kind::Index(list, position), item, span),
        })
    }

    /// Requires a `usize` or a range of them.
    pub(super) fn require_position(&mut self, ty: TypeId, span: Span) -> Result<()> {
        let int = if self.types.head(ty) == Head::Iter { self.types.item(ty, span)? } else { ty };
        self.types.require(Head::Int(IntType::USIZE), int, span)
    }

    fn unary(&mut self, unary: &syn::ExprUnary) -> Result<Typed> {
        let span = unary.op.span();
        match (&unary.op, peel(&unary.expr)) {
            (UnOp::Deref(_), inner) => self.operand(inner).map(|value| self.deref(value)),
            (UnOp::Neg(_), Syntax::Lit(literal)) => self.literal(&literal.lit, true),
            (UnOp::Neg(_), inner) => {
                let ty = self.types.plain(Head::AnyInt);
                let (zero, value) = (self.node(Kind::Int(0), span), self.check(inner, ty)?);
                Ok(self.typed(
                    Kind::Binary(IntOp::Sub, Box::new(zero), Box::new(value), ty),
                    ty,
                    span,
                ))
            }
            (UnOp::Not(_), inner) => {
                let Typed { expr, ty } = self.expr(inner)?;
                Ok(self.typed(Kind::Not(Box::new(expr), ty), ty, span))
            }
            _ => Err(refusal(&unary.expr)),
        }
    }

    fn binary(&mut self, binary: &syn::ExprBinary) -> Result<Typed> {
        let span = binary.op.span();
        let comparison = match binary.op {
            BinOp::And(_) | BinOp::Or(_) => return self.short_circuit(binary),
            BinOp::Eq(_) => Comparison::Eq,
            BinOp::Ne(_) => Comparison::Ne,
            BinOp::Lt(_) => Comparison::Lt,
            BinOp::Le(_) => Comparison::Le,
            BinOp::Gt(_) => Comparison::Gt,
            BinOp::Ge(_) => Comparison::Ge,
            _ => return self.arithmetic(binary),
        };
        let left = self.operand(&binary.left)?;
        let left = self.referent(left);
        let right = self.check(&binary.right, left.ty)?;
        Ok(self.plain(
            Kind::Compare(comparison, Box::new(left.expr), Box::new(right)),
            Head::Bool,
            span,
        ))
    }

    fn short_circuit(&mut self, binary: &syn::ExprBinary) -> Result<Typed> {
        let (span, is_or) = (binary.op.span(), matches!(binary.op, BinOp::Or(_)));
        let condition = Box::new(self.check_plain(&binary.left, Head::Bool)?);
        let right = Box::new(self.check_plain(&binary.right, Head::Bool)?);
        let settled = Box::new(self.node(Kind::Bool(is_or), span));
        let (then, otherwise) = if is_or { (settled, right) } else { (right, settled) };
        Ok(self.plain(Kind::If { condition, then, otherwise: Some(otherwise) }, Head::Bool, span))
    }

    fn arithmetic(&mut self, binary: &syn::ExprBinary) -> Result<Typed> {
        let span = binary.op.span();
        let Some((op, assigns)) = int_operator(&binary.op) else {
            return unsupported(&binary.op, "this operator", "use integer methods");
        };
        let first = self.frame.effects.len();
        let Typed { expr: left, ty } = self.expr(&binary.left)?;
        if self.types.head(ty) == Head::Set && !assigns {
            return self.set_operator(op, Typed { expr: left, ty }, binary);
        }
        if !matches!(op, IntOp::And | IntOp::Or | IntOp::Xor) {
            self.types.require(Head::AnyInt, ty, span)?;
        }
        let second = self.frame.effects.len();
        let mut right = Box::new(match op {
            IntOp::Shl | IntOp::Shr => self.check_plain(&binary.right, Head::AnyInt)?,
            _ => self.check(&binary.right, ty)?,
        });
        if !assigns {
            return Ok(self.typed(Kind::Binary(op, Box::new(left), right, ty), ty, span));
        }
        // Which side runs first depends on whether the right one is a reference.
        if !is_fixed(&left) {
            self.require_independent(first, second, span)?;
            *right = self.in_either_order(*right, first, second, span)?;
        }
        let place = self.assigned_place(left)?;
        Ok(self.plain(Kind::Update(op, place, right, ty), Head::Tuple, span))
    }

    fn set_operator(&mut self, op: IntOp, left: Typed, binary: &syn::ExprBinary) -> Result<Typed> {
        let name = match op {
            IntOp::Or => "union",
            IntOp::And => "intersection",
            IntOp::Sub => "difference",
            IntOp::Xor => "symmetric_difference",
            _ => return Err(self.types.unexpected("an integer", left.ty, binary.op.span())),
        };
        let (ty, span) = (left.ty, binary.op.span());
        let items = self.apply(left, &syn::Ident::new(name, span), None, &[&binary.right])?;
        let set = self.chained(items, &["collect"], span)?;
        Ok(Typed { expr: self.coerce(set, ty)?, ty })
    }

    fn cast(&mut self, cast: &syn::ExprCast) -> Result<Typed> {
        let span = cast.as_token.span;
        let (value, ty) = (self.expr(&cast.expr)?, self.annotation(&cast.ty)?);
        if !matches!(self.types.head(ty), Head::Int(_)) {
            return unsupported(&cast.ty, "this cast", "name an integer type");
        }
        // rustc gives a bare literal the type it is cast to, and learns nothing else from a cast.
        if is_literal(&cast.expr) && self.types.head(value.ty) == Head::AnyInt {
            self.types.unify(ty, value.ty, span)?;
        }
        Ok(self.typed(Kind::Cast(Box::new(value.expr), ty), ty, span))
    }
}

fn is_literal(expr: &Syntax) -> bool {
    match peel(expr) {
        Syntax::Unary(unary) => is_literal(&unary.expr),
        other => matches!(other, Syntax::Lit(_)),
    }
}

/// The operation, and whether it assigns.
fn int_operator(op: &BinOp) -> Option<(IntOp, bool)> {
    Some(match op {
        BinOp::Add(_) => (IntOp::Add, false),
        BinOp::Sub(_) => (IntOp::Sub, false),
        BinOp::Mul(_) => (IntOp::Mul, false),
        BinOp::Div(_) => (IntOp::Div, false),
        BinOp::Rem(_) => (IntOp::Rem, false),
        BinOp::BitAnd(_) => (IntOp::And, false),
        BinOp::BitOr(_) => (IntOp::Or, false),
        BinOp::BitXor(_) => (IntOp::Xor, false),
        BinOp::Shl(_) => (IntOp::Shl, false),
        BinOp::Shr(_) => (IntOp::Shr, false),
        BinOp::AddAssign(_) => (IntOp::Add, true),
        BinOp::SubAssign(_) => (IntOp::Sub, true),
        BinOp::MulAssign(_) => (IntOp::Mul, true),
        BinOp::DivAssign(_) => (IntOp::Div, true),
        BinOp::RemAssign(_) => (IntOp::Rem, true),
        BinOp::BitAndAssign(_) => (IntOp::And, true),
        BinOp::BitOrAssign(_) => (IntOp::Or, true),
        BinOp::BitXorAssign(_) => (IntOp::Xor, true),
        BinOp::ShlAssign(_) => (IntOp::Shl, true),
        BinOp::ShrAssign(_) => (IntOp::Shr, true),
        _ => return None,
    })
}

fn refusal(expr: &Syntax) -> Fault {
    let (what, instead) = match expr {
        Syntax::Unsafe(_) => ("`unsafe`", "remove it"),
        Syntax::Const(_) => ("`const` blocks", "declare a `const` item"),
        _ => ("this kind of expression", "compute with integers, loops and closures"),
    };
    Fault::unsupported(expr.span(), what, instead)
}
