//! Values at build time. All are copied freely: lists and iterators share until written to.

mod iter;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ringsmith_compiler::Chunk;

pub(super) use self::iter::{Each, Iter, State};
use crate::int::IntType;
use crate::standard::Standard;
use crate::tree::{BodyId, SpanId, Variant};

thread_local! {
    /// Items in all lists now alive. An evaluation has its thread to itself.
    static LIVE_ITEMS: Cell<usize> = const { Cell::new(0) };
    /// Closures and iterators now alive.
    static LIVE_LINKS: Cell<usize> = const { Cell::new(0) };
    /// Lists that are being dropped, each inside the one before.
    static DROP_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The items of lists that lay too deep to be dropped at once.
    static DROP_LATER: RefCell<Vec<Vec<Value>>> = const { RefCell::new(Vec::new()) };
}

/// A struct that holds a list of itself can nest without limit.
const MAX_DROP_DEPTH: usize = 1000;

pub(super) fn live_items() -> usize {
    LIVE_ITEMS.get()
}

pub(super) fn live_links() -> usize {
    LIVE_LINKS.get()
}

#[derive(Clone, Default)]
pub(super) enum Value {
    #[default]
    Unit,
    Int(i128),
    Bool(bool),
    Text(Arc<str>),
    Chunk(Chunk),
    Program,
    /// A tuple or a collection. A set or heap is in order, and a map is pairs in order.
    List(Rc<List>),
    /// A struct or enum.
    Record(Arc<Variant>, Rc<List>),
    /// A `&mut`.
    Reference(Rc<Address>),
    Option(Option<Rc<Value>>),
    Range(Rc<Range>),
    Iter(Rc<Iter>),
    Function(Rc<Closure>),
    /// In the slot of a variable that is borrowed, or that a closure changes. Never a result.
    Shared(Rc<Store>),
}

/// A variable that can be reached from outside its frame.
pub(super) struct Store {
    pub(super) value: Cell<Value>,
    /// How many there were before it.
    pub(super) age: u64,
    /// The closures that can see it change, each with the path of a part that it uses.
    pub(super) watches: RefCell<Vec<(Weak<Watch>, Vec<usize>)>>,
}

/// Tells whether other code has changed what a closure uses.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) is_running: Cell<bool>,
    pub(super) is_stale: Cell<bool>,
}

/// A variable or a part of one, with its indices worked out.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) home: Home,
    pub(super) path: Vec<(usize, SpanId)>,
    /// The items of the list there, if it is only some of them.
    pub(super) window: Option<std::ops::Range<usize>>,
}

#[derive(Clone)]
pub(super) enum Home {
    /// A position in the stack. A `&mut` never has this.
    Slot(usize),
    Store(Rc<Store>),
}

impl Store {
    pub(super) fn get(&self) -> Value {
        let value = self.value.take();
        self.value.set(value.clone());
        value
    }
}

impl Value {
    pub(super) fn list(items: Vec<Value>) -> Self {
        Self::List(Rc::new(List::new(items)))
    }

    pub(super) fn option(item: Option<Value>) -> Self {
        Self::Option(item.map(Rc::new))
    }

    pub(super) fn pair(first: Value, second: Value) -> Self {
        Self::list(vec![first, second])
    }

    pub(super) fn standard(variant: Standard, field: Option<Value>) -> Self {
        Self::Record(variant.variant(), Rc::new(List::new(Vec::from_iter(field))))
    }

    pub(super) fn ordering(order: std::cmp::Ordering) -> Self {
        Self::standard(Standard::of(order), None)
    }

    pub(super) fn size(size: usize) -> Self {
        Self::Int(size as i128)
    }

    /// What a variable with this in its slot holds.
    pub(super) fn current(&self) -> Self {
        match self {
            Self::Shared(store) => store.get(),
            _ => self.clone(),
        }
    }

    /// Sets the variable with this in its slot, and returns what it held.
    pub(super) fn exchange(&mut self, value: Self) -> Self {
        match self {
            Self::Shared(store) => store.value.replace(value),
            _ => std::mem::replace(self, value),
        }
    }

    /// Whether it helps to say where in a loop an error happened.
    pub(super) fn is_plain(&self) -> bool {
        match self {
            Self::Int(_) | Self::Bool(_) | Self::Text(_) | Self::Range(_) => true,
            Self::Record(_, fields) => fields.is_empty(),
            Self::List(items) => {
                (1..=4).contains(&items.len())
                    && items.iter().all(|item| matches!(item, Self::Int(_)))
            }
            _ => false,
        }
    }

