use ringsmith::algorithms::allreduce_double_tree;
use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind, Invitation, UniqueId};

use crate::{data, on_threads, sums};

/// Makes every collective call, in place or not, and checks its result.
fn every_collective(
    c: &HostCommunicator,
    count: usize,
    root: usize,
    in_place: bool,
) -> Result<(), Error> {
    let (rank, n) = (c.rank(), c.ranks());
    let (own, is_root, sum) = (rank * count..(rank + 1) * count, rank == root, ReduceOp::Sum);
    let (small, large) = (data(rank, count), data(rank, n * count));
    let gathered = Vec::from_iter((0..n).flat_map(|rank| data(rank, count)));
    let swapped =
        Vec::from_iter((0..n).flat_map(|peer| data(peer, n * count)[own.clone()].to_vec()));
    let mut placed = vec![-1; n * count];
    placed[own.clone()].copy_from_slice(&small);

    type Call<'a> = &'a dyn Fn(&mut Vec<i64>) -> Result<(), Error>;
    let run = |buffer: &[i64], in_place_call: Call<'_>, length: usize, call: Call<'_>| {
        let mut buffer = if in_place { buffer.to_vec() } else { vec![-1; length] };
        if in_place { in_place_call(&mut buffer) } else { call(&mut buffer) }.map(|()| buffer)
    };
    let share = |buffer: Vec<i64>| if in_place { buffer[own.clone()].to_vec() } else { buffer };

    let found =
        run(&small, &|b| c.all_reduce_in_place(b, sum), count, &|b| c.all_reduce(&small, b, sum))?;
    assert_eq!(found, sums(n, count));
    let found =
        run(&placed, &|b| c.all_gather_in_place(b), n * count, &|b| c.all_gather(&small, b))?;
    assert_eq!(found, gathered);
    let found = run(&large, &|b| c.reduce_scatter_in_place(b, sum), count, &|b| {
        c.reduce_scatter(&large, b, sum)
    })?;
    assert_eq!(share(found), sums(n, n * count)[own.clone()]);
    let found =
        run(&large, &|b| c.all_to_all_in_place(b), n * count, &|b| c.all_to_all(&large, b))?;
    assert_eq!(found, swapped);
    let found = run(&small, &|b| c.broadcast_in_place(b, root), count, &|b| {
        c.broadcast(is_root.then_some(&small), b, root)
    })?;
    assert_eq!(found, data(root, count));
    let found = run(&small, &|b| c.reduce_in_place(b, sum, root), count, &|b| {
        c.reduce(&small, is_root.then_some(b), sum, root)
    })?;
    assert!(!is_root || found == sums(n, count));
    let found = run(&placed, &|b| c.gather_in_place(b, root), n * count, &|b| {
        c.gather(&small, is_root.then_some(b), root)
    })?;
    assert!(!is_root || found == gathered);
    let found = run(&large, &|b| c.scatter_in_place(b, root), count, &|b| {
        c.scatter(is_root.then_some(&large), b, root)
    })?;
    assert_eq!(share(found), data(root, n * count)[own.clone()]);
    c.barrier()
}

#[test]
fn every_collective_works_for_any_ranks_count_root_and_mix_of_placements() {
    for ranks in [1, 2, 3, 5, 8] {
        on_threads(ranks, |c| {
            for (root, count) in [0, 1, 7, 1000, 40_001].into_iter().enumerate() {
                let root = root % ranks;
                for in_place in [false, true, c.rank() == root, c.rank() % 2 == 1] {
                    every_collective(&c, count, root, in_place).unwrap();
                }
            }
        });
    }
}

#[test]
fn many_ranks_work_on_their_smaller_fifos() {
    on_threads(20, |c| {
        every_collective(&c, 3, 7, false).unwrap();
        let (own, mut received) = (data(c.rank(), 50_000), vec![0; 50_000]);
        c.group(|g| g.send(&own, c.rank() ^ 1).and(g.recv(&mut received, c.rank() ^ 1))).unwrap();
        assert!(received == data(c.rank() ^ 1, 50_000));
    });
}

