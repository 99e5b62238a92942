// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Transport domains, the TISs that SQs send as, and the TIRs that hash received frames.

use connectx::ifc::{CreateTir, CreateTis, ModifyTir, Opcode, Tirc};
use connectx::Layout;

use super::headers::{Framing, Headers, TCP, UDP};
use crate::card::cmd::{created, done, parse, require, CmdResult, Commands};
use crate::card::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::AllocTransportDomain, |card, _| {
        let limit = card.offered_limit(Caps::LOG_MAX_TRANSPORT_DOMAIN)?;
        created(card.objects.transport_domains.insert(limit, drop)?)
    }),
    (Opcode::DeallocTransportDomain, |card, cmd| {
        card.objects.transport_domains.remove(cmd.number)?;
        done()
    }),
    (Opcode::CreateTis, |card, cmd| card.create_tis(cmd.input)),
    (Opcode::DestroyTis, |card, cmd| card.destroy_tis(cmd.number)),
    (Opcode::CreateTir, |card, cmd| card.create_tir(cmd.input)),
    (Opcode::ModifyTir, |card, cmd| card.modify_tir(cmd.input)),
    (Opcode::DestroyTir, |card, cmd| card.destroy_tir(cmd.number)),
];

#[derive(Clone, Copy)]
pub struct Tis {
    pub domain: u32,
    pub underlay: Option<u32>,
}

pub struct Tir(pub Tirc);

/// What a CQE says of the hash.
#[derive(Clone, Copy, Default)]
pub struct Hash {
    pub result: u32,
    /// 1 for IPv4 and 2 for IPv6.
    pub ip_type: u8,
    /// 1 for TCP and 2 for UDP.
    pub l4_type: u8,
}

fn toeplitz(key: &[u8; 40], input: &[u8]) -> u32 {
    let steps = input.iter().zip(key.windows(5)).map(|(byte, key)| {
        let window = key.iter().fold(0, |bits, &it| bits << 8 | u64::from(it));
        let set = (0..8).filter(|bit| byte & 0x80 >> bit != 0);
        set.fold(0, |hash, bit| hash ^ (window >> (8 - bit)) as u32)
    });
    steps.fold(0, |hash, step| hash ^ step)
}

/// Adds the selected halves of a source and a destination.
fn select(input: &mut Vec<u8>, pair: &[u8], fields: u32, is_symmetric: bool) {
    let (source, destination) = pair.split_at(pair.len() / 2);
    let mut halves = [source, destination];
    if is_symmetric {
        halves.sort_unstable();
    }
    let selected = (0..2).filter(|half| fields >> half & 1 != 0);
    input.extend(selected.flat_map(|half| halves[half]));
}

impl Tir {
    /// A frame that is not of the protocols that the TIR names has no hash.
    pub fn hash(&self, frame: &[u8], framing: Framing) -> Option<Hash> {
        let context = &self.0;
        let headers = Headers::parse(frame, framing)
            .filter(|headers| headers.is_v4 != context.get(Tirc::HASHES_IPV6))?;
        let fields = context.get(Tirc::SELECTED_FIELDS);
        let (is_udp, is_symmetric) = (
            context.get(Tirc::HASHES_UDP),
            context.get(Tirc::RX_HASH_SYMMETRIC),
        );
        let is_named = headers.protocol == Some(if is_udp { UDP } else { TCP });
        let ports = (headers.ports(frame)).filter(|_| is_named && fields & 0b1100 != 0);
        let mut input = Vec::with_capacity(36);
        select(&mut input, &frame[headers.addresses], fields, is_symmetric);
        if let Some(ports) = ports {
            select(&mut input, ports, fields >> 2, is_symmetric);
        }
        let result = match context.get(Tirc::RX_HASH_FN) {
            _ if input.is_empty() => return None,
            Tirc::TOEPLITZ => toeplitz(&context.get(Tirc::RX_HASH_TOEPLITZ_KEY), &input),
            Tirc::INVERTED_XOR8 => input.iter().fold(0xff, |a, b| a ^ b).into(),
            _ => return None,
        };
        Some(Hash {
            result,
            ip_type: if headers.is_v4 { 1 } else { 2 },
            l4_type: ports.map_or(0, |_| 1 + u8::from(is_udp)),
        })
    }
}

