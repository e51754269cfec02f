//! What bindings to other languages use: stores, receives from any rank, and their own refusals and waits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringsmith::prelude::*;
use ringsmith::raw::RawCall;
use ringsmith::{DataType, Error, ErrorKind, Invitation, Pending, Store};

use crate::on_threads;

#[derive(Default)]
struct Map(Mutex<HashMap<String, Vec<u8>>>);

impl Store for Map {
    fn set(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.0.lock().unwrap().insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }
}

fn join_all(invitations: impl Iterator<Item = Invitation>) -> Vec<Result<HostCommunicator, Error>> {
    let threads = invitations.map(|it| thread::spawn(move || HostCommunicator::join(&it)));
    Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn a_store_serves_one_job_after_another_whatever_became_of_the_last() {
    let store = Arc::new(Map::default());
    let invite = |rank, ranks| Invitation::through_store(store.clone(), rank, ranks);
    let impatient = [0, 2].map(|rank| invite(rank, 3).with_timeout(Duration::from_millis(300)));
    for outcome in join_all(impatient.into_iter()) {
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Timeout, Some(1)), "{error}");
    }
    for outcome in join_all([invite(0, 2), invite(1, 3)].into_iter()) {
        assert!(outcome.unwrap_err().to_string().contains("expects 3"));
    }
    for ranks in [3, 3, 1, 4, 2] {
        let all = Vec::from_iter(
            join_all((0..ranks).map(|it| invite(it, ranks))).into_iter().map(Result::unwrap),
        );
        all[0].group(|g| all.iter().try_for_each(|comm| g.on(comm).barrier())).unwrap();
    }
}

#[test]
fn errors_give_the_number_that_a_rank_has_in_the_whole_job() {
    let store = Arc::new(Map::default());
    let invite = |rank| Invitation::through_store(store.clone(), rank, 2);
    let error = HostCommunicator::join(&invite(0).with_job_ranks([5])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    let alone = invite(0).with_job_ranks([5, 9]).with_timeout(Duration::from_millis(10));
    assert!(HostCommunicator::join(&alone).unwrap_err().to_string().contains("is rank 9 of"));
    let comm = join_all((0..2).map(|it| invite(it).with_job_ranks([5, 9]))).remove(0).unwrap();
    assert!(comm.check_present(&[0]).is_ok());
    assert_eq!(comm.check_present(&[0, 1]).unwrap_err().rank(), Some(1));
    let error = comm.barrier().unwrap_err().to_string();
    assert!(error.ends_with("rank 1 of this split is rank 9 of the whole job)"), "{error}");
}

/// `buffer` must outlive what it returns.
fn receive(comm: &HostCommunicator, buffer: &mut [u64], from: Option<usize>, tag: u32) -> Pending {
    let (address, count) = (buffer.as_mut_ptr() as u64, buffer.len());
    let call = match from {
        Some(peer) => RawCall::recv(address, count, DataType::U64, peer),
        None => RawCall::recv_from_any(address, count, DataType::U64),
    };
    // SAFETY: the tests leave each buffer alone until they have waited for its receive.
    unsafe { comm.start_raw_lazily(&[call.with_tag(tag)]) }.unwrap()
}

fn source(pending: Pending) -> Result<Option<usize>, Error> {
    pending.wait_for(Duration::MAX).map(|_| pending.source())
}

#[test]
fn a_message_meets_the_earliest_receive_that_would_take_it() {
    let all = HostCommunicator::for_threads(3).unwrap();
    let mut buffers = [[0]; 3];
    let from = [Some(2), None, Some(2)].into_iter().zip(&mut buffers);
    let receives = Vec::from_iter(from.map(|(from, buffer)| receive(&all[0], buffer, from, 7)));
    (1..=3).for_each(|value| all[2].with_tag(7).send(&[value as u64], 0).unwrap());
    assert!(receives.into_iter().map(|it| source(it).unwrap()).eq([None, Some(2), None]));
    assert_eq!(buffers, [[1], [2], [3]]);
}

#[test]
fn a_receive_from_any_rank_takes_its_tag_even_from_what_was_set_aside() {
    const LARGE: usize = 1 << 20;
    on_threads(3, |comm| {
        if comm.rank() > 0 {
            let send = |tag: u32| comm.with_tag(tag).send(&vec![comm.rank() as u64; LARGE], 0);
            return [1, 2].into_iter().try_for_each(send).unwrap();
        }
        let mut buffer = vec![0; LARGE];
        for tag in [2, 1] {
            let mut sources = [0; 2].map(|_| {
                let source = source(receive(&comm, &mut buffer, None, tag)).unwrap().unwrap();
                assert!(buffer.iter().all(|&value| value == source as u64));
                source
            });
            sources.sort();
            assert_eq!(sources, [1, 2]);
        }
    });
}

#[test]
fn a_receive_from_any_rank_fails_only_when_the_last_has_left() {
    let mut all = HostCommunicator::for_threads(3).unwrap();
    let mut buffer = [0];
    let pending = receive(&all[0], &mut buffer, None, 0);
    all.truncate(2);
    assert!(!pending.wait_for(Duration::from_millis(400)).unwrap());
    all.truncate(1);
    assert_eq!(source(pending).unwrap_err().kind(), ErrorKind::Remote);
}

#[test]
fn a_callers_own_refusal_takes_its_place_in_the_order() {
    let errors = on_threads(2, |comm| {
        if comm.rank() == 1 {
            comm.refuse("its list was empty").unwrap();
        }
        comm.barrier().unwrap_err()
    });
    assert_eq!((errors[0].kind(), errors[0].rank()), (ErrorKind::Mismatch, Some(1)));
    assert!(errors[0].to_string().contains("its list was empty"), "{}", errors[0]);
}

#[test]
fn a_callers_own_time_out_names_the_rank_and_can_end_the_job() {
    let all = HostCommunicator::for_threads(2).unwrap();
    let (pending, brief) =
        (all[0].start((), |g, ()| g.barrier()).unwrap(), Duration::from_millis(100));
    // A wait is published only once it has lasted a while.
    let explain = || pending.wait_for(brief).map(|_| all[0].explain_wait(brief)).unwrap();
    let error = std::iter::repeat_with(explain).take(600).find(|it| it.rank() == Some(1)).unwrap();
    assert!(all[1].abort_handle().failure().is_none());
    all[0].abort_handle().end_with(error);
    assert_eq!(all[1].abort_handle().failure().unwrap().kind(), ErrorKind::Timeout);
    assert_eq!(pending.wait().unwrap_err().rank(), Some(1));
}
