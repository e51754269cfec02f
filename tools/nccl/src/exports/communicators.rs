//! Making communicators, asking about them, and ending them.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use ringsmith_runtime::internal::current_gpu;

use super::forwarded::fallback;
use super::{In, Out, enter};
use crate::abi::{self, Handle, Id, NO_COLOR, SHRINK_ABORT, Status};
use crate::comm::Comm;
use crate::config::Config;
use crate::environment::Meeting;
use crate::failure::{Failure, Outcome};
use crate::fallback::{Library, Recipe, nccl};
use crate::group::{self, Work};
use crate::joining::{Joining, Origin, Unstarted};
use crate::step::{Step, Timing};
use crate::{Position, handles, hash, leaving};

/// The fallback's, or else one for the meeting that `new` gives.
fn unique_id(new: impl FnOnce() -> Outcome<Meeting>) -> Outcome<Id> {
    let Some(library) = Library::get()? else { return Ok(new()?.to_id()) };
    let mut id = Id([0; _]);
    // SAFETY: that is its signature, and the answer goes to a local.
    unsafe { nccl!(library, ncclGetUniqueId(&mut id => *mut Id)) }.map(|_| id)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<Id>) -> Status {
    enter("ncclGetUniqueId", || {
        id.set(unique_id(|| Meeting::agreed()?.map_or_else(Meeting::anywhere, Ok))?)
    })
}

/// Gives the communicators of the joinings that `add` returns to `outs` at once, as NCCL does even in a group.
/// If they cannot be made, it takes them back.
fn make(
    outs: &[Out<Handle>],
    add: impl FnOnce() -> Outcome<Vec<(Joining, bool)>>,
) -> Outcome<Status> {
    let mut given = Vec::new();
    let outcome = group::submit(|work| {
        outs.iter().try_for_each(|out| out.set(Handle::NULL))?;
        for (out, (joining, is_wanted)) in outs.iter().zip(add()?) {
            if is_wanted {
                given.push(handles::insert(joining.new.0.clone()));
                out.set(given[given.len() - 1])?;
            }
            work.joinings.push(joining);
        }
        Ok(())
    });
    outcome.inspect_err(|_| {
        given
            .into_iter()
            .filter_map(|it| handles::remove(it).ok())
            .for_each(|it| _ = leaving::abort(&it)());
        outs.iter().for_each(|out| _ = out.set(Handle::NULL));
    })
}

fn count(what: &str, count: c_int) -> Outcome<usize> {
    let positive = usize::try_from(count).ok().filter(|&count| count > 0);
    positive.ok_or_else(|| Failure::argument(format!("the number of {what} cannot be {count}")))
}

/// `meeting` says where a rank of Ringsmith's alone goes with the first id.
fn from_ids(
    (gpu, rank, ranks): (usize, c_int, c_int),
    (ids, config): (Vec<Id>, Config),
    meeting: impl FnOnce(&Id) -> Outcome<Meeting>,
) -> Outcome<(Joining, bool)> {
    let position = Position { rank: rank as usize, ranks: count("ranks", ranks)? };
    if !(0..ranks).contains(&rank) {
        return Err(Failure::argument(format!(
            "there is no rank {rank}: the last is {}",
            ranks - 1
        )));
    }
    let (clique, is_blocking) = (hash(&ids), config.is_blocking(true));
    let origin = match Library::get()? {
        Some(_) => Origin::Fallback(Box::new(Recipe::InitRank { ranks, ids, rank, config })),
        None => Origin::Meeting(meeting(&ids[0])?, position),
    };
    let comm = Comm::new(gpu, clique, is_blocking)?;
    comm.state().position = Some(position);
    Ok((Joining { new: Unstarted(comm), parent: None, origin }, true))
}

