//! Turns an `ALGO` argument into a verified plan.

use std::io::Read;
use std::path::Path;

use ringsmith::internal::{Choices, import_msccl_xml};
use ringsmith::{Algorithm, Argument, Plan, Protocol, algorithms};
use ringsmith_syntax::{Diagnostic, Request, SourceError};

use crate::failure::{Failure, Status};

const MAX_FILE_BYTES: u64 = 1 << 30;

pub(crate) const ALGO_HELP: &str =
    "A built-in name, FILE.rs, FILE.rs:NAME, or a plan file (JSON or MSCCL XML)";

/// What overrides an algorithm's attribute.
#[derive(clap::Args, Clone)]
pub(crate) struct Overrides {
    /// The number of ranks [default: the most that the attribute lists]
    #[arg(long)]
    pub(crate) ranks: Option<usize>,
    /// Copies of the plan that run side by side
    #[arg(long)]
    instances: Option<usize>,
    /// Simple, LL or LL128
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Use the in-place variant of an algorithm that has both
    #[arg(long)]
    pub(crate) in_place: bool,
    /// The root of a rooted collective [default: 0]
    #[arg(long)]
    pub(crate) root: Option<usize>,
    /// How many consecutive ranks each node has
    #[arg(long)]
    ranks_per_node: Option<usize>,
    /// The most thread blocks that a rank may run
    #[arg(long)]
    max_blocks: Option<usize>,
    /// Sets one of the function's extra arguments; may be repeated
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = parse_argument)]
    arguments: Vec<(String, Argument)>,
}

fn parse_argument(text: &str) -> Result<(String, Argument), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(|error| format!("{error}"))?))
}

impl Overrides {
    pub(crate) fn load(&self, algo: &str) -> Result<Plan, Failure> {
        if let Some(&algorithm) = algorithms::ALL.iter().find(|known| known.name() == algo) {
            return self.built_in(algorithm);
        }
        match algo.rsplit_once(':') {
            Some((file, name)) if file.ends_with(".rs") => self.source(file, Some(name)),
            _ if algo.ends_with(".rs") => self.source(algo, None),
            _ if algo.contains(['.', '/']) || Path::new(algo).exists() => self.plan_file(algo),
            _ => Err(Failure::new(
                Status::Unusable,
                format!(
                    "`{algo}` is neither a file nor a built-in algorithm: see `ringsmith list`"
                ),
            )),
        }
    }

    /// Applies `--instances` and `--protocol`.
    pub(crate) fn adjust(&self, mut plan: Plan) -> Result<Plan, Failure> {
        if let Some(instances) = self.instances {
            plan = plan.with_instances(instances)?;
        }
        if let Some(protocol) = self.protocol {
            plan = plan.with_protocol(protocol)?;
        }
        Ok(plan)
    }

    pub(crate) fn choices(&self) -> Choices {
        let Self { root, ranks_per_node, instances, protocol, max_blocks, .. } = *self;
        let (in_place, arguments) = (self.in_place.then_some(true), self.arguments.clone());
        Choices { in_place, root, ranks_per_node, instances, protocol, max_blocks, arguments }
    }

    fn built_in(&self, algorithm: Algorithm) -> Result<Plan, Failure> {
        let ranks = self.ranks.or(algorithm.built_ranks().into_iter().max()).unwrap_or(1);
        let variant = algorithm.with(ranks).choose(self.choices());
        Ok(variant.plan().cloned().or_else(|_| variant.compile())?)
    }

    fn source(&self, file: &str, name: Option<&str>) -> Result<Plan, Failure> {
        let request =
            Request { name: name.map(str::to_owned), ranks: self.ranks, choices: self.choices() };
        ringsmith_syntax::compile_source(&read(file)?, &request).map_err(|error| {
            let (status, diagnostics, findings) = match error {
                SourceError::Unusable(diagnostics) => (Status::Unusable, diagnostics, Vec::new()),
                SourceError::Faulty { diagnostics, findings } => {
                    (Status::Failed, diagnostics, findings)
                }
            };
            let place = |Diagnostic { position, message }| match position {
                Some((line, column)) => format!("{file}:{line}:{column}: {message}"),
                None => format!("{file}: {message}"),
            };
            Failure { status, messages: diagnostics.into_iter().map(place).collect(), findings }
        })
    }

    fn plan_file(&self, file: &str) -> Result<Plan, Failure> {
        let text = read(file)?;
        let is_xml = text.chars().find(|c| "<{".contains(*c)) == Some('<');
        let plan =
            if is_xml { import_msccl_xml(&text, self.in_place) } else { Plan::from_json(&text) };
        let plan = plan.map_err(|error| Failure::from(error).about(file))?;
        let fixed = if self.ranks.is_some_and(|ranks| ranks != plan.ranks()) {
            format!("the plan is for {} ranks, which `--ranks` cannot change", plan.ranks())
        } else if self.in_place && !plan.in_place() {
            "the plan is out of place, which `--in-place` cannot change".to_owned()
        } else if self.root.is_some() && self.root != plan.root() {
            format!("`--root` cannot change the plan, which is {plan}")
        } else if self.ranks_per_node.is_some()
            || self.max_blocks.is_some()
            || !self.arguments.is_empty()
        {
            "`--ranks-per-node`, `--max-blocks` and `--arg` are for functions, not finished plans"
                .to_owned()
        } else {
            return self.adjust(plan);
        };
        Err(Failure::new(Status::Unusable, fixed).about(file))
    }
}

fn read(file: &str) -> Result<String, Failure> {
    let unusable = |message: String| Failure::new(Status::Unusable, message).about(file);
    let mut text = String::new();
    std::fs::File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| unusable(error.to_string()))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(unusable("files are limited to 1 GiB".into()));
    }
    Ok(text)
}
