// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Signature offload: converting the data of an MKey between its memory and the wire.
//!
//! In each of those domains, every block of data may be followed by a field: T10-DIF or a CRC-32.
//! The card checks the fields that come in, and computes or copies those that go out.

use std::cell::RefCell;

use connectx::Layout;
use crc::{Crc, CRC_16_T10_DIF, CRC_32_ISO_HDLC};
use ib_fabric::internet_checksum;

use super::Denied;
use crate::card::formats::{Bsf, BsfDif, SigErrCqe};
use crate::card::psv::Psv;
use crate::card::table::Table;

static CRC_16: Crc<u16> = Crc::<u16>::new(&CRC_16_T10_DIF);
static CRC_32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

// The parts of a field, which is kept at the top of 64 bits.
const GUARD: u64 = 0xffff << 48;
const APP_TAG: u64 = 0xffff << 32;
const REF_TAG: u64 = 0xffff_ffff;

#[derive(Clone, Copy)]
enum Format {
    Dif(BsfDif),
    Crc32 { seed: u32 },
}

#[derive(Clone, Copy)]
struct Domain {
    format: Format,
    block_size: usize,
    psv: u32,
}

/// Widens a mask that has one bit for each byte.
fn bytes_of(mask: u8) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| 0xff * (mask >> byte & 1)))
}

impl Domain {
    fn new(format: u8, dif: BsfDif, size_code: u8, psv: u32) -> Result<Option<Self>, Denied> {
        let format = match (format, dif.get(BsfDif::VALID), dif.get(BsfDif::GUARD_TYPE)) {
            (0, false, _) => return Ok(None),
            (0, true, 1 | 2) => Format::Dif(dif),
            (0x22, ..) => Format::Crc32 { seed: u32::MAX },
            (0x23, ..) => Format::Crc32 { seed: 0 },
            _ => return Err("its BSF has a kind of signature that is not offered"),
        };
        let block_size = match size_code {
            1 => 512,
            2 => 520,
            3 => 4096,
            4 => 4160,
            _ => return Err("its BSF has a block size that is not offered"),
        };
        Ok(Some(Self {
            format,
            block_size,
            psv,
        }))
    }

    fn field_size(&self) -> usize {
        match self.format {
            Format::Dif(_) => 8,
            Format::Crc32 { .. } => 4,
        }
    }

    /// The tags of the block with this index.
    fn tags(dif: &BsfDif, index: u64) -> u64 {
        let step = u32::from(dif.get(BsfDif::INC_REF_TAG)) * index as u32;
        let ref_tag = dif.get(BsfDif::REF_TAG).wrapping_add(step);
        u64::from(dif.get(BsfDif::APP_TAG)) << 32 | u64::from(ref_tag)
    }

    /// The field of a block that starts `offset` bytes into the data.
    fn field(&self, block: &[u8], offset: u64) -> u64 {
        match &self.format {
            Format::Crc32 { seed } => {
                let mut digest = CRC_32.digest_with_initial(*seed);
                digest.update(block);
                u64::from(digest.finalize()) << 32
            }
            Format::Dif(dif) => {
                let seed = u16::MAX * u16::from(dif.get(BsfDif::SEED));
                let guard = if dif.get(BsfDif::GUARD_TYPE) == 1 {
                    let mut digest = CRC_16.digest_with_initial(seed);
                    digest.update(block);
                    digest.finalize()
                } else {
                    internet_checksum(&[&seed.to_be_bytes(), block])
                };
                u64::from(guard) << 48 | Self::tags(dif, offset / self.block_size as u64)
            }
        }
    }

    /// The bits of `field` that can be wrong.
    fn checked_bits(&self, field: u64) -> u64 {
        let Format::Dif(dif) = &self.format else {
            return u64::MAX;
        };
        let is_ones = |bits| field & bits == bits;
        match dif.get(BsfDif::ESCAPE) {
            1 if is_ones(APP_TAG) => 0,
            2 if is_ones(APP_TAG | REF_TAG) => 0,
            _ => !APP_TAG | u64::from(dif.get(BsfDif::APP_TAG_MASK)) << 32,
        }
    }

    /// The report of a field that has `wrong` bits.
    fn error(&self, expected: u64, actual: u64, wrong: u64, offset: u64) -> SigErrCqe {
        let is_dif = matches!(self.format, Format::Dif(_));
        SigErrCqe::ZERO
            .with(SigErrCqe::EXPECTED_HIGH, (expected >> 32) as u32)
            .with(SigErrCqe::EXPECTED_LOW, expected as u32)
            .with(SigErrCqe::ACTUAL_HIGH, (actual >> 32) as u32)
            .with(SigErrCqe::ACTUAL_LOW, actual as u32)
            .with(SigErrCqe::BAD_GUARD, !is_dif || wrong & GUARD != 0)
            .with(SigErrCqe::BAD_APP_TAG, is_dif && wrong & APP_TAG != 0)
            .with(SigErrCqe::BAD_REF_TAG, wrong & REF_TAG != 0)
            .with(SigErrCqe::ERR_OFFSET, offset)
    }
}

/// The value is that of a SIG_ERR CQE's domain.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Wire = 0,
    Memory = 1,
}

/// The start of a unit, as it has come from the wire.
#[derive(Clone, Default)]
pub struct Partial {
    pub unit: u64,
    pub bytes: Vec<u8>,
    /// How much of it is in memory.
    pub written: usize,
}

