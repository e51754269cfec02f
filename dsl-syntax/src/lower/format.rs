//! Format strings, as `println!` and `panic!` take them.

use syn::Expr as Syntax;
use syn::ext::IdentExt;

use super::{Lowerer, Typed, unsupported};
use crate::fault::Result;
use crate::inspect::{bare_name, peel};
use crate::tree::{Expr, Kind, Pattern, Piece, Slot, Style};

const MAX_WIDTH: usize = 256;

impl Lowerer<'_> {
    /// Adds a statement that keeps `value`, so that it is evaluated once however often it is shown.
    pub(super) fn keep(&mut self, value: Typed, statements: &mut Vec<Expr>) -> Slot {
        let (slot, span) = (self.temporary(value.ty), self.span_of(&value.expr));
        let (pattern, value) = (Pattern::Bind(slot), Box::new(value.expr));
        statements.push(self.node(Kind::Let { pattern, value, otherwise: None }, span));
        slot
    }

    pub(super) fn shown(&mut self, slot: Slot, style: Style, span: proc_macro2::Span) -> Piece {
        Piece::Value(self.node(Kind::Local(slot), span), self.frame.locals[slot.0].ty, style)
    }

    /// Adds a format string and its arguments to `pieces`, which need the statements returned.
    pub(super) fn format(
        &mut self,
        message: &[Syntax],
        pieces: &mut Vec<Piece>,
    ) -> Result<Vec<Expr>> {
        let [format, values @ ..] = message else { return Ok(Vec::new()) };
        let Syntax::Lit(syn::ExprLit { lit: syn::Lit::Str(format), .. }) = peel(format) else {
            return unsupported(format, "a computed message", "write a string literal");
        };
        let (mut statements, mut arguments) = (Vec::new(), Vec::new());
        for value in values {
            let (name, value) = match value {
                Syntax::Assign(named) => (bare_name(&named.left), &*named.right),
                value => (None, value),
            };
            let value = self.operand(value)?;
            arguments.push((name.map(IdentExt::unraw), self.keep(value, &mut statements)));
        }

        let refuse = || unsupported(format, "this format", "give each `{}` an argument");
        let (text, mut positions) = (format.value(), 0..);
        let mut rest = text.as_str();
        while let Some(brace) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(brace);
            pieces.push(Piece::Text(before.into()));
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                pieces.push(Piece::Text(from_brace[..1].into()));
                rest = &from_brace[2..];
                continue;
            }
            let Some((hole, after)) = from_brace[1..].split_once('}') else { return refuse() };
            let (name, options) = hole.split_once(':').unwrap_or((hole, ""));
            let position = match name {
                "" => positions.next(),
                _ => name.parse().ok().or_else(|| {
                    arguments.iter().position(|it| it.0.as_ref().is_some_and(|it| it == name))
                }),
            };
            let slot = match position.map(|at| arguments.get(at)) {
                Some(Some(&(_, slot))) => slot,
                Some(None) => return refuse(),
                None => {
                    let parsed = syn::parse::Parser::parse_str(syn::Ident::parse_any, name);
                    let Ok(mut name) = parsed else { return refuse() };
                    name.set_span(format.span());
                    let path = syn::ExprPath { attrs: Vec::new(), qself: None, path: name.into() };
                    let value = self.operand(&Syntax::Path(path))?;
                    self.keep(value, &mut statements)
                }
            };
            pieces.push(self.shown(slot, style(options), format.span()));
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(statements)
    }
}

/// Options that only change how a message looks are no reason to refuse, so rarer ones are dropped.
fn style(options: &str) -> Style {
    let mut style = Style { is_debug: options.ends_with('?'), ..Style::default() };
    let letters = Vec::from_iter(options.trim_end_matches('?').chars());
    let mut rest = &letters[..];
    if let [fill, side @ ('<' | '^' | '>'), after @ ..] = rest {
        (style.alignment, rest) = (Some((*fill, *side)), after);
    } else if let [side @ ('<' | '^' | '>'), after @ ..] = rest {
        (style.alignment, rest) = (Some((' ', *side)), after);
    }
    if let ['#', after @ ..] = rest {
        (style.has_prefix, rest) = (true, after);
    }
    if let [before @ .., radix @ ('b' | 'o' | 'x' | 'X')] = rest {
        (style.radix, rest) = (Some(*radix), before);
    }
    style.pads_with_zeros = rest.starts_with(&['0']);
    style.width = String::from_iter(rest).parse().unwrap_or(0).min(MAX_WIDTH);
    style
}
