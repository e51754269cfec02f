//! The sends and receives that a process's ranks have made, until they are launched.
//!
//! Ranks that share a GPU may share a stream, where a kernel that waits would hold up the very one that
//! it waits for. So within a process, such a rank's transfer is launched only together with its other
//! end. All others are launched at once.

use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use smallvec::SmallVec;

use super::driver::CurrentContext;
use super::launcher::OnLoan;
use super::lock;
use super::mesh::{Posted, Purpose, queues};
use super::order::{Among, Submission};
use super::setup::{Offer, Sites};
use super::site::Site;
use crate::job::Member;

/// One rank's transfers.
struct Pending {
    rank: Rank,
    site: Weak<Site>,
    /// Its place in that site's grid.
    z: usize,
    /// The one that has posted them.
    thread: Option<ThreadId>,
    submissions: Vec<Submission>,
    /// [Sorted](Posted::sort).
    waiting: Vec<Posted>,
    /// Those for the next launch, likewise.
    chosen: Vec<Posted>,
}

/// In order of rank.
#[derive(Default)]
pub(super) struct Transfers(Vec<Pending>);

/// Whether a transfer waits on the host for its other end.
fn needs_match(sites: &Sites, rank: Rank, peer: Rank) -> bool {
    sites.is_local(peer) && !(sites.is_alone(rank) && sites.is_alone(peer))
}

impl Transfers {
    /// Those of this rank's process. All ranks call this together.
    pub(super) fn join(
        member: &mut Member,
        site: &Arc<Site>,
        z: usize,
    ) -> Result<Arc<Mutex<Self>>, Error> {
        let own = Offer::new(Arc::new(Mutex::new(Self::default())));
        let (rank, tickets) = (member.rank(), member.exchange_value(own.ticket)?);
        let shared: Arc<Mutex<Self>> = Offer::take(tickets[member.job().process_of(rank)])?;
        let (site, (submissions, waiting, chosen)) = (Arc::downgrade(site), Default::default());
        let mut all = lock(&shared);
        let place = all.0.partition_point(|other| other.rank < rank);
        all.0.insert(place, Pending { rank, site, z, thread: None, submissions, waiting, chosen });
        drop(all);
        member.exchange(&[]).map(|_| shared)
    }

    fn place(&self, rank: Rank) -> usize {
        self.0.partition_point(|other| other.rank < rank)
    }

    /// They must stay on loan until they are launched or withdrawn.
    pub(super) fn post(&mut self, rank: Rank, submissions: &[Submission], transfers: &[Posted]) {
        let place = self.place(rank);
        let pending = &mut self.0[place];
        pending.thread = Some(std::thread::current().id());
        pending.submissions.extend_from_slice(submissions);
        pending.waiting.extend(transfers);
        Posted::sort(&mut pending.waiting);
        // Which transfers meet when depends on timing, and must not decide what is allocated.
        pending.chosen.reserve(transfers.len());
    }

    pub(super) fn withdraw(&mut self, rank: Rank) {
        let place = self.place(rank);
        let Pending { submissions, waiting, chosen, .. } = &mut self.0[place];
        (*submissions, *waiting, *chosen) = Default::default();
    }

    /// Those of `rank` that have yet to meet their other ends, unless it is none.
    pub(super) fn waiting(&self, rank: Rank) -> &[Posted] {
        &self.0[self.place(rank)].waiting
    }

    /// One of `rank`'s that waits for its other end.
    pub(super) fn unmatched(&self, sites: &Sites, rank: Rank) -> impl Iterator<Item = &Posted> {
        self.waiting(rank).iter().filter(move |it| needs_match(sites, rank, it.peer))
    }

    /// Launches all that can be, and returns whether any has met its other end.
    pub(super) fn launch(&mut self, sites: &Sites, loan: OnLoan) -> Result<bool, Error> {
        let has_matches = self.choose(|this, Pending { rank, .. }, queue| {
            let (peer, sends) = queue[0].queue();
            if !needs_match(sites, *rank, peer) {
                return 0;
            }
            let (theirs, other_end) = (this.waiting(peer), (*rank, !sends));
            theirs.partition_point(|it| it.queue() <= other_end)
                - theirs.partition_point(|it| it.queue() < other_end)
        });
        if has_matches {
            // They may be on GPUs that the caller knows nothing of.
            let _context = CurrentContext::save()?;
            self.0
                .iter_mut()
                .flat_map(|pending| &mut pending.submissions)
                .for_each(|it| it.binds = true);
            self.launch_chosen(loan)?;
        }
        // These may wait for long, so they come last, and are joined only with their own group's.
        let thread = Some(std::thread::current().id());
        let is_free = |this: &Self, pending: &Pending| {
            pending.thread == thread && this.unmatched(sites, pending.rank).next().is_none()
        };
        if self.choose(|this, pending, queue| if is_free(this, pending) { queue.len() } else { 0 })
        {
            self.launch_chosen(loan)?;
        }
        Ok(has_matches)
    }

    /// Takes `count` from the start of each queue, and returns whether that is any.
    fn choose(&mut self, count: impl Fn(&Self, &Pending, &[Posted]) -> usize) -> bool {
        for place in 0..self.0.len() {
            let mut chosen = std::mem::take(&mut self.0[place].chosen);
            let pending = &self.0[place];
            chosen.clear();
            chosen.extend(
                queues(&pending.waiting)
                    .flat_map(|queue| queue.iter().take(count(self, pending, queue))),
            );
            self.0[place].chosen = chosen;
        }
        self.0.iter().any(|pending| !pending.chosen.is_empty())
    }

    fn launch_chosen(&mut self, loan: OnLoan) -> Result<(), Error> {
        while let Some(site) =
            self.0.iter().find(|it| !it.chosen.is_empty()).and_then(|it| it.site.upgrade())
        {
            let is_here = |pending: &Pending| {
                !pending.chosen.is_empty() && pending.site.as_ptr() == Arc::as_ptr(&site)
            };
            let here = self.0.iter().filter(|pending| is_here(pending));
            let of_site =
                self.0.iter().filter(|pending| pending.site.as_ptr() == Arc::as_ptr(&site));
            let most_at_once = of_site.map(|pending| pending.waiting.capacity()).sum();
            let among = SmallVec::<[usize; 32]>::from_iter(here.clone().map(|pending| pending.z));
            let submissions = here.clone().flat_map(|pending| &pending.submissions);
            site.launch(
                &mut lock(&site.state),
                (Among::Some(&among), loan),
                submissions,
                |state, launcher, submission, capture| {
                    let mesh = state.mesh(Purpose::Messages)?;
                    mesh.reserve(most_at_once);
                    let chosen = here.map(|it| (it.z, &it.chosen[..]));
                    // They run together, and go by each rank's first.
                    let calls = chosen.clone().map(|(z, chosen)| (z, chosen[0].signature()));
                    let work = || mesh.launch(launcher, site.watch.watchdog(submission), chosen);
                    site.timed((&submission.stream, capture), calls, || Ok(()), work)
                },
            )?;
            for Pending { submissions, waiting, chosen, .. } in
                self.0.iter_mut().filter(|pending| is_here(pending))
            {
                let mut launched = chosen.drain(..).peekable();
                waiting.retain(|transfer| {
                    launched.next_if(|next| next.number == transfer.number).is_none()
                });
                if waiting.is_empty() {
                    submissions.clear();
                }
            }
        }
        Ok(())
    }
}
