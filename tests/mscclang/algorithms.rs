//! The algorithms that MSCCLang ships as examples, with the same transfers and placement.
//!
//! Where the original places its work by hand, so does the one here.

use ringsmith::prelude::*;

#[collective(AllGather, ranks = 8, in_place, args(channels = 2))]
pub fn allgather_ring(p: &Program, channels: usize) {
    for owner in 0..p.ranks() {
        let mut share = p.input(owner, 0);
        for hop in 1..p.ranks() {
            share =
                share.on_channel(owner % channels).copy_to(p.output(p.ahead(owner, hop), owner));
        }
    }
}

#[collective(AllGather, ranks = 8, in_place)]
pub fn allgather_allpairs(p: &Program) {
    for owner in 0..p.ranks() {
        for peer in 0..p.ranks() {
            p.input(owner, 0).copy_to(p.output(peer, owner));
        }
    }
}

#[collective(AllGather, ranks = 8, in_place)]
pub fn allgather_recursive_doubling(p: &Program) {
    for width in (0..p.ranks().ilog2()).map(|level| 1 << level) {
        for rank in 0..p.ranks() {
            let held = rank / width * width..(rank / width + 1) * width;
            p.output(rank, held.clone()).copy_to(p.output(rank ^ width, held));
        }
    }
}

/// Two fast pairs, joined by slower links.
#[collective(AllGather, ranks = 4, in_place)]
pub fn allgather_pcie(p: &Program) {
    for owner in 0..4 {
        p.link(owner, owner ^ 1);
        p.link(owner, owner ^ 2);
        p.input(owner, 0).copy_to(p.output(owner ^ 1, owner));
        p.input(owner, 0).copy_to(p.output(owner ^ 2, owner)).copy_to(p.output(owner ^ 3, owner));
    }
}

#[collective(AllReduce, ranks = 8, chunks = ranks, in_place)]
pub fn allreduce_simple_ring(p: &Program) {
    let everyone = || (0..p.ranks()).map(|rank| p.input(rank, ..));
    p.ring_reduce_scatter(everyone());
    p.ring_all_gather(everyone());
}

#[collective(AllReduce, ranks = 8, chunks = ranks, in_place, args(channels = 4))]
pub fn allreduce_ring(p: &Program, channels: usize) {
    let n = p.ranks();
    for i in 0..n {
        let at = |hop| p.input(p.ahead(i, hop), i).on_channel(i % channels).in_block(i % channels);
        for hop in 1..n {
            at(hop).reduce(at(hop - 1));
        }
        for hop in n..2 * n - 1 {
            at(hop - 1).copy_to(at(hop));
        }
    }
}

#[collective(AllReduce, ranks = 8, chunks = ranks, in_place)]
pub fn allreduce_1step(p: &Program) {
    let n = p.ranks();
    let mut copies = Vec::new();
    for rank in 0..n {
        for peer in (0..n).filter(|&peer| peer != rank) {
            let whole = p.input(peer, ..).in_block(rank);
            copies.push(whole.copy_to(p.new_scratch(rank, n).in_block(peer)));
        }
    }
    for copy in copies {
        for i in 0..n {
            p.input(copy.rank(), i).in_block(i).reduce(copy.slice(i));
        }
    }
}

#[collective(AllReduce, ranks = 8, chunks = ranks * ranks, in_place)]
pub fn allreduce_allpairs(p: &Program) {
    let n = p.ranks();
    for owner in 0..n {
        let part = |rank| p.input(rank, owner * n..(owner + 1) * n);
        let peers = (0..n).filter(|&peer| peer != owner);
        for peer in peers.clone() {
            let copy = part(peer).in_block(owner).copy_to(p.new_scratch(owner, n).in_block(peer));
            for i in 0..n {
                part(owner).slice(i).in_block(i).reduce(copy.slice(i));
            }
        }
        for peer in peers {
            part(owner).in_block(peer).copy_to(part(peer).in_block(owner));
        }
    }
}

/// Each rank sums its chunk as a tree.
#[collective(AllReduce, ranks = 8, chunks = ranks, in_place)]
pub fn allreduce_allpairs_v2(p: &Program) {
    let n = p.ranks();
    for owner in 0..n {
        let mut sums = vec![p.input(owner, owner)];
        for peer in (0..n).filter(|&peer| peer != owner) {
            sums.push(
                p.input(peer, owner)
                    .in_block(owner)
                    .copy_to(p.new_scratch(owner, 1).in_block(peer)),
            );
        }
        for width in (0..n.ilog2()).rev().map(|level| 1 << level) {
            for i in 0..width {
                sums[i] = sums[i].in_block(i).reduce(sums[i + width]);
            }
        }
        for peer in 0..n {
            sums[0].copy_to(p.output(peer, owner));
        }
    }
}

/// Each pair sums, the pairs swap, and each pair shares.
#[collective(AllReduce, ranks = 4, chunks = 2, in_place)]
pub fn allreduce_ncv4(p: &Program) {
    let own = |rank: usize| p.input(rank, rank % 2);
    for rank in 0..4 {
        let sum = own(rank).in_block(0).reduce(p.input(rank ^ 1, rank % 2).in_block(0));
        sum.in_block(1).copy_to(p.scratch(rank ^ 2, 0).in_block(1));
    }
    for rank in 0..4 {
        let sum = own(rank).reduce(p.scratch(rank, 0));
        sum.in_block(2).copy_to(p.output(rank ^ 1, rank % 2).in_block(2));
    }
}

