//! Roles that work on other processes' buffers.

use std::io::Read;
use std::time::Duration;

use ringsmith::prelude::*;
use ringsmith::{Error, ErrorKind, Lowering, Operator, Options, algorithms};
use ringsmith_measure::Trial;

use crate::roles::resources;

/// Where the system forbids copies between processes, ordinary buffers are refused on all ranks.
pub(crate) fn can_copy(c: &HostCommunicator) -> Result<bool, Error> {
    let direct = Options::new().with_lowering(Lowering::Direct);
    match c.with_options(&direct).all_gather(&[1], &mut vec![0; c.ranks()][..]) {
        Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

pub(crate) fn run_every_way(c: &HostCommunicator) -> Result<String, Error> {
    let can_copy = can_copy(c)?;
    let mut ways = vec![
        (Lowering::Fifo, false, 70_001, Operator::Sum),
        (Lowering::Packets, false, 333, Operator::PreMulSum),
        (Lowering::Packets, true, 1, Operator::Avg),
        (Lowering::Direct, true, 5, Operator::PreMulSum),
        (Lowering::Direct, true, 70_001, Operator::Avg),
    ];
    ways.extend(
        [7, 170_001]
            .map(|count| (Lowering::Direct, false, count, Operator::Avg))
            .iter()
            .filter(|_| can_copy),
    );
    for (algorithm, in_place) in algorithms::ALL.iter().flat_map(|it| [(it, false), (it, true)]) {
        let plan = &algorithm.with(c.ranks()).in_place(in_place).compile()?;
        for &(lowering, registered, count, operator) in &ways {
            let lowering = Some(lowering);
            let trial = Trial {
                plan,
                by_selection: false,
                count,
                operator,
                registered,
                lowering,
                repeats: Default::default(),
            };
            match trial.check::<_, f32>(c) {
                // A ring for each rail has more packets than a rank has slots.
                Err(error)
                    if plan.name().ends_with("_rail_rings")
                        && lowering == Some(Lowering::Packets) =>
                {
                    assert!(error.to_string().contains("packets do not fit"), "{error}");
                }
                wrong => assert_eq!(wrong?, 0, "{trial:?}"),
            }
        }
    }
    Ok(format!("right; copies by the kernel were {}", if can_copy { "run" } else { "skipped" }))
}

/// Ranks drop their parts at different times, and no call may see an earlier buffer's memory.
pub(crate) fn reallocate(c: &HostCommunicator) -> Result<String, Error> {
    let direct = Options::new().with_lowering(Lowering::Direct);
    let (mut kept, mut early) = (Vec::new(), [0; 4]);
    for round in 0..40 {
        let mut buffer = c.alloc_registered::<u64>(50_000 + 1000 * c.rank())?;
        assert!(buffer.iter().all(|&element| element == 0));
        buffer.fill(round);
        c.with_options(&direct)
            .all_reduce_in_place(&mut buffer[c.rank()..][..50_000], ReduceOp::Sum)?;
        let (sums, rest) = buffer[c.rank()..].split_at(50_000);
        assert!(sums.iter().all(|&sum| sum == 3 * round) && rest.iter().all(|&own| own == round));
        kept.push(buffer);
        kept.drain(..kept.len().saturating_sub(c.rank()));
        if round == 10 {
            early = resources(c)?;
        }
    }
    let late = resources(c)?;
    assert_eq!(
        c.alloc_registered::<u64>(usize::MAX / 4).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    c.barrier()?;
    Ok(format!(
        "{}: {early:?} and then {late:?}",
        if late[1..] == early[1..] { "flat" } else { "growing" }
    ))
}

/// Rank 1 is stopped. Rank 0 gives up, reuses its buffer, and looks at it once rank 1 has ended.
pub(crate) fn outwait_a_stopped_peer(c: &HostCommunicator) -> Result<String, Error> {
    let mut buffer = c.alloc_registered::<u32>(8 << 20)?;
    buffer.fill(1);
    c.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    if c.rank() == 0 {
        c.set_timeout(Duration::from_millis(300))?;
        println!("calling");
    }
    let error = loop {
        if let Err(error) = c.all_reduce_in_place(&mut buffer, ReduceOp::Sum) {
            break error;
        }
    };
    if c.rank() == 1 {
        return Err(error);
    }
    buffer.fill(7);
    println!("{:?}", error.kind());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    Ok(if buffer.iter().all(|&it| it == 7) { "untouched" } else { "overwritten" }.to_owned())
}
