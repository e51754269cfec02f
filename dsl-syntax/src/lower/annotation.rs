//! Types as the user writes them.

use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{GenericArgument, PathArguments, ReturnType, Token, Type, TypeParamBound};

use super::advice::{USE_SUPPORTED, instead_of_type};
use super::scope::Meaning;
use super::types::Head;
use super::{Lowerer, unsupported};
use crate::fault::{Fault, Result};
use crate::int::IntType;
use crate::module::Space;
use crate::tree::TypeId;

impl Lowerer<'_> {
    pub(super) fn annotation(&mut self, ty: &Type) -> Result<TypeId> {
        match ty {
            Type::Paren(inner) => self.annotation(&inner.elem),
            Type::Group(inner) => self.annotation(&inner.elem),
            Type::Infer(_) => Ok(self.types.unknown()),
            Type::Reference(shared) if shared.mutability.is_none() => self.annotation(&shared.elem),
            Type::Reference(unique) => self.compound(Head::Mut, [&*unique.elem]),
            Type::Array(array) => {
                self.compound(Head::List, [&*array.elem]).map(|ty| self.types.mark_array(ty))
            }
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

    pub(super) fn type_path(&mut self, path: &syn::Path) -> Result<TypeId> {
        let Some(last) = path.segments.last() else {
            return unsupported(path, "this type", USE_SUPPORTED);
        };
        if let Some(Meaning::Type(ty)) = self.resolve(path, Space::Type)? {
            return Ok(ty);
        }
        self.named_type(self.full_path(path).rsplit("::").next().unwrap_or_default(), last)
    }

    /// The type that `std` or Ringsmith calls `name`, with the arguments of `segment`.
    fn named_type(&mut self, name: &str, segment: &syn::PathSegment) -> Result<TypeId> {
        if let Some(int) = IntType::named(name) {
            return Ok(self.types.plain(Head::Int(int)));
        }
        let head = match name {
            "bool" => return Ok(self.types.plain(Head::Bool)),
            "str" => return Ok(self.types.plain(Head::Text)),
            "Chunk" => return Ok(self.types.plain(Head::Chunk)),
            "Program" => return Ok(self.types.plain(Head::Program)),
            "Ordering" => return Ok(self.types.plain(Head::Ordering)),
            "Box" => {
                let [ty] = self.type_arguments(&segment.arguments)?;
                self.assume_no_reference(ty, segment.span());
                return Ok(ty);
            }
            "BTreeMap" => {
                let parts: [_; 2] = self.type_arguments(&segment.arguments)?;
                let pair = self.types.make(Head::Tuple, &parts);
                return Ok(self.types.make(Head::Map, &[pair]));
            }
            "Result" => {
                let parts: [_; 2] = self.type_arguments(&segment.arguments)?;
                return Ok(self.types.make(Head::Result, &parts));
            }
            "Vec" => Head::List,
            "VecDeque" => Head::Deque,
            "BTreeSet" => Head::Set,
            "BinaryHeap" => Head::Heap,
            "Reverse" => Head::Reverse,
            "Option" => Head::Option,
            "Range" | "RangeInclusive" => Head::Iter,
            _ => {
                let what = format!("the type `{name}`");
                return Err(Fault::unsupported(segment.span(), &what, instead_of_type(name))
                    .or_invalid_rust());
            }
        };
        let [item] = self.type_arguments(&segment.arguments)?;
        Ok(self.types.make(head, &[item]))
    }

    /// They are open if none is written.
    fn type_arguments<const N: usize>(&mut self, written: &PathArguments) -> Result<[TypeId; N]> {
        let PathArguments::AngleBracketed(list) = written else {
            return Ok([(); N].map(|()| self.types.unknown()));
        };
        let types = list.args.iter().filter_map(|argument| match argument {
            GenericArgument::Type(ty) => Some(self.annotation(ty)),
            _ => None,
        });
        match types.collect::<Result<Vec<_>>>()?.try_into() {
            Ok(types) => Ok(types),
            Err(_) => unsupported(list, "these generic arguments", &format!("give {N}")),
        }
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
                    name @ ("Iterator"
                    | "DoubleEndedIterator"
                    | "ExactSizeIterator"
                    | "IntoIterator"),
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
