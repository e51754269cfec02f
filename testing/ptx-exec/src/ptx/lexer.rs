//! Splits PTX into words and punctuation.

use super::Parsed;

/// A cursor with one token of lookahead. A token is a slice of the text, and empty at the end.
pub(super) struct Tokens<'a> {
    text: &'a str,
    position: usize,
    next: &'a str,
    next_line: u32,
    line: u32,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut tokens = Self { text, position: 0, next: "", next_line: 1, line: 1 };
        tokens.take();
        tokens
    }

    /// The line of the token taken last.
    pub(super) fn line(&self) -> u32 {
        self.line
    }

    pub(super) fn peek(&self) -> &'a str {
        self.next
    }

    pub(super) fn take(&mut self) -> &'a str {
        self.line = self.next_line;
        self.skip_space_and_comments();
        let rest = &self.text[self.position..];
        let length = token_length(rest);
        self.position += length;
        std::mem::replace(&mut self.next, &rest[..length])
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.next == token;
        if found {
            self.take();
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Parsed<()> {
        match self.take() {
            found if found == token => Ok(()),
            found => Err(format!("expected `{token}`, found `{found}`")),
        }
    }

    pub(super) fn name(&mut self) -> Parsed<&'a str> {
        match self.take() {
            name if name.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c)) => {
                Ok(name)
            }
            found => Err(format!("expected a name, found `{found}`")),
        }
    }

    pub(super) fn at_number(&self) -> bool {
        self.next.starts_with(|c: char| c.is_ascii_digit() || c == '-')
    }

    /// An integer, or the bits of a floating-point number written in hexadecimal.
    pub(super) fn number(&mut self) -> Parsed<u64> {
        let negative = self.eat("-");
        let word = self.take();
        let digits = word.strip_suffix('U').unwrap_or(word);
        let (digits, radix) = match digits.split_at_checked(2) {
            Some(("0x" | "0X", rest)) => (rest, 16),
            Some(("0f" | "0F" | "0d" | "0D", rest)) if !negative => (rest, 16),
            Some(("0b" | "0B", rest)) => (rest, 2),
            _ if digits.starts_with('0') => (digits, 8),
            _ => (digits, 10),
        };
        let value = u64::from_str_radix(digits, radix)
            .map_err(|_| format!("expected a number, found `{word}`"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// A size or a count. The limit keeps all sums of them far from overflow.
    pub(super) fn count(&mut self) -> Parsed<u32> {
        match self.number()? {
            count @ ..=0xff_ffff => Ok(count as u32),
            count => Err(format!("{count} is too large")),
        }
    }

    fn skip_space_and_comments(&mut self) {
        loop {
            let rest = &self.text[self.position..];
            self.position += match rest.as_bytes() {
                [b'\n', ..] => {
                    self.next_line += 1;
                    1
                }
                [b' ' | b'\t' | b'\r', ..] => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => {
                    let Some(inside) = rest[2..].find("*/") else { return };
                    self.next_line += rest[..inside + 2].matches('\n').count() as u32;
                    inside + 4
                }
                _ => return,
            };
        }
    }
}

fn token_length(text: &str) -> usize {
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%');
    let run = |accept: &dyn Fn(u8) -> bool| {
        1 + text.bytes().skip(1).take_while(|&byte| accept(byte)).count()
    };
    match text.as_bytes().first() {
        None => 0,
        // A directive ends at the next dot (`.reg.b32`), while an opcode keeps its modifiers.
        Some(b'.') => run(&in_word),
        Some(&first) if in_word(first) => run(&|byte| in_word(byte) || byte == b'.'),
        Some(b'"') => text[1..].find('"').map_or(1, |inside| inside + 2),
        Some(_) => text.chars().next().map_or(0, char::len_utf8),
    }
}
