//! Why a function has no plan, and where in its source.

use proc_macro2::Span;
use ringsmith_compiler::Finding;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// The hint of every refusal.
pub(crate) const ANY_RUST: &str = "to use any Rust, add `build_script` to the attribute, and call \
                                   `ringsmith::build::embed` from `build.rs`";

/// One mistake in a `#[collective]` function or its attribute, or a warning about it.
pub struct Fault {
    /// Where it is.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// Other places involved, each with its part in the mistake.
    pub related: Vec<(Span, String)>,
    /// What to try.
    pub hint: Option<String>,
    /// What the verifier found, if it was the verifier that refused.
    pub findings: Vec<Finding>,
    /// The helper in the module that it is in, if it was found before anything ran.
    pub helper: Option<Box<syn::Item>>,
    pub(crate) cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Function,
    /// The result is wrong, and no one operation is to blame.
    WholeFunction,
    /// An unknown name or a type error, which rustc may refuse too.
    MaybeInvalidRust,
    /// A value of the attribute, or what overrides it.
    Setting,
}

impl Fault {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        let (related, hint, findings) = (Vec::new(), None, Vec::new());
        Self {
            span,
            message: message.into(),
            related,
            hint,
            findings,
            helper: None,
            cause: Cause::Function,
        }
    }

    pub(crate) fn unsupported(span: Span, what: &str, instead: &str) -> Self {
        Self::refusal(span, format!("a collective cannot use {what}: {instead}"))
    }

    /// For what rustc could run, and we cannot.
    pub(crate) fn refusal(span: Span, message: impl Into<String>) -> Self {
        Self { hint: Some(ANY_RUST.into()), ..Self::new(span, message) }
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn or_invalid_rust(self) -> Self {
        self.because(Cause::MaybeInvalidRust)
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