/// # Safety
///
/// `config` must be null, or a configuration.
unsafe fn init_rank(
    comm: Out<Handle>,
    (rank, ranks): (c_int, c_int),
    ids: impl FnOnce() -> Outcome<Vec<Id>>,
    config: *const abi::Config,
) -> Outcome<Status> {
    make(&[comm], || {
        // SAFETY: the caller vouches for it.
        let given = (ids()?, unsafe { Config::read(config) }?);
        let meeting = |id: &Id| Meeting::agreed()?.map_or_else(|| Meeting::from_id(id), Ok);
        Ok(vec![from_ids((current_gpu()?, rank, ranks), given, meeting)?])
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(comm: Out<Handle>, ranks: c_int, id: Id, rank: c_int) -> Status {
    // SAFETY: there is no configuration.
    enter("ncclCommInitRank", || unsafe {
        init_rank(comm, (rank, ranks), || Ok(vec![id]), ptr::null())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankConfig(
    comm: Out<Handle>,
    ranks: c_int,
    id: Id,
    rank: c_int,
    config: *const abi::Config,
) -> Status {
    // SAFETY: that is this function's own contract.
    enter("ncclCommInitRankConfig", || unsafe {
        init_rank(comm, (rank, ranks), || Ok(vec![id]), config)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankScalable(
    comm: Out<Handle>,
    ranks: c_int,
    rank: c_int,
    id_count: c_int,
    ids: In<Id>,
    config: *const abi::Config,
) -> Status {
    let ids = || {
        // SAFETY: the caller gives so many.
        unsafe { ids.read(count("ids", id_count)?) }
            .ok_or_else(|| Failure::argument("the ids are null"))
    };
    // SAFETY: that is this function's own contract.
    enter("ncclCommInitRankScalable", || unsafe { init_rank(comm, (rank, ranks), ids, config) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(comms: Out<Handle>, ranks: c_int, gpus: In<c_int>) -> Status {
    enter("ncclCommInitAll", || {
        let length = count("GPUs", ranks).inspect_err(group::spoil)?;
        // If the array is null, so is the first of these, and no other is written.
        let nth = |at| Out(if comms.0.is_null() { comms.0 } else { comms.0.wrapping_add(at) });
        make(&Vec::from_iter((0..length).map(nth)), || {
            // SAFETY: a list has a GPU for each rank.
            let gpus = unsafe { gpus.read(length) }.unwrap_or_else(|| (0..ranks).collect());
            let id = unique_id(Meeting::here)?;
            let join = |(rank, gpu): (c_int, c_int)| {
                let unknown = |_| Failure::argument(format!("there is no GPU {gpu}"));
                let place = (usize::try_from(gpu).map_err(unknown)?, rank, ranks);
                from_ids(place, (vec![id], Config::default()), Meeting::from_id)
            };
            (0..).zip(gpus).map(join).collect()
        })
    })
}

/// Children that have the same `mark`, and are the same in number, are ranks of one communicator.
fn child(parent: Arc<Comm>, mark: c_int, is_blocking: bool, origin: Origin) -> Outcome<Joining> {
    let new =
        Comm::new(parent.gpu(), hash((parent.clique, parent.state().children, mark)), is_blocking)?;
    parent.state().children += 1;
    Ok(Joining { new: Unstarted(new), parent: Some(parent), origin })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommSplit(
    comm: Handle,
    color: c_int,
    key: c_int,
    new: Out<Handle>,
    config: *const abi::Config,
) -> Status {
    let split = || {
        // SAFETY: that is this function's own contract.
        let (parent, config) = (handles::find(comm)?, unsafe { Config::read(config) }?);
        let (is_wanted, is_blocking) = (color != NO_COLOR, config.is_blocking(parent.is_blocking));
        let rank = parent.running()?.rank.clone().filter(|_| parent.nccl.is_none());
        let origin = match rank {
            Some(rank) => Origin::Split(rank, is_wanted.then_some(color as u64), key.into()),
            None => Origin::Fallback(Box::new(Recipe::Split { color, key, config })),
        };
        Ok(vec![(child(parent, color, is_blocking, origin)?, is_wanted)])
    };
    enter("ncclCommSplit", || make(&[new], split))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommShrink(
    comm: Handle,
    excluded: In<c_int>,
    excluded_count: c_int,
    new: Out<Handle>,
    config: *const abi::Config,
    flags: c_int,
) -> Status {
    let shrink = || {
        let parent = handles::find(comm)?;
        // SAFETY: that is this function's own contract.
        let (excluded, config) =
            unsafe { (excluded.read(count("ranks", excluded_count)?), Config::read(config)?) };
        let excluded = excluded.ok_or_else(|| Failure::argument("the list of ranks is null"))?;
        if flags & SHRINK_ABORT != 0 {
            leaving::stop_rank(&parent);
        }
        let is_blocking = config.is_blocking(parent.is_blocking);
        let origin = Origin::Fallback(Box::new(Recipe::Shrink { excluded, flags, config }));
        Ok(vec![(child(parent, 0, is_blocking, origin)?, true)])
    };
    enter("ncclCommShrink", || fallback().and_then(|_| make(&[new], shrink)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommGrow(
    comm: Handle,
    ranks: c_int,
    id: In<Id>,
    rank: c_int,
    new: Out<Handle>,
    config: *const abi::Config,
) -> Status {
    let grow = || {
        let parent = (comm != Handle::NULL).then(|| handles::find(comm)).transpose()?;
        // SAFETY: that is this function's own contract.
        let (id, config) =
            unsafe { (id.read(1).map(|ids| Box::new(ids[0])), Config::read(config)?) };
        let gpu = parent.as_ref().map_or_else(current_gpu, |parent| Ok(parent.gpu()))?;
        let is_blocking = config.is_blocking(parent.as_ref().is_none_or(|it| it.is_blocking));
        // Its size is all that its old ranks and its new ones both know.
        let new = Unstarted(Comm::new(gpu, hash(ranks), is_blocking)?);
        let origin = Origin::Fallback(Box::new(Recipe::Grow { ranks, id, rank, config }));
        Ok(vec![(Joining { new, parent, origin }, true)])
    };
    enter("ncclCommGrow", || fallback().and_then(|_| make(&[new], grow)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(comm: Handle, ranks: Out<c_int>) -> Status {
    enter("ncclCommCount", || ranks.set(handles::find(comm)?.position()?.ranks as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(comm: Handle, rank: Out<c_int>) -> Status {
    enter("ncclCommUserRank", || rank.set(handles::find(comm)?.position()?.rank as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(comm: Handle, gpu: Out<c_int>) -> Status {
    enter("ncclCommCuDevice", || gpu.set(handles::find(comm)?.gpu() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: Handle, status: Out<Status>) -> Status {
    const NAME: &str = "ncclCommGetAsyncError";
    enter(NAME, || status.set(handles::find(comm)?.status().unwrap_or_else(|it| it.report(NAME))))
}

/// All three ends take null.
fn end(name: &str, comm: Handle, step: impl FnOnce() -> Outcome<Step>) -> Status {
    let add = |work: &mut Work| {
        work.steps.extend((comm != Handle::NULL).then(step).transpose()?);
        Ok(())
    };
    enter(name, || group::submit(add))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(comm: Handle) -> Status {
    end("ncclCommFinalize", comm, || leaving::finalize(handles::find(comm)?))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(comm: Handle) -> Status {
    end("ncclCommDestroy", comm, || {
        handles::find(comm)?.state().check_settled()?;
        handles::remove(comm).map(leaving::destroy)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(comm: Handle) -> Status {
    end("ncclCommAbort", comm, || {
        let comm = handles::remove(comm)?;
        let rest = leaving::abort(&comm);
        Ok(Step::new(comm.clone(), Timing::Last, move || {
            rest().inspect(|()| leaving::wait_for_background(&comm))
        }))
    })
}
