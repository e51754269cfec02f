//! A scratch folder to run the command in.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
        Self(folder)
    }

    /// Standard output and standard error of a command that must end with `status`.
    pub(crate) fn run(&self, arguments: &str, status: i32) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringsmith"));
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{arguments}\n{out}{err}");
        (out, err)
    }

    pub(crate) fn json_lines(&self, arguments: &str, status: i32) -> Vec<Value> {
        self.run(arguments, status)
            .0
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
