// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Switches in rows: meshes, tori, hypercubes and flattened butterflies.

use std::fmt::Write;

use super::spec::{product, Spec};
use super::{Error, Topology};

/// How the switches of one row are cabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GridKind {
    /// Each to the next.
    Mesh,
    /// And the last to the first.
    Torus,
    /// Each to every other.
    Complete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    kind: GridKind,
    sizes: Vec<usize>,
    /// The step in a switch's index for a step in each dimension.
    strides: Vec<usize>,
    adapters: usize,
}

impl Grid {
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    pub fn coordinates(&self, switch: usize) -> Vec<usize> {
        let dimensions = self.strides.iter().zip(&self.sizes);
        dimensions
            .map(|(stride, size)| switch / stride % size)
            .collect()
    }

    /// A ring of two would have two cables between the same switches.
    fn wraps(&self, dimension: usize) -> bool {
        self.kind == GridKind::Torus && self.sizes[dimension] > 2
    }
}

pub(super) fn hypercube(spec: &mut Spec<'_>) -> Result<Topology, Error> {
    let [dimensions] = spec.exactly()?;
    spec.sizes = vec![2; dimensions.min(u64::BITS as usize)];
    make(spec, GridKind::Mesh)
}

pub(super) fn make(spec: &mut Spec<'_>, kind: GridKind) -> Result<Topology, Error> {
    let sizes = spec.sizes.clone();
    let adapters = spec.number(
        "adapters",
        if kind == GridKind::Complete {
            sizes[0]
        } else {
            1
        },
    )?;
    let row_ports = |size: usize| {
        if kind == GridKind::Complete {
            size - 1
        } else {
            2
        }
    };
    let ports = adapters + sizes.iter().map(|&size| row_ports(size)).sum::<usize>();
    let count = product(&sizes);
    let mut topology = Topology::sized(count, count.saturating_mul(adapters as u64), ports as u64)?;

    // The longest dimension changes slowest, so that the first half of the switches is a good half.
    let mut order: Vec<_> = (0..sizes.len()).collect();
    order.sort_by_key(|&dimension| sizes[dimension]);
    let (mut strides, mut stride) = (vec![0; sizes.len()], 1);
    for dimension in order {
        strides[dimension] = stride;
        stride *= sizes[dimension];
    }
    let grid = Grid {
        kind,
        sizes,
        strides,
        adapters,
    };

    for switch in 0..count as usize {
        let coordinates = grid.coordinates(switch);
        let numbers: Vec<_> = coordinates.iter().map(usize::to_string).collect();
        topology.add_switch(format!("switch-{}", numbers.join("-")), ports);
        let mut first = adapters + 1;
        for (dimension, &own) in coordinates.iter().enumerate() {
            let (size, stride) = (grid.sizes[dimension], grid.strides[dimension]);
            let at = |place: usize| switch - own * stride + place * stride;
            if kind == GridKind::Complete {
                for other in own + 1..size {
                    topology.add_cable((switch, first + other - 1), (at(other), first + own));
                }
            } else if own + 1 < size || grid.wraps(dimension) {
                topology.add_cable((switch, first), (at((own + 1) % size), first + 1));
            }
            first += row_ports(size);
        }
    }
    topology.add_adapters(0..count as usize, adapters);
    topology.grid = Some(grid);
    Ok(topology)
}

impl Topology {
    /// What OpenSM's torus-2QoS must be told of a mesh or torus of up to three dimensions.
    pub fn torus_configuration(&self) -> Option<String> {
        let grid = self.grid.as_ref()?;
        if grid.kind == GridKind::Complete || grid.sizes.len() > 3 {
            return None;
        }
        let guid = |switch: usize| self.devices[switch].identity.guid;
        let (mut text, mut seeds) = ("torus".to_string(), String::new());
        for (dimension, axis) in ['x', 'y', 'z'].into_iter().enumerate() {
            let size = grid.sizes.get(dimension).copied().unwrap_or(1);
            if size == 1 {
                text.push_str(" 1");
                continue;
            }
            let wraps = grid.wraps(dimension);
            write!(text, " {size}{}", if wraps { 't' } else { 'm' }).ok()?;
            let steps = [('p', 1), ('m', size - 1)];
            for (sign, place) in &steps[..1 + usize::from(wraps)] {
                let (origin, next) = (guid(0), guid(place * grid.strides[dimension]));
                writeln!(seeds, "{axis}{sign}_link {origin:#x} {next:#x}").ok()?;
            }
        }
        // The switch's own port counts among those of its adapters.
        let group = 16.max(grid.adapters + 1);
        Some(format!("{text}\n{seeds}portgroup_max_ports {group}\n"))
    }
}
