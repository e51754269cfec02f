//! Refuses cycles between the modules of a crate.
//!
//! A module and those inside it count as one, so only siblings are compared, at every depth. An
//! item belongs to the module that defines it, however it is re-exported. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proc_macro2::{TokenStream, TokenTree};
use syn::{Attribute, Item, ItemMod, UseTree};

use crate::shell;

/// The segments of a path, from the crate's root.
type Segments = Vec<String>;
/// For each module, the siblings that it uses, each with an item that shows it.
type Graph = BTreeMap<Segments, BTreeMap<Segments, String>>;

pub(crate) fn check() -> Result<()> {
    let mut cycles = Vec::new();
    for root in shell::packages()?.iter().flat_map(shell::Package::crate_roots) {
        cycles.extend(find(root)?.iter().map(|edge| format!("{}: {edge}", root.display())));
    }
    ensure!(cycles.is_empty(), "these modules depend on each other:\n{}", cycles.join("\n"));
    Ok(())
}

/// Every use that is part of a cycle, in the crate that starts at `root`.
fn find(root: &Path) -> Result<Vec<String>> {
    let mut modules = Modules::default();
    modules.read(Vec::new(), root, root.with_file_name(""))?;
    let graph = modules.graph();
    let edges = graph.iter().flat_map(|(from, uses)| uses.iter().map(move |edge| (from, edge)));
    Ok(edges
        .filter(|(from, (to, _))| reaches(&graph, to, from))
        .map(|(from, (to, item))| format!("{} uses {item} of {}", from.join("::"), to.join("::")))
        .collect())
}

fn reaches(graph: &Graph, from: &Segments, to: &Segments) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
    while let Some(module) = open.pop() {
        let uses = graph.get(module).into_iter().flat_map(BTreeMap::keys);
        open.extend(uses.filter(|&next| seen.insert(next)));
    }
    seen.contains(to)
}

/// The paths that each module names, as it writes them.
#[derive(Default)]
struct Modules(BTreeMap<Segments, Vec<Segments>>);

impl Modules {
    /// `folder` has the files of the modules inside this one.
    fn read(&mut self, module: Segments, file: &Path, folder: PathBuf) -> Result<()> {
        let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
        self.add(module, syn::parse_file(&text)?.items, folder)
    }

    fn add(&mut self, module: Segments, items: Vec<Item>, folder: PathBuf) -> Result<()> {
        let mut paths = Vec::new();
        for item in items {
            match item {
                Item::Mod(ItemMod { attrs, .. }) if attrs.iter().any(is_for_tests) => {}
                Item::Mod(ItemMod { ident, content, .. }) => {
                    let inner = [&module[..], &[ident.to_string()]].concat();
                    let folder = folder.join(ident.to_string());
                    let files = [folder.with_extension("rs"), folder.join("mod.rs")];
                    match content {
                        Some((_, items)) => self.add(inner, items, folder)?,
                        None => {
                            self.read(inner, &files[usize::from(!files[0].exists())], folder)?
                        }
                    }
                }
                Item::Use(item) => flatten(&item.tree, Vec::new(), &mut paths),
                other => spelt_out(quote::quote!(#other), &mut paths),
            }
        }
        self.0.insert(module, paths);
        Ok(())
    }

    fn graph(&self) -> Graph {
        let mut graph = Graph::new();
        for (module, paths) in &self.0 {
            for path in paths.iter().filter_map(|path| self.absolute(module, path)) {
                let home = self.home(&path);
                if let Some(depth) = module.iter().zip(&home).position(|(a, b)| a != b) {
                    let uses = graph.entry(module[..=depth].to_vec()).or_default();
                    uses.insert(home[..=depth].to_vec(), format!("`{}`", path[path.len() - 1]));
                }
            }
        }
        graph
    }

    /// `None` if the path leads to another crate.
    fn absolute(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let climbs = path.iter().take_while(|segment| *segment == "super").count();
        match first.as_str() {
            "crate" => Some(rest.to_vec()),
            "self" => Some([module, rest].concat()),
            "super" => {
                Some([&module[..module.len().checked_sub(climbs)?], &path[climbs..]].concat())
            }
            _ => {
                self.0.contains_key(&[module, &path[..1]].concat()).then(|| [module, path].concat())
            }
        }
    }

    /// The module that defines what `path` names.
    fn home(&self, path: &[String]) -> Segments {
        let depth = (1..=path.len()).take_while(|&end| self.0.contains_key(&path[..end])).count();
        let module = &path[..depth];
        let Some(name) = path.get(depth) else { return module.to_vec() };
        let mut named = self.0[module].iter().filter_map(|other| self.absolute(module, other));
        match named.find(|other| other.last() == Some(name) && other[..] != path[..=depth]) {
            Some(import) => self.home(&import),
            None => module.to_vec(),
        }
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    let condition = attribute.meta.require_list().ok().filter(|list| list.path.is_ident("cfg"));
    condition.is_some_and(|list| list.tokens.to_string().contains("test"))
}

fn flatten(tree: &UseTree, mut path: Segments, paths: &mut Vec<Segments>) {
    match tree {
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            flatten(&step.tree, path, paths);
        }
        UseTree::Group(group) => {
            group.items.iter().for_each(|tree| flatten(tree, path.clone(), paths));
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            path.extend((ident != "self").then(|| ident.to_string()));
            paths.push(path);
        }
        UseTree::Glob(_) => paths.push(path),
    }
}

/// Finds `crate::…` and `super::…` in an item, macros' arguments included.
fn spelt_out(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let (mut path, mut colons) = (Segments::new(), 0);
    let mut tokens = tokens.into_iter();
    while let Some(token) = tokens.next() {
        match &token {
            // An exported macro's `$crate` is a use by whoever expands it.
            TokenTree::Punct(mark) if mark.as_char() == '$' => {
                if let Some(TokenTree::Group(repeated)) = tokens.next() {
                    spelt_out(repeated.stream(), paths);
                }
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
            TokenTree::Ident(name) if !path.is_empty() && colons == 2 => {
                path.push(name.to_string());
                colons = 0;
            }
            _ => {
                paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
                colons = 0;
                match token {
                    TokenTree::Ident(name) if name == "crate" || name == "super" => {
                        path.push(name.to_string());
                    }
                    TokenTree::Group(group) => spelt_out(group.stream(), paths),
                    _ => {}
                }
            }
        }
    }
    paths.extend(Some(path).filter(|path| path.len() > 1));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles_in(source: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("lib.rs");
        fs::write(&root, source).unwrap();
        find(&root).unwrap()
    }

    #[test]
    fn a_cycle_shows_through_re_exports_and_macros() {
        let cycles = cycles_in(
            "pub use b::inner::B;
             mod a { use crate::{B, c::C}; pub fn f() {} }
             mod b { pub mod inner { pub struct B; fn g() { dbg!(super::super::a::f()); } } }
             mod c { pub struct C; }",
        );
        assert_eq!(cycles, ["a uses `B` of b", "b uses `f` of a"]);
    }

    #[test]
    fn layers_and_their_tests_are_no_cycle() {
        let cycles = cycles_in(
            "mod low { pub struct Low; #[cfg(test)] mod tests { use crate::high::High; } }
             mod high { use crate::low::Low; pub struct High; mod part { use super::High; } }",
        );
        assert_eq!(cycles, [""; 0]);
    }
}
