//! Compiles a `#[collective]` function from the text of a Rust file, without cargo or rustc.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use ringsmith_compiler::internal::Choices;
use ringsmith_compiler::{Finding, Plan};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::fault::{Cause, Fault};
use crate::{Attribute, Function, eval, tokens};

/// The file's other items are only parsed, and on our own stack, so they may nest further.
const MAX_FILE_NESTING: usize = 4 * tokens::MAX_NESTING;

/// Which function of a file to compile, and which of its attribute's values to override.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The function's name, or `module::name`. Needed if the file has several.
    pub name: Option<String>,
    /// By default, the largest count in the attribute, and then all its variants are checked.
    pub ranks: Option<usize>,
    /// What overrides the attribute.
    pub choices: Choices,
}

/// Why [`compile_source`] made no plan.
#[derive(Clone, Debug)]
pub enum SourceError {
    /// The text is not Rust, does not have exactly one such function, or the request is bad.
    Unusable(Vec<Diagnostic>),
    /// The function is wrong.
    Faulty {
        /// The mistake, then the other places involved in it.
        diagnostics: Vec<Diagnostic>,
        /// What the verifier found, if it was the verifier that refused.
        findings: Vec<Finding>,
    },
}

/// A message about the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Line and column, both from 1. Columns count characters.
    pub position: Option<(usize, usize)>,
    /// One or more lines.
    pub message: String,
}

impl Diagnostic {
    fn at(span: Span, message: String) -> Self {
        // A span made up by the parser, such as the end of the input, covers nothing.
        let start = span.start();
        let position = (start != span.end()).then_some((start.line, start.column + 1));
        Self { position, message }
    }
}

fn unusable(message: impl Into<String>) -> SourceError {
    SourceError::Unusable(vec![Diagnostic { position: None, message: message.into() }])
}

fn faulty(fault: Fault) -> SourceError {
    let places = std::iter::once((fault.span, fault.message)).chain(fault.related);
    let diagnostics = places.map(|(span, message)| Diagnostic::at(span, message)).collect();
    SourceError::Faulty { diagnostics, findings: fault.findings }
}

/// Compiles and verifies one variant of a `#[collective]` function in `text`.
///
/// rustc does not see the text, so a mistake that only it finds, such as a bad borrow, passes.
pub fn compile_source(text: &str, request: &Request) -> Result<Plan, SourceError> {
    eval::on_large_stack(|| compile(text, request)).map_err(unusable)?
}

fn compile(text: &str, request: &Request) -> Result<Plan, SourceError> {
    let file = parse(text)
        .map_err(|fault| SourceError::Unusable(vec![Diagnostic::at(fault.span, fault.message)]))?;
    let mut candidates = Vec::new();
    collect(&file.items, "", &mut candidates);
    let Candidate { item, attribute, .. } = choose(&candidates, request.name.as_deref())?;

    let arguments = match &attribute.meta {
        syn::Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    };
    let attribute = Attribute::parse(arguments, attribute.span()).map_err(faulty)?;
    let function = Function::parse(&attribute, item.to_token_stream()).map_err(faulty)?;

    let largest = attribute.ranks.iter().fold(0, |largest, listed| listed.0.max(largest));
    let build = |ranks, in_place| {
        let choices = Choices { in_place, ..request.choices.clone() };
        function.compile(ranks, &choices).map_err(|fault| match fault.cause {
            Cause::Ranks if request.ranks.is_some() => unusable(fault.message),
            Cause::Instances if choices.instances.is_some() => unusable(fault.message),
            Cause::Choice => unusable(fault.message),
            _ => faulty(fault),
        })
    };
    let plan = build(request.ranks.unwrap_or(largest), request.choices.in_place)?;
    // What would fail `cargo build` must not pass here just because the largest size is sound.
    for listed in attribute.ranks.iter().filter(|_| request.ranks.is_none()) {
        for &placement in attribute.placement.variants() {
            if (listed.0, placement) != (largest, plan.in_place()) {
                build(listed.0, Some(placement))?;
            }
        }
    }
    Ok(plan)
}

fn parse(text: &str) -> Result<syn::File, Fault> {
    let mut text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if text.starts_with("#!") && !text[2..].trim_start().starts_with('[') {
        // The shebang's line break stays, so that lines keep their numbers.
        text = &text[text.find('\n').unwrap_or(text.len())..];
    }
    let tokens: TokenStream = text.parse().map_err(|error: proc_macro2::LexError| {
        let message = "this is not Rust: a bracket or quote is unmatched, or a character is stray";
        Fault::new(error.span(), message)
    })?;
    tokens::check_nesting_within(tokens.clone(), MAX_FILE_NESTING)?;
    Ok(syn::parse2(tokens)?)
}

struct Candidate<'a> {
    /// The name, after those of the enclosing modules.
    path: String,
    item: &'a syn::ItemFn,
    attribute: &'a syn::Attribute,
}

fn collect<'a>(items: &'a [syn::Item], prefix: &str, found: &mut Vec<Candidate<'a>>) {
    let is_collective = |attribute: &&syn::Attribute| {
        attribute.path().segments.last().is_some_and(|last| last.ident == "collective")
    };
    for item in items {
        match item {
            syn::Item::Fn(item) => {
                if let Some(attribute) = item.attrs.iter().find(is_collective) {
                    let path = format!("{prefix}{}", item.sig.ident.unraw());
                    found.push(Candidate { path, item, attribute });
                }
            }
            syn::Item::Mod(syn::ItemMod { ident, content: Some((_, items)), .. }) => {
                collect(items, &format!("{prefix}{}::", ident.unraw()), found);
            }
            _ => {}
        }
    }
}

fn choose<'a>(
    candidates: &'a [Candidate<'a>],
    name: Option<&str>,
) -> Result<&'a Candidate<'a>, SourceError> {
    let mut matching: Vec<_> = candidates.iter().collect();
    if let Some(name) = name {
        let is_full_path = candidates.iter().any(|candidate| candidate.path == name);
        matching.retain(|candidate| match is_full_path {
            true => candidate.path == name,
            false => candidate.path.ends_with(&format!("::{name}")),
        });
    }
    let paths: Vec<_> =
        candidates.iter().map(|candidate| format!("`{}`", candidate.path)).collect();
    let paths = paths.join(", ");
    match (&matching[..], name) {
        ([only], _) => Ok(only),
        ([], Some(name)) if !candidates.is_empty() => {
            Err(unusable(format!("there is no `#[collective]` function `{name}`, only {paths}")))
        }
        ([], _) => Err(unusable("there is no `#[collective]` function")),
        _ => Err(unusable(format!("there are several collectives: name one of {paths}"))),
    }
}
