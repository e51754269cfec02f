//! What the entry kernels of both forms have in common: a table, shared state and two parameters.

use std::fmt::{self, Formatter};

/// The name of every plan's entry kernel. Users' text never reaches the PTX.
pub const KERNEL_NAME: &str = "ringsmith_plan";

/// An entry kernel's declarations, each with its size in bytes.
pub(super) struct Frame {
    /// The shared variable, by the name that the primitives use.
    pub(super) state: (&'static str, usize),
    /// The first parameter, `launch`.
    pub(super) launch_size: usize,
    /// The second, which has an element for each rank.
    pub(super) by_rank: (&'static str, usize),
    pub(super) max_threads: u32,
    /// How many such blocks a multiprocessor must hold.
    pub(super) resident_blocks: u32,
}

impl Frame {
    /// Writes everything up to the kernel's opening brace.
    pub(super) fn open(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { state: (state, state_size), launch_size, by_rank: (by_rank, size), .. } = self;
        let bounds = launch_bounds(self.max_threads, self.resident_blocks);
        write!(
            out,
            "\
.shared .align 16 .b8 {state}[{state_size}];

.visible .entry {KERNEL_NAME}(.param .align 8 .b8 launch[{launch_size}], .param .align 8 .b8 {by_rank}[{size}])
{bounds}
{{
"
        )
    }

    /// Copies `size` bytes of parameters to an offset in the state, through `%word`.
    pub(super) fn copy_parameter(
        &self,
        out: &mut Formatter<'_>,
        source: &str,
        size: usize,
        offset: usize,
    ) -> fmt::Result {
        (0..size).step_by(8).try_for_each(|at| {
            writeln!(out, "ld.param.u64 %word, [{source}+{at}];")?;
            writeln!(out, "st.shared.u64 [{}+{}], %word;", self.state.0, offset + at)
        })
    }
}

/// The directives that hold `ptxas` to the registers with which so many such `blocks` fit.
pub(super) fn launch_bounds(max_threads: u32, blocks: u32) -> String {
    format!(".maxntid {max_threads}, 1, 1\n.minnctapersm {blocks}")
}

pub(super) fn write_table(
    out: &mut Formatter<'_>,
    declaration: &str,
    words: &[impl ToString],
) -> fmt::Result {
    let line = |words: &[_]| Vec::from_iter(words.iter().map(ToString::to_string)).join(", ");
    let lines = Vec::from_iter(words.chunks(16).map(line));
    writeln!(out, "{declaration}[{}] = {{\n{}\n}};", words.len(), lines.join(",\n"))
}