#[test]
fn operators_scale_once_and_a_scalar_may_differ_between_ranks() {
    on_threads(4, |c| {
        let (input, mut output) = ([c.rank() as f32 + 1.0; 3], [0.0; 3]);
        c.all_reduce(&input, &mut output, ReduceOp::Avg).unwrap();
        assert_eq!(output, [2.5; 3]);
        c.all_reduce(&input, &mut output, ReduceOp::PreMulSum(c.rank() as f32)).unwrap();
        assert_eq!(output, [20.0; 3]);
    });
}

#[test]
fn all_to_all_v_moves_ranges_of_any_length_and_order() {
    let length = |from: usize, to: usize| [0, 3, 70_000, 1][(from + 2 * to) % 4];
    on_threads(3, |c| {
        let rank = c.rank();
        let sent = Vec::from_iter((0..3).map(|to| to..to + length(rank, to)));
        let received = Vec::from_iter(
            (0..3).map(|from| (2 - from) * 70_000..(2 - from) * 70_000 + length(from, rank)),
        );
        let mut output = vec![-1; 210_000];
        c.all_to_all_v(&data(rank, 70_003), &sent, &mut output, &received).unwrap();
        for (from, range) in received.into_iter().enumerate() {
            assert_eq!(output[range.clone()], data(from, 70_003)[rank..rank + range.len()]);
            output[range].fill(-1);
        }
        assert!(output.iter().all(|&untouched| untouched == -1));
    });
}

#[test]
fn a_given_plan_runs_as_it_is() {
    let plan = allreduce_double_tree::with(3).instances(2).compile().unwrap();
    on_threads(3, |c| {
        let mut output = vec![0; 999];
        c.run(&plan, &data(c.rank(), 999), &mut output, ReduceOp::Sum).unwrap();
        assert_eq!(output, sums(3, 999));
    });
}

#[test]
fn bad_arguments_are_refused_and_leave_the_communicator_usable() {
    let [c, other] = <[_; 2]>::try_from(HostCommunicator::for_threads(2).unwrap()).unwrap();
    let (input, mut output) = ([1; 4], [7; 4]);
    let refusals = [
        (
            c.all_gather(&input, &mut output),
            "rank 0's output has 4 elements, but allgather on 2 ranks with a count of 4 needs 8",
        ),
        (c.all_to_all_in_place(&mut output[..3]), "needs a multiple of 2"),
        (c.broadcast_in_place(&mut output, 2), "`root` is 2, but the last rank is 1"),
        (c.broadcast(None::<&[i32]>, &mut output, 0), "rank 0 is the root, so it needs an input"),
        (c.send(&input, 2), "there is no rank 2"),
        (
            c.all_to_all_v(&input, &[0..1, 0..5], &mut output, &[0..1, 1..2]),
            "the range for rank 1 is 0..5",
        ),
        (
            c.all_to_all_v(&input, &[0..2, 0..2], &mut output, &[1..3, 0..2]),
            "ranks 0 and 1 overlap",
        ),
        (
            c.all_to_all_v(&input, &[], &mut output, &[]),
            "0 ranges of the input were given for 2 ranks",
        ),
        (
            c.run(allreduce_double_tree::plan(4).unwrap(), &input, &mut output, ReduceOp::Sum),
            "is for 4 ranks",
        ),
    ];
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words),
            "{error:?}"
        );
    }
    assert_eq!(output, [7; 4]);
    // The other rank refuses as many collective calls.
    (0..8).for_each(|_| assert!(other.broadcast_in_place(&mut output, 2).is_err()));
    c.group(|g| g.barrier().and(g.on(&other).barrier())).unwrap();
    for ranks in [0, 4097] {
        assert_eq!(
            HostCommunicator::for_threads(ranks).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
}

#[test]
fn split_orders_by_key_and_the_parts_work_beside_their_parent() {
    on_threads(5, |c| {
        let rank = c.rank();
        let part = c.split((rank != 2).then_some(rank as u64 % 2), -(rank as i64)).unwrap();
        assert_eq!(part.is_some(), rank != 2);
        let mut total = [1];
        c.all_reduce_in_place(&mut total, ReduceOp::Sum).unwrap();
        assert_eq!(total, [5]);
        drop(c);
        if let Some(part) = part {
            let mut members = [0; 2];
            part.all_gather(&[rank as u32], &mut members).unwrap();
            assert_eq!(members, [[4, 0], [3, 1]][rank % 2]);
        }
    });
}

#[test]
fn ranks_meet_by_an_id_in_any_order_and_an_outsider_is_turned_away() {
    let id: UniqueId = UniqueId::new().unwrap().to_string().parse().unwrap();
    let mut forged = id.to_bytes();
    forged[31] ^= 1;
    let rank = |rank| {
        let mut sum = [rank as u32];
        HostCommunicator::from_rank(id, rank, 3)
            .unwrap()
            .all_reduce_in_place(&mut sum, ReduceOp::Sum)
            .unwrap();
        assert_eq!(sum, [3]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| rank(2));
        scope.spawn(|| rank(0));
        let outsider = HostCommunicator::join(&Invitation::new(UniqueId::from_bytes(forged), 1, 3));
        assert!(outsider.unwrap_err().to_string().contains("belongs to another job"));
        rank(1);
    });
}

