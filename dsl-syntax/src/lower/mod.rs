//! Turns a function's syntax into a [`Tree`], refusing whatever cannot be evaluated exactly.
//!
//! The tree has values and `&mut` references, but no `&`. That is exact for code that rustc accepts:
//!
//! - What is behind a `&` cannot change while it is borrowed, so a copy is as good.
//! - So a closure copies what it only reads. What it changes, it shares with its maker.
//! - A `&mut` is a variable and a path into it. Nothing can move the variable's parts meanwhile.

mod advice;
mod annotation;
mod call;
mod control;
mod default;
mod definition;
mod expr;
mod format;
mod item;
mod library;
mod macros;
mod pattern;
mod place;
mod record;
mod reference;
mod scope;
mod shared;
mod signatures;
mod traits;
mod types;

use proc_macro2::Span;
use ringsmith_compiler::internal::Parameter;
use syn::spanned::Spanned;

use self::definition::Definition;
use self::scope::{Binding, Frame};
use self::shared::Used;
use self::types::{Head, Types};
use crate::fault::{Fault, Result};
use crate::inspect::peel;
use crate::int::IntType;
use crate::tree::{Argument, Body, BodyId, Expr, Kind, SpanId, Tree, TypeId};
use crate::{Attribute, Expression, Module};

