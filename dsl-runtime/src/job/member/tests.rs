//! Members on threads. Those that pass descriptors are told to take each other for other processes.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringsmith_compiler::ErrorKind;
use ringsmith_compiler::internal::Rank;

use super::Member;
use crate::job::board::MAILBOX_BYTES;
use crate::job::{Invitation, MAX_RANKS, Origin, UniqueId};
use crate::shared::Segment;

fn on_threads<T: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    std::thread::scope(|scope| items.into_iter().for_each(|item| _ = scope.spawn(|| work(item))));
}

fn pair() -> [Member; 2] {
    Member::for_threads(2, "").unwrap().try_into().ok().unwrap()
}

#[test]
fn the_largest_job_takes_little_memory() {
    let members = Member::for_threads(MAX_RANKS, "").unwrap();
    let last = members[MAX_RANKS - 1].job();
    assert_eq!((last.ranks(), last.ranks_per_node()), (4096, 4096));
    assert!(last.is_one_process() && last.process_of(Rank(4095)) == 0);
    assert!(rustix::fs::fstat(last.segment().descriptor()).unwrap().st_blocks * 512 < 16 << 20);
    assert!(size_of::<Member>() + size_of_val(&**last) < 1024);
    assert!(Member::for_threads(MAX_RANKS + 1, "").is_err());
}

#[test]
fn more_ranks_than_a_byte_counts_join_by_an_id() {
    let (id, ranks) = (UniqueId::unaddressed().unwrap(), 260);
    on_threads(0..ranks, |rank| {
        let invitation = Invitation::new(id, rank, ranks);
        let mut member = Member::join(&invitation, Origin::Invitation, "", &|| Ok(())).unwrap();
        assert!(member.job().is_one_process());
        assert!(member.exchange_value(rank).unwrap().into_iter().eq(0..ranks));
        member.finish_call();
    });
}

#[test]
fn mail_is_ahead_until_this_rank_joins_its_exchange() {
    let [mut first, mut second] = pair();
    let (job, mail) = (first.job().clone(), Vec::from_iter((0..700).map(|at| at as u8)));
    assert_eq!(job.mail_ahead(), None);
    std::thread::scope(|scope| {
        scope.spawn(|| (second.exchange(&mail).unwrap(), second.all_give(1).unwrap()));
        let found = std::iter::repeat_with(|| job.mail_ahead()).flatten().next();
        assert_eq!(found, Some((Rank(1), mail[..MAILBOX_BYTES].to_vec())));
        first.exchange(&mail).unwrap();
        while !job.board.has_announced(Rank(1), first.latest_call() + 1) {
            std::thread::yield_now();
        }
        assert_eq!(job.mail_ahead(), None, "a vote is no exchange");
        first.all_give(1).unwrap();
    });
}

#[test]
fn mail_ahead_is_never_torn_stale_or_from_a_later_mailbox() {
    let members = pair();
    let (job, is_over) = (members[0].job().clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let joined = job.board.finished(Rank(0)) / 2;
                let Some((_, mail)) = job.mail_ahead() else { continue };
                let rounds = mail.as_chunks().0;
                assert_eq!(rounds, [rounds[0]; MAILBOX_BYTES / 8]);
                assert!(u64::from_ne_bytes(rounds[0]) >= joined);
            }
        });
        on_threads(members, |mut member| {
            for round in 0..500_u64 {
                member.exchange(bytemuck::cast_slice(&[round; 100])).unwrap();
                member.finish_call();
            }
        });
        is_over.store(true, Relaxed);
    });
}

#[test]
fn descriptors_reach_every_rank_of_the_other_processes() {
    let ranks = 24;
    on_threads(Member::for_threads(ranks, "").unwrap(), |mut member| {
        let (rank, file) = (member.rank().index(), Segment::new().unwrap());
        file.allocate(0, 1 + rank).unwrap();
        let peers = Vec::from_iter((0..ranks).filter(|other| other / 2 != rank / 2));
        let own = (rank % 3 != 0).then(|| file.descriptor());
        let all = member.pass_descriptors(own, &peers).unwrap();
        for (other, file) in all.iter().enumerate() {
            let bytes = file.as_ref().map(|file| rustix::fs::fstat(file).unwrap().st_size as usize);
            assert_eq!(bytes, (peers.contains(&other) && other % 3 != 0).then_some(1 + other));
        }
        assert!(member.exchange_descriptors(own).unwrap().iter().all(Option::is_none));
        member.finish_call();
    });
}

#[test]
fn passing_descriptors_ends_when_a_peer_goes_or_stalls() {
    for (leaves, kind) in [(true, ErrorKind::Remote), (false, ErrorKind::Timeout)] {
        let [mut first, mut second] = pair();
        first.set_timeout(Duration::from_secs(if leaves { 60 } else { 1 }));
        let peer = std::thread::spawn(move || {
            let _ = second.exchange_value([1_u8; 32]);
            (!leaves).then_some(second)
        });
        let (started, file) = (Instant::now(), std::io::pipe().unwrap().0);
        let error = first.pass_descriptors(Some(file.as_fd()), &[1]).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains("rank 1") && started.elapsed().as_secs() < 30);
        peer.join().unwrap();
    }
}
