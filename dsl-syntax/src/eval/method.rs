//! Method calls, and the methods of integers, `bool`, `Option`, `Result`, `Ordering` and ranges.

use std::mem::take;

use super::value::Value;
use super::{Flow, Machine};
use crate::int::{IntMethod, IntResult, IntType};
use crate::method::{AnyMethod, Method, OptionMethod, OrderingMethod, RangeMethod, ResultMethod};
use crate::standard::Standard;
use crate::tree::{Argument, Kind, MethodCall, SpanId, TypeId};

/// What a method needs to know about its call, besides the values.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) name: &'static str,
    pub(super) element: IntType,
    pub(super) result: TypeId,
    pub(super) span: SpanId,
}

impl<'t> Machine<'t> {
    pub(super) fn method(&mut self, call: &'t MethodCall, span: SpanId) -> Flow {
        match &call.receiver {
            Argument::Value(program) if let Method::Program(method) = call.method => {
                if !matches!(program.kind, Kind::Local(_)) {
                    self.eval(program)?;
                }
                self.program_method(method, &call.arguments, span)
            }
            Argument::Value(receiver) if let Method::Chunk(method) = call.method => {
                let receiver = self.chunk(receiver)?;
                self.chunk_method(method, receiver, &call.arguments, span)
            }
            Argument::Value(receiver) => {
                let mut receiver = self.eval(receiver)?;
                let arguments = self.arguments(call)?;
                self.dispatch(call, &mut receiver, arguments, span)
            }
            Argument::Borrowed(place) => {
                let (address, arguments) = (self.address(place, span)?, self.arguments(call)?);
                self.change_at(&address, span, |this, it| this.dispatch(call, it, arguments, span))
            }
        }
    }

    /// No method of `std` takes more than two. Those it does not take are `()`.
    fn arguments(&mut self, call: &'t MethodCall) -> Flow<[Value; 2]> {
        Ok(match call.arguments.as_slice() {
            [] => [Value::Unit, Value::Unit],
            [only] => [self.eval(only)?, Value::Unit],
            [first, second, ..] => [self.eval(first)?, self.eval(second)?],
        })
    }

    fn dispatch(
        &mut self,
        syntax: &MethodCall,
        receiver: &mut Value,
        arguments: [Value; 2],
        span: SpanId,
    ) -> Flow {
        let element = self.int_types[syntax.element.0];
        let call = Call { name: syntax.name, element, result: syntax.result, span };
        match syntax.method {
            Method::Program(_) | Method::Chunk(_) => Err(self.mistyped(span, "a value")),
            Method::Int(method) => self.int_method(method, receiver, &arguments[0], call),
            Method::Any(method) => self.any_method(method, take(receiver), arguments, call),
            Method::Option(method) => self.option_method(method, receiver, arguments, call),
            Method::Range(method) => self.range_method(method, receiver, &arguments[0], call),
            Method::List(method) => self.list_method(method, receiver, &arguments, call),
            Method::Edit(edit) => self.edit(edit, receiver, arguments, call),
            Method::Adapter(adapter) => self.adapt(adapter, take(receiver), arguments, call),
            Method::Consumer(consumer) => self.consume(consumer, take(receiver), arguments, call),
            Method::Search(search) => self.search(search, receiver, &arguments[0], call),
            Method::Ordering(method) => self.ordering_method(method, receiver, &arguments[0], span),
            Method::Result(method) => self.result_method(method, receiver, &arguments[0], call),
            Method::Set(method) => self.sorted_method(method, false, receiver, arguments, call),
            Method::Map(method) => self.sorted_method(method, true, receiver, arguments, call),
            Method::Heap(method) => self.heap_method(method, receiver, only(arguments), span),
            Method::Lend(method) => self.lend(method, take(receiver), only(arguments), call),
            Method::Entry(method) => self.entry(method, take(receiver), only(arguments), span),
        }
    }

    fn ordering_method(
        &mut self,
        method: OrderingMethod,
        receiver: &Value,
        argument: &Value,
        span: SpanId,
    ) -> Flow {
        let order = self.order(receiver, span)?;
        match method {
            OrderingMethod::Then if order.is_eq() => Ok(argument.clone()),
            OrderingMethod::ThenWith if order.is_eq() => self.invoke(argument, &mut [], span),
            OrderingMethod::Then | OrderingMethod::ThenWith => Ok(receiver.clone()),
            OrderingMethod::Reverse => Ok(Value::ordering(order.reverse())),
            OrderingMethod::Is(answers) => Ok(Value::Bool(answers[(order as i8 + 1) as usize])),
        }
    }

