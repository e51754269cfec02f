//! The name and type of every method that can be evaluated.

use ringsmith_compiler::internal::Buffer;

use self::Sig::{
    At, Bool, Chunk, Collection, Default, Entry, Failure, Fn, Found, Int, Iter, Iterable, Key,
    List, Mut, Opt, Ordering, Pair, Same, Signed, T, Text, U, U32, Unit, Unsigned, Usize, V, Value,
};
use super::types::Head;
use crate::int::{IntMethod, IntOp};
use crate::method::{
    Adapter, AnyMethod, ChunkMethod, Consumer, EntryMethod, HeapMethod, Lend, ListEdit, ListMethod,
    Method, OptionMethod, OrderingMethod, ProgramMethod, RangeMethod, ResultMethod, Search, SortBy,
    Sorted,
};

/// A type in a method's signature. A `&` is left out.
#[derive(Clone, Copy)]
pub(super) enum Sig {
    /// The receiver's type.
    Same,
    /// The receiver's items.
    T,
    /// The method's own type parameter.
    U,
    /// Its second one.
    V,
    /// The receiver's items, which must be integers.
    Int,
    /// The unsigned type as wide as the receiver.
    Unsigned,
    /// The signed one.
    Signed,
    /// Of a map or its entry.
    Key,
    Value,
    /// The `E` of a `Result`.
    Failure,
    /// `Result<usize, usize>`
    Found,
    /// Any collection of these.
    Collection(&'static Sig),
    /// Of the receiver, which is a map.
    Entry,
    Ordering,
    Mut(&'static Sig),
    /// An argument that is not written, and is its type's default.
    Default(&'static Sig),
    Usize,
    U32,
    Bool,
    Unit,
    Chunk,
    /// A `usize` or a range of them.
    At,
    Text,
    Opt(&'static Sig),
    List(&'static Sig),
    Iter(&'static Sig),
    /// Anything that a `for` loop accepts.
    Iterable(&'static Sig),
    Pair(&'static Sig, &'static Sig),
    /// Parameters, then the result.
    Fn(&'static [Sig]),
}

pub(super) struct Signature {
    pub(super) name: &'static str,
    pub(super) method: Method,
    pub(super) parameters: &'static [Sig],
    pub(super) result: Sig,
}

pub(super) fn find(receiver: Head, name: &str) -> Option<&'static Signature> {
    methods_of(receiver).find(|signature| signature.name == name)
}

pub(super) fn methods_of(receiver: Head) -> impl Iterator<Item = &'static Signature> {
    let tables: &[&[Signature]] = match receiver {
        Head::Program => &[PROGRAM],
        Head::Chunk => &[CHUNK, CLONE],
        Head::Int(_) | Head::AnyInt => &[INT, ORD, CLONE],
        Head::Bool => &[BOOL, ORD, CLONE],
        Head::Tuple | Head::Named(_) | Head::Reverse | Head::Text => &[ORD, CLONE],
        Head::Option => &[OPTION, ORD, CLONE],
        Head::Ordering => &[ORDERING, ORD, CLONE],
        Head::Result => &[RESULT, CLONE],
        Head::List => &[LIST, SEQUENCE, COLLECTION, ITERATED, ORD, CLONE],
        Head::Deque => &[DEQUE, SEQUENCE, COLLECTION, ITERATED, ORD, CLONE],
        Head::Set => &[SET, COLLECTION, ITERATED, CLONE],
        Head::Map => &[MAP, COLLECTION, ITERATED, CLONE],
        Head::Heap => &[HEAP, COLLECTION, CLONE],
        Head::Entry => &[ENTRY],
        Head::Iter => &[ITERATOR, CLONE],
        Head::Iterable => &[ITERABLE],
        Head::Function => &[CLONE],
        Head::Unknown | Head::AnyCollection | Head::Mut => &[],
    };
    tables.iter().copied().flatten()
}

macro_rules! signatures {
    ($($name:ident($($parameter:expr),*) -> $result:expr => $family:ident($method:expr);)+) => {
        &[$(Signature {
            name: stringify!($name),
            method: Method::$family($method),
            parameters: &[$($parameter),*],
            result: $result,
        }),+]
    };
}

const PREDICATE: Sig = Fn(&[T, Bool]);

const COMPARISON: Sig = Fn(&[T, T, Ordering]);

/// `list.get(start..end)`
pub(super) const GET_RANGE: Signature = Signature {
    name: "get",
    method: Method::List(ListMethod::GetRange),
    parameters: &[Iter(&Usize)],
    result: Opt(&Same),
};

/// `map[key]`
pub(super) const MAP_INDEX: Signature = Signature {
    name: "index",
    method: Method::Map(Sorted::Index),
    parameters: &[Key],
    result: Value,
};

/// `std::iter::successors`, as a method of its first argument.
pub(super) const SUCCESSORS: Signature = Signature {
    name: "successors",
    method: Method::Adapter(Adapter::Successors),
    parameters: &[Fn(&[T, Same])],
    result: Iter(&T),
};

const PROGRAM: &[Signature] = signatures! {
    ranks() -> Usize => Program(ProgramMethod::Ranks);
    chunks() -> Usize => Program(ProgramMethod::Chunks);
    root() -> Usize => Program(ProgramMethod::Root);
    in_place() -> Bool => Program(ProgramMethod::InPlace);
    ranks_per_node() -> Usize => Program(ProgramMethod::RanksPerNode);
    nodes() -> Usize => Program(ProgramMethod::Nodes);
    next(Usize) -> Usize => Program(ProgramMethod::Next);
    prev(Usize) -> Usize => Program(ProgramMethod::Prev);
    ahead(Usize, Usize) -> Usize => Program(ProgramMethod::Ahead);
    behind(Usize, Usize) -> Usize => Program(ProgramMethod::Behind);
    node(Usize) -> Iter(&Usize) => Program(ProgramMethod::Node);
    rail(Usize) -> Iter(&Usize) => Program(ProgramMethod::Rail);
    input(Usize, At) -> Chunk => Program(ProgramMethod::Take(Buffer::Input));
    output(Usize, At) -> Chunk => Program(ProgramMethod::Take(Buffer::Output));
    scratch(Usize, At) -> Chunk => Program(ProgramMethod::Take(Buffer::Scratch));
    named_scratch(Text, Usize, At) -> Chunk => Program(ProgramMethod::NamedScratch);
    new_scratch(Usize, Usize) -> Chunk => Program(ProgramMethod::NewScratch);
    ring_reduce_scatter(Iterable(&Chunk)) -> Unit => Program(ProgramMethod::RingReduceScatter);
    ring_all_gather(Iterable(&Chunk)) -> Unit => Program(ProgramMethod::RingAllGather);
    require(Chunk, Iterable(&Chunk)) -> Unit => Program(ProgramMethod::Require);
    link(Usize, Usize) -> Unit => Program(ProgramMethod::Link);
    one_way_link(Usize, Usize) -> Unit => Program(ProgramMethod::OneWayLink);
    on_channel(Usize, Fn(&[U])) -> U => Program(ProgramMethod::OnChannel);
    with_instances(Usize, Fn(&[U])) -> U => Program(ProgramMethod::WithInstances);
};

const CHUNK: &[Signature] = signatures! {
    rank() -> Usize => Chunk(ChunkMethod::Rank);
    index() -> Usize => Chunk(ChunkMethod::Index);
    len() -> Usize => Chunk(ChunkMethod::Len);
    copy_to(Chunk) -> Chunk => Chunk(ChunkMethod::CopyTo);
    reduce(Chunk) -> Chunk => Chunk(ChunkMethod::Reduce);
    slice(At) -> Chunk => Chunk(ChunkMethod::Slice);
    split(Usize) -> List(&Chunk) => Chunk(ChunkMethod::Split);
    join(Chunk) -> Chunk => Chunk(ChunkMethod::Join);
    on_channel(Usize) -> Chunk => Chunk(ChunkMethod::OnChannel);
    in_block(Usize) -> Chunk => Chunk(ChunkMethod::InBlock);
};

const CLONE: &[Signature] = signatures! {
    clone() -> Same => Any(AnyMethod::Clone);
    to_owned() -> Same => Any(AnyMethod::Clone);
};

const ORD: &[Signature] = signatures! {
    cmp(Same) -> Ordering => Any(AnyMethod::Cmp);
    partial_cmp(Same) -> Opt(&Ordering) => Any(AnyMethod::PartialCmp);
    min(Same) -> Same => Any(AnyMethod::Min);
    max(Same) -> Same => Any(AnyMethod::Max);
    clamp(Same, Same) -> Same => Any(AnyMethod::Clamp);
};

const ORDERING: &[Signature] = signatures! {
    then(Same) -> Same => Ordering(OrderingMethod::Then);
    then_with(Fn(&[Same])) -> Same => Ordering(OrderingMethod::ThenWith);
    reverse() -> Same => Ordering(OrderingMethod::Reverse);
    is_lt() -> Bool => Ordering(OrderingMethod::Is([true, false, false]));
    is_le() -> Bool => Ordering(OrderingMethod::Is([true, true, false]));
    is_eq() -> Bool => Ordering(OrderingMethod::Is([false, true, false]));
    is_ne() -> Bool => Ordering(OrderingMethod::Is([true, false, true]));
    is_ge() -> Bool => Ordering(OrderingMethod::Is([false, true, true]));
    is_gt() -> Bool => Ordering(OrderingMethod::Is([false, false, true]));
};

const RESULT: &[Signature] = signatures! {
    is_ok() -> Bool => Result(ResultMethod::IsOk);
    is_err() -> Bool => Result(ResultMethod::IsErr);
    ok() -> Opt(&T) => Result(ResultMethod::Ok);
    err() -> Opt(&Failure) => Result(ResultMethod::Err);
    unwrap() -> T => Result(ResultMethod::Unwrap);
    expect(Text) -> T => Result(ResultMethod::Unwrap);
    unwrap_or(T) -> T => Result(ResultMethod::UnwrapOr);
    unwrap_or_else(Fn(&[Failure, T])) -> T => Result(ResultMethod::UnwrapOrElse);
};

const BOOL: &[Signature] = signatures! {
    then(Fn(&[U])) -> Opt(&U) => Any(AnyMethod::Then);
    then_some(U) -> Opt(&U) => Any(AnyMethod::ThenSome);
};

const INT: &[Signature] = signatures! {
    checked_add(Same) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Add));
    checked_sub(Same) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Sub));
    checked_mul(Same) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Mul));
    checked_div(Same) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Div));
    checked_rem(Same) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Rem));
    checked_add_signed(Signed) -> Opt(&Same) => Int(IntMethod::Checked(IntOp::Add));
    checked_pow(U32) -> Opt(&Same) => Int(IntMethod::CheckedPow);
    checked_ilog2() -> Opt(&U32) => Int(IntMethod::CheckedIlog2);
    wrapping_add_signed(Signed) -> Same => Int(IntMethod::WrappingAdd);
    saturating_add_signed(Signed) -> Same => Int(IntMethod::SaturatingAdd);
    midpoint(Same) -> Same => Int(IntMethod::Midpoint);
    is_positive() -> Bool => Int(IntMethod::IsPositive);
    is_negative() -> Bool => Int(IntMethod::IsNegative);
    wrapping_add(Same) -> Same => Int(IntMethod::WrappingAdd);
    wrapping_sub(Same) -> Same => Int(IntMethod::WrappingSub);
    wrapping_mul(Same) -> Same => Int(IntMethod::WrappingMul);
    wrapping_neg() -> Same => Int(IntMethod::WrappingNeg);
    saturating_add(Same) -> Same => Int(IntMethod::SaturatingAdd);
    saturating_sub(Same) -> Same => Int(IntMethod::SaturatingSub);
    saturating_mul(Same) -> Same => Int(IntMethod::SaturatingMul);
    pow(U32) -> Same => Int(IntMethod::Pow);
    isqrt() -> Same => Int(IntMethod::Isqrt);
    ilog(Same) -> U32 => Int(IntMethod::Ilog);
    ilog2() -> U32 => Int(IntMethod::Ilog2);
    abs() -> Same => Int(IntMethod::Abs);
    unsigned_abs() -> Unsigned => Int(IntMethod::UnsignedAbs);
    abs_diff(Same) -> Unsigned => Int(IntMethod::AbsDiff);
    signum() -> Same => Int(IntMethod::Signum);
    div_euclid(Same) -> Same => Int(IntMethod::DivEuclid);
    rem_euclid(Same) -> Same => Int(IntMethod::RemEuclid);
    div_ceil(Same) -> Same => Int(IntMethod::DivCeil);
    next_multiple_of(Same) -> Same => Int(IntMethod::NextMultipleOf);
    is_multiple_of(Same) -> Bool => Int(IntMethod::IsMultipleOf);
    is_power_of_two() -> Bool => Int(IntMethod::IsPowerOfTwo);
    next_power_of_two() -> Same => Int(IntMethod::NextPowerOfTwo);
    count_ones() -> U32 => Int(IntMethod::CountOnes);
    count_zeros() -> U32 => Int(IntMethod::CountZeros);
    leading_zeros() -> U32 => Int(IntMethod::LeadingZeros);
    trailing_zeros() -> U32 => Int(IntMethod::TrailingZeros);
    trailing_ones() -> U32 => Int(IntMethod::TrailingOnes);
    reverse_bits() -> Same => Int(IntMethod::ReverseBits);
};

