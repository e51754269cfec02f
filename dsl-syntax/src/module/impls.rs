//! Finds the `impl` blocks that bear on a type.

use proc_macro2::{Delimiter, TokenTree};
use quote::ToTokens;
use syn::Type;

use super::{Found, Impl, ItemKind, Module, Shared, Space, is_word, split_items};
use crate::inspect::{names, ungrouped};

/// Of aliases that name each other, which may be in a circle.
const MAX_ALIASES: usize = 64;

impl Module {
    /// The `impl` blocks of the struct or enum that is item `owner`.
    pub(crate) fn impls(&self, owner: usize) -> Vec<Impl> {
        self.impls_among(&self.items, owner)
    }

    /// Those inside other items. They hold everywhere, even if nothing uses the item.
    pub(crate) fn nested_impls(&self, owner: usize) -> Vec<Impl> {
        let find = || self.items.iter().flat_map(impls_inside).collect();
        self.impls_among(self.nested.get_or_init(find), owner)
    }

    fn impls_among(&self, items: &[Shared], owner: usize) -> Vec<Impl> {
        let is_visible = |item: &&Shared| {
            item.scope == self.items[owner].scope || !self.scopes[item.scope].is_conditional
        };
        let impls = items.iter().filter(|item| item.kind == ItemKind::Impl).filter(is_visible);
        let impls = impls.filter_map(|item| Impl::new(&item.tokens, item.scope));
        impls.filter(|block| self.owner_of(block) == Some(owner)).collect()
    }

    /// The item that `block` is for, through any aliases.
    fn owner_of(&self, block: &Impl) -> Option<usize> {
        let mut index = self.type_item(block.scope, &block.header.self_ty)?;
        for _ in 0..MAX_ALIASES {
            let item = &self.items[index];
            if item.kind != ItemKind::Alias {
                return Some(index);
            }
            let syn::Item::Type(alias) = item.parse().ok()? else { return None };
            index = self.type_item(item.scope, &alias.ty)?;
        }
        None
    }

    fn type_item(&self, scope: usize, ty: &Type) -> Option<usize> {
        match ungrouped(ty) {
            Type::Paren(inner) => self.type_item(scope, &inner.elem),
            Type::Path(ty) => match self.find(scope, &names(&ty.path), Space::Type) {
                Found::Item(index, rest) if rest.is_empty() => Some(index),
                _ => None,
            },
            _ => None,
        }
    }

    /// The `impl` blocks of traits for any type, or for a `&` or `Box` of the one called `name`.
    pub(crate) fn open_impls(&self, name: &str) -> impl Iterator<Item = &Impl> {
        let find = || {
            let impls = self.items.iter().filter(|item| item.kind == ItemKind::Impl);
            let impls = impls.filter_map(|item| Impl::new(&item.tokens, item.scope));
            impls.filter(|it| it.trait_name().is_some() && self.owner_of(it).is_none()).collect()
        };
        self.indirect.get_or_init(find).iter().filter(move |Impl { header, .. }| {
            let is_parameter =
                |word: &str| header.generics.type_params().any(|it| it.ident == word);
            let text = header.self_ty.to_token_stream().to_string();
            let mut words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.any(|word| word == name || is_parameter(word))
        })
    }

    /// Whether a trait called `name` has this method, which it may provide itself.
    pub(crate) fn trait_declares(&self, name: &str, method: &str) -> bool {
        let bodies = self.traits.iter().filter(|it| it.0 == name);
        let members = bodies.flat_map(|it| split_items(it.1.clone()));
        members.filter_map(|member| Shared::new(member, 0)).any(|member| member.name == method)
    }

    /// `path` as it is written in `scope`, in full if it starts with an import.
    pub(crate) fn spelled_out(&self, scope: usize, path: &syn::Path) -> String {
        match self.find(scope, &names(path), Space::Type) {
            Found::Outside(full) => full.join("::"),
            _ => names(path).join("::"),
        }
    }
}

/// The `impl` blocks at any depth in `item`, but for those of the types that it declares itself.
fn impls_inside(item: &Shared) -> Vec<Shared> {
    let inner = |token: &TokenTree| match token {
        TokenTree::Group(group) => Some(group.clone()),
        _ => None,
    };
    let (mut found, mut pending) = (Vec::new(), Vec::new());
    pending.extend(item.tokens.iter().filter_map(inner).map(|group| (group, Vec::new())));
    while let Some((group, mut own_types)) = pending.pop() {
        if group.delimiter() == Delimiter::Brace {
            let items = split_items(group.stream()).into_iter();
            let items = Vec::from_iter(items.filter_map(|tokens| Shared::new(tokens, item.scope)));
            let types =
                items.iter().filter(|it| matches!(it.kind, ItemKind::Struct | ItemKind::Enum));
            own_types.extend(types.map(|it| it.name.clone()));
            let is_own = |token: &TokenTree| own_types.iter().any(|name| is_word(token, name));
            let impls = items.into_iter().filter(|it| it.kind == ItemKind::Impl);
            found.extend(impls.filter(|it| !it.tokens.iter().any(is_own)));
        }
        let groups = group.stream().into_iter().filter_map(|token| inner(&token));
        pending.extend(groups.map(|group| (group, own_types.clone())));
    }
    found
}
