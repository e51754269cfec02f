//! What is needed of a function even when its body cannot be parsed.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::{Expr, ExprLit, Ident, Lit, Meta, Visibility};

pub(crate) struct Header {
    pub(crate) visibility: Visibility,
    pub(crate) name: Ident,
    /// The first paragraph of the doc comment, on one line.
    pub(crate) summary: String,
    /// Its `#[allow(…)]` and the like, which hold for its warnings too.
    pub(crate) lint_levels: Vec<syn::Attribute>,
}

impl Header {
    /// `None` if `item` is not a function.
    pub(crate) fn of(item: TokenStream) -> Option<Self> {
        // Only what precedes the name is parsed, since the rest may nest without limit.
        let mut tokens = item.into_iter();
        let mut stub: TokenStream = TokenStream::new();
        for token in tokens.by_ref() {
            let is_fn = matches!(&token, TokenTree::Ident(word) if word == "fn");
            stub.extend([token]);
            if is_fn {
                break;
            }
        }
        stub.extend(tokens.next());
        let empty = |delimiter| TokenTree::Group(Group::new(delimiter, TokenStream::new()));
        stub.extend([Delimiter::Parenthesis, Delimiter::Brace].map(empty));
        ringsmith_syntax::check_nesting(stub.clone()).ok()?;
        let function: syn::ItemFn = syn::parse2(stub).ok()?;
        let is_lint_level = |attribute: &&syn::Attribute| {
            ["allow", "warn", "deny", "forbid"].iter().any(|level| attribute.path().is_ident(level))
        };
        Some(Self {
            summary: summary(&function.attrs),
            lint_levels: function.attrs.iter().filter(is_lint_level).cloned().collect(),
            visibility: function.vis,
            name: function.sig.ident,
        })
    }
}

fn summary(attributes: &[syn::Attribute]) -> String {
    let comments = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    });
    let text = comments.collect::<Vec<_>>().join("\n");
    let lines = text.trim_start().lines().map(str::trim).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}
