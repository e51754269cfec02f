use std::collections::{BTreeMap, BTreeSet, VecDeque};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Hop { #[default] Stay, To(usize), Far { to: usize } }

#[derive(Default)]
struct Walk { queue: VecDeque<Hop>, seen: BTreeSet<usize>, load: BTreeMap<usize, Vec<usize>> }

impl Walk {
    fn next(&mut self, from: usize) -> Option<usize> {
        let (Hop::To(to) | Hop::Far { to }) = self.queue.pop_front()? else { return None };
        self.load.entry(from).or_default().push(to);
        self.seen.insert(to).then_some(to)
    }
}

#[collective(Broadcast, ranks = 4, in_place)]
fn walk(p: &Program) {
    let mut hops = vec![Hop::Far { to: 3 }, Hop::To(0), Hop::To(1)];
    for hop in &mut hops[1..] { if let Hop::To(to) = hop { *to += 1; } }
    hops.sort_by(|a, b| b.cmp(a));
    let (mut walk, mut from) = (Walk { queue: hops.into(), ..Default::default() }, 0);
    while let Some(to) = walk.next(from) {
        p.output(std::mem::replace(&mut from, to), 0).copy_to(p.output(to, 0));
    }
    assert_eq!(walk.load.values().flatten().count(), 3, "{:?}", walk.seen);
}
