//! Ranks that make one call on different kinds of buffer, and ranks that make different calls.

use anyhow::{Context, Result, ensure};
use ringsmith::algorithms::{self, allreduce_ring};
use ringsmith::cudarc::driver::CudaViewMut;
use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind, Lowering, Options};

use super::calls::{COLLECTIVES, Trial};
use super::job::{ensure_holds, fifo, meet, own_pattern, pattern, registered, total};
use crate::case::expect_failure;
use crate::compare::{Buffer, download, ensure_same};
use crate::rig::Rig;

/// Each collective with a plan of either placement, which some ranks do not have.
fn misplaced(comm: &CudaCommunicator, count: usize, all_options: &[Options]) -> Result<()> {
    let built_ins = comm.algorithms()?;
    for (salt, collective) in COLLECTIVES.into_iter().enumerate() {
        let algorithm = algorithms::ALL.iter().find(|it| it.collective() == collective);
        let root = if collective.is_rooted() { 1 } else { 0 };
        for plan_in_place in [false, true] {
            let mut variant =
                algorithm.context("no algorithm")?.with(comm.ranks()).in_place(plan_in_place);
            if collective.is_rooted() {
                variant = variant.root(root);
            }
            let (plan, mut collection) = (variant.compile()?, built_ins.clone());
            collection
                .register(Plan::from_json(&plan.to_json().replace(plan.name(), "misplaced"))?)?;
            comm.set_algorithms(collection)?;
            for (options, odd) in
                all_options.iter().flat_map(|options| [(options, 0), (options, 1)])
            {
                let (in_place, registered) = (comm.rank() % 2 == odd, options.registered());
                let trial = Trial { collective, count, root, in_place, registered, salt };
                trial
                    .check(comm, &options.clone().with_algorithm("misplaced"))
                    .with_context(|| format!("{plan}, {options:?}"))?;
            }
        }
    }
    Ok(())
}

pub(super) fn placements(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let on_one_host =
        [Options::new().with_lowering(Lowering::Packets), Options::new().with_registered(true)];
    let options =
        Vec::from_iter(on_one_host.into_iter().filter(|_| comm.hosts() == 1).chain([fifo()]));
    misplaced(&comm, 203, &options)
}

/// The ranks' workspaces hold different numbers of tiles, and none holds a whole call.
pub(super) fn placements_in_slices(mut comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let is_one_grid = comm.request::<u32>(Collective::AllReduce, 1).registered;
    comm.limit_workspace(if is_one_grid { 2500 } else { 2500 << comm.rank() })?;
    misplaced(&comm, 1203, &[fifo()])?;
    // With no rank misplaced, it is the scratch that does not fit.
    let options = fifo().with_algorithm("allreduce_allpairs").with_in_place(true);
    for count in [6144, 6145] {
        Trial { in_place: true, ..Trial::new(Collective::AllReduce, count, 0) }
            .check(&comm, &options)?;
    }
    Ok(())
}

/// Which ranks' buffers are registered, in place or skewed changes from call to call, and nothing is declared.
pub(super) fn buffers(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    // Past this many, packets are not chosen.
    let (rank, length) = (comm.rank(), 66_000);
    let mut kinds = [
        [
            Buffer::Ordinary(own_pattern(&comm, length + 3, 0)?),
            Buffer::Ordinary(own_pattern(&comm, length + 3, 0)?),
        ],
        [
            Buffer::Registered(comm.alloc_registered(length + 3)?),
            Buffer::Registered(comm.alloc_registered(length + 3)?),
        ],
    ];
    let last = comm.ranks() - 1;
    let calls = [
        (true, false, 0),
        (true, rank == 0, rank % 4),
        (rank != last, rank == 1, 0),
        (rank == 0, true, rank % 2),
    ];
    for (salt, (is_registered, in_place, skew)) in calls.into_iter().enumerate() {
        for count in [length, 301] {
            let ([input, output], part) =
                (&mut kinds[usize::from(is_registered)], skew..skew + count);
            let given = pattern(rank, count, salt);
            comm.stream().memcpy_htod(
                &given,
                &mut if in_place { &mut *output } else { &mut *input }.slice_mut(part.clone()),
            )?;
            match in_place {
                true => {
                    comm.all_reduce_in_place(&mut output.slice_mut(part.clone()), ReduceOp::Sum)
                }
                false => comm.all_reduce(
                    &input.slice(part.clone()),
                    &mut output.slice_mut(part.clone()),
                    ReduceOp::Sum,
                ),
            }?;
            comm.synchronize()?;
            ensure_same(&download(output)?[part], &total(comm.ranks(), count, salt))
                .with_context(|| format!("call {salt} of {count}"))?;
        }
    }
    Ok(())
}

