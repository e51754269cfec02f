//! Tests that drive the executor from inside, each with a driver of its own.

mod capture;
mod counts;
mod driver;
mod findings;
mod instructions;
mod language;
mod litmus;
mod rig;
mod scheduling;
