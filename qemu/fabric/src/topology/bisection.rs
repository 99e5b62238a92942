// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The bisection width: the fewest cables whose loss splits the adapters into two equal halves.
//!
//! Finding it is NP-hard. A search for a narrow cut bounds it from above, the congestion of a flow
//! bounds it from below, and it is known exactly where the two meet.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::graph::Graph;
use super::Topology;

/// Limits on the work, in visits of a cable.
const SEARCH_BUDGET: usize = 1_000_000;
const FLOW_BUDGET: usize = 200_000_000;
const MOST_STARTS: usize = 16;
const MOST_PASSES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bisection {
    /// The width of the narrowest cut that was found.
    pub width: usize,
    /// No cut is narrower than this.
    pub at_least: usize,
}

impl Bisection {
    pub fn is_exact(&self) -> bool {
        self.width == self.at_least
    }
}

/// The switches, each with the number of its adapters as its weight.
struct Weighted<'a> {
    topology: &'a Topology,
    graph: Graph,
    weights: Vec<i64>,
    total: i64,
}

/// Every switch on one of two sides.
#[derive(Clone)]
struct Split {
    sides: Vec<bool>,
    /// By how much moving each switch would narrow the cut.
    gains: Vec<i64>,
    cut: i64,
    /// Of the side `true`.
    weight: i64,
}

