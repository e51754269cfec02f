//! Structs, enums and their `impl` blocks.

use ringsmith::prelude::*;

same_values!(structs_and_methods, |n, out| {
    #[derive(Clone, Debug, Default, PartialEq)]
    struct Counter {
        total: u8,
        seen: Vec<usize>,
        last: Option<(bool, Step)>,
    }
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Step(usize, i8);
    struct Marker;
    impl Counter {
        const START: u8 = 250;
        fn new() -> Self {
            Self { total: Self::START, ..Self::default() }
        }
        fn add(&mut self, step: Step) -> &mut Self {
            self.total = self.total.wrapping_add(step.0 as u8);
            self.seen.push(self.seen.len() + step.0);
            self.last = Some((step.1 < 0, step));
            self
        }
        fn doubled(mut self) -> Counter {
            self.seen.extend(self.seen.clone());
            self
        }
    }
    impl Default for Step {
        fn default() -> Self {
            Self(9, -1)
        }
    }
    impl Marker {
        fn len(&self) -> usize {
            77
        }
    }
    let mut counter = Counter::new();
    let before = counter.clone();
    counter.add(Step(n, 1)).add(Step::default());
    Counter::add(&mut counter, Step { 1: 2, 0: 3 });
    counter.total += counter.seen.pop().unwrap() as u8;
    out.extend([usize::from(before == counter), usize::from(before == Counter::new())]);
    let Counter { total, seen: all, .. } = counter.doubled();
    out.extend(all.into_iter().chain([total as usize, Marker.len()]));
    let Step(most, _) = [Step(n, 0), Step(4, 1), Step(4, -1)].into_iter().max().unwrap();
    out.push(most + Step(n, 0).min(Step(4, 0)).0);

    // Fields are evaluated in the order in which they are written.
    let mut next = 0..;
    let step = Step { 1: next.next().unwrap(), 0: next.next().unwrap() as usize };
    out.extend([step.0, step.1 as usize]);
});

same_values!(enums, |n, out| {
    #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
    #[repr(i8)]
    enum Level {
        High = 5,
        #[default]
        Higher,
        Low = -2,
    }
    #[derive(Clone, PartialEq, PartialOrd)]
    enum Shape {
        Point,
        Line(usize),
        Grid { width: usize, height: usize },
        Cube(usize, usize, usize),
    }
    use Shape::*;
    let mut levels = [Level::High, Level::Low, Level::default()];
    levels.sort();
    out.extend(levels.map(|level| level as u8 as usize));
    let mut shapes = vec![Point, Grid { width: n, height: 2 }, Cube(1, 2, n)];
    shapes.extend((3..5).map(Line));
    for shape in &mut shapes {
        match shape {
            Line(size) | Grid { width: size, .. } | Cube(.., size) => *size += n,
            Point => *shape = Shape::Line(0),
        }
    }
    for pair in shapes.windows(2) {
        out.push(usize::from(pair[0] < pair[1]) + 2 * usize::from(matches!(pair[0], Cube(1, ..))));
        out.push(match pair[1] {
            Line(size) if size > 7 => 100,
            Line(size) | Cube(_, _, size) => size,
            Grid { width, height } => width * height,
            Point => unreachable!(),
        });
    }
});

same_values!(recursive_types, |n, out| {
    struct Node {
        key: usize,
        sides: [Option<Box<Node>>; 2],
    }
    fn insert(mut at: &mut Option<Box<Node>>, key: usize) {
        while let Some(node) = at {
            at = &mut node.sides[usize::from(key > node.key)];
        }
        *at = Some(Box::new(Node { key, sides: [None, None] }));
    }
    fn walk(node: &Node, depth: usize, visit: &mut impl FnMut(usize)) {
        visit(10 * node.key + depth);
        node.sides.iter().flatten().for_each(|side| walk(side, depth + 1, visit));
    }
    let mut root = None;
    (1..12).for_each(|key| insert(&mut root, key * n % 13));
    walk(root.as_deref().unwrap(), 0, &mut |value| out.push(value));
});

#[collectives]
mod torus {
    use self::geometry::Turn::{self, *};
    use ringsmith::prelude::*;

    mod geometry {
        use std::collections::BTreeSet;

        #[derive(Clone, Copy)]
        pub(super) enum Turn {
            Left,
            Right,
        }

        pub(super) struct Circle(pub(super) usize);

        impl Circle {
            /// De Sensi et al. (2024): the distance swings from side to side, as 1, -1, 3, -5….
            pub(super) fn peer(&self, rank: usize, step: u32, turn: Turn) -> usize {
                let distance: isize = (0..=step).map(|power| (-2_isize).pow(power)).sum();
                let signed = match (rank % 2, turn) {
                    (0, Turn::Right) | (1, Turn::Left) => distance,
                    _ => -distance,
                };
                (rank as isize + signed).rem_euclid(self.0 as isize) as usize
            }

            pub(super) fn served(&self, rank: usize, after: u32, turn: Turn) -> BTreeSet<usize> {
                let later = after + 1..self.0.ilog2();
                let beyond = later.flat_map(|it| self.served(self.peer(rank, it, turn), it, turn));
                beyond.chain([rank]).collect()
            }

            /// No collective calls this, so it may hold any Rust.
            pub(super) fn radius(&self) -> f64 {
                self.0 as f64 / std::f64::consts::TAU
            }
        }
    }

    const TURNS: [Turn; 2] = [Left, Right];

    #[collective(ReduceScatter, ranks = [4, 8], chunks = TURNS.len(), in_place)]
    pub(super) fn swing(p: &Program) {
        let circle = geometry::Circle(p.ranks());
        for (lane, turn) in TURNS.into_iter().enumerate() {
            for (step, rank) in
                (0..circle.0.ilog2()).flat_map(|s| (0..circle.0).map(move |r| (s, r)))
            {
                let peer = circle.peer(rank, step, turn);
                for at in circle.served(rank, step, turn).iter().map(|owner| 2 * owner + lane) {
                    p.input(rank, at).reduce(p.input(peer, at));
                }
            }
        }
    }

    #[test]
    fn a_module_shares_its_types_and_inner_modules() {
        crate::assert_agree(swing::algorithm());
        assert!(geometry::Circle(7).radius() > 1.0);
    }
}
