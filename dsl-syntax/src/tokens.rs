//! Checks made on bare tokens, without recursion.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

use crate::fault::{Fault, Result};

/// What rustc's own stack holds with room to spare, when syn is built unoptimised.
pub(crate) const MAX_NESTING: usize = 320;
/// A bracket takes syn about as much stack as this many operators.
const BRACKET_NESTING: usize = 8;

/// Keywords that can chain without any bracket or punctuation.
const CHAINING_KEYWORDS: &[&str] = &[
    "as", "become", "box", "break", "dyn", "for", "if", "impl", "match", "return", "while", "yield",
];
/// Attributes that cannot change what a function does.
const INERT_ATTRIBUTES: &[&str] = &[
    "allow",
    "default",
    "deny",
    "derive",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "non_exhaustive",
    "repr",
    "rustfmt",
    "track_caller",
    "warn",
];

/// One open bracket.
struct Level {
    tokens: proc_macro2::token_stream::IntoIter,
    outer: usize,
    /// Operators since the start of the current statement or list element.
    operators: usize,
    /// Whether a comma may belong to generics or closure parameters, and so end nothing.
    comma_may_nest: bool,
    previous: Previous,
}

#[derive(Clone, Copy, PartialEq)]
enum Previous {
    Braces,
    JointEquals,
    Other,
}

impl Level {
    fn new(tokens: TokenStream, outer: usize) -> Self {
        let tokens = tokens.into_iter();
        Self { tokens, outer, operators: 0, comma_may_nest: false, previous: Previous::Other }
    }

    fn restart(&mut self) {
        (self.operators, self.comma_may_nest) = (0, false);
    }

    fn count(&mut self, token: &TokenTree) {
        let previous = std::mem::replace(&mut self.previous, Previous::Other);
        match token {
            TokenTree::Punct(punct) => match punct.as_char() {
                ';' => self.restart(),
                '>' if previous == Previous::JointEquals => self.restart(),
                ',' if !self.comma_may_nest => self.restart(),
                ',' | '#' => {}
                symbol => {
                    // These can open a type, whose parser has the largest frames.
                    self.operators += match symbol {
                        '<' => 4,
                        '&' | '*' => 2,
                        _ => 1,
                    };
                    self.comma_may_nest |= matches!(symbol, '<' | '|');
                    if symbol == '=' && punct.spacing() == Spacing::Joint {
                        self.previous = Previous::JointEquals;
                    }
                }
            },
            TokenTree::Ident(ident) => {
                let word = ident.to_string();
                if previous == Previous::Braces && !matches!(&*word, "else" | "as" | "in") {
                    self.restart();
                }
                self.operators += usize::from(CHAINING_KEYWORDS.contains(&&*word));
            }
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                self.previous = Previous::Braces;
            }
            // A call or an index wraps what precedes it. Doc comments come in long runs.
            TokenTree::Group(group) => self.operators += usize::from(!is_doc(group.stream())),
            TokenTree::Literal(_) => {}
        }
    }
}

fn is_doc(tokens: TokenStream) -> bool {
    let mut tokens = tokens.into_iter();
    matches!(tokens.next(), Some(TokenTree::Ident(name)) if name == "doc")
        && matches!(tokens.next(), Some(TokenTree::Punct(equals)) if equals.as_char() == '=')
}

/// Refuses tokens that nest so deeply that parsing them could overflow the stack.
pub fn check_nesting(tokens: TokenStream) -> Result<()> {
    check_nesting_within(tokens, MAX_NESTING)
}

pub(crate) fn check_nesting_within(tokens: TokenStream, limit: usize) -> Result<()> {
    let mut levels = vec![Level::new(tokens, 0)];
    while let Some(level) = levels.last_mut() {
        let Some(token) = level.tokens.next() else {
            levels.pop();
            continue;
        };
        level.count(&token);
        let nesting = level.outer + level.operators;
        if nesting > limit {
            let message = "this is nested too deeply: split it up with `let` or a helper `fn`";
            return Err(Fault::refusal(token.span(), message));
        }
        if let TokenTree::Group(group) = token {
            levels.push(Level::new(group.stream(), nesting + BRACKET_NESTING));
        }
    }
    Ok(())
}

/// Refuses `#[cfg]` and attribute macros, which would show rustc other code than we see.
pub(crate) fn check_attributes(body: TokenStream) -> Result<()> {
    let mut pending = vec![body];
    while let Some(tokens) = pending.pop() {
        let mut after_hash = false;
        for token in tokens {
            if let TokenTree::Group(group) = &token {
                if after_hash
                    && let Some(name) = group.stream().into_iter().next()
                    && !INERT_ATTRIBUTES.contains(&&*name.to_string())
                {
                    let what = format!("`#[{name}]` in its body or on an item that it uses");
                    return Err(Fault::unsupported(name.span(), &what, "use `if`, or remove it"));
                }
                pending.push(group.stream());
            }
            after_hash = matches!(&token, TokenTree::Punct(punct)
                if punct.as_char() == '#' || (after_hash && punct.as_char() == '!'));
        }
    }
    Ok(())
}
