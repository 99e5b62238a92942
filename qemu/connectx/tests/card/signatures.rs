// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MKeys with T10-DIF. The MTU is 256 bytes, so that packets end within blocks and fields.

use connectx::ifc::*;
use connectx::signature::*;
use connectx::wqe::{mkey_mask, UmrCtrlSeg};
use connectx::Layout;

use crate::rig::{word, Host};
use crate::verbs::*;

const SET_PSV: u8 = 0x20;
const BLOCK: usize = 512;
/// So many that a packet ends within each place of a field.
const BLOCKS: usize = 40;
const FIRST_REF_TAG: u32 = u32::MAX - 2;
const APP_TAG: u16 = 0xabcd;

fn guard(block: &[u8]) -> u16 {
    let step = |crc: u16, _| (crc << 1) ^ ((crc >> 15) * 0x8bb7);
    (block.iter()).fold(0, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte) << 8, step)
    })
}

fn field(block: &[u8], index: usize) -> Vec<u8> {
    let ref_tag = FIRST_REF_TAG.wrapping_add(index as u32);
    [
        &guard(block).to_be_bytes()[..],
        &APP_TAG.to_be_bytes(),
        &ref_tag.to_be_bytes(),
    ]
    .concat()
}

/// The data, its fields, and the two interleaved.
fn blocks() -> [Vec<u8>; 3] {
    let data = pattern(BLOCK * BLOCKS);
    let fields: Vec<_> = data
        .chunks(BLOCK)
        .enumerate()
        .map(|(index, block)| field(block, index))
        .collect();
    let both = data
        .chunks(BLOCK)
        .zip(&fields)
        .flat_map(|(block, field)| [block, field].concat())
        .collect();
    [data, fields.concat(), both]
}

/// An MKey of B, whose data and fields lie apart in its memory.
struct Signed {
    pair: Pair,
    key: u32,
    psv: u32,
    data: u64,
    fields: u64,
}

impl Signed {
    fn new() -> Self {
        let mut pair = Pair::new(cx6(), RC, |qpc| qpc);
        let mkc = Mkc::ZERO
            .with(Mkc::FREE, true)
            .with(Mkc::UMR_EN, true)
            .with(Mkc::ACCESS_MODE_1_0, 2)
            .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, 4)
            .with(Mkc::BSF_EN, true)
            .with(Mkc::BSF_OCTWORD_SIZE, 4);
        let psv = CreatePsv::default()
            .with(CreatePsv::NUM_PSV, 1)
            .with(CreatePsv::PD, pair.b.pd);
        Self {
            key: pair.b.create_mkey(mkc, &[]),
            psv: pair.b.run(psv, &[]).get(CreatePsvOut::PSV0_INDEX),
            data: pair.b.alloc((BLOCK * BLOCKS) as u64),
            fields: pair.b.alloc(8 * BLOCKS as u64),
            pair,
        }
    }

    fn host(&self) -> &Host {
        &self.pair.b
    }

    fn register(&mut self, [in_memory, on_wire]: [bool; 2], expected_count: bool) {
        let dif = |is_valid| {
            BsfDif::ZERO
                .with(BsfDif::VALID, is_valid)
                .with(BsfDif::GUARD_TYPE, 1)
                .with(BsfDif::APP_TAG, APP_TAG)
                .with(BsfDif::APP_TAG_MASK, u16::MAX)
                .with(BsfDif::REF_TAG, FIRST_REF_TAG)
                .with(BsfDif::INC_REF_TAG, true)
        };
        let is_passed = in_memory && on_wire;
        let bsf = Bsf::ZERO
            .with(Bsf::SIZE_CODE, 2)
            .with(Bsf::SBS, is_passed)
            .with(Bsf::CHECK_MASK, 0xff)
            .with(Bsf::COPY_MASK, if is_passed { 0xff } else { 1 })
            .with(Bsf::MEM_BLOCK_SIZE, 1)
            .with(Bsf::MEM_PSV, self.psv)
            .with(Bsf::WIRE_PSV, self.psv)
            .with(Bsf::MEM_DIF, dif(in_memory))
            .with(Bsf::WIRE_DIF, dif(on_wire));
        let (lkey, cycle) = (self.host().lkey, BLOCK + 8 * usize::from(in_memory));
        let entry = |size: usize, start| data_seg(size << 16 | size, lkey, start);
        let klms = [
            data_seg(cycle, RepeatBlock::OPCODE, (BLOCKS as u64) << 32 | 2),
            entry(BLOCK, self.data),
            entry(cycle - BLOCK, self.fields),
            vec![0; 16],
        ];
        let ctrl = UmrCtrlSeg::ZERO
            .with(UmrCtrlSeg::INLINE, true)
            .with(UmrCtrlSeg::XLT_OCTOWORDS, 4)
            .with(UmrCtrlSeg::BSF_OCTOWORDS, 4)
            .with(UmrCtrlSeg::MKEY_MASK, {
                use mkey_mask::*;
                LEN | FREE | READ_WRITE | BSF_EN | SIG_ERR
            });
        let mkc = [Mkc::LR, Mkc::LW, Mkc::RR, Mkc::RW, Mkc::BSF_EN]
            .into_iter()
            .fold(Mkc::ZERO, |mkc, flag| mkc.with(flag, true))
            .with(Mkc::EXPECTED_SIGERR_COUNT, expected_count)
            .with(Mkc::LEN, (cycle * BLOCKS) as u64);
        let body = [ctrl.0.into(), mkc.0.into(), klms.concat(), bsf.0.into()];
        let Pair { b, qb, .. } = &mut self.pair;
        qb.post_with(b, UMR, CQ_UPDATE, self.key, &body);
        assert_eq!(qb.cq.outcomes(b), [OK]);
    }

    fn ready(domains: [bool; 2]) -> Self {
        let mut signed = Self::new();
        signed.register(domains, true);
        let segment = SetPsvSeg::ZERO
            .with(SetPsvSeg::PSV, signed.psv)
            .with(SetPsvSeg::APP_TAG, APP_TAG)
            .with(SetPsvSeg::REF_TAG, FIRST_REF_TAG);
        let Pair { b, qb, .. } = &mut signed.pair;
        qb.post(b, SET_PSV, &[segment.0.into()]);
        assert_eq!(qb.cq.outcomes(b), [OK]);
        signed
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let Pair { a, qa, .. } = &mut self.pair;
        let buffer = a.alloc(len as u64);
        qa.post(
            a,
            RDMA_READ,
            &[raddr_seg(self.key, 0), data_seg(len, a.lkey, buffer)],
        );
        assert_eq!(qa.cq.outcomes(a), [OK]);
        a.read(buffer, len)
    }

    fn error(&mut self) -> Option<SigErrCqe> {
        let cqe = self.pair.qb.cq.poll(&self.pair.b)?;
        assert_eq!(
            (cqe[63] >> 4, word(&cqe, 36)),
            (SigErrCqe::OPCODE, self.key)
        );
        SigErrCqe::from_prefix(&cqe)
    }
}