/// Rank 1's is empty, and they are out of order with gaps between.
const UNEVEN: [std::ops::Range<usize>; 3] = [70_010..70_015, 3..3, 4..70_004];

#[test]
fn all_gather_v_puts_each_input_in_its_range() {
    on_threads(3, |comm| {
        let (input, mut output) = (data(comm.rank(), UNEVEN[comm.rank()].len()), vec![-1; 70_020]);
        comm.all_gather_v(&input, &mut output, &UNEVEN).unwrap();
        let mut expected = vec![-1; 70_020];
        for (rank, range) in UNEVEN.into_iter().enumerate() {
            expected[range.clone()].copy_from_slice(&data(rank, range.len()));
        }
        assert!(output == expected);
    });
}

#[test]
fn reduce_scatter_v_gives_each_rank_its_range() {
    on_threads(3, |comm| {
        let (own, input) = (UNEVEN[comm.rank()].clone(), data(comm.rank(), 70_020));
        let mut output = vec![-1; own.len()];
        comm.reduce_scatter_v(&input, &UNEVEN, &mut output, ReduceOp::Sum).unwrap();
        assert!(output == sums(3, 70_020)[own]);
    });
}

#[test]
fn uneven_calls_whose_counts_differ_are_a_mismatch() {
    for gathers in [true, false] {
        on_threads(2, |comm| {
            let ranges = [0..2, 2..2 + 2 * comm.rank()];
            let (mut whole, mut own) = ([0; 4], [0; 2]);
            let outcome = match gathers {
                true => comm.all_gather_v(&own, &mut whole, &ranges),
                false => comm.reduce_scatter_v(&whole, &ranges, &mut own, ReduceOp::Sum),
            };
            let error = outcome.and_then(|()| comm.barrier()).unwrap_err();
            assert_eq!(error.kind(), ringsmith::ErrorKind::Mismatch, "{error}");
        });
    }
}

#[test]
fn a_refused_reduce_scatter_v_queues_nothing() {
    on_threads(2, |comm| {
        // Only the second range is too large for packets.
        let options = ringsmith::Options::new().with_lowering(ringsmith::Lowering::Packets);
        let ranges = [0..1, 1..1 << 20];
        let (input, mut output) = (vec![1; 1 << 20], vec![0; ranges[comm.rank()].len()]);
        let mut wrong = [0; 7];
        comm.group(|g| {
            let forced = g.with_options(&options);
            forced.reduce_scatter_v(&input, &ranges, &mut output, ReduceOp::Sum).unwrap_err();
            g.reduce_scatter_v(&input, &ranges, &mut wrong, ReduceOp::Sum).unwrap_err();
            g.barrier()
        })
        .unwrap();
        assert!(output.iter().all(|&element| element == 0));
    });
}
