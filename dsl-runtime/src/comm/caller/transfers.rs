//! Checks and queues sends and receives, and the all-to-all-v that is made of them.

use std::ops::Range;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::Caller;
use crate::backend::Executor;
use crate::call::{Direction, Region, Transfer};
use crate::comm::batch::Batch;
use crate::job::check_ranks;
use crate::{Backend, Element, Sink, Source};

impl<'buf, B: Backend> Caller<'_, 'buf, B> {
    pub(in crate::comm) fn queue_send<T: Element>(
        &self,
        buffer: &'buf (impl Source<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.in_batch(|batch| {
            self.queue_transfer::<T>(batch, Direction::Send, peer, self.lend(batch, buffer)?)
        })
    }

    pub(in crate::comm) fn queue_receive<T: Element>(
        &self,
        buffer: &'buf mut (impl Sink<B, T> + ?Sized),
        peer: usize,
    ) -> Result<(), Error> {
        self.in_batch(|batch| {
            self.queue_transfer::<T>(batch, Direction::Receive, peer, self.lend_mut(batch, buffer)?)
        })
    }

    fn queue_transfer<T: Element>(
        &self,
        batch: &Batch<'buf, B>,
        direction: Direction,
        peer: usize,
        region: Region,
    ) -> Result<(), Error> {
        check_ranks(peer, self.communicator.ranks())?;
        self.queue(batch, |engine| {
            engine.executor.queue_transfer(transfer::<T>(direction, peer, region))
        })
    }

    pub(in crate::comm) fn queue_all_to_all_v<T: Element>(
        &self,
        (input, input_ranges): (&'buf (impl Source<B, T> + ?Sized), &[Range<usize>]),
        (output, output_ranges): (&'buf mut (impl Sink<B, T> + ?Sized), &[Range<usize>]),
    ) -> Result<(), Error> {
        self.in_batch(|batch| {
            let sides = [
                (Direction::Send, "input", self.lend(batch, input)?, input_ranges),
                (Direction::Receive, "output", self.lend_mut(batch, output)?, output_ranges),
            ];
            for (_, role, region, ranges) in sides {
                check_ranges(
                    role,
                    ranges,
                    self.communicator.ranks(),
                    region.bytes / size_of::<T>(),
                )?;
            }
            check_disjoint(output_ranges)?;
            self.queue(batch, |engine| {
                let parts = sides.into_iter().flat_map(|(direction, _, region, ranges)| {
                    ranges.iter().enumerate().map(move |(peer, range)| {
                        let part =
                            region.part(range.start * size_of::<T>(), range.len() * size_of::<T>());
                        transfer::<T>(direction, peer, part)
                    })
                });
                engine.executor.queue_all_to_all_v(T::DATA_TYPE, parts)
            })
        })
    }
}

fn transfer<T: Element>(direction: Direction, peer: usize, region: Region) -> Transfer {
    Transfer {
        direction,
        peer: Rank(peer as u32),
        region,
        data_type: T::DATA_TYPE,
        is_part: false,
        moved: None,
        is_done: false,
    }
}

fn check_ranges(
    role: &str,
    ranges: &[Range<usize>],
    ranks: usize,
    length: usize,
) -> Result<(), Error> {
    if ranges.len() != ranks {
        return Err(Error::invalid(format!(
            "{} ranges of the {role} were given for {ranks} ranks",
            ranges.len()
        )));
    }
    match ranges.iter().enumerate().find(|(_, range)| range.start > range.end || range.end > length)
    {
        Some((peer, range)) => Err(Error::invalid(format!(
            "the range for rank {peer} is {range:?}, but the {role} has {length} elements"
        ))),
        None => Ok(()),
    }
}

fn check_disjoint(ranges: &[Range<usize>]) -> Result<(), Error> {
    // Ranges are nearly always in order, which one pass shows.
    if ranges.is_sorted_by(|a, b| a.end <= b.start) {
        return Ok(());
    }
    for (second, b) in ranges.iter().enumerate() {
        if let Some(first) =
            ranges[..second].iter().position(|a| a.start.max(b.start) < a.end.min(b.end))
        {
            return Err(Error::invalid(format!(
                "the output's ranges for ranks {first} and {second} overlap"
            )));
        }
    }
    Ok(())
}
