// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The UMR QP, used as a driver uses it to register the memory of processes.

use connectx::ifc::*;
use connectx::layout::Field;
use connectx::Layout;
use connectx_model::control::Fault;
use connectx_model::Profile;

use crate::rig::{pas, Host, PAGE, SECOND};
use crate::verbs::*;

const REG_UMR: u8 = 0xc;
const MTT: u8 = 1;
const KLM: u8 = 2;
const LOCAL_QP_OP_ERR: u8 = 0x02;
const MW_BIND_ERR: u8 = 0x06;
const COMP_EVENT: u8 = 0x00;

// The flags of the UMR control segment.
const OFFSET_EN: u8 = 0x10;
const CHECK_NOT_FREE: u8 = 0x20;
const CHECK_FREE: u8 = 0x40;

// The bits of `mkey_mask`.
const LEN: u64 = 1 << 0;
const PAGE_SIZE: u64 = 1 << 1;
const RW: u64 = 1 << 20;
const ATOMIC: u64 = 1 << 21;
const RELAXED_ORDERING_WRITE: u64 = 1 << 25;
const FREE: u64 = 1 << 29;
const RELAXED_ORDERING_READ: u64 = 1 << 47;
const ENABLE: u64 = LEN | PAGE_SIZE | RW | FREE;

/// The MTT entries in the least that a UMR can load, which is 64 bytes.
const CHUNK: u64 = 8;

#[derive(Clone, Copy, Default)]
struct Umr {
    flags: u8,
    mask: u64,
    len: u64,
    /// In octwords.
    offset: u64,
    /// The address of a chunk of entries.
    xlt: Option<u64>,
}

/// A connection, and a UMR QP on its responder's card.
struct Rig {
    pair: Pair,
    qp: Qp,
}

impl Rig {
    fn new(profile: Profile) -> Self {
        let mut pair = Pair::new(profile, RC, |qpc| qpc);
        let mut qp = Qp::new(&mut pair.b, REG_UMR, |qpc| qpc);
        qp.connect(&pair.b, 0);
        Self { pair, qp }
    }

    fn host(&mut self) -> &mut Host {
        &mut self.pair.b
    }

    fn free_mkey(&mut self, access_mode: u8, octwords: u32) -> u32 {
        let mkc = Mkc::ZERO
            .with(Mkc::FREE, true)
            .with(Mkc::UMR_EN, true)
            .with(Mkc::ACCESS_MODE_1_0, access_mode)
            .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, octwords);
        self.host().create_mkey(mkc, &[])
    }

    /// New pages, and a UMR that loads them from MTT entry `first` on, into a free MKey.
    fn chunk(&mut self, first: u64) -> (u64, Umr) {
        let (pages, xlt) = (self.host().alloc(CHUNK * PAGE), self.host().alloc(PAGE));
        self.host().write(xlt, &pas(pages, CHUNK * PAGE));
        let umr = Umr {
            flags: CHECK_NOT_FREE | OFFSET_EN,
            offset: first / 2,
            xlt: Some(xlt),
            ..Umr::default()
        };
        (pages, umr)
    }

    fn post(&mut self, mkey: u32, umr: Umr) {
        let mut ctrl = vec![0; 48];
        ctrl[0] = umr.flags;
        ctrl[5] = umr.xlt.map_or(0, |_| CHUNK as u8 / 2);
        ctrl[6..8].copy_from_slice(&(umr.offset as u16).to_be_bytes());
        ctrl[8..16].copy_from_slice(&umr.mask.to_be_bytes());
        ctrl[16..20].copy_from_slice(&((umr.offset >> 16) as u32).to_be_bytes());
        let mkc = Mkc::ZERO
            .with(Mkc::RW, true)
            .with(Mkc::LOG_PAGE_SIZE, 12)
            .with(Mkc::LEN, umr.len);
        let host = &self.pair.b;
        let data = umr
            .xlt
            .map(|xlt| data_seg(8 * CHUNK as usize, host.lkey, xlt));
        let body = [ctrl, mkc.0.to_vec(), data.unwrap_or_default()];
        self.qp.post_with(host, UMR, CQ_UPDATE, mkey, &body);
    }

    fn outcomes(&mut self) -> Vec<u8> {
        self.qp.cq.outcomes(&self.pair.b)
    }

    fn run(&mut self, mkey: u32, umr: Umr) -> Vec<u8> {
        self.post(mkey, umr);
        self.outcomes()
    }

    #[track_caller]
    fn refuses(&mut self, mkey: u32, umr: Umr, text: &str) {
        assert_eq!(self.run(mkey, umr), [LOCAL_QP_OP_ERR]);
        self.host().expect_violation(text);
    }
}

