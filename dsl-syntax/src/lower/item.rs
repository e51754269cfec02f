//! Bodies: the collective, its helper functions, methods and constants, and closures.

use proc_macro2::Span;
use quote::ToTokens;
use ringsmith_compiler::internal::Parameter;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, Item, ReceiverKind, ReturnType, Type};

use super::definition::members;
use super::scope::{Access, Callee, Frame, Meaning};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::inspect::{qualifier, ungrouped};
use crate::module::{Impl, Space, imports};
use crate::tree::{BodyId, Kind, Pattern, TypeId};

impl Lowerer<'_> {
    pub(super) fn collective(&mut self, item: &syn::ItemFn) -> Result<BodyId> {
        let (body, (ty, _)) = (self.declare_body(), self.signature(&item.sig)?);
        self.function(body, ty, item)?;
        // An error gives its arguments as part of the variant.
        self.bodies[body.0].iter_mut().for_each(|body| body.shown.clear());
        Ok(body)
    }

    /// An expression of the attribute, as a function of `variables`.
    pub(super) fn formula(
        &mut self,
        value: &syn::Expr,
        result: Head,
        variables: &[Parameter<'_>],
    ) -> Result<BodyId> {
        let (body, ty) = (self.declare_body(), self.types.plain(result));
        let bind = |this: &mut Self, &Parameter { name, is_bool }| {
            let ty = this.types.plain(Head::of_argument(is_bool));
            let slot = this.frame.add(name.to_owned(), ty, Access::Immutable);
            this.define(name.to_owned(), Meaning::Local(slot));
            Pattern::Bind(slot)
        };
        let lowered = self.define_body(
            body,
            Frame::new(ty),
            |this| Ok(variables.iter().map(|variable| bind(this, variable)).collect()),
            |this| this.check(value, ty),
        );
        // rustc is not shown a faulty attribute, so it cannot explain.
        lowered.map(|()| body).map_err(|fault| match fault.may_be_invalid_rust() {
            true => {
                let names = variables.iter().map(|variable| format!(", `{}`", variable.name));
                let message = format!(
                    "this value must be a `{}`, and can use only literals{}, and the items of a \
                     `#[collectives]` module",
                    self.types.describe(ty),
                    String::from_iter(names),
                );
                Fault::new(fault.span, message)
            }
            false => fault,
        })
    }

    /// Brings `items` into scope, for each other too, and lowers them.
    pub(super) fn items(&mut self, items: &[&Item]) -> Result<()> {
        // Imports and types come first, since any item may use any of them.
        let (mut globs, mut aliases, mut types) = (Vec::new(), Vec::new(), Vec::new());
        let (mut impls, mut others) = (Vec::new(), Vec::new());
        for &item in items {
            match item {
                Item::Use(import) => {
                    let found = imports(&import.tree);
                    globs.extend(found.globs);
                    for (name, path) in found.names {
                        self.define(name, Meaning::Import(path));
                    }
                }
                Item::Type(alias) => {
                    let ty = self.types.unknown();
                    self.define(alias.ident.unraw().to_string(), Meaning::Type(ty));
                    aliases.push((item, ty));
                }
                Item::Struct(syn::ItemStruct { ident, .. })
                | Item::Enum(syn::ItemEnum { ident, .. }) => {
                    types.push((item, self.local_type(ident, item, items)?));
                }
                Item::Impl(block) => impls.push(block),
                _ => others.push(item),
            }
        }
        for (item, ty) in aliases {
            if let (name, Meaning::Type(written)) = self.declare(item)? {
                self.types.unify(ty, written, name.span())?;
            }
        }
        globs.into_iter().try_for_each(|(path, span)| self.import_variants(&path, span))?;
        for (item, ty) in types {
            if let Head::Named(id) = self.types.head(ty) {
                self.with_owner(Some(ty), |this| this.field_types(id, item))?;
            }
        }
        let mut declared = Vec::new();
        for item in others {
            let (name, meaning) = self.declare(item)?;
            self.define(name.unraw().to_string(), meaning.clone());
            declared.push((item, meaning));
        }
        let mut members = Vec::new();
        for block in impls {
            members.extend(self.local_members(block)?);
        }
        declared.iter().try_for_each(|(item, meaning)| self.item_body(item, meaning))?;
        members
            .iter()
            .try_for_each(|(item, meaning, ty)| self.member_body(item, meaning, Some(*ty)))
    }

    /// Declares a struct or enum of a body, which has these `siblings`.
    fn local_type(&mut self, name: &syn::Ident, item: &Item, siblings: &[&Item]) -> Result<TypeId> {
        let impls = siblings.iter().filter_map(|sibling| match sibling {
            Item::Impl(block) => match ungrouped(&block.self_ty) {
                Type::Path(ty) if ty.path.segments.iter().any(|it| it.ident == *name) => {
                    self.split_impl(block)
                }
                _ => None,
            },
            _ => None,
        });
        let (ty, name) =
            (self.declare_type(item, impls.collect(), Vec::new())?, name.unraw().to_string());
        self.define(name.clone(), Meaning::Type(ty));
        if matches!(item, Item::Struct(item) if item.semi_token.is_some())
            && let Some(constructor) = self.struct_of(ty)
        {
            self.define(name, Meaning::Variant(constructor));
        }
        Ok(ty)
    }

    fn split_impl(&self, block: &syn::ItemImpl) -> Option<Impl> {
        Impl::new(&Vec::from_iter(block.to_token_stream()), self.scope)
    }

    /// Declares the members of an `impl` in a body, which see that body's items.
    fn local_members(&mut self, block: &syn::ItemImpl) -> Result<Vec<(Item, Meaning, TypeId)>> {
        let ty = self.annotation(&block.self_ty)?;
        let (Head::Named(id), Some(block)) = (self.types.head(ty), self.split_impl(block)) else {
            return unsupported(&block.self_ty, "an `impl` for this type", "write plain functions");
        };
        self.refuse_implicit(&block)?;
        let declare = |(name, member): (&str, &crate::module::Shared)| {
            let item = member.parse()?;
            let meaning = self.with_owner(Some(ty), |this| Ok(this.declare(&item)?.1))?;
            self.definitions[id].members.insert(name.to_owned(), meaning.clone());
            Ok((item, meaning, ty))
        };
        let declared = members(&block).map(declare).collect();
        self.definitions[id].nested.push(block);
        declared
    }

    /// `use path::*`
    fn import_variants(&mut self, path: &str, span: Span) -> Result<()> {
        let words = Vec::from_iter(path.split("::").map(str::to_owned));
        let variants = match self.resolve_words(&words, Space::Type, span)? {
            Some(Meaning::Type(ty)) if let Head::Named(id) = self.types.head(ty) => Vec::from_iter(
                self.definitions[id].variants.iter().map(|it| it.variant.name.clone()),
            ),
            None if path.ends_with("cmp::Ordering") => {
                ["Less", "Equal", "Greater"].map(str::to_owned).into()
            }
            _ => {
                let what = "`use …::*` in its body, except of an enum";
                return Err(Fault::unsupported(span, what, "name what it needs"));
            }
        };
        for name in variants {
            self.define(name.clone(), Meaning::Import(format!("{path}::{name}")));
        }
        Ok(())
    }

    /// Lowers something in which `Self` is `owner`.
    fn with_owner<T>(
        &mut self,
        owner: Option<TypeId>,
        lower: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scoped(|this| {
            owner.into_iter().for_each(|owner| this.define("Self".into(), Meaning::Type(owner)));
            lower(this)
        })
    }

    pub(super) fn member_body(
        &mut self,
        item: &Item,
        meaning: &Meaning,
        owner: Option<TypeId>,
    ) -> Result<()> {
        self.with_owner(owner, |this| this.item_body(item, meaning))
    }

    pub(super) fn declare<'i>(&mut self, item: &'i Item) -> Result<(&'i syn::Ident, Meaning)> {
        match item {
            Item::Fn(function) => {
                let (ty, is_shared) = self.signature(&function.sig)?;
                let (body, has_self) = (self.declare_body(), function.sig.receiver().is_some());
                Ok((
                    &function.sig.ident,
                    Meaning::Function(Callee { body, ty, is_shared, has_self }),
                ))
            }
            Item::Const(constant) => {
                let ty = self.annotation(&constant.ty)?;
                Ok((&constant.ident, Meaning::Const(self.declare_body(), ty)))
            }
            Item::Type(alias) if let Some(generic) = alias.generics.type_params().next() => {
                unsupported(generic, "generic type aliases", "write the type out")
            }
            Item::Type(alias) => Ok((&alias.ident, Meaning::Type(self.annotation(&alias.ty)?))),
            Item::Static(_) => unsupported(item, "`static`", "use `const`"),
            Item::Trait(_) => unsupported(item, "traits of its own", "use an enum, or closures"),
            _ => unsupported(item, "this item", "move it out of the body"),
        }
    }

    /// Lowers an item that `declare` gave this meaning.
    fn item_body(&mut self, item: &Item, meaning: &Meaning) -> Result<()> {
        match (item, meaning) {
            (Item::Fn(function), &Meaning::Function(Callee { body, ty, .. })) => {
                self.function(body, ty, function)
            }
            (Item::Const(constant), &Meaning::Const(body, ty)) => self.define_body(
                body,
                Frame::new(ty),
                |_| Ok(Vec::new()),
                |this| this.check(&constant.expr, ty),
            ),
            _ => Ok(()),
        }
    }

    /// A function's type, and which of its parameters are written as a `&`.
    fn signature(&mut self, signature: &syn::Signature) -> Result<(TypeId, Vec<bool>)> {
        if let Some(span) = qualifier(signature) {
            return Err(Fault::unsupported(span, "this kind of function", "write a plain `fn`"));
        }
        self.scoped(|this| {
            this.type_parameters(&signature.generics)?;
            this.parameter_types(signature)
        })
    }

    /// `F: Fn(…)` is as good as `impl Fn(…)`.
    fn type_parameters(&mut self, generics: &syn::Generics) -> Result<()> {
        let refuse = |generic: &syn::GenericParam| {
            unsupported(generic, "generic functions", "name the type, or use `impl Fn(…)`")
        };
        for generic in &generics.params {
            let parameter = match generic {
                syn::GenericParam::Lifetime(_) => continue,
                syn::GenericParam::Type(parameter) => parameter,
                _ => return refuse(generic),
            };
            let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
            let later = predicates.filter_map(|predicate| match predicate {
                syn::WherePredicate::Type(syn::PredicateType {
                    bounded_ty: Type::Path(path),
                    bounds,
                    ..
                }) if path.path.is_ident(&parameter.ident) => Some(bounds),
                _ => None,
            });
            let mut bounds = std::iter::once(&parameter.bounds).chain(later);
            let Some(ty) = bounds.find_map(|bounds| self.bounded(bounds).ok()) else {
                return refuse(generic);
            };
            self.define(parameter.ident.unraw().to_string(), Meaning::Type(ty));
        }
        Ok(())
    }

    fn parameter_types(&mut self, signature: &syn::Signature) -> Result<(TypeId, Vec<bool>)> {
        let (mut types, mut is_shared) = (Vec::new(), Vec::new());
        for input in &signature.inputs {
            types.push(match input {
                FnArg::Typed(input) => self.annotation(&input.ty)?,
                FnArg::Receiver(receiver) => self.receiver_type(receiver)?,
            });
            is_shared.push(matches!(input, FnArg::Typed(input)
                if matches!(ungrouped(&input.ty), Type::Reference(it) if it.mutability.is_none())));
        }
        types.push(self.result_type(&signature.output)?);
        Ok((self.types.make(Head::Function, &types), is_shared))
    }

    fn receiver_type(&mut self, receiver: &syn::Receiver) -> Result<TypeId> {
        let Some(&Meaning::Type(owner)) = self.binding("Self", Space::Type).map(|it| &it.meaning)
        else {
            return Err(Fault::new(receiver.span(), "`self` needs an `impl`").or_invalid_rust());
        };
        match &receiver.kind {
            ReceiverKind::Value | ReceiverKind::Reference(.., None) => Ok(owner),
            ReceiverKind::Reference(..) => Ok(self.types.make(Head::Mut, &[owner])),
            _ => unsupported(receiver, "this receiver", "write `self`, `&self` or `&mut self`"),
        }
    }

    fn function(&mut self, body: BodyId, ty: TypeId, item: &syn::ItemFn) -> Result<()> {
        let (inputs, parts) = (item.sig.inputs.iter(), self.types.parts(ty).to_vec());
        let result = parts[item.sig.inputs.len()];
        self.define_body(
            body,
            Frame::new(result),
            |this| inputs.zip(parts).map(|(input, ty)| this.parameter(input, ty)).collect(),
            |this| {
                let value = this.block(&item.block)?;
                this.coerce(value, result)
            },
        )
    }

    fn parameter(&mut self, input: &FnArg, ty: TypeId) -> Result<Pattern> {
        match input {
            FnArg::Typed(input) => self.pattern(&input.pat, ty),
            FnArg::Receiver(receiver) => {
                let name = syn::Ident::new("self", receiver.self_token.span);
                let access = receiver.mutability.map_or(Access::Immutable, |_| Access::Mutable);
                self.define_local(&name, ty, access).map(Pattern::Bind)
            }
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
            Frame::of_closure(result, closure.capture.is_some()),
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
