//! Writes the attribute out as a `Definition`, from which other variants are compiled at run time.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use ringsmith_compiler::internal::{Declaration, Formula, Parameter};
use ringsmith_syntax::{Attribute, Constant, Expression, Interface};

use crate::header::Header;
use crate::tokens::{bracket_all, find_word};

/// Who has compiled the plans, as the values of a `Definition`'s fields.
pub(crate) struct Origin {
    /// One for each of `Attribute::constants`.
    pub(crate) constants: Vec<TokenStream>,
    pub(crate) embedded: TokenStream,
    pub(crate) script: TokenStream,
}

pub(crate) fn definition(
    attribute: &Attribute,
    interface: &Interface<'_>,
    Header { name, summary, .. }: &Header,
    root: &TokenStream,
    Origin { constants, embedded, script }: &Origin,
) -> TokenStream {
    let [formula, known, program, arguments] = ["formula", "known", "program", "arguments"]
        .map(|name| Ident::new(name, Span::mixed_site()));
    let arms = interface.expressions.iter().map(|expression| arm(expression, &known, root));
    let parameters = interface.declaration().parameters.iter().enumerate();
    let extra = parameters.map(|(index, parameter)| typed(quote!(#arguments[#index]), parameter));
    let declaration = declaration(interface.declaration(), attribute, constants, root);
    let constants = attribute.constants().iter().map(|(_, value)| value);
    quote! {
        #root::internal::Definition {
            declaration: #declaration,
            summary: #summary,
            formulas: |#formula, #known| {
                // The values are in the declaration. This keeps what they name from being unused.
                #(let _ = || -> ::core::primitive::u64 { #constants };)*
                let _ = (#formula, #known);
                #(#arms)*
                ::core::option::Option::None
            },
            body: |#program, #arguments| {
                let _ = #arguments;
                #name(#program #(, #extra)*);
            },
            embedded: #embedded,
            script: #script,
        }
    }
}

pub(crate) fn variant(value: impl std::fmt::Debug) -> Ident {
    format_ident!("{}", format!("{value:?}"))
}

fn declaration(
    declaration: Declaration<'_>,
    attribute: &Attribute,
    constants: &[TokenStream],
    root: &TokenStream,
) -> TokenStream {
    let Declaration { name, instances, bit_identical, batch_invariant, .. } = declaration;
    let (collective, rounding) = (variant(declaration.collective), variant(declaration.rounding));
    let (placement, protocol) = (variant(declaration.placement), variant(declaration.protocol));
    let (mut min_bytes, mut max_bytes, mut tags) = (quote!(0), quote!(None), Vec::new());
    for ((constant, _), value) in attribute.constants().iter().zip(constants) {
        match constant {
            Constant::MinBytes => min_bytes = value.clone(),
            Constant::MaxBytes => max_bytes = quote!(Some(#value)),
            Constant::Tag(name) => tags.push(quote!((#name, #value))),
        }
    }
    let parameters = declaration.parameters.iter().map(|Parameter { name, is_bool }| {
        quote!(#root::internal::Parameter { name: #name, is_bool: #is_bool })
    });
    quote! {
        #root::internal::Declaration {
            name: #name,
            collective: #root::Collective::#collective,
            placement: #root::internal::Placement::#placement,
            instances: #instances,
            protocol: #root::Protocol::#protocol,
            min_bytes: #min_bytes,
            max_bytes: ::core::option::Option::#max_bytes,
            tags: &[#(#tags),*],
            bit_identical: #bit_identical,
            batch_invariant: #batch_invariant,
            rounding: #root::Rounding::#rounding,
            parameters: &[#(#parameters),*],
        }
    }
}

/// Returns the expression's value if it is the `formula` that is asked for.
fn arm(expression: &Expression<'_>, known: &Ident, root: &TokenStream) -> TokenStream {
    let Expression { formula, value, is_bool, variables } = expression;
    let value = bracket_all(value.to_token_stream());
    let which = match formula {
        Formula::Argument(index) => quote!(Argument(#index)),
        other => variant(other).into_token_stream(),
    };
    let bindings = variables.iter().enumerate().filter_map(|(position, variable)| {
        // The user's own token has the hygiene that the expression expects.
        let name = find_word(value.clone(), variable.name)?;
        let source = match position.checked_sub(2) {
            Some(index) => typed(quote!(#known.arguments[#index]), variable),
            None => [quote!(#known.ranks), quote!(#known.ranks_per_node)][position].clone(),
        };
        Some(quote!(let #name = #source; let _ = #name;))
    });
    let ty = if *is_bool { quote!(bool) } else { quote!(usize) };
    let [asked, result] = ["formula", "result"].map(|name| Ident::new(name, Span::mixed_site()));
    quote! {
        if #asked == #root::internal::Formula::#which {
            #(#bindings)*
            let #result: ::core::primitive::#ty = #value;
            return ::core::option::Option::Some(::core::convert::From::from(#result));
        }
    }
}

/// An argument that is kept as a `usize`, in its parameter's type.
fn typed(number: TokenStream, parameter: &Parameter<'_>) -> TokenStream {
    if parameter.is_bool { quote!(#number != 0) } else { number }
}
