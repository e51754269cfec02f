//! Finds what the user's crate calls `ringsmith`.

use std::path::PathBuf;

use proc_macro_crate::FoundCrate;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use ringsmith_syntax::Attribute;

/// The path of the crate that the expansion calls.
pub(crate) fn root(arguments: TokenStream) -> TokenStream {
    if let Some(path) = Attribute::root(arguments) {
        return path.into_token_stream();
    }
    // The full search runs cargo, which takes longer than compiling most collectives.
    let name = match manifests()
        .any(|text| may_rename(&text))
        .then(|| proc_macro_crate::crate_name("ringsmith"))
    {
        Some(Ok(FoundCrate::Name(name))) => name,
        // The package's own examples, tests and doctests see it under its own name.
        Some(Ok(FoundCrate::Itself) | Err(_)) | None => "ringsmith".to_owned(),
    };
    let name = Ident::new_raw(&name, Span::call_site());
    quote!(::#name)
}

/// The text of the package's manifest, and of any above it that could be its workspace's.
fn manifests() -> impl Iterator<Item = String> {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let folders = std::iter::successors(package, |folder| folder.parent().map(PathBuf::from));
    folders.filter_map(|folder| std::fs::read_to_string(folder.join("Cargo.toml")).ok())
}

/// Whether it says `package = "ringsmith"`, or names a workspace that may lie elsewhere.
fn may_rename(manifest: &str) -> bool {
    let bare = |text: &str| text.trim_matches([' ', '\t', '"', '\'']).to_owned();
    manifest.split(['\n', '\r', ',', '{', '}', '#']).filter_map(|entry| entry.split_once('=')).any(
        |(key, value)| match &*bare(key.rsplit('.').next().unwrap_or(key)) {
            "package" => bare(value) == "ringsmith",
            "workspace" => value.contains(['"', '\'']),
            _ => false,
        },
    )
}

#[cfg(test)]
mod tests {
    use super::may_rename;

    #[test]
    fn every_spelling_of_a_rename_is_noticed() {
        for manifest in [
            "smith = { version = \"1\", package = \"ringsmith\" }",
            "[dependencies.smith]\r\npackage='ringsmith' # shorter\r\n",
            "smith.\"package\" = \"ringsmith\"",
            "[package]\nworkspace = \"../elsewhere\"",
        ] {
            assert!(may_rename(manifest), "{manifest}");
        }
        assert!(!may_rename("ringsmith.workspace = true\ncli = { package = \"ringsmith-cli\" }"));
    }
}
