//! Compiles a `#[collective]` function from the text of a Rust file, without cargo or rustc.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use ringsmith_compiler::internal::{Choices, Setup, check_ranks};
use ringsmith_compiler::{Error, Finding, Plan};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::fault::{Cause, Fault};
use crate::module::is_named;
use crate::{Attribute, Function, Module, eval, tokens};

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
    /// An error about the plan that the same request gave before. It comes back with its line.
    pub explain: Option<Error>,
}

/// What [`compile_source`] made.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The verified plan.
    pub plan: Plan,
    /// What its function does that is allowed, but was probably not meant.
    pub warnings: Vec<Diagnostic>,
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

/// The fault, then the other places involved in it.
fn diagnostics(fault: &Fault) -> Vec<Diagnostic> {
    let help = fault.hint.as_ref().map_or(String::new(), |hint| format!("\nhelp: {hint}"));
    let places = [(fault.span, format!("{}{help}", fault.message))].into_iter();
    let places = places.chain(fault.related.iter().cloned());
    places.map(|(span, message)| Diagnostic::at(span, message)).collect()
}

fn faulty(fault: Fault) -> SourceError {
    SourceError::Faulty { diagnostics: diagnostics(&fault), findings: fault.findings }
}

/// Compiles and verifies one variant of a `#[collective]` function in `text`.
///
/// rustc does not see the text, so a mistake that only it finds, such as a bad borrow, passes.
pub fn compile_source(text: &str, request: &Request) -> Result<Compiled, SourceError> {
    eval::on_large_stack(|| compile(text, request)).map_err(unusable)?
}

fn compile(text: &str, request: &Request) -> Result<Compiled, SourceError> {
    let file = parse(text).map_err(|fault| SourceError::Unusable(diagnostics(&fault)))?;
    let mut candidates = Vec::new();
    collect(&file.items, "", &[], &mut candidates);
    let Candidate { item, attribute, modules, .. } = choose(&candidates, request.name.as_deref())?;

    let arguments = match &attribute.meta {
        syn::Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    };
    let attribute = Attribute::parse(arguments, attribute.span()).map_err(faulty)?;
    let module = Module::of_file(file.to_token_stream(), modules);
    let mut function =
        Function::parse(&attribute, item.to_token_stream(), &module).map_err(faulty)?;
    function.is_quiet = request.explain.is_some();
    let (plan, setup) = compile_requested(&function, request)?;
    if let Some(error) = &request.explain {
        return Err(faulty(function.explain_error(error, &setup, None)));
    }
    let warnings = function.warnings(&plan, &setup).iter().flat_map(diagnostics).collect();
    Ok(Compiled { plan, warnings })
}

fn compile_requested(
    function: &Function<'_>,
    request: &Request,
) -> Result<(Plan, Setup), SourceError> {
    let attribute = function.attribute;
    let largest = attribute.ranks.iter().fold(0, |largest, listed| listed.0.max(largest));
    let (ranks, choices) = (request.ranks.unwrap_or(largest), &request.choices);
    let in_place = choices.in_place.or(attribute.placement.variants().first().copied());
    let requested = (ranks, Choices { in_place, ..choices.clone() });

    // A size that is out of range must fail before its roots are counted.
    let is_listed = request.ranks.is_none()
        && attribute.ranks.iter().all(|listed| check_ranks(listed.0).is_ok())
        && function.listed_variants().any(|listed| listed == requested);
    let compiled = match is_listed {
        true => function.compile_listed(ranks, choices),
        false => function.compile(ranks, choices),
    };
    let compiled = compiled.map_err(|fault| {
        if fault.cause != Cause::Setting || is_listed {
            return faulty(fault);
        }
        // The request is to blame unless the attribute's own values fail too.
        match function.compile(largest, &Choices::default()) {
            Err(own) if own.cause == Cause::Setting => faulty(own),
            _ => unusable(diagnostics(&fault).swap_remove(0).message),
        }
    })?;
    // What would fail `cargo build` must not pass here just because the largest size is sound.
    if request.ranks.is_none() {
        for (ranks, choices) in function.listed_variants().filter(|listed| *listed != requested) {
            function.compile_listed(ranks, &choices).map_err(faulty)?;
        }
    }
    Ok(compiled)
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
    /// The enclosing modules, each by its position among the inline ones.
    modules: Vec<usize>,
}

fn collect<'a>(
    items: &'a [syn::Item],
    prefix: &str,
    modules: &[usize],
    found: &mut Vec<Candidate<'a>>,
) {
    let mut inner = [modules, &[0]].concat();
    for item in items {
        match item {
            syn::Item::Fn(item)
                if let Some(attribute) =
                    item.attrs.iter().find(|it| is_named(it, "collective")) =>
            {
                let path = format!("{prefix}{}", item.sig.ident.unraw());
                found.push(Candidate { path, item, attribute, modules: modules.to_vec() });
            }
            syn::Item::Mod(syn::ItemMod { ident, content: Some((_, items)), .. }) => {
                let prefix = format!("{prefix}{}::", ident.unraw());
                collect(items, &prefix, &inner, found);
                inner[modules.len()] += 1;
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
