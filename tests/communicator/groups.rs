use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind, Host};

use crate::{data, on_threads, sums};

/// Far more than a FIFO holds, so a send alone would wait for its receive.
const LONG: usize = 300_000;

/// What a library might offer: it groups its own calls, whether or not its caller does.
fn shift<'buf>(
    c: &impl Calls<'buf, Host>,
    peers: [usize; 2],
    sent: &'buf [i64],
    received: &'buf mut [i64],
) -> Result<(), Error> {
    c.group(|g| g.send(sent, peers[0]).and(g.recv(received, peers[1])))
}

#[test]
fn nested_groups_launch_together_so_that_sends_and_receives_cannot_deadlock() {
    for ranks in [1, 2, 3] {
        on_threads(ranks, |c| {
            let (next, previous) = ((c.rank() + 1) % ranks, (c.rank() + ranks - 1) % ranks);
            let (own, mut sum) = (data(c.rank(), LONG), data(c.rank(), 10));
            let [mut first, mut second, mut third] = [LONG, 5, LONG].map(|length| vec![0; length]);
            c.group(|g| {
                g.group(|inner| inner.send(&own, next))?;
                g.send(&own[..5], next)?;
                g.all_reduce_in_place(&mut sum, ReduceOp::Sum)?;
                g.recv(&mut first, previous)?;
                g.recv(&mut second, previous)?;
                shift(g, [previous, next], &own, &mut third)
            })
            .unwrap();
            assert!(
                [first, second, third]
                    == [data(previous, LONG), data(previous, 5), data(next, LONG)]
            );
            assert_eq!(sum, sums(ranks, 10));
        });
    }
}

#[test]
fn one_thread_drives_all_ranks_through_any_number_of_queued_calls() {
    let ranks = HostCommunicator::for_threads(3).unwrap();
    let lengths = || (0..100).map(|call| call * call * 7);
    let buffers = |rank| Vec::from_iter(lengths().map(|length| data(rank, length)));
    let mut buffers = [0, 1, 2].map(buffers);
    ranks[0]
        .group(|g| {
            for (rank, buffers) in ranks.iter().zip(&mut buffers) {
                buffers
                    .iter_mut()
                    .try_for_each(|buffer| g.on(rank).all_reduce_in_place(buffer, ReduceOp::Sum))?;
            }
            Ok(())
        })
        .unwrap();
    let expected = Vec::from_iter(lengths().map(|length| sums(3, length)));
    assert!(buffers.iter().all(|found| *found == expected));
}

#[test]
fn a_group_that_fails_or_panics_launches_nothing() {
    let c = HostCommunicator::for_threads(1).unwrap().remove(0);
    let mut output = [0];
    let error = c.group(|g| g.all_gather(&[1], &mut output).and(c.barrier())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidUsage);
    let panics =
        || c.group::<()>(|g| g.all_gather(&[2], &mut output).map(|()| panic!("on purpose")));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    c.barrier().unwrap();
    assert_eq!(output, [0]);
}

#[test]
fn an_all_to_all_v_keeps_its_place_and_never_meets_a_send() {
    let shares = [0..1, 1..2];
    on_threads(2, |c| {
        let (input, [mut output, mut word, mut sum]) = ([c.rank() as i32; 2], [[9; 2]; 3]);
        match c.rank() {
            0 => c.group(|g| {
                g.send(&[7], 1)?;
                g.all_to_all_v(&input, &shares, &mut output, &shares)?;
                g.all_reduce_in_place(&mut sum, ReduceOp::Sum)
            }),
            _ => (c.all_to_all_v(&input, &shares, &mut output, &shares))
                .and_then(|()| c.all_reduce_in_place(&mut sum, ReduceOp::Sum))
                .and_then(|()| c.recv(&mut word[..1], 0)),
        }
        .unwrap();
        assert_eq!((output, sum, word[0]), ([0, 1], [18; 2], [9, 7][c.rank()]));

        // A send that is small enough not to wait for its receive, which comes afterwards.
        if c.rank() == 0 {
            c.send(&[8], 1).unwrap();
        }
        c.all_to_all_v(&[5 + c.rank() as i32; 2], &shares, &mut output, &shares).unwrap();
        if c.rank() == 1 {
            c.recv(&mut word[..1], 0).unwrap();
        }
        assert_eq!((output, word[0]), ([5, 6], [9, 8][c.rank()]));
    });
}

#[test]
fn a_call_that_goes_round_its_group_is_refused() {
    let c = HostCommunicator::for_threads(1).unwrap().remove(0);
    assert_eq!(c.group(|_| c.barrier()).unwrap_err().kind(), ErrorKind::InvalidUsage);
}
