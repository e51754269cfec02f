//! Evaluates Ringsmith collectives from their source.
