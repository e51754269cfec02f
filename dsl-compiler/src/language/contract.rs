//! What a program declares of itself: the links it may use, and what a custom collective computes.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::Rank;
use crate::ir::postcondition::{Postcondition, Share};
use crate::list::list;
use crate::passes::Operation;
use crate::site::Site;
use crate::{Collective, Error, ErrorKind};

#[derive(Debug, Default)]
pub(super) struct Contract {
    /// Those declared, and where the first one is. If there are none, any may be used.
    pub(super) links: Option<(BTreeSet<(Rank, Rank)>, Site)>,
    pub(super) required: BTreeMap<Share, (Vec<Share>, Site)>,
    pub(super) required_chunks: usize,
}

impl Contract {
    pub(super) fn check_links(&self, operations: &[Operation]) -> Result<(), Error> {
        let Some((links, first_link)) = &self.links else { return Ok(()) };
        for Operation { src, dst, site, .. } in
            operations.iter().filter(|op| op.src.rank != op.dst.rank)
        {
            if !links.contains(&(src.rank, dst.rank)) {
                let leaving = links.iter().filter(|&&(from, _)| from == src.rank);
                let unlinked = no_link(src.rank, dst.rank, &Vec::from_iter(leaving.map(|it| it.1)));
                return Err(Error::program(*site, unlinked.message())
                    .with_related(*first_link, "the first link is declared here")
                    .with_hint(unlinked.hint().unwrap_or_default()));
            }
        }
        Ok(())
    }

    pub(super) fn postcondition(&self, collective: Collective) -> Result<Postcondition, Error> {
        if collective == Collective::Custom && self.required.is_empty() {
            return Err(Error::program(
                Site::Unknown,
                "a custom collective must say what it computes",
            )
            .with_hint("call `p.require(output, inputs)` for each output that it promises"));
        }
        Ok(self.required.iter().map(|(&share, (sources, _))| (share, sources.clone())).collect())
    }

    /// Where the requirement on an output share was written.
    pub(super) fn site_of(&self, share: Share) -> Option<Site> {
        self.required.get(&share).map(|&(_, site)| site)
    }
}

/// The error for a transfer that has no link. `reached` has the ranks that `from` can send to.
pub fn no_link(from: Rank, to: Rank, reached: &[Rank]) -> Error {
    let hint = match reached {
        [] => format!("no link leaves rank {from}"),
        [only] => format!("rank {from} has a link to rank {only} alone"),
        _ => format!("rank {from} has links to ranks {}", list(reached.iter(), ", ")),
    };
    let message = format!("there is no link from rank {from} to rank {to}");
    Error::new(ErrorKind::Unsupported, message).with_hint(hint)
}