fn cx4_with(cap: Field<GeneralCaps, bool>, value: bool) -> Profile {
    let mut profile = Profile::cx4();
    profile.caps.set(cap, value);
    profile
}

#[test]
fn an_mtt_loads_in_chunks_and_the_last_enables_the_mkey() {
    let rig = &mut Rig::new(Profile::cx4());
    // The offsets pass 16 bits, and then reach the end of the largest MTT that there can be.
    let (octwords, firsts) = (
        u32::MAX - 3,
        [0, CHUNK, 1 << 17, 1 << 21, (1 << 33) - 2 * CHUNK],
    );
    let mkey = rig.free_mkey(MTT, octwords);
    let chunks = firsts.map(|first| rig.chunk(first));
    let ((_, last), earlier) = chunks.split_last().unwrap();
    for &(_, umr) in earlier {
        assert_eq!(rig.run(mkey, umr), [OK]);
    }
    let (mask, len) = (ENABLE, 2 * u64::from(octwords) * PAGE);
    assert_eq!(rig.run(mkey, Umr { mask, len, ..*last }), [OK]);

    for (first, (pages, _)) in firsts.into_iter().zip(chunks) {
        assert_eq!(rig.pair.write(mkey, (first + 7) * PAGE + 5, b"x"), [OK]);
        assert_eq!(rig.host().read(pages + 7 * PAGE + 5, 1), b"x");
    }
    assert_eq!(
        rig.pair.write(mkey, 2 * CHUNK * PAGE, b"x"),
        [REMOTE_ACCESS]
    );
    rig.host().expect_violation("MTT entry 16 ");
}

#[test]
fn an_mkey_that_is_being_loaded_grants_nothing() {
    let rig = &mut Rig::new(Profile::cx4());
    let (mkey, (pages, umr)) = (rig.free_mkey(MTT, 8), rig.chunk(0));
    let (mask, len) = (ENABLE & !FREE, PAGE);
    assert_eq!(rig.run(mkey, Umr { mask, len, ..umr }), [OK]);
    assert_eq!(rig.pair.write(mkey, 0, b"x"), [REMOTE_ACCESS]);
    assert_eq!(rig.host().read(pages, 1), [0]);
}

#[test]
fn a_range_of_an_enabled_mkey_can_be_replaced() {
    let rig = &mut Rig::new(Profile::cx4());
    let mkey = rig.free_mkey(MTT, 8);
    let [(kept, first), (_, last), (new, update)] = [0, CHUNK, CHUNK].map(|at| rig.chunk(at));
    let (mask, len, flags) = (ENABLE, 2 * CHUNK * PAGE, CHECK_FREE | OFFSET_EN);
    for umr in [first, Umr { mask, len, ..last }, Umr { flags, ..update }] {
        assert_eq!(rig.run(mkey, umr), [OK]);
    }
    assert_eq!(rig.pair.write(mkey, CHUNK * PAGE - 1, b"ab"), [OK]);
    assert_eq!(rig.host().read(kept + CHUNK * PAGE - 1, 1), b"a");
    assert_eq!(rig.host().read(new, 1), b"b");
}

#[test]
fn the_cq_of_the_umr_qp_raises_one_event_for_each_arming() {
    let rig = &mut Rig::new(Profile::cx4());
    let (mkey, (_, umr)) = (rig.free_mkey(MTT, 4), rig.chunk(0));
    for sequence in 0..3 {
        assert_eq!(rig.run(mkey, umr), [OK]);
        rig.qp.cq.arm(&rig.pair.b, sequence, false);
        assert_eq!(rig.host().events(), NONE);
        rig.host().card().take_interrupts();
        (0..2).for_each(|_| rig.post(mkey, umr));
        assert_eq!(rig.outcomes(), [OK; 2]);
        assert_eq!(rig.host().card().take_interrupts(), 1 << 3);
        assert_eq!(rig.host().events(), [COMP_EVENT]);
    }
}

#[test]
fn a_failed_umr_flushes_those_behind_it_and_raises_an_event() {
    let rig = &mut Rig::new(Profile::cx4());
    let (mkey, (_, umr)) = (rig.free_mkey(MTT, 4), rig.chunk(0));
    rig.qp.cq.arm(&rig.pair.b, 0, false);
    let flags = CHECK_FREE;
    rig.post(mkey, Umr { flags, ..umr });
    assert_eq!(rig.run(mkey, umr), [MW_BIND_ERR, FLUSHED]);
    assert_eq!(rig.host().events(), [COMP_EVENT]);
    assert_eq!(rig.run(mkey, umr), [FLUSHED]);
}

