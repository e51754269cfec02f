//! Keeps the meaning of `$expression` fragments in tokens that we take apart and put together.
//!
//! rustc ignores the invisible brackets that such a token comes back with, so `$a * 2` would turn
//! from `(1 + 1) * 2` into `1 + 1 * 2`.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::Expr;

/// `token`, in visible brackets if it is a fragment that needs them.
pub(crate) fn bracket(token: TokenTree) -> TokenTree {
    match token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::None && has_operator(group.stream()) =>
        {
            let mut visible = Group::new(Delimiter::Parenthesis, group.stream());
            visible.set_span(Span::mixed_site());
            visible.into()
        }
        other => other,
    }
}

/// Like `bracket`, at every depth.
pub(crate) fn bracket_all(tokens: TokenStream) -> TokenStream {
    let deep = |token| match bracket(token) {
        TokenTree::Group(group) => refilled(&group, bracket_all(group.stream())).into(),
        other => other,
    };
    tokens.into_iter().map(deep).collect()
}

pub(crate) fn refilled(group: &Group, content: TokenStream) -> Group {
    let mut refilled = Group::new(group.delimiter(), content);
    refilled.set_span(group.span());
    refilled
}

fn has_operator(fragment: TokenStream) -> bool {
    ringsmith_syntax::check_nesting(fragment.clone()).is_ok()
        && matches!(
            syn::parse2(fragment),
            Ok(Expr::Binary(_)
                | Expr::Unary(_)
                | Expr::Cast(_)
                | Expr::Range(_)
                | Expr::Reference(_))
        )
}
