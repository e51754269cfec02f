//! What a plan says about when to use it. None of it changes what the plan does.

use std::collections::BTreeMap;

use crate::Error;
use crate::error::{Setting, Site};

/// The conditions that a plan was written for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// Set if the plan assumes that each node has this many consecutive ranks.
    pub ranks_per_node: Option<usize>,
    /// The least size of a rank's larger buffer.
    pub min_bytes: u64,
    /// The greatest, inclusive.
    pub max_bytes: Option<u64>,
    /// Labels for selectors.
    pub tags: BTreeMap<String, u64>,
}

impl Metadata {
    pub(crate) fn check(&self, ranks: usize) -> Result<(), Error> {
        if let Some(ranks_per_node) = self.ranks_per_node {
            check_ranks_per_node(ranks_per_node, ranks)?;
        }
        match self.max_bytes.filter(|&most| most < self.min_bytes.max(1)) {
            None => Ok(()),
            Some(most) => {
                let least = self.min_bytes.max(1);
                let message = format!("`max_bytes` is {most}, but must be at least {least}");
                Err(Error::invalid(message).at(Site::Setting(Setting::MaxBytes)))
            }
        }
    }
}

pub(crate) fn check_ranks_per_node(ranks_per_node: usize, ranks: usize) -> Result<(), Error> {
    if ranks.is_multiple_of(ranks_per_node) {
        return Ok(());
    }
    let message =
        format!("`ranks_per_node` is {ranks_per_node}, which does not divide {ranks} ranks");
    Err(Error::invalid(message).at(Site::Setting(Setting::RanksPerNode)))
}
