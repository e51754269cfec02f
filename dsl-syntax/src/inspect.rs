//! Sees through the wrappers of `syn`'s trees.

use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Type};

/// `expr` without its parentheses.
pub(crate) fn peel(mut expr: &Expr) -> &Expr {
    loop {
        expr = match expr {
            Expr::Paren(inner) => &inner.expr,
            Expr::Group(inner) => &inner.expr,
            _ => return expr,
        }
    }
}

/// The name that `expr` consists of.
pub(crate) fn bare_name(expr: &Expr) -> Option<&syn::Ident> {
    match peel(expr) {
        Expr::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}

/// The words of `path`, without generic arguments.
pub(crate) fn names(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.unraw().to_string()).collect()
}

/// Where a signature says `async`, `unsafe` or `extern`.
pub(crate) fn qualifier(signature: &syn::Signature) -> Option<proc_macro2::Span> {
    match (&signature.asyncness, &signature.safety, &signature.abi) {
        (Some(token), ..) => Some(token.span),
        (_, syn::Safety::Unsafe(token), _) => Some(token.span),
        (.., abi) => abi.as_ref().map(Spanned::span),
    }
}

pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}
