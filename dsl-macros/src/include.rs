//! Reads and verifies a plan file while the crate builds, and embeds it.

use std::path::PathBuf;

use proc_macro2::TokenStream;
use quote::quote;
use ringsmith_compiler::internal::{Site, line_and_column};
use ringsmith_compiler::{Error, Import};
use syn::parse::{Parse, ParseStream};
use syn::{Ident, LitInt, LitStr, Token};

struct Arguments {
    path: LitStr,
    in_place: bool,
    root: Option<usize>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let mut arguments = Self { path: input.parse()?, in_place: false, root: None };
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            match input.parse::<Ident>()? {
                key if key == "in_place" => arguments.in_place = true,
                key if key == "root" => {
                    input.parse::<Token![=]>()?;
                    arguments.root = Some(input.parse::<LitInt>()?.base10_parse()?);
                }
                key => return Err(syn::Error::new(key.span(), "use `in_place` or `root = N`")),
            }
        }
        Ok(arguments)
    }
}

pub(crate) fn include_plan(arguments: TokenStream) -> syn::Result<TokenStream> {
    let Arguments { path: literal, in_place, root } = syn::parse2(arguments)?;
    let name = literal.value();
    let refuse = |message: String| syn::Error::new(literal.span(), message);
    let unreadable = |error| refuse(format!("cannot read {name}: {error}"));
    let path = std::path::absolute(folder(&literal).join(&name)).map_err(unreadable)?;
    let bytes = std::fs::read(&path).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes);
    let explain = |error: Error| {
        let Site::File(offset) = error.site() else { return refuse(format!("{name}: {error}")) };
        let (line, column) = line_and_column(&text, offset as usize);
        refuse(format!("{name}:{line}:{column}: {}", error.message()))
    };

    let import = root.into_iter().fold(Import::new(&text), Import::root);
    let plan = if in_place { import.in_place(true) } else { import }.plan().map_err(explain)?;
    let (ranks, in_place, json) = (plan.ranks(), plan.in_place(), plan.to_json());
    let (ringsmith, path) = (crate::root::root(TokenStream::new()), path.to_string_lossy());
    Ok(quote!({
        // This is what makes cargo build again when the file changes.
        const _: &[::core::primitive::u8] = ::core::include_bytes!(#path);
        static PLAN: #ringsmith::internal::Embedded =
            #ringsmith::internal::Embedded::new(#ranks, #in_place, #json);
        PLAN.plan()
    }))
}

/// That of the source file, or of its package where a tool does not say which file it expands.
fn folder(literal: &LitStr) -> PathBuf {
    let source = literal.span().unwrap().local_file();
    let folder = source.and_then(|source| Some(source.parent()?.to_owned()));
    folder.or_else(|| Some(std::env::var_os("CARGO_MANIFEST_DIR")?.into())).unwrap_or_default()
}
