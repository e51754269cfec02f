//! The macros of `std` that are known: `vec!`, `matches!`, and those that print or panic.

use proc_macro2::Span;
use quote::ToTokens;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr as Syntax, Token};

use super::scope::Effect;
use super::types::Head;
use super::{Lowerer, Typed, unsupported};
use crate::fault::{Fault, Result};
use crate::tree::{Arm, Comparison, Expr, Kind, Pattern, Piece, Style};

const DEBUG: Style = Style {
    is_debug: true,
    radix: None,
    has_prefix: false,
    pads_with_zeros: false,
    width: 0,
    alignment: None,
};

fn arguments(call: &syn::Macro) -> Result<Vec<Syntax>> {
    let list = call.parse_body_with(Punctuated::<Syntax, Token![,]>::parse_terminated);
    Ok(list.map_err(malformed)?.into_iter().collect())
}

fn malformed(error: syn::Error) -> Fault {
    Fault::from(error).or_invalid_rust()
}

impl Lowerer<'_> {
    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Result<Typed> {
        let (path, span) = (self.full_path(&call.path), call.path.span());
        let name = path.strip_prefix("std::").or(path.strip_prefix("core::")).unwrap_or(&path);
        match name {
            "vec" => self.vec(call, span),
            "matches" => self.matches(call, span),
            "assert" | "assert_eq" | "assert_ne" => self.assertion(name, &arguments(call)?, span),
            "debug_assert" | "debug_assert_eq" | "debug_assert_ne" => {
                self.debug_assertion(&name["debug_".len()..], &arguments(call)?, span)
            }
            "print" | "println" | "eprint" | "eprintln" => {
                let mut pieces = Vec::new();
                let mut statements = self.format(&arguments(call)?, &mut pieces)?;
                pieces.extend(name.ends_with("ln").then(|| Piece::Text("\n".into())));
                statements.push(self.node(Kind::Print(pieces), span));
                Ok(self.plain(Kind::Block { statements, value: None }, Head::Tuple, span))
            }
            "dbg" => self.dbg(&arguments(call)?, span),
            "panic" | "unreachable" | "todo" | "unimplemented" => {
                let pieces = vec![Piece::Text(format!("`{name}!` is reached"))];
                let expr = self.panic(pieces, &arguments(call)?, span)?;
                Ok(Typed { expr, ty: self.types.unknown() })
            }
            _ => {
                let instead = match name {
                    "format" | "concat" => {
                        "to keep scratch apart, give `named_scratch` one name and a range of \
                         indices for each use, or call `new_scratch`"
                    }
                    _ => "write it out, or use a helper `fn`",
                };
                unsupported(&call.path, &format!("`{name}!`"), instead)
            }
        }
    }

    fn vec(&mut self, call: &syn::Macro, span: Span) -> Result<Typed> {
        let repeated = call.parse_body_with(|input: ParseStream<'_>| {
            Ok((input.parse::<Syntax>()?, input.parse::<Token![;]>()?, input.parse::<Syntax>()?))
        });
        match repeated {
            Ok((item, _, count)) => self.repeat(&item, &count, span),
            Err(_) => self.list(arguments(call)?.iter(), span),
        }
    }

    fn matches(&mut self, call: &syn::Macro, span: Span) -> Result<Typed> {
        let parsed = call.parse_body_with(|input: ParseStream<'_>| {
            let (subject, _) = (input.parse::<Syntax>()?, input.parse::<Token![,]>()?);
            let pattern = syn::Pat::parse_multi_with_leading_vert(input)?;
            let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse::<Syntax>());
            input.parse::<Option<Token![,]>>()?;
            Ok((subject, pattern, guard.transpose()?))
        });
        let (subject, pattern, guard) = parsed.map_err(malformed)?;
        let subject = self.expr(&subject)?;
        let matched = self.scoped(|this| {
            let (pattern, guard) = this.guarded(&pattern, guard.as_ref(), subject.ty)?;
            Ok(Arm { pattern, guard, value: this.node(Kind::Bool(true), span) })
        })?;
        let other =
            Arm { pattern: Pattern::Wild, guard: None, value: self.node(Kind::Bool(false), span) };
        Ok(self.plain(Kind::Match(Box::new(subject.expr), vec![matched, other]), Head::Bool, span))
    }

    fn dbg(&mut self, arguments: &[Syntax], span: Span) -> Result<Typed> {
        let (mut statements, mut values, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for argument in arguments {
            let value = self.expr(argument)?;
            types.push(value.ty);
            let slot = self.keep(value, &mut statements);
            let text =
                argument.span().source_text().filter(|_| argument.span().join(span).is_some());
            let text = text.unwrap_or_else(|| argument.to_token_stream().to_string());
            let (name, end) = (Piece::Text(format!("{text} = ")), Piece::Text("\n".into()));
            let pieces = vec![name, self.shown(slot, DEBUG, span), end];
            statements.push(self.node(Kind::Print(pieces), span));
            values.push(self.node(Kind::Local(slot), span));
        }
        let (value, ty) = match types[..] {
            [only] => (values.swap_remove(0), only),
            _ => (self.node(Kind::List(values), span), self.types.make(Head::Tuple, &types)),
        };
        Ok(self.typed(Kind::Block { statements, value: Some(Box::new(value)) }, ty, span))
    }

    /// It is always checked, so nothing else may depend on whether it runs.
    fn debug_assertion(&mut self, name: &str, arguments: &[Syntax], span: Span) -> Result<Typed> {
        let (first_effect, outer_slots) = (self.frame.effects.len(), self.frame.locals.len());
        let assertion = Box::new(self.assertion(name, arguments, span)?.expr);
        let changes =
            |effect: &Effect| matches!(effect, Effect::Write(slot) if slot.0 < outer_slots);
        if self.frame.effects[first_effect..].iter().any(changes) {
            let what = "a `debug_assert!` that may change a variable";
            return Err(Fault::unsupported(span, what, "drop the `debug_`"));
        }
        Ok(self.plain(Kind::Optional(assertion), Head::Tuple, span))
    }

    fn assertion(&mut self, name: &str, arguments: &[Syntax], span: Span) -> Result<Typed> {
        let mut pieces = vec![Piece::Text("this assertion fails".into())];
        let mut statements = Vec::new();
        let (holds, message) = match (name, arguments) {
            ("assert", [condition, message @ ..]) => {
                (self.check_plain(condition, Head::Bool)?, message)
            }
            (_, [left, right, message @ ..]) => {
                let ty = self.types.unknown();
                let mut side = |side, text: &str| -> Result<Box<Expr>> {
                    let value = self.operand(side)?;
                    let value = self.referent(value);
                    let value = Typed { expr: self.coerce(value, ty)?, ty };
                    let slot = self.keep(value, &mut statements);
                    pieces.extend([Piece::Text(text.into()), self.shown(slot, DEBUG, span)]);
                    Ok(Box::new(self.node(Kind::Local(slot), span)))
                };
                let (left, right) = (side(left, " for ")?, side(right, " and ")?);
                let comparison = if name == "assert_eq" { Comparison::Eq } else { Comparison::Ne };
                (self.node(Kind::Compare(comparison, left, right), span), message)
            }
            _ => {
                return Err(
                    Fault::new(span, format!("`{name}!` lacks an argument")).or_invalid_rust()
                );
            }
        };
        let then = Box::new(self.node(Kind::Block { statements: Vec::new(), value: None }, span));
        let otherwise = Some(Box::new(self.panic(pieces, message, span)?));
        statements.push(self.node(Kind::If { condition: Box::new(holds), then, otherwise }, span));
        Ok(self.plain(Kind::Block { statements, value: None }, Head::Tuple, span))
    }

    /// A panic that says `pieces`, and then `message`: a format string and its arguments.
    fn panic(&mut self, mut pieces: Vec<Piece>, message: &[Syntax], span: Span) -> Result<Expr> {
        pieces.extend((!message.is_empty()).then(|| Piece::Text(": ".into())));
        let statements = self.format(message, &mut pieces)?;
        let value = Some(Box::new(self.node(Kind::Panic(pieces), span)));
        Ok(self.node(Kind::Block { statements, value }, span))
    }
}
