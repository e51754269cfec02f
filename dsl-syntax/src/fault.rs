//! Why a function has no plan, and where in its source.

use proc_macro2::Span;
use ringsmith_compiler::Finding;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// One mistake in a `#[collective]` function or its attribute.
#[derive(Debug)]
pub struct Fault {
    /// Where it is.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// Other places involved, each with its part in the mistake.
    pub related: Vec<(Span, String)>,
    /// What the verifier found, if it was the verifier that refused.
    pub findings: Vec<Finding>,
    pub(crate) cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Function,
    /// The result is wrong, and no one operation is to blame.
    WholeFunction,
    /// An unknown name or a type error, which rustc may refuse too.
    MaybeInvalidRust,
    Ranks,
    Instances,
    /// A choice that only a caller can make.
    Choice,
}

impl Fault {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        let (related, findings) = (Vec::new(), Vec::new());
        Self { span, message: message.into(), related, findings, cause: Cause::Function }
    }

    pub(crate) fn unsupported(span: Span, what: &str, instead: &str) -> Self {
        Self::new(span, format!("a collective cannot use {what}: {instead}"))
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn or_invalid_rust(self) -> Self {
        self.because(Cause::MaybeInvalidRust)
    }

    /// Whether it points at the function's name for want of a line to blame.
    pub fn is_about_whole_function(&self) -> bool {
        self.cause == Cause::WholeFunction
    }

    /// Whether the function may simply not be valid Rust, which rustc explains better.
    pub fn may_be_invalid_rust(&self) -> bool {
        self.cause == Cause::MaybeInvalidRust
    }
}

impl From<syn::Error> for Fault {
    fn from(error: syn::Error) -> Self {
        Self::new(error.span(), error.to_string())
    }
}
