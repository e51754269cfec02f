//! Ringsmith.
