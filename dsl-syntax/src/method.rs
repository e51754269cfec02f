//! The methods that can be evaluated. `lower::signatures` has their names and types.

use ringsmith_compiler::internal::Buffer;

use crate::int::IntMethod;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    Program(ProgramMethod),
    Chunk(ChunkMethod),
    Int(IntMethod),
    Any(AnyMethod),
    Option(OptionMethod),
    Range(RangeMethod),
    List(ListMethod),
    Edit(ListEdit),
    Adapter(Adapter),
    Consumer(Consumer),
    Search(Search),
    Ordering(OrderingMethod),
    Result(ResultMethod),
    Set(Sorted),
    Map(Sorted),
    Heap(HeapMethod),
    Lend(Lend),
    Entry(EntryMethod),
}

impl Method {
    /// Whether it takes `&mut self`.
    pub(crate) fn mutates(self) -> bool {
        use OptionMethod::{Replace, Take, TakeIf};
        use Sorted::{Append, Extend, Insert, Remove, Retain, SplitOff};
        match self {
            Self::Edit(_) | Self::Search(_) | Self::Heap(_) => true,
            Self::Option(method) => matches!(method, Take | TakeIf | Replace),
            Self::Set(method) | Self::Map(method) => {
                matches!(method, Insert | Remove | Extend | Append | Retain | SplitOff)
            }
            _ => false,
        }
    }

    /// Whether it can add to the program, by itself or by running an iterator.
    pub(crate) fn may_record(self) -> bool {
        matches!(
            self,
            Self::Consumer(_)
                | Self::Search(_)
                | Self::Chunk(ChunkMethod::CopyTo | ChunkMethod::Reduce)
                | Self::Program(ProgramMethod::NamedScratch | ProgramMethod::NewScratch)
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ProgramMethod {
    Ranks,
    Chunks,
    Root,
    InPlace,
    RanksPerNode,
    Nodes,
    Next,
    Prev,
    Ahead,
    Behind,
    Node,
    Rail,
    Take(Buffer),
    NamedScratch,
    NewScratch,
    RingReduceScatter,
    RingAllGather,
    Require,
    Link,
    OneWayLink,
    OnChannel,
    WithInstances,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ChunkMethod {
    Rank,
    Index,
    Len,
    CopyTo,
    Reduce,
    Slice,
    Split,
    Join,
    OnChannel,
    InBlock,
}

/// Methods of `Clone`, `Ord` and `bool`, and a few functions.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyMethod {
    Clone,
    /// `mem::replace`, on a `&mut`.
    Replace,
    /// `mem::swap`, on a `&mut`.
    Swap,
    TryFrom,
    Cmp,
    PartialCmp,
    Min,
    Max,
    Clamp,
    Then,
    ThenSome,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OptionMethod {
    IsSome,
    IsNone,
    IsSomeAnd,
    IsNoneOr,
    Unwrap,
    UnwrapOr,
    UnwrapOrElse,
    Map,
    MapOr,
    AndThen,
    Filter,
    Or,
    OrElse,
    MapOrElse,
    Take,
    TakeIf,
    Replace,
    And,
    Xor,
    Zip,
    Flatten,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OrderingMethod {
    Then,
    ThenWith,
    Reverse,
    /// Whether it is one of these: less, equal, greater.
    Is([bool; 3]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ResultMethod {
    IsOk,
    IsErr,
    Ok,
    Err,
    Unwrap,
    UnwrapOr,
    UnwrapOrElse,
}

/// Methods of `BTreeSet` and `BTreeMap` that look at keys.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sorted {
    Contains,
    Get,
    Index,
    Keys,
    Values,
    Range,
    /// Keeps the items that are, in this order: only in the receiver, in both, only in the other.
    Combine([bool; 3]),
    /// Whether that would keep none.
    Lacks([bool; 3]),
    Insert,
    Remove,
    Extend,
    Append,
    Retain,
    SplitOff,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum HeapMethod {
    Push,
    Extend,
}

/// Methods that return a `&mut` into their receiver, which they get as a `&mut`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lend {
    Whole,
    Parts,
    Iter,
    Get,
    First,
    Last,
    SplitAt,
    Chunks,
    Insert,
    GetOrInsert,
    GetOrInsertWith,
    Pairs,
    Values,
    Value,
    Entry,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum EntryMethod {
    OrInsert,
    OrInsertWith,
    AndModify,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RangeMethod {
    Start,
    End,
    Len,
    IsEmpty,
    Contains,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ListMethod {
    Len,
    IsEmpty,
    First,
    Last,
    Get,
    GetRange,
    Rchunks,
    Contains,
    SplitAt,
    SplitFirst,
    SplitLast,
    Chunks,
    ChunksExact,
    Windows,
    Concat,
    StartsWith,
    EndsWith,
    Repeat,
    BinarySearch,
    BinarySearchByKey,
    PartitionPoint,
    /// Of an array.
    Map,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ListEdit {
    Push,
    Pop,
    Insert,
    Remove,
    SwapRemove,
    Swap,
    Reverse,
    RotateLeft,
    RotateRight,
    Sort(SortBy),
    SortUnstable(SortBy),
    Retain,
    RetainMut,
    PushFront,
    PopFront,
    /// `VecDeque::remove`
    TryRemove,
    Append,
    Drain,
    CopyFrom,
    DedupByKey,
    Reserve,
    ResizeWith,
    Extend,
    Dedup,
    Fill,
    Resize,
    SplitOff,
    Truncate,
    Clear,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum SortBy {
    Item,
    Key,
    Comparison,
}

/// Methods that return an iterator.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Adapter {
    IntoIter,
    Rev,
    StepBy,
    Skip,
    Take,
    Map,
    Filter,
    FilterMap,
    FlatMap,
    Flatten,
    TakeWhile,
    SkipWhile,
    Enumerate,
    Zip,
    Chain,
    Cycle,
    Successors,
    Peekable,
    Inspect,
    MapWhile,
    Scan,
}

/// Methods that run an iterator to its end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Consumer {
    Collect,
    Unzip,
    Partition,
    Count,
    Last,
    Sum,
    Product,
    Min,
    Max,
    MinByKey,
    MaxByKey,
    MinBy,
    MaxBy,
    IsSorted,
    Eq,
    Fold,
    Reduce,
    ForEach,
}

/// Methods that advance an iterator and leave the rest of it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Search {
    Next,
    NextBack,
    Peek,
    NextIf,
    Nth,
    Rposition,
    Any,
    All,
    Find,
    FindMap,
    Position,
}
