//! Checks and times a shift round a ring, as nccl-tests' `sendrecv` does.

use ringsmith_compiler::{Error, Lowering};
use ringsmith_runtime::{Calls, Communicator};

use crate::buffers::{Buffers, Measurable};
use crate::problem::filled;
use crate::timing::{Measurement, Repeats, time_together};

/// Each rank sends a buffer to the next, and receives one from the rank before it.
#[derive(Clone, Copy, Debug)]
pub struct SendRecv {
    /// In each buffer.
    pub bytes: usize,
    /// Whether the buffers are registered ones.
    pub registered: bool,
    /// How often to call.
    pub repeats: Repeats,
}

impl SendRecv {
    /// As one rank. Returns the wrong bytes of all ranks after one call, and the slowest rank's time.
    pub fn run<B: Buffers>(self, rank: &Communicator<B>) -> Result<Measurement, Error> {
        match self.registered {
            true => self.run_on::<B, B::Registered<u8>>(rank),
            false => self.run_on::<B, B::Ordinary<u8>>(rank),
        }
    }

    /// The same as all of a job's ranks, each on a thread.
    pub fn run_on_threads<B: Buffers>(
        self,
        ranks: &mut [Communicator<B>],
    ) -> Result<Measurement, Error> {
        std::thread::scope(|scope| {
            let threads =
                Vec::from_iter(ranks.iter_mut().map(|rank| scope.spawn(move || self.run(rank))));
            let results = threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            results.reduce(Result::and).unwrap_or_else(|| Err(Error::invalid("there are no ranks")))
        })
    }

    fn run_on<B: Buffers, M: Measurable<B, u8>>(
        self,
        rank: &Communicator<B>,
    ) -> Result<Measurement, Error> {
        let [next, previous] =
            [1, rank.ranks() - 1].map(|ahead| (rank.rank() + ahead) % rank.ranks());
        let data_of = |sender: usize| {
            let mut data = filled(self.bytes, 0)?;
            fastrand::Rng::with_seed(sender as u64).fill(&mut data);
            Ok::<_, Error>(data)
        };
        let (sent, expected) = (M::upload(rank, data_of(rank.rank())?)?, data_of(previous)?);
        let mut received = M::upload(rank, expected.iter().map(|byte| !byte).collect())?;
        let call = |received: &mut M| {
            rank.group(|g| g.send(&sent, next).and_then(|()| g.recv(received, previous)))
        };

        call(&mut received)?;
        let wrong = received
            .download(rank)?
            .iter()
            .zip(&expected)
            .filter(|(one, other)| one != other)
            .count();
        let wrong = rank.exchange_number(wrong as u64)?.into_iter().sum::<u64>() as usize;
        let time = self
            .repeats
            .time(|calls| time_together::<B, u8, M>(rank, calls, || call(&mut received)))?;
        Ok(Measurement { wrong, time, lowering: Lowering::Fifo })
    }
}
