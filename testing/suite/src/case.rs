//! A named check, and how it can end.

use anyhow::{Result, anyhow, bail, ensure};
use ringsmith::ErrorKind;

use crate::rig::Rig;

/// How a case ended, if it did not fail.
#[derive(Debug)]
pub enum Outcome {
    /// It ran.
    Passed,
    /// It cannot run here, for this reason.
    Skipped(String),
}

type Check = dyn Fn(&Rig) -> Result<Outcome> + Sync;

/// A named check.
pub struct Case {
    /// Starts with its family, such as `builtin/`.
    pub name: String,
    /// Runs it.
    pub check: Box<Check>,
}

pub(crate) fn case(
    name: impl Into<String>,
    check: impl Fn(&Rig) -> Result<()> + Sync + 'static,
) -> Case {
    Case { name: name.into(), check: Box::new(move |rig| check(rig).map(|()| Outcome::Passed)) }
}

pub(crate) fn large_case(
    name: impl Into<String>,
    check: impl Fn(&Rig) -> Result<()> + Sync + 'static,
) -> Case {
    let check = move |rig: &Rig| match rig.small {
        true => Ok(Outcome::Skipped("needs the speed of a GPU".into())),
        false => check(rig).map(|()| Outcome::Passed),
    };
    Case { name: name.into(), check: Box::new(check) }
}

pub(crate) fn expect_failure<T>(
    result: Result<T, ringsmith::Error>,
    kind: ErrorKind,
    words: &[&str],
) -> Result<()> {
    let Err(error) = result else { bail!("the call succeeded") };
    ensure!(
        error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)),
        "{error:?}"
    );
    Ok(())
}

/// Runs `rank` on a thread for each of `inputs`, and reports every failure.
pub(crate) fn side_by_side<T: Send>(
    inputs: Vec<T>,
    rank: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(inputs.into_iter().map(|input| scope.spawn(|| rank(input))));
        report(
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("panicked")))),
        )
    })
}

pub(crate) fn report(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let describe =
        |(rank, outcome): (_, Result<()>)| Some(format!("rank {rank}: {:#}", outcome.err()?));
    let failures = Vec::from_iter(outcomes.enumerate().filter_map(describe));
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}
