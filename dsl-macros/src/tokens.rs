//! Takes the user's tokens apart and puts them together without changing what they mean.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::Expr;
use syn::ext::IdentExt;

/// `token`, in visible brackets if it is a fragment that needs them.
///
/// rustc ignores the invisible brackets of a `$fragment` that we have handled, so `$a * 2` would
/// turn from `(1 + 1) * 2` into `1 + 1 * 2`.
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

pub(crate) fn find_word(tokens: TokenStream, word: &str) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if ident.unraw() == word => Some(ident),
        TokenTree::Group(group) => find_word(group.stream(), word),
        _ => None,
    })
}