#[test]
fn each_optional_bit_of_the_mask_follows_its_capability() {
    for (mask, cap, allows) in [
        (
            PAGE_SIZE,
            GeneralCaps::UMR_MODIFY_ENTITY_SIZE_DISABLED,
            false,
        ),
        (ATOMIC, GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED, false),
        (
            RELAXED_ORDERING_WRITE,
            GeneralCaps::RELAXED_ORDERING_WRITE_UMR,
            true,
        ),
        (
            RELAXED_ORDERING_READ,
            GeneralCaps::RELAXED_ORDERING_READ_UMR,
            true,
        ),
    ] {
        let umr = Umr {
            mask,
            ..Umr::default()
        };
        let [mut able, mut unable] = [allows, !allows].map(|value| Rig::new(cx4_with(cap, value)));
        let mkeys = [able.free_mkey(MTT, 4), unable.free_mkey(MTT, 4)];
        assert_eq!(able.run(mkeys[0], umr), [OK]);
        unable.refuses(mkeys[1], umr, "cannot change");
    }
}

#[test]
fn an_offset_past_16_bits_needs_its_capability() {
    let rig = &mut Rig::new(cx4_with(
        GeneralCaps::UMR_EXTENDED_TRANSLATION_OFFSET,
        false,
    ));
    let mkey = rig.free_mkey(MTT, 1 << 20);
    let [(_, within), (_, beyond)] = [(1 << 17) - CHUNK, 1 << 17].map(|first| rig.chunk(first));
    assert_eq!(rig.run(mkey, within), [OK]);
    rig.refuses(mkey, beyond, "umr_extended_translation_offset");
}

#[test]
fn a_chunk_is_aligned_within_its_mkey_and_announces_its_offset() {
    type Damage = fn(&mut Umr);
    let cases: [(Damage, &str); 4] = [
        (|umr| umr.flags &= !OFFSET_EN, "translation_offset_en"),
        (|umr| umr.offset -= 1, "whole blocks"),
        (|umr| umr.offset += 4, "no room"),
        (|umr| umr.xlt = umr.xlt.map(|xlt| xlt + 1024), "2 KiB"),
    ];
    for (damage, text) in cases {
        let rig = &mut Rig::new(Profile::cx4());
        let (mkey, (_, mut umr)) = (rig.free_mkey(MTT, 8), rig.chunk(CHUNK));
        damage(&mut umr);
        rig.refuses(mkey, umr, text);
    }
}

#[test]
fn a_card_can_forbid_loading_klms() {
    let rig = &mut Rig::new(cx4_with(GeneralCaps::UMR_INDIRECT_MKEY_DISABLED, true));
    let (mtt, klm, (_, umr)) = (rig.free_mkey(MTT, 4), rig.free_mkey(KLM, 4), rig.chunk(0));
    assert_eq!(rig.run(mtt, umr), [OK]);
    rig.refuses(klm, umr, "umr_indirect_mkey_disabled");
}

#[test]
fn a_umr_changes_relaxed_ordering_from_connectx_7_on() {
    for mask in [RELAXED_ORDERING_WRITE, RELAXED_ORDERING_READ] {
        for name in ["cx4", "cx5", "cx6", "cx7"] {
            let rig = &mut Rig::new(name.parse().unwrap());
            let (mkey, umr) = (
                rig.free_mkey(MTT, 4),
                Umr {
                    mask,
                    ..Umr::default()
                },
            );
            match name {
                "cx7" => assert_eq!(rig.run(mkey, umr), [OK]),
                _ => rig.refuses(mkey, umr, "cannot change"),
            }
        }
    }
}

#[test]
fn each_umr_takes_its_delay() {
    let rig = &mut Rig::new(Profile::cx4());
    rig.host().fault(Fault::UmrDelay(2_000_000));
    for _ in 0..2 {
        let (mkey, (_, umr)) = (rig.free_mkey(MTT, CHUNK as u32 / 2), rig.chunk(0));
        assert!(rig.run(mkey, umr).is_empty());
        rig.host().wait(SECOND);
        assert!(rig.outcomes().is_empty());
        rig.host().wait(2 * SECOND);
        assert_eq!(rig.outcomes(), [OK]);
    }
}
