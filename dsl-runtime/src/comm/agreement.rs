//! Gives all ranks of a communicator the same setting, or fails on all of them.

use ringsmith_compiler::internal::list;
use ringsmith_compiler::{Error, ErrorKind};

use crate::{Backend, Communicator};

/// What a rank tells the others of its setting, if not its fingerprint.
const HAS_NONE: u64 = 0;
const HAS_FAILED: u64 = 1;
/// Of the reason that it then gives.
const REASON_BYTES: usize = 512;

/// How messages speak of one.
pub(super) struct Setting {
    pub(super) any: &'static str,
    pub(super) the: &'static str,
    pub(super) noun: &'static str,
}

impl<B: Backend> Communicator<B> {
    /// Returns `own` if every rank has its like. All ranks call this together.
    pub(super) fn agree_on<T>(
        &self,
        Setting { any, the, noun }: &Setting,
        own: Result<Option<T>, Error>,
        fingerprint: impl Fn(&T) -> u64,
    ) -> Result<Option<T>, Error> {
        let marks = self.exchange(match &own {
            Ok(Some(value)) => fingerprint(value) | 2,
            Ok(None) => HAS_NONE,
            Err(_) => HAS_FAILED,
        })?;
        let ranks_with = |mark: u64| {
            let ranks = Vec::from_iter((0..marks.len()).filter(|&rank| marks[rank] == mark));
            let plural = if ranks.len() == 1 { "" } else { "s" };
            format!("rank{plural} {}", list(ranks.iter(), ", "))
        };
        if let Some(first) = marks.iter().position(|&mark| mark == HAS_FAILED) {
            let reason = self.reason_of(first, own.as_ref().err())?;
            let kind = own.map_or_else(|error| error.kind(), |_| ErrorKind::Mismatch);
            let message = format!("{} cannot use {any}: {reason}", ranks_with(HAS_FAILED));
            return Err(Error::new(kind, message).blaming(first));
        }
        let Some(other) = marks.iter().position(|&mark| mark != marks[0]) else {
            return own;
        };
        let firsts = (0..marks.len()).filter(|&rank| !marks[..rank].contains(&marks[rank]));
        let parties = Vec::from_iter(firsts.map(|rank| match marks[rank] {
            HAS_NONE => format!("none on {}", ranks_with(HAS_NONE)),
            mark => format!("{noun} {:08x} on {}", mark >> 32, ranks_with(mark)),
        }));
        let message = format!("ranks disagree on {the}: {}", list(parties.iter(), "; "));
        Err(Error::new(ErrorKind::Mismatch, message).blaming(other))
    }

    /// A launcher may end the job as soon as one rank exits, so each must be able to say why.
    fn reason_of(&self, rank: usize, own: Option<&Error>) -> Result<String, Error> {
        let mut reason = own.map_or_else(Vec::new, |error| error.to_string().into_bytes());
        reason.resize(REASON_BYTES, b' ');
        let reasons = self.set_up(|member, _| member.exchange(&reason))?;
        Ok(String::from_utf8_lossy(&reasons[rank]).trim_end().to_owned())
    }
}
