//! Ringsmith's development tasks.
