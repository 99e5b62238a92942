// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which profiles differ, and the trace.

use std::io::{Read, Seek};

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;
use serde_json::{json, Value};

use crate::rig::{powered, running, Host, PAGE, SECOND};
use crate::verbs::*;

fn named(name: &str) -> Profile {
    name.parse().unwrap()
}

fn config(host: &Host, offset: usize) -> [u8; 4] {
    let mut word = [0; 4];
    host.card().read_config(offset, &mut word);
    word
}

#[test]
fn each_generation_has_its_id_and_speed() {
    for (name, id, speed) in [
        ("cx4", 0x13, 0x20),
        ("cx5", 0x17, 0x20),
        ("cx6", 0x1b, 0x40),
        ("cx7", 0x21, 0x80),
        ("cx8", 0x23, 0x100),
    ] {
        let [host, _] = running(named(name));
        assert_eq!(config(&host, 0), [0xb3, 0x15, id, 0x10]);
        let read = AccessReg::default()
            .with(AccessReg::OP_MOD, 1)
            .with(AccessReg::REGISTER_ID, Ptys::ID);
        let asked = Ptys::ZERO
            .with(Ptys::LOCAL_PORT, 1)
            .with(Ptys::PROTO_MASK, 1);
        let output = host.attempt(read, asked.as_bytes(), 80).unwrap();
        assert_eq!(
            Ptys::from_prefix(&output[16..])
                .unwrap()
                .get(Ptys::IB_PROTO_OPER),
            speed
        );
    }
}

#[test]
fn slow_firmware_must_be_waited_for_twice() {
    let [host, other] = powered(named("slow"));
    other.expect_violation("queue is given while the firmware initialises");
    host.expect_violation("queue is given while the firmware initialises");
    let is_initialising = || host.read_bar(0x1fc) >> 31 == 1;
    assert!(is_initialising());
    host.wait(5 * SECOND);
    assert!(!is_initialising());
    host.attach();
    let enable = host.prepare(EnableHca::default().as_bytes(), 16);
    host.submit(0, &enable);
    host.expect_violation("a command while the firmware initialises");
    host.wait(SECOND);
    host.submit(0, &enable);
    host.wait(SECOND);
    assert_eq!(host.delivery(0), Some(0));
}

#[test]
fn a_card_with_one_vector_has_no_second() {
    let [mut host, _] = powered(named("one-vector"));
    assert_eq!(config(&host, 0x9c)[2], 0);
    host.start();
    let command = CreateEq::default().with(CreateEq::CONTEXT, Eqc::ZERO.with(Eqc::INTR, 1));
    host.refused(command, &PAGE.to_be_bytes(), 3, "no vector 1");
}

#[test]
fn product_data_has_a_valid_checksum() {
    let [host, _] = powered(named("everything"));
    let mut data = Vec::new();
    for address in (0..28).step_by(4) {
        host.with_fabric(|card, fabric| card.write_config(fabric, 0x4a, &[address, 0]));
        assert_eq!(config(&host, 0x48)[3], 0x80);
        data.extend(config(&host, 0x4c));
    }
    assert_eq!((data[0], data[26]), (0x82, 0x78));
    assert_eq!(
        data[..26]
            .iter()
            .fold(0u8, |sum, byte| sum.wrapping_add(*byte)),
        0
    );
}

#[test]
fn the_trace_shows_known_fields_and_unknown_bits() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("trace.jsonl");
    let mut file = std::fs::File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(path)
        .unwrap();
    a.card().start_trace(Box::new(file.try_clone().unwrap()));
    let mut command = QueryQp::default().with(QueryQp::QPN, qa.number);
    command.0[13] = 4;
    a.run(command, &[]);
    qa.post(a, RDMA_WRITE, &[raddr_seg(7, 9)]);
    a.wait(0);

    let mut text = String::new();
    file.rewind()
        .and_then(|()| file.read_to_string(&mut text))
        .unwrap();
    let lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        lines[0]["input"],
        json!({"qpn": qa.number, "unknown_0xd": 4})
    );
    assert_eq!(
        lines[1]["segments"][1],
        json!({"RemoteSegment": {"key": 7, "address": 9}})
    );
}

#[test]
fn a_slow_link_is_down_for_seconds_after_the_card_has_started() {
    const DOWN: u8 = 1;
    const INIT: u8 = 2;
    let mut hosts = powered(named("slow"));
    for host in &mut hosts {
        host.expect_violation("initialises");
        host.read_bar(0x1fc);
        host.wait(5 * SECOND);
        host.attach();
        host.wait(SECOND);
    }
    for host in &mut hosts {
        host.start();
    }
    for state in [DOWN, INIT] {
        let port = hosts[0].run(QueryHcaVportContext::default(), &[]);
        let context = port.get(QueryHcaVportContextOut::CONTEXT);
        assert_eq!(context.get(HcaVportContext::PORT_STATE), state);
        hosts[0].wait(3 * SECOND);
    }
}