/// Each half is summed along a chain, and sent back along it.
#[collective(AllReduce, ranks = 4, chunks = 2, in_place)]
pub fn allreduce_ncv4_v2(p: &Program) {
    for (half, chain) in [(0, [3, 2, 1, 0]), (1, [2, 3, 0, 1])] {
        let at = |place: usize, way: usize| {
            p.input(chain[place], half).on_channel(half).in_block(2 * half + way)
        };
        for place in 1..4 {
            at(place, 0).reduce(at(place - 1, 0));
        }
        for place in (1..4).rev() {
            at(place, 1).copy_to(at(place - 1, 1));
        }
    }
}

#[collective(AllReduce, ranks = 8, chunks = ranks, in_place)]
pub fn allreduce_recursive_doubling_halving(p: &Program) {
    let part = |rank: usize, owner: usize, width: usize| {
        p.input(rank, owner / width * width..(owner / width + 1) * width)
    };
    let widths = (0..p.ranks().ilog2()).map(|level| 1 << level);
    for width in widths.clone().rev() {
        for rank in 0..p.ranks() {
            part(rank, rank, width).reduce(part(rank ^ width, rank, width));
        }
    }
    for width in widths {
        for rank in 0..p.ranks() {
            part(rank, rank, width).copy_to(part(rank ^ width, rank, width));
        }
    }
}

#[collective(AllReduce, ranks = 8, ranks_per_node = 4, chunks = ranks, in_place)]
pub fn hierarchical_allreduce(p: &Program) {
    let (nodes, rails) = (p.nodes(), p.ranks_per_node());
    let node = |node| p.node(node).map(|rank| p.input(rank, ..));
    let rail = |rail| p.rail(rail).map(move |rank| p.input(rank, rail * nodes..(rail + 1) * nodes));
    (0..nodes).for_each(|index| p.ring_reduce_scatter(node(index)));
    (0..rails).for_each(|index| p.ring_reduce_scatter(rail(index)));
    (0..rails).for_each(|index| p.ring_all_gather(rail(index)));
    (0..nodes).for_each(|index| p.ring_all_gather(node(index)));
}

#[collective(AllToAll, ranks = 8)]
pub fn alltoall_allpairs(p: &Program) {
    for rank in 0..p.ranks() {
        for peer in 0..p.ranks() {
            p.input(rank, peer).copy_to(p.output(peer, rank));
        }
    }
}

#[collective(AllToAll, ranks = 8, ranks_per_node = 4)]
pub fn alltoall_two_step(p: &Program) {
    let size = p.ranks_per_node();
    for owner in 0..p.ranks() {
        for node in 0..p.nodes() {
            if node == owner / size {
                p.node(node).for_each(|rank| {
                    p.input(rank, owner).copy_to(p.output(owner, rank));
                });
                continue;
            }
            let (relay, first) = (node * size + owner % size, owner / size * size);
            for rank in p.node(node) {
                p.input(rank, owner).copy_to(p.scratch(relay, first + rank % size));
            }
            let channel = (node + owner / size) % size * 2 + relay % 2 + 2;
            p.scratch(relay, first..first + size)
                .on_channel(channel)
                .copy_to(p.output(owner, p.node(node)));
        }
    }
}

#[collective(AllToAll, ranks = 12, ranks_per_node = 4)]
pub fn alltoall_three_step(p: &Program) {
    let size = p.ranks_per_node();
    let gateway =
        |node: usize, other: usize| node * size + (other - usize::from(other > node)) % size;
    for from in 0..p.nodes() {
        for rank in p.node(from) {
            for owner in p.node(from) {
                p.input(rank, owner).copy_to(p.output(owner, rank));
            }
        }
        for to in (0..p.nodes()).filter(|&to| to != from) {
            let bundle = || p.scratch(gateway(from, to), to * size * size..(to + 1) * size * size);
            for (rank, row) in p.node(from).zip(bundle().split(size)) {
                p.input(rank, p.node(to)).copy_to(row);
            }
            let arrival = p.new_scratch(gateway(to, from), size * size);
            let arrival = bundle().on_channel(gateway(from, to) % 2).copy_to(arrival);
            for at in 0..size * size {
                let place = p.output(to * size + at % size, from * size + at / size);
                arrival.slice(at).on_channel(1).copy_to(place);
            }
        }
    }
}

/// Each rank's input goes to the rank before. Between nodes it is spread over all the rails.
#[collective(Custom, ranks = 24, ranks_per_node = 8, chunks = ranks_per_node)]
pub fn alltonext_backward(p: &Program) {
    let size = p.ranks_per_node();
    for rank in 1..p.ranks() {
        p.require(p.output(rank - 1, ..), [p.input(rank, ..)]);
        if !rank.is_multiple_of(size) {
            p.input(rank, ..).on_channel(rank % 2).copy_to(p.output(rank - 1, ..));
            continue;
        }
        for rail in 0..size {
            let mut chunk = p.input(rank, rail);
            for relay in [rank + rail, rank + rail - size] {
                if relay != rank && relay != rank - 1 {
                    chunk = chunk.on_channel(rail % 2).copy_to(p.new_scratch(relay, 1));
                }
            }
            chunk.on_channel(rail % 2).copy_to(p.output(rank - 1, rail));
        }
    }
}