const OPTION: &[Signature] = signatures! {
    is_some() -> Bool => Option(OptionMethod::IsSome);
    is_none() -> Bool => Option(OptionMethod::IsNone);
    is_some_and(PREDICATE) -> Bool => Option(OptionMethod::IsSomeAnd);
    is_none_or(PREDICATE) -> Bool => Option(OptionMethod::IsNoneOr);
    unwrap() -> T => Option(OptionMethod::Unwrap);
    expect(Text) -> T => Option(OptionMethod::Unwrap);
    unwrap_or(T) -> T => Option(OptionMethod::UnwrapOr);
    unwrap_or_else(Fn(&[T])) -> T => Option(OptionMethod::UnwrapOrElse);
    map(Fn(&[T, U])) -> Opt(&U) => Option(OptionMethod::Map);
    map_or(U, Fn(&[T, U])) -> U => Option(OptionMethod::MapOr);
    and_then(Fn(&[T, Opt(&U)])) -> Opt(&U) => Option(OptionMethod::AndThen);
    filter(PREDICATE) -> Same => Option(OptionMethod::Filter);
    or(Same) -> Same => Option(OptionMethod::Or);
    or_else(Fn(&[Same])) -> Same => Option(OptionMethod::OrElse);
    map_or_else(Fn(&[U]), Fn(&[T, U])) -> U => Option(OptionMethod::MapOrElse);
    take() -> Same => Option(OptionMethod::Take);
    take_if(Fn(&[Mut(&T), Bool])) -> Same => Option(OptionMethod::TakeIf);
    replace(T) -> Same => Option(OptionMethod::Replace);
    and(Opt(&U)) -> Opt(&U) => Option(OptionMethod::And);
    xor(Same) -> Same => Option(OptionMethod::Xor);
    zip(Opt(&U)) -> Opt(&Pair(&T, &U)) => Option(OptionMethod::Zip);
    flatten() -> Opt(&U) => Option(OptionMethod::Flatten);
    unwrap_or_default(Default(&T)) -> T => Option(OptionMethod::UnwrapOr);
    insert(T) -> Mut(&T) => Lend(Lend::Insert);
    get_or_insert(T) -> Mut(&T) => Lend(Lend::GetOrInsert);
    get_or_insert_default(Default(&T)) -> Mut(&T) => Lend(Lend::GetOrInsert);
    get_or_insert_with(Fn(&[T])) -> Mut(&T) => Lend(Lend::GetOrInsertWith);
    as_mut() -> Opt(&Mut(&T)) => Lend(Lend::Parts);
    as_deref_mut() -> Opt(&Mut(&T)) => Lend(Lend::Parts);
    iter_mut() -> Iter(&Mut(&T)) => Lend(Lend::Iter);
    as_deref() -> Same => Any(AnyMethod::Clone);
    as_ref() -> Same => Any(AnyMethod::Clone);
    copied() -> Same => Any(AnyMethod::Clone);
    cloned() -> Same => Any(AnyMethod::Clone);
    iter() -> Iter(&T) => Adapter(Adapter::IntoIter);
    into_iter() -> Iter(&T) => Adapter(Adapter::IntoIter);
};

