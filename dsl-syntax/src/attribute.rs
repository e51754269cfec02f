//! The arguments of `#[collective(…)]`.

use proc_macro2::{Span, TokenStream, TokenTree};
use ringsmith_compiler::internal::{Formula, Placement};
use ringsmith_compiler::{Collective, Protocol, Target};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitInt, Token};

use crate::{Fault, tokens};

const KEYS: &[&str] = &[
    "ranks",
    "chunks",
    "in_place",
    "any_placement",
    "any_root",
    "ranks_per_node",
    "args",
    "inputs",
    "outputs",
    "instances",
    "protocol",
    "max_blocks",
    "min_bytes",
    "max_bytes",
    "tags",
    "export",
    "bit_identical",
    "batch_invariant",
    "wide_partials",
    "build_script",
    "crate",
];

/// The arguments of `#[collective(…)]`, with defaults filled in.
pub struct Attribute {
    pub(crate) collective: Collective,
    /// The rank counts to build, each with where it is written. Never empty.
    pub(crate) ranks: Vec<(usize, Span)>,
    pub(crate) placement: Placement,
    pub(crate) instances: usize,
    pub(crate) protocol: Protocol,
    /// All but the defaults of arguments, which only the function's signature numbers.
    pub(crate) formulas: Vec<(Formula, Expr)>,
    pub(crate) defaults: Vec<DefaultArgument>,
    pub(crate) constants: Vec<(Constant, Expr)>,
    pub(crate) exports: Vec<(Target, Span)>,
    /// Each key that is given, with where its value starts, or the key itself if it has none.
    keys: Vec<(String, Span)>,
}

/// One item of `args(…)`.
pub(crate) struct DefaultArgument {
    pub(crate) name: String,
    pub(crate) span: Span,
    pub(crate) value: Expr,
}

/// A `u64` that is the same for every variant.
pub enum Constant {
    /// `min_bytes`
    MinBytes,
    /// `max_bytes`
    MaxBytes,
    /// One of `tags`.
    Tag(String),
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

    /// The expressions of `min_bytes`, `max_bytes` and `tags`.
    pub fn constants(&self) -> &[(Constant, Expr)] {
        &self.constants
    }

    /// The sizes to build.
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().map(|&(ranks, _)| ranks)
    }

    /// The runtimes to which every variant must export.
    pub fn exports(&self) -> impl Iterator<Item = Target> {
        self.exports.iter().map(|&(target, _)| target)
    }

    /// Where `key` is given, if it is.
    pub(crate) fn span_of(&self, key: &str) -> Option<Span> {
        self.keys.iter().find(|(given, _)| given == key).map(|&(_, span)| span)
    }

    /// Whether `key` is given.
    pub fn has(&self, key: &str) -> bool {
        self.span_of(key).is_some()
    }

    fn parse_stream(input: ParseStream<'_>, span: Span) -> syn::Result<Self> {
        let mut attribute = Self {
            collective: parse_collective(input, span)?,
            ranks: Vec::new(),
            placement: Placement::OutOfPlace,
            instances: 1,
            protocol: Protocol::Simple,
            formulas: Vec::new(),
            defaults: Vec::new(),
            constants: Vec::new(),
            exports: Vec::new(),
            keys: Vec::new(),
        };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let key = Ident::parse_any(input)?;
            if attribute.has(&key.to_string()) {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
            let ahead = input.fork();
            let span = ahead.parse::<Token![=]>().map_or(key.span(), |_| ahead.span());
            attribute.parse_argument(&key, input)?;
            attribute.keys.push((key.to_string(), span));
        }
        if attribute.ranks.is_empty() {
            return Err(Error::new(span, "say which sizes to build, as in `ranks = [2, 4, 8]`"));
        }
        Ok(attribute)
    }

    fn parse_argument(&mut self, key: &Ident, input: ParseStream<'_>) -> syn::Result<()> {
        let refuse = |message: String| Err(Error::new(key.span(), message));
        let equals = || match input.parse::<Token![=]>() {
            Ok(_) => Ok(input),
            Err(_) => Err(Error::new(key.span(), format!("`{key}` needs a value: `{key} = …`"))),
        };
        let collective = self.collective;
        match &*key.to_string() {
            "in_place" | "any_placement" | "any_root" | "bit_identical" | "batch_invariant"
            | "wide_partials" | "build_script"
                if input.peek(Token![=]) =>
            {
                return refuse(format!("`{key}` takes no value"));
            }
            "in_place" | "any_placement" if self.placement != Placement::OutOfPlace => {
                return refuse("give `in_place` or `any_placement`, not both".into());
            }
            "any_root" if !collective.is_rooted() => {
                return refuse(format!("`{collective:?}` has no root: remove `any_root`"));
            }
            "inputs" | "outputs" if collective != Collective::Custom => {
                return refuse(format!(
                    "the buffers of `{collective:?}` have fixed sizes: `{key}` is for `Custom`"
                ));
            }
            "in_place" => self.placement = Placement::InPlace,
            "any_placement" => self.placement = Placement::Any,
            "any_root" | "bit_identical" | "batch_invariant" | "wide_partials" | "build_script" => {
            }
            "ranks" => self.ranks = parse_set(equals()?, parse_number)?,
            "export" => self.exports = parse_set(equals()?, parse_target)?,
            "instances" => self.instances = parse_number(equals()?)?.0,
            "protocol" => self.protocol = parse_name(equals()?, "protocol", Protocol::ALL)?,
            "crate" => drop(syn::Path::parse_mod_style(equals()?)?),
            "ranks_per_node" => self.formulas.push((Formula::RanksPerNode, equals()?.parse()?)),
            "chunks" => self.formulas.push((Formula::Chunks, equals()?.parse()?)),
            "inputs" => self.formulas.push((Formula::Inputs, equals()?.parse()?)),
            "outputs" => self.formulas.push((Formula::Outputs, equals()?.parse()?)),
            "max_blocks" => self.formulas.push((Formula::MaxBlocks, equals()?.parse()?)),
            "min_bytes" => self.constants.push((Constant::MinBytes, equals()?.parse()?)),
            "max_bytes" => self.constants.push((Constant::MaxBytes, equals()?.parse()?)),
            "tags" => {
                for (name, _, value) in parse_entries(key, "latency, version = 2", input)? {
                    let value = value.unwrap_or_else(|| syn::parse_quote!(1));
                    self.constants.push((Constant::Tag(name), value));
                }
            }
            "args" => {
                for (name, span, value) in parse_entries(key, "channels = 4", input)? {
                    let lacking = || Error::new(span, format!("give a default: `{name} = …`"));
                    let value = value.ok_or_else(lacking)?;
                    self.defaults.push(DefaultArgument { name, span, value });
                }
            }
            "nodes" => return refuse("unknown argument `nodes`: use `ranks_per_node`".to_owned()),
            _ => return refuse(format!("unknown argument `{key}`: use {}", one_of(KEYS))),
        }
        Ok(())
    }
}

