//! Connections between all pairs of ranks, and the lists of transfers that their kernel is given.

use ringsmith_compiler::internal::{Rank, Tuning};
use ringsmith_compiler::{DataType, Error};
use ringsmith_kernels::abi::LINE_BYTES;
use ringsmith_kernels::call_abi::Watchdog;
use ringsmith_kernels::transfer_abi::{self, INLINE_WORDS, Label, Queue, SLOTS, Task, Work};

use super::driver::Memory;
use super::launcher::{Launcher, threads_for};
use super::proxy::{Ends, Proxies, Shape};
use super::setup::{GpuWindow, Setup, Sites, Stop};
use crate::call::{Direction, Region, Transfer};
use crate::job::Signature;

/// The most sends and receives in one launch, among all the ranks of a site.
const MAX_TRANSFERS: usize = 1 << 16;
const MAX_CHANNELS: usize = 8;
/// What a rank's slots take, unless that makes them smaller than `MIN_SLOT_BYTES`.
const INBOX_BYTES: usize = 16 << 20;
const MIN_SLOT_BYTES: usize = 2 << 10;
const QUEUE_WORDS: usize = size_of::<Queue>() / 8;
const TRANSFER_WORDS: usize = size_of::<transfer_abi::Transfer>() / 8;

/// A send or a receive, as it waits to be launched.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub(super) peer: Rank,
    pub(super) sends: bool,
    /// Its place among those of its group.
    pub(super) number: usize,
    address: u64,
    label: Label,
}

impl Posted {
    pub(super) fn new(number: usize, transfer: Transfer) -> Self {
        let (sends, Region { address, bytes }) =
            (transfer.direction == Direction::Send, transfer.region);
        let label = Label::new(transfer.type_number(), bytes as u64);
        Self { peer: transfer.peer, sends, number, address, label }
    }

    /// One of Ringsmith's own, of bytes.
    pub(super) fn of_bytes(number: usize, peer: Rank, sends: bool, region: Region) -> Self {
        let label = Label::new(DataType::U8 as u8, region.bytes as u64);
        Self { peer, sends, number, address: region.address, label }
    }

    /// For its rank's journal. It must be a caller's send or receive.
    pub(super) fn signature(&self) -> Signature {
        let direction = if self.sends { Direction::Send } else { Direction::Receive };
        let region = Region { address: self.address, bytes: self.label.bytes() as usize };
        let data_type = DataType::ALL.get(usize::from(self.label.type_number()));
        Transfer::new(direction, self.peer, region, data_type.copied().unwrap_or(DataType::U8))
            .signature()
    }

    /// The connection that it is on.
    pub(super) fn queue(&self) -> (Rank, bool) {
        (self.peer, self.sends)
    }

    /// Puts a rank's transfers in the order in which they are launched.
    pub(super) fn sort(transfers: &mut [Self]) {
        transfers.sort_unstable_by_key(|transfer| (transfer.queue(), transfer.number));
    }
}

/// `transfers` must be [sorted](Posted::sort).
pub(super) fn queues(transfers: &[Posted]) -> impl Iterator<Item = &[Posted]> + Clone {
    transfers.chunk_by(|a, b| a.queue() == b.queue())
}

/// The most transfers in one rank's part of a launch.
pub(super) fn most_transfers(sites: &Sites) -> usize {
    MAX_TRANSFERS / sites.most_ranks()
}

/// What a mesh carries. Each purpose has its own, so that none meets or holds up another's transfers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The caller's sends and receives.
    Messages,
    /// The parts of collective calls.
    Parts,
    /// Native algorithms' signals, which have no data.
    Signals,
}

pub(super) struct Mesh {
    channels: u64,
    pub(super) slot_bytes: u64,
    /// By the grid's z and then by peer: the connection from it, and the one to it.
    table: Vec<[Ends; 2]>,
    ranks: Vec<Rank>,
    block_budget: usize,
    /// Where a list goes that is too long for a kernel's parameters: in the part of its first rank.
    lists: Memory,
    /// Spare memory for the list at hand.
    words: Vec<u64>,
    _windows: Vec<GpuWindow>,
}

/// The slots of a channel hold no more than a plan's FIFO.
fn most_slot_bytes(tuning: Tuning) -> u64 {
    (tuning.fifo_bytes as u64 / SLOTS).max(1).next_multiple_of(LINE_BYTES)
}

/// The longest list of a site that has so many `pairs` of its own ranks and peers.
fn list_bytes(pairs: usize) -> usize {
    8 * (2 * pairs * QUEUE_WORDS + MAX_TRANSFERS * TRANSFER_WORDS)
}

impl Mesh {
    pub(super) fn connect(
        setup: &mut Setup<'_>,
        proxies: &Proxies,
        purpose: Purpose,
        (block_budget, tuning): (usize, Tuning),
    ) -> Result<Self, Stop> {
        let sites = setup.sites;
        let (ranks, own_ranks) = (sites.ranks(), sites.own_ranks());
        let channel_bytes = INBOX_BYTES / (ranks * sites.most_ranks().div_ceil(8)) / SLOTS as usize;
        let channels =
            (block_budget / 2).min(channel_bytes / MIN_SLOT_BYTES).clamp(1, MAX_CHANNELS);
        let slot_bytes =
            ((channel_bytes / channels).max(MIN_SLOT_BYTES) as u64).next_multiple_of(LINE_BYTES);
        let (channels, slot_bytes) = match purpose {
            Purpose::Messages | Purpose::Parts => {
                (channels as u64, slot_bytes.min(most_slot_bytes(tuning)))
            }
            Purpose::Signals => (1, 0),
        };
        let (table, _windows) =
            setup.connect_all(proxies, Shape::Slots { channels, slot_bytes })?;
        let lists =
            Memory::on_device(&setup.gpu.context, own_ranks.len() * list_bytes(table.len()))?;
        let (ranks, words) = (own_ranks.to_vec(), Vec::new());
        Ok(Self { channels, slot_bytes, table, ranks, block_budget, lists, words, _windows })
    }

