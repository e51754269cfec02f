//! Sizes on the command line.

use clap::Arg;
use clap::builder::ArgPredicate;

use crate::failure::Failure;

/// Of `-i`, as in nccl-tests.
const USUAL_STEP: usize = 1 << 20;
const MAX_SIZES: usize = 1 << 16;

/// A range of sizes, in the flags of nccl-tests. Each command gives it its own [`defaults`].
#[derive(clap::Args)]
pub(crate) struct Sizes {
    /// The smallest size of a rank's larger buffer, in bytes; takes K, M and G
    #[arg(short = 'b', long, alias = "minbytes", value_name = "SIZE", required = false, value_parser = parse)]
    min_bytes: usize,
    /// The largest size
    #[arg(short = 'e', long, alias = "maxbytes", value_name = "SIZE", required = false, value_parser = parse)]
    max_bytes: usize,
    /// The ratio of each size to the one before; 1 goes by -i
    #[arg(short, long, alias = "stepfactor", value_name = "N", required = false)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_if("step_bytes", ArgPredicate::IsPresent, "1"))]
    factor: u32,
    /// What each size adds to the one before, in place of a ratio [default with -f 1: 1M]
    #[arg(short = 'i', long, alias = "stepbytes", value_name = "SIZE", value_parser = parse)]
    step_bytes: Option<usize>,
}

impl Sizes {
    pub(crate) fn all(&self) -> Result<Vec<usize>, Failure> {
        let Self { min_bytes, max_bytes, factor, step_bytes } = *self;
        if min_bytes > max_bytes {
            let message = format!("-b is {min_bytes}, more than -e, which is {max_bytes}");
            return Err(Failure::unusable(message));
        }
        let next = |&bytes: &usize| match factor {
            1 => bytes.checked_add(step_bytes.unwrap_or(USUAL_STEP).max(1)),
            _ => Some(bytes.checked_mul(factor as usize)?.max(1)),
        };
        let sizes = std::iter::successors(Some(min_bytes), next);
        match Vec::from_iter(sizes.take_while(|&bytes| bytes <= max_bytes).take(MAX_SIZES + 1)) {
            sizes if sizes.len() <= MAX_SIZES => Ok(sizes),
            _ => Err(Failure::unusable(format!(
                "that is over {MAX_SIZES} sizes: raise -i, or give -f 2"
            ))),
        }
    }
}

/// Sets what `-b`, `-e` and `-f` are when they are left out.
pub(crate) fn defaults(
    min: &'static str,
    max: &'static str,
    factor: &'static str,
) -> impl Fn(Arg) -> Arg {
    move |argument| match argument.get_id().as_str() {
        "min_bytes" => argument.default_value(min),
        "max_bytes" => argument.default_value(max),
        "factor" => argument.default_value(factor),
        _ => argument,
    }
}

/// A number with an optional unit. `K`, `KB` and `KiB` are all 1024, and so on.
pub(crate) fn parse(text: &str) -> Result<usize, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    let size = size.and_then(|size| size.try_into().ok());
    size.ok_or_else(|| "expected a size such as 4096, 64K, 16M or 1G".to_owned())
}
