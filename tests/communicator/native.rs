use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ringsmith::native::{ContextKey, HostWindow, Native, NativeCall, Peers};
use ringsmith::prelude::*;
use ringsmith::selection::{Built, Collection, Description, Kind};
use ringsmith::{Error, ErrorKind, Host, Options};

use crate::on_threads;

/// Broadcasts one word through the root's window, keeps a context for each value of the extra
/// `key`, and logs what it is asked to do.
struct Logged(Arc<Mutex<String>>);

impl Native<Host> for Logged {
    type Context = HostWindow;

    fn init(&mut self, peers: &mut Peers<'_, Host>) -> Result<(), Error> {
        assert_eq!(peers.exchange(&[peers.rank() as u8; 700])?, [[0; 700], [1; 700]]);
        self.0.lock().unwrap().push('i');
        Ok(())
    }

    fn context_key(&self, call: &NativeCall<'_, Host>) -> ContextKey {
        ContextKey::new([call.request().options.extra("key").unwrap_or(0)])
    }

    fn context(
        &mut self,
        peers: &mut Peers<'_, Host>,
        _: &NativeCall<'_, Host>,
    ) -> Result<HostWindow, Error> {
        self.0.lock().unwrap().push('c');
        peers.window(4)
    }

    fn run(
        &mut self,
        window: &mut HostWindow,
        peers: &mut Peers<'_, Host>,
        call: &mut NativeCall<'_, Host>,
    ) -> Result<(), Error> {
        let is_symmetric = call.request().options.symmetric_memory();
        self.0.lock().unwrap().push_str(if is_symmetric { "rs" } else { "r" });
        let (root, word) = (call.request().root, &mut call.buffers::<u32>()?.1[0]);
        if peers.rank() == root {
            window.words(root)[0].store(*word, Relaxed);
            return peers.signal(1 - root);
        }
        peers.wait(root).map(|()| *word = window.words(root)[0].load(Relaxed))
    }
}

fn install(c: &HostCommunicator) -> Arc<Mutex<String>> {
    let (log, mut collection) = (Arc::<Mutex<String>>::default(), Collection::new());
    let (description, own) =
        (Description::new("logged", Kind::Native, Collective::Broadcast), log.clone());
    collection
        .register_on_demand(description, move |_| Ok(Built::native(Logged(own.clone()))))
        .unwrap();
    c.set_algorithms(collection).unwrap();
    log
}

#[test]
fn init_runs_once_and_contexts_are_bounded_and_never_stale() {
    on_threads(2, |c| {
        let (log, mut calls) = (install(&c), 0);
        let mut call = |key: u64| {
            calls += 1;
            let (root, options) = (calls as usize % 2, Options::new().with_extra("key", key));
            let mut word = [if c.rank() == root { calls } else { 0_u32 }];
            c.with_options(&options).broadcast_in_place(&mut word, root).unwrap();
            assert_eq!(word, [calls]);
            std::mem::take(&mut *log.lock().unwrap())
        };
        assert_eq!([call(1), call(1), call(2), call(1)], ["icr", "r", "cr", "r"]);
        // As when one rank's buffer has moved, and then when it has moved back.
        assert_eq!([call([1, 3][c.rank()]), call(1), call(1)], ["cr", "cr", "r"]);
        if c.rank() == 0 {
            c.reset_algorithms().unwrap();
        }
        assert_eq!(call(1), "cr");
        assert!((10..18).all(|key| call(key) == "cr"));
        assert_eq!([call(10), call(1)], ["r", "cr"]);
    });
}

#[test]
fn the_symmetric_memory_flag_reaches_only_the_calls_that_set_it() {
    on_threads(2, |c| {
        let (log, options) = (install(&c), Options::new().with_symmetric_memory(true));
        c.with_options(&options).broadcast_in_place(&mut [0_u32], 0).unwrap();
        c.broadcast_in_place(&mut [0_u32], 1).unwrap();
        assert_eq!(*log.lock().unwrap(), "icrsr");
    });
}

#[test]
fn an_error_on_one_rank_reaches_the_others() {
    on_threads(2, |c| {
        install(&c);
        let error = c.broadcast_in_place(&mut [0_i64], 0).unwrap_err();
        assert!(error.to_string().ends_with("the call is on i64, not u32"), "{error}");
        assert!([ErrorKind::Aborted, ErrorKind::Remote].contains(&c.barrier().unwrap_err().kind()));
    });
}

