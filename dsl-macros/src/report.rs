//! Turns a fault into tokens that fail the build.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use ringsmith_syntax::Fault;

/// `item` is the faulty function.
pub(crate) fn report(fault: &Fault, item: &TokenStream) -> TokenStream {
    if fault.may_be_invalid_rust()
        && let Ok(function) = syn::parse2(item.clone())
    {
        return unless_rustc_objects(fault, &function);
    }
    let notes = fault.related.iter().map(|(span, note)| error(*span, &format!("note: {note}")));
    std::iter::once(error(fault.span, &fault.message)).chain(notes).collect()
}

fn error(span: Span, message: &str) -> TokenStream {
    syn::Error::new(span, message).into_compile_error()
}

/// Fails the build in any case, but with our message only if the function is valid Rust.
///
/// rustc does not evaluate a constant that has a type error, and prints identical errors once. So
/// a constant that holds a copy of the function panics only when rustc has nothing to say.
fn unless_rustc_objects(fault: &Fault, function: &syn::ItemFn) -> TokenStream {
    let (inputs, body, message) = (&function.sig.inputs, &function.block, &fault.message);
    let fail = quote_spanned!(fault.span=> ::core::panic!("{}", #message));
    quote! {
        #[allow(warnings)]
        const _: () = {
            let _ = |#inputs| -> () #body;
            #fail
        };
    }
}
