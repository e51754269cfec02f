//! A `#[collective]` function, lowered once and then compiled for each variant.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use ringsmith_compiler::internal::{Choices, Declaration, Parameter, Setup};
use ringsmith_compiler::{Plan, Rounding, Target};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::attribute::Constant;
use crate::eval::{self, Failure};
use crate::fault::{Cause, Fault, Result};
use crate::interface::{self, Expression};
use crate::tree::Tree;
use crate::{Attribute, Module, lower, tokens};

/// A `#[collective]` function that is ready to be evaluated.
pub struct Function<'a> {
    pub(crate) attribute: &'a Attribute,
    name: String,
    pub(crate) name_span: Span,
    pub(crate) parameters: Vec<Parameter<'a>>,
    pub(crate) expressions: Vec<Expression<'a>>,
    min_bytes: u64,
    max_bytes: Option<u64>,
    tags: Vec<(&'a str, u64)>,
    pub(crate) tree: Tree,
    pub(crate) spans: Vec<Span>,
}

/// What `cargo build` makes of a function.
pub struct Built {
    /// By listed size and then placement, with root 0.
    pub plans: Vec<Plan>,
    /// Those of the first variant that has any.
    pub warnings: Vec<Fault>,
}

impl<'a> Function<'a> {
    /// Parses `item`, resolves its names, in `module` too, and infers its types.
    pub fn parse(attribute: &'a Attribute, item: TokenStream, module: &Module) -> Result<Self> {
        tokens::check_nesting(item.clone())?;
        let item = match syn::parse2(item)? {
            syn::Item::Fn(item) => item,
            other => return Err(Fault::new(other.span(), "`#[collective]` goes on a function")),
        };
        tokens::check_attributes(item.block.to_token_stream())?;
        let (parameters, expressions) = interface::resolve(attribute, &item.sig)?;
        let (tree, spans) = lower::lower(&item, &parameters, &expressions, attribute, module)?;
        let mut function = Self {
            attribute,
            name: item.sig.ident.unraw().to_string(),
            name_span: item.sig.ident.span(),
            parameters,
            expressions,
            min_bytes: 0,
            max_bytes: None,
            tags: Vec::new(),
            tree,
            spans,
        };
        function.evaluate_constants()?;
        Ok(function)
    }

    fn evaluate_constants(&mut self) -> Result<()> {
        for ((constant, _), &body) in self.attribute.constants.iter().zip(&self.tree.constants) {
            let tree = &self.tree;
            let value = self.on_large_stack(|| eval::formula(tree, body, None))?;
            let value = value.map_err(|failure| self.explain_attribute(failure, None))?;
            match constant {
                Constant::MinBytes => self.min_bytes = value,
                Constant::MaxBytes => self.max_bytes = Some(value),
                Constant::Tag(name) => self.tags.push((name, value)),
            }
        }
        Ok(())
    }

    /// The attribute's constant values.
    pub fn declaration(&self) -> Declaration<'_> {
        let Attribute { collective, placement, instances, protocol, .. } = *self.attribute;
        Declaration {
            name: &self.name,
            collective,
            placement,
            instances,
            protocol,
            min_bytes: self.min_bytes,
            max_bytes: self.max_bytes,
            tags: &self.tags,
            bit_identical: self.attribute.has("bit_identical"),
            batch_invariant: self.attribute.has("batch_invariant"),
            rounding: match self.attribute.has("wide_partials") {
                true => Rounding::Results,
                false => Rounding::Links,
            },
            parameters: &self.parameters,
        }
    }

    /// The attribute's values that depend on the variant.
    pub fn expressions(&self) -> &[Expression<'a>] {
        &self.expressions
    }

    /// Checks every variant that the attribute lists.
    ///
    /// Of several faults it gives the first of those that are surest of their line.
    pub fn build(&self) -> Result<Built> {
        let (mut plans, mut warnings) = (Vec::new(), Vec::new());
        let (mut doubtful, mut lineless) = (None, None);
        for (ranks, choices) in self.listed_variants() {
            match self.compile_listed(ranks, &choices) {
                Ok((plan, setup)) => {
                    if warnings.is_empty() {
                        warnings = self.warnings(&plan, &setup);
                    }
                    plans.extend(choices.root.is_none().then_some(plan));
                }
                Err(fault) if fault.cause == Cause::WholeFunction => {
                    lineless.get_or_insert(fault);
                }
                // With two ranks, a loop that is one turn short may not run, and so escape blame.
                Err(fault) if ranks <= 2 && !fault.findings.is_empty() => {
                    doubtful.get_or_insert(fault);
                }
                Err(fault) => return Err(fault),
            }
        }
        doubtful.or(lineless).map_or(Ok(Built { plans, warnings }), Err)
    }

    pub(crate) fn listed_variants(&self) -> impl Iterator<Item = (usize, Choices)> {
        let (placements, any_root) =
            (self.attribute.placement.variants(), self.attribute.has("any_root"));
        self.attribute.ranks.iter().flat_map(move |&(ranks, _)| {
            let other_roots = (1..if any_root { ranks } else { 1 }).map(Some);
            std::iter::once(None).chain(other_roots).flat_map(move |root| {
                placements.iter().map(move |&in_place| {
                    (ranks, Choices { in_place: Some(in_place), root, ..Choices::default() })
                })
            })
        })
    }

    /// Like `compile`, and checks the plan against the limits of the attribute's export targets.
    pub(crate) fn compile_listed(&self, ranks: usize, choices: &Choices) -> Result<(Plan, Setup)> {
        let (plan, setup) = self.compile(ranks, choices)?;
        for &(target, span) in &self.attribute.exports {
            self.check_export(&plan, &setup, target, span)?;
        }
        Ok((plan, setup))
    }

    fn check_export(&self, plan: &Plan, setup: &Setup, target: Target, span: Span) -> Result<()> {
        let text = plan.export(target).fixed_root().text();
        text.map(drop).map_err(|error| self.explain_error(&error, setup, Some(span)))
    }

    /// Evaluates one variant, then compiles and verifies what it did.
    pub(crate) fn compile(&self, ranks: usize, choices: &Choices) -> Result<(Plan, Setup)> {
        let (tree, declaration) = (&self.tree, self.declaration());
        let outcome = self.on_large_stack(|| {
            let setup = declaration.setup(ranks, choices, |formula, known| {
                let body = tree.formulas.iter().find(|(written, _)| *written == formula);
                let value = body.map(|&(_, body)| eval::formula(tree, body, Some(known)));
                Ok::<_, Failure>(value.transpose()?.map(|value| value as usize))
            })?;
            let plan = eval::record(tree, &setup).and_then(|recorder| Ok(recorder.compile()?));
            Ok((plan, setup))
        })?;
        match outcome {
            Ok((Ok(plan), setup)) => Ok((plan, setup)),
            Ok((Err(failure), setup)) => Err(self.explain(failure, &setup)),
            Err(failure) => Err(self.explain_attribute(failure, Some(ranks))),
        }
    }

    pub(crate) fn on_large_stack<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        eval::on_large_stack(work).map_err(|message| Fault::new(self.name_span, message))
    }
}
