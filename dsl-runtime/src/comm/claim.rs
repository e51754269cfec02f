//! Gives one call or group at a time the use of a communicator's engine.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_utils::atomic::AtomicCell;
use ringsmith_compiler::{Error, ErrorKind};

use super::Engine;
use crate::Backend;
use crate::backend::Executor;

/// Where a communicator keeps its engine between calls.
pub(super) struct Home<B: Backend>(Arc<Shelf<B>>);

struct Shelf<B: Backend> {
    engine: AtomicCell<Option<Box<Engine<B>>>>,
    /// Held by a thread that has taken the engine only to look at it.
    inspection: Mutex<()>,
}

/// The sole use of an engine. Whatever it has queued is dropped with this.
pub(super) struct Claim<B: Backend> {
    engine: Option<Box<Engine<B>>>,
    home: Home<B>,
}

impl<B: Backend> Home<B> {
    pub(super) fn new(engine: Engine<B>) -> Self {
        Self(Arc::new(Shelf { engine: Some(Box::new(engine)).into(), inspection: Mutex::new(()) }))
    }

    /// It never waits: two threads that call at once would not agree on an order with other ranks.
    #[inline(always)]
    pub(super) fn claim(&self) -> Result<Claim<B>, Error> {
        match self.0.engine.take().or_else(|| self.between_inspections(|engine| engine.take())) {
            engine @ Some(_) => Ok(Claim { engine, home: Self(self.0.clone()) }),
            None => Err(Error::new(
                ErrorKind::InvalidUsage,
                "the communicator is in use by another thread, or by a group: \
                 in a group, call through the closure's argument",
            )),
        }
    }

    /// Looks at the engine, unless it is claimed. A call that starts meanwhile waits for this.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&mut Engine<B>) -> T) -> Option<T> {
        self.between_inspections(|shelf| {
            let mut engine = shelf.take()?;
            let seen = look(&mut engine);
            shelf.store(Some(engine));
            Some(seen)
        })
    }

    #[cold]
    fn between_inspections<T>(
        &self,
        then: impl FnOnce(&AtomicCell<Option<Box<Engine<B>>>>) -> T,
    ) -> T {
        let _turn = self.0.inspection.lock().unwrap_or_else(PoisonError::into_inner);
        then(&self.0.engine)
    }
}

impl<B: Backend> Claim<B> {
    #[inline(always)]
    pub(super) fn is_from(&self, home: &Home<B>) -> bool {
        Arc::ptr_eq(&self.home.0, &home.0)
    }
}

impl<B: Backend> Deref for Claim<B> {
    type Target = Engine<B>;

    fn deref(&self) -> &Engine<B> {
        self.engine.as_deref().expect("it is taken only when the claim is dropped")
    }
}

impl<B: Backend> DerefMut for Claim<B> {
    fn deref_mut(&mut self) -> &mut Engine<B> {
        self.engine.as_deref_mut().expect("it is taken only when the claim is dropped")
    }
}

impl<B: Backend> Drop for Claim<B> {
    #[inline]
    fn drop(&mut self) {
        let Engine { executor, member, .. } = &mut **self;
        executor.discard_calls(member);
        self.home.0.engine.store(self.engine.take());
    }
}
