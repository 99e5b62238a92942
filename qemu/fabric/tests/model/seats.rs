// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which adapters of a real cluster the cards replace.

use ib_fabric::topology::Topology;

use crate::sm::*;

const SHARP: &str = include_str!("../data/sharp.txt");

fn seated(names: &[&str], cards: usize) -> Result<Vec<String>, String> {
    let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
    let arranged = Topology::arrange(SHARP.parse().ok(), cards, 1, &names);
    let mut topology = arranged.map_err(|error| error.to_string())?;
    let seats = topology.seat(cards).map_err(|error| error.to_string())?;
    Ok(seats
        .iter()
        .map(|&at| topology.devices()[at].name.clone())
        .collect())
}

#[test]
fn cards_replace_only_hosts() {
    let mut names = seated(&[], 3).unwrap();
    names.sort();
    assert_eq!(names, ["gpu1 mlx5_0", "gpu1 mlx5_1", "login mlx5_0"]);
    assert!(seated(&[], 4).unwrap_err().ends_with("the topology has 3"));
}

#[test]
fn a_seat_is_chosen_by_description_host_or_guid() {
    let expected = ["login mlx5_0", "gpu1 mlx5_1", "gpu1 mlx5_0"];
    for names in [["login", "gpu1 mlx5_1"], ["0xc01", "H-0000000000000c03"]] {
        assert_eq!(seated(&names, 3).unwrap(), expected);
    }
    for (names, cause) in [
        (&["gpu1"][..], "fits 2 adapters"),
        (&["gpu2"], "no adapter has"),
        (&["0xa08"], "not a host"),
        (&["gateway"], "not a host"),
        (&["login", "0xc01"], "another card too"),
        (
            &["login", "0xc02", "0xc03"],
            "3 seats are chosen for 2 cards",
        ),
    ] {
        let error = seated(names, 2).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_card_takes_the_description_of_its_seat() {
    let topology = Topology::arrange(SHARP.parse().ok(), 1, 1, &["login".into()]);
    let mut subnet = Subnet::swept(topology.unwrap(), 1);
    let description = subnet.directed(&[], GET, 0x10, 0, &[]).unwrap();
    assert!(description.starts_with(b"login mlx5_0\0"));
}
