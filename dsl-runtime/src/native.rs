//! Algorithms that are the user's own code rather than plans. Nothing verifies them.

use std::fmt;
use std::marker::PhantomData;

use ringsmith_compiler::Error;

use crate::backend::Backend;
use crate::call::Region;
use crate::element::{Element, ReduceOp, Reduction, op_for};
use crate::job::Member;
use crate::request::Request;

/// The least recently used beyond these is dropped.
const MAX_CONTEXTS: usize = 8;

/// A collective written as host code or as a kernel. Each communicator has its own value of it.
///
/// All ranks call each method together. An error or a panic in any ends the communicator.
///
/// ```
/// use ringsmith::native::{Native, NativeCall, Peers};
/// use ringsmith::prelude::*;
/// use ringsmith::selection::{Built, Collection, Description, Kind};
/// use ringsmith::{Error, Host};
///
/// /// Gathers bytes through the exchange that is meant for set-up.
/// struct Slow;
///
/// impl Native<Host> for Slow {
///     type Context = ();
///
///     fn context(&mut self, _: &mut Peers<Host>, _: &NativeCall<Host>) -> Result<(), Error> {
///         Ok(())
///     }
///
///     fn run(
///         &mut self,
///         (): &mut (),
///         peers: &mut Peers<Host>,
///         call: &mut NativeCall<Host>,
///     ) -> Result<(), Error> {
///         let (own, count) = (peers.rank() * call.request().count, call.request().count);
///         let (input, output) = call.buffers::<u8>()?;
///         let all = peers.exchange(input.unwrap_or(&output[own..own + count]))?;
///         output.copy_from_slice(&all.concat());
///         Ok(())
///     }
/// }
///
/// let mut description = Description::new("slow", Kind::Native, Collective::AllGather);
/// description.data_type = Some(ringsmith::DataType::U8);
/// let mut algorithms = Collection::new();
/// algorithms.register_on_demand(description, |_| Ok(Built::native(Slow)))?;
///
/// let (comm, mut output) = (HostCommunicator::for_threads(1)?.remove(0), [0]);
/// comm.set_algorithms(algorithms)?;
/// comm.all_gather(&[7_u8], &mut output)?;
/// assert_eq!(output, [7]);
/// # Ok::<(), Error>(())
/// ```
pub trait Native<B: Backend>: Send + 'static {
    /// What calls with the same key share, such as windows. The eight last used are kept.
    type Context: Send + 'static;

    /// Runs once, before the first call.
    fn init(&mut self, _peers: &mut Peers<'_, B>) -> Result<(), Error> {
        Ok(())
    }

    /// Which calls can share a context: by default, those of one count and type. It may differ
    /// between ranks. A context is reused only if every rank's key leads to the same one.
    fn context_key(&self, call: &NativeCall<'_, B>) -> ContextKey {
        ContextKey::new([call.request().count as u64, call.request().data_type as u64])
    }

    /// Makes a context for calls like this one.
    fn context(
        &mut self,
        peers: &mut Peers<'_, B>,
        call: &NativeCall<'_, B>,
    ) -> Result<Self::Context, Error>;

    /// Does this rank's part. No rank starts before all have ended their last call.
    fn run(
        &mut self,
        context: &mut Self::Context,
        peers: &mut Peers<'_, B>,
        call: &mut NativeCall<'_, B>,
    ) -> Result<(), Error>;
}

/// Names a native algorithm's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextKey([u64; 8]);

impl ContextKey {
    /// From up to eight numbers, such as addresses, sizes and a tag.
    pub fn new<const N: usize>(parts: [u64; N]) -> Self {
        const { assert!(N <= 8, "a key has at most eight parts") };
        Self(std::array::from_fn(|at| parts.get(at).copied().unwrap_or(0)))
    }
}

/// The call that a native algorithm is to carry out.
pub struct NativeCall<'a, B: Backend> {
    request: Request<'a>,
    reduction: Reduction,
    pub(crate) input: Region,
    pub(crate) output: Region,
    backend: PhantomData<B>,
}

