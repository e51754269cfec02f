//! Checks, times and tunes collectives on either backend, for Ringsmith's own tools. Users depend
//! on the `ringsmith` crate.
//!
//! A [`Problem`] has inputs whose results are known. A [`Group`] runs one with all ranks in this
//! process, a [`Trial`] as one rank of a job, and a [`Tuner`] races every way to make a call.

#![forbid(unsafe_code)]

mod buffers;
mod group;
mod problem;
mod rank;
mod send_recv;
mod timing;
mod tune;

pub use buffers::{Buffers, Measurable, upload, upload_registered};
pub use group::Group;
pub use problem::{Problem, Sample};
pub use rank::Trial;
pub use send_recv::SendRecv;
pub use timing::{Measurement, Repeats, median_time};
pub use tune::{Tuner, Verdict};
