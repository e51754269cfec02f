//! Ringsmith's built-in algorithms.
