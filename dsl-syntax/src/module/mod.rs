//! The items of a `#[collectives]` module, or of a whole file.
//!
//! They are told apart by their first few tokens, and one is parsed only if a collective uses it.
//! So the others may hold any Rust at all, and cost nothing.

mod impls;
mod import;
mod resolve;

use std::cell::OnceCell;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;

pub(crate) use self::import::imports;
pub(crate) use self::resolve::{Found, Space};
use crate::fault::Result;
use crate::tokens;

/// What a collective can see outside its own body. By default, nothing.
pub struct Module {
    /// The outermost, and then the inline modules within it.
    scopes: Vec<Scope>,
    pub(crate) items: Vec<Shared>,
    /// The scope of the collective.
    pub(crate) home: usize,
    /// Whether `crate` is the outermost scope.
    is_file: bool,
    statics: Vec<String>,
    /// Each trait's name and body.
    traits: Vec<(String, TokenStream)>,
    /// The `impl` blocks inside other items, once they have been looked for.
    nested: OnceCell<Vec<Shared>>,
    /// The `impl` blocks of traits for what is no item, such as a `&`, likewise.
    indirect: OnceCell<Vec<Impl>>,
}

#[derive(Default)]
struct Scope {
    name: String,
    parent: Option<usize>,
    /// Whether it has a `#[cfg]`, so that only what is inside it can rely on it.
    is_conditional: bool,
    /// The names that `use` brings in, each with its path.
    imports: Vec<(String, String)>,
    globs: Vec<String>,
}

/// An item that is not yet parsed.
pub(crate) struct Shared {
    /// Empty for an `impl`.
    pub(crate) name: String,
    pub(crate) kind: ItemKind,
    pub(crate) scope: usize,
    tokens: Vec<TokenTree>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemKind {
    Function,
    Const,
    Alias,
    Struct,
    Enum,
    Impl,
}

/// An `impl` block, with its members not yet parsed.
pub(crate) struct Impl {
    pub(crate) header: syn::ItemImpl,
    pub(crate) members: Vec<Shared>,
    pub(crate) scope: usize,
}

impl Default for Module {
    fn default() -> Self {
        Self::new(TokenStream::new())
    }
}

impl Module {
    /// `content` is what is between the module's braces.
    pub fn new(content: TokenStream) -> Self {
        let scopes = vec![Scope::default()];
        let mut module = Self {
            scopes,
            items: Vec::new(),
            home: 0,
            is_file: false,
            statics: Vec::new(),
            traits: Vec::new(),
            nested: OnceCell::new(),
            indirect: OnceCell::new(),
        };
        let mut pending = vec![(0, content)];
        while let Some((scope, content)) = pending.pop() {
            for item in split_items(content) {
                match (keyword(&item), item.last()) {
                    (Some("mod"), Some(TokenTree::Group(body))) => {
                        pending.push((module.scopes.len(), body.stream()));
                        module.scopes.push(Scope {
                            name: name_after("mod", &item).unwrap_or_default(),
                            parent: Some(scope),
                            is_conditional: is_conditional(&item),
                            ..Scope::default()
                        });
                    }
                    (Some("trait"), Some(TokenTree::Group(body))) => {
                        module
                            .traits
                            .extend(name_after("trait", &item).map(|it| (it, body.stream())));
                    }
                    (Some("static"), _) => module.statics.extend(name_after("static", &item)),
                    (Some("use"), _) => module.import(scope, &item),
                    _ => module.items.extend(Shared::new(item, scope)),
                }
            }
        }
        module
    }

    /// `path` leads to the collective: at each level, the position among the inline modules.
    #[cfg(feature = "source")]
    pub(crate) fn of_file(content: TokenStream, path: &[usize]) -> Self {
        let module = Self::new(content);
        let home = path.iter().fold(0, |at, &nth| module.children(at).nth(nth).unwrap_or(at));
        Self { home, is_file: true, ..module }
    }