    fn result_method(
        &mut self,
        method: ResultMethod,
        receiver: &Value,
        argument: &Value,
        Call { name, span, .. }: Call,
    ) -> Flow {
        let is_ok = matches!(receiver, Value::Record(variant, _) if variant.discriminant == 0);
        let item = self.item(receiver, 0, span)?.clone();
        match method {
            ResultMethod::IsOk => Ok(Value::Bool(is_ok)),
            ResultMethod::IsErr => Ok(Value::Bool(!is_ok)),
            ResultMethod::Ok => Ok(Value::option(is_ok.then_some(item))),
            ResultMethod::Err => Ok(Value::option((!is_ok).then_some(item))),
            _ if is_ok => Ok(item),
            ResultMethod::Unwrap => Err(self.fail(span, format!("`{name}` is called on an `Err`"))),
            ResultMethod::UnwrapOr => Ok(argument.clone()),
            ResultMethod::UnwrapOrElse => self.invoke(argument, &mut [item], span),
        }
    }

    fn int_method(
        &self,
        method: IntMethod,
        receiver: &Value,
        argument: &Value,
        call: Call,
    ) -> Flow {
        let Call { name, element: ty, span, .. } = call;
        let other = if let Value::Int(other) = argument { Some(*other) } else { None };
        match ty.call(method, self.integer(receiver, span)?, other.unwrap_or(0)) {
            Some(IntResult::Int(value)) => Ok(Value::Int(value)),
            Some(IntResult::Bool(value)) => Ok(Value::Bool(value)),
            Some(IntResult::Option(value)) => Ok(Value::option(value.map(Value::Int))),
            None => {
                let other = other.map(|other| other.to_string()).unwrap_or_default();
                let overflow = ty.overflow(format_args!("{receiver}.{name}({other})"));
                Err(self.fail(span, format!("{overflow}, or is not defined")))
            }
        }
    }

    fn any_method(
        &mut self,
        method: AnyMethod,
        receiver: Value,
        [first, second]: [Value; 2],
        Call { element, span, .. }: Call,
    ) -> Flow {
        Ok(match method {
            AnyMethod::Replace => self.replace(self.reference(&receiver, span)?, first, span)?,
            AnyMethod::Swap => {
                let other = self.load(&first, span)?;
                let own = self.replace(self.reference(&receiver, span)?, other, span)?;
                self.replace(self.reference(&first, span)?, own, span).map(|_| Value::Unit)?
            }
            AnyMethod::TryFrom => match element.fit(self.integer(&receiver, span)?) {
                Some(_) => Value::standard(Standard::Ok, Some(receiver)),
                None => Value::standard(Standard::Err, Some(Value::list(Vec::new()))),
            },
            AnyMethod::Cmp => Value::ordering(self.compare(&receiver, &first, span)?),
            AnyMethod::PartialCmp => {
                Value::option(Some(Value::ordering(self.compare(&receiver, &first, span)?)))
            }
            AnyMethod::Clone
                if let Value::Function(closure) = &receiver
                    && closure.captured.iter().any(|value| matches!(value, Value::Shared(_))) =>
            {
                let message = "a closure that changes a variable cannot be cloned: make another";
                return Err(self.refuse(span, message));
            }
            AnyMethod::Clone => receiver,
            AnyMethod::Min if self.compare(&receiver, &first, span)?.is_gt() => first,
            AnyMethod::Max if self.compare(&receiver, &first, span)?.is_le() => first,
            AnyMethod::Clamp if self.compare(&first, &second, span)?.is_gt() => {
                return Err(
                    self.fail(span, format!("`clamp({first}, {second})` has its bounds reversed"))
                );
            }
            AnyMethod::Clamp if self.compare(&receiver, &first, span)?.is_lt() => first,
            AnyMethod::Clamp if self.compare(&receiver, &second, span)?.is_gt() => second,
            AnyMethod::Min | AnyMethod::Max | AnyMethod::Clamp => receiver,
            AnyMethod::Then | AnyMethod::ThenSome if !self.truth(&receiver, span)? => {
                Value::Option(None)
            }
            AnyMethod::Then => Value::option(Some(self.invoke(&first, &mut [], span)?)),
            AnyMethod::ThenSome => Value::option(Some(first)),
        })
    }

