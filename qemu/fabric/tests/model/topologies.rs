// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The generators, and the measures of what they make.

use std::collections::HashSet;

use ib_fabric::topology::Topology;
use proptest::prelude::*;

use crate::sm::*;

fn load(spec: &str) -> Topology {
    let topology = Topology::load(spec).unwrap();
    let mut taken = HashSet::new();
    for end in topology.cables().iter().flat_map(|cable| cable.ends) {
        let ports = topology.devices()[end.device].identity.port_count;
        assert!(
            (1..=ports).contains(&end.port) && taken.insert(end),
            "{spec}: {end:?}"
        );
    }
    topology
}

#[test]
fn sizes_are_the_published_ones() {
    // Switches, adapters, cables and diameter.
    for (spec, expected) in [
        ("fat-tree:1x8", (1, 8, 8, 0)),
        ("fat-tree:2x36", (54, 648, 1296, 2)),
        ("fat-tree:3x8", (80, 128, 384, 4)),
        ("fat-tree:2x36,down=24/10,up=12", (22, 240, 360, 2)),
        ("fat-tree:3x8,up=4/2", (72, 128, 320, 4)),
        ("mesh:4x5", (20, 20, 51, 7)),
        ("torus:4x4x4,adapters=2", (64, 128, 320, 6)),
        ("torus:2x3", (6, 6, 15, 2)),
        ("hypercube:6", (64, 64, 256, 6)),
        ("flattened-butterfly:8x8", (64, 512, 960, 2)),
        ("dragonfly:7", (1386, 9702, 9702 + 99 * 91 + 99 * 49, 3)),
        ("slim-fly:5", (50, 200, 375, 2)),
        ("slim-fly:19", (722, 10_830, 10_830 + 361 * 29, 2)),
    ] {
        let it = load(spec);
        let sizes = (
            it.switch_count(),
            it.adapter_count(),
            it.cables().len(),
            it.diameter(),
        );
        assert_eq!(sizes, expected, "{spec}");
    }
}

#[test]
fn slim_fly_has_diameter_2_over_every_field() {
    for q in [3, 4, 5, 7, 8, 9, 11, 13, 16, 17, 23, 25, 27] {
        let fly = load(&format!("slim-fly:{q},adapters=1"));
        let ports = usize::from(fly.devices()[0].identity.port_count);
        assert_eq!(fly.cables().len(), q * q * (ports + 1), "{q}");
        assert_eq!(fly.diameter(), 2, "{q}");
    }
}

#[test]
fn bisections_are_the_known_ones() {
    for (spec, width, is_exact) in [
        ("fat-tree:1x9", 4, true),
        ("fat-tree:2x36", 324, true),
        ("fat-tree:2x36,up=9", 162, true),
        ("fat-tree:3x8", 64, true),
        ("fat-tree:3x8,up=4/1", 16, true),
        ("fat-tree:3x8,up=2/4", 32, true),
        ("hypercube:6,adapters=4", 32, true),
        ("torus:4x8,adapters=4", 8, true),
        ("flattened-butterfly:4x4", 16, true),
        ("mesh:12x6", 6, false),
    ] {
        let bisection = load(spec).bisection();
        assert_eq!(
            (bisection.width, bisection.is_exact()),
            (width, is_exact),
            "{spec}"
        );
    }
    // A quarter of all pairs of 33 groups, or nearly.
    let dragonfly = load("dragonfly:4").bisection();
    assert!(
        (dragonfly.at_least..=16 * 17 + 16).contains(&dragonfly.width),
        "{dragonfly:?}"
    );
}

/// Tries every way to split the switches.
fn true_bisection(topology: &Topology) -> usize {
    let width = |sides: u32| {
        let (mut cut, mut weight) = (0, 0usize);
        for cable in topology.cables() {
            let [a, b] = cable.ends.map(|end| end.device);
            match topology.is_switch(b) {
                true => cut += (sides >> a ^ sides >> b) as usize & 1,
                false => weight += (sides >> a) as usize & 1,
            }
        }
        cut + (2 * weight).abs_diff(topology.adapter_count()) / 2
    };
    (0..1 << topology.switch_count()).map(width).min().unwrap()
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn the_true_bisection_lies_between_the_bounds(kind in 0..5, a in 1..5, b in 1..4, c in 1..5) {
        let topology = load(&match kind {
            0 => format!("mesh:{a}x{b},adapters={c}"),
            1 => format!("torus:{a}x{b},adapters={c}"),
            2 => format!("flattened-butterfly:{a}x{b},adapters={c}"),
            3 => format!("fat-tree:2x12,down={c}/{a},up={b}"),
            _ => format!("dragonfly:{c},group={b},global=1"),
        });
        let bounds = topology.bisection();
        prop_assert!((bounds.at_least..=bounds.width).contains(&true_bisection(&topology)));
    }
}

#[test]
fn cards_sit_far_apart_and_reach_each_other() {
    for spec in [
        "fat-tree:3x4",
        "mesh:3x4",
        "torus:3x4",
        "hypercube:4",
        "flattened-butterfly:3x3",
        "dragonfly:1",
        "slim-fly:3,adapters=1",
    ] {
        let (diameter, mut subnet) = (load(spec).diameter(), Subnet::generated(spec, 2));
        let (route, arrives) = subnet.fabric.route(subnet.adapters[0], subnet.adapters[1]);
        assert_eq!(
            (route.len() as u32, arrives),
            (diameter + 2, true),
            "{spec}"
        );
        assert_eq!(subnet.send(0, subnet.lid(1), 7, b"x"), Delivery::Delivered);
    }
}

#[test]
fn a_bad_generator_names_its_fault() {
    for (spec, reason) in [
        (
            "fat-tree:3x64",
            "49,151 unicast LIDs, and these switches and adapters need 70656",
        ),
        ("fat-tree:30x200", "49,151"),
        ("hypercube:4000000000", "49,151"),
        ("torus:4000000000x4000000000x4000000000", "49,151"),
        ("dragonfly:4000000000", "49,151"),
        ("slim-fly:4000000000", "49,151"),
        ("mesh:24576", "49,151"),
        ("mesh:2,adapters=253", "at most 254 ports"),
        ("fat-tree", "LEVELSxRADIX"),
        ("fat-tree:36", "LEVELSxRADIX"),
        (
            "fat-tree:2x36,up=19",
            "level 1 has 18 cables down and 19 up",
        ),
        ("fat-tree:2x36,up=9/9", "each but the top"),
        ("mesh:0x3", "`0` is not a number"),
        ("mesh:3,adaptors=2", "none of the options adapters, link"),
        ("mesh:3,link=3xEDR", "link: a rate is"),
        ("mesh:3,mtu=1500", "an MTU is"),
        ("slim-fly:6", "power of a prime"),
        ("ring:4", "no such file or generator"),
    ] {
        let error = Topology::load(spec).unwrap_err().to_string();
        assert!(error.starts_with(spec) && error.contains(reason), "{error}");
    }
    assert!(load("mesh:2").seat(3).is_err());
    assert!(load("mesh:62").check_reach(62).is_ok() && load("mesh:63").check_reach(63).is_err());
}
