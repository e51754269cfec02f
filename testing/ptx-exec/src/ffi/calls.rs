//! Counts of the driver calls made, for tests to read. Nothing here allocates.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxBuildHasher;

use super::Text;

struct Counter {
    name: OnceLock<&'static str>,
    calls: AtomicU64,
}

/// A hash table, with more than twice as many places as there are functions.
static COUNTERS: [Counter; 256] =
    [const { Counter { name: OnceLock::new(), calls: AtomicU64::new(0) } }; _];

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

fn places(name: &str) -> impl Iterator<Item = &'static Counter> {
    let (before, rest) = COUNTERS.split_at(FxBuildHasher.hash_one(name) as usize % COUNTERS.len());
    rest.iter().chain(before)
}

/// Every driver function begins with this, and none calls another.
pub(super) fn count(name: &'static str) {
    CALLS.set(CALLS.get() + 1);
    if let Some(counter) = places(name).find(|it| *it.name.get_or_init(|| name) == name) {
        counter.calls.fetch_add(1, Ordering::Relaxed);
    }
}

/// How many driver functions the calling thread has entered.
#[unsafe(no_mangle)]
extern "C" fn ptx_exec_calls() -> u64 {
    CALLS.get()
}

/// How often any thread has entered the function that is exported under this name.
#[unsafe(no_mangle)]
extern "C" fn ptx_exec_calls_of(name: Text) -> u64 {
    let name = name.get().ok().and_then(|name| name.to_str().ok()).unwrap_or_default();
    let counter = places(name).find(|it| it.name.get().is_some_and(|&known| known == name));
    counter.map_or(0, |counter| counter.calls.load(Ordering::Relaxed))
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn every_driver_function_counts_itself_once() {
        let mut functions = 0;
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ffi")).unwrap() {
            let text = fs::read_to_string(file.unwrap().path()).unwrap();
            for function in text.split("extern \"C\" fn cu").skip(1) {
                let name = function.split('(').next().unwrap();
                let body = function.split_once("-> Status {").unwrap().1.trim_start();
                assert!(body.starts_with(&format!("count(\"cu{name}\");")), "cu{name}");
                assert_eq!(text.matches(&format!("cu{name}(")).count(), 1, "cu{name} is called");
                functions += 1;
            }
        }
        assert!((80..super::COUNTERS.len() / 2).contains(&functions), "{functions}");
    }
}
