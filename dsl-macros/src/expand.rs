//! Compiles every listed variant, and writes the items that go beside the function.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use ringsmith_compiler::Plan;
use ringsmith_syntax::{Attribute, Built, Fault, Function, Module};
use syn::ext::IdentExt;

use crate::definition::{Origin, definition};
use crate::header::Header;
use crate::root::root;
use crate::{module, report, script};

pub(crate) fn collective(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Some(header) = Header::of(item.clone()) else {
        let error = syn::Error::new(Span::call_site(), "`#[collective]` goes on a function");
        return [item, error.into_compile_error()].into_iter().collect();
    };
    let (module, arguments) = module::detach(arguments);
    let attribute = Attribute::parse(arguments.clone(), Span::call_site());
    let root = root(arguments.clone());
    let algorithm = attribute.and_then(|attribute| match attribute.has("build_script") {
        true => Ok((script::algorithm(&attribute, arguments, &header, &item, &root)?, Vec::new())),
        false => algorithm(&attribute, &header, &item, &module, &root),
    });
    let (algorithm, diagnostics) = match algorithm {
        Ok((algorithm, warnings)) => (algorithm, report::warnings(&warnings, &header)),
        // The items are still declared, so that their uses raise no further errors.
        Err(fault) => (quote!(::core::unreachable!()), report::error(&fault, &item)),
    };
    let companion = companion(&header, &root, &algorithm);
    quote!(#item #companion #diagnostics)
}

/// The body of `algorithm()`, and the warnings.
fn algorithm(
    attribute: &Attribute,
    header: &Header,
    item: &TokenStream,
    module: &Module,
    root: &TokenStream,
) -> Result<(TokenStream, Vec<Fault>), Fault> {
    let function = Function::parse(attribute, item.clone(), module)?;
    let embed = |plan: Plan| {
        let (ranks, in_place, json) = (plan.ranks(), plan.in_place(), plan.to_json());
        quote!(#root::internal::Embedded::new(#ranks, #in_place, #json))
    };
    let Built { plans, warnings } = function.build()?;
    let embedded = Vec::from_iter(plans.into_iter().map(embed));
    let count = embedded.len();
    let origin = Origin {
        constants: function.constants().iter().map(|value| quote!(#value)).collect(),
        embedded: quote!(&RINGSMITH_PLANS),
        script: quote!(::core::option::Option::None),
    };
    let definition = definition(attribute, function.interface(), header, root, &origin);
    let algorithm = quote! {
        static RINGSMITH_PLANS: [#root::internal::Embedded; #count] = [#(#embedded),*];
        static RINGSMITH_DEFINITION: #root::internal::Definition = #definition;
        #root::DslAlgorithm::new(&RINGSMITH_DEFINITION)
    };
    Ok((algorithm, warnings))
}

/// A struct with the function's name. Unlike a module, it can see a function inside a body.
fn companion(header: &Header, root: &TokenStream, algorithm: &TokenStream) -> TokenStream {
    let visibility = &header.visibility;
    // As the macro's own token, the name is exempt from lints on its case and its use.
    let mut name = header.name.clone();
    name.set_span(Span::call_site().located_at(name.span()));
    let about = format!("The plans of the collective `{}`.", name.unraw());
    let ranks = Ident::new("ranks", Span::mixed_site());
    let (usize, result) = (quote!(::core::primitive::usize), quote!(::core::result::Result));
    quote! {
        #[doc = #about]
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        #visibility struct #name {}

        impl #name {
            /// The plan that was compiled and verified with the crate.
            ///
            /// # Errors
            ///
            /// `InvalidArgument` if the attribute does not list this number of ranks.
            #visibility fn plan(#ranks: #usize) -> #result<&'static #root::Plan, #root::Error> {
                Self::with(#ranks).plan()
            }

            /// Runs the function now, for any number of ranks, and verifies the plan.
            ///
            /// # Errors
            ///
            /// `Program` or `Faulty` if the function is wrong for this number of ranks, and
            /// `InvalidArgument` if that or a value of the attribute passes a limit.
            #visibility fn compile(#ranks: #usize) -> #result<#root::Plan, #root::Error> {
                Self::with(#ranks).compile()
            }

            /// A builder for another root, placement, argument or other value of the attribute.
            #visibility fn with(#ranks: #usize) -> #root::Variant {
                Self::algorithm().with(#ranks)
            }

            /// The collective as a value.
            #[must_use]
            #visibility const fn algorithm() -> #root::DslAlgorithm {
                #algorithm
            }
        }
    }
}
