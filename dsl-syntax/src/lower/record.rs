//! Making structs and enums, and reading their fields.

use proc_macro2::Span;
use syn::Expr as Syntax;
use syn::spanned::Spanned;

use super::definition::field_name;
use super::scope::{Constructor, Meaning, unknown_name};
use super::types::Head;
use super::{Lowerer, Typed};
use crate::fault::{Fault, Result};
use crate::module::Space;
use crate::tree::Kind;

impl Constructor {
    pub(super) fn position(&self, member: &syn::Member) -> Result<usize> {
        let name = field_name(member);
        self.variant.fields.iter().position(|field| *field == name).ok_or_else(|| {
            let message = format!("`{}` has no field `{name}`", self.variant.name);
            Fault::new(member.span(), message).or_invalid_rust()
        })
    }

    pub(super) fn miscounted(&self, given: usize, span: Span) -> Fault {
        let (name, wanted) = (&self.variant.name, self.fields.len());
        let message = format!("the number of fields of `{name}` is {wanted}, not {given}");
        Fault::new(span, message).or_invalid_rust()
    }
}

impl Lowerer<'_> {
    /// What the `path` of `path { … }` names.
    pub(super) fn braced(&mut self, path: &syn::Path) -> Result<Constructor> {
        let found = match self.resolve(path, Space::Type)? {
            Some(Meaning::Type(ty)) => self.struct_of(ty),
            Some(Meaning::Variant(constructor)) => Some(constructor),
            _ => None,
        };
        found.ok_or_else(|| unknown_name(&self.full_path(path), path.span()))
    }

    pub(super) fn struct_literal(&mut self, literal: &syn::ExprStruct) -> Result<Typed> {
        let (constructor, span) = (self.braced(&literal.path)?, literal.path.span());
        let mut fields = Vec::new();
        for field in &literal.fields {
            let position = constructor.position(&field.member)?;
            fields.push((position, self.check(&field.expr, constructor.fields[position])?));
        }
        let base = self.optional(&literal.rest, constructor.ty)?;
        let is_given = |position| fields.iter().any(|field| field.0 == position);
        if base.is_none() && !(0..constructor.fields.len()).all(is_given) {
            return Err(constructor.miscounted(fields.len(), span));
        }
        let Constructor { variant, ty, .. } = constructor;
        Ok(self.typed(Kind::Record { variant, fields, base }, ty, span))
    }

    /// `Variant(…)`, or a bare `Variant`.
    pub(super) fn construct(
        &mut self,
        constructor: Constructor,
        arguments: &[&Syntax],
        span: Span,
    ) -> Result<Typed> {
        if arguments.len() != constructor.fields.len() {
            return Err(constructor.miscounted(arguments.len(), span));
        }
        let Constructor { variant, ty, fields } = constructor;
        let fields = arguments.iter().zip(fields).enumerate();
        let fields = fields.map(|(at, (argument, ty))| Ok((at, self.check(argument, ty)?)));
        let kind = Kind::Record { variant, fields: fields.collect::<Result<_>>()?, base: None };
        Ok(self.typed(kind, ty, span))
    }

    pub(super) fn field(&mut self, field: &syn::ExprField) -> Result<Typed> {
        let (base, span) = (self.operand(&field.base)?, field.member.span());
        let base = self.referent(base);
        if let Some(constructor) = self.struct_of(base.ty) {
            let position = constructor.position(&field.member)?;
            self.frame.narrow_mention(&base.expr, position);
            let kind = Kind::Field(Box::new(base.expr), position);
            return Ok(self.typed(kind, constructor.fields[position], span));
        }
        match (&field.member, self.types.head(base.ty)) {
            (syn::Member::Unnamed(position), Head::Tuple)
                if let Some(&ty) = self.types.parts(base.ty).get(position.index as usize) =>
            {
                self.frame.narrow_mention(&base.expr, position.index as usize);
                Ok(self.typed(Kind::Field(Box::new(base.expr), position.index as usize), ty, span))
            }
            (syn::Member::Named(name), Head::Iter) if name == "start" || name == "end" => {
                self.apply(base, name, None, &[])
            }
            _ => Err(self.types.unexpected("something with this field", base.ty, span)),
        }
    }
}
