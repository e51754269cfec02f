//! Ringsmith's device primitives and their PTX.
