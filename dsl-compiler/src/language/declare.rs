//! Records a program's links and requirements in its contract.

use std::collections::BTreeSet;

use super::{Chunk, Recorder};
use crate::ir::Buffer;
use crate::ir::postcondition::Share;
use crate::ir::shape::MAX_CHUNK_ACCESSES;
use crate::site::Site;
use crate::{Collective, Error};

impl Recorder {
    /// Records `p.one_way_link(from, to)`. `p.link` is one in each direction.
    pub fn link(&mut self, from: usize, to: usize, site: Site) -> Result<(), Error> {
        let (from, to) = (self.rank(from, site)?, self.rank(to, site)?);
        self.contract.links.get_or_insert((BTreeSet::new(), site)).0.insert((from, to));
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
