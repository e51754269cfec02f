//! Checks a collective's signature, and matches its parameters with the attribute's defaults.

use proc_macro2::{Span, TokenStream};
use ringsmith_compiler::Rounding;
use ringsmith_compiler::internal::{Declaration, Formula, Parameter};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, Pat, ReturnType, Signature, Type};

use crate::attribute::DefaultArgument;
use crate::fault::{Fault, Result};
use crate::inspect::{qualifier, ungrouped};
use crate::{Attribute, tokens};

const SIZES: [&str; 2] = ["ranks", "ranks_per_node"];

/// A value of the attribute that depends on the variant.
pub struct Expression<'a> {
    /// Which value it is.
    pub formula: Formula,
    /// As it is written.
    pub value: &'a syn::Expr,
    /// Whether it gives a `bool`, and not a `usize`.
    pub is_bool: bool,
    /// What it may use: the first few of `ranks`, `ranks_per_node` and the extra parameters.
    pub variables: Vec<Parameter<'a>>,
}

/// What is known of a collective without looking at its body.
pub struct Interface<'a> {
    attribute: &'a Attribute,
    pub(crate) name: String,
    pub(crate) parameters: Vec<Parameter<'a>>,
    /// The attribute's values that depend on the variant.
    pub expressions: Vec<Expression<'a>>,
}

impl<'a> Interface<'a> {
    /// Parses only the signature of `item`, so its body may hold any Rust.
    pub fn parse(attribute: &'a Attribute, item: TokenStream) -> Result<Self> {
        let mut tokens = crate::split_items(item).concat();
        tokens.pop();
        let stub = quote::quote!(#(#tokens)* {});
        tokens::check_nesting(stub.clone())?;
        Self::new(attribute, &syn::parse2::<syn::ItemFn>(stub)?.sig)
    }

    pub(crate) fn new(attribute: &'a Attribute, signature: &Signature) -> Result<Self> {
        let (parameters, expressions) = resolve(attribute, signature)?;
        Ok(Self { attribute, name: signature.ident.unraw().to_string(), parameters, expressions })
    }

    /// The attribute's constant values, but for those of [`Attribute::constants`].
    pub fn declaration(&self) -> Declaration<'_> {
        let Attribute { collective, placement, instances, protocol, .. } = *self.attribute;
        Declaration {
            name: &self.name,
            collective,
            placement,
            instances,
            protocol,
            min_bytes: 0,
            max_bytes: None,
            tags: &[],
            bit_identical: self.attribute.has("bit_identical"),
            batch_invariant: self.attribute.has("batch_invariant"),
            rounding: match self.attribute.has("wide_partials") {
                true => Rounding::Results,
                false => Rounding::Links,
            },
            parameters: &self.parameters,
        }
    }
}

/// The function's extra parameters, and all the expressions of its attribute.
fn resolve<'a>(
    attribute: &'a Attribute,
    signature: &Signature,
) -> Result<(Vec<Parameter<'a>>, Vec<Expression<'a>>)> {
    check_form(signature)?;
    let mut variables = Vec::from(SIZES.map(|name| Parameter { name, is_bool: false }));
    let mut expressions = Vec::new();
    for (index, input) in signature.inputs.iter().skip(1).enumerate() {
        let (DefaultArgument { name, value, .. }, is_bool) = extra_parameter(attribute, input)?;
        let formula = Formula::Argument(index);
        expressions.push(Expression { formula, value, is_bool, variables: variables.clone() });
        variables.push(Parameter { name, is_bool });
    }
    for (formula, value) in &attribute.formulas {
        let visible = if *formula == Formula::RanksPerNode { 1 } else { variables.len() };
        let variables = variables[..visible].to_vec();
        expressions.push(Expression { formula: *formula, value, is_bool: false, variables });
    }
    let parameters = variables.split_off(SIZES.len());
    for DefaultArgument { name, span, .. } in &attribute.defaults {
        if !parameters.iter().any(|parameter| parameter.name == name) {
            let function = &signature.ident;
            let message = format!("`{function}` has no parameter `{name}` after its `&Program`");
            return Err(Fault::new(*span, message));
        }
    }
    Ok((parameters, expressions))
}

fn check_form(signature: &Signature) -> Result<()> {
    const MOST_PARAMETERS: usize = 64;
    let refuse = |span: Span, problem: &str| {
        let name = &signature.ident;
        Err(Fault::new(span, format!("a collective {problem}: write `fn {name}(p: &Program)`")))
    };
    if let Some(parameter) = signature.generics.params.first() {
        return refuse(parameter.span(), "is not generic");
    }
    if let Some(span) = qualifier(signature).or(signature.constness.map(|token| token.span)) {
        return refuse(span, "is a plain function");
    }
    if let ReturnType::Type(_, ty) = &signature.output
        && !matches!(&**ty, Type::Tuple(unit) if unit.elems.is_empty())
    {
        return refuse(ty.span(), "returns nothing");
    }
    if let Some(excess) = signature.inputs.get(MOST_PARAMETERS) {
        let message = format!("a collective is limited to {MOST_PARAMETERS} parameters");
        return Err(Fault::new(excess.span(), message));
    }
    let span = match signature.inputs.first() {
        Some(FnArg::Typed(first)) if is_program_reference(&first.ty) => return Ok(()),
        Some(FnArg::Typed(first)) => first.ty.span(),
        Some(receiver) => receiver.span(),
        None => signature.ident.span(),
    };
    refuse(span, "takes a `&Program` first")
}

/// Its default, and whether it is a `bool`.
fn extra_parameter<'a>(
    attribute: &'a Attribute,
    input: &FnArg,
) -> Result<(&'a DefaultArgument, bool)> {
    let (ident, ty) = match input {
        FnArg::Typed(input) if let Pat::Ident(pattern) = &*input.pat => (&pattern.ident, &input.ty),
        _ => return Err(Fault::new(input.span(), "an extra parameter needs a plain name")),
    };
    let name = ident.unraw().to_string();
    let is_bool = match ungrouped(ty) {
        Type::Path(path) if path.path.is_ident("usize") => false,
        Type::Path(path) if path.path.is_ident("bool") => true,
        _ => return Err(Fault::new(ty.span(), "an extra parameter must be a `usize` or a `bool`")),
    };
    if SIZES.contains(&&*name) {
        let message = format!("`{name}` is set in the attribute: read it with `p.{name}()`");
        return Err(Fault::new(ident.span(), message));
    }
    match attribute.defaults.iter().find(|default| default.name == name) {
        Some(default) => Ok((default, is_bool)),
        None => {
            let example = if is_bool { "false" } else { "1" };
            let message = format!(
                "`{name}` needs a default in the attribute, as in `args({name} = {example})`"
            );
            Err(Fault::new(ident.span(), message))
        }
    }
}

fn is_program_reference(ty: &Type) -> bool {
    let Type::Reference(syn::TypeReference { mutability: None, elem, .. }) = ungrouped(ty) else {
        return false;
    };
    matches!(ungrouped(elem), Type::Path(path)
        if path.path.segments.last().is_some_and(|last| last.ident == "Program"))
}
