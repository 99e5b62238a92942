// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where each device goes in the drawing.

use std::f64::consts::TAU;

use ib_fabric::topology::{Grid, Topology};

pub type Point = [f64; 2];

pub const SIZE: Point = [1200.0, 800.0];
const MARGIN: f64 = 110.0;
/// From a switch to its adapters.
const STALK: f64 = 36.0;

pub struct Layout {
    pub points: Vec<Point>,
    /// About the distance between neighbouring switches.
    pub spacing: f64,
    /// Whether switches stand in rows, so that a long cable must bend round those between its ends.
    pub has_rows: bool,
}

/// A switch's place, and the direction and the half width of the fan of its adapters.
struct Spot {
    point: Point,
    outwards: Point,
    spread: f64,
}

/// `share` of the way across the drawing, along an axis.
fn across(axis: usize, share: f64) -> f64 {
    MARGIN + share * (SIZE[axis] - 2.0 * MARGIN)
}

/// The leaves in a row at the bottom, and each level above the last.
fn tiers(levels: &[u32]) -> (Vec<Spot>, f64) {
    let top = levels.iter().copied().max().unwrap_or(1);
    let mut counts = vec![0.0; top as usize + 1];
    levels
        .iter()
        .for_each(|&level| counts[level as usize] += 1.0);
    let mut placed = vec![0.0; counts.len()];
    let spots = levels.iter().map(|&level| {
        let (count, place) = (counts[level as usize], &mut placed[level as usize]);
        *place += 1.0;
        let height = if top > 1 {
            f64::from(top - level) / f64::from(top - 1)
        } else {
            0.4
        };
        Spot {
            point: [across(0, (*place - 0.5) / count), across(1, height)],
            outwards: [0.0, 1.0],
            spread: 0.4 * (SIZE[0] - 2.0 * MARGIN) / count,
        }
    });
    let spots = spots.collect();
    (
        spots,
        (SIZE[0] - 2.0 * MARGIN) / counts.into_iter().fold(1.0, f64::max),
    )
}

/// Two dimensions make a block, and each further one repeats the blocks, across and down in turn.
fn blocks(grid: &Grid, count: usize) -> (Vec<Spot>, f64) {
    let (mut extent, mut steps) = ([1.0; 2], Vec::new());
    for (dimension, &size) in grid.sizes().iter().enumerate() {
        let step = extent[dimension % 2] + if dimension < 2 { 0.0 } else { 0.5 };
        extent[dimension % 2] += step * (size - 1) as f64;
        steps.push(step);
    }
    let unit = [0, 1].map(|axis| (SIZE[axis] - 2.0 * MARGIN) / extent[axis]);
    let spacing = unit[0].min(unit[1]);
    let reach = (0.25 * spacing / STALK).min(0.7);
    let spots = (0..count).map(|switch| {
        let mut cell = [0.5; 2];
        for (dimension, place) in grid.coordinates(switch).into_iter().enumerate() {
            cell[dimension % 2] += steps[dimension] * place as f64;
        }
        Spot {
            point: [0, 1].map(|axis| MARGIN + cell[axis] * unit[axis]),
            outwards: [reach, reach],
            spread: 0.6 * reach * STALK,
        }
    });
    (spots.collect(), spacing)
}

fn ring(count: usize) -> (Vec<Spot>, f64) {
    let radius = SIZE[1] / 2.0 - MARGIN;
    let spacing = TAU * radius / count as f64;
    let spots = (0..count).map(|switch| {
        let (sine, cosine) = (TAU * switch as f64 / count as f64).sin_cos();
        Spot {
            point: [
                SIZE[0] / 2.0 - radius * cosine,
                SIZE[1] / 2.0 - radius * sine,
            ],
            outwards: [-cosine, -sine],
            spread: (0.4 * spacing).min(80.0),
        }
    });
    (spots.collect(), spacing)
}

impl Layout {
    pub fn new(topology: &Topology) -> Self {
        let count = topology.switch_count();
        let levels = &topology.levels()[..count];
        let (spots, spacing) = match topology.grid() {
            Some(grid) => blocks(grid, count),
            None if count <= 1 || levels.iter().any(|&level| level > 1) => tiers(levels),
            None => ring(count),
        };
        let mut fans = vec![Vec::new(); count];
        for cable in topology.cables() {
            let [a, b] = cable.ends;
            let (switch, adapter) = (a.min(b), a.max(b).device);
            if topology.is_switch(switch.device) && !topology.is_switch(adapter) {
                fans[switch.device].push((switch.port, adapter));
            }
        }
        let mut points: Vec<_> = spots.iter().map(|spot| spot.point).collect();
        // Only two adapters that are cabled to each other keep these places.
        let loose = (0..topology.adapter_count()).map(|at| [across(0, at as f64), SIZE[1] / 2.0]);
        points.extend(loose);
        for (spot, mut fan) in spots.iter().zip(fans) {
            fan.sort();
            let ([x, y], [dx, dy]) = (spot.point, spot.outwards);
            for (place, &(_, adapter)) in fan.iter().enumerate() {
                let share = (2 * place + 1) as f64 / fan.len() as f64 - 1.0;
                let aside = share * spot.spread / dx.hypot(dy);
                points[adapter] = [x + STALK * dx + aside * dy, y + STALK * dy - aside * dx];
            }
        }
        Self {
            points,
            spacing,
            has_rows: topology.grid().is_some(),
        }
    }
}
