//! One communicator's context: what the environment asks for, and the answer to each call.

use std::ffi::OsString;
use std::path::Path;

use crate::forced;
use crate::index::{Call, Index};
use crate::log::Log;
use crate::model::{Curves, Estimate};
use crate::names::{Collective, Named, Pairs, Protocol};
use crate::rules::{self, Choice, Rule};

const CONFIG: &str = "RINGSMITH_TUNER_CONFIG";
const MODEL: &str = "RINGSMITH_TUNER_MODEL";

/// What the library says of a communicator, and in which version of the interface.
#[derive(Clone, Copy)]
pub(crate) struct Communicator {
    pub(crate) version: u8,
    pub(crate) ranks: usize,
    pub(crate) nodes: usize,
}

/// Never changes once it is made, so calls need no lock.
pub(crate) struct Tuner {
    pub(crate) communicator: Communicator,
    rules: Index,
    /// By collective; empty unless the model was asked for.
    model: Vec<Curves>,
    /// By collective, what the user has not ruled out; empty if the library says that itself.
    allowed: Vec<Pairs>,
}

pub(crate) enum Answer<'a> {
    Rule(Choice),
    /// With all that gives the times of the other pairs.
    Model {
        fastest: Estimate,
        curves: &'a Curves,
        bytes: u64,
        offered: Pairs,
    },
}

impl Answer<'_> {
    pub(crate) fn choice(&self) -> Choice {
        match *self {
            Self::Rule(choice) => choice,
            Self::Model { fastest, .. } => Choice { pair: fastest.pair(), channels: None },
        }
    }
}

impl Tuner {
    /// After any fault in the settings it abstains altogether: half of them may be worse than none.
    pub(crate) fn new(
        communicator: Communicator,
        variable: impl Fn(&str) -> Option<OsString>,
        log: Log,
    ) -> Self {
        Self::configured(communicator, variable, log).unwrap_or_else(|faults| {
            faults.iter().for_each(|fault| log.warn(fault));
            log.warn("abstaining: every choice is left to the library");
            Self { communicator, rules: Index::new(&[]), model: Vec::new(), allowed: Vec::new() }
        })
    }

    fn configured(
        communicator: Communicator,
        variable: impl Fn(&str) -> Option<OsString>,
        log: Log,
    ) -> Result<Self, Vec<String>> {
        let Communicator { version, ranks, nodes } = communicator;
        let setting = |name| variable(name).filter(|value| !value.is_empty());
        let use_model = match setting(MODEL) {
            Some(value) if value == "1" => true,
            Some(value) if value != "0" => {
                return Err(vec![format!("{MODEL} is {value:?}, but must be 1 or 0")]);
            }
            _ => false,
        };
        let (rules, source) = match setting(CONFIG) {
            None => (Index::new(&[]), format!("{CONFIG} is not set")),
            Some(path) => {
                let path = Path::new(&path);
                let all = rules::read(path).map_err(|error| error.messages(path))?;
                let own = Vec::from_iter(all.iter().filter(|rule| communicator.matches(rule)));
                communicator.warn_of_old_version(path, &own, log);
                let (path, summary, count) = (path.display(), rules::summary(&all), own.len());
                (Index::new(&own), format!("{path}: {summary}, {count} for this communicator"))
            }
        };
        let fallback = if use_model { "the reference model" } else { "the library" };
        log.info(format_args!(
            "v{version}, nRanks {ranks}, nNodes {nodes}: {source}; without a rule, {fallback} chooses"
        ));
        let modelled = if use_model { Collective::ALL } else { &[] };
        let model = modelled.iter().map(|&collective| Curves::new(collective, ranks, nodes));
        let [algorithms, protocols] = [forced::ALGORITHMS, forced::PROTOCOLS]
            .map(|name| setting(name).unwrap_or_default().to_string_lossy().into_owned());
        let untold = if communicator.has_cost_table() { &[] } else { Collective::ALL };
        let allowed = untold.iter().map(|&it| forced::allowed(it, &algorithms, &protocols));
        Ok(Self { communicator, rules, model: model.collect(), allowed: allowed.collect() })
    }

    /// One of the pairs `offered`, or `None` to abstain.
    pub(crate) fn answer(&self, call: Call, offered: Pairs) -> Option<Answer<'_>> {
        let allowed = self.allowed.get(call.collective as usize);
        let offered = allowed.map_or(offered, |allowed| Pairs(offered.0 & allowed.0));
        if let Some(choice) = self.rules.find(call, offered) {
            return Some(Answer::Rule(choice));
        }
        let (curves, bytes) = (self.model.get(call.collective as usize)?, call.bytes);
        Some(Answer::Model { fastest: curves.fastest(bytes, offered)?, curves, bytes, offered })
    }
}

impl Communicator {
    fn has_cost_table(self) -> bool {
        self.version >= 3
    }

    /// Whether its calls come with `regBuff`.
    pub(crate) fn tells_registration(self) -> bool {
        self.version >= 4
    }

    fn matches(self, rule: &Rule) -> bool {
        rule.ranks.is_none_or(|ranks| ranks == self.ranks as u64)
            && rule.nodes.is_none_or(|nodes| nodes == self.nodes as u64)
    }

    fn warn_of_old_version(self, path: &Path, rules: &[&Rule], log: Log) {
        let warn = |concerns: fn(&Rule) -> bool, message: &str| {
            if let Some(rule) = rules.iter().find(|rule| concerns(rule)) {
                let (path, line, version) = (path.display(), rule.line, self.version);
                log.warn(format_args!("{path}:{line}: this library's tuner v{version} {message}"));
            }
        };
        if !self.tells_registration() {
            warn(|rule| rule.registered.is_some(), "has no regBuff: rules that set it are skipped");
        }
        if !self.has_cost_table() {
            let is_ll128 = |rule: &Rule| rule.choice.pair.1 == Protocol::LL128;
            warn(is_ll128, "does not say whether ll128 is safe here: such rules force it");
        }
    }
}
