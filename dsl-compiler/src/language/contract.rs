//! What a program declares of itself: the links it may use, and what a custom collective computes.

use std::collections::{BTreeMap, HashSet};

use super::{Chunk, Recorder};
use crate::error::Site;
use crate::ir::{Buffer, Rank};
use crate::passes::Operation;
use crate::postcondition::{Postcondition, Share};
use crate::shape::MAX_CHUNK_ACCESSES;
use crate::{Collective, Error};

#[derive(Debug, Default)]
pub(super) struct Contract {
    /// As (from, to). If there are none, any may be used.
    links: HashSet<(Rank, Rank)>,
    first_link: Site,
    required: BTreeMap<Share, (Vec<Share>, Site)>,
    required_chunks: usize,
}

impl Recorder {
    /// Records `p.one_way_link(from, to)`. `p.link` is one in each direction.
    pub fn link(&mut self, from: usize, to: usize, site: Site) -> Result<(), Error> {
        let link = (self.rank(from, site)?, self.rank(to, site)?);
        if self.contract.links.is_empty() {
            self.contract.first_link = site;
        }
        self.contract.links.insert(link);
        Ok(())
    }

    /// Records `p.require(output, inputs)`.
    pub fn require(&mut self, output: Chunk, inputs: &[Chunk], site: Site) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::program(site, message));
        let collective = self.setup.shape.collective();
        if collective != Collective::Custom {
            return refuse(format!(
                "what {collective} computes is fixed: `require` is for `Custom`"
            ));
        }
        if inputs.is_empty() {
            return refuse("an output must be made of at least one input".into());
        }
        let first_output = self.first_share(output, Buffer::Output, site)?;
        let mut sources = Vec::new();
        for &input in inputs {
            self.check_lengths(input, output, site)?;
            sources.push(self.first_share(input, Buffer::Input, site)?);
        }
        sources.sort_unstable();
        if let Some(&[Share { rank, index }, _]) = sources.array_windows().find(|[a, b]| a == b) {
            return refuse(format!("rank {rank}'s input share {index} is listed twice"));
        }
        self.contract.required_chunks += inputs.len() * output.len();
        if self.contract.required_chunks > MAX_CHUNK_ACCESSES {
            return refuse(format!("a postcondition is limited to {MAX_CHUNK_ACCESSES} chunks"));
        }
        for offset in 0..output.count / self.setup.shape.chunks() as u32 {
            let shifted = |share: &Share| Share { index: share.index + offset, ..*share };
            let (share, sources) = (shifted(&first_output), sources.iter().map(shifted).collect());
            if let Some((_, earlier)) = self.contract.required.insert(share, (sources, site)) {
                let place = format!("rank {}'s output share {}", share.rank, share.index);
                return Err(Error::program(site, format!("{place} has two requirements"))
                    .with_related(earlier, "the first is here")
                    .with_hint("list all the inputs of a reduction in one call"));
            }
        }
        Ok(())
    }

    fn first_share(&self, chunk: Chunk, buffer: Buffer, site: Site) -> Result<Share, Error> {
        self.check_own(chunk, site)?;
        let chunks = self.setup.shape.chunks() as u32;
        let place = || self.memory.describe(chunk);
        if chunk.slot.buffer != buffer {
            let message =
                format!("`require` takes an output and then inputs, but here it has {}", place());
            return Err(Error::program(site, message));
        }
        if !chunk.slot.index.is_multiple_of(chunks) || !chunk.count.is_multiple_of(chunks) {
            let message =
                format!("`require` takes whole shares of {chunks} chunks, not {}", place());
            return Err(Error::program(site, message).with_hint(
                "`inputs` and `outputs` in the attribute say how many shares a buffer has",
            ));
        }
        Ok(Share { rank: chunk.rank, index: chunk.slot.index / chunks })
    }
}

impl Contract {
    pub(super) fn check_links(&self, operations: &[Operation]) -> Result<(), Error> {
        if self.links.is_empty() {
            return Ok(());
        }
        let is_unlinked = |Operation { src, dst, .. }: &&Operation| {
            src.rank != dst.rank && !self.links.contains(&(src.rank, dst.rank))
        };
        let Some(Operation { src, dst, site, .. }) = operations.iter().find(is_unlinked) else {
            return Ok(());
        };
        let (from, to) = (src.rank, dst.rank);
        let mut reached =
            Vec::from_iter(self.links.iter().filter(|link| link.0 == from).map(|link| link.1));
        reached.sort_unstable();
        let hint = match &reached[..] {
            [] => format!("no link leaves rank {from}"),
            [only] => format!("rank {from} has a link to rank {only} alone"),
            _ => format!(
                "rank {from} has links to ranks {}",
                crate::verify::list(reached.iter(), ", ")
            ),
        };
        Err(Error::program(*site, format!("there is no link from rank {from} to rank {to}"))
            .with_related(self.first_link, "the first link is declared here")
            .with_hint(hint))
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
