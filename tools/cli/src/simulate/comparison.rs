//! Several candidates or sizes side by side, as a table and as a plot.

use std::io::{self, Write};

use ringsmith_plot::{Plot, size_label, svg};
use ringsmith_topology::Simulation;

use super::Candidate;
use crate::machine::Machine;

const BOUND: &str = "lower bound";

pub(super) struct Comparison<'a> {
    title: String,
    names: Vec<&'a str>,
    rows: Vec<Row>,
}

struct Row {
    bytes: usize,
    /// By candidate.
    times_us: Vec<f64>,
    /// The least, since placements and roots may differ.
    bound_us: f64,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(candidates: &'a [Candidate], machine: &Machine) -> Self {
        let title = candidates.first().map_or(String::new(), |Candidate { plan, .. }| {
            format!(
                "Predicted {} on {} ranks, {}",
                plan.collective(),
                plan.ranks(),
                machine.describe(plan)
            )
        });
        Self { title, names: candidates.iter().map(|it| &*it.name).collect(), rows: Vec::new() }
    }

    /// Takes the candidates of each size in their order.
    pub(super) fn add(&mut self, bytes: usize, simulation: &Simulation) {
        let (time_us, bound_us) = (simulation.time_us, simulation.bounds.lower_us());
        match self.rows.last_mut().filter(|row| row.bytes == bytes) {
            Some(row) => {
                row.times_us.push(time_us);
                row.bound_us = row.bound_us.min(bound_us);
            }
            None => self.rows.push(Row { bytes, times_us: vec![time_us], bound_us }),
        }
    }

    pub(super) fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = |name: &str| name.chars().count().max(BOUND.len());
        writeln!(out, "{}, in µs; * is the fastest", self.title)?;
        write!(out, "{:>10}", "size")?;
        self.names.iter().try_for_each(|name| write!(out, "  {name:>0$} ", width(name)))?;
        writeln!(out, "  {BOUND}")?;
        for Row { bytes, times_us, bound_us } in &self.rows {
            let least_us = times_us.iter().copied().fold(f64::INFINITY, f64::min);
            write!(out, "{:>10}", size_label(*bytes))?;
            for (name, &time_us) in self.names.iter().zip(times_us) {
                let mark = if time_us == least_us { '*' } else { ' ' };
                write!(out, "  {time_us:>0$.2}{mark}", width(name))?;
            }
            writeln!(out, "  {bound_us:>0$.2}", BOUND.len())?;
        }
        Ok(())
    }

    pub(super) fn plot(&self) -> String {
        let mut plot = Plot::new(&self.title, "Time (µs)");
        for (column, &name) in self.names.iter().enumerate() {
            plot = plot.line(name, self.rows.iter().map(|row| (row.bytes, row.times_us[column])));
        }
        svg(&[plot.line(BOUND, self.rows.iter().map(|row| (row.bytes, row.bound_us)))])
    }
}