/// The tree of `item` and its attribute, and the spans that its `SpanId`s stand for.
pub(crate) fn lower(
    item: &syn::ItemFn,
    parameters: &[Parameter<'_>],
    expressions: &[Expression<'_>],
    attribute: &Attribute,
    module: &Module,
) -> Result<(Tree, Vec<Span>)> {
    let mut lowerer = Lowerer::new(module);
    let main = lowerer.collective(item)?;
    let formulas = expressions.iter().map(|Expression { formula, value, is_bool, variables }| {
        Ok((*formula, lowerer.formula(value, Head::of_argument(*is_bool), variables)?))
    });
    let formulas = formulas.collect::<Result<_>>()?;
    let constants = attribute.constants.iter();
    let constants =
        constants.map(|(_, value)| lowerer.formula(value, Head::Int(IntType::U64), &[]));
    let constants = constants.collect::<Result<_>>()?;
    lowerer.used_items()?;
    lowerer.defaults()?;
    lowerer.check_not_references()?;
    lowerer.method_calls.iter().try_for_each(|(id, name)| lowerer.require_one_method(*id, name))?;
    let int_types = lowerer.settle_integers()?;
    // Every declared body has been lowered, or we would have failed by now.
    let bodies = lowerer.bodies.into_iter().flatten().collect();
    let is_bool = parameters.iter().map(|parameter| parameter.is_bool).collect();
    let forms = lowerer.types.forms();
    Ok((Tree { bodies, int_types, forms, main, is_bool, formulas, constants }, lowerer.spans))
}

struct Lowerer<'m> {
    module: &'m Module,
    /// The module's scope in which the body being lowered is written.
    scope: usize,
    used: Used,
    /// The structs and enums, by the number in their `Head`.
    definitions: Vec<Definition>,
    types: Types,
    spans: Vec<Span>,
    /// By `BodyId`. `None` from a body's declaration until it is lowered.
    bodies: Vec<Option<Body>>,
    /// The names in scope, innermost last.
    names: Vec<Binding>,
    /// The body being lowered.
    frame: Frame,
    /// The bodies around it, outermost first.
    outer_frames: Vec<Frame>,
    /// Literals, to be checked against their types once those are settled.
    literals: Vec<(i128, TypeId, Span)>,
    /// Chunk positions not yet known to be an index or a range.
    open_positions: Vec<(TypeId, Span)>,
    /// Bodies that must give the default of a type, once that is settled.
    open_defaults: Vec<(BodyId, TypeId, Span)>,
    /// Types that have been taken not to be a `&mut`.
    not_references: Vec<(TypeId, Span)>,
    /// Calls on structs and enums, to be checked again once every body's `impl` has been met.
    method_calls: Vec<(usize, syn::Ident)>,
    /// In a later case of a `|` pattern: the first slot of the first case.
    alternative: Option<usize>,
    /// How many `|` patterns have had variables.
    binding_alternatives: usize,
}

struct Typed {
    expr: Expr,
    ty: TypeId,
}

impl<'m> Lowerer<'m> {
    fn new(module: &'m Module) -> Self {
        let mut types = Types::default();
        Self {
            module,
            scope: module.home,
            used: Used::default(),
            definitions: Vec::new(),
            frame: Frame::new(types.unit()),
            types,
            spans: Vec::new(),
            bodies: Vec::new(),
            names: Vec::new(),
            outer_frames: Vec::new(),
            literals: Vec::new(),
            open_positions: Vec::new(),
            open_defaults: Vec::new(),
            not_references: Vec::new(),
            method_calls: Vec::new(),
            alternative: None,
            binding_alternatives: 0,
        }
    }

    fn node(&mut self, kind: Kind, span: Span) -> Expr {
        kind.at(self.site(span))
    }

    fn site(&mut self, span: Span) -> SpanId {
        self.spans.push(span);
        SpanId(self.spans.len() - 1)
    }

    fn typed(&mut self, kind: Kind, ty: TypeId, span: Span) -> Typed {
        Typed { expr: self.node(kind, span), ty }
    }

    fn plain(&mut self, kind: Kind, head: Head, span: Span) -> Typed {
        let ty = self.types.plain(head);
        self.typed(kind, ty, span)
    }

    fn span_of(&self, expr: &Expr) -> Span {
        self.spans[expr.span.0]
    }

    /// Requires an already lowered expression to have type `ty`.
    fn coerce(&mut self, value: Typed, ty: TypeId) -> Result<Expr> {
        let span = self.span_of(&value.expr);
        if self.types.head(ty) == Head::Iterable {
            let (wanted, found) = (self.types.item(ty, span)?, self.types.item(value.ty, span)?);
            self.types.unify(wanted, found, span)?;
            return Ok(value.expr);
        }
        let value = self.weaken(value, ty)?;
        self.types.unify(ty, value.ty, span)?;
        Ok(value.expr)
    }

    /// Lowers an expression that must have type `ty`.
    fn check(&mut self, expr: &syn::Expr, ty: TypeId) -> Result<Expr> {
        let value = match peel(expr) {
            // Its body may call methods on parameters whose types only `ty` gives.
            syn::Expr::Closure(closure) => self.closure(closure, Some(ty))?,
            syn::Expr::Reference(borrow) if matches!(peel(&borrow.expr), syn::Expr::Closure(_)) => {
                let function = self.types.referent(ty);
                let closure = self.check(&borrow.expr, function)?;
                return Ok(match self.types.head(ty) {
                    Head::Mut => Kind::Borrow(Box::new(Argument::Value(closure)))
                        .at(self.site(borrow.span())),
                    _ => closure,
                });
            }
            syn::Expr::Call(call) if let Some(boxed) = self.boxed(call) => {
                self.not_references.push((ty, call.span()));
                return self.check(boxed, ty);
            }
            syn::Expr::Path(path) if let Some(closure) = self.path_as_closure(path, ty)? => closure,
            _ => self.expr(expr)?,
        };
        self.coerce(value, ty)
    }

    fn check_plain(&mut self, expr: &syn::Expr, head: Head) -> Result<Expr> {
        let ty = self.types.plain(head);
        self.check(expr, ty)
    }

    /// The type of every integer, by `TypeId`.
    fn settle_integers(&mut self) -> Result<Vec<IntType>> {
        for (ty, span) in std::mem::take(&mut self.open_positions) {
            self.require_position(ty, span)?;
        }
        let int_types = self.types.int_types();
        for &(value, ty, span) in &self.literals {
            let int = int_types[ty.0];
            if int.fit(value).is_none() {
                let message = format!("{value} does not fit in `{int}`, the type it has here");
                return Err(Fault::new(span, message));
            }
        }
        Ok(int_types)
    }
}

fn unsupported<T>(syntax: &impl Spanned, what: &str, instead: &str) -> Result<T> {
    Err(Fault::unsupported(syntax.span(), what, instead))
}
