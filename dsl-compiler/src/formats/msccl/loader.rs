//! The rules by which a loader refuses or misreads a document, whatever its text looks like.

use std::collections::BTreeMap;

use super::dialect::{
    Dialect, MAX_AWAITED_BLOCK, MAX_BLOCKS_PER_CHANNEL, MAX_COUNT, SURE_CHANNELS,
    SURELY_RESIDENT_BLOCKS, miscounts_slots,
};
use super::document::{Algo, Document, Gpu, Kind, Line, ThreadBlock};
use super::objection::Objections;
use super::objection::Severity::{self, Caution, Misread, Refused};
use crate::site::Site;
use crate::{Collective, Error, ErrorKind, Protocol};

pub(super) const STEPS: &str = "steps in a block";
const CHANNELS: &str = "channels";
const PEERS: &str = "peers on a channel";
const OVERRUN: &str = "overruns a table at a block that follows the 32nd sender or receiver on its \
                       channel, which can hang a connection between nodes";
const AWAITED_ID: &str = "as the id of an awaited block";
/// The limits that other numbers for the same blocks and connections may meet.
pub(super) const NUMBERING: [&str; 4] = [CHANNELS, PEERS, OVERRUN, AWAITED_ID];
/// Offsets are read into an `int16_t`.
const MAX_OFFSET: usize = i16::MAX as usize;
/// `algo`, every `gpu`, and one rank's `tb` and `step` elements.
const MAX_ELEMENTS: usize = 4095;
/// Of one element. The parser does not check it.
const MAX_CHILDREN: usize = 1024;
/// The parser ends a run of joined `re`s when a block has had this many in all, and never again.
const REDUCES_BEFORE_BREAK: usize = 16;

struct Check<'a> {
    dialect: Dialect,
    algo: &'a Algo,
    objections: &'a mut Objections,
}

pub(super) fn check(document: &Document, dialect: Dialect, objections: &mut Objections) {
    let mut check = Check { dialect, algo: &document.algo, objections };
    check.algo();
    if document.has_preamble {
        check.add(Refused, document.algo.site, "cannot parse what is printed before this");
    }
    for gpu in &document.gpus {
        check.buffers(gpu);
        check.gpu(gpu);
        check.channels(gpu);
        for block in &gpu.blocks {
            check.block(gpu, block);
            check.dependences(block);
            check.reduces(block);
        }
    }
}

/// For a document that will have at least so many blocks on some rank, and `tb` and `step` elements.
pub(in crate::formats) fn check_size(
    dialect: Dialect,
    ranks: usize,
    [blocks, elements]: [usize; 2],
) -> Result<(), Error> {
    let limits = [
        (ranks, "ranks", MAX_CHILDREN),
        (blocks, "blocks on a rank", dialect.max_blocks()),
        (1 + ranks + elements, "elements for a rank", MAX_ELEMENTS),
    ];
    limits.into_iter().find(|(found, _, most)| found > most).map_or(
        Ok(()),
        |(found, what, most)| {
            Err(Error::new(
                ErrorKind::Unsupported,
                format!("{found} {what}: {dialect}'s limit is {most}"),
            ))
        },
    )
}

