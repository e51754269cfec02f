//! Patterns.

use syn::Pat;
use syn::spanned::Spanned;

use super::scope::{Access, unknown_name};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::Result;
use crate::tree::{Pattern, TypeId};

impl Lowerer<'_> {
    /// Lowers a pattern for values of type `ty`, and brings its variables into scope.
    pub(super) fn pattern(&mut self, pattern: &Pat, ty: TypeId) -> Result<Pattern> {
        match pattern {
            Pat::Wild(_) => Ok(Pattern::Wild),
            Pat::Paren(inner) => self.pattern(&inner.pat, ty),
            Pat::Reference(shared) if shared.mutability.is_none() => self.pattern(&shared.pat, ty),
            Pat::Type(typed) => {
                let written = self.annotation(&typed.ty)?;
                self.types.unify(written, ty, typed.colon_token.span)?;
                self.pattern(&typed.pat, ty)
            }
            Pat::Ident(name) => self.name_pattern(name, ty),
            Pat::Lit(literal) => {
                self.literal(&literal.lit, false).and_then(|value| self.equal_to(value, ty))
            }
            Pat::Path(path) => self.path(path).and_then(|value| self.equal_to(value, ty)),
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
                Ok(Pattern::Option(Some(Box::new(self.pattern(&some.elems[0], item)?))))
            }
            Pat::Tuple(tuple) => self.tuple_pattern(tuple, ty),
            Pat::Slice(slice) => self.slice_pattern(slice, ty),
            Pat::Or(or) => {
                let locals = self.frame.locals.len();
                let cases =
                    or.cases.iter().map(|case| self.pattern(case, ty)).collect::<Result<_>>()?;
                if self.frame.locals.len() > locals {
                    return unsupported(
                        or,
                        "variables in a `|` pattern",
                        "write an arm for each case",
                    );
                }
                Ok(Pattern::Or(cases))
            }
            _ => unsupported(pattern, "this pattern", "match numbers, tuples, slices or `Option`"),
        }
    }

    fn equal_to(&mut self, value: Typed, ty: TypeId) -> Result<Pattern> {
        Ok(Pattern::Equal(Box::new(self.coerce(value, ty)?)))
    }

    fn name_pattern(&mut self, pattern: &syn::PatIdent, ty: TypeId) -> Result<Pattern> {
        let name = &pattern.ident;
        if self.is_constant(name)? {
            let constant = self.expr(&syn::parse_quote!(#name))?;
            return self.equal_to(constant, ty);
        }
        if name == "None" {
            self.types.split(ty, Head::Option, 1, name.span())?;
            return Ok(Pattern::Option(None));
        }
        // It may well be a constant from outside, which would be compared and not bound.
        if name.to_string().trim_start_matches('_').starts_with(char::is_uppercase) {
            let mut fault = unknown_name(&name.to_string(), name.span());
            fault.message += ", or if it is a variable, name it in lower case";
            return Err(fault);
        }
        let access = match (pattern.by_ref, pattern.mutability) {
            (Some(_), Some(_)) => {
                return unsupported(pattern, "`ref mut`", "assign to the variable itself");
            }
            (None, Some(_)) => Access::Mutable,
            (_, None) => Access::Immutable,
        };
        let slot = self.define_local(name, ty, access)?;
        match &pattern.subpat {
            Some((_, inner)) if !matches!(**inner, Pat::Rest(_)) => {
                Ok(Pattern::BindIf(slot, Box::new(self.pattern(inner, ty)?)))
            }
            _ => Ok(Pattern::Bind(slot)),
        }
    }

    fn tuple_pattern(&mut self, tuple: &syn::PatTuple, ty: TypeId) -> Result<Pattern> {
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
            if rest == Some(at) { Ok(Pattern::Wild) } else { self.pattern(item, ty) }
        });
        Ok(Pattern::List { items: items.collect::<Result<_>>()?, rest })
    }

    fn slice_pattern(&mut self, slice: &syn::PatSlice, ty: TypeId) -> Result<Pattern> {
        let item_type = self.types.split(ty, Head::List, 1, slice.bracket_token.span.join())?[0];
        let rest = slice.elems.iter().position(|item| match item {
            Pat::Ident(syn::PatIdent { subpat: Some((_, inner)), .. }) => {
                matches!(**inner, Pat::Rest(_))
            }
            _ => matches!(item, Pat::Rest(_)),
        });
        let items = slice.elems.iter().enumerate().map(|(position, item)| match item {
            _ if Some(position) != rest => self.pattern(item, item_type),
            Pat::Rest(_) => Ok(Pattern::Wild),
            _ => self.pattern(item, ty),
        });
        Ok(Pattern::List { items: items.collect::<Result<_>>()?, rest })
    }
}