const MARGIN: usize = 4096;
type Call = fn(&CudaCommunicator, &mut CudaViewMut<'_, u32>) -> Result<(), Error>;

fn sum(comm: &CudaCommunicator, buffer: &mut CudaViewMut<'_, u32>) -> Result<(), Error> {
    comm.all_reduce_in_place(buffer, ReduceOp::Sum)
}

fn signed_sum(comm: &CudaCommunicator, buffer: &mut CudaViewMut<'_, u32>) -> Result<(), Error> {
    // SAFETY: any bits are both types, which have one size.
    let mut signed = unsafe { buffer.transmute_mut::<i32>(buffer.len()) }.expect("it fits");
    comm.all_reduce_in_place(&mut signed, ReduceOp::Sum)
}

/// Rank 0 sums 256 elements, and rank 1 does something else. Neither, one or both have made such a
/// call before, and so find out on the host, from the watching thread, or on the device.
pub(super) fn mismatches(parent: CudaCommunicator, _: &Rig) -> Result<()> {
    let others: [(&str, usize, Call); _] = [
        ("count", 1_000_000, sum),
        ("count", 0, sum),
        ("element type", 256, signed_sum),
        ("operator", 256, |comm, buffer| comm.all_reduce_in_place(buffer, ReduceOp::Max)),
        ("collective", 256, |comm, _| comm.barrier()),
    ];
    for ((what, other_count, other), known) in
        others.into_iter().flat_map(|other| [0, 1, 2].map(|known| (other, known)))
    {
        let comm = parent.split(Some(0), 0)?.context("no split")?;
        let (count, call) =
            if comm.rank() == 0 { (256, sum as Call) } else { (other_count, other) };
        let around = pattern(comm.rank(), count + 2 * MARGIN, 0);
        // A direct form could also reach the other rank's.
        let mut buffer = match known {
            2 => Buffer::Registered(registered(&comm, &around)?),
            _ => Buffer::Ordinary(comm.stream().clone_htod(&around)?),
        };
        let mut small = own_pattern(&comm, 256, 0)?;
        for call in [sum, other].into_iter().take(known) {
            call(&comm, &mut small.as_view_mut())?;
        }
        if known == 2 && other_count > 256 {
            // It is the large call's kind, and far quicker.
            let options = fifo().with_algorithm(allreduce_ring::algorithm().name());
            comm.with_options(&options).all_reduce_in_place(&mut small, ReduceOp::Sum)?;
        }
        comm.synchronize()?;
        meet(&parent)?;
        let outcome = call(&comm, &mut buffer.slice_mut(MARGIN..MARGIN + count));
        comm.stream().synchronize()?;
        let words = [
            &format!("disagree on the {what}: rank 0 calls allreduce of 256 u32"),
            "but rank 1 calls",
        ];
        let check = || {
            // The other rank's report may still be crossing the network.
            expect_failure(
                outcome.and_then(|()| super::failures::await_failure(&comm)),
                ErrorKind::Mismatch,
                &words,
            )?;
            expect_failure(comm.synchronize(), ErrorKind::Mismatch, &words)?;
            expect_failure(comm.barrier(), ErrorKind::Mismatch, &words)?;
            ensure!(
                comm.check().is_err_and(|error| error.rank() == Some(1)),
                "rank 1 is not blamed"
            );
            let found = download(&buffer)?;
            ensure_same(&found[..MARGIN], &around[..MARGIN])?;
            ensure_same(&found[MARGIN + count..], &around[MARGIN + count..])
        };
        check().with_context(|| format!("{what} {other_count}, with {known} kinds known"))?;
    }
    let mut buffer = own_pattern(&parent, 9, 0)?;
    parent.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    ensure_holds(&parent, &buffer, &total(2, 9, 0))
}