    fn show(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        const MOST_ITEMS: usize = 16;
        match (self, depth.checked_sub(1)) {
            (Self::Unit, _) => f.write_str("()"),
            (Self::Int(value), _) => write!(f, "{value}"),
            (Self::Bool(value), _) => write!(f, "{value}"),
            (Self::Text(text), _) => write!(f, "{text:.200}"),
            (Self::Record(variant, fields), _) => {
                write!(f, "{}{}", variant.name, if fields.is_empty() { "" } else { "(…)" })
            }
            (Self::Option(None), _) => f.write_str("None"),
            (Self::Range(range), _) => {
                let text = |bound: Option<i128>| bound.map(|at| at.to_string()).unwrap_or_default();
                let dots = if range.inclusive { "..=" } else { ".." };
                write!(f, "{}{dots}{}", text(range.start), text(range.end))
            }
            (Self::Option(Some(item)), Some(depth)) => {
                f.write_str("Some(")?;
                item.show(f, depth)?;
                f.write_str(")")
            }
            (Self::List(items), Some(depth)) => {
                f.write_str("[")?;
                for (position, item) in items.iter().take(MOST_ITEMS).enumerate() {
                    f.write_str(if position == 0 { "" } else { ", " })?;
                    item.show(f, depth)?;
                }
                f.write_str(if items.len() > MOST_ITEMS { ", …]" } else { "]" })
            }
            _ => f.write_str("…"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.show(f, 2)
    }
}

/// A `Vec` that counts towards [`live_items`].
pub(super) struct List {
    items: Vec<Value>,
    /// Whether the items are known to be in order. Any change forgets it.
    pub(super) is_ordered: Cell<bool>,
}

impl List {
    pub(super) fn new(items: Vec<Value>) -> Self {
        LIVE_ITEMS.set(LIVE_ITEMS.get() + items.capacity());
        Self { items, is_ordered: Cell::new(false) }
    }

    pub(super) fn items_mut(&mut self) -> &mut [Value] {
        self.is_ordered.set(false);
        &mut self.items
    }

    pub(super) fn edit<T>(&mut self, edit: impl FnOnce(&mut Vec<Value>) -> T) -> T {
        self.is_ordered.set(false);
        let before = self.items.capacity();
        let result = edit(&mut self.items);
        LIVE_ITEMS.set(LIVE_ITEMS.get() + self.items.capacity() - before);
        result
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.items
    }
}

impl Clone for List {
    fn clone(&self) -> Self {
        Self::new(self.items.clone())
    }
}

impl Drop for List {
    fn drop(&mut self) {
        LIVE_ITEMS.set(LIVE_ITEMS.get() - self.items.capacity());
        let (items, depth) = (std::mem::take(&mut self.items), DROP_DEPTH.get());
        if depth == MAX_DROP_DEPTH {
            return DROP_LATER.with_borrow_mut(|later| later.push(items));
        }
        DROP_DEPTH.set(depth + 1);
        drop(items);
        while depth == 0
            && let Some(items) = DROP_LATER.with_borrow_mut(Vec::pop)
        {
            drop(items);
        }
        DROP_DEPTH.set(depth);
    }
}

/// Counts towards [`live_links`].
///
/// Closures and iterators can nest deeper than their types show, so limiting their number
/// limits the recursion of dropping and cloning.
pub(super) struct Link(());

impl Link {
    pub(super) fn new() -> Self {
        LIVE_LINKS.set(LIVE_LINKS.get() + 1);
        Self(())
    }
}

impl Clone for Link {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        LIVE_LINKS.set(LIVE_LINKS.get() - 1);
    }
}

pub(super) struct Closure {
    pub(super) body: BodyId,
    pub(super) captured: Vec<Value>,
    pub(super) watch: Option<Rc<Watch>>,
    pub(super) _link: Link,
}

pub(super) struct Range {
    pub(super) start: Option<i128>,
    pub(super) end: Option<i128>,
    pub(super) inclusive: bool,
    pub(super) ty: IntType,
}

impl Range {
    pub(super) fn contains(&self, value: i128) -> bool {
        self.start.is_none_or(|start| start <= value)
            && self.end.is_none_or(|end| value < end || (self.inclusive && value == end))
    }

    /// As positions in a list or buffer: the first, and one past the last unless it is open.
    pub(super) fn positions(&self) -> (usize, Option<usize>) {
        let end = self.end.map(|end| (end as usize).saturating_add(self.inclusive.into()));
        (self.start.unwrap_or(0) as usize, end)
    }
}
