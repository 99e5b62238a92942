// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that `ibnetdiscover` writes.

use ib_fabric::topology::Topology;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::sm::*;

const RACKS: &str = include_str!("../data/two-racks.txt");

fn racks() -> Topology {
    RACKS.parse().unwrap()
}

#[test]
fn a_file_gives_names_rates_and_mtus() {
    let racks = racks();
    assert_eq!(
        (
            racks.switch_count(),
            racks.adapter_count(),
            racks.diameter()
        ),
        (3, 4, 2)
    );
    let cable = |name, port| {
        let device = racks.find(name).unwrap();
        let mut cables = racks.cables().iter();
        let cable = cables.find(|cable| {
            cable
                .ends
                .iter()
                .any(|end| (end.device, end.port) == (device, port))
        });
        cable.map(|cable| (cable.rate.unwrap().to_string(), cable.mtu))
    };
    assert_eq!(cable("MF0;rack2:MSB7700/U1", 35), Some(("1xDDR".into(), 3)));
    assert_eq!(cable("S-7cfe900300a1b200", 2), Some(("4xFDR".into(), 5)));
    assert_eq!(cable("0x2c903000b0032", 2), Some(("4xQDR".into(), 5)));
}

#[test]
fn each_port_of_an_adapter_answers_for_itself() {
    let mut subnet = Subnet::swept(racks(), 2);
    let guids = subnet
        .adapters
        .iter()
        .map(|&at| subnet.fabric.port(at).guids[0]);
    assert_eq!(
        guids.collect::<Vec<_>>(),
        [0x2c903000b0031, 0x248a070300aa0020]
    );
    assert_eq!(subnet.send(0, subnet.lid(1), 7, b"x"), Delivery::Delivered);
}

#[test]
fn layout_changes_nothing() {
    let each_line = |change: fn(&str) -> String| RACKS.lines().map(change).collect::<String>();
    let mut records: Vec<_> = RACKS.trim_end().split("\n\n").collect();
    records.reverse();
    for text in [
        RACKS.replace('\n', "\r\n"),
        RACKS.replace('\n', "\r"),
        format!("\u{feff}{}", RACKS.trim_end()),
        RACKS.replace("\n\n", "\n"),
        RACKS.replace('\t', "   "),
        RACKS
            .replace("\t\"", "\"")
            .replace("\t\t", "")
            .replace(") ", ")"),
        RACKS
            .replace('[', " [ ")
            .replace(']', " ] ")
            .replace("d=", "d = "),
        RACKS.replace("[35]", "[35][ext 4]"),
        format!("Chassis 1 (guid 0x1)\nNon-Chassis Nodes\n{RACKS}"),
        each_line(|line| format!("  {line}  \n\n # Switch 3 \"x\"\n")),
        each_line(|line| format!("{line} # was \"1xSDR\" or 1xSDR\n")),
        records.join("\n\n"),
        RACKS.replace('\t', ""),
        format!("[root@login ~]# ibnetdiscover\n[sudo] password for me:\n{RACKS}me@login:~$ "),
        format!("Switch 2 is slow, see \"below\".\n```\n{RACKS}```\nThanks,\nCa\n"),
        RACKS.replace("\n[7]", "\nibwarn: [42] mad_rpc: _do_madrpc failed\n[7]"),
        format!(
            "src/query_smp.c:200; umad (DR path slid 0; 0,1,7 Attr 0x11:0) bad status 110\n{RACKS}"
        ),
    ] {
        assert_eq!(text.parse(), Ok(racks()), "{text}");
    }
}

#[test]
fn a_broken_file_names_the_line() {
    for (old, new, expected) in [
        ("Switch\t8", "Swatch\t8", "line 19: `Swatch"),
        (
            "Switch\t8",
            "Switch\t255",
            "line 19: ports count from 1 to 254",
        ),
        ("Switch\t8", "Switch\t2", "line 22: there is no port 3"),
        ("Switch\t8", "#", "line 20: a port comes before"),
        ("[3]\t", "[2]\t", "line 22: port 2 is already on line 21"),
        (
            "[7]\t\"H-248a070300aa0020\"",
            "[7]\t\"H-1\"",
            "line 29: the file has no node \"H-1\"",
        ),
        (
            "[3]\t\"H",
            "#",
            "line 45: \"S-0002c90200412000\" lists no cable on its port 3",
        ),
        (
            "b0030\"[2]",
            "b0030\"[1]",
            "line 22: on line 44, the other end",
        ),
        ("1xDDR mtu", "1xZDR mtu", "line 21: `1xZDR`: a rate is"),
        ("1xDDR mtu", "3xDDR mtu", "line 21: `3xDDR`: a rate is"),
        ("Switch\t36", "Swatch\t36", "line 10: `Swatch"),
        ("vendid=", "vendd=", "line 6: `vendd"),
        ("[7]\t", "--More--\n[7]\t", "line 29: `--More--` is nothing"),
        ("mtu=1024", "mtu=1000", "line 21: an MTU is"),
        ("devid=0xbd36", "devid=0xbd360", "line 16: `0xbd360` is not"),
        (
            "\n[2](2c903000b0032)",
            "\n[2](2c903000b0031)",
            "line 45: line 44 has the same port GUID",
        ),
        ("[7]\t\"H-248a070300aa0020\"", "[7]\t\"H-248a", "line 29: "),
    ] {
        let error = RACKS.replacen(old, new, 1).parse::<Topology>().unwrap_err();
        assert!(
            error.to_string().starts_with(expected),
            "{expected}: {error}"
        );
    }
    let island = "Switch 1 \"a\"\n[1] \"b\"[1]\nCa 1 \"b\"\n[1] \"a\"[1]\n";
    assert!(island.parse::<Topology>().is_ok());
    let error = format!("{RACKS}{island}").parse::<Topology>().unwrap_err();
    assert!(
        error.to_string().contains("no cables lead from this node"),
        "{error}"
    );
}

