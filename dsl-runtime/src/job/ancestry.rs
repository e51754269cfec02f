//! The environments with which this process and its ancestors were started.

use std::fs;

/// One process's, as `/proc` has it.
pub(super) struct Environment(pub(super) Vec<u8>);

impl Environment {
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let mut pairs = self.0.split(|&byte| byte == 0);
        let value =
            pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }
}

/// This process's own comes first. They end at the first that cannot be read, such as a daemon's.
pub(super) fn environments() -> impl Iterator<Item = Environment> {
    let parent = |process: &String| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let processes = std::iter::successors(Some("self".to_owned()), parent);
    processes
        .map_while(|process| fs::read(format!("/proc/{process}/environ")).ok().map(Environment))
}
