//! What the executor writes: findings, and the modules that ran.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::Path;

use crate::finding::Finding;

pub(super) fn say(message: impl Display) {
    if cfg!(test) {
        // The test harness captures only this.
        return eprintln!("ptx-exec: {message}");
    }
    // With standard error closed, there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("ptx-exec: {message}\n").as_bytes());
}

pub(super) fn finding(finding: &Finding, seed: u64, file: Option<&Path>) {
    let line = format!("{finding} (seed {seed})");
    say(&line);
    let Some(file) = file else { return };
    // One write, so that processes sharing the file do not mix their lines.
    let appended = OpenOptions::new()
        .create(true)
        .append(true)
        .open(file)
        .and_then(|mut file| file.write_all((line + "\n").as_bytes()));
    if let Err(error) = appended {
        say(format_args!("cannot write {}: {error}", file.display()));
    }
}

/// The name depends on the text, so a module loaded many times is written as one file.
pub(super) fn dump(directory: &Path, kernel: &str, text: &str) -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    fs::create_dir_all(directory)?;
    fs::write(directory.join(format!("{kernel:.100}-{:016x}.ptx", hasher.finish())), text)
}
