//! Calls of functions, closures and methods.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Expr as Syntax, Ident};

use super::expr::{bare_name, peel};
use super::scope::{Effect, Meaning};
use super::signatures::{self, Sig};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::int::IntType;
use crate::method::{Adapter, Consumer, Method};
use crate::tree::{Argument, Expr, Kind, MethodCall, TypeId};

/// What the variables of a signature stand for in one call.
struct Instance {
    receiver: TypeId,
    element: TypeId,
    parameter: TypeId,
    /// Types that must yield these items, once the arguments have said what they are.
    iterables: Vec<(TypeId, TypeId)>,
    span: Span,
}

impl Lowerer<'_> {
    pub(super) fn call(&mut self, call: &syn::ExprCall) -> Result<Typed> {
        let span = call.func.span();
        let arguments: Vec<_> = call.args.iter().collect();
        let name = bare_name(&call.func);
        let item = name.map(|name| self.item_named(name)).transpose()?.flatten();
        let is_variable = name
            .and_then(|name| self.value_binding(name))
            .is_some_and(|binding| matches!(binding.meaning, Meaning::Local(_)));
        let (callee, borrows) = match (item, peel(&call.func)) {
            (Some(Meaning::Function { body, ty, borrows }), _) => {
                (self.typed(Kind::Function(body), ty, span), Some(borrows))
            }
            (None, Syntax::Path(path))
                if !is_variable && let Some(result) = self.library_call(path, &arguments)? =>
            {
                return Ok(result);
            }
            (_, callee) => (self.operand(callee)?, None),
        };
        let types = self.types.split(callee.ty, Head::Function, arguments.len() + 1, span)?;
        let lowered =
            arguments.iter().zip(&types).enumerate().map(|(position, (argument, &ty))| {
                match borrows.as_ref().map(|borrows| borrows[position]) {
                    Some(true) => self.borrowed_argument(argument, ty),
                    // The parameter's written type turns a `&mut` into a `&`.
                    Some(false) if bare_name(argument).is_some() => {
                        let value = self.operand(argument)?;
                        self.coerce(value, ty).map(Argument::Value)
                    }
                    _ => self.check(argument, ty).map(Argument::Value),
                }
            });
        let kind = Kind::Call(Box::new(callee.expr), lowered.collect::<Result<_>>()?);
        self.frame.effects.push(Effect::Call);
        Ok(self.typed(kind, types[arguments.len()], span))
    }

    fn borrowed_argument(&mut self, argument: &Syntax, ty: TypeId) -> Result<Argument> {
        let (target, is_explicit) = match peel(argument) {
            Syntax::Reference(borrow) if borrow.mutability.is_some() => (&*borrow.expr, true),
            other => (other, false),
        };
        let target = self.operand(target)?;
        if !is_explicit && !self.is_borrowed_parameter(&target.expr) {
            let instead = "write `&mut variable`, or pass on a `&mut` parameter";
            return Err(
                Fault::unsupported(argument.span(), "this argument", instead).or_invalid_rust()
            );
        }
        let target = self.coerce(target, ty)?;
        self.borrow(target)
    }

    fn is_borrowed_parameter(&self, expr: &Expr) -> bool {
        matches!(expr.kind, Kind::Local(slot) if self.frame.locals[slot.0].is_borrowed)
    }

    /// Lowers a call of one of the few functions of `std` that are known.
    fn library_call(
        &mut self,
        path: &syn::ExprPath,
        arguments: &[&Syntax],
    ) -> Result<Option<Typed>> {
        let (text, span) = (self.full_path(&path.path), path.span());
        let (Some(first), Some(last)) = (path.path.segments.first(), path.path.segments.last())
        else {
            return Ok(None);
        };
        if path.qself.is_some() || !last.arguments.is_none() {
            return Ok(None);
        }
        let int =
            IntType::named(&first.ident.to_string()).filter(|_| path.path.segments.len() == 2);
        let in_std = text.strip_prefix("std::").or(text.strip_prefix("core::"));
        Ok(Some(match (&*text, in_std, arguments) {
            ("Some", _, [item]) => {
                let item = self.expr(item)?;
                let ty = self.types.make(Head::Option, &[item.ty]);
                self.typed(Kind::Option(Some(Box::new(item.expr))), ty, span)
            }
            ("Vec::new", _, []) => {
                let ty = self.named_type("Vec", first)?;
                self.typed(Kind::List(Vec::new()), ty, span)
            }
            ("Vec::with_capacity", _, [capacity]) => {
                let statements = vec![self.check_plain(capacity, Head::Int(IntType::USIZE))?];
                let value = Some(Box::new(self.node(Kind::List(Vec::new()), span)));
                let ty = self.named_type("Vec", first)?;
                self.typed(Kind::Block { statements, value }, ty, span)
            }
            (_, Some(name @ ("cmp::min" | "cmp::max")), [receiver, other]) => {
                let receiver = self.expr(receiver)?;
                self.apply(receiver, &Ident::new(&name["cmp::".len()..], span), None, &[other])?
            }
            (_, Some("iter::once"), [item]) => {
                let list = self.list([*item].into_iter(), span)?;
                self.apply(list, &Ident::new("into_iter", span), None, &[])?
            }
            (_, _, [value])
                if let Some(int) = int
                    && last.ident == "from" =>
            {
                let (value, ty) = (self.expr(value)?, self.types.plain(Head::Int(int)));
                // rustc would choose a type for it among the impls of `From`.
                if matches!(self.types.head(value.ty), Head::AnyInt | Head::Unknown) {
                    return unsupported(path, "`from` on an integer of no stated type", "use `as`");
                }
                self.typed(Kind::Cast(Box::new(value.expr), ty), ty, span)
            }
            (_, _, [receiver, others @ ..]) if let Some(int) = int => {
                let ty = self.types.plain(Head::Int(int));
                let expr = self.check(receiver, ty)?;
                self.apply(Typed { expr, ty }, &last.ident, None, others)?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Result<Typed> {
        let receiver = self.operand(&call.receiver)?;
        if call.method == "into_iter" && self.is_borrowed_parameter(&receiver.expr) {
            return unsupported(&call.method, "`into_iter` on a `&mut`", "use `iter`, or indices");
        }
        let arguments: Vec<_> = call.args.iter().collect();
        self.apply(receiver, &call.method, call.turbofish.as_ref(), &arguments)
    }

    pub(super) fn apply(
        &mut self,
        receiver: Typed,
        name: &Ident,
        turbofish: Option<&syn::AngleBracketedGenericArguments>,
        arguments: &[&Syntax],
    ) -> Result<Typed> {
        let span = name.span();
        let Some(signature) = signatures::find(self.types.head(receiver.ty), &name.to_string())
        else {
            return Err(self.unknown_method(receiver.ty, name));
        };
        if arguments.len() != signature.parameters.len() {
            let (wanted, given) = (signature.parameters.len(), arguments.len());
            let message = format!("the number of arguments to `{name}` is {wanted}, not {given}");
            return Err(Fault::new(span, message).or_invalid_rust());
        }
        let method = signature.method;
        let element = self.types.parts(receiver.ty).first().copied().unwrap_or(receiver.ty);
        let parameter = self.types.unknown();
        let mut instance =
            Instance { receiver: receiver.ty, element, parameter, iterables: Vec::new(), span };
        if let Method::Adapter(Adapter::Flatten) = method {
            instance.iterables.push((element, parameter));
        }

        let mut lowered = Vec::new();
        for (argument, &sig) in arguments.iter().zip(signature.parameters) {
            lowered.push(self.method_argument(argument, sig, &mut instance)?);
        }
        for (iterable, item) in std::mem::take(&mut instance.iterables) {
            self.types.unify(item, self.types.item(iterable, span)?, span)?;
        }
        let ty = self.instantiate(signature.result, &mut instance)?;
        match (turbofish, method) {
            (None, _) => {}
            (
                Some(written),
                Method::Consumer(Consumer::Collect | Consumer::Sum | Consumer::Product),
            ) => {
                let written = self.type_argument(written)?;
                self.types.unify(written, ty, span)?;
            }
            (Some(written), _) => {
                return unsupported(written, "`::<…>` here", "give the type in a `let`");
            }
        }

        if method.may_record() || signature.parameters.iter().any(|sig| matches!(sig, Sig::Fn(_))) {
            self.frame.effects.push(Effect::Call);
        }
        let receiver = match method.mutates() {
            true => self.borrow(receiver.expr)?,
            false => Argument::Value(receiver.expr),
        };
        let call =
            MethodCall { method, name: signature.name, receiver, arguments: lowered, element };
        Ok(self.typed(Kind::Method(Box::new(call)), ty, span))
    }

    fn method_argument(
        &mut self,
        argument: &Syntax,
        sig: Sig,
        instance: &mut Instance,
    ) -> Result<Expr> {
        let ty = self.instantiate(sig, instance)?;
        let lowered = self.check(argument, ty)?;
        match (sig, self.types.head(ty)) {
            (Sig::At, Head::Unknown) => self.open_positions.push((ty, self.span_of(&lowered))),
            (Sig::At, _) => self.require_position(ty, self.span_of(&lowered))?,
            _ => {}
        }
        Ok(lowered)
    }

    fn instantiate(&mut self, sig: Sig, instance: &mut Instance) -> Result<TypeId> {
        let (head, parts) = match sig {
            Sig::Same => return Ok(instance.receiver),
            Sig::T => return Ok(instance.element),
            Sig::U => return Ok(instance.parameter),
            Sig::Int => {
                self.types.require(Head::AnyInt, instance.element, instance.span)?;
                return Ok(instance.element);
            }
            Sig::Iterable(item) => {
                let (iterable, item) = (self.types.unknown(), self.instantiate(*item, instance)?);
                instance.iterables.push((iterable, item));
                return Ok(iterable);
            }
            Sig::Unsigned => match self.types.head(instance.receiver) {
                Head::Int(int) => (Head::Int(int.unsigned()), vec![]),
                _ => {
                    return Err(self.types.unexpected(
                        "a stated integer type",
                        instance.receiver,
                        instance.span,
                    ));
                }
            },
            Sig::Usize => (Head::Int(IntType::USIZE), vec![]),
            Sig::U32 => (Head::Int(IntType::U32), vec![]),
            Sig::Bool => (Head::Bool, vec![]),
            Sig::Unit => (Head::Tuple, vec![]),
            Sig::Chunk => (Head::Chunk, vec![]),
            Sig::Text => (Head::Text, vec![]),
            Sig::At => (Head::Unknown, vec![]),
            Sig::Opt(item) => (Head::Option, vec![*item]),
            Sig::List(item) => (Head::List, vec![*item]),
            Sig::Iter(item) => (Head::Iter, vec![*item]),
            Sig::Pair(first, second) => (Head::Tuple, vec![*first, *second]),
            Sig::Fn(parts) => (Head::Function, parts.to_vec()),
        };
        let parts = parts.into_iter().map(|part| self.instantiate(part, instance));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(self.types.make(head, &parts))
    }

    fn unknown_method(&self, receiver: TypeId, name: &Ident) -> Fault {
        let span = name.span();
        let instead = match (self.types.head(receiver), &*name.to_string()) {
            (Head::Unknown, _) => return self.types.unexpected("a receiver", receiver, span),
            (owner @ (Head::Program | Head::Chunk), _) => {
                let names = signatures::methods_of(owner).map(|known| format!("`{}`", known.name));
                &format!("it has {}", Vec::from_iter(names).join(", "))
            }
            (Head::Text, _) => "text can only be passed on, compared, or given to `named_scratch`",
            (_, "iter_mut" | "get_mut" | "first_mut" | "last_mut") => {
                "assign by index, as in `v[i] = x`"
            }
            (_, "into" | "try_into") => "use `as`",
            (Head::Int(_) | Head::AnyInt, _) => "write it with operators",
            (Head::Option, _) => "use `match` or `if let`",
            _ => "write it as a loop",
        };
        let what = format!("`{name}` on `{}`", self.types.describe(receiver));
        Fault::unsupported(span, &what, instead).or_invalid_rust()
    }
}