impl Check<'_> {
    /// `what` follows the loader's name.
    fn add(&mut self, severity: Severity, site: Site, what: &'static str) {
        let dialect = self.dialect;
        self.objections.add(severity, what, site, || format!("{dialect} {what}"));
    }

    fn limit(&mut self, what: &'static str, found: usize, most: usize, site: impl Fn() -> Site) {
        if found > most {
            let dialect = self.dialect;
            let message = || format!("{found} {what}: {dialect}'s limit is {most}");
            self.objections.add(Refused, what, site(), message);
        }
    }

    fn algo(&mut self) {
        let (dialect, algo) = (self.dialect, self.algo);
        let Algo { site, collective, .. } = *algo;
        match dialect.spelling(collective) {
            None => self.objections.add(Refused, "coll", site, || {
                format!("{dialect} does not run {collective} plans")
            }),
            Some(coll) if coll != algo.coll => self.objections.add(Refused, "coll", site, || {
                format!("{dialect} spells this collective `{coll}`")
            }),
            Some(_) => {}
        }
        self.limit("ranks", algo.ranks as usize, MAX_CHILDREN, || site);
        let channels = algo.channels.unwrap_or(0) as usize;
        self.limit(CHANNELS, channels, dialect.max_channels(), || site);
        if (SURE_CHANNELS + 1..=dialect.max_channels()).contains(&channels) {
            self.objections.add(Caution, "sure channels", site, || {
                format!(
                    "{dialect} skips a file of {channels} channels on GPUs older than the MI300"
                )
            });
        }
        if algo.sizes(dialect).is_empty() {
            self.add(Refused, site, "matches no size with this `minBytes` and `maxBytes`");
        }
        if collective.is_rooted() {
            self.add(Caution, site, "runs this plan whatever the root of the call");
            let what = "chooses a plan on each rank by that rank's own buffers, \
                        so all of them must be in place, or none";
            self.add(Caution, site, what);
        }
        if miscounts_slots(collective, algo.protocol) {
            let what = "miscounts the slots of a Simple broadcast or reduce: \
                        use LL if it crosses a network";
            self.add(Caution, site, what);
        }
        if dialect != Dialect::Msccl {
            if !algo.in_place && algo.out_of_place == Some(false) {
                self.add(Refused, site, "never runs a plan that is for neither placement");
            }
            if algo.protocol == Protocol::LL128 {
                self.add(Caution, site, "runs LL128 without checking that the hardware allows it");
            }
        } else if collective == Collective::AllToAll {
            self.add(Caution, site, "runs an alltoall plan whatever the placement of the call");
            if algo.name.as_deref() == Some("2D") {
                self.add(Misread, site, "runs its own code for an alltoall named `2D`");
            }
        }
    }

    fn buffers(&mut self, gpu: &Gpu) {
        let Algo { collective, loop_chunks, ranks, .. } = *self.algo;
        let (input, output) = (gpu.input_chunks as usize, gpu.output_chunks as usize);
        let (loop_chunks, ranks) = (loop_chunks as usize, ranks as usize);
        let (as_loop, severity) = match (collective, self.dialect) {
            (Collective::Gather, _) => ([input, output.div_ceil(ranks)], Misread),
            (Collective::Scatter, _) => ([input.div_ceil(ranks), output], Misread),
            (Collective::AllGather, Dialect::Msccl) => ([input * ranks, output], Refused),
            (Collective::ReduceScatter, Dialect::Msccl) => ([input, output * ranks], Refused),
            (_, Dialect::Msccl) => ([input, output], Refused),
            _ => return,
        };
        if as_loop.iter().any(|&chunks| chunks != 0 && chunks != loop_chunks) {
            let what = "needs `i_chunks` and `o_chunks` to agree with `nchunksperloop`";
            self.add(severity, gpu.site, what);
        }
    }

    fn gpu(&mut self, gpu: &Gpu) {
        let (blocks, most_blocks) = (gpu.blocks.len(), self.dialect.max_blocks());
        self.limit("blocks on a rank", blocks, most_blocks, || gpu.blocks[most_blocks].site);
        let elements = 1 + self.algo.ranks as usize + blocks + gpu.lines().count();
        let last = || gpu.blocks.last().map_or(gpu.site, |block| block.site);
        self.limit("elements for a rank", elements, MAX_ELEMENTS, last);
        if blocks == 0 {
            self.add(Refused, gpu.site, "cannot launch a rank that has no `tb`");
        } else if (SURELY_RESIDENT_BLOCKS + 1..=most_blocks).contains(&blocks) {
            let dialect = self.dialect;
            self.objections.add(Caution, "resident blocks", gpu.site, || {
                format!(
                    "{dialect} does not check that a rank's {blocks} blocks can run at once: \
                     a GPU with fewer multiprocessors may hang"
                )
            });
        }
    }

    fn channels(&mut self, gpu: &Gpu) {
        let most = MAX_BLOCKS_PER_CHANNEL;
        let mut users = BTreeMap::<_, [Vec<Site>; 2]>::new();
        let mut after_full = None;
        for block in &gpu.blocks {
            let ends = users.entry(block.channel).or_default();
            // The parser fills in the next free entry of both tables, whether or not there is one.
            if ends.iter().any(|sites| sites.len() == most) {
                after_full.get_or_insert(block.site);
            }
            for (sites, peer) in ends.iter_mut().zip([block.send_to, block.recv_from]) {
                sites.extend(peer.map(|_| block.site));
            }
        }
        match (users.values().flatten().max_by_key(|sites| sites.len()), after_full) {
            (Some(sites), _) if sites.len() > most => {
                self.limit(PEERS, sites.len(), most, || sites[most]);
            }
            (_, Some(site)) => self.add(Misread, site, OVERRUN),
            _ => {}
        }
    }

    fn block(&mut self, gpu: &Gpu, block: &ThreadBlock) {
        let most = self.dialect.max_steps();
        let steps = block.lines.last().map_or(0, |line| line.number as usize + 1);
        let first_over = block.lines.iter().find(|line| line.number as usize >= most);
        self.limit(STEPS, steps, most, || first_over.map_or(block.site, |line| line.site));
        let channels = block.channel.index() + 1;
        if block.send_to.or(block.recv_from).is_some()
            && self.algo.channels.is_some_and(|connected| channels > connected as usize)
        {
            self.add(Misread, block.site, "connects only the channels below `nchannels`");
        }
        self.limit(CHANNELS, channels, self.dialect.max_channels(), || block.site);

        for line in &block.lines {
            let site = line.site;
            self.limit("chunks in a step", line.count as usize, MAX_COUNT as usize, || site);
            if self.dialect == Dialect::Rccl && line.kind.is_fused() {
                self.add(Refused, site, "has no kernel for `rcs`, `rrs`, `rrc` and `rrcs` steps");
            }
            for slot in [line.src, line.dst].into_iter().flatten() {
                let offset = slot.index.cast_signed().max(0) as usize;
                self.limit("as an offset", offset, MAX_OFFSET, || site);
                let declared = gpu.declared_chunks(slot.buffer) as usize;
                if line.kind != Kind::RecvReduceCopy && offset >= declared {
                    self.add(Refused, site, "refuses an offset past the size that `gpu` declares");
                }
            }
        }
    }

    fn dependences(&mut self, block: &ThreadBlock) {
        // The number that the kernel would publish for the next line.
        let mut published = 0;
        let mut after_nop = false;
        for line in &block.lines {
            if let Some(wait) = line.wait {
                self.limit(AWAITED_ID, wait.block.index(), MAX_AWAITED_BLOCK, || line.site);
            }
            if line.kind == Kind::Nop {
                after_nop |= line.wait.is_some();
                published += u32::from(line.wait.is_some());
                continue;
            }
            if std::mem::take(&mut after_nop) && line.wait.is_none() {
                let what = "needs a step that follows a `nop` to have a dependence of its own";
                self.add(Refused, line.site, what);
            }
            if line.signals && line.number != published {
                let what = "gives this step another number than its `s`: it counts from 0, \
                            and skips a `nop` that waits for nothing";
                self.add(Misread, line.site, what);
            }
            published += 1;
        }
    }

    /// The loader joins neighbouring `re`s into one step.
    fn reduces(&mut self, block: &ThreadBlock) {
        let (dialect, protocol) = (self.dialect, self.algo.protocol);
        let most_joined = dialect.max_joined_reduces(protocol);
        let (mut previous, mut joined, mut total) = (None::<&Line>, 0, 0);
        for line in block.lines.iter().filter(|line| line.kind != Kind::Nop) {
            let key = |line: &Line| (line.kind, line.dst, line.src.map(|src| src.buffer));
            let earlier =
                previous.filter(|earlier| key(earlier) == key(line) && line.wait.is_none());
            joined = if earlier.is_some() { joined + 1 } else { 1 };
            if earlier.is_some_and(|earlier| earlier.count != line.count || line.src == line.dst) {
                let what = "joins this `re` to the last, which changes its meaning: \
                            set `hasdep=\"1\"` on that one";
                self.add(Misread, line.site, what);
            }
            if let Some(most) = most_joined.filter(|&most| joined == most + 1) {
                self.objections.add(Misread, "joined reduces", line.site, || {
                    format!(
                        "{dialect} joins more `re`s here than the {most} that it can add under \
                         {protocol}: set `hasdep=\"1\"` on one"
                    )
                });
            }
            let reduces = line.kind == Kind::Reduce;
            total += usize::from(reduces);
            previous =
                Some(line).filter(|_| reduces && !line.signals && total != REDUCES_BEFORE_BREAK);
        }
    }
}
