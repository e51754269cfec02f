//! Started calls and tags, for any job of at least two ranks.

use std::time::{Duration, Instant};

use ringsmith::prelude::*;
use ringsmith::{Error, Pending};

/// More than any FIFO holds, and ragged.
const LARGE: usize = 700_001;

fn numbers(seed: usize, count: usize) -> Vec<u32> {
    (0..count as u32).map(|at| at.wrapping_mul(40_503).wrapping_add(seed as u32)).collect()
}

/// Waits without lending a hand, since `test` does none of the work.
fn watch<T>(pending: Pending<T>) -> Result<T, Error> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !pending.test()? {
        assert!(Instant::now() < deadline, "the calls made no progress");
        std::thread::sleep(Duration::from_millis(1));
    }
    pending.wait()
}

pub(crate) fn overlap(c: &HostCommunicator) -> Result<(), Error> {
    let (rank, n) = (c.rank(), c.ranks());
    let (next, before) = ((rank + 1) % n, (rank + n - 1) % n);
    let messages = [(1, LARGE), (2, 0), (1, 5), (u32::MAX, LARGE), (0, 3)];
    let mut sends = Vec::new();
    for (tag, count) in messages {
        let data = numbers(rank + count, count);
        sends.push(c.start(data, |g, data| g.with_tag(tag).send(data, next))?);
    }
    let sum =
        c.start(vec![rank as u32; LARGE], |g, it| g.all_reduce_in_place(it, ReduceOp::Sum))?;
    assert!(watch(sum)? == vec![(n * (n - 1) / 2) as u32; LARGE]);

    // The parts of an all-to-all-v pass the sends that nobody has received.
    let (shares, mut all) = (Vec::from_iter((0..n).map(|at| at..at + 1)), vec![0; n]);
    c.all_gather_v(&[rank as u32], &mut all, &shares)?;
    assert!(all.into_iter().eq(0..n as u32));
    for (tag, count) in [3, 4, 0, 1, 2].map(|at| messages[at]) {
        let receive = c.start(vec![0_u32; count], |g, it| g.with_tag(tag).recv(it, before))?;
        assert!(watch(receive)? == numbers(before + count, count), "tag {tag}, {count} elements");
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;

    // Here the second message is received first, with nothing else to move the first aside.
    let both = c.start([numbers(1, LARGE), numbers(2, LARGE)], |g, [first, second]| {
        g.with_tag(1).send(first, next).and(g.with_tag(2).send(second, next))
    })?;
    for tag in [2, 1] {
        let mut received = vec![0_u32; LARGE];
        c.with_tag(tag).recv(&mut received, before)?;
        assert!(received == numbers(tag as usize, LARGE));
    }
    both.wait().map(drop)
}
