//! Functions of `std`, and methods that are named by a path, as in `Chunk::reduce`.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Expr as Syntax, Ident};

use super::scope::Meaning;
use super::signatures::{self, SUCCESSORS};
use super::types::Head;
use super::{Lowerer, Typed};
use crate::fault::{Fault, Result};
use crate::inspect::{peel, ungrouped};
use crate::int::IntType;
use crate::method::{Adapter, AnyMethod, Method};
use crate::module::Space;
use crate::tree::{Argument, Expr, Kind, MethodCall, TypeId};

impl Lowerer<'_> {
    /// `None` if `path` is none of the few that are known.
    pub(super) fn library_call(
        &mut self,
        path: &syn::ExprPath,
        arguments: &[&Syntax],
    ) -> Result<Option<Typed>> {
        let (text, span) = (self.full_path(&path.path), path.span());
        let Some(last) = path.path.segments.last() else { return Ok(None) };
        if !last.arguments.is_none() {
            return Ok(None);
        }
        let standard = text.strip_prefix("std::").or(text.strip_prefix("core::"));
        match (standard.unwrap_or(&text), arguments) {
            ("Some", [item]) => {
                let item = self.expr(item)?;
                let ty = self.types.make(Head::Option, &[item.ty]);
                return Ok(Some(self.typed(Kind::Option(Some(Box::new(item.expr))), ty, span)));
            }
            ("Default::default" | "default::Default::default", []) => {
                let ty = self.types.unknown();
                return Ok(Some(Typed { expr: self.default_of(ty, span), ty }));
            }
            ("drop" | "mem::drop", [value]) => {
                let statements = vec![self.expr(value)?.expr];
                let kind = Kind::Block { statements, value: None };
                return Ok(Some(self.plain(kind, Head::Tuple, span)));
            }
            _ => {}
        }
        if let Some(name) = standard
            && let Some(result) = self.std_call(name, arguments, span)?
        {
            return Ok(Some(result));
        }
        match self.owner(&path.path)? {
            Some(ty) => self.associated_call(ty, &last.ident, arguments, span),
            None => Ok(None),
        }
    }

    /// The type that comes before the last word of `path`, if it is one that is known.
    fn owner(&mut self, path: &syn::Path) -> Result<Option<TypeId>> {
        let segments = path.segments.iter().take(path.segments.len() - 1).cloned().collect();
        let owner = syn::Path { leading_colon: path.leading_colon, segments };
        if let Some(Meaning::Type(ty)) = self.resolve(&owner, Space::Type)? {
            return Ok(Some(ty));
        }
        let full = self.full_path(&owner);
        let is_known = full
            .split_once("::")
            .is_none_or(|(first, _)| ["std", "core", "alloc", "ringsmith"].contains(&first));
        Ok(if is_known && !full.ends_with("Box") { self.type_path(&owner).ok() } else { None })
    }

    /// `ty::name(…)`
    fn associated_call(
        &mut self,
        ty: TypeId,
        name: &Ident,
        arguments: &[&Syntax],
        span: Span,
    ) -> Result<Option<Typed>> {
        let head = self.types.head(ty);
        let (is_collection, is_int) = (head.is_collection(), matches!(head, Head::Int(_)));
        let expr = match (&*name.to_string(), arguments) {
            ("default", []) => self.default_of(ty, span),
            ("new", []) if is_collection => self.node(Kind::List(Vec::new()), span),
            ("with_capacity", [capacity]) if is_collection => {
                let statements = vec![self.check_plain(capacity, Head::Int(IntType::USIZE))?];
                let value = Some(Box::new(self.node(Kind::List(Vec::new()), span)));
                self.node(Kind::Block { statements, value }, span)
            }
            (name @ ("from" | "from_iter"), [items]) if is_collection => {
                let items = self.expr(items)?;
                let items = if name == "from" { self.referent(items) } else { items };
                let collected = self.chained(items, &["into_iter", "collect"], span)?;
                self.coerce(collected, ty)?
            }
            (conversion @ ("from" | "try_from"), [value]) if is_int => {
                let value = self.expr(value)?;
                return self.convert(value, ty, conversion == "try_from", span).map(Some);
            }
            (method, [receiver, others @ ..]) if signatures::find(head, method).is_some() => {
                let receiver = self.expr(receiver)?;
                self.types.unify(ty, self.types.referent(receiver.ty), span)?;
                return self.apply(receiver, name, None, others).map(Some);
            }
            _ => return Ok(None),
        };
        Ok(Some(Typed { expr, ty }))
    }

    /// `From` or `TryFrom`, to the integer type `ty`.
    pub(super) fn convert(
        &mut self,
        value: Typed,
        ty: TypeId,
        may_fail: bool,
        span: Span,
    ) -> Result<Typed> {
        match self.types.head(value.ty) {
            // rustc would choose a type for it among the impls of `From`.
            Head::AnyInt | Head::Unknown => {
                Err(Fault::unsupported(span, "`from` on an integer of no stated type", "use `as`"))
            }
            Head::Int(_) if may_fail => {
                let error = self.types.unit();
                let result = self.types.make(Head::Result, &[ty, error]);
                Ok(self.function_of(AnyMethod::TryFrom, value.expr, None, result, ty))
            }
            Head::Int(_) | Head::Bool if !may_fail => {
                Ok(self.typed(Kind::Cast(Box::new(value.expr), ty), ty, span))
            }
            _ => Err(self.types.unexpected("an integer", value.ty, span)),
        }
    }

    /// `array::from_fn(f)` as `(0..length).map(f).collect()`, if `ty` spells out the length.
    pub(super) fn array_from_fn(&self, value: &Syntax, ty: &syn::Type) -> Option<Syntax> {
        let (Syntax::Call(call), syn::Type::Array(array)) = (peel(value), ungrouped(ty)) else {
            return None;
        };
        let Syntax::Path(path) = peel(&call.func) else { return None };
        let is_it =
            ["std::array::from_fn", "core::array::from_fn"].contains(&&*self.full_path(&path.path));
        let (length, function) = (&array.len, &call.args);
        let made =
            quote::quote_spanned!(path.span()=> (0_usize..(#length)).map(#function).collect());
        is_it.then(|| syn::parse2(made).ok()).flatten()
    }

    fn std_call(&mut self, name: &str, arguments: &[&Syntax], span: Span) -> Result<Option<Typed>> {
        Ok(Some(match (name, arguments) {
            ("cmp::min" | "cmp::max", [receiver, other]) => {
                let receiver = self.expr(receiver)?;
                self.apply(receiver, &Ident::new(&name["cmp::".len()..], span), None, &[other])?
            }
            ("iter::empty", []) | ("iter::once", [_]) => {
                let list = self.list(arguments.iter().copied(), span)?;
                self.chained(list, &["into_iter"], span)?
            }
            ("iter::repeat", [_]) => {
                let list = self.list(arguments.iter().copied(), span)?;
                self.chained(list, &["into_iter", "cycle"], span)?
            }
            ("iter::repeat_n", [item, count]) => {
                let list = self.repeat(item, count, span)?;
                self.chained(list, &["into_iter"], span)?
            }
            ("iter::zip", [left, right]) => {
                let left = self.expr(left)?;
                let left = self.chained(left, &["into_iter"], span)?;
                self.apply(left, &Ident::new("zip", span), None, &[right])?
            }
            ("iter::successors", [first, next]) => {
                let first = self.expr(first)?;
                self.types.split(first.ty, Head::Option, 1, span)?;
                self.apply_as(&SUCCESSORS, first, span, None, &[next])?
            }
            ("iter::from_fn" | "iter::repeat_with", [function]) => {
                // It is `repeat(()).map_while(|()| function())`, or the same with `map`.
                let (item, unit) = (self.types.unknown(), self.types.unit());
                let (result, adapter) = match name {
                    "iter::from_fn" => (self.types.make(Head::Option, &[item]), Adapter::MapWhile),
                    _ => (item, Adapter::Map),
                };
                let ty = self.types.make(Head::Function, &[result]);
                let arguments = vec![self.check(function, ty)?];
                let units = Kind::List(vec![self.node(Kind::List(Vec::new()), span)]);
                let ty = self.types.make(Head::List, &[unit]);
                let units = self.typed(units, ty, span);
                let units = self.chained(units, &["into_iter", "cycle"], span)?;
                let (method, receiver) = (Method::Adapter(adapter), Argument::Value(units.expr));
                let result = self.types.make(Head::Iter, &[item]);
                let call =
                    MethodCall { method, name: "map", receiver, arguments, element: unit, result };
                self.typed(Kind::Method(Box::new(call)), result, span)
            }
            ("mem::replace", [target, value]) => {
                let (target, ty) = self.mutable(target)?;
                let value = self.check(value, ty)?;
                self.function_of(AnyMethod::Replace, target, Some(value), ty, ty)
            }
            ("mem::take", [target]) => {
                let (target, ty) = self.mutable(target)?;
                let value = self.default_of(ty, span);
                self.function_of(AnyMethod::Replace, target, Some(value), ty, ty)
            }
            ("mem::swap", [first, second]) => {
                let ((first, ty), unit) = (self.mutable(first)?, self.types.unit());
                let reference = self.types.make(Head::Mut, &[ty]);
                let second = self.check(second, reference)?;
                self.function_of(AnyMethod::Swap, first, Some(second), unit, ty)
            }
            _ => return Ok(None),
        }))
    }

    /// `value.first().second()…`
    pub(super) fn chained(&mut self, value: Typed, methods: &[&str], span: Span) -> Result<Typed> {
        methods
            .iter()
            .try_fold(value, |value, name| self.apply(value, &Ident::new(name, span), None, &[]))
    }

    /// An argument that must be a `&mut`, and the type of its referent.
    fn mutable(&mut self, argument: &Syntax) -> Result<(Expr, TypeId)> {
        let Typed { expr, ty } = self.expr(argument)?;
        Ok((expr, self.types.split(ty, Head::Mut, 1, argument.span())?[0]))
    }

    /// A function of `std`, as a method of its first argument.
    fn function_of(
        &mut self,
        method: AnyMethod,
        first: Expr,
        second: Option<Expr>,
        result: TypeId,
        element: TypeId,
    ) -> Typed {
        let (span, method) = (self.span_of(&first), Method::Any(method));
        let (receiver, arguments) = (Argument::Value(first), Vec::from_iter(second));
        let call = MethodCall { method, name: "", receiver, arguments, element, result };
        self.typed(Kind::Method(Box::new(call)), result, span)
    }

    /// Where a function is `expected`, takes a path such as `Some` for `|x| Some(x)`.
    pub(super) fn path_as_closure(
        &mut self,
        path: &syn::ExprPath,
        expected: TypeId,
    ) -> Result<Option<Typed>> {
        if self.types.head(expected) != Head::Function {
            return Ok(None);
        }
        if let Some(name) = path.path.get_ident()
            && self.local_named(name)?.is_some()
        {
            return Ok(None);
        }
        if let Some(Meaning::Function(_) | Meaning::Const(..)) =
            self.resolve(&path.path, Space::Value)?
        {
            return Ok(None);
        }
        let span = path.span();
        let names =
            (1..self.types.parts(expected).len()).map(|at| Ident::new(&format!("_{at}"), span));
        let names = Vec::from_iter(names);
        let closure = syn::parse2(quote::quote_spanned!(span=> |#(#names),*| #path(#(#names),*)))?;
        self.closure(&closure, Some(expected)).map(Some)
    }
}
