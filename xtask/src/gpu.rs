//! The GPU suite, as a folder that runs on a machine with a driver and no Rust.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

const MAX_BUNDLE_BYTES: u64 = 50 << 20;

pub(crate) fn run(bundle_only: bool) -> Result<()> {
    shell::run(&mut cargo("build --release --package ringsmith-cli --package ringsmith-suite"))?;
    shell::run(&mut cargo("build --release --example quickstart"))?;
    let (release, bundle) =
        (shell::target_dir().join("release"), shell::target_dir().join("gpu-bundle"));
    fs::create_dir_all(&bundle)?;
    let files = [
        release.join("ringsmith"),
        release.join("ringsmith-suite"),
        release.join("examples/quickstart"),
        shell::root().join("xtask/gpu-suite.sh"),
    ];
    let mut bytes = 0;
    for file in files {
        bytes += fs::copy(&file, bundle.join(file.file_name().unwrap_or_default()))?;
    }
    ensure!(bytes <= MAX_BUNDLE_BYTES, "the bundle has grown to {bytes} bytes");
    if bundle_only {
        println!(
            "{} ({} MiB): copy it to a GPU machine and run gpu-suite.sh",
            bundle.display(),
            bytes >> 20
        );
        return Ok(());
    }
    shell::run(Command::new("bash").arg("./gpu-suite.sh").current_dir(bundle))
}
