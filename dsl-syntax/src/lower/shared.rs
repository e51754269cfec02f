//! Looks up names that are not variables: in the body's items, and then in the module's.

use std::collections::HashMap;

use proc_macro2::Span;
use syn::spanned::Spanned;

use super::Lowerer;
use super::scope::Meaning;
use super::types::Head;
use crate::fault::{Cause, Fault, Result};
use crate::inspect::names;
use crate::module::{Found, ItemKind, Shared, Space};
use crate::tree::TypeId;

/// Of type aliases that are defined by each other.
const MAX_ALIAS_DEPTH: usize = 5;

/// The module's items that have been named so far.
#[derive(Default)]
pub(super) struct Used {
    /// By position in the module.
    meanings: HashMap<usize, Meaning>,
    /// Functions and constants whose bodies are yet to be lowered.
    bodies: Vec<Pending>,
    /// Structs and enums whose fields have no types yet. They may hold each other.
    fields: Vec<Pending>,
    depth: usize,
}

struct Pending {
    item: syn::Item,
    meaning: Meaning,
    scope: usize,
    /// What `Self` is.
    owner: Option<TypeId>,
}

impl Lowerer<'_> {
    /// The item that `path` refers to. `None` for a variable, or for what cannot be seen.
    pub(super) fn resolve(&mut self, path: &syn::Path, space: Space) -> Result<Option<Meaning>> {
        let (words, span) = (self.expanded(path, space), path.span());
        self.resolve_words(&words, space, span)
    }

    pub(super) fn resolve_words(
        &mut self,
        words: &[String],
        space: Space,
        span: Span,
    ) -> Result<Option<Meaning>> {
        let Some((first, rest)) = words.split_first() else { return Ok(None) };
        let first_space = if rest.is_empty() && first != "Self" { space } else { Space::Type };
        let (meaning, rest) = match self.binding(first, first_space).map(|it| it.meaning.clone()) {
            Some(Meaning::Local(_)) => return Ok(None),
            Some(Meaning::Import(_)) | None => match self.module.find(self.scope, words, space) {
                Found::Item(index, rest) => (self.shared(index, span)?, rest),
                Found::Outside(full) => return Ok(self.standard_variant(&full.join("::"), space)),
                Found::Scope(_) | Found::Missing => return Ok(None),
            },
            Some(meaning) => (meaning, rest.to_vec()),
        };
        match (meaning, &rest[..]) {
            (Meaning::Type(ty), []) if space != Space::Type => {
                Ok(self.struct_of(ty).map(Meaning::Variant))
            }
            (meaning, []) => Ok(Some(meaning)),
            (Meaning::Type(ty), [name]) => self.associated(ty, name),
            _ => Ok(None),
        }
    }

    /// The words of `path`, with an import of the body's written out.
    fn expanded(&self, path: &syn::Path, space: Space) -> Vec<String> {
        let mut words = names(path);
        let space = if words.len() == 1 { space } else { Space::Type };
        if let (None, Some(first)) = (path.leading_colon, words.first())
            && let Some(Meaning::Import(full)) = self.binding(first, space).map(|it| &it.meaning)
        {
            words.splice(..1, full.split("::").map(str::to_owned));
        }
        words
    }

    /// `path` as text, without generic arguments, and in full if it starts with an import.
    pub(super) fn full_path(&self, path: &syn::Path) -> String {
        let words = self.expanded(path, Space::Type);
        match self.module.find(self.scope, &words, Space::Type) {
            Found::Outside(full) if path.leading_colon.is_none() => full.join("::"),
            _ => words.join("::"),
        }
    }

    fn shared(&mut self, index: usize, span: Span) -> Result<Meaning> {
        if let Some(meaning) = self.used.meanings.get(&index) {
            return Ok(meaning.clone());
        }
        if self.used.depth > MAX_ALIAS_DEPTH {
            let what = "so long a chain of type aliases";
            return Err(Fault::unsupported(span, what, "write the type out").or_invalid_rust());
        }
        let shared = &self.module.items[index];
        let meaning = match shared.kind {
            ItemKind::Struct | ItemKind::Enum => {
                let item = shared.parse()?;
                let (impls, nested) = (self.module.impls(index), self.module.nested_impls(index));
                let ty = self.declare_type(&item, impls, nested)?;
                let (meaning, scope) = (Meaning::Type(ty), shared.scope);
                let pending = Pending { item, meaning: meaning.clone(), scope, owner: Some(ty) };
                self.used.fields.push(pending);
                meaning
            }
            _ => self.declare_shared(shared, None)?,
        };
        self.used.meanings.insert(index, meaning.clone());
        self.settle_fields()?;
        Ok(meaning)
    }

    /// Declares an item of the module, or a member of `owner`. Its body is lowered later.
    pub(super) fn declare_shared(
        &mut self,
        shared: &Shared,
        owner: Option<TypeId>,
    ) -> Result<Meaning> {
        let (item, scope) = (shared.parse()?, shared.scope);
        let meaning = self.outside(scope, owner, |this| Ok(this.declare(&item)?.1))?;
        self.used.bodies.push(Pending { item, meaning: meaning.clone(), scope, owner });
        Ok(meaning)
    }

    pub(super) fn settle_fields(&mut self) -> Result<()> {
        while self.used.depth == 0
            && let Some(Pending { item, scope, owner, .. }) = self.used.fields.pop()
        {
            if let Some(Head::Named(id)) = owner.map(|ty| self.types.head(ty)) {
                self.outside(scope, owner, |this| this.field_types(id, &item))?;
            }
        }
        Ok(())
    }

    /// An item sees nothing of the body that happens to name it first.
    fn outside<T>(
        &mut self,
        scope: usize,
        owner: Option<TypeId>,
        lower: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = (std::mem::take(&mut self.names), std::mem::replace(&mut self.scope, scope));
        if let Some(owner) = owner {
            self.define("Self".into(), Meaning::Type(owner));
        }
        self.used.depth += 1;
        let result = lower(self);
        self.used.depth -= 1;
        (self.names, self.scope) = outer;
        result
    }

    /// Lowers the module's items that have been named, and those that they name.
    pub(super) fn used_items(&mut self) -> Result<()> {
        while let Some(Pending { item, meaning, scope, owner }) = self.used.bodies.pop() {
            self.scope = scope;
            self.member_body(&item, &meaning, owner).map_err(|fault| {
                // A copy of it beside the collective would not mean the same to rustc.
                match owner.is_some() || scope != self.module.home {
                    true => fault.because(Cause::Function),
                    false => Fault { helper: Some(Box::new(item)), ..fault },
                }
            })?;
        }
        Ok(())
    }
}
