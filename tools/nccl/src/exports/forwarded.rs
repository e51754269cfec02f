//! What Ringsmith does not provide. The fallback gets it, and without one it is refused.

use std::ffi::{c_int, c_uint};

use super::enter;
use crate::abi::{Handle, Status, Team};
use crate::environment::FALLBACK;
use crate::failure::{Failure, Outcome};
use crate::fallback::{Library, nccl};
use crate::{group, handles, leaving};

/// Any pointer, which is only handed on.
type Pointer = usize;

pub(super) fn fallback() -> Outcome<&'static Library> {
    let missing =
        || Failure::usage(format!("Ringsmith does not provide this, and {FALLBACK} is not set"));
    Library::get().and_then(|library| library.ok_or_else(missing)).inspect_err(group::spoil)
}

/// What the fallback gets for one of our caller's arguments.
pub(super) trait Argument: Sized {
    fn translated(self) -> Outcome<Self> {
        Ok(self)
    }
}

impl Argument for c_int {}
impl Argument for c_uint {}
impl Argument for usize {}

impl Argument for Handle {
    fn translated(self) -> Outcome<Self> {
        handles::find(self)?.state().check_settled()?;
        Ok(Unsettled(self).translated()?.0)
    }
}

/// A communicator that may have work in progress, as it has when a program gives up on that.
#[repr(transparent)]
pub(super) struct Unsettled(pub(super) Handle);

impl Argument for Unsettled {
    fn translated(self) -> Outcome<Self> {
        let comm = handles::find(self.0)?;
        comm.nccl.as_ref().map_or(Ok(Handle::NULL), |nccl| nccl.handle()).map(Self)
    }
}

/// Calls the fallback at once, and within a group of its own if the thread is in one of ours.
macro_rules! forward {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        use $crate::exports::forwarded::Argument;
        use $crate::fallback::nccl;
        $crate::group::extend_to($library)?;
        nccl!($library, $name($(Argument::translated($argument)? => $type),*) $(-> $result)?)
    }};
}

pub(super) use forward;

macro_rules! forwarded {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            enter(stringify!($name), || {
                let library = fallback()?;
                // SAFETY: it has this function's signature and contract.
                unsafe { forward!(library, $name($($argument => $type),*)) }
            })
        }
    )+};
}

forwarded! {
    fn ncclCommGetUniqueId(comm: Handle, id: Pointer);
    fn ncclCommSuspend(comm: Handle, flags: c_int);
    fn ncclCommResume(comm: Handle);
    fn ncclCommMemStats(comm: Handle, statistic: c_int, value: Pointer);
    fn ncclCommQueryProperties(comm: Handle, properties: Pointer);
    fn ncclDevCommCreate(comm: Handle, requirements: Pointer, device_comm: Pointer);
    fn ncclDevCommDestroy(comm: Handle, device_comm: Pointer);
    fn ncclWinGetUserPtr(comm: Handle, window: Pointer, address: Pointer);
    fn ncclGetLsaDevicePointer(window: Pointer, offset: usize, rank: c_int, address: Pointer);
    fn ncclGetLsaMultimemDevicePointer(window: Pointer, offset: usize, address: Pointer);
    fn ncclGetPeerDevicePointer(window: Pointer, offset: usize, peer: c_int, address: Pointer);
    fn ncclGetMultimemDeviceLeInfo(window: Pointer, offset: usize, id: Pointer, place: Pointer);
    fn ncclGetPeerDeviceLeInfo(window: Pointer, offset: usize, peer: c_int, id: Pointer, place: Pointer);
    fn ncclPutSignal(
        buffer: Pointer, count: usize, data_type: c_int, peer: c_int, window: Pointer, offset: usize,
        signal: c_int, context: c_int, flags: c_uint, comm: Handle, stream: Pointer
    );
    fn ncclSignal(peer: c_int, signal: c_int, context: c_int, flags: c_uint, comm: Handle, stream: Pointer);
    fn ncclWaitSignal(count: c_int, signals: Pointer, comm: Handle, stream: Pointer);
    fn ncclSetEncryption(config: Pointer);
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommRevoke(comm: Handle, flags: c_int) -> Status {
    enter("ncclCommRevoke", || {
        let library = fallback()?;
        let _stopped = leaving::stop_rank(&*handles::find(comm)?);
        // SAFETY: it has this function's signature, and takes no pointer.
        unsafe { forward!(library, ncclCommRevoke(Unsettled(comm) => Unsettled, flags => c_int)) }
    })
}

/// These have no status. As in NCCL, a failure gives a team of no ranks.
macro_rules! teams {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(comm: Handle) -> Team {
            let mut team = Team::default();
            enter(stringify!($name), || {
                let (library, comm) = (fallback()?, comm.translated()?);
                // SAFETY: it has this function's signature, and takes no pointer.
                unsafe { nccl!(library, $name(comm => Handle) -> Team) }.map(|it| team = it)
            });
            team
        }
    )+};
}

teams!(ncclTeamWorld, ncclTeamLsa, ncclTeamRail);
