//! Patterns.

use proc_macro2::Span;
use syn::Pat;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::definition::field_name;
use super::scope::{Access, Constructor, Meaning, unknown_name};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::Result;
use crate::module::Space;
use crate::tree::{Expr, Pattern, Slot, TypeId};

impl Lowerer<'_> {
    /// Lowers a pattern for values of type `ty`, and brings its variables into scope.
    pub(super) fn pattern(&mut self, pattern: &Pat, ty: TypeId) -> Result<Pattern> {
        match pattern {
            Pat::Wild(_) => Ok(Pattern::Wild),
            Pat::Paren(inner) => self.pattern(&inner.pat, ty),
            Pat::Reference(reference) => match (self.types.head(ty), self.types.parts(ty)) {
                (Head::Mut, &[referent]) => {
                    Ok(Pattern::Deref(Box::new(self.pattern(&reference.pat, referent)?)))
                }
                _ => {
                    self.assume_no_reference(ty, reference.and_token.span);
                    self.pattern(&reference.pat, ty)
                }
            },
            Pat::Type(typed) => {
                let written = self.annotation(&typed.ty)?;
                self.types.unify(written, ty, typed.colon_token.span)?;
                self.pattern(&typed.pat, ty)
            }
            Pat::Ident(name) if !self.is_constant(&name.ident)? => self.name_pattern(name, ty),
            Pat::Or(or) => self.alternatives(or, ty),
            _ => {
                // Through a `&mut`, the variables of a pattern become `&mut`s to the parts.
                let (referent, layers) = self.types.peeled(ty);
                let mut lowered = self.structure(pattern, referent, layers > 0)?;
                let has_parts = matches!(
                    lowered,
                    Pattern::List { .. } | Pattern::Option(_) | Pattern::Record(..)
                );
                for layer in 0..layers {
                    let wrap =
                        if layer == 0 && has_parts { Pattern::Parts } else { Pattern::Deref };
                    lowered = wrap(Box::new(lowered));
                }
                Ok(lowered)
            }
        }
    }

    /// A pattern with its guard.
    pub(super) fn guarded(
        &mut self,
        pattern: &Pat,
        guard: Option<&syn::Expr>,
        ty: TypeId,
    ) -> Result<(Pattern, Option<Expr>)> {
        let before = self.binding_alternatives;
        let pattern = self.pattern(pattern, ty)?;
        let Some(guard) = guard else { return Ok((pattern, None)) };
        // rustc tries the guard again for each case that matches.
        if self.binding_alternatives > before {
            let what = "a guard after a `|` pattern with variables";
            return unsupported(guard, what, "write an arm for each case");
        }
        Ok((pattern, Some(self.check_plain(guard, Head::Bool)?)))
    }

    fn alternatives(&mut self, or: &syn::PatOr, ty: TypeId) -> Result<Pattern> {
        let (outer, first) = (self.alternative, self.frame.locals.len());
        let mut cases = Vec::new();
        for case in &or.cases {
            cases.push(self.pattern(case, ty)?);
            self.alternative = outer.or(Some(first));
        }
        self.alternative = outer;
        self.binding_alternatives += usize::from(self.frame.locals.len() > first);
        Ok(Pattern::Or(cases))
    }

    /// A variable may take a function's name, so a pattern does not use that function.
    fn is_constant(&mut self, name: &syn::Ident) -> Result<bool> {
        let meaning = self.resolve(&name.clone().into(), Space::Pattern)?;
        Ok(name == "None" || matches!(meaning, Some(Meaning::Const(..) | Meaning::Variant(_))))
    }

    /// A pattern for a part of a value, which `lends` if the whole is behind a `&mut`.
    fn part(&mut self, pattern: &Pat, ty: TypeId, lends: bool) -> Result<Pattern> {
        match pattern {
            _ if !lends => self.pattern(pattern, ty),
            // Editions differ on what this is.
            Pat::Ident(name) if name.mutability.is_some() => {
                unsupported(name, "`mut` on a part of a `&mut`", "copy it with `let mut`")
            }
            _ => {
                let ty = self.types.make(Head::Mut, &[ty]);
                self.pattern(pattern, ty)
            }
        }
    }

    /// A pattern that looks at the value.
    fn structure(&mut self, pattern: &Pat, ty: TypeId, lends: bool) -> Result<Pattern> {
        match pattern {
            Pat::Ident(name) => self.path_pattern(&name.ident.clone().into(), ty),
            Pat::Lit(literal) => {
                self.literal(&literal.lit, false).and_then(|value| self.equal_to(value, ty))
            }
            Pat::Path(path) if path.qself.is_none() => self.path_pattern(&path.path, ty),
            Pat::Range(range) => {
                self.types.require(Head::AnyInt, ty, range.limits.span())?;
                Ok(Pattern::Range {
                    start: self.optional(&range.start, ty)?,
                    end: self.optional(&range.end, ty)?,
                    inclusive: matches!(range.limits, syn::RangeLimits::Closed(_)),
                })
            }
            Pat::TupleStruct(some) if some.path.is_ident("Some") && some.elems.len() == 1 => {
                let item = self.types.split(ty, Head::Option, 1, some.path.span())?[0];
                Ok(Pattern::Option(Some(Box::new(self.part(&some.elems[0], item, lends)?))))
            }
            Pat::TupleStruct(tuple) => self.tuple_struct_pattern(tuple, ty, lends),
            Pat::Struct(braced) => self.struct_pattern(braced, ty, lends),
            Pat::Tuple(tuple) => self.tuple_pattern(tuple, ty, lends),
            Pat::Slice(slice) => self.slice_pattern(slice, ty, lends),
            _ => unsupported(pattern, "this pattern", "test the value with `if`"),
        }
    }

    fn path_pattern(&mut self, path: &syn::Path, ty: TypeId) -> Result<Pattern> {
        match self.resolve(path, Space::Pattern)? {
            Some(Meaning::Variant(variant)) => {
                self.record(&variant, Vec::new(), ty, false, path.span())
            }
            None if path.is_ident("None") => {
                self.types.split(ty, Head::Option, 1, path.span())?;
                Ok(Pattern::Option(None))
            }
            _ => {
                let path = syn::ExprPath { attrs: Vec::new(), qself: None, path: path.clone() };
                self.path(&path).and_then(|value| self.equal_to(value, ty))
            }
        }
    }

    fn record(
        &mut self,
        constructor: &Constructor,
        fields: Vec<(usize, &Pat)>,
        ty: TypeId,
        lends: bool,
        span: Span,
    ) -> Result<Pattern> {
        self.types.unify(constructor.ty, ty, span)?;
        let fields = fields.into_iter();
        let fields =
            fields.map(|(at, field)| Ok((at, self.part(field, constructor.fields[at], lends)?)));
        Ok(Pattern::Record(constructor.variant.discriminant, fields.collect::<Result<_>>()?))
    }

    fn tuple_struct_pattern(
        &mut self,
        tuple: &syn::PatTupleStruct,
        ty: TypeId,
        lends: bool,
    ) -> Result<Pattern> {
        let span = tuple.path.span();
        let Some(Meaning::Variant(constructor)) = self.resolve(&tuple.path, Space::Pattern)? else {
            return Err(unknown_name(&self.full_path(&tuple.path), span));
        };
        let rest = tuple.elems.iter().position(|item| matches!(item, Pat::Rest(_)));
        let written = Vec::from_iter(tuple.elems.iter().filter(|it| !matches!(it, Pat::Rest(_))));
        let spare = constructor.fields.len().checked_sub(written.len());
        let Some(spare) = spare.filter(|&spare| spare == 0 || rest.is_some()) else {
            return Err(constructor.miscounted(written.len(), span));
        };
        let position = |at| if rest.is_some_and(|rest| at >= rest) { at + spare } else { at };
        let fields = written.into_iter().enumerate().map(|(at, field)| (position(at), field));
        self.record(&constructor, fields.collect(), ty, lends, span)
    }

    fn struct_pattern(
        &mut self,
        braced: &syn::PatStruct,
        ty: TypeId,
        lends: bool,
    ) -> Result<Pattern> {
        let span = braced.path.span();
        let constructor = match self.braced(&braced.path) {
            Err(_)
                if !lends && self.full_path(&braced.path).rsplit("::").next() == Some("Range") =>
            {
                let int = self.types.split(ty, Head::Iter, 1, span)?[0];
                let ends = ["start", "end"].into_iter().map(|name| {
                    let field = braced.fields.iter().find(|it| field_name(&it.member) == name);
                    field.map_or(Ok(Pattern::Wild), |field| self.pattern(&field.pat, int))
                });
                let ends = Pattern::List { items: ends.collect::<Result<_>>()?, rest: None };
                return Ok(Pattern::Ends(Box::new(ends)));
            }
            found => found?,
        };
        let fields =
            braced.fields.iter().map(|it| Ok((constructor.position(&it.member)?, &*it.pat)));
        self.record(&constructor, fields.collect::<Result<_>>()?, ty, lends, span)
    }

    fn equal_to(&mut self, value: Typed, ty: TypeId) -> Result<Pattern> {
        Ok(Pattern::Equal(Box::new(self.coerce(value, ty)?)))
    }

    fn name_pattern(&mut self, pattern: &syn::PatIdent, ty: TypeId) -> Result<Pattern> {
        let name = &pattern.ident;
        // It may well be a constant from outside, which would be compared and not bound.
        if name.to_string().trim_start_matches('_').starts_with(char::is_uppercase) {
            let mut fault = unknown_name(&name.to_string(), name.span());
            fault.message += ", or if it is a variable, name it in lower case";
            return Err(fault);
        }
        let access = match (pattern.by_ref, pattern.mutability) {
            (Some(_), Some(_)) => {
                return unsupported(pattern, "`ref mut`", "match on `&mut value`");
            }
            (None, Some(_)) => Access::Mutable,
            (_, None) => Access::Immutable,
        };
        let is_it = |&slot: &usize| name.unraw() == self.frame.locals[slot].name;
        let earlier =
            self.alternative.and_then(|first| (first..self.frame.locals.len()).find(is_it));
        let slot = match earlier {
            Some(slot) => {
                self.types.unify(self.frame.locals[slot].ty, ty, name.span())?;
                Slot(slot)
            }
            None => self.define_local(name, ty, access)?,
        };
        match &pattern.subpat {
            Some((_, inner)) if !matches!(**inner, Pat::Rest(_)) => {
                Ok(Pattern::BindIf(slot, Box::new(self.pattern(inner, ty)?)))
            }
            _ => Ok(Pattern::Bind(slot)),
        }
    }

    fn tuple_pattern(&mut self, tuple: &syn::PatTuple, ty: TypeId, lends: bool) -> Result<Pattern> {
        let rest = tuple.elems.iter().position(|item| matches!(item, Pat::Rest(_)));
        let written = tuple.elems.len() - usize::from(rest.is_some());
        let span = tuple.paren_token.span.join();
        let count = match (rest, self.types.head(ty)) {
            (None, _) => written,
            (Some(_), Head::Tuple) => self.types.parts(ty).len().max(written),
            (Some(_), _) => return Err(self.types.unexpected("a tuple", ty, span)),
        };
        let mut types = self.types.split(ty, Head::Tuple, count, span)?;
        if let Some(at) = rest {
            types.splice(at..at + count - written, [ty]);
        }
        let items = tuple.elems.iter().zip(types).enumerate().map(|(at, (item, ty))| {
            if rest == Some(at) { Ok(Pattern::Wild) } else { self.part(item, ty, lends) }
        });
        Ok(Pattern::List { items: items.collect::<Result<_>>()?, rest })
    }

    fn slice_pattern(&mut self, slice: &syn::PatSlice, ty: TypeId, lends: bool) -> Result<Pattern> {
        let item_type = self.types.split(ty, Head::List, 1, slice.bracket_token.span.join())?[0];
        let rest = slice.elems.iter().position(|item| match item {
            Pat::Ident(syn::PatIdent { subpat: Some((_, inner)), .. }) => {
                matches!(**inner, Pat::Rest(_))
            }
            _ => matches!(item, Pat::Rest(_)),
        });
        let items = slice.elems.iter().enumerate().map(|(position, item)| match item {
            _ if Some(position) != rest => self.part(item, item_type, lends),
            Pat::Rest(_) => Ok(Pattern::Wild),
            _ if lends => {
                unsupported(item, "a name for the rest of a `&mut`", "use `split_at_mut`")
            }
            _ => self.pattern(item, ty),
        });
        Ok(Pattern::List { items: items.collect::<Result<_>>()?, rest })
    }
}
