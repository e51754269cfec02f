//! The names and flags of nccl-tests, so that its command lines can be pasted.

use std::ffi::OsStr;
use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Arg, Command};
use ringsmith::{Collective, DataType, Invitation, Operator};
use ringsmith_measure::Repeats;

use crate::backend::Arithmetic;
use crate::failure::Failure;

/// Each of our names, with theirs.
const SPELLINGS: [(&str, &[&str]); 20] = [
    ("allreduce", &["all_reduce", "all_reduce_perf"]),
    ("allgather", &["all_gather", "all_gather_perf"]),
    ("reducescatter", &["reduce_scatter", "reduce_scatter_perf"]),
    ("alltoall", &["all_to_all", "alltoall_perf"]),
    ("broadcast", &["broadcast_perf"]),
    ("reduce", &["reduce_perf"]),
    ("gather", &["gather_perf"]),
    ("scatter", &["scatter_perf"]),
    ("sendrecv", &["send_recv", "sendrecv_perf"]),
    ("i8", &["int8", "char"]),
    ("u8", &["uint8"]),
    ("i32", &["int32", "int"]),
    ("u32", &["uint32"]),
    ("i64", &["int64"]),
    ("u64", &["uint64"]),
    ("f16", &["half", "float16"]),
    ("bf16", &["bfloat16"]),
    ("f32", &["float", "float32"]),
    ("f64", &["double", "float64"]),
    ("premulsum", &["mulsum"]),
];
const OPERATORS: [Operator; 6] = {
    use Operator::{Avg, Max, Min, PreMulSum, Prod, Sum};
    [Sum, Prod, Max, Min, Avg, PreMulSum]
};

/// What is timed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Benchmark {
    Collective(Collective),
    /// Each rank sends to the next, and receives from the one before.
    SendRecv,
}

#[derive(clap::Args, Clone)]
pub(super) struct Flags {
    /// The type of the elements
    #[arg(short, long, alias = "datatype", default_value = "f32")]
    #[arg(value_parser = one_or_all(DataType::ALL, DataType::name, DataType::ALL))]
    dtype: &'static [DataType],
    /// How elements are reduced; premulsum doubles them first
    #[arg(short, long, default_value = "sum")]
    #[arg(value_parser = one_or_all(Operator::ALL, Operator::name, &OPERATORS))]
    op: &'static [Operator],
    /// Calls in each of the five timings [default: enough for 20 ms]
    #[arg(short = 'n', long, alias = "iters", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// Further calls to make before any is timed
    #[arg(short = 'w', long, alias = "warmup_iters", value_name = "N", default_value_t = 0)]
    warm_up: usize,
    /// Ranks in this process, as with --ranks; 1 under a launcher
    #[arg(short = 'g', long, value_name = "N", conflicts_with = "ranks")]
    ngpus: Option<usize>,
    /// Multiplies -g
    #[arg(short = 't', long, value_name = "N", conflicts_with = "ranks")]
    nthreads: Option<usize>,
    /// 1 or 2 means --registered
    #[arg(short = 'R', long = "local_register", value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=2))]
    pub(super) local_register: u8,
    /// Changes nothing: each size is always checked, once and outside the timings
    #[arg(short, long, value_name = "N")]
    check: Option<u32>,
    #[arg(short, long = "parallel_init", hide = true)]
    parallel_init: Option<u8>,
    // These are taken only with the values that mean what is done anyway.
    #[arg(short = 'm', long = "agg_iters", hide = true, value_parser = ["1"])]
    agg_iters: Option<String>,
    #[arg(short = 'N', long = "run_cycles", hide = true, value_parser = ["1"])]
    run_cycles: Option<String>,
    #[arg(short = 'z', long, hide = true, value_parser = ["0"])]
    blocking: Option<String>,
    #[arg(short = 'G', long, hide = true, value_parser = ["0"])]
    cudagraph: Option<String>,
}

impl Benchmark {
    pub(super) fn parser() -> impl TypedValueParser<Value = Self> {
        let all = Collective::ALL.iter().copied().map(Self::Collective).chain([Self::SendRecv]);
        ProgramName(in_any_spelling(all.map(|it| (it.name(), it)).collect()))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::SendRecv => "sendrecv",
        }
    }
}

/// Also takes a name as the path of its program, such as `./build/all_reduce_perf_mpi`.
#[derive(Clone)]
struct ProgramName<P>(P);

impl<P: TypedValueParser> TypedValueParser for ProgramName<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let name = Path::new(value).file_name().unwrap_or(value).to_string_lossy();
        self.0.parse_ref(command, arg, name.trim_end_matches("_mpi").as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

impl Flags {
    /// How many ranks `-g` and `-t` put in this process, unless it is one rank of a job.
    pub(super) fn ranks(&self) -> Result<Option<usize>, Failure> {
        if self.ngpus.or(self.nthreads).is_none() {
            return Ok(None);
        }
        let ranks = self.ngpus.unwrap_or(1).saturating_mul(self.nthreads.unwrap_or(1));
        match Invitation::from_env().map_or(1, |job| job.ranks()) {
            1 => Ok(Some(ranks)),
            _ if ranks == 1 => Ok(None),
            processes => Err(Failure::unusable(format!(
                "under a launcher each process is one rank: start {} with `-g 1`",
                processes.saturating_mul(ranks)
            ))),
        }
    }

    pub(super) fn repeats(&self) -> Repeats {
        Repeats { warm_up: self.warm_up, timed: self.iterations.map(|calls| calls as usize) }
    }

    /// Each type with each operator. With `all`, those that do not go together are left out.
    pub(super) fn arithmetics(&self, benchmark: Benchmark) -> Vec<Arithmetic> {
        let reduces = matches!(benchmark, Benchmark::Collective(it) if it.reduces() || it == Collective::Custom);
        let operators = if reduces { self.op } else { &self.op[..1] };
        let with = |&dtype| operators.iter().map(move |&op| Arithmetic { dtype, op });
        let mut all = Vec::from_iter(self.dtype.iter().flat_map(with));
        if all.len() > 1 {
            all.retain(|it| it.op.applies_to(it.dtype));
        }
        all
    }
}

fn one_or_all<T: Copy + Send + Sync>(
    each: &'static [T],
    name: fn(T) -> &'static str,
    all: &'static [T],
) -> impl TypedValueParser<Value = &'static [T]> {
    let alone = each.iter().map(|value| (name(*value), std::slice::from_ref(value)));
    in_any_spelling(alone.chain([("all", all)]).collect())
}

fn in_any_spelling<T: Copy + Send + Sync + 'static>(
    named: Vec<(&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let spelt = |name: &'static str| {
        let theirs = SPELLINGS.iter().filter(|it| it.0 == name).flat_map(|it| it.1);
        PossibleValue::new(name).aliases(theirs.copied())
    };
    PossibleValuesParser::new(named.iter().map(|it| spelt(it.0))).try_map(move |text| {
        let found = named.iter().find(|it| spelt(it.0).matches(&text, true));
        found.map(|it| it.1).ok_or("it has no such spelling")
    })
}
