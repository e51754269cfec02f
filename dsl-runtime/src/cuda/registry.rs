//! The windows in which a direct form's buffers may lie, and the tokens that name places in them.
//!
//! Ranks make windows together and drop them apart, so one is kept until every rank has dropped it.
//! All sites' tables change alike, at the same calls.

use std::sync::{Arc, Weak};

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use ringsmith_kernels::call_abi::TOKEN_OFFSET_BITS;

use super::driver::Memory;
use super::gpu::Gpu;
use super::setup::{GpuWindow, Payload, Setup, Stop};
use crate::call::Region;

const MAX_WINDOWS: usize = 4096;

/// A rank uses a window for as long as it has this.
pub(super) type Lease = Arc<()>;

/// Who has a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// Ringsmith, for as long as the communicator.
    Runtime,
    /// The caller, as registered buffers that Ringsmith has allocated.
    Caller,
    /// The caller, who has allocated it too. Letting go of it can wait for the whole GPU.
    Owner,
    /// A native algorithm, whose graphs may go on using it after it is dropped.
    Native,
}

struct Entry {
    window: Arc<GpuWindow>,
    holder: Holder,
    /// By the grid's z.
    leases: Vec<Weak<()>>,
}

/// How kernels turn a token into an address.
enum Table {
    /// They need no tokens, or run no direct form.
    Absent,
    /// By each window's address on each rank.
    Windows(Memory),
    /// All ranks are in one address space, and their caller knows what they can reach. Each of these is
    /// the upper bits of some addresses, which then need no window.
    Spans(Memory, Vec<u64>),
}

pub(super) struct Registry {
    entries: Vec<Option<Entry>>,
    table: Table,
    ranks: usize,
}

impl Registry {
    /// For a job whose kernels take no tokens.
    pub(super) fn without_tokens(ranks: usize) -> Self {
        Self { entries: Vec::new(), table: Table::Absent, ranks }
    }

    pub(super) fn of_windows(gpu: &Gpu, ranks: usize) -> Result<Self, Error> {
        let table = Table::Windows(Memory::on_device(&gpu.context, MAX_WINDOWS * ranks * 8)?);
        Ok(Self { table, ..Self::without_tokens(ranks) })
    }

    pub(super) fn of_one_address_space(gpu: &Gpu, ranks: usize) -> Result<Self, Error> {
        let table = Memory::on_device(&gpu.context, 2 * ranks * ranks * 8)?;
        Ok(Self { table: Table::Spans(table, Vec::new()), ..Self::without_tokens(ranks) })
    }

    /// Gives tokens to these `buffers`, two for each rank. All sites must be given the same, while none of
    /// their kernels is running.
    pub(super) fn span(
        &mut self,
        gpu: &Gpu,
        buffers: impl Iterator<Item = Region>,
    ) -> Result<(), Error> {
        let Table::Spans(table, known) = &mut self.table else { return Ok(()) };
        let mut spans = Vec::from_iter(buffers.map(|buffer| buffer.address >> TOKEN_OFFSET_BITS));
        spans.sort_unstable();
        spans.dedup();
        if spans != *known {
            known.clear();
            let row = |span: &u64| std::iter::repeat_n(span << TOKEN_OFFSET_BITS, self.ranks);
            table.write(&gpu.stream, 0, &Vec::from_iter(spans.iter().flat_map(row)))?;
            *known = spans;
        }
        Ok(())
    }

    pub(super) fn table_address(&self) -> u64 {
        match &self.table {
            Table::Absent => 0,
            Table::Windows(table) | Table::Spans(table, _) => table.address(),
        }
    }

    /// Whether callers can register buffers for direct forms. It is the same on all ranks.
    pub(super) fn takes_buffers(&self) -> bool {
        matches!(self.table, Table::Windows(_))
    }

    /// Names `region` of `rank`, which is the grid's `z`th, if peers can reach it.
    pub(super) fn token(&self, (z, rank): (usize, Rank), region: Region) -> Option<u64> {
        let token = |place: usize, offset: u64| {
            (offset >> TOKEN_OFFSET_BITS == 0)
                .then_some((place as u64 + 1) << TOKEN_OFFSET_BITS | offset)
        };
        match &self.table {
            _ if region.bytes == 0 => Some(0),
            Table::Absent => None,
            Table::Spans(_, spans) => {
                let place = spans.binary_search(&(region.address >> TOKEN_OFFSET_BITS)).ok()?;
                token(place, region.address % (1 << TOKEN_OFFSET_BITS))
            }
            Table::Windows(_) => self.entries.iter().enumerate().find_map(|(place, entry)| {
                let entry = entry.as_ref()?;
                // The caller may have freed what it no longer has registered, and got the address back.
                let is_held =
                    || entry.holder == Holder::Runtime || entry.leases[z].strong_count() > 0;
                token(place, entry.window.offset_of(rank, region).filter(|_| is_held())?)
            }),
        }
    }

    /// All sites call this together. Returns a lease for each of this one's ranks.
    pub(super) fn add(
        &mut self,
        setup: &mut Setup<'_>,
        window: &Arc<GpuWindow>,
        holder: Holder,
    ) -> Result<Vec<Lease>, Stop> {
        let place = self.entries.iter().position(Option::is_none).unwrap_or(self.entries.len());
        if place == MAX_WINDOWS {
            let message = format!("a communicator has room for {MAX_WINDOWS} registered buffers");
            return Err(Stop::Refused(Error::invalid(message)));
        }
        if let Table::Windows(table) = &self.table {
            let row = (0..self.ranks as u32).map(|rank| window.part(Rank(rank)).address);
            table.write(&setup.gpu.stream, place * self.ranks * 8, &Vec::from_iter(row))?;
        }
        let leases = Vec::from_iter(setup.sites.own_ranks().iter().map(|_| Lease::default()));
        let entry = Entry {
            window: window.clone(),
            holder,
            leases: leases.iter().map(Arc::downgrade).collect(),
        };
        self.entries.resize_with(self.entries.len().max(place + 1), || None);
        self.entries[place] = Some(entry);
        // No rank's kernel may spin while another is still mapping.
        setup.round(&[])?;
        Ok(leases)
    }

    /// Forgets the windows that `may_go` and that every rank has dropped, if all sites' launches have `ended`, which is
    /// asked only if there are any. All sites call this together.
    pub(super) fn remove_dropped(
        &mut self,
        setup: &mut Setup<'_>,
        may_go: impl Fn(Holder) -> bool,
        ended: impl FnOnce() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        const BITS: usize = 8 * size_of::<Payload>();
        let is_dropped = |entry: &Entry| {
            may_go(entry.holder) && entry.leases.iter().all(|lease| lease.strong_count() == 0)
        };
        let mut places = Vec::new();
        for (batch, entries) in self.entries.chunks(BITS).enumerate() {
            let mut own = Payload::default();
            for (at, entry) in entries.iter().enumerate() {
                own[at / 64] |= u64::from(entry.as_ref().is_some_and(is_dropped)) << (at % 64);
            }
            let all = setup.round(&own)?;
            let is_free = |at: &usize| all.iter().all(|bits| bits[at / 64] >> (at % 64) & 1 == 1);
            places.extend((0..entries.len()).filter(is_free).map(|at| batch * BITS + at));
        }
        if !places.is_empty() && setup.round(&[ended()?.into()])?.iter().all(|said| said[0] != 0) {
            places.into_iter().for_each(|place| self.entries[place] = None);
            // A caller may free its own memory once every peer has closed it.
            setup.round(&[])?;
        }
        Ok(())
    }
}
