//! Records a member's calls and refusals, in its journal and its trace.

use std::time::SystemTime;

use ringsmith_compiler::Error;

use super::Member;
use crate::job::journal::MAX_REASON_BYTES;
use crate::job::{Operation, Refusals, Signature, Span, Track};

impl Member {
    #[inline(always)]
    pub(crate) fn is_traced(&self) -> bool {
        self.is_traced
    }

    /// This rank makes a collective call, whose time counts as waiting until all have.
    #[inline(always)]
    pub(crate) fn record_collective(&mut self, signature: &Signature, track: Track) {
        self.job.journal().record_collective(signature);
        if self.is_traced {
            let span = Span::starting(track, *signature, SystemTime::now());
            (self.span, self.late) = (Some(Box::new(span)), None);
        }
    }

    /// All ranks have made that call, and it runs as `signature` says.
    #[inline(always)]
    pub(crate) fn record_agreement(&mut self, signature: &Signature) {
        if let Some(span) = &mut self.span {
            (span.signature, span.late) = (*signature, self.late);
            span.waiting = span.start.elapsed().unwrap_or_default();
        }
    }

    /// This rank has done its part of that call.
    #[inline(always)]
    pub(crate) fn record_end(&mut self) {
        if self.span.is_some() {
            self.trace_call();
        }
    }

    #[cold]
    fn trace_call(&mut self) {
        let Some(mut span) = self.span.take() else { return };
        span.working = span.start.elapsed().unwrap_or_default().saturating_sub(span.waiting);
        self.job.trace(&span);
    }

    #[inline]
    pub(crate) fn record_transfer(&self, signature: &Signature) {
        self.job.journal().record(signature);
    }

    /// This rank does not make a collective call that others may have. Returns what its later calls
    /// must carry, so that none is paired with that one.
    #[cold]
    pub(crate) fn refuse(&mut self, reason: &Error) -> Refusals {
        self.job.journal().record(&Signature::new(Operation::Refusal, 0, false));
        self.refusals = self.refusals.next();
        self.untold_refusal.get_or_insert_with(|| reason.clone());
        self.refusals
    }

    #[inline(always)]
    pub(crate) fn has_untold_refusal(&self) -> bool {
        self.untold_refusal.is_some()
    }

    /// Tells the other ranks, in case this one makes no later call. It has launched so many collective
    /// calls that are still `unrecorded`.
    #[cold]
    pub(crate) fn tell_refusal(&mut self, unrecorded: usize) {
        let Some(reason) = self.untold_refusal.take() else { return };
        let (reason, journal) = (reason.to_string(), self.job.journal());
        let reason = &reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let after = journal.made() + unrecorded as u64;
        journal.record_refusal(self.refusals, after, reason);
        self.job.board.note_refusal();
        self.job.remote().inspect(|remote| remote.send_refusal(self.refusals, after, reason));
    }
}
