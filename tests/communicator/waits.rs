//! Who is blamed for a wait, which waits can never end, and waiting for delivery.

use std::thread::sleep;
use std::time::Duration;

use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind};

use crate::on_threads;

const SHORT: Duration = Duration::from_millis(1500);

/// For a rank that makes no call, and would otherwise leave.
fn await_failure(c: &HostCommunicator) -> Error {
    std::iter::repeat_with(|| c.check().map(|_| sleep(Duration::from_millis(10))).err())
        .flatten()
        .next()
        .unwrap()
}

#[test]
fn a_time_out_follows_the_waits_to_the_rank_at_fault() {
    for error in on_threads(4, |c| match c.rank() {
        0 => c.set_timeout(SHORT).and_then(|()| c.recv(&mut [0], 1)).unwrap_err(),
        1 | 2 => c.recv(&mut [0], c.rank() + 1).unwrap_err(),
        _ => await_failure(&c),
    }) {
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Timeout, Some(3)));
        assert!(
            error.to_string().ends_with("rank 3 is at fault, and ranks 1 and 2 were only waiting"),
            "{error}"
        );
    }
}

#[test]
fn a_rank_that_has_only_started_a_receive_is_not_excused() {
    for error in on_threads(3, |c| {
        let _started = (c.rank() == 1).then(|| c.start([0], |g, buffer| g.recv(buffer, 2)));
        match c.rank() {
            0 => c.set_timeout(SHORT).and_then(|()| c.recv(&mut [0], 1)).unwrap_err(),
            _ => await_failure(&c),
        }
    }) {
        assert_eq!(error.rank(), Some(1), "{error}");
    }
}

#[test]
fn waits_are_followed_from_one_communicator_to_another() {
    let errors = on_threads(3, |c| {
        let pair = |ranks: [usize; 2]| c.split(ranks.contains(&c.rank()).then_some(0), 0).unwrap();
        let (low, high) = (pair([0, 1]), pair([1, 2]));
        match c.rank() {
            0 => {
                let low = low.unwrap();
                let error = low.set_timeout(SHORT).and_then(|()| low.barrier()).unwrap_err();
                c.abort();
                Some(error)
            }
            1 => high.unwrap().barrier().err(),
            _ => Some(await_failure(&c)),
        }
    });
    let error = errors[0].as_ref().unwrap();
    assert!(error.to_string().contains("rank 2 of the whole job, which is not in this"), "{error}");
    assert_eq!(error.rank(), None);
}

#[test]
fn a_splits_error_gives_the_number_in_the_whole_job() {
    on_threads(4, |c| {
        let reversed = c.split(Some(0), -(c.rank() as i64)).unwrap().unwrap();
        let Some(pair) = reversed.split((reversed.rank() < 2).then_some(0), 0).unwrap() else {
            return;
        };
        if pair.rank() == 0 {
            let error = pair.recv(&mut [0], 1).unwrap_err();
            assert_eq!(error.rank(), Some(1));
            assert!(
                error.to_string().ends_with("(rank 1 of this split is rank 2 of the whole job)"),
                "{error}"
            );
            assert_eq!(pair.check().unwrap_err().to_string(), error.to_string());
        }
    });
}

#[test]
fn a_cycle_of_blocking_waits_is_a_deadlock_and_no_time_out() {
    type Call = fn(&HostCommunicator) -> Result<(), Error>;
    let cycles: [(usize, Call, &str); 4] = [
        (1, |c| c.recv(&mut [0], 0), "rank 0 waits for rank 0 to send or receive"),
        (3, |c| c.recv(&mut [0], (c.rank() + 1) % 3), "rank 2 waits for rank 0 to send or receive"),
        (
            2,
            |c| c.send(&vec![0_u8; 1 << 24], 1 - c.rank()),
            "rank 1 waits for rank 0 to send or receive",
        ),
        (
            3,
            |c| if c.rank() == 1 { c.recv(&mut [0], 0) } else { c.barrier() },
            "rank 0 waits for rank 1 to make its call",
        ),
    ];
    for (ranks, call, words) in cycles {
        for error in on_threads(ranks, |c| call(&c).unwrap_err()) {
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            assert!(
                error.to_string().starts_with("deadlock: ") && error.to_string().contains(words),
                "{error}"
            );
        }
    }
}

#[test]
fn a_cycle_that_something_else_can_break_is_no_deadlock() {
    // Ranks 0 and 1 wait for each other, but rank 0's wait is that of a started call.
    on_threads(2, |c| {
        if c.rank() == 1 {
            return c.recv(&mut [0], 0).and_then(|()| c.send(&[2], 0)).unwrap();
        }
        let started = c.start([0], |g, buffer| g.recv(buffer, 1)).unwrap();
        assert!(!started.wait_for(Duration::from_secs(1)).unwrap());
        c.send(&[1], 1).unwrap();
        assert_eq!(started.wait().unwrap(), [2]);
    });
    // Each rank blocks as soon as it has passed the token on, which its peer has yet to see.
    on_threads(2, |c| {
        for turn in 0..8 {
            if turn % 2 == c.rank() {
                sleep(Duration::from_millis(35 * turn as u64));
                c.send(&[turn as u32], 1 - c.rank()).unwrap();
            } else {
                c.recv(&mut [0_u32], 1 - c.rank()).unwrap();
            }
        }
    });
}

#[test]
fn a_send_to_a_rank_that_has_left_is_an_error() {
    let mut ranks = HostCommunicator::for_threads(2).unwrap();
    ranks[0].send(&[1], 1).unwrap();
    ranks.pop();
    let error = ranks[0].send(&[1], 1).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Remote, Some(1)));
}

#[test]
fn close_says_whether_what_was_sent_has_been_received() {
    let outcome = |receiver: fn(HostCommunicator) -> Result<(), Error>| {
        let outcomes = on_threads(2, |c| {
            if c.rank() == 1 {
                sleep(Duration::from_millis(200));
                return receiver(c);
            }
            c.with_tag(1).send(&[1], 1)?;
            let started = c.start(vec![2; 1 << 20], |g, buffer| g.with_tag(2).send(buffer, 1))?;
            c.close().and(started.wait().map(drop))
        });
        Vec::from_iter(
            outcomes.into_iter().map(|it| it.map_err(|error| (error.kind(), error.rank()))),
        )
    };
    fn large(c: &HostCommunicator) -> Result<(), Error> {
        c.with_tag(2).recv(&mut vec![0; 1 << 20], 0)
    }
    assert_eq!(
        outcome(|c| c.with_tag(1).recv(&mut [0], 0).and_then(|()| large(&c)).and(c.close())),
        [Ok(()); 2]
    );
    assert_eq!(outcome(|_| Ok(()))[0], Err((ErrorKind::Remote, Some(1))));
    assert_eq!(outcome(|c| large(&c).and(c.close()))[1], Err((ErrorKind::Mismatch, Some(1))));
    for error in on_threads(2, |c| c.send(&[1], 1 - c.rank()).and_then(|()| c.close()).unwrap_err())
    {
        assert!(error.to_string().starts_with("deadlock"), "{error}");
    }
}
