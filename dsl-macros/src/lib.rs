//! Ringsmith's `#[collective]` attribute. Users depend on the `ringsmith` crate.

mod expand;
mod header;
mod report;

use proc_macro::TokenStream;

/// Compiles and verifies a collective while the crate builds.
///
/// It goes on a `fn name(p: &Program)`, and takes the collective (`AllReduce`, `AllGather`,
/// `ReduceScatter` or `AllToAll`) and then:
///
/// | Argument | Meaning | Default |
/// |---|---|---|
/// | `ranks = 8` or `ranks = [2, 4, 8]` | The sizes to build | required |
/// | `chunks = 2 * ranks` | The number of chunks in NCCL's `count` elements | 1 |
/// | `in_place` or `any_placement` | Input and output alias, or build both ways | out of place |
/// | `instances = 2` | Copies of the plan that run side by side | 1 |
/// | `protocol = LL` | `Simple`, `LL` or `LL128` | `Simple` |
/// | `crate = path` | Where `ringsmith` is, if it is not a direct dependency | |
///
/// A mistake in any listed variant fails the build. The function stays as it is, and gains
/// `name::plan(ranks)`, `name::compile(ranks)`, `name::with(ranks)` and `name::algorithm()`.
#[proc_macro_attribute]
pub fn collective(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand::collective(arguments.into(), item.into()).into()
}