impl Weighted<'_> {
    /// An adapter on the heavier side can join the other for the price of its own cable.
    fn width(&self, split: &Split) -> i64 {
        split.cut + (2 * split.weight - self.total).abs() / 2
    }

    fn flip(&self, split: &mut Split, switch: usize) {
        let side = !split.sides[switch];
        split.sides[switch] = side;
        split.cut -= split.gains[switch];
        split.gains[switch] *= -1;
        split.weight += self.weights[switch] * if side { 1 } else { -1 };
        for &(other, _) in &self.graph.neighbours[switch] {
            split.gains[other] += if split.sides[other] == side { -2 } else { 2 };
        }
    }

    /// Moves switches over in this order, until half of the adapters have gone along.
    fn split(&self, order: impl IntoIterator<Item = usize>) -> Split {
        let degrees = self.graph.neighbours.iter().map(Vec::len);
        let mut split = Split {
            sides: vec![false; self.graph.len()],
            gains: degrees.map(|degree| -(degree as i64)).collect(),
            cut: 0,
            weight: 0,
        };
        for switch in order {
            if 2 * split.weight < self.total {
                self.flip(&mut split, switch);
            }
        }
        split
    }

    /// One pass of Fiduccia and Mattheyses: moves each switch once, always the best one of the
    /// heavier side, and keeps the moves up to the narrowest cut. Returns whether it kept any.
    fn improve(&self, split: &mut Split) -> bool {
        let mut trial = split.clone();
        let mut unmoved = [BTreeSet::new(), BTreeSet::new()];
        let mut keys = trial.gains.clone();
        for (switch, &side) in trial.sides.iter().enumerate() {
            unmoved[usize::from(side)].insert((keys[switch], Reverse(switch)));
        }
        let (mut moves, mut best) = (Vec::new(), (self.width(split), 0));
        loop {
            let side = match 2 * trial.weight - self.total {
                0 => unmoved[1].last() > unmoved[0].last(),
                excess => excess > 0,
            };
            let Some((_, Reverse(switch))) = unmoved[usize::from(side)].pop_last() else {
                break;
            };
            self.flip(&mut trial, switch);
            for &(other, _) in &self.graph.neighbours[switch] {
                let set = &mut unmoved[usize::from(trial.sides[other])];
                if set.remove(&(keys[other], Reverse(other))) {
                    keys[other] = trial.gains[other];
                    set.insert((keys[other], Reverse(other)));
                }
            }
            moves.push(switch);
            best = best.min((self.width(&trial), moves.len()));
        }
        moves.truncate(best.1);
        moves.iter().for_each(|&switch| self.flip(split, switch));
        !moves.is_empty()
    }

    fn narrowest_cut(&self, floor: i64) -> i64 {
        let (graph, count) = (&self.graph, self.graph.len());
        let tries = (SEARCH_BUDGET / self.topology.cables.len()).clamp(1, MOST_STARTS);
        // The switches that are nearer to one end of a cable than to the other are a natural half.
        let beside_cables = (0..tries).filter_map(|turn| {
            let near = turn * count / tries;
            let neighbours = &graph.neighbours[near];
            let &(far, _) = neighbours.get(turn % neighbours.len().max(1))?;
            let [near, far] = [near, far].map(|end| graph.search([end]).distances);
            let mut order: Vec<_> = (0..count).collect();
            order.sort_by_key(|&switch| i64::from(near[switch]) - i64::from(far[switch]));
            Some(order)
        });
        let starts = [(0..count).collect(), vec![0], vec![count - 1]];
        let mut best = self.total / 2;
        for order in starts.into_iter().chain(beside_cables) {
            if best == floor {
                break;
            }
            let mut split = self.split(order);
            for _ in 0..MOST_PASSES {
                if !self.improve(&mut split) {
                    break;
                }
            }
            best = best.min(self.width(&split));
        }
        best
    }

    /// The flow along each cable, towards its switch with the higher index, when `source` spreads
    /// one unit evenly over all adapters and over the shortest ways to each.
    fn spread(&self, source: usize) -> Vec<f64> {
        let reach = self.graph.search([source]);
        let nearer = |switch: usize| {
            let (neighbours, distances) = (self.graph.neighbours[switch].iter(), &reach.distances);
            neighbours.filter(move |&&(other, _)| distances[other] < distances[switch])
        };
        let mut ways = vec![1.0; self.graph.len()];
        for &switch in &reach.order[1..] {
            ways[switch] = nearer(switch).map(|&(other, _)| ways[other]).sum();
        }
        let shares = self.weights.iter();
        let mut through: Vec<_> = shares.map(|&w| w as f64 / self.total as f64).collect();
        let mut flows = vec![0.0; self.topology.cables.len()];
        for &switch in reach.order.iter().rev() {
            for &(other, cable) in nearer(switch) {
                let flow = through[switch] * ways[other] / ways[switch];
                through[other] += flow;
                flows[cable] = if switch > other { flow } else { -flow };
            }
        }
        flows
    }

    /// Let each adapter of one half spread a unit, and each of the other half gather one. That takes
    /// half of the total across any bisection. Whatever the halves are, a cable then carries no more
    /// than the sum of how far each adapter's flow on it lies from any one value.
    fn lower_bound(&self) -> i64 {
        let is_source = |&switch: &usize| self.weights[switch] > 0;
        let sources: Vec<_> = (0..self.graph.len()).filter(is_source).collect();
        let cables = self.topology.cables.len();
        if sources.len() * cables > FLOW_BUDGET {
            return 1;
        }
        let opposite = self
            .graph
            .search([sources[0]])
            .order
            .into_iter()
            .rfind(is_source);
        let centres = [
            vec![0.0; cables],
            self.spread(sources[0]),
            self.spread(opposite.unwrap_or(sources[0])),
        ];
        let mut loads = vec![[0.0; 3]; cables];
        for source in sources {
            for (cable, flow) in self.spread(source).into_iter().enumerate() {
                for (load, centre) in loads[cable].iter_mut().zip(&centres) {
                    *load += self.weights[source] as f64 * (flow - centre[cable]).abs();
                }
            }
        }
        // An adapter's own cable carries one unit.
        let least = loads.iter().map(|&[a, b, c]| f64::min(a, b).min(c));
        let congestion = least.fold(1.0, f64::max);
        ((self.total / 2) as f64 / congestion - 1e-6).ceil() as i64
    }
}

impl Topology {
    pub fn bisection(&self) -> Bisection {
        let total = self.adapter_count();
        if self.switch_count < 2 || total < 2 {
            return Bisection {
                width: total / 2,
                at_least: total / 2,
            };
        }
        let mut weights = vec![0; self.switch_count];
        for cable in &self.cables {
            let [a, b] = cable.ends.map(|end| end.device);
            if !self.is_switch(a.max(b)) {
                weights[a.min(b)] += 1;
            }
        }
        let weighted = Weighted {
            topology: self,
            graph: Graph::of_switches(self),
            weights,
            total: total as i64,
        };
        let at_least = weighted.lower_bound();
        Bisection {
            width: weighted.narrowest_cut(at_least) as usize,
            at_least: at_least as usize,
        }
    }
}
