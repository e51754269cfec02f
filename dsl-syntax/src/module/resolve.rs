//! Follows a path through inline modules and imports.

use std::collections::HashSet;

use proc_macro2::TokenTree;

use super::{ItemKind, Module, Shared, is_word};

/// Of imports that name each other.
const MAX_DEPTH: usize = 64;

/// What a name must be of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    /// Types and modules.
    Type,
    Value,
    /// Values but functions, whose names a variable may take.
    Pattern,
}

pub(crate) enum Found {
    /// An item, and the part of the path that follows it.
    Item(usize, Vec<String>),
    Scope(usize),
    /// Nothing that can be seen, by the fullest path that is known.
    Outside(Vec<String>),
    /// A module that can be seen lacks it.
    Missing,
}

struct Search<'m> {
    module: &'m Module,
    /// Imports may form circles.
    tried: HashSet<(usize, String, Space)>,
    /// The globs whose own paths are being followed, by scope and position.
    open_globs: Vec<(usize, usize)>,
    depth: usize,
}

impl Module {
    pub(crate) fn find(&self, scope: usize, path: &[String], space: Space) -> Found {
        Search::new(self, Vec::new(), 0).path(scope, path, space)
    }

    fn encloses(&self, outer: usize, inner: usize) -> bool {
        std::iter::successors(Some(inner), |&at| self.scopes[at].parent).any(|at| at == outer)
    }
}

impl Shared {
    fn is_in(&self, space: Space) -> bool {
        match (self.kind, space) {
            (ItemKind::Alias | ItemKind::Struct | ItemKind::Enum, Space::Type) => true,
            (_, Space::Type) | (ItemKind::Alias | ItemKind::Enum | ItemKind::Impl, _) => false,
            (ItemKind::Struct, _) => matches!(self.tokens.last(), Some(TokenTree::Punct(_))),
            (ItemKind::Function, _) => space == Space::Value,
            (ItemKind::Const, _) => true,
        }
    }

    fn has_variant(&self, name: &str) -> bool {
        let Some(TokenTree::Group(body)) = self.tokens.last() else { return false };
        self.kind == ItemKind::Enum && body.stream().into_iter().any(|token| is_word(&token, name))
    }
}

fn split(path: &str) -> Vec<String> {
    path.split("::").map(str::to_owned).collect()
}

impl<'m> Search<'m> {
    fn new(module: &'m Module, open_globs: Vec<(usize, usize)>, depth: usize) -> Self {
        Self { module, tried: HashSet::new(), open_globs, depth }
    }

    fn path(&mut self, from: usize, path: &[String], space: Space) -> Found {
        let mut scope = from;
        for (at, name) in path.iter().enumerate() {
            let rest = &path[at + 1..];
            let found = match &**name {
                "self" => Some(Found::Scope(scope)),
                "super" => self.module.scopes[scope].parent.map(Found::Scope),
                "crate" => self.module.is_file.then_some(Found::Scope(0)),
                _ => {
                    self.name(scope, name, if rest.is_empty() { space } else { Space::Type }, from)
                }
            };
            match found {
                Some(Found::Scope(inner)) => scope = inner,
                Some(Found::Item(item, own)) => return Found::Item(item, [&own, rest].concat()),
                Some(Found::Outside(own)) => return Found::Outside([&own, rest].concat()),
                None if at == 0 || name == "super" => return Found::Outside(path.to_vec()),
                None | Some(Found::Missing) => return Found::Missing,
            }
        }
        Found::Scope(scope)
    }

    /// What `name` is in `scope`, as far as code in `viewer` may see it.
    fn name(&mut self, scope: usize, name: &str, space: Space, viewer: usize) -> Option<Found> {
        let module = self.module;
        let is_visible = |item: &Shared| {
            module.encloses(scope, viewer) || item.tokens.iter().any(|it| is_word(it, "pub"))
        };
        let is_it = |item: &Shared| item.scope == scope && item.name == name && item.is_in(space);
        if let Some(index) = module.items.iter().position(is_it) {
            return is_visible(&module.items[index]).then_some(Found::Item(index, Vec::new()));
        }
        let is_child = |&child: &usize| {
            let inner = &module.scopes[child];
            inner.name == name && (!inner.is_conditional || module.encloses(child, module.home))
        };
        if let Some(child) = module.children(scope).find(is_child).filter(|_| space == Space::Type)
        {
            return Some(Found::Scope(child));
        }
        if self.depth == MAX_DEPTH || !self.tried.insert((scope, name.to_owned(), space)) {
            return None;
        }
        self.depth += 1;
        let found = self.imported(scope, name, space);
        self.depth -= 1;
        found
    }

    fn exists(&mut self, scope: usize, path: &[String]) -> bool {
        let mut spaces = [Space::Type, Space::Value].into_iter();
        spaces.any(|space| !matches!(self.path(scope, path, space), Found::Missing))
    }

    fn imported(&mut self, scope: usize, name: &str, space: Space) -> Option<Found> {
        let module = self.module;
        for (_, path) in module.scopes[scope].imports.iter().filter(|import| import.0 == name) {
            let path = split(path);
            match self.path(scope, &path, space) {
                // It may be in a module of another file, and then it hides any glob's.
                Found::Missing if !self.exists(scope, &path) => return Some(Found::Outside(path)),
                Found::Missing => {}
                found => return Some(found),
            }
        }
        module.scopes[scope].globs.iter().enumerate().find_map(|(nth, glob)| {
            // A glob's own path is followed afresh for each name, but through at most one other.
            if self.open_globs.len() == 2 || self.open_globs.contains(&(scope, nth)) {
                return None;
            }
            let globs = [&self.open_globs[..], &[(scope, nth)]].concat();
            match Search::new(module, globs, self.depth).path(scope, &split(glob), Space::Type) {
                Found::Scope(source) => self.name(source, name, space, scope),
                Found::Item(item, _) => (module.items[item].has_variant(name))
                    .then(|| Found::Item(item, vec![name.to_owned()])),
                Found::Outside(path) => {
                    let is_ordering = path.ends_with(&split("cmp::Ordering"))
                        && ["Less", "Equal", "Greater"].contains(&name);
                    is_ordering.then(|| Found::Outside([path, split(name)].concat()))
                }
                Found::Missing => None,
            }
        })
    }
}