const COLLECTION: &[Signature] = signatures! {
    len() -> Usize => List(ListMethod::Len);
    is_empty() -> Bool => List(ListMethod::IsEmpty);
    clear() -> Unit => Edit(ListEdit::Clear);
};

/// Of the collections whose order is defined.
const ITERATED: &[Signature] = signatures! {
    iter() -> Iter(&T) => Adapter(Adapter::IntoIter);
    into_iter() -> Iter(&T) => Adapter(Adapter::IntoIter);
};

/// Of lists and `VecDeque`.
const SEQUENCE: &[Signature] = signatures! {
    get(Usize) -> Opt(&T) => List(ListMethod::Get);
    contains(T) -> Bool => List(ListMethod::Contains);
    binary_search(T) -> Found => List(ListMethod::BinarySearch);
    binary_search_by_key(U, Fn(&[T, U])) -> Found => List(ListMethod::BinarySearchByKey);
    partition_point(PREDICATE) -> Usize => List(ListMethod::PartitionPoint);
    into() -> Collection(&T) => Consumer(Consumer::Collect);
    iter_mut() -> Iter(&Mut(&T)) => Lend(Lend::Iter);
    get_mut(Usize) -> Opt(&Mut(&T)) => Lend(Lend::Get);
    insert(Usize, T) -> Unit => Edit(ListEdit::Insert);
    swap(Usize, Usize) -> Unit => Edit(ListEdit::Swap);
    rotate_left(Usize) -> Unit => Edit(ListEdit::RotateLeft);
    rotate_right(Usize) -> Unit => Edit(ListEdit::RotateRight);
    retain(PREDICATE) -> Unit => Edit(ListEdit::Retain);
    retain_mut(Fn(&[Mut(&T), Bool])) -> Unit => Edit(ListEdit::RetainMut);
    extend(Iterable(&T)) -> Unit => Edit(ListEdit::Extend);
    append(Mut(&Same)) -> Unit => Edit(ListEdit::Append);
    drain(Iter(&Usize)) -> Iter(&T) => Edit(ListEdit::Drain);
    resize(Usize, T) -> Unit => Edit(ListEdit::Resize);
    resize_with(Usize, Fn(&[T])) -> Unit => Edit(ListEdit::ResizeWith);
    reserve(Usize) -> Unit => Edit(ListEdit::Reserve);
    split_off(Usize) -> Same => Edit(ListEdit::SplitOff);
    truncate(Usize) -> Unit => Edit(ListEdit::Truncate);
};

