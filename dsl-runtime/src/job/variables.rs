//! Reads environment variables. One that is empty counts as unset.

use std::str::FromStr;

use ringsmith_compiler::Error;

/// Gives the value of a name.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub(super) &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub(super) const OF_PROCESS: Variables<'static> =
        Variables(&|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()));

    pub(super) fn text(self, name: &str) -> Option<String> {
        Some(self.0(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub(super) fn number<T: FromStr>(self, name: &str) -> Result<Option<T>, Error> {
        let parse = |value: String| {
            value.parse().map_err(|_| Error::invalid(format!("{name} cannot be {value:?}")))
        };
        self.text(name).map(parse).transpose()
    }

    /// That of the first of `names` that is set.
    pub(super) fn first_number<T: FromStr>(self, names: &[&str]) -> Result<Option<T>, Error> {
        names.iter().find_map(|name| self.number(name).transpose()).transpose()
    }
}
