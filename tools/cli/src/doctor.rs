//! `ringsmith doctor`: what this machine offers, found by trying it.

use std::io::Write;

use ringsmith::algorithms::allreduce_ring;
use ringsmith::cudarc::driver::CudaContext;
use ringsmith::prelude::*;
use ringsmith::{Error, Invitation, Operator, UniqueId};
use ringsmith_measure::{Group, Problem};

use crate::failure::Failure;

pub(crate) fn doctor(out: &mut dyn Write) -> Result<(), Failure> {
    let mut report = |topic: &str, finding: Result<String, Error>| match finding {
        Ok(text) => writeln!(out, "{topic:<14} yes  {text}"),
        Err(error) => writeln!(out, "{topic:<14} no   {error}"),
    };
    report("host threads", host_threads())?;
    report("processes", processes())?;
    report("launched job", launched_job())?;
    let gpus = CudaGroup::new(1).map(|_| CudaContext::device_count().unwrap_or(1) as usize);
    match gpus {
        Err(error) => report("GPUs", Err(error))?,
        Ok(gpus) => {
            for gpu in 0..gpus {
                report(&format!("GPU {gpu}"), on_gpus(&[gpu, gpu]))?;
            }
            if gpus > 1 {
                report("peer access", on_gpus(&Vec::from_iter(0..gpus)))?;
            }
        }
    }
    Ok(())
}

fn try_allreduce(mut group: Group, ranks: usize) -> Result<String, Error> {
    let plan = allreduce_ring::compile(ranks)?;
    match group.check(&plan, &Problem::<f32>::new(&plan, 1001, Operator::Sum, 0)?)? {
        0 => Ok(format!("an allreduce on {ranks} ranks is right")),
        wrong => Err(Error::new(
            ringsmith::ErrorKind::Internal,
            format!("an allreduce has {wrong} wrong elements"),
        )),
    }
}

fn host_threads() -> Result<String, Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(format!("cores: {cores}; {}", try_allreduce(Group::Host(HostGroup::new(2)?), 2)?))
}

/// Two threads that meet by an id use all that two processes would.
fn processes() -> Result<String, Error> {
    let id = UniqueId::new()?;
    let meet = move |rank| {
        let invitation =
            Invitation::new(id, rank, 2).with_timeout(std::time::Duration::from_secs(5));
        HostCommunicator::join(&invitation)?.barrier()
    };
    std::thread::scope(|scope| {
        // If this one fails, so does the other.
        scope.spawn(move || meet(1));
        meet(0).map(|()| "ranks can meet, share memory and watch each other".to_owned())
    })
}

fn launched_job() -> Result<String, Error> {
    let job = Invitation::from_env()?;
    let (rank, ranks, launcher) = (job.rank(), job.ranks(), job.launcher().unwrap_or_default());
    Ok(format!(
        "rank {rank} of {ranks} by {launcher}'s variables, which pick GPU {}",
        job.local_rank()
    ))
}

fn on_gpus(ordinals: &[usize]) -> Result<String, Error> {
    let group = CudaGroup::on_devices(ordinals)?;
    let names = group.device_names().join(", ");
    Ok(format!("{names}; {}", try_allreduce(Group::Cuda(group), ordinals.len())?))
}