const LIST: &[Signature] = signatures! {
    first() -> Opt(&T) => List(ListMethod::First);
    last() -> Opt(&T) => List(ListMethod::Last);
    split_at(Usize) -> Pair(&Same, &Same) => List(ListMethod::SplitAt);
    split_first() -> Opt(&Pair(&T, &Same)) => List(ListMethod::SplitFirst);
    split_last() -> Opt(&Pair(&T, &Same)) => List(ListMethod::SplitLast);
    chunks(Usize) -> Iter(&Same) => List(ListMethod::Chunks);
    rchunks(Usize) -> Iter(&Same) => List(ListMethod::Rchunks);
    chunks_exact(Usize) -> Iter(&Same) => List(ListMethod::ChunksExact);
    concat() -> List(&U) => List(ListMethod::Concat);
    map(Fn(&[T, U])) -> List(&U) => List(ListMethod::Map);
    windows(Usize) -> Iter(&Same) => List(ListMethod::Windows);
    starts_with(Same) -> Bool => List(ListMethod::StartsWith);
    ends_with(Same) -> Bool => List(ListMethod::EndsWith);
    repeat(Usize) -> List(&T) => List(ListMethod::Repeat);
    is_sorted() -> Bool => Consumer(Consumer::IsSorted);
    to_vec() -> List(&T) => Any(AnyMethod::Clone);
    as_slice() -> Same => Any(AnyMethod::Clone);
    as_mut_slice() -> Mut(&Same) => Lend(Lend::Whole);
    first_mut() -> Opt(&Mut(&T)) => Lend(Lend::First);
    last_mut() -> Opt(&Mut(&T)) => Lend(Lend::Last);
    split_at_mut(Usize) -> Pair(&Mut(&Same), &Mut(&Same)) => Lend(Lend::SplitAt);
    chunks_mut(Usize) -> Iter(&Mut(&Same)) => Lend(Lend::Chunks);
    push(T) -> Unit => Edit(ListEdit::Push);
    pop() -> Opt(&T) => Edit(ListEdit::Pop);
    remove(Usize) -> T => Edit(ListEdit::Remove);
    swap_remove(Usize) -> T => Edit(ListEdit::SwapRemove);
    reverse() -> Unit => Edit(ListEdit::Reverse);
    sort() -> Unit => Edit(ListEdit::Sort(SortBy::Item));
    sort_by(COMPARISON) -> Unit => Edit(ListEdit::Sort(SortBy::Comparison));
    sort_by_key(Fn(&[T, U])) -> Unit => Edit(ListEdit::Sort(SortBy::Key));
    sort_by_cached_key(Fn(&[T, U])) -> Unit => Edit(ListEdit::Sort(SortBy::Key));
    sort_unstable() -> Unit => Edit(ListEdit::Sort(SortBy::Item));
    sort_unstable_by(COMPARISON) -> Unit => Edit(ListEdit::SortUnstable(SortBy::Comparison));
    sort_unstable_by_key(Fn(&[T, U])) -> Unit => Edit(ListEdit::SortUnstable(SortBy::Key));
    extend_from_slice(List(&T)) -> Unit => Edit(ListEdit::Extend);
    copy_from_slice(List(&T)) -> Unit => Edit(ListEdit::CopyFrom);
    clone_from_slice(List(&T)) -> Unit => Edit(ListEdit::CopyFrom);
    dedup() -> Unit => Edit(ListEdit::Dedup);
    dedup_by_key(Fn(&[Mut(&T), U])) -> Unit => Edit(ListEdit::DedupByKey);
    fill(T) -> Unit => Edit(ListEdit::Fill);
};

