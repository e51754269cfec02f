//! A `#[collective]` function, lowered once and then compiled for each variant.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use ringsmith_compiler::internal::{
    Choices, Declaration, Formula, Placement, Setting, Setup, Shape, Site,
};
use ringsmith_compiler::{Error, Plan};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::eval::{self, Failure, Position, Problem};
use crate::fault::{Cause, Fault, Result};
use crate::tree::Tree;
use crate::{Attribute, lower, tokens};

/// A `#[collective]` function that is ready to be evaluated.
pub struct Function<'a> {
    attribute: &'a Attribute,
    name: String,
    name_span: Span,
    tree: Tree,
    spans: Vec<Span>,
}

impl<'a> Function<'a> {
    /// Parses `item`, resolves its names and infers its types.
    pub fn parse(attribute: &'a Attribute, item: TokenStream) -> Result<Self> {
        tokens::check_nesting(item.clone())?;
        let item = match syn::parse2(item)? {
            syn::Item::Fn(item) => item,
            other => return Err(Fault::new(other.span(), "`#[collective]` goes on a function")),
        };
        tokens::check_attributes(item.block.to_token_stream())?;
        let (tree, spans) = lower::lower(attribute, &item)?;
        let name = &item.sig.ident;
        Ok(Self { attribute, name: name.unraw().to_string(), name_span: name.span(), tree, spans })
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
            min_bytes: 0,
            max_bytes: None,
            tags: &[],
            bit_identical: false,
            parameters: &[],
        }
    }

    /// Evaluates one variant, then compiles and verifies what it did.
    pub fn compile(&self, ranks: usize, choices: &Choices) -> Result<Plan> {
        let (tree, setup) = (&self.tree, self.setup(ranks, choices)?);
        let compiled = self.on_large_stack(|| Ok(eval::record(tree, &setup)?.compile()?))?;
        compiled.map_err(|failure| self.explain(failure, &setup))
    }

    fn setup(&self, ranks: usize, choices: &Choices) -> Result<Setup> {
        let (tree, declaration) = (&self.tree, self.declaration());
        let setup = self.on_large_stack(|| {
            declaration.setup(ranks, choices, |formula, known| match formula {
                Formula::Chunks => eval::chunks(tree, known.ranks).map(Some),
                _ => Ok(None),
            })
        })?;
        let refuse =
            |span, message: &str| Fault::new(span, format!("{message}\nwith {}", count(ranks)));
        setup.map_err(|failure| match failure {
            Failure::Evaluation(problem) => {
                refuse(self.spans[problem.position.span.0], &problem.message)
            }
            Failure::Compiler(error) => match error.site() {
                Site::Setting(Setting::Ranks) => {
                    let listed = self.attribute.ranks.iter().find(|listed| listed.0 == ranks);
                    let span = listed.map_or(self.name_span, |listed| listed.1);
                    Fault::new(span, error.message()).because(Cause::Ranks)
                }
                Site::Setting(Setting::Instances) => {
                    Fault::new(self.attribute.instances_span, error.message())
                        .because(Cause::Instances)
                }
                Site::Setting(Setting::Chunks) => {
                    refuse(self.attribute.chunks.span(), error.message())
                }
                _ => Fault::new(self.name_span, error.message()).because(Cause::Choice),
            },
        })
    }

    fn on_large_stack<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        eval::on_large_stack(work).map_err(|message| Fault::new(self.name_span, message))
    }

    fn explain(&self, failure: Failure, setup: &Setup) -> Fault {
        match failure {
            Failure::Evaluation(Problem { message, position }) => {
                self.fault(&message, Some(position), setup.shape)
            }
            Failure::Compiler(error) => self.explain_error(&error, setup),
        }
    }

    fn explain_error(&self, error: &Error, setup: &Setup) -> Fault {
        let related = error.related();
        let sites: Vec<Site> =
            std::iter::once(error.site()).chain(related.iter().map(|(site, _)| *site)).collect();
        let tree = &self.tree;
        let positions = self.on_large_stack(|| eval::locate(tree, setup, &sites));
        let mut positions = positions.unwrap_or_default().into_iter();

        let mut fault = self.fault(error.message(), positions.next().flatten(), setup.shape);
        if let Some(hint) = error.hint() {
            fault.message += &format!("\nhelp: {hint}");
        }
        for ((_, note), position) in related.iter().zip(positions) {
            fault.related.push(match position {
                Some(Position { span, variables, .. }) if variables.is_empty() => {
                    (self.spans[span.0], note.clone())
                }
                Some(Position { span, variables, .. }) => {
                    (self.spans[span.0], format!("{note}\nwhere {}", variables.join(", ")))
                }
                None => (self.name_span, note.clone()),
            });
        }
        fault.findings = error.findings().to_vec();
        fault
    }

    fn fault(&self, message: &str, position: Option<Position>, shape: Shape) -> Fault {
        let placement = match (shape.in_place(), self.attribute.placement) {
            (true, _) => ", in place",
            (false, Placement::Any) => ", out of place",
            (false, _) => "",
        };
        let mut message = format!("{message}\nwith {}{placement}", count(shape.ranks()));
        let Some(Position { span, variables }) = position else {
            return Fault::new(self.name_span, message).because(Cause::WholeFunction);
        };
        if !variables.is_empty() {
            message += &format!(", where {}", variables.join(", "));
        }
        Fault::new(self.spans[span.0], message)
    }
}

fn count(ranks: usize) -> String {
    if ranks == 1 { "1 rank".into() } else { format!("{ranks} ranks") }
}
