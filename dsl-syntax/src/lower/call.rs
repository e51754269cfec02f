//! Calls of functions, closures and methods.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr as Syntax, Ident};

use super::scope::{Callee, Effect, Meaning};
use super::signatures::{self, Sig, Signature};
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::inspect::{bare_name, peel};
use crate::int::IntType;
use crate::method::{Adapter, AnyMethod, Consumer, ListMethod, Method, OptionMethod};
use crate::module::Space;
use crate::tree::{Argument, Expr, Kind, MethodCall, TypeId};

/// What the variables of a signature stand for in one call.
struct Instance {
    receiver: TypeId,
    element: TypeId,
    parameter: TypeId,
    second: TypeId,
    /// Types that must yield these items, once the arguments have said what they are.
    iterables: Vec<(TypeId, TypeId)>,
    span: Span,
}

impl Lowerer<'_> {
    pub(super) fn call(&mut self, call: &syn::ExprCall) -> Result<Typed> {
        let span = call.func.span();
        let arguments: Vec<_> = call.args.iter().collect();
        let is_variable = bare_name(&call.func)
            .and_then(|name| self.binding(&name.unraw().to_string(), Space::Value))
            .is_some_and(|binding| matches!(binding.meaning, Meaning::Local(_)));
        if let Syntax::Path(path) = peel(&call.func)
            && !is_variable
            && path.qself.is_none()
        {
            match self.resolve(&path.path, Space::Value)? {
                Some(Meaning::Function(callee)) => {
                    return self.call_item(&callee, None, &arguments, span);
                }
                Some(Meaning::Variant(variant)) => {
                    return self.construct(variant, &arguments, span);
                }
                None if let Some(boxed) = self.boxed(call) => return self.box_of(boxed),
                None if let Some(result) = self.library_call(path, &arguments)? => {
                    return Ok(result);
                }
                _ => {}
            }
        }
        let callee = self.expr(&call.func)?;
        let callee = self.referent(callee);
        self.call_value(callee, None, &arguments, &[], span)
    }

    fn call_item(
        &mut self,
        callee: &Callee,
        receiver: Option<Expr>,
        arguments: &[&Syntax],
        span: Span,
    ) -> Result<Typed> {
        let function = self.typed(Kind::Function(callee.body), callee.ty, span);
        self.call_value(function, receiver, arguments, &callee.is_shared, span)
    }

    fn call_value(
        &mut self,
        callee: Typed,
        receiver: Option<Expr>,
        arguments: &[&Syntax],
        is_shared: &[bool],
        span: Span,
    ) -> Result<Typed> {
        let mut lowered = Vec::from_iter(receiver);
        let count = lowered.len() + arguments.len();
        let types = self.types.split(callee.ty, Head::Function, count + 1, span)?;
        for (position, argument) in (lowered.len()..).zip(arguments) {
            let ty = types[position];
            let reads = is_shared.get(position) == Some(&true) && self.types.head(ty) != Head::Mut;
            lowered.push(match reads && bare_name(argument).is_some() {
                // The parameter's written type turns a `&mut` into a `&`.
                true if self.types.head(ty) != Head::Function => {
                    let value = self.operand(argument)?;
                    let value = self.referent(value);
                    self.coerce(value, ty)?
                }
                _ => self.check(argument, ty)?,
            });
        }
        self.frame.effects.push(Effect::Call);
        Ok(self.typed(Kind::Call(Box::new(callee.expr), lowered), types[count], span))
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Result<Typed> {
        let receiver = self.operand(&call.receiver)?;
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
        let (span, is_reference) = (name.span(), self.types.head(receiver.ty) == Head::Mut);
        let mut receiver = self.referent(receiver);
        if self.types.head(receiver.ty) == Head::AnyCollection {
            self.types.split(receiver.ty, Head::List, 1, span)?;
        }
        let (head, text) = (self.types.head(receiver.ty), name.unraw().to_string());
        if let Head::Named(id) = head {
            self.require_one_method(id, name)?;
            self.method_calls.push((id, name.clone()));
            match self.associated(receiver.ty, &text)? {
                Some(Meaning::Function(callee)) if callee.has_self => {
                    if self.types.head(self.types.parts(callee.ty)[0]) == Head::Mut {
                        receiver = self.lend(receiver)?;
                    }
                    return self.call_item(&callee, Some(receiver.expr), arguments, span);
                }
                _ => {}
            }
            let needed = match &*text {
                "clone" | "to_owned" => "Clone",
                "partial_cmp" => "PartialOrd",
                _ => "Ord",
            };
            if !self.definitions[id].derives(needed) {
                return Err(self.unknown_method(receiver.ty, name));
            }
        }
        match (head, &*text, arguments) {
            (Head::Int(_) | Head::Bool, "into" | "try_into", []) => {
                let ty = self.types.plain(Head::AnyInt);
                return self.convert(receiver, ty, text == "try_into", span);
            }
            (Head::List, "get", [at]) if matches!(peel(at), Syntax::Range(_)) => {
                return self.apply_as(&signatures::GET_RANGE, receiver, span, turbofish, arguments);
            }
            _ => {}
        }
        let lends = is_reference && text == "into_iter" && head != Head::Iter;
        let Some(signature) = signatures::find(head, if lends { "iter_mut" } else { &text }) else {
            return Err(self.unknown_method(receiver.ty, name));
        };
        match signature.method {
            _ if !is_reference => {}
            // These would return a `&mut` too.
            Method::Any(AnyMethod::Min | AnyMethod::Max | AnyMethod::Clamp) => {
                return unsupported(name, &format!("`{name}` on a `&mut`"), "use `*` on it first");
            }
            // `&mut I` is an iterator too, which advances its owner's.
            Method::Adapter(_) | Method::Consumer(_) if head == Head::Iter => {
                let (ty, reference) = (receiver.ty, self.lend(receiver)?);
                receiver = Typed { ty, ..reference };
            }
            _ => {}
        }
        self.apply_as(signature, receiver, span, turbofish, arguments)
    }

    pub(super) fn apply_as(
        &mut self,
        signature: &Signature,
        receiver: Typed,
        span: Span,
        turbofish: Option<&syn::AngleBracketedGenericArguments>,
        arguments: &[&Syntax],
    ) -> Result<Typed> {
        let name = signature.name;
        let is_written = |sig: &&Sig| !matches!(sig, Sig::Default(_));
        let (wanted, given) =
            (signature.parameters.iter().filter(is_written).count(), arguments.len());
        if wanted != given {
            let message = format!("the number of arguments to `{name}` is {wanted}, not {given}");
            return Err(Fault::new(span, message).or_invalid_rust());
        }
        let method = signature.method;
        let element = self.types.parts(receiver.ty).first().copied().unwrap_or(receiver.ty);
        let [parameter, second] = [(); 2].map(|()| self.types.unknown());
        let iterables = Vec::new();
        let mut instance =
            Instance { receiver: receiver.ty, element, parameter, second, iterables, span };
        match method {
            Method::Adapter(Adapter::Flatten) | Method::List(ListMethod::Concat) => {
                instance.iterables.push((element, parameter));
            }
            Method::Option(OptionMethod::Flatten) => {
                let inner = self.types.make(Head::Option, &[parameter]);
                self.types.unify(inner, element, span)?;
            }
            _ if ["copied", "cloned", "as_deref", "as_deref_mut"].contains(&name) => {
                self.assume_no_reference(element, span);
            }
            Method::Consumer(Consumer::Partition) => {
                let side = self.types.make(Head::AnyCollection, &[element]);
                self.types.unify(side, parameter, span)?;
            }
            Method::Consumer(Consumer::Unzip) => {
                let pair = self.types.make(Head::Tuple, &[parameter, second]);
                self.types.unify(pair, element, span)?;
            }
            _ => {}
        }

        let mut lowered = Vec::new();
        for (argument, &sig) in arguments.iter().zip(signature.parameters) {
            lowered.push(self.method_argument(argument, sig, &mut instance)?);
        }
        if let [Sig::Default(sig)] = signature.parameters {
            let ty = self.instantiate(**sig, &mut instance)?;
            lowered.push(self.default_of(ty, span));
        }
        for (iterable, item) in std::mem::take(&mut instance.iterables) {
            let found = self.types.item(iterable, span)?;
            self.types.unify(item, found, span)?;
        }
        let ty = self.instantiate(signature.result, &mut instance)?;
        if let Method::List(ListMethod::Map) = method {
            self.types.mark_array(ty);
        }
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
        let receiver = match method {
            Method::Lend(_) => Argument::Value(self.lend(receiver)?.expr),
            _ if method.mutates() => self.borrow(receiver.expr)?,
            _ => Argument::Value(receiver.expr),
        };
        let call = MethodCall { method, name, receiver, arguments: lowered, element, result: ty };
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
            Sig::V => return Ok(instance.second),
            Sig::Default(sig) => return self.instantiate(*sig, instance),
            Sig::Key | Sig::Value => {
                let pair = self.types.split(instance.element, Head::Tuple, 2, instance.span)?;
                return Ok(pair[usize::from(matches!(sig, Sig::Value))]);
            }
            Sig::Failure => return Ok(self.types.parts(instance.receiver)[1]),
            Sig::Int => {
                self.types.require(Head::AnyInt, instance.element, instance.span)?;
                return Ok(instance.element);
            }
            Sig::Iterable(item) => {
                let (iterable, item) = (self.types.unknown(), self.instantiate(*item, instance)?);
                instance.iterables.push((iterable, item));
                return Ok(iterable);
            }
            Sig::Unsigned | Sig::Signed => match self.types.head(instance.receiver) {
                Head::Int(int) if matches!(sig, Sig::Signed) => (Head::Int(int.signed()), vec![]),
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
            Sig::Ordering => (Head::Ordering, vec![]),
            Sig::Found => (Head::Result, vec![Sig::Usize; 2]),
            Sig::Mut(item) => (Head::Mut, vec![*item]),
            Sig::Collection(item) => (Head::AnyCollection, vec![*item]),
            Sig::Entry => (Head::Entry, vec![Sig::T]),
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
            (Head::Chunk, "copy") => "use `copy_to`",
            (owner @ (Head::Program | Head::Chunk), _) => {
                let names = signatures::methods_of(owner).map(|known| format!("`{}`", known.name));
                &format!("it has {}", Vec::from_iter(names).join(", "))
            }
            (Head::Text, _) => "text can only be passed on, compared, or given to `named_scratch`",
            (Head::Named(_), _) => "define it in an `impl` of the type that the attribute can see",
            (Head::Heap, "iter" | "into_iter" | "into_vec" | "drain") => "use `into_sorted_vec`",
            (Head::List | Head::Iterable, name) if signatures::find(Head::Iter, name).is_some() => {
                "call `into_iter` first"
            }
            (Head::Int(_) | Head::AnyInt | Head::Bool, "into" | "try_into") => "use `as`",
            (Head::List, "try_into") => {
                "index it, or match it with `let [a, b] = list[..] else { … }`"
            }
            (_, "into" | "try_into") => "write the new value out, or `collect` it",
            (Head::Int(_) | Head::AnyInt, _) => "write it with operators",
            (Head::Option | Head::Result, _) => "use `match` or `if let`",
            _ => "write it as a loop",
        };
        let what = format!("`{name}` on `{}`", self.types.describe(receiver));
        Fault::unsupported(span, &what, instead).or_invalid_rust()
    }
}