const DEQUE: &[Signature] = signatures! {
    front() -> Opt(&T) => List(ListMethod::First);
    back() -> Opt(&T) => List(ListMethod::Last);
    front_mut() -> Opt(&Mut(&T)) => Lend(Lend::First);
    back_mut() -> Opt(&Mut(&T)) => Lend(Lend::Last);
    make_contiguous() -> Mut(&List(&T)) => Lend(Lend::Whole);
    push_back(T) -> Unit => Edit(ListEdit::Push);
    push_front(T) -> Unit => Edit(ListEdit::PushFront);
    pop_back() -> Opt(&T) => Edit(ListEdit::Pop);
    pop_front() -> Opt(&T) => Edit(ListEdit::PopFront);
    remove(Usize) -> Opt(&T) => Edit(ListEdit::TryRemove);
};

const SET: &[Signature] = signatures! {
    first() -> Opt(&T) => List(ListMethod::First);
    last() -> Opt(&T) => List(ListMethod::Last);
    pop_first() -> Opt(&T) => Edit(ListEdit::PopFront);
    pop_last() -> Opt(&T) => Edit(ListEdit::Pop);
    retain(PREDICATE) -> Unit => Edit(ListEdit::Retain);
    contains(T) -> Bool => Set(Sorted::Contains);
    get(T) -> Opt(&T) => Set(Sorted::Get);
    range(Iter(&T)) -> Iter(&T) => Set(Sorted::Range);
    union(Same) -> Iter(&T) => Set(Sorted::Combine([true, true, true]));
    intersection(Same) -> Iter(&T) => Set(Sorted::Combine([false, true, false]));
    difference(Same) -> Iter(&T) => Set(Sorted::Combine([true, false, false]));
    symmetric_difference(Same) -> Iter(&T) => Set(Sorted::Combine([true, false, true]));
    is_subset(Same) -> Bool => Set(Sorted::Lacks([true, false, false]));
    is_disjoint(Same) -> Bool => Set(Sorted::Lacks([false, true, false]));
    is_superset(Same) -> Bool => Set(Sorted::Lacks([false, false, true]));
    insert(T) -> Bool => Set(Sorted::Insert);
    remove(T) -> Bool => Set(Sorted::Remove);
    extend(Iterable(&T)) -> Unit => Set(Sorted::Extend);
    append(Mut(&Same)) -> Unit => Set(Sorted::Append);
    split_off(T) -> Same => Set(Sorted::SplitOff);
};

