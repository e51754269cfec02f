//! Turns a function's syntax into a [`Tree`], refusing whatever cannot be evaluated exactly.
//!
//! The tree has values and no references. That is exact for code that rustc accepts:
//!
//! - What is behind a `&` cannot change while it is borrowed, so a copy is as good.
//! - A closure may not change what it captures, so again a copy is as good.
//! - `&mut` exists only as a parameter of a helper `fn`, and cannot be stored or returned.

mod annotation;
mod call;
mod control;
mod expr;
mod item;
mod macros;
mod pattern;
mod place;
mod scope;
mod signatures;
mod types;

use proc_macro2::Span;
use syn::spanned::Spanned;

use self::scope::{Binding, Frame};
use self::types::{Head, Types};
use crate::Attribute;
use crate::fault::{Fault, Result};
use crate::tree::{Body, BodyId, Expr, Kind, SpanId, Tree, TypeId};

/// The tree of `item`, and the spans that its `SpanId`s stand for.
pub(crate) fn lower(attribute: &Attribute, item: &syn::ItemFn) -> Result<(Tree, Vec<Span>)> {
    let mut lowerer = Lowerer::new();
    let main = lowerer.collective(item)?;
    let chunks = lowerer.chunks(&attribute.ranks_variable, &attribute.chunks)?;
    lowerer.finish(main, chunks)
}

struct Lowerer {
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
}

struct Typed {
    expr: Expr,
    ty: TypeId,
}

impl Lowerer {
    fn new() -> Self {
        let mut types = Types::default();
        Self {
            frame: Frame::new(types.unit(), false),
            types,
            spans: Vec::new(),
            bodies: Vec::new(),
            names: Vec::new(),
            outer_frames: Vec::new(),
            literals: Vec::new(),
            open_positions: Vec::new(),
        }
    }

    fn node(&mut self, kind: Kind, span: Span) -> Expr {
        self.spans.push(span);
        kind.at(SpanId(self.spans.len() - 1))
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
        self.types.unify(ty, value.ty, self.span_of(&value.expr))?;
        Ok(value.expr)
    }

    /// Lowers an expression that must have type `ty`.
    fn check(&mut self, expr: &syn::Expr, ty: TypeId) -> Result<Expr> {
        let value = match expr::peel(expr) {
            // Its body may call methods on parameters whose types only `ty` gives.
            syn::Expr::Closure(closure) => self.closure(closure, Some(ty))?,
            syn::Expr::Reference(shared)
                if shared.mutability.is_none() && matches!(*shared.expr, syn::Expr::Closure(_)) =>
            {
                return self.check(&shared.expr, ty);
            }
            _ => self.expr(expr)?,
        };
        self.coerce(value, ty)
    }

    fn check_plain(&mut self, expr: &syn::Expr, head: Head) -> Result<Expr> {
        let ty = self.types.plain(head);
        self.check(expr, ty)
    }

    fn finish(mut self, main: BodyId, chunks: BodyId) -> Result<(Tree, Vec<Span>)> {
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
        // Every declared body has been lowered, or we would have failed by now.
        let bodies = self.bodies.into_iter().flatten().collect();
        Ok((Tree { bodies, int_types, main, chunks }, self.spans))
    }
}

fn unsupported<T>(syntax: &impl Spanned, what: &str, instead: &str) -> Result<T> {
    Err(Fault::unsupported(syntax.span(), what, instead))
}