impl<'a, B: Backend> NativeCall<'a, B> {
    pub(crate) fn new(
        request: Request<'a>,
        reduction: Reduction,
        input: Region,
        output: Region,
    ) -> Self {
        Self { request, reduction, input, output, backend: PhantomData }
    }

    /// Its collective, size, placement and options.
    pub fn request(&self) -> &Request<'a> {
        &self.request
    }

    /// Its operator.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless its elements are `T`s.
    pub fn op<T: Element>(&self) -> Result<ReduceOp<T>, Error> {
        self.check_type::<T>()?;
        let scalar =
            bytemuck::checked::pod_read_unaligned(&self.reduction.scalar[..size_of::<T>()]);
        Ok(op_for(self.reduction.operator, scalar))
    }

    /// Where its input is, or 0 if this rank has none. In place, both addresses are the buffer's.
    pub fn input_address(&self) -> u64 {
        self.input.address
    }

    /// Where its output is, or 0 if this rank has none.
    pub fn output_address(&self) -> u64 {
        self.output.address
    }

    pub(crate) fn check_type<T: Element>(&self) -> Result<(), Error> {
        match self.request.data_type {
            data_type if data_type == T::DATA_TYPE => Ok(()),
            other => Err(Error::invalid(format!("the call is on {other}, not {}", T::DATA_TYPE))),
        }
    }
}

impl<B: Backend> fmt::Debug for NativeCall<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeCall").field("request", &self.request).finish_non_exhaustive()
    }
}

/// A native algorithm's access to the other ranks. Each backend adds windows and signals.
///
/// # Errors
///
/// Whatever waits for other ranks fails as [`Calls`](crate::Calls#errors) do, with `Mismatch` if
/// they do something else. Windows and signals are `Unsupported` on several hosts.
pub struct Peers<'a, B: Backend> {
    pub(crate) member: &'a mut Member,
    pub(crate) executor: &'a mut B::Executor,
}

impl<B: Backend> Peers<'_, B> {
    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.member.rank().index()
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.member.ranks()
    }

    /// Blocks until all ranks have given as many bytes, and returns them by rank. It is for set-up.
    pub fn exchange(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        self.member.exchange(bytes)
    }
}

impl<B: Backend> fmt::Debug for Peers<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peers(rank {} of {} on {})", self.rank(), self.ranks(), B::NAME)
    }
}

/// A native algorithm with its contexts, whatever their type.
pub(crate) trait Hosted<B: Backend>: Send {
    fn call(&mut self, peers: &mut Peers<'_, B>, call: &mut NativeCall<'_, B>)
    -> Result<(), Error>;
    fn reset(&mut self);
}

struct WithContexts<B: Backend, N: Native<B>> {
    /// The most recently used is last. Each has its number among all that were made, from 1.
    contexts: Vec<(ContextKey, usize, N::Context)>,
    made: usize,
    native: N,
}

pub(crate) fn host<B: Backend>(native: impl Native<B>) -> Box<dyn Hosted<B>> {
    Box::new(WithContexts { contexts: Vec::new(), made: 0, native })
}

impl<B: Backend, N: Native<B>> Hosted<B> for WithContexts<B, N> {
    fn call(
        &mut self,
        peers: &mut Peers<'_, B>,
        call: &mut NativeCall<'_, B>,
    ) -> Result<(), Error> {
        if self.made == 0 {
            self.native.init(peers)?;
        }
        let key = self.native.context_key(call);
        let cached = self
            .contexts
            .iter()
            .position(|(known, ..)| *known == key)
            .map(|at| self.contexts.remove(at));
        // A context that only some ranks still have would point at memory that the others dropped.
        let is_shared =
            peers.member.all_give(cached.as_ref().map_or(0, |&(_, number, _)| number))?;
        let mut entry = match cached.filter(|_| is_shared) {
            Some(entry) => entry,
            None => {
                self.contexts.drain(..self.contexts.len().saturating_sub(MAX_CONTEXTS - 1));
                self.made += 1;
                (key, self.made, self.native.context(peers, call)?)
            }
        };
        let outcome = self.native.run(&mut entry.2, peers, call);
        self.contexts.push(entry);
        outcome
    }

    fn reset(&mut self) {
        self.contexts.clear();
    }
}