#[test]
fn fields_are_added_stripped_and_passed() {
    assert_eq!(guard(b"123456789"), 0xd0db);
    let [data, fields, both] = blocks();
    for [in_memory, on_wire] in [[true, false], [false, true], [true, true]] {
        let mut signed = Signed::ready([in_memory, on_wire]);
        let wire = if on_wire { &both } else { &data };
        assert_eq!(signed.pair.write(signed.key, 0, wire), [OK]);
        assert_eq!(signed.host().read(signed.data, data.len()), data);
        assert_eq!(
            signed.host().read(signed.fields, fields.len()) == fields,
            in_memory
        );
        assert_eq!(&signed.read(wire.len()), wire);
        assert_eq!(signed.error(), None);
        assert_eq!(
            signed.pair.write(signed.key, 0, &[wire, &[0][..]].concat()),
            [REMOTE_ACCESS]
        );
    }
}

#[test]
fn a_wrong_bit_is_reported_with_its_part_and_block() {
    let parts = [
        SigErrCqe::BAD_GUARD,
        SigErrCqe::BAD_APP_TAG,
        SigErrCqe::BAD_REF_TAG,
    ];
    let (mut signed, mut random) = (Signed::ready([true, true]), fastrand::Rng::with_seed(21));
    for (round, (place, part)) in [(0, 0), (511, 0), (513, 0), (514, 1), (516, 2), (519, 2)]
        .into_iter()
        .enumerate()
    {
        let ([.., mut wire], start) = (blocks(), random.usize(..BLOCKS) * (BLOCK + 8));
        wire[start + place] ^= 1 << random.u8(..8);
        assert_eq!(signed.pair.write(signed.key, 0, &wire), [OK]);
        let error = signed.error().unwrap();
        assert_eq!(
            parts.map(|it| error.get(it)),
            [0, 1, 2].map(|it| it == part)
        );
        assert_eq!(error.get(SigErrCqe::ERR_OFFSET), start as u64);

        // The block is in memory as it came. A second error waits for a UMR with the new count.
        assert_eq!(signed.read(wire.len()), wire);
        assert_eq!(signed.error(), None);
        signed.register([true, true], round % 2 == 1);
    }
}

#[test]
fn a_psv_must_be_set() {
    let mut signed = Signed::new();
    signed.register([true, false], true);
    assert_eq!(
        signed.pair.write(signed.key, 0, &[0; BLOCK]),
        [REMOTE_ACCESS]
    );
}