fn one_of(names: impl IntoIterator<Item: std::fmt::Display>) -> String {
    let mut names = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

fn variant_names<T: std::fmt::Debug>(all: &[T]) -> impl Iterator<Item = String> {
    all.iter().map(|value| format!("{value:?}"))
}

/// One of `all`, by the name of its variant.
fn parse_name<T: Copy + std::fmt::Debug>(
    input: ParseStream<'_>,
    what: &str,
    all: &[T],
) -> syn::Result<T> {
    let name: Ident = input.parse()?;
    variant_names(all).position(|known| name == known).map(|index| all[index]).ok_or_else(|| {
        let known = one_of(variant_names(all));
        Error::new(name.span(), format!("unknown {what} `{name}`: use {known}"))
    })
}

fn parse_collective(input: ParseStream<'_>, span: Span) -> syn::Result<Collective> {
    if !input.peek(Ident) || input.peek2(Token![=]) {
        let known = one_of(variant_names(Collective::ALL));
        return Err(Error::new(span, format!("name the collective first: {known}")));
    }
    parse_name(input, "collective", Collective::ALL)
}

fn parse_target(input: ParseStream<'_>) -> syn::Result<(Target, Span)> {
    let name: Ident = input.parse()?;
    match Target::ALL.iter().find(|target| name == target.name()) {
        Some(&target) => Ok((target, name.span())),
        None => {
            let message = format!("unknown export target `{name}`: use {}", one_of(Target::ALL));
            Err(Error::new(name.span(), message))
        }
    }
}

fn parse_number(input: ParseStream<'_>) -> syn::Result<(usize, Span)> {
    let number: LitInt =
        input.parse().map_err(|error| Error::new(error.span(), "write a plain number here"))?;
    Ok((number.base10_parse()?, number.span()))
}

/// One item, or a list of different ones in brackets.
fn parse_set<T: Copy + Ord + std::fmt::Display>(
    input: ParseStream<'_>,
    item: fn(ParseStream<'_>) -> syn::Result<(T, Span)>,
) -> syn::Result<Vec<(T, Span)>> {
    if !input.peek(syn::token::Bracket) {
        return Ok(vec![item(input)?]);
    }
    let list;
    syn::bracketed!(list in input);
    let items = Vec::from_iter(Punctuated::<_, Token![,]>::parse_terminated_with(&list, item)?);
    check_distinct(items.iter().copied())?;
    Ok(items)
}

/// `(name, name = value, …)`
fn parse_entries(
    key: &Ident,
    example: &str,
    input: ParseStream<'_>,
) -> syn::Result<Vec<(String, Span, Option<Expr>)>> {
    if !input.peek(syn::token::Paren) {
        return Err(Error::new(key.span(), format!("`{key}` takes a list: `{key}({example})`")));
    }
    let list;
    syn::parenthesized!(list in input);
    let entry = |input: ParseStream<'_>| {
        let name: Ident = input.parse()?;
        let value = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok((name.unraw().to_string(), name.span(), value))
    };
    let entries = Vec::from_iter(Punctuated::<_, Token![,]>::parse_terminated_with(&list, entry)?);
    check_distinct(entries.iter().map(|(name, span, _)| (name, *span)))?;
    Ok(entries)
}

fn check_distinct<T: Copy + Ord + std::fmt::Display>(
    mut items: impl Iterator<Item = (T, Span)>,
) -> syn::Result<()> {
    let mut seen = std::collections::BTreeSet::new();
    match items.find(|&(item, _)| !seen.insert(item)) {
        Some((item, span)) => Err(Error::new(span, format!("`{item}` is listed twice"))),
        None => Ok(()),
    }
}