    fn option_method(
        &mut self,
        method: OptionMethod,
        receiver: &mut Value,
        [first, second]: [Value; 2],
        call: Call,
    ) -> Flow {
        use OptionMethod::*;
        let span = call.span;
        let item = self.optional(std::mem::replace(receiver, Value::Option(None)), span)?;
        Ok(match (method, item) {
            (IsSome, item) => Value::Bool(item.is_some()),
            (IsNone, item) => Value::Bool(item.is_none()),
            (IsSomeAnd | IsNoneOr | AndThen, Some(item)) => {
                self.invoke(&first, &mut [item], span)?
            }
            (IsSomeAnd, None) => Value::Bool(false),
            (IsNoneOr, None) => Value::Bool(true),
            (Unwrap | UnwrapOr | UnwrapOrElse, Some(item)) => item,
            (Unwrap, None) => {
                return Err(self.fail(span, format!("`{}` is called on `None`", call.name)));
            }
            (UnwrapOr | MapOr | Or, None) => first,
            (UnwrapOrElse | OrElse | MapOrElse, None) => self.invoke(&first, &mut [], span)?,
            (Map, Some(item)) => Value::option(Some(self.invoke(&first, &mut [item], span)?)),
            (MapOr | MapOrElse, Some(item)) => self.invoke(&second, &mut [item], span)?,
            (Filter, Some(item)) => Value::option(self.holds(&first, &item, span)?.then_some(item)),
            (Map | AndThen | Filter | TakeIf | And | Zip | Flatten, None) => Value::Option(None),
            (And, Some(_)) | (Xor, None) => first,
            (Xor, item) => Value::option(item.filter(|_| matches!(first, Value::Option(None)))),
            (Zip, Some(item)) => {
                Value::option(self.optional(first, span)?.map(|it| Value::pair(item, it)))
            }
            (Flatten, Some(item)) => item,
            (Replace, item) => {
                *receiver = Value::option(Some(first));
                Value::option(item)
            }
            (TakeIf, Some(mut item)) => {
                let is_taken =
                    self.lending(&mut item, span, |this, it| this.holds(&first, &it, span))?;
                let item = Value::option(Some(item));
                if is_taken { item } else { std::mem::replace(receiver, item) }
            }
            (Or | OrElse | Take, item) => Value::option(item),
        })
    }

    pub(super) fn holds(&mut self, predicate: &Value, item: &Value, span: SpanId) -> Flow<bool> {
        let verdict = self.invoke(predicate, &mut [item.clone()], span)?;
        self.truth(&verdict, span)
    }

    fn range_method(
        &self,
        method: RangeMethod,
        receiver: &Value,
        argument: &Value,
        call: Call,
    ) -> Flow {
        let Call { name, span, .. } = call;
        if let (RangeMethod::Len, Value::Iter(items)) = (method, receiver)
            && let Some(length) = items.len()
        {
            return Ok(Value::size(length));
        }
        let Value::Range(range) = receiver else {
            let message = format!(
                "a collective can use `{name}` only on a list, or on a range that has not been \
                 advanced: `collect` first"
            );
            return Err(self.refuse(span, message));
        };
        match (method, range.start, range.end) {
            (RangeMethod::Contains, ..) => {
                Ok(Value::Bool(range.contains(self.integer(argument, span)?)))
            }
            (RangeMethod::Start, Some(bound), _) | (RangeMethod::End, _, Some(bound)) => {
                Ok(Value::Int(bound))
            }
            (RangeMethod::IsEmpty, Some(start), _) => Ok(Value::Bool(!range.contains(start))),
            (RangeMethod::Len, Some(start), Some(end)) => {
                let length =
                    end.saturating_sub(start).saturating_add(range.inclusive.into()).max(0);
                let too_long = || self.fail(span, "the length of this range overflows `usize`");
                IntType::USIZE.fit(length).map(Value::Int).ok_or_else(too_long)
            }
            _ => Err(self.mistyped(span, "a range with both ends")),
        }
    }
}

fn only([argument, _]: [Value; 2]) -> Value {
    argument
}
