//! A function with its names resolved and its types inferred: what `lower` gives to `eval`.
//!
//! It holds no spans, which are slow inside a macro and cannot leave their thread.

use std::sync::Arc;

use ringsmith_compiler::internal::Formula;

use crate::int::{IntOp, IntType};
use crate::method::Method;

/// An index into the table of spans kept beside the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SpanId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BodyId(pub(crate) usize);

/// A variable's position in the frame of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(crate) usize);

/// A loop or labelled block, by how many others of the same body enclose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(pub(crate) usize);

pub(crate) struct Tree {
    pub(crate) bodies: Vec<Body>,
    /// By `TypeId`. Meaningless for a type that is not an integer.
    pub(crate) int_types: Vec<IntType>,
    /// The collective itself, which takes the `Program` and the extra arguments.
    pub(crate) main: BodyId,
    /// By extra parameter. The others are `usize`s.
    pub(crate) is_bool: Vec<bool>,
    /// Each takes its `Expression::variables`.
    pub(crate) formulas: Vec<(Formula, BodyId)>,
    /// In the order of `Attribute::constants`.
    pub(crate) constants: Vec<BodyId>,
}

/// A function, a closure, or the value of a constant.
pub(crate) struct Body {
    pub(crate) parameters: Vec<Pattern>,
    /// The `&mut` parameters, by position. The caller gets their final values back.
    pub(crate) borrowed: Vec<(usize, Slot)>,
    pub(crate) captures: Vec<Capture>,
    pub(crate) slots: usize,
    pub(crate) shown: Vec<Variable>,
    pub(crate) value: Expr,
}

/// A variable that a closure takes when it is made.
#[derive(Clone, Copy)]
pub(crate) struct Capture {
    pub(crate) outer: Slot,
    pub(crate) inner: Slot,
    /// Whether the closure changes it, and so must share it. Otherwise it takes a copy.
    pub(crate) is_shared: bool,
}

/// A loop variable or parameter whose value is shown with an error.
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) slot: Slot,
}

pub(crate) struct Expr {
    pub(crate) kind: Kind,
    pub(crate) span: SpanId,
}

pub(crate) enum Kind {
    Int(i128),
    Bool(bool),
    Text(Arc<str>),
    Local(Slot),
    /// A tuple, an array or a `Vec`.
    List(Vec<Expr>),
    Repeat {
        item: Box<Expr>,
        count: Box<Expr>,
    },
    Option(Option<Box<Expr>>),
    Range {
        start: Option<Box<Expr>>,
        end: Option<Box<Expr>>,
        inclusive: bool,
        ty: TypeId,
    },
    Field(Box<Expr>, usize),
    Index(Box<Expr>, Box<Expr>),
    Slice(Box<Expr>, Box<Expr>),
    Not(Box<Expr>, TypeId),
    Cast(Box<Expr>, TypeId),
    Binary(IntOp, Box<Expr>, Box<Expr>, TypeId),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    /// Whether the value matches, binding the pattern's variables if so.
    Matches(Box<Expr>, Pattern),
    Let {
        pattern: Pattern,
        value: Box<Expr>,
        otherwise: Option<Box<Expr>>,
    },
    Assign(Place, Box<Expr>),
    Update(IntOp, Place, Box<Expr>, TypeId),
    /// Moves what is at the place into the slot, and back once the expression is left.
    Lend(Place, Slot, Box<Expr>),
    Block {
        statements: Vec<Expr>,
        value: Option<Box<Expr>>,
    },
    Labelled(Label, Box<Expr>),
    If {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Option<Box<Expr>>,
    },
    Match(Box<Expr>, Vec<Arm>),
    Loop(Box<Loop>),
    Break(Label, Option<Box<Expr>>),
    Continue(Label),
    Return(Option<Box<Expr>>),
    /// A closure or a `fn` item, as a value.
    Function(BodyId),
    Call(Box<Expr>, Vec<Argument>),
    Method(Box<MethodCall>),
    Panic(Vec<Piece>),
}

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

pub(crate) struct Arm {
    pub(crate) pattern: Pattern,
    pub(crate) guard: Option<Expr>,
    pub(crate) value: Expr,
}

pub(crate) struct Loop {
    pub(crate) label: Label,
    pub(crate) header: Header,
    pub(crate) shown: Vec<Variable>,
    pub(crate) body: Expr,
}

pub(crate) enum Header {
    Forever,
    While(Expr),
    For(Pattern, Expr),
}

pub(crate) struct MethodCall {
    pub(crate) method: Method,
    pub(crate) name: &'static str,
    pub(crate) receiver: Argument,
    pub(crate) arguments: Vec<Expr>,
    /// The receiver if that is an integer, and otherwise its items.
    pub(crate) element: TypeId,
}

pub(crate) enum Argument {
    Value(Expr),
    /// `&mut place`. Nothing else can see the place meanwhile, so it is moved in and back out.
    Borrowed(Place),
}

/// A variable, or a part of one, that is written to.
pub(crate) struct Place {
    pub(crate) slot: Slot,
    /// Indices and tuple positions, outermost first.
    pub(crate) path: Vec<Expr>,
    /// Whether the variable belongs to a body around this closure.
    pub(crate) is_captured: bool,
}

pub(crate) enum Pattern {
    Wild,
    Bind(Slot),
    /// `name @ pattern`
    BindIf(Slot, Box<Pattern>),
    Equal(Box<Expr>),
    Range {
        start: Option<Box<Expr>>,
        end: Option<Box<Expr>>,
        inclusive: bool,
    },
    Option(Option<Box<Pattern>>),
    /// A tuple or slice. `rest` is the position of the pattern that matches `..`.
    List {
        items: Vec<Pattern>,
        rest: Option<usize>,
    },
    Or(Vec<Pattern>),
}

/// Part of a panic's message.
pub(crate) enum Piece {
    Text(String),
    Value(Expr),
}

impl Kind {
    pub(crate) fn at(self, span: SpanId) -> Expr {
        Expr { kind: self, span }
    }
}
