//! The PTX executor as the CUDA driver of a child process.

use std::process::Command;

use tempfile::TempDir;

/// As little as CUDA promises. Ranks' threads launch apart, and a loaded machine can keep one waiting.
pub(crate) const STRICT: [(&str, &str); 3] =
    [("PTX_EXEC_STRICT_IPC", "1"), ("PTX_EXEC_LOADS_WAIT", "1"), ("PTX_EXEC_HANG_MS", "30000")];

/// The suite, with the executor as its driver for as long as the folder exists.
pub(crate) fn suite_on_executor() -> (Command, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let executor = std::env::current_exe().unwrap().with_file_name("libringsmith_ptx_exec.so");
    assert!(executor.exists(), "{} is missing", executor.display());
    std::os::unix::fs::symlink(executor, folder.path().join("libcuda.so")).unwrap();
    let mut suite = Command::new(env!("CARGO_BIN_EXE_ringsmith-suite"));
    suite.env("LD_LIBRARY_PATH", folder.path()).env_remove("CUDA_VISIBLE_DEVICES");
    suite.envs(STRICT);
    (suite, folder)
}
