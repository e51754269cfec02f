//! Structs and enums as they are declared, and their `impl` blocks.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Item, Token};

use super::scope::{Constructor, Meaning};
use super::types::Head;
use super::{Lowerer, unsupported};
use crate::fault::Result;
use crate::inspect::peel;
use crate::module::{Impl, ItemKind, Shared, Space, is_named};
use crate::standard::Standard;
use crate::tokens;
use crate::tree::{BodyId, Derives, TypeId, Variant};

/// The name under which the `default` of an `impl Default` is kept.
pub(super) const DEFAULT: &str = "Default::default";

pub(super) struct Definition {
    ty: TypeId,
    is_struct: bool,
    pub(super) variants: Vec<Constructor>,
    derives: Vec<String>,
    /// The variant that `derive(Default)` gives.
    pub(super) derived_default: Option<usize>,
    /// The body that makes that, once one is needed.
    pub(super) default_body: Option<BodyId>,
    pub(super) members: HashMap<String, Meaning>,
    /// Those of the module, whose members are declared as they are named.
    pub(super) impls: Rc<[Impl]>,
    /// Those in bodies, whose members are declared only if that body is lowered.
    pub(super) nested: Vec<Impl>,
}

impl Definition {
    pub(super) fn derives(&self, name: &str) -> bool {
        self.derives.iter().any(|derived| derived == name)
    }
}

/// A struct or a variant, as it is written.
struct Written<'i> {
    name: &'i syn::Ident,
    fields: &'i syn::Fields,
    discriminant: Option<&'i syn::Expr>,
    is_default: bool,
}

fn variants(item: &Item) -> Vec<Written<'_>> {
    match item {
        Item::Struct(syn::ItemStruct { ident: name, fields, .. }) => {
            vec![Written { name, fields, discriminant: None, is_default: true }]
        }
        Item::Enum(item) => Vec::from_iter(item.variants.iter().map(|variant| Written {
            name: &variant.ident,
            fields: &variant.fields,
            discriminant: variant.discriminant.as_ref().map(|(_, value)| value),
            is_default: variant.attrs.iter().any(|attribute| is_named(attribute, "default")),
        })),
        _ => Vec::new(),
    }
}

fn derives(attributes: &[syn::Attribute]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for attribute in attributes.iter().filter(|attribute| is_named(attribute, "derive")) {
        let paths =
            attribute.parse_args_with(Punctuated::<syn::Path, Token![,]>::parse_terminated)?;
        names.extend(paths.iter().filter_map(|path| crate::inspect::names(path).pop()));
    }
    Ok(names)
}

fn discriminant(value: &syn::Expr) -> Result<i128> {
    match peel(value) {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(int), .. }) => Ok(int.base10_parse()?),
        syn::Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), expr, .. }) => {
            Ok(-discriminant(expr)?)
        }
        _ => unsupported(value, "a computed discriminant", "write the number"),
    }
}

/// The members of `block` that can be called, each with the name under which it is kept.
pub(super) fn members(block: &Impl) -> impl Iterator<Item = (&str, &Shared)> {
    let values = block.members.iter().filter(|member| member.kind != ItemKind::Alias);
    values.filter_map(|member| match block.trait_name() {
        None => Some((&*member.name, member)),
        Some(name) => (name == "Default").then_some((DEFAULT, member)),
    })
}

