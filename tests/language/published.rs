//! Algorithms from papers, written as any Rust programmer would write them.

/// Thakur, Rabenseifner and Gropp (2005): halving and doubling on any number of ranks.
#[ringsmith::collectives]
mod rabenseifner {
    use ringsmith::prelude::*;
    use std::ops::Range;

    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    enum Role {
        /// Hands its data to a neighbour, and waits for the result.
        Folded {
            into: usize,
        },
        Active(usize),
    }

    impl Role {
        fn of(rank: usize, extra: usize) -> Self {
            match rank {
                r if r >= 2 * extra => Self::Active(r - extra),
                r if r % 2 == 0 => Role::Folded { into: r + 1 },
                r => Role::Active(r / 2),
            }
        }
    }

    #[derive(Debug, Clone, Default)]
    struct Worker {
        rank: usize,
        window: Range<usize>,
        history: Vec<Range<usize>>,
    }

    impl Worker {
        fn halve(&mut self, upper: bool) {
            let Range { start, end } = self.window;
            let middle = start.midpoint(end);
            let kept = if upper { middle..end } else { start..middle };
            self.history.push(std::mem::replace(&mut self.window, kept));
        }

        fn data(&self, p: &Program, on: usize) -> Chunk {
            p.input(on, self.window.clone())
        }
    }

    #[collective(AllReduce, ranks = [3, 6, 8], chunks = 1 << ranks.ilog2(), in_place)]
    pub(super) fn allreduce(p: &Program) {
        let extra = p.ranks() - p.chunks();
        let mut workers = Vec::new();
        let mut folded = Vec::new();
        for rank in 0..p.ranks() {
            match Role::of(rank, extra) {
                Role::Folded { into } => {
                    p.input(into, ..).reduce(p.input(rank, ..));
                    folded.push((rank, into));
                }
                Role::Active(id) => {
                    debug_assert_eq!(id, workers.len());
                    workers.push(Worker { rank, window: 0..p.chunks(), ..Default::default() });
                }
            }
        }

        let masks: Vec<usize> = (0..p.chunks().ilog2()).map(|bit| 1 << bit).collect();
        for mask in &masks {
            for id in 0..workers.len() {
                let peer = workers[id ^ mask].rank;
                let me = &mut workers[id];
                me.halve(id & mask != 0);
                me.data(p, me.rank).reduce(me.data(p, peer));
            }
        }
        for mask in masks.iter().rev() {
            for (id, me) in workers.iter().enumerate() {
                me.data(p, me.rank).copy_to(me.data(p, workers[id ^ mask].rank));
            }
            workers.iter_mut().for_each(|w| w.window = w.history.pop().unwrap());
        }
        for (rank, from) in folded {
            p.input(from, ..).copy_to(p.input(rank, ..));
        }
    }
}

/// Huang et al. (2021): a tree for each rank of a mesh, grown in turns so that no two use a link at once.
#[ringsmith::collectives]
mod multitree {
    use ringsmith::prelude::*;
    use std::collections::{BTreeMap, BTreeSet, VecDeque};

    struct Mesh {
        width: usize,
        height: usize,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Link(usize, usize);

    impl Mesh {
        const DIRECTIONS: [(isize, isize); 4] = [(0, 1), (0, -1), (1, 0), (-1, 0)];

        fn neighbours(&self, rank: usize) -> impl Iterator<Item = usize> + '_ {
            let (x, y) = (rank % self.width, rank / self.width);
            Self::DIRECTIONS.into_iter().filter_map(move |(dx, dy)| {
                let x = x.checked_add_signed(dx).filter(|&x| x < self.width)?;
                let y = y.checked_add_signed(dy).filter(|&y| y < self.height)?;
                Some(y * self.width + x)
            })
        }

        fn links(&self) -> BTreeSet<Link> {
            (0..self.width * self.height)
                .flat_map(|from| self.neighbours(from).map(move |to| Link(from, to)))
                .collect()
        }
    }

    struct Tree {
        root: usize,
        /// The step at which each rank joined.
        joined: BTreeMap<usize, usize>,
        order: VecDeque<usize>,
    }

    impl Tree {
        fn new(root: usize) -> Tree {
            Tree { root, joined: BTreeMap::from([(root, 0)]), order: VecDeque::from([root]) }
        }

