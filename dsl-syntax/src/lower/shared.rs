//! Looks up names that are not variables: in the body's items, and then in the module's.

use std::collections::HashMap;

use syn::Ident;
use syn::ext::IdentExt;

use super::Lowerer;
use super::scope::Meaning;
use crate::fault::{Fault, Result};
use crate::module::ItemKind;
use crate::tree::TypeId;

/// Of type aliases that are defined by each other.
const MAX_ALIAS_DEPTH: usize = 4;

/// The module's items that have been named so far.
#[derive(Default)]
pub(super) struct Used {
    /// By position in the module.
    meanings: HashMap<usize, Meaning>,
    /// Those whose bodies are yet to be lowered.
    pending: Vec<(syn::Item, Meaning)>,
    depth: usize,
}

impl Lowerer<'_> {
    /// The constant or function that `name` refers to.
    pub(super) fn item_named(&mut self, name: &Ident) -> Result<Option<Meaning>> {
        self.value_named(name, &[ItemKind::Function, ItemKind::Const])
    }

    /// A variable may take a function's name, so a pattern does not use that function.
    pub(super) fn is_constant(&mut self, name: &Ident) -> Result<bool> {
        Ok(matches!(self.value_named(name, &[ItemKind::Const])?, Some(Meaning::Const(..))))
    }

    fn value_named(&mut self, name: &Ident, kinds: &[ItemKind]) -> Result<Option<Meaning>> {
        match self.value_binding(name).map(|binding| &binding.meaning) {
            Some(Meaning::Local(_) | Meaning::Import(_)) => Ok(None),
            Some(meaning) => Ok(Some(meaning.clone())),
            None => self.shared(name, kinds),
        }
    }

    /// The type that `name` is an alias of.
    pub(super) fn alias_named(&mut self, name: &Ident) -> Result<Option<TypeId>> {
        let meaning = match self.type_binding(&name.unraw().to_string()) {
            Some(meaning) => Some(meaning.clone()),
            None => self.shared(name, &[ItemKind::Type])?,
        };
        Ok(if let Some(Meaning::Type(ty)) = meaning { Some(ty) } else { None })
    }

    /// `path` as text, without generic arguments, and in full if it starts with an import.
    pub(super) fn full_path(&self, path: &syn::Path) -> String {
        let mut names =
            Vec::from_iter(path.segments.iter().map(|segment| segment.ident.unraw().to_string()));
        if let (None, Some(first)) = (path.leading_colon, names.first_mut()) {
            let import = match self.type_binding(first) {
                Some(Meaning::Import(full)) => Some(full),
                Some(_) => None,
                None => {
                    self.module.imports.iter().find(|(name, _)| name == first).map(|(_, full)| full)
                }
            };
            *first = import.unwrap_or(first).clone();
        }
        names.join("::")
    }

    fn shared(&mut self, name: &Ident, kinds: &[ItemKind]) -> Result<Option<Meaning>> {
        let (text, items) = (name.unraw().to_string(), &self.module.items);
        let found = items.iter().position(|item| item.name == text && kinds.contains(&item.kind));
        let Some(index) = found else { return Ok(None) };
        if let Some(meaning) = self.used.meanings.get(&index) {
            return Ok(Some(meaning.clone()));
        }
        if self.used.depth > MAX_ALIAS_DEPTH {
            let what = "so long a chain of type aliases";
            return Err(
                Fault::unsupported(name.span(), what, "write the type out").or_invalid_rust()
            );
        }
        let item = items[index].parse()?;
        // Its signature sees nothing of the body that happens to name it first.
        let names = std::mem::take(&mut self.names);
        self.used.depth += 1;
        let declared = self.declare(&item);
        self.used.depth -= 1;
        self.names = names;
        let meaning = declared?.1;
        self.used.meanings.insert(index, meaning.clone());
        self.used.pending.push((item, meaning.clone()));
        Ok(Some(meaning))
    }

    /// Lowers the module's items that have been named, and those that they name.
    pub(super) fn used_items(&mut self) -> Result<()> {
        while let Some((item, meaning)) = self.used.pending.pop() {
            self.item_body(&item, &meaning)
                .map_err(|fault| Fault { helper: Some(Box::new(item)), ..fault })?;
        }
        Ok(())
    }
}