const MAP: &[Signature] = signatures! {
    first_key_value() -> Opt(&T) => List(ListMethod::First);
    last_key_value() -> Opt(&T) => List(ListMethod::Last);
    pop_first() -> Opt(&T) => Edit(ListEdit::PopFront);
    pop_last() -> Opt(&T) => Edit(ListEdit::Pop);
    contains_key(Key) -> Bool => Map(Sorted::Contains);
    get(Key) -> Opt(&Value) => Map(Sorted::Get);
    keys() -> Iter(&Key) => Map(Sorted::Keys);
    into_keys() -> Iter(&Key) => Map(Sorted::Keys);
    values() -> Iter(&Value) => Map(Sorted::Values);
    into_values() -> Iter(&Value) => Map(Sorted::Values);
    range(Iter(&Key)) -> Iter(&T) => Map(Sorted::Range);
    insert(Key, Value) -> Opt(&Value) => Map(Sorted::Insert);
    remove(Key) -> Opt(&Value) => Map(Sorted::Remove);
    extend(Iterable(&T)) -> Unit => Map(Sorted::Extend);
    append(Mut(&Same)) -> Unit => Map(Sorted::Append);
    retain(Fn(&[Key, Mut(&Value), Bool])) -> Unit => Map(Sorted::Retain);
    split_off(Key) -> Same => Map(Sorted::SplitOff);
    get_mut(Key) -> Opt(&Mut(&Value)) => Lend(Lend::Value);
    iter_mut() -> Iter(&Pair(&Key, &Mut(&Value))) => Lend(Lend::Pairs);
    values_mut() -> Iter(&Mut(&Value)) => Lend(Lend::Values);
    entry(Key) -> Entry => Lend(Lend::Entry);
};

