//! `#[collectives]`, which hands the module's content to each `#[collective]` in it.
//!
//! The inner attribute becomes `#[collective(@ { content } its own arguments)]`. rustc still expands
//! it, so `#[cfg]` on the function and the import of the attribute work as they do anywhere.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::quote;
use ringsmith_syntax::{Attribute, Module, split_items};
use syn::Token;
use syn::parse::{ParseStream, Parser};

use crate::tokens::{bracket, refilled};

pub(crate) fn collectives(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut tokens = split_items(item.clone()).concat();
    let is_module = matches!(&tokens[..], [.., TokenTree::Ident(word), _, _] if word == "mod");
    let body = match tokens.pop() {
        Some(TokenTree::Group(body)) if is_module => body,
        _ => {
            let message =
                "`#[collectives]` goes on a module with its items inline: `mod name { … }`";
            let error = syn::Error::new(Span::call_site(), message).into_compile_error();
            return quote!(#item #error);
        }
    };
    let (root, error) = match parse_root.parse2(arguments) {
        Ok(root) => (root, None),
        Err(error) => {
            let message = "`#[collectives]` takes nothing but `crate = path`";
            (None, Some(syn::Error::new(error.span(), message).into_compile_error()))
        }
    };
    let content = body.stream();
    let items = split_items(content.clone()).into_iter().flat_map(|mut item| {
        for at in 1..item.len() {
            if let [TokenTree::Punct(hash), TokenTree::Group(attribute)] = &mut item[at - 1..=at]
                && hash.as_char() == '#'
                && let Some(attached) = attach(attribute, &content, root.as_ref())
            {
                *attribute = attached;
            }
        }
        let is_equals =
            |token: &_| matches!(token, TokenTree::Punct(punct) if punct.as_char() == '=');
        let value = item.split_off(item.iter().position(is_equals).unwrap_or(item.len()));
        item.into_iter().chain(value.into_iter().map(bracket))
    });
    let body = refilled(&body, items.collect());
    quote!(#(#tokens)* #body #error)
}

fn parse_root(input: ParseStream<'_>) -> syn::Result<Option<syn::Path>> {
    if input.is_empty() {
        return Ok(None);
    }
    input.parse::<Token![crate]>()?;
    input.parse::<Token![=]>()?;
    let root = syn::Path::parse_mod_style(input)?;
    input.parse::<Option<Token![,]>>()?;
    Ok(Some(root))
}

/// `None` unless `attribute` is a `[collective(…)]`.
fn attach(attribute: &Group, content: &TokenStream, root: Option<&syn::Path>) -> Option<Group> {
    let tokens = Vec::from_iter(attribute.stream());
    let [path @ .., TokenTree::Group(arguments)] = &tokens[..] else { return None };
    if !matches!(path.last(), Some(TokenTree::Ident(name)) if name == "collective") {
        return None;
    }
    let own = arguments.stream();
    let inherited = root.filter(|_| Attribute::root(own.clone()).is_none()).map(|root| {
        let last = own.clone().into_iter().last();
        let has_comma = matches!(last, Some(TokenTree::Punct(punct)) if punct.as_char() == ',');
        if has_comma { quote!(crate = #root) } else { quote!(, crate = #root) }
    });
    let arguments = refilled(arguments, quote!(@ { #content } #own #inherited));
    Some(refilled(attribute, quote!(#(#path)* #arguments)))
}

/// Parts the arguments of a `#[collective]` into the module that was attached, and its own.
pub(crate) fn detach(arguments: TokenStream) -> (Module, TokenStream) {
    let mut tokens = arguments.clone().into_iter();
    match (tokens.next(), tokens.next()) {
        (Some(TokenTree::Punct(marker)), Some(TokenTree::Group(content)))
            if marker.as_char() == '@' && content.delimiter() == Delimiter::Brace =>
        {
            (Module::new(content.stream()), tokens.collect())
        }
        _ => (Module::default(), arguments),
    }
}
