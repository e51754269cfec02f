//! Traits are not evaluated, so this refuses what one of them could change unseen.

use syn::Ident;
use syn::ext::IdentExt;

use super::types::Head;
use super::{Lowerer, signatures, unsupported};
use crate::fault::Result;
use crate::module::Impl;

/// The methods that any value, or a `&` or `Box` of it, has from the prelude.
const UNIVERSAL: &[&str] =
    &["into", "try_into", "clone", "clone_from", "to_owned", "clone_into", "as_ref", "as_mut"];

/// The methods that traits of `std` bring. `Iterator` also has all that can be evaluated.
const STANDARD: &[(&str, &[&str])] = &[
    ("PartialEq", &["eq", "ne"]),
    ("PartialOrd", &["partial_cmp", "lt", "le", "gt", "ge"]),
    ("Ord", &["cmp", "min", "max", "clamp"]),
    ("Hash", &["hash"]),
    ("Debug", &["fmt"]),
    ("Display", &["to_string"]),
    ("Iterator", &["cmp", "partial_cmp", "ne", "lt", "le", "gt", "ge", "fuse", "size_hint"]),
    ("Iterator", &["try_fold", "try_for_each", "is_sorted_by", "is_sorted_by_key"]),
    ("DoubleEndedIterator", &["nth_back", "rfind", "rfold", "try_rfold"]),
];

impl Lowerer<'_> {
    /// Refuses the traits that run without being named, or inside the methods of `std`.
    pub(super) fn refuse_implicit(&self, block: &Impl) -> Result<()> {
        for name in self.trait_names(block) {
            let instead = match &*name {
                "Drop" => "remove it",
                "Clone" => "derive it",
                "Ord" => "derive it, and for another order use `Reverse` or a tuple as the key",
                _ => continue,
            };
            let what = format!("a type with its own `impl {name}`");
            return unsupported(&block.trait_name(), &what, instead);
        }
        Ok(())
    }

    /// What the trait of `block` may be called where it is declared, since a `use` can rename it.
    fn trait_names(&self, block: &Impl) -> Vec<String> {
        let Some((path, ..)) = &block.header.trait_ else { return Vec::new() };
        let paths = [self.full_path(path), self.module.spelled_out(block.scope, path)];
        paths.iter().filter_map(|path| path.rsplit("::").next()).map(str::to_owned).collect()
    }

    /// Between a type's own method and a trait's, rustc chooses by the `&`s and `Box`es that we erase.
    pub(super) fn require_one_method(&self, id: usize, name: &Ident) -> Result<()> {
        let (definition, method) = (&self.definitions[id], name.unraw().to_string());
        let blocks = || definition.impls.iter().chain(&definition.nested);
        let defines = |block: &Impl| block.members.iter().any(|member| member.name == method);
        if !blocks().any(|block| block.trait_name().is_none() && defines(block)) {
            return Ok(());
        }
        let standard = || STANDARD.iter().filter(|it| it.1.contains(&&*method)).map(|it| it.0);
        let brings = |block: &Impl| {
            self.trait_names(block).iter().any(|name| {
                defines(block)
                    || standard().any(|standard| standard == name)
                    || (name == "Iterator" && signatures::find(Head::Iter, &method).is_some())
                    || self.module.trait_declares(name, &method)
            })
        };
        if UNIVERSAL.contains(&&*method)
            || standard().any(|name| definition.derives(name))
            || blocks().chain(self.module.open_impls(&self.types.names[id])).any(brings)
        {
            return unsupported(name, "a method that a trait of the type also has", "rename it");
        }
        Ok(())
    }
}
