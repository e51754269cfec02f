//! What a `use` brings in.

use proc_macro2::Span;
use syn::ext::IdentExt;

#[derive(Default)]
pub(crate) struct Imports {
    /// Each with its full path.
    pub(crate) names: Vec<(String, String)>,
    /// The paths before each `::*`.
    pub(crate) globs: Vec<(String, Span)>,
}

pub(crate) fn imports(tree: &syn::UseTree) -> Imports {
    let mut found = Imports::default();
    let mut pending = vec![(tree, Vec::new())];
    while let Some((tree, mut path)) = pending.pop() {
        let (ident, rename) = match tree {
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(&rename.rename)),
            syn::UseTree::Path(inner) => {
                path.push(inner.ident.unraw().to_string());
                pending.push((&inner.tree, path));
                continue;
            }
            syn::UseTree::Group(group) => {
                pending.extend(group.items.iter().map(|tree| (tree, path.clone())));
                continue;
            }
            syn::UseTree::Glob(glob) => {
                found.globs.push((path.join("::"), glob.star_token.span));
                continue;
            }
        };
        if ident != "self" {
            path.push(ident.unraw().to_string());
        }
        let name = rename.map(|name| name.unraw().to_string()).or(path.last().cloned());
        found.names.push((name.unwrap_or_default(), path.join("::")));
    }
    found
}
