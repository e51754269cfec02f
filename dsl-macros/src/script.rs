//! A function that `build.rs` runs. It is expanded twice: there, and then in the crate.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use ringsmith_compiler::internal::Script;
use ringsmith_syntax::{Attribute, Fault, Interface, split_items};
use syn::ext::IdentExt;

use crate::definition::{Origin, definition, variant};
use crate::header::Header;
use crate::tokens::bracket_all;

/// The body of `algorithm()`.
pub(crate) fn algorithm(
    attribute: &Attribute,
    arguments: TokenStream,
    header: &Header,
    item: &TokenStream,
    root: &TokenStream,
) -> Result<TokenStream, Fault> {
    let interface = Interface::parse(attribute, item.clone())?;
    let (name, file) = (&header.name, file_name(&header.name, &arguments, item));
    let position = quote_spanned!(name.span()=> ::core::panic::Location::caller());
    let (ranks, any_root) = (attribute.ranks(), attribute.has("any_root"));
    let exports = attribute.exports().map(variant);
    let constants = attribute.constants().iter().map(|(_, value)| value.to_token_stream());
    let origin = Origin {
        constants: constants.map(bracket_all).collect(),
        embedded: embedded(name, &file, root)?,
        script: quote!(::core::option::Option::Some(#root::internal::Script {
            file: #file,
            position: #position,
            ranks: &[#(#ranks),*],
            any_root: #any_root,
            exports: &[#(#root::Target::#exports),*],
        })),
    };
    let definition = definition(attribute, &interface, header, root, &origin);
    Ok(quote! {
        static RINGSMITH_DEFINITION: #root::internal::Definition = #definition;
        #root::DslAlgorithm::new(&RINGSMITH_DEFINITION)
    })
}

/// The two expansions are in different modules, so only its text tells a function from a namesake.
fn file_name(name: &Ident, arguments: &TokenStream, item: &TokenStream) -> String {
    let body = split_items(item.clone()).concat().pop();
    let mut hasher = DefaultHasher::new();
    // Editors space tokens in their own way.
    quote!(#arguments #body).to_string().replace(char::is_whitespace, "").hash(&mut hasher);
    format!("{}-{:016x}.rs", name.unraw(), hasher.finish())
}

fn embedded(name: &Ident, file: &str, root: &TokenStream) -> syn::Result<TokenStream> {
    if env::var("CARGO_CRATE_NAME").is_ok_and(|name| name.starts_with("build_script_")) {
        return Ok(quote!(&[]));
    }
    let path = format!("/{}/{file}", Script::FOLDER);
    if !env::var("OUT_DIR").is_ok_and(|folder| Path::new(&(folder + &path)).exists()) {
        let message = format!(
            "no build script has compiled `{name}`: declare its module in `build.rs` too, and list \
             `{name}::algorithm()` in the one call of `ringsmith::build::embed` there"
        );
        return Err(syn::Error::new(name.span(), message));
    }
    Ok(quote!({
        use #root::internal::Embedded;
        ::core::include!(::core::concat!(::core::env!("OUT_DIR"), #path))
    }))
}
