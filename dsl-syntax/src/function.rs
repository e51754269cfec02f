//! A `#[collective]` function, lowered once and then compiled for each variant.

use std::io::Write;

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use ringsmith_compiler::internal::{Choices, Declaration, Setup};
use ringsmith_compiler::{Plan, Target};
use syn::spanned::Spanned;

use crate::attribute::Constant;
use crate::eval::{self, Failure};
use crate::fault::{Cause, Fault, Result};
use crate::interface::Interface;
use crate::tree::Tree;
use crate::{Attribute, Module, lower, tokens};

/// A `#[collective]` function that is ready to be evaluated.
pub struct Function<'a> {
    pub(crate) attribute: &'a Attribute,
    pub(crate) name_span: Span,
    pub(crate) interface: Interface<'a>,
    /// By `Attribute::constants`.
    constants: Vec<u64>,
    min_bytes: u64,
    max_bytes: Option<u64>,
    tags: Vec<(&'a str, u64)>,
    pub(crate) tree: Tree,
    pub(crate) spans: Vec<Span>,
    /// Whether what it prints has been shown before.
    pub(crate) is_quiet: bool,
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
        let interface = Interface::new(attribute, &item.sig)?;
        let Interface { parameters, expressions, .. } = &interface;
        let (tree, spans) = lower::lower(&item, parameters, expressions, attribute, module)?;
        let mut function = Self {
            attribute,
            name_span: item.sig.ident.span(),
            interface,
            constants: Vec::new(),
            min_bytes: 0,
            max_bytes: None,
            tags: Vec::new(),
            tree,
            spans,
            is_quiet: false,
        };
        function.evaluate_constants()?;
        Ok(function)
    }

    fn evaluate_constants(&mut self) -> Result<()> {
        for ((constant, _), &body) in self.attribute.constants.iter().zip(&self.tree.constants) {
            let tree = &self.tree;
            let value = self.on_large_stack(|| eval::formula(tree, body, None))?;
            let value = value.map_err(|failure| self.explain_attribute(failure, None))?;
            self.constants.push(value);
            match constant {
                Constant::MinBytes => self.min_bytes = value,
                Constant::MaxBytes => self.max_bytes = Some(value),
                Constant::Tag(name) => self.tags.push((name, value)),
            }
        }
        Ok(())
    }

    /// The values of [`Attribute::constants`].
    pub fn constants(&self) -> &[u64] {
        &self.constants
    }

    fn declaration(&self) -> Declaration<'_> {
        let Self { min_bytes, max_bytes, ref tags, .. } = *self;
        Declaration { min_bytes, max_bytes, tags, ..self.interface.declaration() }
    }

    /// Its signature and attribute.
    pub fn interface(&self) -> &Interface<'a> {
        &self.interface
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
        let (placement, any_root) = (self.attribute.placement, self.attribute.has("any_root"));
        self.attribute.ranks().flat_map(move |ranks| {
            placement.listed(ranks, any_root).map(move |choices| (ranks, choices))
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
        let mut printed = String::new();
        let outcome = self.on_large_stack(|| {
            let setup = declaration.setup(ranks, choices, |formula, known| {
                let body = tree.formulas.iter().find(|(written, _)| *written == formula);
                let value = body.map(|&(_, body)| eval::formula(tree, body, Some(known)));
                Ok::<_, Failure>(value.transpose()?.map(|value| value as usize))
            })?;
            let plan = eval::record(tree, &setup, &mut printed)
                .and_then(|recorder| Ok(recorder.compile()?));
            Ok((plan, setup))
        })?;
        if let Ok((_, setup)) = &outcome {
            self.show(&printed, setup);
        }
        match outcome {
            Ok((Ok(plan), setup)) => Ok((plan, setup)),
            Ok((Err(failure), setup)) => Err(self.explain(failure, &setup)),
            Err(failure) => Err(self.explain_attribute(failure, Some(ranks))),
        }
    }

    /// Standard output may be carrying a plan, or the compiler's own messages.
    fn show(&self, printed: &str, setup: &Setup) {
        if !printed.is_empty() && !self.is_quiet {
            let (name, variant) = (&self.interface.name, self.circumstances(setup, None));
            let printed = printed.strip_suffix('\n').unwrap_or(printed);
            // A closed pipe is no fault of the function.
            let _ = writeln!(std::io::stderr(), "`{name}` prints, {variant}:\n{printed}");
        }
    }

    pub(crate) fn on_large_stack<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        eval::on_large_stack(work).map_err(|message| Fault::new(self.name_span, message))
    }
}
