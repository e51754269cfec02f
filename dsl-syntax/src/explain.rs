//! Puts what went wrong in a variant into the user's terms: spans, the variant, and loop values.

use proc_macro2::Span;
use ringsmith_compiler::internal::{Placement, Setting, Setup, Site};
use ringsmith_compiler::{Error, Plan};

use crate::Function;
use crate::eval::{self, Failure, Position, Problem};
use crate::fault::{Cause, Fault};

impl Function<'_> {
    /// For a failure that comes before the variant is settled.
    pub(crate) fn explain_attribute(&self, failure: Failure, ranks: Option<usize>) -> Fault {
        let variant = ranks.map_or(String::new(), |ranks| format!("\nwith {}", count(ranks)));
        let fault = match failure {
            Failure::Evaluation(Problem { message, position, .. }) => {
                Fault::new(self.spans[position.span.0], message + &variant)
            }
            Failure::Compiler(error) => {
                let varies = matches!(
                    error.site(),
                    Site::Setting(Setting::Chunks | Setting::Inputs | Setting::Outputs)
                );
                let span = self.setting_span(error.site(), ranks).unwrap_or(self.name_span);
                let message = error.message().to_owned() + if varies { &variant } else { "" };
                Fault { hint: error.hint().map(str::to_owned), ..Fault::new(span, message) }
            }
        };
        fault.because(Cause::Setting)
    }

    pub(crate) fn explain(&self, failure: Failure, setup: &Setup) -> Fault {
        match failure {
            Failure::Evaluation(Problem { message, hint, position }) => {
                let message = format!("{message}\n{}", self.circumstances(setup, Some(&position)));
                let fault = Fault::new(self.spans[position.span.0], message);
                Fault { hint: hint.map(str::to_owned), ..fault }
            }
            Failure::Compiler(error) => self.explain_error(&error, setup, None),
        }
    }

    pub(crate) fn warnings(&self, plan: &Plan, setup: &Setup) -> Vec<Fault> {
        let explain = |warning| {
            self.explain_error(ringsmith_compiler::Warning::details(warning), setup, None)
        };
        plan.warnings().iter().map(explain).collect()
    }

    /// `otherwise` takes the blame if no line or setting does.
    pub(crate) fn explain_error(
        &self,
        error: &Error,
        setup: &Setup,
        otherwise: Option<Span>,
    ) -> Fault {
        let (tree, related) = (&self.tree, error.related());
        let sites: Vec<Site> =
            std::iter::once(error.site()).chain(related.iter().map(|(site, _)| *site)).collect();
        let positions = self.on_large_stack(|| eval::locate(tree, setup, &sites));
        let mut positions = positions.unwrap_or_default().into_iter();
        let span = |site, position: Option<&Position>| match position {
            Some(position) => Some(self.spans[position.span.0]),
            None => self.setting_span(site, Some(setup.shape.ranks())).or(otherwise),
        };

        let position = positions.next().flatten();
        let message =
            format!("{}\n{}", error.message(), self.circumstances(setup, position.as_ref()));
        let blamed = span(error.site(), position.as_ref());
        let mut fault = Fault::new(blamed.unwrap_or(self.name_span), message);
        fault.cause = match (error.site(), blamed) {
            (Site::Setting(_), _) => Cause::Setting,
            (_, None) => Cause::WholeFunction,
            (_, Some(_)) => Cause::Function,
        };
        for ((site, note), position) in related.iter().zip(positions) {
            let span = span(*site, position.as_ref()).unwrap_or(self.name_span);
            fault.related.push((span, format!("{note}{}", loop_values(position.as_ref()))));
        }
        fault.hint = error.hint().map(str::to_owned);
        fault.findings = error.findings().to_vec();
        fault
    }

    fn setting_span(&self, site: Site, ranks: Option<usize>) -> Option<Span> {
        let Site::Setting(setting) = site else { return None };
        let attribute = self.attribute;
        match setting {
            Setting::Ranks => {
                attribute.ranks.iter().find(|listed| Some(listed.0) == ranks).map(|listed| listed.1)
            }
            Setting::InPlace => {
                attribute.span_of("in_place").or(attribute.span_of("any_placement"))
            }
            _ => attribute.span_of(setting.name()),
        }
    }

    /// The variant, in as much as the attribute lets it vary, and the loop values.
    pub(crate) fn circumstances(&self, setup: &Setup, position: Option<&Position>) -> String {
        let mut facts = vec![count(setup.shape.ranks())];
        facts.extend(setup.metadata.ranks_per_node.map(|size| format!("{size} per node")));
        if setup.shape.collective().is_rooted() {
            facts.push(format!("root {}", setup.shape.root().index()));
        }
        match (setup.shape.in_place(), self.attribute.placement) {
            (true, _) => facts.push("in place".into()),
            (false, Placement::Any) => facts.push("out of place".into()),
            (false, _) => {}
        }
        for (parameter, &value) in self.interface.parameters.iter().zip(&setup.arguments) {
            facts.push(match parameter.is_bool {
                true => format!("{} = {}", parameter.name, value != 0),
                false => format!("{} = {value}", parameter.name),
            });
        }
        format!("with {}{}", facts.join(", "), loop_values(position))
    }
}

fn loop_values(position: Option<&Position>) -> String {
    match position.filter(|position| !position.variables.is_empty()) {
        Some(position) => format!(", where {}", position.variables.join(", ")),
        None => String::new(),
    }
}

fn count(ranks: usize) -> String {
    if ranks == 1 { "1 rank".into() } else { format!("{ranks} ranks") }
}
