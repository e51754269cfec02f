//! The FIFOs that plans share: in the receiver's GPU within a host, and with the proxy between hosts.

use ringsmith_compiler::internal::{Pipeline, Rank};
use ringsmith_compiler::{Error, Plan};
use ringsmith_kernels::abi::CONTROL_BYTES;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cuda::comm::proxy::{Crossing, Proxy, Shape};
use crate::cuda::comm::site::Site;
use crate::cuda::memory::SharedMemory;
use crate::cuda::prepared::{Connection, ConnectionKey};
use crate::job::Member;

#[derive(Default)]
pub(super) struct Connections {
    /// Between any ranks, so that all processes agree on which are new.
    known: FxHashSet<ConnectionKey>,
    /// Those that kernels on this host can use.
    reachable: FxHashMap<ConnectionKey, Connection>,
    memory: Vec<SharedMemory>,
}

impl Connections {
    /// It must be of a rank in this process, and of a plan that was given to `extend`.
    pub(super) fn get(&self, key: ConnectionKey) -> Connection {
        self.reachable[&key]
    }

    /// Gives memory to the plan's new connections. All processes call this together.
    pub(super) fn extend(
        &mut self,
        site: &Site,
        member: &mut Member,
        plan: &Plan,
        pipeline: Pipeline,
    ) -> Result<(), Error> {
        let mut new = Vec::new();
        for (rank, blocks) in member.all_ranks().zip(&plan.executable().ranks) {
            for (instance, block) in (0..plan.instances())
                .flat_map(|instance| blocks.iter().map(move |block| (instance, block)))
            {
                let keys = ConnectionKey::of_block(plan, pipeline, (rank, instance), block);
                new.extend(keys.into_iter().flatten().filter(|&key| self.known.insert(key)));
            }
        }
        let host_of = |rank: Rank| member.job().host_of(rank);
        let (within, between): (Vec<_>, Vec<_>) =
            new.into_iter().partition(|key| host_of(key.from) == host_of(key.to));
        self.place_within_hosts(site, member, &within)?;
        let Some(proxy) = &site.proxy else { return Ok(()) };
        self.place_between_hosts(site, proxy, member.rank(), between)
    }

    /// Each process works out the same places, so only one handle for each rank has to be exchanged.
    fn place_within_hosts(
        &mut self,
        site: &Site,
        member: &mut Member,
        keys: &[ConnectionKey],
    ) -> Result<(), Error> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut ends = vec![0; member.ranks()];
        let mut take = |rank: Rank, bytes: usize| {
            ends[rank.index()] += bytes;
            (ends[rank.index()] - bytes) as u64
        };
        let offsets = Vec::from_iter(keys.iter().map(|key| {
            (take(key.to, key.receiver_bytes()), take(key.from, CONTROL_BYTES as usize))
        }));
        let memory = SharedMemory::for_site(&site.devices, member, |rank| {
            (ends[rank.index()], ends[rank.index()])
        })?;
        let base = |rank: Rank| memory.addresses()[rank.index()];
        for (&key, (receiver, sender)) in keys.iter().zip(offsets) {
            if !member.job().is_remote(key.to) {
                let (receiver, sender_control) = (base(key.to) + receiver, base(key.from) + sender);
                self.reachable.insert(key, Connection { receiver, sender_control });
            }
        }
        self.memory.push(memory);
        Ok(())
    }

    fn place_between_hosts(
        &mut self,
        site: &Site,
        proxy: &Proxy,
        rank: Rank,
        mut keys: Vec<ConnectionKey>,
    ) -> Result<(), Error> {
        keys.retain(|key| key.from == rank || key.to == rank);
        let crossings = Vec::from_iter(keys.iter().map(|key| Crossing {
            peer: if key.from == rank { key.to } else { key.from },
            sends: key.from == rank,
            shape: Shape::Fifo { fifo_bytes: key.fifo_bytes as u64 },
        }));
        let opened = proxy.open(site.devices.of(rank).context(), &crossings)?;
        self.reachable.extend(keys.into_iter().zip(opened).map(|(key, at)| {
            (key, Connection { receiver: at.receiver_control, sender_control: at.sender_control })
        }));
        Ok(())
    }
}
