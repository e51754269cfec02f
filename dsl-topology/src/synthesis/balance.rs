//! Looks for the fewest chunks and peers with which a routing comes near the optimum.
//!
//! Effort is counted and not timed, so that every machine finds the same plan.

use ringsmith_compiler::internal::Shape;

use super::Progress;
use super::chunk::{Routing, errands};
use super::router::{Router, limits};
use crate::optimum::Optimum;
use crate::topology::Graph;

/// A routing is good enough when its busiest link has at most this times the least load.
const GOOD_LOAD: f64 = 1.02;
/// How many chunks to try for each root or pair. More even out the links, but make a longer plan.
const PARTS: [usize; 22] =
    [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128];
pub(super) const MAX_TRANSFERS: usize = 1 << 17;
/// Negotiation ends when so many passes have left no less excess than the best before them.
const PATIENCE: usize = 60;
/// Loads that differ by less are equal.
const ROUNDING: f64 = 1.0 + 1e-6;

/// Routings that are each better than the one before, up to one that is good enough. `choices` are from the fewest
/// connections to the most, and `optimum` is the last one's. No routing takes less than `least` for each byte of a share.
pub(super) fn routings<'a>(
    choices: &'a [Graph],
    (shape, least_parts, work_per_rank): (Shape, usize, usize),
    (optimum, least): (&Optimum, f64),
    report: &mut dyn FnMut(Progress),
) -> Vec<(&'a Graph, Routing)> {
    let Some(fullest) = choices.last() else { return Vec::new() };
    let least = least.max(optimum.us_per_byte);
    let hopeful = Vec::from_iter(choices.iter().filter(|graph| optimum.on(graph) <= least * 1.01));
    let (goal, mut work_left) = (least * GOOD_LOAD, work_per_rank * shape.ranks().min(64));
    let (mut found, mut transfers_per_part) = (Vec::<(&Graph, Routing)>::new(), 0);
    for parts in PARTS.into_iter().filter(|&parts| parts >= least_parts) {
        if parts * transfers_per_part > MAX_TRANSFERS || work_left == 0 {
            break;
        }
        let (trips, chunks) = errands(shape, parts);
        // Links carry whole chunks, so some numbers of them cannot meet the goal. A few are routed all the same.
        let worth = limits(fullest, chunks, goal).enumerate().map(|(link, limit)| {
            optimum.prices[link] * f64::from(limit) * fullest.us_per_byte(link) / chunks as f64
        });
        let shortfall = (optimum.us_per_byte / worth.sum::<f64>() / ROUNDING).clamp(1.0, 2.0);
        if shortfall > 1.0 && !parts.is_power_of_two() {
            continue;
        }
        for &graph in &hopeful {
            let mut router =
                Router::new(graph, (trips.clone(), chunks), goal * shortfall, &optimum.prices);
            let to_beat = found.last().map_or(f64::INFINITY, |it| it.1.us_per_byte);
            let routing = negotiate(&mut router, to_beat, work_left / 4, |best| {
                report(Progress::Routed { chunks, ratio: best / least });
            });
            work_left = work_left.saturating_sub(router.work);
            let Some(routing) = routing else { continue };
            transfers_per_part = routing.transfers() / parts;
            let is_good = routing.us_per_byte <= goal * ROUNDING;
            found.push((graph, routing));
            if is_good {
                return found;
            }
        }
    }
    found
}

/// The best of its passes, if that has less load than `to_beat`.
fn negotiate(
    router: &mut Router<'_>,
    mut to_beat: f64,
    most_work: usize,
    mut report: impl FnMut(f64),
) -> Option<Routing> {
    let (mut best, mut least_excess, mut idle_passes) = (None, u32::MAX, 0);
    loop {
        idle_passes = if router.excess() < least_excess { 0 } else { idle_passes + 1 };
        least_excess = least_excess.min(router.excess());
        if router.us_per_byte() * ROUNDING < to_beat {
            (to_beat, best) = (router.us_per_byte(), Some(router.routing()));
        }
        report(to_beat);
        if least_excess == 0 || idle_passes == PATIENCE || router.work > most_work {
            return best;
        }
        router.negotiate();
    }
}
