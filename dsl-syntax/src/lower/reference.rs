//! Taking a `&mut`, and looking through one.

use proc_macro2::Span;
use syn::Expr as Syntax;
use syn::spanned::Spanned;

use super::types::Head;
use super::{Lowerer, Typed};
use crate::fault::{Fault, Result};
use crate::inspect::peel;
use crate::tree::{Kind, TypeId};

impl Lowerer<'_> {
    /// `&mut target`
    pub(super) fn lend(&mut self, target: Typed) -> Result<Typed> {
        let (span, ty) = (self.span_of(&target.expr), self.types.make(Head::Mut, &[target.ty]));
        let target = self.borrow(target.expr)?;
        Ok(self.typed(Kind::Borrow(Box::new(target)), ty, span))
    }

    /// `&mut target`, as it is written.
    pub(super) fn unique_reference(&mut self, target: &Syntax) -> Result<Typed> {
        let mut value = self.operand(target)?;
        if matches!(peel(target), Syntax::Reference(shared) if shared.mutability.is_none()) {
            value = self.detached(value);
        }
        self.lend(value)
    }

    /// `value` as a temporary. `&x` and `Box::new(x)` lower to `x`, but are not the place `x`.
    fn detached(&mut self, Typed { expr, ty }: Typed) -> Typed {
        let span = self.span_of(&expr);
        self.typed(Kind::Block { statements: Vec::new(), value: Some(Box::new(expr)) }, ty, span)
    }

    /// `*value`. A `&` and a `Box` are the value itself.
    pub(super) fn deref(&mut self, value: Typed) -> Typed {
        let span = self.span_of(&value.expr);
        match (self.types.head(value.ty), self.types.parts(value.ty)) {
            (Head::Mut, &[ty]) => self.typed(Kind::Deref(Box::new(value.expr)), ty, span),
            _ => {
                self.assume_no_reference(value.ty, span);
                value
            }
        }
    }

    /// What `value` refers to through any number of `&mut`.
    pub(super) fn referent(&mut self, mut value: Typed) -> Typed {
        while self.types.head(value.ty) == Head::Mut {
            value = self.deref(value);
        }
        value
    }

    /// Drops the `&mut`s of `value` that `expected` lacks, as rustc does to make a `&`.
    pub(super) fn weaken(&mut self, mut value: Typed, expected: TypeId) -> Result<Typed> {
        let (referent, layers) = self.types.peeled(expected);
        let head = self.types.head(referent);
        while head != Head::Unknown && self.types.peeled(value.ty).1 > layers {
            // It may be the iterator itself, and then a copy would not advance its owner's.
            if head == Head::Iter && layers == 0 {
                let instead = "make the parameter a `&mut` too";
                let what = "`&mut` of an iterator or range here";
                return Err(Fault::unsupported(self.span_of(&value.expr), what, instead));
            }
            value = self.deref(value);
        }
        Ok(value)
    }

    /// The `value` of `Box::new(value)`.
    pub(super) fn boxed<'c>(&self, call: &'c syn::ExprCall) -> Option<&'c Syntax> {
        let Syntax::Path(path) = peel(&call.func) else { return None };
        let is_box = path.path.segments.len() == 2 && self.full_path(&path.path) == "Box::new";
        let has_arguments = path.path.segments.iter().any(|it| !it.arguments.is_none());
        call.args.first().filter(|_| is_box && !has_arguments && call.args.len() == 1)
    }

    pub(super) fn box_of(&mut self, value: &Syntax) -> Result<Typed> {
        let boxed = self.expr(value)?;
        self.assume_no_reference(boxed.ty, value.span());
        Ok(self.detached(boxed))
    }

    /// For where a `&mut` would need one `*` more or less than we can tell.
    pub(super) fn assume_no_reference(&mut self, ty: TypeId, span: Span) {
        if matches!(self.types.head(ty), Head::Mut | Head::Unknown) {
            self.not_references.push((ty, span));
        }
    }

    pub(super) fn check_not_references(&self) -> Result<()> {
        match self.not_references.iter().find(|(ty, _)| self.types.head(*ty) == Head::Mut) {
            Some(&(_, span)) => {
                Err(Fault::unsupported(span, "a `&mut` here", "use `*` on it first"))
            }
            None => Ok(()),
        }
    }
}
