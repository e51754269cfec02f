//! Ringsmith's host and CUDA backends.
