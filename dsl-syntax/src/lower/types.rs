//! Type inference, by unification.
//!
//! It has two jobs: to give every integer the type that rustc gives it, and to choose methods.
//! Neither depends on a `&` or a `Box`, or on which kind of list, iterator or function a value is, so
//! those differences are erased. Every equation made here also holds in rustc's typing, and no
//! supported construct tells rustc anything about an integer that it does not tell us. Hence an
//! integer left open here is an `i32` there too.

use proc_macro2::Span;

use crate::fault::{Fault, Result};
use crate::int::IntType;
use crate::tree::{Form, Layout, TypeId};

/// Types share their parts, so a short program can spell an enormous one.
const MAX_PARTS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Unknown,
    /// An integer whose type is still open.
    AnyInt,
    Int(IntType),
    Bool,
    /// A `&str`.
    Text,
    Chunk,
    Program,
    Tuple,
    /// An array, slice or `Vec`.
    List,
    Deque,
    Set,
    /// Its one part is the pair of key and value.
    Map,
    Heap,
    /// One of those five, from `collect` or `into`. If nothing says which, it is a `Vec`.
    AnyCollection,
    /// A map's `Entry`, with the map's part.
    Entry,
    /// `&mut`
    Mut,
    /// A struct or enum of the user's.
    Named(usize),
    Ordering,
    Reverse,
    Result,
    Option,
    /// An iterator or a range.
    Iter,
    /// An `impl IntoIterator`, which a collection, `Option` or iterator becomes when it is passed.
    Iterable,
    /// Its parts are the parameters, then the result.
    Function,
}

impl Head {
    pub(super) fn is_collection(self) -> bool {
        matches!(self, Self::List | Self::Deque | Self::Set | Self::Map | Self::Heap)
    }

    /// Of an extra parameter.
    pub(super) fn of_argument(is_bool: bool) -> Self {
        if is_bool { Self::Bool } else { Self::Int(IntType::USIZE) }
    }
}

enum Node {
    Same(TypeId),
    Type(Head, Vec<TypeId>),
}

enum Conflict {
    Different,
    TooLarge,
}

#[derive(Default)]
pub(super) struct Types {
    nodes: Vec<Node>,
    /// The lists that are known to be arrays.
    arrays: Vec<TypeId>,
    /// By the number in `Head::Named`.
    pub(super) names: Vec<String>,
}

impl Types {
    pub(super) fn make(&mut self, head: Head, parts: &[TypeId]) -> TypeId {
        self.nodes.push(Node::Type(head, parts.to_vec()));
        TypeId(self.nodes.len() - 1)
    }

    pub(super) fn plain(&mut self, head: Head) -> TypeId {
        self.make(head, &[])
    }

    pub(super) fn unknown(&mut self) -> TypeId {
        self.plain(Head::Unknown)
    }

    pub(super) fn unit(&mut self) -> TypeId {
        self.plain(Head::Tuple)
    }

    pub(super) fn mark_array(&mut self, ty: TypeId) -> TypeId {
        self.arrays.push(ty);
        ty
    }

    /// Whether a list has been equated with an array, so that it may be one.
    pub(super) fn may_be_array(&self, ty: TypeId) -> bool {
        self.arrays.iter().any(|&array| self.resolve(array).0 == self.resolve(ty).0)
    }

    /// `ty` without any `&mut` before it, and how many there are.
    pub(super) fn peeled(&self, mut ty: TypeId) -> (TypeId, usize) {
        let mut layers = 0;
        while let (_, Head::Mut, &[referent]) = self.resolve(ty) {
            (ty, layers) = (referent, layers + 1);
        }
        (ty, layers)
    }

    pub(super) fn referent(&self, ty: TypeId) -> TypeId {
        self.peeled(ty).0
    }

    fn resolve(&self, mut ty: TypeId) -> (TypeId, Head, &[TypeId]) {
        loop {
            match &self.nodes[ty.0] {
                Node::Same(other) => ty = *other,
                Node::Type(head, parts) => return (ty, *head, parts),
            }
        }
    }

