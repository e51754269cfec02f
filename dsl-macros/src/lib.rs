//! Ringsmith's collective attribute.