    fn children(&self, scope: usize) -> impl Iterator<Item = usize> {
        (0..self.scopes.len()).filter(move |&child| self.scopes[child].parent == Some(scope))
    }

    fn import(&mut self, scope: usize, tokens: &[TokenTree]) {
        if let Ok(syn::Item::Use(import)) = parse(tokens) {
            let (found, scope) = (imports(&import.tree), &mut self.scopes[scope]);
            scope.imports.extend(found.names);
            scope.globs.extend(found.globs.into_iter().map(|(path, _)| path));
        }
    }

    /// Whether the last word of `path` is the name of a `static`.
    pub(crate) fn is_static(&self, path: &str) -> bool {
        self.statics.iter().any(|name| path.rsplit("::").next() == Some(name))
    }
}

impl Impl {
    pub(crate) fn new(tokens: &[TokenTree], scope: usize) -> Option<Self> {
        let [header @ .., TokenTree::Group(body)] = without_inner_attributes(tokens) else {
            return None;
        };
        let header = quote!(#(#header)* {});
        tokens::check_nesting(header.clone()).ok()?;
        let members = split_items(body.stream()).into_iter().flat_map(|it| Shared::new(it, scope));
        Some(Self { header: syn::parse2(header).ok()?, members: members.collect(), scope })
    }

    /// The last word of its trait's path.
    pub(crate) fn trait_name(&self) -> Option<&syn::Ident> {
        Some(&self.header.trait_.as_ref()?.0.segments.last()?.ident)
    }
}

impl Shared {
    fn new(tokens: Vec<TokenTree>, scope: usize) -> Option<Self> {
        let keyword = keyword(&tokens)?;
        let kind = match keyword {
            "fn" => ItemKind::Function,
            "const" => ItemKind::Const,
            "type" => ItemKind::Alias,
            "struct" => ItemKind::Struct,
            "enum" => ItemKind::Enum,
            "impl" => {
                return Some(Self { name: String::new(), kind: ItemKind::Impl, scope, tokens });
            }
            _ => return None,
        };
        Some(Self { name: name_after(keyword, &tokens)?, kind, scope, tokens })
    }

    pub(crate) fn parse(&self) -> Result<syn::Item> {
        parse(&self.tokens)
    }
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn name_after(keyword: &str, item: &[TokenTree]) -> Option<String> {
    match item.get(item.iter().position(|token| is_word(token, keyword))? + 1)? {
        TokenTree::Ident(name) => Some(name.unraw().to_string()),
        _ => None,
    }
}

fn is_conditional(item: &[TokenTree]) -> bool {
    without_inner_attributes(item).iter().any(|token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
            group.stream().into_iter().next().is_some_and(|first| is_word(&first, "cfg"))
        }
        _ => false,
    })
}

/// A module's own `#![…]` come before its first item.
fn without_inner_attributes(mut tokens: &[TokenTree]) -> &[TokenTree] {
    while let [TokenTree::Punct(_), TokenTree::Punct(_), TokenTree::Group(_), rest @ ..] = tokens {
        tokens = rest;
    }
    tokens
}

fn parse(tokens: &[TokenTree]) -> Result<syn::Item> {
    let tokens: TokenStream = without_inner_attributes(tokens).iter().cloned().collect();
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

/// The word that says what an item is, if it is one that matters here.
fn keyword(item: &[TokenTree]) -> Option<&'static str> {
    const QUALIFIERS: [&str; 5] = ["pub", "unsafe", "async", "extern", "const"];
    const KNOWN: [&str; 9] =
        ["trait", "fn", "type", "use", "static", "struct", "enum", "impl", "mod"];
    let mut is_const = false;
    for token in item {
        let TokenTree::Ident(word) = token else { continue };
        let word = word.to_string();
        is_const |= word == "const";
        if !QUALIFIERS.contains(&&*word) {
            let known = KNOWN.into_iter().find(|known| *known == word);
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
        let ends_at_braces =
            || !matches!(keyword(&item), Some("const" | "type" | "use" | "static"));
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
