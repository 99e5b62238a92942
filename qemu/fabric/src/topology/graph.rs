// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Distances.

use super::{End, Topology};

pub(super) const UNREACHED: u32 = u32::MAX;

/// Some of a topology's devices, and the cables among them.
pub(super) struct Graph {
    /// For each device, its neighbours with the index of the cable to each.
    pub neighbours: Vec<Vec<(usize, usize)>>,
}

/// The result of a breadth-first search.
pub(super) struct Reach {
    pub distances: Vec<u32>,
    /// The devices, nearest first.
    pub order: Vec<usize>,
}

impl Graph {
    pub fn of_switches(topology: &Topology) -> Self {
        Self::of_first(topology, topology.switch_count)
    }

    pub fn of_all(topology: &Topology) -> Self {
        Self::of_first(topology, topology.devices.len())
    }

    /// Without the cables of routers, so that it falls into the subnets.
    pub fn of_subnets(topology: &Topology) -> Self {
        let mut graph = Self::of_all(topology);
        for (device, neighbours) in graph.neighbours.iter_mut().enumerate() {
            neighbours.retain(|&(far, _)| !topology.is_router(device) && !topology.is_router(far));
        }
        graph
    }

    fn of_first(topology: &Topology, count: usize) -> Self {
        let mut neighbours = vec![Vec::new(); count];
        for (index, cable) in topology.cables.iter().enumerate() {
            let [a, b] = cable.ends.map(|end| end.device);
            if a != b && a.max(b) < count {
                neighbours[a].push((b, index));
                neighbours[b].push((a, index));
            }
        }
        Self { neighbours }
    }

    pub fn len(&self) -> usize {
        self.neighbours.len()
    }

    pub fn search(&self, sources: impl IntoIterator<Item = usize>) -> Reach {
        let (mut distances, mut order) = (vec![UNREACHED; self.len()], Vec::from_iter(sources));
        order.iter().for_each(|&source| distances[source] = 0);
        let mut done = 0;
        while let Some(&near) = order.get(done).filter(|_| order.len() < self.len()) {
            for &(far, _) in &self.neighbours[near] {
                if distances[far] == UNREACHED {
                    distances[far] = distances[near] + 1;
                    order.push(far);
                }
            }
            done += 1;
        }
        Reach { distances, order }
    }
}

impl Reach {
    pub fn farthest(&self) -> u32 {
        self.order.last().map_or(0, |&last| self.distances[last])
    }
}

impl Topology {
    /// The most cables that lie between two switches, on the shortest way.
    pub fn diameter(&self) -> u32 {
        let graph = Graph::of_switches(self);
        let is_end = |&switch: &usize| !self.is_router(switch);
        let farthest = (0..graph.len()).filter(is_end).filter_map(|switch| {
            let reach = graph.search([switch]);
            Some(reach.distances[reach.order.into_iter().rfind(is_end)?])
        });
        farthest.max().unwrap_or(0)
    }

    /// For each device, the cables between it and the nearest adapter.
    pub fn levels(&self) -> Vec<u32> {
        let adapters = self.switch_count..self.devices.len();
        Graph::of_all(self).search(adapters).distances
    }

    /// The ports that one of the shortest ways between two devices leaves by.
    pub fn shortest_route(&self, from: usize, to: usize) -> Vec<End> {
        let graph = Graph::of_all(self);
        let distances = graph.search([to]).distances;
        let (mut exits, mut at) = (Vec::new(), from);
        while let Some(&(next, cable)) =
            (graph.neighbours[at].iter()).find(|&&(next, _)| distances[next] < distances[at])
        {
            exits.extend(self.cables[cable].ends.iter().find(|end| end.device == at));
            at = next;
        }
        exits
    }
}
