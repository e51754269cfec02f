//! The items of a `#[collectives]` module.
//!
//! They are told apart by their first few tokens, and one is parsed only if a collective uses it.
//! So the others may hold any Rust at all, and cost nothing.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;

use crate::fault::{Fault, Result};
use crate::tokens;

/// What a collective can see outside its own body. By default, nothing.
#[derive(Default)]
pub struct Module {
    pub(crate) items: Vec<Shared>,
    /// The names that `use` brings in, each with its full path.
    pub(crate) imports: Vec<(String, String)>,
}

/// A `fn`, `const` or `type`.
pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) kind: ItemKind,
    tokens: Vec<TokenTree>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemKind {
    Function,
    Const,
    Type,
}

impl Module {
    /// `content` is what is between the module's braces.
    pub fn new(content: TokenStream) -> Self {
        let mut module = Self::default();
        for item in split_items(content) {
            module.add(keyword(&item).unwrap_or_default(), item);
        }
        module
    }

    fn add(&mut self, keyword: &str, tokens: Vec<TokenTree>) {
        let kind = match keyword {
            "fn" => ItemKind::Function,
            "const" => ItemKind::Const,
            "type" => ItemKind::Type,
            "use" => {
                if let Ok(syn::Item::Use(import)) = parse(&tokens) {
                    self.imports.extend(imports(&import.tree).names);
                }
                return;
            }
            _ => return,
        };
        let is_keyword =
            |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word == keyword);
        let after = tokens.iter().position(is_keyword).and_then(|at| tokens.get(at + 1));
        if let Some(TokenTree::Ident(name)) = after {
            self.items.push(Shared { name: name.unraw().to_string(), kind, tokens });
        }
    }
}

impl Shared {
    pub(crate) fn parse(&self) -> Result<syn::Item> {
        parse(&self.tokens)
    }
}

fn parse(tokens: &[TokenTree]) -> Result<syn::Item> {
    // The module's own `#![…]` come before its first item.
    let mut tokens = tokens;
    while let [TokenTree::Punct(_), TokenTree::Punct(_), TokenTree::Group(_), rest @ ..] = tokens {
        tokens = rest;
    }
    let tokens: TokenStream = tokens.iter().cloned().collect();
    tokens::check_nesting(tokens.clone())?;
    let mut item: syn::Item = syn::parse2(tokens)?;
    if let syn::Item::Fn(function) = &mut item {
        function.attrs.retain(|attribute| !is_named(attribute, "collective"));
    }
    tokens::check_attributes(item.to_token_stream())?;
    Ok(item)
}

pub(crate) fn is_named(attribute: &syn::Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == name)
}

/// The word that says what an item is, if it is one that may hold braces before its end.
fn keyword(item: &[TokenTree]) -> Option<&'static str> {
    const QUALIFIERS: [&str; 5] = ["pub", "unsafe", "async", "extern", "const"];
    let mut is_const = false;
    for token in item {
        let TokenTree::Ident(word) = token else { continue };
        let word = word.to_string();
        is_const |= word == "const";
        if !QUALIFIERS.contains(&&*word) {
            let known = ["fn", "type", "use", "static"].into_iter().find(|known| *known == word);
            return known.or(is_const.then_some("const"));
        }
    }
    None
}

/// The tokens of each item in a module's `content`.
pub fn split_items(content: TokenStream) -> Vec<Vec<TokenTree>> {
    let (mut items, mut item) = (Vec::new(), Vec::new());
    let mut pending = vec![content.into_iter()];
    while let Some(innermost) = pending.last_mut() {
        let Some(token) = innermost.next() else {
            pending.pop();
            continue;
        };
        let ends_at_braces = || matches!(keyword(&item), None | Some("fn"));
        let ends = match &token {
            // `macro_rules!` puts one round an item or a body. In a constant it is a bracket.
            TokenTree::Group(group) if group.delimiter() == Delimiter::None && ends_at_braces() => {
                pending.push(group.stream().into_iter());
                continue;
            }
            TokenTree::Group(group) => group.delimiter() == Delimiter::Brace && ends_at_braces(),
            TokenTree::Punct(punct) => punct.as_char() == ';',
            TokenTree::Ident(_) | TokenTree::Literal(_) => false,
        };
        item.push(token);
        if ends {
            items.push(std::mem::take(&mut item));
        }
    }
    items.push(item);
    items
}

/// What one `use` brings in.
#[derive(Default)]
pub(crate) struct Imports {
    /// Each with its full path.
    pub(crate) names: Vec<(String, String)>,
    pub(crate) glob: Option<Fault>,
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
                let instead = "name what it needs";
                found.glob = Some(Fault::unsupported(
                    glob.star_token.span,
                    "`use …::*` in its body",
                    instead,
                ));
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