    pub(super) fn head(&self, ty: TypeId) -> Head {
        self.resolve(ty).1
    }

    pub(super) fn parts(&self, ty: TypeId) -> &[TypeId] {
        self.resolve(ty).2
    }

    /// Requires `ty` to be a `head` of `count` parts, and returns those.
    pub(super) fn split(
        &mut self,
        ty: TypeId,
        head: Head,
        count: usize,
        span: Span,
    ) -> Result<Vec<TypeId>> {
        let parts: Vec<_> = (0..count).map(|_| self.unknown()).collect();
        let whole = self.make(head, &parts);
        self.unify(whole, ty, span)?;
        Ok(parts)
    }

    pub(super) fn require(&mut self, head: Head, ty: TypeId, span: Span) -> Result<()> {
        self.split(ty, head, 0, span).map(drop)
    }

    /// What a `for` loop over `ty` yields.
    pub(super) fn item(&mut self, ty: TypeId, span: Span) -> Result<TypeId> {
        use Head::*;
        let (referent, layers) = self.peeled(ty);
        match (self.resolve(referent), layers) {
            ((_, Iter, &[item]), _) => Ok(item),
            ((_, List | Deque | Set | Map | AnyCollection | Option | Iterable, &[item]), 0) => {
                Ok(item)
            }
            ((_, List | Deque | Option, &[item]), 1) => Ok(self.make(Mut, &[item])),
            _ => Err(self.unexpected("something to iterate over", ty, span)),
        }
    }

    pub(super) fn unexpected(&self, expected: &str, found: TypeId, span: Span) -> Fault {
        let message = match self.head(found) {
            Head::Unknown => "the type must be known here: write it where the value is made".into(),
            _ => format!("expected {expected}, found `{}`", self.describe(found)),
        };
        Fault::refusal(span, message).or_invalid_rust()
    }

    pub(super) fn unify(&mut self, expected: TypeId, found: TypeId, span: Span) -> Result<()> {
        self.join(expected, found, &mut { MAX_PARTS }).map_err(|conflict| match conflict {
            Conflict::TooLarge => too_large(span),
            Conflict::Different => {
                let (expected, found) = (self.describe(expected), self.describe(found));
                Fault::refusal(span, format!("expected `{expected}`, found `{found}`"))
                    .or_invalid_rust()
            }
        })
    }

    /// Keeps the values of variables shallow enough to drop and compare by recursion.
    pub(super) fn check_size(&mut self, ty: TypeId, span: Span) -> Result<()> {
        let absent = self.unknown();
        self.exclude(absent, ty, &mut { MAX_PARTS }).map_err(|_| too_large(span))
    }

    fn join(
        &mut self,
        a: TypeId,
        b: TypeId,
        work: &mut usize,
    ) -> std::result::Result<(), Conflict> {
        *work = work.checked_sub(1).ok_or(Conflict::TooLarge)?;
        let ((a, a_head, a_parts), (b, b_head, b_parts)) = (self.resolve(a), self.resolve(b));
        let (open, known) = match (a_head, b_head) {
            _ if a == b => return Ok(()),
            // Pointing the newer at the older keeps chains short.
            (Head::Unknown, Head::Unknown) | (Head::AnyInt, Head::AnyInt) => {
                if a.0 > b.0 {
                    (a, b)
                } else {
                    (b, a)
                }
            }
            (Head::Unknown, _) | (Head::AnyInt, Head::Int(_)) => (a, b),
            (_, Head::Unknown) | (Head::Int(_), Head::AnyInt) => (b, a),
            (Head::AnyCollection, other) | (other, Head::AnyCollection)
                if other.is_collection() || other == Head::AnyCollection =>
            {
                self.join(a_parts[0], b_parts[0], work)?;
                if a_head == other { (b, a) } else { (a, b) }
            }
            // Lists become one node, which is how `may_be_array` follows them.
            (Head::List, Head::List) => {
                self.join(a_parts[0], b_parts[0], work)?;
                if a.0 > b.0 { (a, b) } else { (b, a) }
            }
            _ if a_head != b_head || a_parts.len() != b_parts.len() => {
                return Err(Conflict::Different);
            }
            _ => {
                let pairs: Vec<_> = a_parts.iter().copied().zip(b_parts.iter().copied()).collect();
                return pairs.into_iter().try_for_each(|(a, b)| self.join(a, b, work));
            }
        };
        self.exclude(open, known, work)?;
        self.nodes[open.0] = Node::Same(known);
        Ok(())
    }