const ENTRY: &[Signature] = signatures! {
    or_insert(Value) -> Mut(&Value) => Entry(EntryMethod::OrInsert);
    or_default(Default(&Value)) -> Mut(&Value) => Entry(EntryMethod::OrInsert);
    or_insert_with(Fn(&[Value])) -> Mut(&Value) => Entry(EntryMethod::OrInsertWith);
    and_modify(Fn(&[Mut(&Value), Unit])) -> Same => Entry(EntryMethod::AndModify);
};

const HEAP: &[Signature] = signatures! {
    peek() -> Opt(&T) => List(ListMethod::Last);
    pop() -> Opt(&T) => Edit(ListEdit::Pop);
    push(T) -> Unit => Heap(HeapMethod::Push);
    extend(Iterable(&T)) -> Unit => Heap(HeapMethod::Extend);
    into_sorted_vec() -> List(&T) => Any(AnyMethod::Clone);
};

const ITERABLE: &[Signature] = signatures! {
    into_iter() -> Iter(&T) => Adapter(Adapter::IntoIter);
};

const ITERATOR: &[Signature] = signatures! {
    start() -> T => Range(RangeMethod::Start);
    end() -> T => Range(RangeMethod::End);
    len() -> Usize => Range(RangeMethod::Len);
    is_empty() -> Bool => Range(RangeMethod::IsEmpty);
    contains(T) -> Bool => Range(RangeMethod::Contains);
    into_iter() -> Same => Adapter(Adapter::IntoIter);
    copied() -> Same => Adapter(Adapter::IntoIter);
    cloned() -> Same => Adapter(Adapter::IntoIter);
    by_ref() -> Mut(&Same) => Lend(Lend::Whole);
    rev() -> Same => Adapter(Adapter::Rev);
    step_by(Usize) -> Same => Adapter(Adapter::StepBy);
    skip(Usize) -> Same => Adapter(Adapter::Skip);
    take(Usize) -> Same => Adapter(Adapter::Take);
    map(Fn(&[T, U])) -> Iter(&U) => Adapter(Adapter::Map);
    filter(PREDICATE) -> Same => Adapter(Adapter::Filter);
    filter_map(Fn(&[T, Opt(&U)])) -> Iter(&U) => Adapter(Adapter::FilterMap);
    flat_map(Fn(&[T, Iterable(&U)])) -> Iter(&U) => Adapter(Adapter::FlatMap);
    flatten() -> Iter(&U) => Adapter(Adapter::Flatten);
    take_while(PREDICATE) -> Same => Adapter(Adapter::TakeWhile);
    skip_while(PREDICATE) -> Same => Adapter(Adapter::SkipWhile);
    enumerate() -> Iter(&Pair(&Usize, &T)) => Adapter(Adapter::Enumerate);
    zip(Iterable(&U)) -> Iter(&Pair(&T, &U)) => Adapter(Adapter::Zip);
    chain(Iterable(&T)) -> Same => Adapter(Adapter::Chain);
    cycle() -> Same => Adapter(Adapter::Cycle);
    peekable() -> Same => Adapter(Adapter::Peekable);
    inspect(Fn(&[T, Unit])) -> Same => Adapter(Adapter::Inspect);
    map_while(Fn(&[T, Opt(&U)])) -> Iter(&U) => Adapter(Adapter::MapWhile);
    scan(V, Fn(&[Mut(&V), T, Opt(&U)])) -> Iter(&U) => Adapter(Adapter::Scan);
    collect() -> Collection(&T) => Consumer(Consumer::Collect);
    unzip() -> Pair(&Collection(&U), &Collection(&V)) => Consumer(Consumer::Unzip);
    partition(PREDICATE) -> Pair(&U, &U) => Consumer(Consumer::Partition);
    count() -> Usize => Consumer(Consumer::Count);
    last() -> Opt(&T) => Consumer(Consumer::Last);
    sum() -> Int => Consumer(Consumer::Sum);
    product() -> Int => Consumer(Consumer::Product);
    min() -> Opt(&T) => Consumer(Consumer::Min);
    max() -> Opt(&T) => Consumer(Consumer::Max);
    min_by_key(Fn(&[T, U])) -> Opt(&T) => Consumer(Consumer::MinByKey);
    max_by_key(Fn(&[T, U])) -> Opt(&T) => Consumer(Consumer::MaxByKey);
    min_by(COMPARISON) -> Opt(&T) => Consumer(Consumer::MinBy);
    max_by(COMPARISON) -> Opt(&T) => Consumer(Consumer::MaxBy);
    is_sorted() -> Bool => Consumer(Consumer::IsSorted);
    eq(Iterable(&T)) -> Bool => Consumer(Consumer::Eq);
    fold(U, Fn(&[U, T, U])) -> U => Consumer(Consumer::Fold);
    reduce(Fn(&[T, T, T])) -> Opt(&T) => Consumer(Consumer::Reduce);
    for_each(Fn(&[T, Unit])) -> Unit => Consumer(Consumer::ForEach);
    next() -> Opt(&T) => Search(Search::Next);
    next_back() -> Opt(&T) => Search(Search::NextBack);
    peek() -> Opt(&T) => Search(Search::Peek);
    next_if(PREDICATE) -> Opt(&T) => Search(Search::NextIf);
    nth(Usize) -> Opt(&T) => Search(Search::Nth);
    any(PREDICATE) -> Bool => Search(Search::Any);
    all(PREDICATE) -> Bool => Search(Search::All);
    find(PREDICATE) -> Opt(&T) => Search(Search::Find);
    find_map(Fn(&[T, Opt(&U)])) -> Opt(&U) => Search(Search::FindMap);
    rposition(PREDICATE) -> Opt(&Usize) => Search(Search::Rposition);
    position(PREDICATE) -> Opt(&Usize) => Search(Search::Position);
};