impl Card {
    fn create_tis(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<CreateTis>(input)?;
        let limit = self.offered_limit(Caps::LOG_MAX_TIS)?;
        let tis = Tis {
            domain: command.get(CreateTis::TRANSPORT_DOMAIN),
            underlay: Some(command.get(CreateTis::UNDERLAY_QPN)).filter(|&qpn| qpn != 0),
        };
        self.objects.transport_domains.find(tis.domain)?;
        if let Some(qpn) = tis.underlay {
            self.find_underlay(qpn)?;
        }
        let number = self.objects.tiss.insert(limit, |_| tis)?;
        self.objects.transport_domains.hold(tis.domain);
        tis.underlay.inspect(|&qpn| self.objects.qps.hold(qpn));
        created(number)
    }

    fn destroy_tis(&mut self, number: u32) -> CmdResult {
        let tis = self.objects.tiss.remove(number)?;
        self.objects.transport_domains.release(tis.domain);
        tis.underlay.inspect(|&qpn| self.objects.qps.release(qpn));
        done()
    }

    fn create_tir(&mut self, input: &[u8]) -> CmdResult {
        let context = parse::<CreateTir>(input)?.0.get(CreateTir::CONTEXT);
        let limit = self.offered_limit(Caps::LOG_MAX_TIR)?;
        require!(
            context.get(Tirc::DISP_TYPE) == 1 && context.get(Tirc::PACKET_MERGE_MASK) == 0,
            "only a TIR with an RQT and without LRO is offered"
        );
        let [domain, rqt] =
            [Tirc::TRANSPORT_DOMAIN, Tirc::INDIRECT_TABLE].map(|it| context.get(it));
        self.objects.transport_domains.find(domain)?;
        self.objects.rqts.find(rqt)?;
        let number = self.objects.tirs.insert(limit, |_| Tir(context))?;
        self.objects.transport_domains.hold(domain);
        self.objects.rqts.hold(rqt);
        created(number)
    }

    fn modify_tir(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifyTir>(input)?;
        let Tir(context) = self.objects.tirs.find(command.get(ModifyTir::TIRN))?;
        let new = command.get(ModifyTir::CONTEXT);
        if command.get(ModifyTir::SELF_LB_EN) {
            context.set(Tirc::SELF_LB_BLOCK, new.get(Tirc::SELF_LB_BLOCK));
        }
        if command.get(ModifyTir::HASH) {
            for flag in [Tirc::RX_HASH_SYMMETRIC, Tirc::HASHES_IPV6, Tirc::HASHES_UDP] {
                context.set(flag, new.get(flag));
            }
            *context = context
                .with(Tirc::RX_HASH_FN, new.get(Tirc::RX_HASH_FN))
                .with(Tirc::SELECTED_FIELDS, new.get(Tirc::SELECTED_FIELDS))
                .with(
                    Tirc::RX_HASH_TOEPLITZ_KEY,
                    new.get(Tirc::RX_HASH_TOEPLITZ_KEY),
                );
        }
        done()
    }

    fn destroy_tir(&mut self, number: u32) -> CmdResult {
        let Tir(context) = self.objects.tirs.remove(number)?;
        let objects = &mut self.objects;
        (objects.transport_domains).release(context.get(Tirc::TRANSPORT_DOMAIN));
        objects.rqts.release(context.get(Tirc::INDIRECT_TABLE));
        done()
    }
}

#[test]
fn the_hash_is_that_of_the_rss_verification_suite() {
    let key = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
        \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
    let input = [66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6];
    assert_eq!(toeplitz(&key, &input[..8]), 0x323e_8fc2);
    assert_eq!(toeplitz(&key, &input), 0x51cc_c178);
}
