//! The values of one setting.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{MAX_RANKS, Text, quoted};

use crate::topology::{Bandwidth, Cache, Speed};

/// A setting whose values are being read.
pub(super) struct Line<'a> {
    pub(super) text: Text<'a>,
    pub(super) name: &'static str,
    pub(super) offset: usize,
    pub(super) values: std::vec::IntoIter<&'a str>,
    pub(super) units: std::slice::Iter<'static, &'static str>,
}

impl<'a> Line<'a> {
    pub(super) fn refuse(&self, reason: impl Display) -> Error {
        self.text.malformed(self.offset, reason)
    }

    /// The values were counted before any was read.
    fn value(&mut self) -> &'a str {
        self.values.next().unwrap_or(self.text.body())
    }

    /// A value that is no number.
    pub(super) fn word(&mut self) -> &'a str {
        self.units.next();
        self.value()
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        range: RangeInclusive<T>,
    ) -> Result<T, Error> {
        let (value, unit) = (self.value(), self.units.next().unwrap_or(&""));
        value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "a whole number" };
            let reason = format!(
                "{unit} of `{}` must be {kind} from {} to {}, not {}",
                self.name,
                range.start(),
                range.end(),
                quoted(value)
            );
            self.text.malformed(self.text.offset_of(value), reason)
        })
    }

    pub(super) fn count(&mut self) -> Result<usize, Error> {
        self.number(1..=MAX_RANKS)
    }

    pub(super) fn time(&mut self) -> Result<f64, Error> {
        // −0 is in the range, and would sort last by its bits.
        self.number(0.0..=1e9).map(f64::abs)
    }

    pub(super) fn bandwidth(&mut self) -> Result<Bandwidth, Error> {
        self.number(1e-6..=1e9).map(Bandwidth::from_gbs)
    }

    pub(super) fn speed(&mut self) -> Result<Speed, Error> {
        Ok(Speed { bandwidth: self.bandwidth()?, latency_us: self.time()? })
    }

    pub(super) fn cache(&mut self) -> Result<Cache, Error> {
        Ok(Cache {
            bytes: f64::from(self.number(1..=1_u32 << 30)?) * 1024.0,
            bandwidth: self.bandwidth()?,
        })
    }
}
