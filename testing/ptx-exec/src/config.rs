//! Settings, read from the environment by `cuInit`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use crate::order::DeviceId;
use crate::ptx::Mutation;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub devices: u8,
    pub seed: u64,
    pub sms: u32,
    pub threads_per_sm: u32,
    /// How long stalled kernels are given for another host thread to help, before it is a hang.
    pub hang_after: Duration,
    /// Whether queued work runs without the host waiting for it. Using IPC turns it on.
    pub background: bool,
    /// Replaces `hang_after` then, since another process may be slow to start or to run.
    pub background_hang_after: Duration,
    pub report: Option<PathBuf>,
    pub dump: Option<PathBuf>,
    pub counts: Option<PathBuf>,
    pub mutation: Option<Mutation>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            devices: 1,
            seed: 0,
            sms: 16,
            threads_per_sm: 256,
            hang_after: Duration::from_secs(2),
            background: false,
            background_hang_after: Duration::from_secs(120),
            report: None,
            dump: None,
            counts: None,
            mutation: None,
        }
    }
}

impl Config {
    pub(crate) fn from_environment() -> Result<Self, String> {
        let default = Self::default();
        let mutation = path("PTX_EXEC_MUTATE").map(|file| {
            fs::read_to_string(&file)
                .map_err(|error| error.to_string())
                .and_then(|text| Mutation::parse(&text))
                .map_err(|error| format!("PTX_EXEC_MUTATE: {}: {error}", file.display()))
        });
        Ok(Self {
            devices: number("PTX_EXEC_DEVICES", 0..=DeviceId::LIMIT.into())?
                .map_or(default.devices, |n| n as u8),
            seed: number("PTX_EXEC_SEED", 0..=u64::MAX)?.unwrap_or(default.seed),
            sms: number("PTX_EXEC_SMS", 1..=1024)?.map_or(default.sms, |n| n as u32),
            threads_per_sm: number("PTX_EXEC_THREADS_PER_SM", 32..=2048)?
                .map_or(default.threads_per_sm, |n| n as u32),
            hang_after: number("PTX_EXEC_HANG_MS", 0..=u32::MAX.into())?
                .map_or(default.hang_after, Duration::from_millis),
            background: number("PTX_EXEC_BACKGROUND", 0..=1)? == Some(1),
            background_hang_after: number("PTX_EXEC_BACKGROUND_HANG_MS", 0..=u32::MAX.into())?
                .map_or(default.background_hang_after, Duration::from_millis),
            report: path("PTX_EXEC_REPORT"),
            dump: path("PTX_EXEC_DUMP"),
            counts: path("PTX_EXEC_COUNTS"),
            mutation: mutation.transpose()?,
        })
    }
}

fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn number(name: &str, allowed: RangeInclusive<u64>) -> Result<Option<u64>, String> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    match value.to_str().and_then(|text| text.parse().ok()) {
        Some(number) if allowed.contains(&number) => Ok(Some(number)),
        _ => Err(format!(
            "{name} is {value:?}, but must be a number from {} to {}",
            allowed.start(),
            allowed.end()
        )),
    }
}