impl Lowerer<'_> {
    /// Declares a struct or enum. Its fields get their types from `field_types`.
    pub(super) fn declare_type(
        &mut self,
        item: &Item,
        impls: Vec<Impl>,
        nested: Vec<Impl>,
    ) -> Result<TypeId> {
        let (name, attributes, generics) = match item {
            Item::Struct(item) => (&item.ident, &item.attrs, &item.generics),
            Item::Enum(item) => (&item.ident, &item.attrs, &item.generics),
            _ => return unsupported(item, "this item", "declare a struct or enum"),
        };
        let is_lifetime = |it: &&_| matches!(it, syn::GenericParam::Lifetime(_));
        if let Some(generic) = generics.params.iter().find(|it| !is_lifetime(it)) {
            return unsupported(generic, "generic structs and enums", "name the type");
        }
        impls.iter().chain(&nested).try_for_each(|block| self.refuse_implicit(block))?;
        let ty = self.types.plain(Head::Named(self.definitions.len()));
        self.types.names.push(name.unraw().to_string());
        let (derived, written) = (derives(attributes)?, variants(item));
        let has = |name: &str| derived.iter().any(|derived| derived == name);
        let comparisons = match (has("PartialEq"), has("PartialOrd")) {
            (true, true) => Derives::Order,
            (true, false) => Derives::Equality,
            (false, _) => Derives::Neither,
        };
        let (mut variants, mut next) = (Vec::new(), 0);
        for Written { name, fields, discriminant: value, .. } in &written {
            let discriminant = value.map_or(Ok(next), discriminant)?;
            next = discriminant.saturating_add(1);
            let types = Vec::from_iter(fields.iter().map(|_| self.types.unknown()));
            let variant = Variant {
                name: name.unraw().to_string(),
                discriminant,
                fields: fields.members().map(|member| field_name(&member)).collect(),
                types: types.clone(),
                derives: comparisons,
            };
            variants.push(Constructor { variant: Arc::new(variant), ty, fields: types });
        }
        self.definitions.push(Definition {
            ty,
            is_struct: matches!(item, Item::Struct(_)),
            variants,
            derived_default: written.iter().position(|it| it.is_default).filter(|_| has("Default")),
            derives: derived,
            default_body: None,
            members: HashMap::new(),
            impls: impls.into(),
            nested,
        });
        Ok(ty)
    }

    pub(super) fn field_types(&mut self, id: usize, item: &Item) -> Result<()> {
        let variants = variants(item).into_iter().zip(self.definitions[id].variants.clone());
        for (written, constructor) in variants {
            for (field, ty) in written.fields.iter().zip(constructor.fields) {
                let annotated = self.annotation(&field.ty)?;
                self.types.unify(ty, annotated, written.name.span())?;
            }
        }
        Ok(())
    }

    /// The one variant of `ty`, if that is a struct.
    pub(super) fn struct_of(&mut self, ty: TypeId) -> Option<Constructor> {
        match self.types.head(ty) {
            Head::Named(id) if self.definitions[id].is_struct => {
                self.definitions[id].variants.first().cloned()
            }
            Head::Reverse => {
                let fields = self.types.parts(ty).to_vec();
                Some(Constructor { variant: Standard::Reverse.variant(), ty, fields })
            }
            _ => None,
        }
    }

    /// `ty::name`: a variant, a constant or a function.
    pub(super) fn associated(&mut self, ty: TypeId, name: &str) -> Result<Option<Meaning>> {
        let Head::Named(id) = self.types.head(ty) else { return Ok(None) };
        let Definition { ty, is_struct, variants, members: declared, impls, .. } =
            &self.definitions[id];
        if let Some(variant) = variants.iter().find(|it| !is_struct && it.variant.name == name) {
            return Ok(Some(Meaning::Variant(variant.clone())));
        }
        if let Some(meaning) = declared.get(name) {
            return Ok(Some(meaning.clone()));
        }
        let (ty, impls) = (*ty, impls.clone());
        for block in impls.iter() {
            if let Some((_, member)) = members(block).find(|member| member.0 == name) {
                tokens::check_attributes(block.header.to_token_stream())?;
                let meaning = self.declare_shared(member, Some(ty))?;
                self.definitions[id].members.insert(name.to_owned(), meaning.clone());
                self.settle_fields()?;
                return Ok(Some(meaning));
            }
        }
        Ok(None)
    }

    /// The variant of `std` that has this path.
    pub(super) fn standard_variant(&mut self, path: &str, space: Space) -> Option<Meaning> {
        let path = path.strip_prefix("std::").or(path.strip_prefix("core::")).unwrap_or(path);
        let (standard, head, parts, field) = match path.strip_prefix("cmp::").unwrap_or(path) {
            _ if space == Space::Type => return None,
            "Ordering::Less" => (Standard::Less, Head::Ordering, 0, None),
            "Ordering::Equal" => (Standard::Equal, Head::Ordering, 0, None),
            "Ordering::Greater" => (Standard::Greater, Head::Ordering, 0, None),
            "Reverse" => (Standard::Reverse, Head::Reverse, 1, Some(0)),
            "Ok" => (Standard::Ok, Head::Result, 2, Some(0)),
            "Err" => (Standard::Err, Head::Result, 2, Some(1)),
            _ => return None,
        };
        let parts = Vec::from_iter((0..parts).map(|_| self.types.unknown()));
        let (ty, fields) = (self.types.make(head, &parts), field.map(|at| parts[at]));
        let fields = Vec::from_iter(fields);
        Some(Meaning::Variant(Constructor { variant: standard.variant(), ty, fields }))
    }
}

pub(super) fn field_name(member: &syn::Member) -> String {
    match member {
        syn::Member::Named(name) => name.unraw().to_string(),
        syn::Member::Unnamed(position) => position.index.to_string(),
    }
}
