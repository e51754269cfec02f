//! A call that one rank refuses, and others make.

use std::sync::Barrier;

use ringsmith::prelude::*;
use ringsmith::raw::RawCall;
use ringsmith::{DataType, Error, ErrorKind, Operator, Options};

use crate::on_threads;

type Call = fn(&HostCommunicator) -> Result<(), Error>;

fn sum(c: &HostCommunicator, value: i32) -> Result<i32, Error> {
    let mut total = [0];
    c.all_reduce(&[value], &mut total, ReduceOp::Sum).map(|()| total[0])
}

fn wrong_length(c: &HostCommunicator) -> Result<(), Error> {
    c.all_reduce(&[1], &mut [0; 2], ReduceOp::Sum)
}

/// Each way in which a rank can fail to make an allreduce.
const REFUSALS: [Call; 8] = [
    wrong_length,
    |c| c.broadcast_in_place(&mut [1], 7),
    |c| c.all_to_all_v(&[1], &[], &mut [0], &[]),
    |c| {
        c.with_options(&Options::new().with_algorithm("none"))
            .all_reduce_in_place(&mut [1], ReduceOp::Sum)
    },
    |c| {
        let mut buffer = [1];
        c.group(|g| g.all_reduce_in_place(&mut buffer, ReduceOp::Sum).and(g.send(&[1], 7)))
    },
    |c| c.start([1, 1], |g, buffer| g.all_gather_in_place(buffer))?.wait().map(drop),
    // SAFETY: the call is refused.
    |c| unsafe { c.call_raw(&[RawCall::all_reduce(0, 0, 1, DataType::I32, Operator::Sum)]) },
    // SAFETY: the calls are refused.
    |c| unsafe { c.call_raw(&[RawCall::send(0, 1, DataType::I32, 0), RawCall::barrier()]) },
];

#[track_caller]
fn assert_blames(outcome: Result<i32, Error>, rank: usize) {
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(rank)), "{error}");
    assert!(error.to_string().starts_with(&format!("rank {rank} has refused a call")), "{error}");
}

#[test]
fn the_next_call_is_never_paired_with_the_refused_one() {
    for (refuser, refuse) in (0..3).cycle().zip(REFUSALS) {
        on_threads(3, |c| {
            assert_eq!(sum(&c, 1).unwrap(), 3);
            if c.rank() == refuser {
                assert_eq!(refuse(&c).unwrap_err().kind(), ErrorKind::InvalidArgument);
            }
            assert_blames(sum(&c, 1), refuser);
        });
    }
}

#[test]
fn peers_are_told_why_even_if_it_makes_no_other_call() {
    let all_told = Barrier::new(3);
    on_threads(3, |c| {
        let outcome = if c.rank() == 1 { wrong_length(&c).map(|()| 0) } else { sum(&c, 1) };
        all_told.wait();
        assert!(outcome.as_ref().unwrap_err().to_string().contains("output has 2 elements"));
        assert_blames(c.check().map(|_| 0), 1);
    });
}

#[test]
fn if_all_refuse_the_communicator_stays_usable() {
    on_threads(3, |c| {
        for (value, refuse) in (1..).zip(REFUSALS) {
            // A rank that is early has refused the call before a peer has made the one before.
            if c.rank() == 0 && value < 3 {
                std::thread::sleep(std::time::Duration::from_millis(250));
            }
            let started =
                c.start([value], |g, it| g.all_reduce_in_place(it, ReduceOp::Sum)).unwrap();
            refuse(&c).unwrap_err();
            assert_eq!(sum(&c, value).unwrap(), 3 * value);
            assert_eq!(started.wait().unwrap(), [3 * value]);
        }
    });
}

#[test]
fn ranks_that_refuse_different_calls_of_a_group_are_not_in_step() {
    on_threads(2, |c| {
        let (mut first, mut second) = ([0; 2], [0; 2]);
        let outcome = c.group(|g| {
            let _ = g.all_reduce(&[1], &mut first[..1 + c.rank()], ReduceOp::Sum);
            let _ = g.all_reduce(&[2], &mut second[..2 - c.rank()], ReduceOp::Sum);
            Ok(0)
        });
        assert_blames(outcome, 1);
        assert_eq!([first, second], [[0; 2]; 2]);
    });
}

#[test]
fn a_group_that_is_given_up_counts_even_after_a_refusal_that_all_share() {
    on_threads(2, |c| {
        let (mut wrong, mut total) = ([0; 2], [0]);
        let outcome = c.group(|g| {
            g.all_reduce(&[1], &mut wrong, ReduceOp::Sum).unwrap_err();
            g.all_reduce(&[1], &mut total, ReduceOp::Sum)?;
            if c.rank() == 0 { g.send(&[1], 7).map(|()| 0) } else { Ok(0) }
        });
        assert_blames(if c.rank() == 0 { sum(&c, 5) } else { outcome }, 0);
    });
}

#[test]
fn a_refused_send_has_no_place_in_the_order() {
    on_threads(2, |c| {
        if c.rank() == 0 {
            c.send(&[1], 2).unwrap_err();
        }
        assert_eq!(sum(&c, 1).unwrap(), 2);
    });
}