/// A switch with these words on the cable of its only adapter.
fn one_cable(before: &str, words: &str) -> Topology {
    let text = format!("{before}\nSwitch 1 \"s\"\n[1] \"h\"{words}\nHca 1 \"h\"\n[1] \"s\"[1]");
    text.parse().unwrap()
}

#[test]
fn every_rate_of_ibnetdiscover_and_ibsim_is_read() {
    for (before, words, rate, note) in [
        ("", "[1] 4xDDR", "4xDDR", ""),
        ("", " 12xFDR10", "12xFDR10", ""),
        ("", "[1] w=1", "1xSDR", ""),
        ("", "[1] w=3 s=7", "4xQDR", ""),
        ("", "[1] s=7 e=3 w=0x10", "2xEDR", ""),
        ("width=8\nspeed=2", "[1] w=1", "1xDDR", ""),
        ("", "[1] # \"h\" lid 2 4xHDR s=1 w=2 v=4", "4xHDR", ""),
        ("", "[1] # \"h\" lid 2 2xXDR", "2xNDR", "line 3: XDR"),
        (
            "",
            "[1] # \"h\" lid 2 1x??? s=0 w=1",
            "1xEDR",
            "line 3: a width",
        ),
        ("", "[1] # \"h\" lid 2 ??QDR", "4xQDR", "line 3: a width"),
        ("", "[1] # \"h\" lid 2 ?????", "4xEDR", "line 3: a width"),
    ] {
        let topology = one_cable(before, words);
        assert_eq!(topology.cables()[0].rate.unwrap().to_string(), rate);
        let notes = topology.notes().concat();
        assert!(
            notes.starts_with(note) && notes.is_empty() == note.is_empty(),
            "{notes}"
        );
    }
}

#[test]
fn the_output_of_another_command_is_named() {
    for (text, cause) in [
        (
            "CA 4 1 0x0002c903000b0031 4x EDR - SW 2 1 0x7cfe900300a1b200 ( 'a' - 'b' )",
            "-p",
        ),
        (
            "Ca\t : 0x0002c903000b0030 ports 2 devid 0x1003 vendid 0x2c9 \"a\"",
            "a list",
        ),
        ("Switch: 0x7cfe900300a1b200 rack1:", "iblinkinfo"),
        ("include \"other.net\"", "ibsim"),
        ("S\0w\0", "not text"),
    ] {
        let error = format!("$ command\n{text}")
            .parse::<Topology>()
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("line 2: ") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_file_may_use_every_unicast_lid_and_no_more() {
    let chain = |count: usize| -> String {
        let switch = |at: usize| {
            let back = (at > 0).then(|| format!("[1] \"{}\"[2]\n", at - 1));
            let on = (at + 1 < count).then(|| format!("[2] \"{}\"[1]\n", at + 1));
            format!(
                "Switch 2 \"{at}\"\n{}{}",
                back.unwrap_or_default(),
                on.unwrap_or_default()
            )
        };
        (0..count).map(switch).collect()
    };
    assert!(chain(49_151).parse::<Topology>().is_ok());
    let error = chain(49_152).parse::<Topology>().unwrap_err().to_string();
    assert!(
        error.starts_with("line 147453: ") && error.contains("49,151"),
        "{error}"
    );
}

#[test]
fn a_file_that_lacks_its_last_lines_is_refused() {
    let lines: Vec<_> = RACKS.lines().collect();
    for kept in 0..lines.len() {
        let error = lines[..kept].join("\n").parse::<Topology>().unwrap_err();
        assert!(error.to_string().starts_with("line "), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn damage_gives_a_fabric_or_a_line(at: Index, lost in 0..12usize, added in "[\\[\\]()\"#=0-3xé \n]{0,3}") {
        let mut text = RACKS.to_string();
        let at = at.index(text.len() - lost);
        text.replace_range(at..at + lost, &added);
        match text.parse::<Topology>() {
            Ok(topology) => {
                prop_assert!(topology.bisection().width <= 2);
                Subnet::swept(topology, 3);
            }
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{}", error),
        }
    }
}
