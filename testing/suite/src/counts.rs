//! What the PTX executor counts of an allreduce: its bytes, and the flags on its critical path.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringsmith::{Lowering, Options};
use ringsmith_plot::size_label;

use crate::bench::gpu::Layout;
use crate::bench::measure::{Runner, checked};
use crate::bench::ours::Ours;
use crate::bench::table::row;
use crate::rig::Rig;

const SMALL: usize = 1 << 10;
/// Past every threshold of the selection for registered buffers.
const LARGE: usize = 256 << 10;
/// Back to back, so that waits for credits count too.
const CALLS: usize = 3;

/// Prints a Markdown table. It must come before any other use of the driver, or a second thread.
pub fn print() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::set_var("PTX_EXEC_COUNTS", file.path());
        std::env::set_var("PTX_EXEC_DEVICES", "8");
    }
    ensure!(!Rig::find(true)?.is_hardware(), "this needs the PTX executor");
    println!("| Ranks | GPUs | Buffers | Size | Plan | Bytes ÷ least | Flag trips |");
    println!("|--:|--:|---|--:|---|--:|--:|");
    for (ranks, gpus) in [2, 4, 8].into_iter().flat_map(|ranks| [(ranks, 1), (ranks, ranks)]) {
        let ring = Options::new().with_lowering(Lowering::Fifo).with_algorithm("allreduce_ring");
        for (is_registered, bytes, options) in [
            (true, LARGE, Options::new()),
            (true, LARGE, ring.clone()),
            (false, SMALL, Options::new()),
            (false, SMALL, ring),
        ] {
            let count = bytes / size_of::<f32>();
            let mut ours = Ours::new(Layout { gpus, ranks }, count, is_registered)?;
            ours.set_options(options);
            let Counts { moved, flag_trips } = Counts::of(&mut ours, count, file.path())?;
            let least = 2 * ranks * bytes * CALLS;
            let cells = [
                ranks.to_string(),
                gpus.to_string(),
                if is_registered { "registered" } else { "ordinary" }.to_owned(),
                size_label(bytes),
                ours.selection(count)?,
                format!("{:.4}", moved as f64 / least as f64),
                flag_trips.to_string(),
            ];
            print!("{}", row(cells));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Counts {
    /// Loaded and stored by all launches and copies.
    moved: u64,
    /// The most of any launch.
    flag_trips: u64,
}

impl Counts {
    fn of(ours: &mut Ours, count: usize, file: &Path) -> Result<Self> {
        let lines = checked(ours, count, |ours| {
            fs::write(file, "")?;
            (0..CALLS).try_for_each(|_| ours.call(count))?;
            ours.finish()?;
            Ok(fs::read_to_string(file)?)
        })?;
        lines.lines().try_fold(Self::default(), |so_far, line| {
            let field = |name: &str| {
                let value = line.split(' ').find_map(|field| field.strip_prefix(name));
                value.and_then(|value| value.parse::<u64>().ok()).context(line.to_owned())
            };
            Ok(Self {
                moved: so_far.moved + field("loaded=")? + field("stored=")?,
                flag_trips: so_far.flag_trips.max(field("flag_trips=")?),
            })
        })
    }
}