    /// Requires that `open` is no part of `ty`.
    fn exclude(
        &self,
        open: TypeId,
        ty: TypeId,
        work: &mut usize,
    ) -> std::result::Result<(), Conflict> {
        *work = work.checked_sub(1).ok_or(Conflict::TooLarge)?;
        let (ty, _, parts) = self.resolve(ty);
        if ty == open {
            return Err(Conflict::Different);
        }
        parts.iter().try_for_each(|&part| self.exclude(open, part, work))
    }

    pub(super) fn describe(&self, ty: TypeId) -> String {
        self.describe_within(ty, 3)
    }

    fn describe_within(&self, ty: TypeId, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return "_".into() };
        let (_, head, parts) = self.resolve(ty);
        let parts: Vec<_> =
            parts.iter().take(8).map(|&part| self.describe_within(part, depth)).collect();
        let parts = parts.join(", ");
        match head {
            Head::Unknown => "_".into(),
            Head::AnyInt => "{integer}".into(),
            Head::Int(int) => int.to_string(),
            Head::Bool => "bool".into(),
            Head::Text => "&str".into(),
            Head::Chunk => "Chunk".into(),
            Head::Program => "Program".into(),
            Head::Tuple => format!("({parts})"),
            Head::List | Head::AnyCollection => format!("[{parts}]"),
            Head::Deque => format!("VecDeque<{parts}>"),
            Head::Set => format!("BTreeSet<{parts}>"),
            Head::Map => format!("BTreeMap<{}>", unbracketed(&parts)),
            Head::Heap => format!("BinaryHeap<{parts}>"),
            Head::Entry => format!("Entry<{}>", unbracketed(&parts)),
            Head::Mut => format!("&mut {parts}"),
            Head::Named(id) => self.names[id].clone(),
            Head::Ordering => "Ordering".into(),
            Head::Reverse => format!("Reverse<{parts}>"),
            Head::Result => format!("Result<{parts}>"),
            Head::Option => format!("Option<{parts}>"),
            Head::Iter => format!("impl Iterator<Item = {parts}>"),
            Head::Iterable => format!("impl IntoIterator<Item = {parts}>"),
            Head::Function => "{function}".into(),
        }
    }

    /// The final type of every integer, by `TypeId`.
    pub(super) fn int_types(&self) -> Vec<IntType> {
        let settle = |id| match self.head(TypeId(id)) {
            Head::Int(int) => int,
            _ => IntType::I32,
        };
        (0..self.nodes.len()).map(settle).collect()
    }

    /// By `TypeId`.
    pub(super) fn forms(&self) -> Vec<Form> {
        let form = |id| {
            let (_, head, parts) = self.resolve(TypeId(id));
            let layout = match head {
                Head::Tuple => Layout::Tuple,
                Head::Set => Layout::Set,
                Head::Map => Layout::Map,
                Head::Heap => Layout::Heap,
                Head::Mut => Layout::Reference,
                _ => Layout::Plain,
            };
            Form { layout, parts: parts.to_vec() }
        };
        (0..self.nodes.len()).map(form).collect()
    }
}

fn unbracketed(pair: &str) -> &str {
    pair.strip_prefix('(').and_then(|pair| pair.strip_suffix(')')).unwrap_or(pair)
}

fn too_large(span: Span) -> Fault {
    Fault::refusal(span, "this value's type is too large: use flatter tuples, or a `Vec`")
}