    /// Nothing may have been sent yet.
    pub(super) fn limit_to(&mut self, tuning: Tuning) {
        self.slot_bytes = self.slot_bytes.min(most_slot_bytes(tuning));
    }

    /// Makes room for a list of so many transfers.
    pub(super) fn reserve(&mut self, transfers: usize) {
        self.words.clear();
        self.words.reserve(transfers * (QUEUE_WORDS + TRANSFER_WORDS));
    }

    /// Advances, in one grid, the [sorted](Posted::sort) transfers of each rank, which goes by its z.
    /// The launch must be in the order of all those ranks.
    pub(super) fn launch<'a>(
        &mut self,
        launcher: Launcher<'_>,
        watchdog: Watchdog,
        transfers: impl Iterator<Item = (usize, &'a [Posted])> + Clone,
    ) -> Result<(), Error> {
        self.launch_for(Task::Move, (launcher, watchdog), transfers)
    }

    /// Launches a kernel that ends when every peer has received all that the `z`th rank has sent.
    pub(super) fn flush(
        &mut self,
        launcher: Launcher<'_>,
        watchdog: Watchdog,
        z: usize,
    ) -> Result<(), Error> {
        // Nothing is read, but a send has to be this long to use every channel.
        let region = Region { address: 0, bytes: (self.channels * self.slot_bytes) as usize };
        let send = |peer| Posted::of_bytes(0, Rank(peer as u32), true, region);
        let sends = Vec::from_iter((0..self.table.len() / self.ranks.len()).map(send));
        self.launch_for(Task::Flush, (launcher, watchdog), [(z, &sends[..])].into_iter())
    }

    fn launch_for<'a>(
        &mut self,
        task: Task,
        (launcher, watchdog): (Launcher<'_>, Watchdog),
        transfers: impl Iterator<Item = (usize, &'a [Posted])> + Clone,
    ) -> Result<(), Error> {
        let busy = transfers.filter(|(_, transfers)| !transfers.is_empty());
        let Some((first, _)) = busy.clone().next() else { return Ok(()) };
        let all =
            busy.clone().flat_map(|(z, transfers)| queues(transfers).map(move |queue| (z, queue)));
        let length = self.write_list(all);
        let Self { channels, slot_bytes, .. } = *self;
        let mut work =
            Work { list: 0, length: 0, channels, slot_bytes, task, watchdog, words: [0; _] };
        if let Some(inline) = work.words.get_mut(..self.words.len()) {
            inline.copy_from_slice(&self.words);
        } else {
            let list = self.lists.address() + (first * list_bytes(self.table.len())) as u64;
            for (number, part) in self.words.chunks(INLINE_WORDS).enumerate() {
                work.words[..part.len()].copy_from_slice(part);
                (work.list, work.length) =
                    (list + (number * INLINE_WORDS * 8) as u64, part.len() as u64);
                launcher.stage(&work)?;
            }
            work.list = list;
        }
        work.length = length as u64;

        let sizes = busy.clone().flat_map(|(_, transfers)| transfers).map(|it| it.label.bytes());
        let (longest, common) = (sizes.max().unwrap_or(0), launcher.common);
        let channels = longest.div_ceil(slot_bytes.max(1)).clamp(1, channels) as usize;
        let most_blocks =
            (busy.count() * self.block_budget).min(common.advance.capacity(common.threads));
        let blocks = (most_blocks / channels).clamp(1, length);
        let threads = threads_for(longest.min(slot_bytes) as usize, common.threads);
        launcher.advance(((blocks as u32, channels as u32, 1), threads), &work)
    }

    /// Returns the number of queues.
    fn write_list<'a>(
        &mut self,
        queues: impl Iterator<Item = (usize, &'a [Posted])> + Clone,
    ) -> usize {
        let (length, words) = (queues.clone().count(), &mut self.words);
        words.clear();
        words.resize(length * QUEUE_WORDS, 0);
        let peers = self.table.len() / self.ranks.len();
        for (number, (z, transfers)) in queues.enumerate() {
            let start = words.len() as u64;
            for &Posted { address, label, .. } in transfers {
                words.extend(transfer_abi::Transfer { address, label }.words());
            }
            let (peer, sends) = transfers[0].queue();
            let Ends { sender_control, receiver_control, data } =
                self.table[z * peers + peer.index()][usize::from(sends)];
            let queue = Queue {
                control: if sends { sender_control } else { receiver_control },
                peer_control: if sends { receiver_control } else { sender_control },
                slots: data,
                transfers: start | (words.len() as u64) << 32,
                route: u64::from(self.ranks[z].0)
                    | u64::from(peer.0) << 16
                    | u64::from(sends) << 32,
            };
            words[number * QUEUE_WORDS..][..QUEUE_WORDS].copy_from_slice(&queue.words());
        }
        length
    }
}