/// Works in units: the least data that is whole blocks in both domains.
pub struct Signer {
    /// By [`Side`].
    domains: [Option<Domain>; 2],
    unit: usize,
    check_mask: u64,
    copy_mask: u64,
    pub partial: RefCell<Partial>,
}

impl Signer {
    pub fn new(bsf: &Bsf) -> Result<Self, Denied> {
        if bsf.get(Bsf::SIZE_CODE) != 2 {
            return Err("its BSF does not have 64 bytes");
        }
        let (wire_size, copy_mask) = match bsf.get(Bsf::SBS) {
            true => (Bsf::MEM_BLOCK_SIZE, bsf.get(Bsf::WIRE_BLOCK_SIZE)),
            false => (Bsf::WIRE_BLOCK_SIZE, 0),
        };
        let domain = |format, dif, size, psv| {
            Domain::new(bsf.get(format), bsf.get(dif), bsf.get(size), bsf.get(psv))
        };
        let domains = [
            domain(Bsf::WIRE_FORMAT, Bsf::WIRE_DIF, wire_size, Bsf::WIRE_PSV)?,
            domain(
                Bsf::MEM_FORMAT,
                Bsf::MEM_DIF,
                Bsf::MEM_BLOCK_SIZE,
                Bsf::MEM_PSV,
            )?,
        ];
        let mut sizes = domains.iter().flatten().map(|domain| domain.block_size);
        let unit = sizes.clone().max().unwrap_or(1 << 12);
        if sizes.any(|size| unit % size != 0) {
            return Err("the model needs one block size to divide the other");
        }
        Ok(Self {
            domains,
            unit,
            check_mask: bytes_of(bsf.get(Bsf::CHECK_MASK)),
            copy_mask: bytes_of(copy_mask),
            partial: RefCell::default(),
        })
    }

    /// Checks that software has set the PSV of each domain.
    pub fn check_psvs(&self, psvs: &Table<Psv>, pd: u32) -> Result<(), Denied> {
        self.domains.iter().flatten().try_for_each(|domain| {
            let psv = psvs.get(domain.psv).filter(|psv| psv.pd == pd);
            let signature = psv.ok_or("the PD has no such PSV")?.signature;
            let is_set = signature.is_some_and(|signature| match &domain.format {
                Format::Dif(dif) => signature & !GUARD == Domain::tags(dif, 0),
                Format::Crc32 { seed } => signature >> 32 == u64::from(*seed),
            });
            is_set
                .then_some(())
                .ok_or("a PSV has not been set for the MKey's BSF")
        })
    }

    /// The data and the field of one block.
    fn shape(&self, side: Side) -> (usize, usize) {
        self.domains[side as usize].map_or((self.unit, 0), |it| (it.block_size, it.field_size()))
    }

    /// The bytes that a unit takes.
    pub fn unit_size(&self, side: Side) -> u64 {
        let (data, field) = self.shape(side);
        (self.unit / data * (data + field)) as u64
    }

    /// The bytes on the wire for so many in memory.
    pub fn wire_size(&self, in_memory: u64) -> u64 {
        let [(block, field), (wire_block, wire_field)] = [Side::Memory, Side::Wire]
            .map(|side| self.shape(side))
            .map(|(data, field)| (data as u64, field as u64));
        let data = in_memory / (block + field) * block + block.min(in_memory % (block + field));
        data.saturating_add(data / wire_block * wire_field)
    }

    /// Converts the unit with this index, or its start. Also returns its first error.
    pub fn convert(&self, from: Side, unit: u64, input: &[u8]) -> (Vec<u8>, Option<SigErrCqe>) {
        let [source, target] = [from as usize, 1 - from as usize].map(|side| self.domains[side]);
        let ((block_size, field_size), start) = (self.shape(from), unit * self.unit as u64);
        let (mut data, mut error, mut copied) = (Vec::new(), None, 0);
        let mut is_field_due = false;
        for chunk in input.chunks(block_size + field_size) {
            let (block, field) = chunk.split_at(block_size.min(chunk.len()));
            let offset = start + data.len() as u64;
            data.extend_from_slice(block);
            is_field_due = field.len() < field_size;
            let Some(source) = source.filter(|_| !is_field_due) else {
                continue;
            };
            let mut bytes = [0; 8];
            bytes[..field_size].copy_from_slice(field);
            let (actual, expected) = (u64::from_be_bytes(bytes), source.field(block, offset));
            let wrong = (actual ^ expected) & self.check_mask & source.checked_bits(actual);
            if wrong != 0 && error.is_none() {
                let offset = offset / block_size as u64 * (block_size + field_size) as u64;
                let cqe = source.error(expected, actual, wrong, offset);
                error = Some(cqe.with(SigErrCqe::DOMAIN, from as u8));
            }
            // Only blocks of one size are copied, and a unit is then one block.
            copied = actual;
        }
        let Some(target) = target else {
            return (data, error);
        };
        let mut output = Vec::new();
        for (block, offset) in data
            .chunks(target.block_size)
            .zip((start..).step_by(target.block_size))
        {
            output.extend_from_slice(block);
            if block.len() == target.block_size && !(is_field_due && self.copy_mask != 0) {
                let field = target.field(block, offset) & !self.copy_mask | copied & self.copy_mask;
                output.extend_from_slice(&field.to_be_bytes()[..target.field_size()]);
            }
        }
        (output, error)
    }
}
