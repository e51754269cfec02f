//! The text of `println!`, `dbg!` and panics. Values look as `derive(Debug)` shows them.

use super::value::Value;
use super::{Flow, Machine};
use crate::tree::{Layout, Piece, SpanId, Style, TypeId};

/// For one variant.
const MAX_PRINTED_BYTES: usize = 1 << 16;
const MAX_PANIC_BYTES: usize = 1 << 10;

/// A message under way.
struct Page {
    text: String,
    limit: usize,
    span: SpanId,
}

impl<'t> Machine<'t> {
    pub(super) fn print(&mut self, pieces: &'t [Piece], span: SpanId) -> Flow {
        if let Some(room) = MAX_PRINTED_BYTES.checked_sub(self.printed.len()) {
            let text = self.message(pieces, room, span)?;
            self.printed += &text;
            if self.printed.len() > MAX_PRINTED_BYTES {
                self.printed += "\n(the rest is left out)";
            }
        }
        Ok(Value::Unit)
    }

    pub(super) fn panic(&mut self, pieces: &'t [Piece], span: SpanId) -> Flow {
        let message = self.message(pieces, MAX_PANIC_BYTES, span)?;
        Err(self.fail(span, message))
    }

    fn message(&mut self, pieces: &'t [Piece], limit: usize, span: SpanId) -> Flow<String> {
        let mut page = Page { text: String::new(), limit, span };
        for piece in pieces {
            match piece {
                Piece::Text(text) => page.text += text,
                Piece::Value(value, ty, style) => {
                    let value = self.eval(value)?;
                    self.write(&mut page, &value, *ty, *style)?;
                }
            }
        }
        Ok(page.text)
    }

    fn write(&mut self, page: &mut Page, value: &Value, ty: TypeId, style: Style) -> Flow<()> {
        let form = &self.forms[ty.0];
        let part = |at: usize| form.parts.get(at).copied().unwrap_or(ty);
        let inner = Style { is_debug: true, ..style };
        let mut group = |this: &mut Self,
                         open: &str,
                         items: &[Value],
                         close: &str,
                         label: &dyn Fn(usize) -> (String, TypeId)| {
            page.text += open;
            for (at, item) in items.iter().enumerate() {
                page.text += if at == 0 { "" } else { ", " };
                if page.text.len() > page.limit {
                    page.text += "…";
                    break;
                }
                let (label, ty) = label(at);
                page.text += &label;
                this.nested(page.span, |this| match (form.layout, item) {
                    (Layout::Map, Value::List(pair))
                        if let [key, value] = this.forms[ty.0].parts[..] =>
                    {
                        this.write(page, &pair[0], key, inner)?;
                        page.text += ": ";
                        this.write(page, &pair[1], value, inner)
                    }
                    _ => this.write(page, item, ty, inner),
                })?;
            }
            page.text += close;
            Ok(())
        };
        let (each, first) = (|at| (String::new(), part(at)), |_| (String::new(), part(0)));
        let text = match (value, form.layout) {
            (Value::List(items), Layout::Tuple) => {
                return group(self, "(", items, if items.len() == 1 { ",)" } else { ")" }, &each);
            }
            (Value::List(items), Layout::Set | Layout::Map) => {
                return group(self, "{", items, "}", &first);
            }
            (Value::List(items), _) => return group(self, "[", items, "]", &first),
            (Value::Option(Some(item)), _) => {
                return group(self, "Some(", std::slice::from_ref(item), ")", &first);
            }
            (Value::Record(variant, fields), _) if !fields.is_empty() => {
                let is_tuple = variant.fields[0] == "0";
                let (open, close) = if is_tuple { ("(", ")") } else { (" { ", " }") };
                return group(self, &(variant.name.clone() + open), fields, close, &|at| {
                    let label =
                        if is_tuple { String::new() } else { format!("{}: ", variant.fields[at]) };
                    (
                        label,
                        variant
                            .types
                            .get(at)
                            .copied()
                            .unwrap_or(part(variant.discriminant as usize)),
                    )
                });
            }
            (Value::Reference(_), _) => {
                let value = self.load(value, page.span)?;
                return self.nested(page.span, |this| this.write(page, &value, part(0), style));
            }
            (&Value::Int(int), _) => number(int, self.int_types[ty.0].bits, style),
            (Value::Text(text), _) if style.is_debug => format!("{text:?}"),
            (Value::Chunk(chunk), _) => {
                let (rank, index, len) = (chunk.rank(), chunk.index(), chunk.len());
                format!("Chunk {{ rank: {rank}, index: {index}, len: {len} }}")
            }
            _ => value.to_string(),
        };
        let side = if matches!(value, Value::Int(_)) { '>' } else { '<' };
        let (fill, side) = style.alignment.unwrap_or((' ', side));
        let spare = style.width.saturating_sub(text.chars().count());
        let before = match side {
            '<' => 0,
            '^' => spare / 2,
            _ => spare,
        };
        let padding = |count| std::iter::repeat_n(fill, count);
        page.text.extend(padding(before).chain(text.chars()).chain(padding(spare - before)));
        Ok(())
    }
}

fn number(int: i128, bits: u32, style: Style) -> String {
    let raw = (int as u128) << (128 - bits) >> (128 - bits);
    let (prefix, digits) = match style.radix {
        None => (if int < 0 { "-" } else { "" }, int.unsigned_abs().to_string()),
        Some('b') => ("0b", format!("{raw:b}")),
        Some('o') => ("0o", format!("{raw:o}")),
        Some('x') => ("0x", format!("{raw:x}")),
        Some(_) => ("0x", format!("{raw:X}")),
    };
    let prefix = if style.radix.is_none() || style.has_prefix { prefix } else { "" };
    let width = if style.pads_with_zeros { style.width.saturating_sub(prefix.len()) } else { 0 };
    format!("{prefix}{digits:0>width$}")
}

#[cfg(test)]
mod tests {
    use ringsmith_compiler::Collective;
    use ringsmith_compiler::internal::{Setup, Shape};

    use crate::{Attribute, Function, Module};

    fn printed(body: &str) -> String {
        let span = proc_macro2::Span::call_site();
        let attribute =
            Attribute::parse("AllReduce, ranks = 2".parse().unwrap(), span).ok().unwrap();
        let item = format!("fn f(p: &Program) {{ {body} }}").parse().unwrap();
        let function = Function::parse(&attribute, item, &Module::default()).ok().unwrap();
        let setup = Setup::new("f", Shape::new(Collective::AllReduce, 2, 1, false).unwrap());
        let mut text = String::new();
        let _ = crate::eval::record(&function.tree, &setup, &mut text);
        text
    }

    #[test]
    fn what_is_printed_before_a_failure_is_kept() {
        let body = r#"print!("a"); eprintln!("{}", dbg!(p.ranks() + 1)); println!(); todo!()"#;
        assert_eq!(printed(body), "ap.ranks() + 1 = 3\n3\n\n");
    }

    #[test]
    fn what_is_printed_is_bounded() {
        let text = printed(r#"loop { print!("{:?}", vec![vec![vec![0; 999]; 999]; 999]); }"#);
        assert!(text.len() < 2 * super::MAX_PRINTED_BYTES && text.ends_with("left out)"));
    }
}
