//! Bodies: the collective, its helper functions and constants, and closures.

use syn::spanned::Spanned;
use syn::{FnArg, Ident, Item, Pat, ReturnType, Type};

use super::scope::{Access, Frame, Meaning};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::tree::{BodyId, Kind, Pattern, TypeId};

impl Lowerer {
    pub(super) fn collective(&mut self, item: &syn::ItemFn) -> Result<BodyId> {
        let signature = &item.sig;
        let refuse = |span, problem: &str| {
            let name = &signature.ident;
            Err(Fault::new(span, format!("a collective {problem}: write `fn {name}(p: &Program)`")))
        };
        if let Some(parameter) = signature.generics.params.first() {
            return refuse(parameter.span(), "is not generic");
        }
        if let Some(span) = qualifier(signature).or(signature.constness.map(|token| token.span)) {
            return refuse(span, "is a plain function");
        }
        if let ReturnType::Type(_, ty) = &signature.output
            && !matches!(&**ty, Type::Tuple(unit) if unit.elems.is_empty())
        {
            return refuse(ty.span(), "returns nothing");
        }
        match (signature.inputs.first(), signature.inputs.get(1)) {
            (Some(FnArg::Typed(only)), None) if is_program_reference(&only.ty) => {}
            (Some(FnArg::Typed(only)), None) => {
                return refuse(only.ty.span(), "takes a `&Program`");
            }
            (first, second) => {
                let span = second.or(first).map_or(signature.ident.span(), Spanned::span);
                return refuse(span, "takes one argument");
            }
        }
        let (body, (ty, _)) = (self.declare_body(), self.signature(signature)?);
        self.function(body, ty, item)?;
        Ok(body)
    }

    /// The attribute's `chunks`, as a function of `ranks`.
    pub(super) fn chunks(&mut self, ranks: &Ident, value: &syn::Expr) -> Result<BodyId> {
        let (body, usize) = (self.declare_body(), self.types.usize());
        let lowered = self.define_body(
            body,
            Frame::new(usize, false),
            |this| Ok(vec![Pattern::Bind(this.define_local(ranks, usize, Access::Immutable)?)]),
            |this| this.check(value, usize),
        );
        lowered.map(|()| body).map_err(|fault| match fault.may_be_invalid_rust() {
            true => {
                Fault::new(fault.span, "`chunks` must be a `usize` made of numbers and `ranks`")
            }
            false => fault,
        })
    }

    /// Brings `items` into scope, for each other too, and lowers them.
    pub(super) fn items(&mut self, items: &[&Item]) -> Result<()> {
        let declared = items.iter().map(|item| self.declare(item)).collect::<Result<Vec<_>>>()?;
        for (item, (body, ty)) in items.iter().zip(declared) {
            match item {
                Item::Fn(function) => self.function(body, ty, function)?,
                Item::Const(constant) => self.define_body(
                    body,
                    Frame::new(ty, false),
                    |_| Ok(Vec::new()),
                    |this| this.check(&constant.expr, ty),
                )?,
                _ => {}
            }
        }
        Ok(())
    }

    fn declare(&mut self, item: &Item) -> Result<(BodyId, TypeId)> {
        let body = self.declare_body();
        match item {
            Item::Fn(function) => {
                let (ty, borrows) = self.signature(&function.sig)?;
                self.define(&function.sig.ident, Meaning::Function { body, ty, borrows });
                Ok((body, ty))
            }
            Item::Const(constant) => {
                let ty = self.annotation(&constant.ty)?;
                self.define(&constant.ident, Meaning::Const(body, ty));
                Ok((body, ty))
            }
            Item::Use(_) => unsupported(item, "`use` in its body", "write the path in full"),
            Item::Static(_) => unsupported(item, "`static`", "use `const`"),
            Item::Struct(_) | Item::Enum(_) => {
                unsupported(item, "types of its own", "use tuples and `Option`")
            }
            _ => unsupported(item, "this item", "only `fn` and `const` can be declared in it"),
        }
    }

