//! Windows that all ranks make together: registered buffers, and native algorithms' memory.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringsmith_compiler::Error;

use super::CudaExecutor;
use crate::call::Region;
use crate::cuda::driver::{Memory, quiet};
use crate::cuda::launcher::OnLoan;
use crate::cuda::lock;
use crate::cuda::order::Among;
use crate::cuda::registry::{Holder, Lease};
use crate::cuda::setup::{self, Contents, GpuWindow, Offer, Owned, Setup, Stop};
use crate::cuda::site::State;
use crate::job::Member;

/// How long an allocation waits for earlier calls, so that it can free the buffers that they used.
const PATIENCE: Duration = Duration::from_secs(2);

/// A caller's memory, which is registered for as long as the caller has this.
pub(in crate::cuda) struct Enrolment {
    memory: Arc<Memory>,
    /// Once peers have mapped it.
    pub(in crate::cuda) lease: OnceLock<Lease>,
}

impl CudaExecutor {
    pub(in crate::cuda) fn enrol(&mut self, memory: &Arc<Memory>) -> Arc<Enrolment> {
        let enrolment = Arc::new(Enrolment { memory: memory.clone(), lease: OnceLock::new() });
        self.enrolled.retain(|other| other.strong_count() > 0);
        if self.site.takes_tokens() {
            self.enrolled.push_back(Arc::downgrade(&enrolment));
        }
        enrolment
    }

    /// Makes windows of each rank's first enrolment, then of its second, and so on up to the `most` that any
    /// has. All ranks call this together.
    ///
    /// A window lasts until all its ranks have dropped it, so only memory of one size goes into each. What a
    /// rank has freed is then never kept by less than as much of a peer's.
    pub(in crate::cuda) fn share_enrolled(
        &mut self,
        member: &mut Member,
        most: usize,
    ) -> Result<(), Error> {
        for _ in 0..most {
            let own = self.enrolled.pop_front().and_then(|it| it.upgrade());
            let offer = own.as_ref().map(|own| Offer::new(own.memory.clone()));
            let bytes = own.as_ref().map_or(0, |own| own.memory.region().bytes as u64);
            let all = member.exchange_value([offer.as_ref().map_or(0, |it| it.ticket), bytes])?;
            for size in BTreeSet::from_iter(all.iter().map(|&[_, bytes]| bytes)) {
                let of_size = |&[ticket, bytes]: &[u64; 2]| if bytes == size { ticket } else { 0 };
                let lease = self.share_tickets(member, &Vec::from_iter(all.iter().map(of_size)))?;
                if let Some((own, lease)) = own.as_ref().zip(lease).filter(|_| bytes == size) {
                    own.lease.get_or_init(|| lease);
                }
            }
        }
        Ok(())
    }

    fn share_tickets(&self, member: &mut Member, tickets: &[u64]) -> Result<Option<Lease>, Error> {
        let leases = self.together(member, |setup| {
            self.remove_dropped(setup, false, PATIENCE.min(setup.timeout() / 4))?;
            let Some(window) = setup.window_on(tickets)? else { return Ok(Vec::new()) };
            let added =
                lock(&self.site.state).registry.add(setup, &Arc::new(window), Holder::Caller);
            // With no room for it, it is an ordinary buffer.
            Ok(Stop::sort(added)?.unwrap_or_default())
        })?;
        Ok(leases.get(self.z).cloned())
    }

    /// Gives this rank `bytes` of zeros, having freed what all ranks have dropped. If a rank has no
    /// memory, all get an error and can go on.
    pub(in crate::cuda) fn allocate(
        &self,
        member: &mut Member,
        bytes: usize,
        holder: Holder,
    ) -> Result<(Arc<GpuWindow>, Lease), Error> {
        let sizes = member.exchange_value(bytes.max(1))?;
        let (window, leases) = self.together(member, |setup| {
            self.remove_dropped(setup, false, PATIENCE.min(setup.timeout() / 4))?;
            let window = Arc::new(setup.window(Contents::Zeros, |rank| sizes[rank.index()])?);
            lock(&self.site.state)
                .registry
                .add(setup, &window, holder)
                .map(|leases| (window, leases))
        })?;
        Ok((window, leases[self.z].clone()))
    }

    /// The native algorithm that is running may have launched kernels on a window, and then dropped it.
    pub(in crate::cuda) fn note_native_launches(&self) -> Result<(), Error> {
        let own = (Among::Some(&[self.z]), OnLoan::NOTHING);
        let mark = |submission| {
            self.site.launch(
                &mut lock(&self.site.state),
                own,
                std::iter::once(submission),
                |_, _, _, _| Ok(()),
            )
        };
        self.native.iter().try_for_each(mark)
    }

    /// Lets peers address `region`, which the caller has allocated. It has no lease if some cannot.
    pub(in crate::cuda) fn register(
        &self,
        member: &mut Member,
        region: Region,
    ) -> Result<Option<Lease>, Error> {
        let owned =
            member.exchange_value(Owned::describe(&self.site.sites, &self.site.gpu, region))?;
        let leases = self.together(member, |setup| {
            let Some(window) = setup.adopt(&owned)? else { return Ok(Vec::new()) };
            lock(&self.site.state).registry.add(setup, &Arc::new(window), Holder::Owner)
        })?;
        Ok(leases.get(self.z).cloned())
    }

    /// Waits for this rank's calls, and then has every peer let go of what all have dropped.
    pub(in crate::cuda) fn deregister(&self, member: &mut Member) -> Result<(), Error> {
        self.drain(member.timeout)?;
        member.exchange(&[])?;
        self.together(member, |setup| Ok(self.remove_dropped(setup, true, Duration::ZERO)?))
    }

    pub(in crate::cuda) fn together<T: Clone + Send + Sync + 'static>(
        &self,
        member: &mut Member,
        step: impl FnOnce(&mut Setup<'_>) -> Result<T, Stop>,
    ) -> Result<T, Error> {
        setup::together(member, &self.site.sites, &self.site.gpu, step)
    }

    /// Only collective calls reach into peers' windows, and the site's ranks have those in common.
    fn remove_dropped(
        &self,
        setup: &mut Setup<'_>,
        with_owners: bool,
        patience: Duration,
    ) -> Result<(), Error> {
        let State { order, registry, .. } = &mut *lock(&self.site.state);
        let may_go = |holder| match holder {
            Holder::Runtime => false,
            Holder::Caller => true,
            Holder::Owner => with_owners,
            Holder::Native => !order.has_graphs(),
        };
        let latest = order.latest(self.z);
        registry.remove_dropped(setup, may_go, || {
            quiet::poll(|| latest.has_ended(), |waited| waited < patience)
        })?;
        quiet::collect();
        Ok(())
    }
}
