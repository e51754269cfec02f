//! Types as the user writes them.

use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{GenericArgument, PathArguments, ReturnType, Token, Type, TypeParamBound};

use super::types::Head;
use super::{Lowerer, unsupported};
use crate::fault::{Fault, Result};
use crate::int::IntType;
use crate::tree::TypeId;

const USE_SUPPORTED: &str =
    "use integers, `bool`, `Chunk`, tuples, arrays, `Vec`, `Option`, ranges or closures";
pub(super) const MUT_IS_FOR_HELPERS: &str = "`&mut` can only be passed straight to a helper `fn` or looped over with `for`; \
     elsewhere, change the variable itself, as in `v[i].push(x)`";

/// What to use in place of a type that cannot be evaluated.
pub(super) fn instead_of_type(name: &str) -> &'static str {
    match name {
        "f32" | "f64" => "use integer methods such as `ilog2`, `isqrt` and `div_ceil`",
        "HashMap" | "BTreeMap" => "use a `Vec` of `Option`s, indexed by the key",
        "HashSet" | "BTreeSet" => "use a `Vec`, with `contains`, `sort` and `dedup`",
        "VecDeque" => "use a `Vec`, with `push` and `remove(0)`",
        "Box" => "use `impl Fn(…)`, `&dyn Fn(…)`, or the value itself",
        "String" => "use a `&str`",
        _ => USE_SUPPORTED,
    }
}

impl Lowerer<'_> {
    pub(super) fn annotation(&mut self, ty: &Type) -> Result<TypeId> {
        match ty {
            Type::Paren(inner) => self.annotation(&inner.elem),
            Type::Group(inner) => self.annotation(&inner.elem),
            Type::Infer(_) => Ok(self.types.unknown()),
            Type::Reference(shared) if shared.mutability.is_none() => self.annotation(&shared.elem),
            Type::Reference(_) => unsupported(ty, "`&mut` here", MUT_IS_FOR_HELPERS),
            Type::Array(array) => self.compound(Head::List, [&*array.elem]),
            Type::Slice(slice) => self.compound(Head::List, [&*slice.elem]),
            Type::Tuple(tuple) => self.compound(Head::Tuple, &tuple.elems),
            Type::FnPtr(function) => {
                self.function_type(function.inputs.iter().map(|input| &input.ty), &function.output)
            }
            Type::ImplTrait(opaque) => self.bounded(&opaque.bounds),
            Type::TraitObject(object) => self.bounded(&object.bounds),
            Type::Path(path) if path.qself.is_none() => self.type_path(&path.path),
            _ => unsupported(ty, "this type", USE_SUPPORTED),
        }
    }

    pub(super) fn result_type(&mut self, output: &ReturnType) -> Result<TypeId> {
        match output {
            ReturnType::Default => Ok(self.types.unit()),
            ReturnType::Type(_, ty) => self.annotation(ty),
        }
    }

    pub(super) fn function_type<'t>(
        &mut self,
        inputs: impl Iterator<Item = &'t Type>,
        output: &ReturnType,
    ) -> Result<TypeId> {
        let mut parts = inputs.map(|ty| self.annotation(ty)).collect::<Result<Vec<_>>>()?;
        parts.push(self.result_type(output)?);
        Ok(self.types.make(Head::Function, &parts))
    }

    fn compound<'t>(
        &mut self,
        head: Head,
        parts: impl IntoIterator<Item = &'t Type>,
    ) -> Result<TypeId> {
        let parts = parts.into_iter().map(|ty| self.annotation(ty)).collect::<Result<Vec<_>>>()?;
        Ok(self.types.make(head, &parts))
    }

    fn type_path(&mut self, path: &syn::Path) -> Result<TypeId> {
        let Some(last) = path.segments.last() else {
            return unsupported(path, "this type", USE_SUPPORTED);
        };
        if path.segments.len() == 1
            && let Some(ty) = self.alias_named(&last.ident)?
        {
            return Ok(ty);
        }
        self.named_type(self.full_path(path).rsplit("::").next().unwrap_or_default(), last)
    }

    /// The type that `std` or Ringsmith calls `name`, with the arguments of `segment`.
    pub(super) fn named_type(&mut self, name: &str, segment: &syn::PathSegment) -> Result<TypeId> {
        if let Some(int) = IntType::named(name) {
            return Ok(self.types.plain(Head::Int(int)));
        }
        let head = match name {
            "bool" => return Ok(self.types.plain(Head::Bool)),
            "str" => return Ok(self.types.plain(Head::Text)),
            "Chunk" => return Ok(self.types.plain(Head::Chunk)),
            "Program" => return Ok(self.types.plain(Head::Program)),
            "Vec" => Head::List,
            "Option" => Head::Option,
            "Range" | "RangeInclusive" => Head::Iter,
            _ => {
                let what = format!("the type `{name}`");
                return Err(Fault::unsupported(segment.span(), &what, instead_of_type(name))
                    .or_invalid_rust());
            }
        };
        let item = match &segment.arguments {
            PathArguments::AngleBracketed(arguments) => self.type_argument(arguments)?,
            _ => self.types.unknown(),
        };
        Ok(self.types.make(head, &[item]))
    }

    /// The `T` of `<T>` or `<Item = T>`.
    pub(super) fn type_argument(
        &mut self,
        list: &syn::AngleBracketedGenericArguments,
    ) -> Result<TypeId> {
        match (list.args.first(), list.args.len()) {
            (Some(GenericArgument::Type(ty)), 1) => self.annotation(ty),
            (Some(GenericArgument::AssocType(item)), 1) => self.annotation(&item.ty),
            _ => unsupported(list, "these generic arguments", "give one type"),
        }
    }

    /// `impl Fn(…)`, `impl Iterator<Item = …>` and the like.
    pub(super) fn bounded(
        &mut self,
        bounds: &Punctuated<TypeParamBound, Token![+]>,
    ) -> Result<TypeId> {
        let traits = bounds.iter().filter_map(|bound| match bound {
            TypeParamBound::Trait(bound) => bound.path.segments.last(),
            _ => None,
        });
        for segment in traits {
            match (&*segment.ident.to_string(), &segment.arguments) {
                ("Fn" | "FnMut" | "FnOnce", PathArguments::Parenthesized(call)) => {
                    return self
                        .function_type(call.inputs.iter().map(|input| &input.ty), &call.output);
                }
                (
                    name @ ("Iterator" | "DoubleEndedIterator" | "IntoIterator"),
                    PathArguments::AngleBracketed(item),
                ) => {
                    let head = if name == "IntoIterator" { Head::Iterable } else { Head::Iter };
                    let item = self.type_argument(item)?;
                    return Ok(self.types.make(head, &[item]));
                }
                _ => {}
            }
        }
        unsupported(bounds, "this trait", "name the type, or use `Fn(…)` or `Iterator<Item = …>`")
    }
}
