//! Ringsmith's log, as `RINGSMITH_LOG` or NCCL's own variables ask for it.

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::abi::VERSION;
use crate::environment::{FALLBACK, variable};

/// Only the first call does anything. A log that cannot be had is no reason to fail a job.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| match wanted() {
        Ok(Some((level, writer))) => install(level, writer),
        Ok(None) => {}
        Err(problem) => drop(writeln!(std::io::stderr(), "ringsmith: {problem}")),
    });
}

fn wanted() -> Result<Option<(LevelFilter, BoxMakeWriter)>, String> {
    if let Some(level) = variable("RINGSMITH_LOG") {
        let level = level.parse().map_err(|error| format!("RINGSMITH_LOG: {error}"))?;
        return Ok(Some((level, BoxMakeWriter::new(std::io::stderr))));
    }
    let level = match variable("NCCL_DEBUG").unwrap_or_default().to_ascii_uppercase().as_str() {
        "VERSION" => return Ok(Some((LevelFilter::OFF, BoxMakeWriter::new(std::io::stdout)))),
        "WARN" => LevelFilter::WARN,
        "INFO" | "ABORT" => LevelFilter::INFO,
        "TRACE" => LevelFilter::DEBUG,
        _none => return Ok(None),
    };
    let Some(pattern) = variable("NCCL_DEBUG_FILE") else {
        return Ok(Some((level, BoxMakeWriter::new(std::io::stdout))));
    };
    let path = file_name(&pattern);
    let file = File::create(&path).map_err(|error| format!("NCCL_DEBUG_FILE: {path}: {error}"))?;
    Ok(Some((level, BoxMakeWriter::new(Mutex::new(file)))))
}

fn file_name(pattern: &str) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let host = host.trim().split('.').next().unwrap_or_default();
    let expand =
        |part: &str| part.replace("%h", host).replace("%p", &std::process::id().to_string());
    let path = Vec::from_iter(pattern.split("%%").map(expand)).join("%");
    // The fallback opens the same name, and would write over ours.
    let is_shared = variable(FALLBACK).is_some() && !path.starts_with("/dev/");
    if is_shared { path + ".ringsmith" } else { path }
}

fn install(level: LevelFilter, writer: BoxMakeWriter) {
    let (major, minor, patch) = (VERSION / 10_000, VERSION / 100 % 100, VERSION % 100);
    let own = env!("CARGO_PKG_VERSION");
    let banner = format!("NCCL version {major}.{minor}.{patch}+ringsmith{own}\n");
    let _ = writer.make_writer().write_all(banner.as_bytes());
    // With no subscriber, a plan that never ran is reported on standard error.
    if level != LevelFilter::OFF {
        let logger = tracing_subscriber::fmt().log_internal_errors(false).with_ansi(false);
        let _ = logger.with_max_level(level).with_writer(writer).try_init();
    }
}