#[test]
fn a_panic_on_one_rank_ends_the_others_waits() {
    on_threads(2, |c| {
        let log = install(&c);
        if c.rank() == 0 {
            // The algorithm unwraps this lock.
            std::panic::catch_unwind(|| log.lock().map(|_held| panic!("on purpose")).is_ok())
                .unwrap_err();
        }
        let call = std::panic::AssertUnwindSafe(|| c.broadcast_in_place(&mut [0_u32], 0));
        match std::panic::catch_unwind(call) {
            Err(_) => assert_eq!(c.rank(), 0),
            Ok(outcome) => assert_eq!(outcome.unwrap_err().rank(), Some(0)),
        }
        assert!(c.check().unwrap_err().to_string().contains("a panic interrupted a call"));
    });
}

#[test]
fn one_thread_cannot_drive_several_ranks_through_a_native_algorithm() {
    let ranks = HostCommunicator::for_threads(2).unwrap();
    ranks.iter().for_each(|c| drop(install(c)));
    let [mut a, mut b] = [[0_u32]; 2];
    let both = ranks[0].group(|g| {
        g.broadcast_in_place(&mut a, 0).and(g.on(&ranks[1]).broadcast_in_place(&mut b, 0))
    });
    assert_eq!(both.unwrap_err().kind(), ErrorKind::InvalidUsage);
}

/// Rank 0 asks for a window while rank 1 exchanges as many bytes.
struct Confused;

impl Native<Host> for Confused {
    type Context = ();

    fn context(
        &mut self,
        peers: &mut Peers<'_, Host>,
        _: &NativeCall<'_, Host>,
    ) -> Result<(), Error> {
        if peers.rank() == 0 {
            peers.window(8).map(drop)
        } else {
            peers.exchange(&[0; 8]).map(drop)
        }
    }

    fn run(
        &mut self,
        (): &mut (),
        _: &mut Peers<'_, Host>,
        _: &mut NativeCall<'_, Host>,
    ) -> Result<(), Error> {
        Ok(())
    }
}

#[test]
fn ranks_that_set_up_differently_are_stopped() {
    let mut collection = Collection::new();
    let description = Description::new("confused", Kind::Native, Collective::Broadcast);
    collection.register_on_demand(description, |_| Ok(Built::native(Confused))).unwrap();
    on_threads(2, |c| {
        c.set_algorithms(collection.clone()).unwrap();
        assert_eq!(c.broadcast_in_place(&mut [0], 0).unwrap_err().kind(), ErrorKind::Mismatch);
    });
}

#[test]
fn a_window_can_be_on_memory_that_the_ranks_own() {
    on_threads(3, |c| crate::borrowed::gather(&c).unwrap());
}

#[test]
fn a_native_algorithm_can_be_started() {
    let ranks = HostCommunicator::for_threads(2).unwrap();
    let start = |c: &HostCommunicator| {
        install(c);
        c.start([7 + c.rank() as u32], |g, word| g.broadcast_in_place(word, 1)).unwrap()
    };
    for pending in Vec::from_iter(ranks.iter().map(start)) {
        assert_eq!(pending.wait().unwrap(), [8]);
    }
}

struct Panicking;

impl Native<Host> for Panicking {
    type Context = ();

    fn context(&mut self, _: &mut Peers<'_, Host>, _: &NativeCall<'_, Host>) -> Result<(), Error> {
        panic!("on purpose")
    }

    fn run(
        &mut self,
        (): &mut (),
        _: &mut Peers<'_, Host>,
        _: &mut NativeCall<'_, Host>,
    ) -> Result<(), Error> {
        Ok(())
    }
}

#[test]
fn a_panic_in_a_started_call_ends_the_communicator_and_not_the_caller() {
    let (c, mut collection) =
        (HostCommunicator::for_threads(1).unwrap().remove(0), Collection::new());
    let description = Description::new("panicking", Kind::Native, Collective::Broadcast);
    collection.register_on_demand(description, |_| Ok(Built::native(Panicking))).unwrap();
    c.set_algorithms(collection).unwrap();
    let pending = c.start([0], |g, word| g.broadcast_in_place(word, 0)).unwrap();
    for error in [pending.wait().unwrap_err(), c.check().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Aborted);
        assert!(error.to_string().contains("a panic interrupted a call"), "{error}");
    }
}
