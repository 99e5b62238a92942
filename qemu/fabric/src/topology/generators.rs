// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fat trees and dragonflies.

use super::spec::{product, Spec};
use super::{fail, Error, Topology};

/// Beyond this no directed route gets from one leaf to another.
const MAX_LEVELS: usize = 31;

/// A switch of each level has `down` cables towards the adapters and `up` towards the top. By
/// default both are half of its ports, and a top switch has all of them down.
pub(super) fn fat_tree(spec: &mut Spec<'_>) -> Result<Topology, Error> {
    let [levels, radix] = spec.exactly()?;
    if levels > MAX_LEVELS || radix < 2 {
        fail!("a fat tree has at most {MAX_LEVELS} levels, and a radix of 2 or more");
    }
    let (mut down, mut up) = (spec.list("down")?, spec.list("up")?);
    if down.len() > levels || up.len() >= levels {
        fail!("`down` has a number for each level at most, and `up` for each but the top");
    }
    down.resize(down.len().max(levels - 1), radix / 2);
    down.resize(levels, radix);
    up.resize(levels - 1, radix / 2);
    up.push(0);
    if let Some(level) = (0..levels).find(|&level| down[level] + up[level] > radix) {
        let (down, up, level) = (down[level], up[level], level + 1);
        fail!("level {level} has {down} cables down and {up} up, but the radix is {radix}");
    }

    // The switches of a level that lie above the same adapters are a pod.
    let pods = |level: usize| product(&down[level + 1..]);
    let pod_size = |level: usize| product(&up[..level]);
    let counts = (0..levels).map(|level| pods(level).saturating_mul(pod_size(level)));
    let switches = counts.clone().fold(0, u64::saturating_add);
    let mut tree = Topology::sized(switches, product(&down), radix as u64)?;

    for (level, count) in counts.enumerate() {
        let name = match level {
            0 => "leaf".into(),
            _ if level + 1 == levels => "spine".into(),
            _ => format!("level{}", level + 1),
        };
        let (size, next_level) = (pod_size(level) as usize, tree.switch_count + count as usize);
        for index in 0..count as usize {
            let switch = tree.add_switch(format!("{name}-{}", index + 1), radix);
            let (pod, place) = (index / size, index % size);
            for cable in 0..up[level] {
                let children = down[level + 1];
                let parent = (pod / children * size + place) * up[level] + cable;
                tree.add_cable(
                    (switch, down[level] + 1 + cable),
                    (next_level + parent, 1 + pod % children),
                );
            }
        }
    }
    tree.add_adapters(0..pods(0) as usize, down[0]);
    Ok(tree)
}

/// Groups in which every two switches share a cable, with one cable between every two groups.
/// It is balanced with twice as many switches in a group as adapters, or global cables, on each.
pub(super) fn dragonfly(spec: &mut Spec<'_>) -> Result<Topology, Error> {
    let [adapters] = spec.exactly()?;
    let size = spec.number("group", 2 * adapters)?;
    let global = spec.number("global", adapters)?;
    let groups = size.saturating_mul(global).saturating_add(1);
    let ports = adapters + size - 1 + global;
    let mut fly = Topology::sized(
        product(&[groups, size]),
        product(&[groups, size, adapters]),
        ports as u64,
    )?;

    // A group's global cables lead to the groups that follow it, in order.
    let global_end = |from: usize, to: usize| {
        let cable = (to + groups - from - 1) % groups;
        (
            from * size + cable / global,
            adapters + size + cable % global,
        )
    };
    for group in 0..groups {
        for place in 0..size {
            let switch = fly.add_switch(format!("switch-{}-{}", group + 1, place + 1), ports);
            for other in 0..place {
                fly.add_cable(
                    (group * size + other, adapters + place),
                    (switch, adapters + 1 + other),
                );
            }
        }
        for other in 0..group {
            fly.add_cable(global_end(other, group), global_end(group, other));
        }
    }
    fly.add_adapters(0..groups * size, adapters);
    Ok(fly)
}