    /// A function's type, and which of its parameters are `&mut`.
    fn signature(&mut self, signature: &syn::Signature) -> Result<(TypeId, Vec<bool>)> {
        if let Some(span) = qualifier(signature) {
            return Err(Fault::unsupported(span, "this kind of function", "write a plain `fn`"));
        }
        let mut generics = signature.generics.params.iter();
        if let Some(generic) = generics.find(|p| !matches!(p, syn::GenericParam::Lifetime(_))) {
            return unsupported(generic, "generic functions", "name the type, or use `impl Fn(…)`");
        }
        let (mut types, mut borrows) = (Vec::new(), Vec::new());
        for input in &signature.inputs {
            let FnArg::Typed(input) = input else {
                return unsupported(input, "`self`", "write a plain `fn`");
            };
            let borrowed = borrowed_type(&input.ty);
            types.push(borrowed.unwrap_or(&input.ty));
            borrows.push(borrowed.is_some());
        }
        Ok((self.function_type(types.into_iter(), &signature.output)?, borrows))
    }

    fn function(&mut self, body: BodyId, ty: TypeId, item: &syn::ItemFn) -> Result<()> {
        let parts = self.types.parts(ty).to_vec();
        let result = parts[item.sig.inputs.len()];
        let inputs = item.sig.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) => Some(input),
            FnArg::Receiver(_) => None,
        });
        self.define_body(
            body,
            Frame::new(result, false),
            |this| inputs.zip(parts).map(|(input, ty)| this.parameter(input, ty)).collect(),
            |this| {
                let value = this.block(&item.block)?;
                this.coerce(value, result)
            },
        )
    }

    fn parameter(&mut self, input: &syn::PatType, ty: TypeId) -> Result<Pattern> {
        if borrowed_type(&input.ty).is_none() {
            return self.pattern(&input.pat, ty);
        }
        // `&mut I` is an iterator too, so methods that take `self` would advance the caller's.
        if self.types.head(ty) == Head::Iter {
            return unsupported(&input.ty, "`&mut` of an iterator or range", "pass it by value");
        }
        match &*input.pat {
            Pat::Ident(syn::PatIdent {
                by_ref: None,
                mutability: None,
                subpat: None,
                ident,
                ..
            }) => Ok(Pattern::Bind(self.define_local(ident, ty, Access::Borrowed)?)),
            other => unsupported(other, "a pattern for a `&mut` parameter", "give it a plain name"),
        }
    }

    pub(super) fn closure(
        &mut self,
        closure: &syn::ExprClosure,
        expected: Option<TypeId>,
    ) -> Result<Typed> {
        if closure.asyncness.is_some() || closure.constness.is_some() {
            return unsupported(closure, "this kind of closure", "write a plain one");
        }
        let span = closure.inputs_begin.span;
        let ty = expected.unwrap_or_else(|| self.types.unknown());
        let parts = self.types.split(ty, Head::Function, closure.inputs.len() + 1, span)?;
        let result = parts[closure.inputs.len()];
        if let ReturnType::Type(_, written) = &closure.output {
            let written = self.annotation(written)?;
            self.types.unify(result, written, span)?;
        }
        let body = self.declare_body();
        self.define_body(
            body,
            Frame::new(result, true),
            |this| {
                closure
                    .inputs
                    .iter()
                    .zip(parts)
                    .map(|(input, ty)| this.pattern(input, ty))
                    .collect()
            },
            |this| this.check(&closure.body, result),
        )?;
        Ok(self.typed(Kind::Function(body), ty, span))
    }
}

/// Where a signature says `async`, `unsafe` or `extern`.
fn qualifier(signature: &syn::Signature) -> Option<proc_macro2::Span> {
    match (&signature.asyncness, &signature.safety, &signature.abi) {
        (Some(token), ..) => Some(token.span),
        (_, syn::Safety::Unsafe(token), _) => Some(token.span),
        (.., abi) => abi.as_ref().map(Spanned::span),
    }
}

fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}

/// The `T` of `&mut T`.
fn borrowed_type(ty: &Type) -> Option<&Type> {
    match ungrouped(ty) {
        Type::Reference(reference) if reference.mutability.is_some() => Some(&reference.elem),
        _ => None,
    }
}

fn is_program_reference(ty: &Type) -> bool {
    let Type::Reference(syn::TypeReference { mutability: None, elem, .. }) = ungrouped(ty) else {
        return false;
    };
    matches!(ungrouped(elem), Type::Path(path)
        if path.path.segments.last().is_some_and(|last| last.ident == "Program"))
}
