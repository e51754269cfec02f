//! Processes that each have several ranks of a job, one on each of their threads.

use std::time::Duration;

use ringsmith::prelude::*;
use ringsmith::{Error, Invitation, UniqueId};

use crate::mixed::Mixed;

/// Plays `own`, as in `0+2`, of `ranks`. `finish` has each rank's last word.
pub(crate) fn play(
    id: UniqueId,
    own: &str,
    ranks: usize,
    finish: impl Fn(&HostCommunicator) -> Result<String, Error> + Sync,
) -> Result<String, Error> {
    let play = |rank: &str| {
        let invitation = Invitation::new(id, rank.parse().unwrap(), ranks);
        let c = HostCommunicator::join(&invitation.with_timeout(Duration::from_secs(120)))?;
        call_and_split(&c).and_then(|()| finish(&c))
    };
    let mut verdicts = std::thread::scope(|scope| {
        let threads = Vec::from_iter(own.split('+').map(|rank| scope.spawn(move || play(rank))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>, _>>()
    })?;
    verdicts.dedup();
    Ok(verdicts.join(" but "))
}

fn call_and_split(c: &HostCommunicator) -> Result<(), Error> {
    let (rank, mut mixed) = (c.rank(), Mixed::new(c)?);
    (0..200).try_for_each(|call| mixed.call(c, call, call))?;
    // Within processes and across them, in reverse order, and with one left out.
    let colors: [fn(usize) -> Option<usize>; 3] =
        [|rank| Some(rank % 2), |rank| Some(rank / 2), |rank| (rank != 1).then_some(0)];
    for color in colors {
        let Some(part) = c.split(color(rank).map(|it| it as u64), -(rank as i64))? else {
            continue;
        };
        let mut members = vec![0; part.ranks()];
        part.all_gather(&[rank as u32], &mut members)?;
        let expected = (0..c.ranks()).rev().filter(|&other| color(other) == color(rank));
        assert!(expected.eq(members.into_iter().map(|member| member as usize)));
        let mut mixed = Mixed::new(&part)?;
        (0..20).try_for_each(|call| mixed.call(&part, call, call))?;
    }
    c.barrier()
}
