//! Ringsmith's plan compiler, verifier and emitters.
