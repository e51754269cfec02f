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
    /// By `TypeId`.
    pub(crate) forms: Vec<Form>,
    /// The collective itself, which takes the `Program` and the extra arguments.
    pub(crate) main: BodyId,
    /// By extra parameter. The others are `usize`s.
    pub(crate) is_bool: Vec<bool>,
    /// Each takes its `Expression::variables`.
    pub(crate) formulas: Vec<(Formula, BodyId)>,
    /// In the order of `Attribute::constants`.
    pub(crate) constants: Vec<BodyId>,
}

/// What a type says of a value that the value does not say itself.
pub(crate) struct Form {
    pub(crate) layout: Layout,
    /// A tuple's fields, or the type's arguments. A map has one: the pair of key and value.
    pub(crate) parts: Vec<TypeId>,
}

/// What a list of values stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Plain,
    Tuple,
    /// In order, each once.
    Set,
    /// Pairs in the order of their keys, each key once.
    Map,
    /// In order.
    Heap,
    /// Not a list, but a `&mut` to its one part.
    Reference,
}

/// What a value of a struct or enum knows of its type. A struct has one variant.
pub(crate) struct Variant {
    pub(crate) name: String,
    /// Tells it from the type's other variants, and orders them.
    pub(crate) discriminant: i128,
    /// Those of a tuple are `0`, `1`….
    pub(crate) fields: Vec<String>,
    /// By field. Empty for the generic types of `std`.
    pub(crate) types: Vec<TypeId>,
    pub(crate) derives: Derives,
}

/// Which comparisons are known to go field by field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Derives {
    Neither,
    Equality,
    Order,
    /// `cmp::Reverse`
    ReversedOrder,
}

/// A function, a closure, or the value of a constant.
pub(crate) struct Body {
    pub(crate) parameters: Vec<Pattern>,
    pub(crate) captures: Vec<Capture>,
    pub(crate) slots: usize,
    pub(crate) shown: Vec<Variable>,
    pub(crate) value: Expr,
}

/// A variable that a closure takes when it is made.
pub(crate) struct Capture {
    pub(crate) outer: Slot,
    pub(crate) inner: Slot,
    /// Whether the closure changes it, and so must share it. Otherwise it takes a copy.
    pub(crate) is_shared: bool,
    /// The paths of the fields that the closure uses, through any `&mut`, if those could change.
    pub(crate) parts: Vec<Vec<usize>>,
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
    /// A struct or enum. Its fields come in the order in which they are written, by position.
    Record {
        variant: Arc<Variant>,
        fields: Vec<(usize, Expr)>,
        base: Option<Box<Expr>>,
    },
    /// `&mut …`
    Borrow(Box<Argument>),
    /// What a `&mut` refers to.
    Deref(Box<Expr>),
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
    Call(Box<Expr>, Vec<Expr>),
    Method(Box<MethodCall>),
    Panic(Vec<Piece>),
    Print(Vec<Piece>),
    /// A `debug_assert!`, which only some profiles run.
    Optional(Box<Expr>),
    /// The right side of a compound assignment, which Rust may run before or after the left's calls.
    Unsequenced(Box<Expr>),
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
    /// Whether any `break`, `continue`, `return` or `?` in it leaves it.
    pub(crate) has_exit: bool,
    /// How many slots the variables declared before it take.
    pub(crate) outer_slots: usize,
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
    pub(crate) result: TypeId,
}

pub(crate) enum Argument {
    Value(Expr),
    /// A place that is changed.
    Borrowed(Place),
}

/// A variable or referent, or a part of one, that is written to.
pub(crate) struct Place {
    pub(crate) root: Root,
    /// Outermost first.
    pub(crate) path: Vec<Step>,
}

pub(crate) enum Step {
    /// An index, or the position of a field.
    Item(Expr),
    Slice(Expr),
}

pub(crate) enum Root {
    Own(Slot),
    /// A variable of a body around this closure.
    Captured(Slot),
    /// What this `&mut` refers to.
    Referent(Box<Expr>),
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
    /// A variant, and patterns for some of its fields.
    Record(i128, Vec<(usize, Pattern)>),
    /// Matches a range as the pair of its ends.
    Ends(Box<Pattern>),
    /// Matches what a `&mut` refers to.
    Deref(Box<Pattern>),
    /// Matches what a `&mut` refers to, with a `&mut` in place of each of its parts.
    Parts(Box<Pattern>),
}

/// Part of a message.
pub(crate) enum Piece {
    Text(String),
    Value(Expr, TypeId, Style),
}

/// What follows the colon in a format's `{:…}`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    pub(crate) is_debug: bool,
    /// `b`, `o`, `x` or `X`.
    pub(crate) radix: Option<char>,
    /// The `#` before a radix.
    pub(crate) has_prefix: bool,
    pub(crate) pads_with_zeros: bool,
    pub(crate) width: usize,
    /// The fill, and `<`, `^` or `>`.
    pub(crate) alignment: Option<(char, char)>,
}

impl Kind {
    pub(crate) fn at(self, span: SpanId) -> Expr {
        Expr { kind: self, span }
    }
}
