//! Turns faults into tokens that make rustc report them.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use ringsmith_syntax::Fault;

use crate::header::Header;
use crate::tokens::find_word;

/// `item` is the faulty function.
pub(crate) fn error(fault: &Fault, item: &TokenStream) -> TokenStream {
    if fault.may_be_invalid_rust()
        && let Some(copy) =
            as_closure(fault.helper.as_ref().map_or(item.clone(), ToTokens::to_token_stream))
    {
        return unless_rustc_objects(fault, &copy);
    }
    syn::Error::new(fault.span, text(fault)).into_compile_error()
}

/// A stable macro cannot warn, but it can use something deprecated at a span of its choice.
pub(crate) fn warnings(warnings: &[Fault], header: &Header) -> TokenStream {
    let lint_levels = &header.lint_levels;
    let warn = |warning: &Fault| {
        let (text, name) = (text(warning), Ident::new("collective_warning", warning.span));
        quote! {
            #(#lint_levels)*
            const _: () = {
                #[deprecated = #text]
                const fn #name() {}
                #name();
            };
        }
    };
    warnings.iter().map(warn).collect()
}

/// A stable macro has one span for a message, so other places are given by line.
fn text(fault: &Fault) -> String {
    let notes = fault.related.iter();
    let notes = notes.map(|(span, note)| format!("\nnote: line {}: {note}", span.unwrap().line()));
    let help = fault.hint.iter().map(|hint| format!("\nhelp: {hint}"));
    std::iter::once(fault.message.clone()).chain(notes).chain(help).collect()
}

/// Fails the build in any case, but with our message only if the function is valid Rust.
///
/// rustc does not evaluate a constant that has a type error, and prints identical errors once. So
/// a constant that holds a copy of the function panics only when rustc has nothing to say.
fn unless_rustc_objects(fault: &Fault, copy: &TokenStream) -> TokenStream {
    let message = text(fault);
    let fail = quote_spanned!(fault.span=> ::core::panic!("{}", #message));
    quote! {
        #[allow(warnings)]
        const _: () = {
            let _ = #copy;
            #fail
        };
    }
}

/// `None` if no closure can have the function's signature.
fn as_closure(function: TokenStream) -> Option<TokenStream> {
    let syn::ItemFn { sig, block, .. } = syn::parse2(function).ok()?;
    let (inputs, output) = (&sig.inputs, &sig.output);
    let is_generic = !sig.generics.params.is_empty()
        || find_word(quote!(#inputs #output), "impl").is_some()
        || quote!(#output).to_string().contains(['&', '\'']);
    let output =
        if let syn::ReturnType::Default = output { quote!(-> ()) } else { quote!(#output) };
    (!is_generic).then(|| quote!(|#inputs| #output #block))
}