        fn grow(&mut self, mesh: &Mesh, free: &mut BTreeSet<Link>, step: usize) -> Option<Link> {
            let link = self
                .order
                .iter()
                .filter(|parent| self.joined[parent] < step)
                .flat_map(|&parent| mesh.neighbours(parent).map(move |child| Link(parent, child)))
                .find(|link| free.contains(link) && !self.joined.contains_key(&link.1))?;
            free.remove(&link);
            self.joined.insert(link.1, step);
            self.order.push_back(link.1);
            Some(link)
        }
    }

    #[collective(AllReduce, ranks = [6, 9], args(width = 3), chunks = ranks, in_place)]
    pub(super) fn allreduce(p: &Program, width: usize) {
        let mesh = Mesh { width, height: p.ranks() / width };
        let mut trees: Vec<_> = (0..p.ranks()).map(Tree::new).collect();
        let mut schedule: BTreeMap<usize, Vec<(usize, Link)>> = BTreeMap::new();
        let mut step = 0;
        while trees.iter().any(|tree| tree.joined.len() < p.ranks()) {
            step += 1;
            let mut free = mesh.links();
            let mut progress = true;
            while std::mem::take(&mut progress) {
                for tree in &mut trees {
                    if let Some(link) = tree.grow(&mesh, &mut free, step) {
                        schedule.entry(step).or_default().push((tree.root, link));
                        progress = true;
                    }
                }
            }
        }

        for &(chunk, Link(parent, child)) in schedule.values().rev().flatten() {
            p.input(parent, chunk).reduce(p.input(child, chunk));
        }
        for (chunk, Link(parent, child)) in schedule.into_values().flatten() {
            p.input(parent, chunk).copy_to(p.input(child, chunk));
        }
    }
}

/// Won et al. (2024), TACOS: at each tick, every idle link takes a chunk that its far end lacks.
#[ringsmith::collectives]
mod tacos {
    use ringsmith::prelude::*;
    use std::cmp::Reverse;
    use std::collections::{BTreeMap, BTreeSet};

    #[derive(Clone, Copy, PartialEq)]
    enum Speed {
        Fast = 1,
        Slow = 3,
    }

    struct Wire {
        from: usize,
        to: usize,
        speed: Speed,
        carrying: Option<Transfer>,
    }

    #[derive(Clone, Copy)]
    struct Transfer {
        chunk: usize,
        arrives: u32,
    }

    fn wires(n: usize) -> Vec<Wire> {
        let mut wires = vec![];
        for from in 0..n {
            for (hop, speed) in [(1, Speed::Fast), (n - 1, Speed::Fast), (n / 2, Speed::Slow)] {
                wires.push(Wire { from, to: (from + hop) % n, speed, carrying: None });
            }
        }
        wires.sort_by(|a, b| (a.speed as u32).cmp(&(b.speed as u32)).then_with(|| a.to.cmp(&b.to)));
        wires
    }

    #[collective(AllGather, ranks = [5, 8], in_place)]
    pub(super) fn allgather(p: &Program) {
        let n = p.ranks();
        let mut wires = wires(n);
        let mut has: Vec<BTreeSet<usize>> = (0..n).map(|rank| [rank].into()).collect();
        let mut promised = has.clone();
        let mut copies = BTreeMap::<usize, usize>::new();
        let mut finished = None;

        for now in 0.. {
            for wire in wires.iter_mut() {
                if let Some(Transfer { chunk, .. }) = wire.carrying.take_if(|t| t.arrives <= now) {
                    p.output(wire.from, chunk).copy_to(p.output(wire.to, chunk));
                    has[wire.to].insert(chunk);
                }
            }
            if has.iter().all(|chunks| chunks.len() == n) {
                finished.get_or_insert_with(|| now);
                break;
            }
            for wire in wires.iter_mut().filter(|wire| wire.carrying.is_none()) {
                let rarest = has[wire.from]
                    .difference(&promised[wire.to])
                    .copied()
                    .min_by_key(|chunk| (copies.get(chunk).copied().unwrap_or(0), Reverse(*chunk)));
                let Some(chunk) = rarest else { continue };
                *copies.entry(chunk).or_insert(0) += 1;
                promised[wire.to].insert(chunk);
                wire.carrying = Some(Transfer { chunk, arrives: now + wire.speed as u32 });
            }
        }
        assert!(finished.is_some(), "stuck with {copies:?}");
    }
}

#[test]
fn rabenseifners_allreduce() {
    crate::assert_agree(rabenseifner::allreduce::algorithm());
}

#[test]
fn multitree_allreduce() {
    crate::assert_agree(multitree::allreduce::algorithm());
}

#[test]
fn tacos_allgather() {
    crate::assert_agree(tacos::allgather::algorithm());
}
