//! Shares each demand among ways to serve it, so that the busiest link is busy for least.
//!
//! That is a linear program, which this solves by the method of multipliers. A link's price rises with its load,
//! demands move from their dearest ways to their cheapest, and the prices that result become the next starting prices.

/// These three were chosen for the least work on random graphs. The first is the prices' slope, for loads and prices
/// of average size.
const STIFFNESS: f64 = 16.0;
/// Over all demands, after each has been given a way.
const SWEEPS: usize = 2;
/// The starting prices stay until there has been a new way for every so many links.
const LINKS_FOR_A_WAY: usize = 10;

/// Each link that a way uses, in order, with the time that it takes of it.
pub(super) type Way = Vec<(usize, f64)>;

pub(super) struct Packing {
    /// By demand: its ways, each with the part of it that goes that way.
    pools: Vec<Vec<(f64, Way)>>,
    /// By link.
    loads: Vec<f64>,
    starting_prices: Vec<f64>,
    /// The load at which a link has its starting price. It keeps the prices' sum at 1.
    level: f64,
    /// How fast a price rises with load.
    slope: f64,
    /// How many it has been given since its starting prices were set.
    ways_since_start: usize,
    /// About how many entries of ways it has read.
    pub(super) work: usize,
}

impl Packing {
    /// Each demand starts with one of `ways`. The best load is about `scale`.
    pub(super) fn new(ways: Vec<Way>, starting_prices: Vec<f64>, scale: f64) -> Self {
        let mut loads = vec![0.0; starting_prices.len()];
        ways.iter().flatten().for_each(|&(link, time)| loads[link] += time);
        let pools = ways.into_iter().map(|way| vec![(1.0, way)]).collect();
        let slope = STIFFNESS / scale / loads.len() as f64;
        let mut packing =
            Self { pools, loads, starting_prices, level: 0.0, slope, ways_since_start: 0, work: 0 };
        packing.set_level();
        packing
    }

    pub(super) fn greatest_load(&self) -> f64 {
        self.loads.iter().copied().fold(0.0, f64::max)
    }

    pub(super) fn prices(&self) -> Vec<f64> {
        (0..self.loads.len()).map(|link| self.price(link)).collect()
    }

    fn price(&self, link: usize) -> f64 {
        (self.starting_prices[link] + self.slope * (self.loads[link] - self.level)).max(0.0)
    }

    /// Takes the cheapest way for each demand at its [`prices`](Self::prices).
    pub(super) fn improve(&mut self, ways: Vec<Way>) {
        for (pool, way) in self.pools.iter_mut().zip(ways) {
            if pool.iter().all(|(_, known)| *known != way) {
                pool.push((0.0, way));
            }
        }
        for _ in 0..SWEEPS {
            (0..self.pools.len()).for_each(|demand| self.even_out(demand));
            self.set_level();
        }
        self.pools.iter_mut().for_each(|pool| pool.retain(|&(part, _)| part > 0.0));
        self.ways_since_start += self.pools.len();
        if self.ways_since_start * LINKS_FOR_A_WAY >= self.loads.len() {
            (self.starting_prices, self.ways_since_start) = (self.prices(), 0);
            self.set_level();
        }
    }

    /// Moves some of each way's part to the cheapest.
    fn even_out(&mut self, demand: usize) {
        let mut pool = std::mem::take(&mut self.pools[demand]);
        let price_of = |it: &Self, way: &Way| {
            way.iter().map(|&(link, time)| time * it.price(link)).sum::<f64>()
        };
        let prices = pool.iter().map(|(_, way)| price_of(self, way)).enumerate();
        let cheapest = prices.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at);
        for other in (0..pool.len()).filter(|&it| it != cheapest) {
            let change = difference(&pool[cheapest].1, &pool[other].1);
            let curving =
                change.iter().filter(|&&(link, time)| time > 0.0 || self.price(link) > 0.0);
            let curvature = self.slope * curving.map(|(_, time)| time * time).sum::<f64>();
            let best = -price_of(self, &change) / curvature.max(f64::MIN_POSITIVE);
            let moved = best.max(0.0).min(pool[other].0);
            change.iter().for_each(|&(link, time)| self.loads[link] += moved * time);
            pool[other].0 -= moved;
            pool[cheapest].0 += moved;
            self.work += 8 + 3 * (pool[cheapest].1.len() + pool[other].1.len());
        }
        self.pools[demand] = pool;
    }

    fn set_level(&mut self) {
        let at_no_level = |(price, load): (&f64, &f64)| price + self.slope * load;
        let mut heights =
            Vec::from_iter(self.starting_prices.iter().zip(&self.loads).map(at_no_level));
        heights.sort_unstable_by(|a, b| b.total_cmp(a));
        // With only the highest so many above 0, this much would have to come off each.
        let mut sum = 0.0;
        let excesses = heights.iter().zip(1..).map(|(height, count)| {
            sum += height;
            (sum - 1.0) / f64::from(count)
        });
        self.level = excesses.fold(f64::NEG_INFINITY, f64::max) / self.slope;
        self.work += 8 * heights.len();
    }
}

fn difference(more: &Way, less: &Way) -> Way {
    summed(more.iter().copied().chain(less.iter().map(|&(link, time)| (link, -time))).collect())
}

/// With each link once.
pub(super) fn summed(mut times: Vec<(usize, f64)>) -> Way {
    times.sort_by_key(|&(link, _)| link);
    times.dedup_by(|next, first| {
        let is_same = next.0 == first.0;
        first.1 += if is_same { next.1 } else { 0.0 };
        is_same
    });
    times
}
