//! Compiles every listed variant, and writes the items that go beside the function.

use proc_macro_crate::FoundCrate;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::{Choices, ptx_entry};
use ringsmith_syntax::{Attribute, Fault, Function};
use syn::ext::IdentExt;

use crate::header::Header;
use crate::report::report;

pub(crate) fn collective(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Some(header) = Header::of(item.clone()) else {
        let error = syn::Error::new(Span::call_site(), "`#[collective]` goes on a function");
        return [item, error.into_compile_error()].into_iter().collect();
    };
    let attribute = Attribute::parse(arguments.clone(), Span::call_site());
    let root = root(arguments);
    let algorithm = attribute.and_then(|attribute| algorithm(&attribute, &header, &item, &root));
    let (algorithm, errors) = match algorithm {
        Ok(algorithm) => (algorithm, TokenStream::new()),
        // The items are still declared, so that their uses raise no further errors.
        Err(fault) => (quote!(::core::unreachable!()), report(&fault, &item)),
    };
    let companion = companion(&header, &root, &algorithm);
    quote!(#item #companion #errors)
}

/// The path of the crate that the expansion calls.
fn root(arguments: TokenStream) -> TokenStream {
    if let Some(path) = Attribute::root(arguments) {
        return path.into_token_stream();
    }
    // The package's own examples, tests and doctests see it under its own name.
    let name = match proc_macro_crate::crate_name("ringsmith") {
        Ok(FoundCrate::Name(name)) => name,
        Ok(FoundCrate::Itself) | Err(_) => "ringsmith".to_owned(),
    };
    let name = Ident::new_raw(&name, Span::call_site());
    quote!(::#name)
}

/// Every listed variant, or one fault: the first that blames a line, or else the first.
fn plans(attribute: &Attribute, function: &Function<'_>) -> Result<Vec<Plan>, Fault> {
    let (mut plans, mut vague_fault) = (Vec::new(), None);
    for &(ranks, _) in &attribute.ranks {
        for &in_place in attribute.placement.variants() {
            match function
                .compile(ranks, &Choices { in_place: Some(in_place), ..Choices::default() })
            {
                Ok(plan) => plans.push(plan),
                Err(fault) if fault.is_about_whole_function() => {
                    vague_fault.get_or_insert(fault);
                }
                Err(fault) => return Err(fault),
            }
        }
    }
    vague_fault.map_or(Ok(plans), Err)
}

/// The body of `algorithm()`.
fn algorithm(
    attribute: &Attribute,
    header: &Header,
    item: &TokenStream,
    root: &TokenStream,
) -> Result<TokenStream, Fault> {
    let function = Function::parse(attribute, item.clone())?;
    let embed = |plan: Plan| {
        let (ranks, in_place, json) = (plan.ranks(), plan.in_place(), plan.to_json());
        let entry = ptx_entry(&plan).map_err(|error| {
            syn::Error::new(header.name.span(), format!("{error}\nwith {ranks} ranks"))
        })?;
        Ok(quote!(#root::internal::Embedded::new(#ranks, #in_place, #json, #entry)))
    };
    let embedded = plans(attribute, &function)?.into_iter().map(embed);
    let embedded = embedded.collect::<syn::Result<Vec<_>>>()?;

    let Header { name, summary, .. } = header;
    let Attribute { instances, chunks, ranks_variable, .. } = attribute;
    let (text, count) = (name.unraw().to_string(), embedded.len());
    let collective = format_ident!("{}", format!("{:?}", attribute.collective));
    let placement = format_ident!("{}", format!("{:?}", attribute.placement));
    let protocol = format_ident!("{}", format!("{:?}", attribute.protocol));
    Ok(quote! {
        static RINGSMITH_PLANS: [#root::internal::Embedded; #count] = [#(#embedded),*];
        static RINGSMITH_DEFINITION: #root::internal::Definition = #root::internal::Definition {
            declaration: #root::internal::Declaration {
                name: #text,
                collective: #root::Collective::#collective,
                placement: #root::internal::Placement::#placement,
                instances: #instances,
                protocol: #root::Protocol::#protocol,
                min_bytes: 0,
                max_bytes: ::core::option::Option::None,
                tags: &[],
                bit_identical: false,
                parameters: &[],
            },
            summary: #summary,
            formulas: |formula, known| {
                let #ranks_variable = known.ranks;
                let _ = #ranks_variable;
                (formula == #root::internal::Formula::Chunks).then(|| #chunks)
            },
            body: |program, _| #name(program),
            embedded: &RINGSMITH_PLANS,
        };
        #root::Algorithm::new(&RINGSMITH_DEFINITION)
    })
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
            /// If the attribute does not list this number of ranks.
            #visibility fn plan(#ranks: #usize) -> #result<&'static #root::Plan, #root::Error> {
                Self::with(#ranks).plan()
            }

            /// Runs the function now, for any number of ranks, and verifies the plan.
            ///
            /// # Errors
            ///
            /// If the function is wrong for this number of ranks.
            #visibility fn compile(#ranks: #usize) -> #result<#root::Plan, #root::Error> {
                Self::with(#ranks).compile()
            }

            /// A builder for another placement, protocol or number of instances.
            #visibility fn with(#ranks: #usize) -> #root::Variant {
                Self::algorithm().with(#ranks)
            }

            /// The collective as a value.
            #[must_use]
            #visibility const fn algorithm() -> #root::Algorithm {
                #algorithm
            }
        }
    }
}
