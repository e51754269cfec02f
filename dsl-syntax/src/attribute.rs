//! The arguments of `#[collective(…)]`.

use proc_macro2::{Span, TokenStream, TokenTree};
use ringsmith_compiler::internal::Placement;
use ringsmith_compiler::{Collective, Protocol};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Ident, LitInt, Token};

use crate::{Fault, tokens};

const COLLECTIVES: &str = "`AllReduce`, `AllGather`, `ReduceScatter` or `AllToAll`";
const ROOTED: [&str; 4] = ["Broadcast", "Reduce", "Gather", "Scatter"];

/// The arguments of `#[collective(…)]`, with defaults filled in.
pub struct Attribute {
    /// What the function must compute.
    pub collective: Collective,
    /// The rank counts to build, each with where it is written. Never empty.
    pub ranks: Vec<(usize, Span)>,
    /// The word `ranks` as written, with the hygiene that `chunks` expects of that variable.
    pub ranks_variable: Ident,
    /// The number of chunks in a share, in terms of `ranks`.
    pub chunks: syn::Expr,
    /// The placements to build.
    pub placement: Placement,
    /// How many copies of the plan run side by side.
    pub instances: usize,
    /// The protocol of the plan's connections.
    pub protocol: Protocol,
    pub(crate) instances_span: Span,
}

impl Attribute {
    /// Parses what is between the parentheses. `span` is the whole attribute's.
    pub fn parse(arguments: TokenStream, span: Span) -> Result<Self, Fault> {
        tokens::check_nesting(arguments.clone())?;
        tokens::check_attributes(arguments.clone())?;
        Ok((|input: ParseStream<'_>| Self::parse_stream(input, span)).parse2(arguments)?)
    }

    /// The path given as `crate = …`. It is found even among faulty arguments.
    pub fn root(arguments: TokenStream) -> Option<syn::Path> {
        let tokens: Vec<_> = arguments.into_iter().collect();
        let is_comma =
            |token: &_| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ',');
        let root = |input: ParseStream<'_>| {
            input.parse::<Token![crate]>()?;
            input.parse::<Token![=]>()?;
            syn::Path::parse_mod_style(input)
        };
        tokens
            .split(is_comma)
            .find_map(|argument| root.parse2(argument.iter().cloned().collect()).ok())
    }

    fn parse_stream(input: ParseStream<'_>, span: Span) -> syn::Result<Self> {
        let mut attribute = Self {
            collective: parse_collective(input, span)?,
            ranks: Vec::new(),
            ranks_variable: Ident::new("ranks", span),
            chunks: syn::parse_quote!(1),
            placement: Placement::OutOfPlace,
            instances: 1,
            protocol: Protocol::Simple,
            instances_span: span,
        };
        let mut seen = Vec::new();
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let key = Ident::parse_any(input)?;
            if seen.contains(&key) {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
            attribute.parse_argument(&key, input)?;
            seen.push(key);
        }
        if attribute.ranks.is_empty() {
            return Err(Error::new(span, "say which sizes to build, as in `ranks = [2, 4, 8]`"));
        }
        Ok(attribute)
    }

    fn parse_argument(&mut self, key: &Ident, input: ParseStream<'_>) -> syn::Result<()> {
        let equals = || match input.parse::<Token![=]>() {
            Ok(_) => Ok(input),
            Err(_) => Err(Error::new(key.span(), format!("`{key}` needs a value: `{key} = …`"))),
        };
        match &*key.to_string() {
            "ranks" => (self.ranks, self.ranks_variable) = (parse_ranks(equals()?)?, key.clone()),
            "chunks" => self.chunks = equals()?.parse()?,
            "instances" => (self.instances, self.instances_span) = parse_number(equals()?)?,
            "crate" => drop(syn::Path::parse_mod_style(equals()?)?),
            "protocol" => {
                let name: Ident = equals()?.parse()?;
                self.protocol = by_variant_name(Protocol::ALL, &name).ok_or_else(|| {
                    let message =
                        format!("unknown protocol `{name}`: use `Simple`, `LL` or `LL128`");
                    Error::new(name.span(), message)
                })?;
            }
            "in_place" | "any_placement" if input.peek(Token![=]) => {
                return Err(Error::new(key.span(), format!("`{key}` takes no value")));
            }
            "in_place" | "any_placement" if self.placement != Placement::OutOfPlace => {
                return Err(Error::new(key.span(), "give `in_place` or `any_placement`, not both"));
            }
            "in_place" => self.placement = Placement::InPlace,
            "any_placement" => self.placement = Placement::Any,
            _ => {
                let message = format!(
                    "unknown argument `{key}`: use `ranks`, `chunks`, `in_place`, \
                     `any_placement`, `instances`, `protocol` or `crate`"
                );
                return Err(Error::new(key.span(), message));
            }
        }
        Ok(())
    }
}

fn by_variant_name<T: Copy + std::fmt::Debug>(all: &[T], name: &Ident) -> Option<T> {
    all.iter().copied().find(|value| *name == format!("{value:?}"))
}

fn parse_collective(input: ParseStream<'_>, span: Span) -> syn::Result<Collective> {
    if !input.peek(Ident) || input.peek2(Token![=]) {
        return Err(Error::new(span, format!("name the collective first: {COLLECTIVES}")));
    }
    let name: Ident = input.parse()?;
    by_variant_name(Collective::ALL, &name).ok_or_else(|| {
        let problem = match ROOTED.iter().any(|rooted| name == rooted) {
            true => format!("`{name}` and the other rooted collectives are not implemented yet"),
            false => format!("unknown collective `{name}`"),
        };
        Error::new(name.span(), format!("{problem}: use {COLLECTIVES}"))
    })
}

fn parse_number(input: ParseStream<'_>) -> syn::Result<(usize, Span)> {
    let number: LitInt =
        input.parse().map_err(|error| Error::new(error.span(), "write a plain number here"))?;
    Ok((number.base10_parse()?, number.span()))
}

fn parse_ranks(input: ParseStream<'_>) -> syn::Result<Vec<(usize, Span)>> {
    if !input.peek(syn::token::Bracket) {
        return Ok(vec![parse_number(input)?]);
    }
    let list;
    syn::bracketed!(list in input);
    let mut ranks: Vec<(usize, Span)> = Vec::new();
    for (count, span) in Punctuated::<_, Token![,]>::parse_terminated_with(&list, parse_number)? {
        if ranks.iter().any(|&(earlier, _)| earlier == count) {
            return Err(Error::new(span, format!("{count} is listed twice")));
        }
        ranks.push((count, span));
    }
    Ok(ranks)
}
