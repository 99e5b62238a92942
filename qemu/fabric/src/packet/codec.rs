// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet's bytes on the wire.

use super::*;

pub(super) const LRH_SIZE: usize = 8;
pub(super) const BTH_SIZE: usize = 12;
pub(super) const ICRC_SIZE: usize = 4;
const VCRC_SIZE: usize = 2;

const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const GRH_VERSION: u32 = 6;
pub(super) const GRH_NEXT_IS_BTH: u8 = 0x1b;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Length,
    VariantCrc,
    InvariantCrc,
    /// A reserved opcode, syndrome or next header.
    Reserved,
}

impl AethSyndrome {
    fn to_byte(self) -> u8 {
        match self {
            Self::Ack { credits } => credits & 0x1f,
            Self::ReceiverNotReady { timer } => 0x20 | timer & 0x1f,
            Self::Nak(nak) => 0x60 | nak as u8,
        }
    }

    fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..=0x1f => Self::Ack { credits: byte },
            0x20..=0x3f => Self::ReceiverNotReady { timer: byte & 0x1f },
            0x60 => Self::Nak(Nak::PsnSequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }
}

/// A word made of one byte above a 24-bit number.
fn tagged(tag: u8, number: u32) -> [u8; 4] {
    let [_, high, middle, low] = number.to_be_bytes();
    [tag, high, middle, low]
}

impl Grh {
    /// An IPv6 header has the same form.
    pub(super) fn encode(&self, payload_length: usize, next_header: u8) -> [u8; GRH_SIZE] {
        let first =
            GRH_VERSION << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        let mut bytes = [0; GRH_SIZE];
        bytes[..4].copy_from_slice(&first.to_be_bytes());
        bytes[4..6].copy_from_slice(&(payload_length as u16).to_be_bytes());
        bytes[6] = next_header;
        bytes[7] = self.hop_limit;
        bytes[8..24].copy_from_slice(&self.sgid);
        bytes[24..].copy_from_slice(&self.dgid);
        bytes
    }
}

impl Packet {
    fn padding(&self) -> usize {
        self.payload.len().wrapping_neg() % 4
    }

    /// The bytes from the BTH to the ICRC.
    pub(super) fn transport_size(&self) -> usize {
        let opcode = self.bth.opcode;
        let operation = opcode.operation;
        let extensions = 8 * usize::from(opcode.has_deth())
            + 20 * usize::from(opcode.has_dceth())
            + 4 * usize::from(opcode.has_xrceth())
            + 16 * usize::from(operation.has_reth())
            + 28 * usize::from(operation.has_atomic_eth())
            + 4 * usize::from(operation.has_aeth())
            + 8 * usize::from(operation == Operation::AtomicAcknowledge)
            + 4 * usize::from(operation.has_immediate() || operation.has_invalidate());
        BTH_SIZE + extensions + self.payload.len() + self.padding() + ICRC_SIZE
    }

    /// The length in 4-byte words without the VCRC, as the LRH and the port counters have it.
    pub fn words(&self) -> usize {
        (LRH_SIZE + self.grh.map_or(0, |_| GRH_SIZE) + self.transport_size()) / 4
    }

    /// The GRH as it stands on the wire and at the start of a UD receive buffer. Under RoCEv2 that
    /// place ends with the IP header.
    pub fn grh_bytes(&self) -> Option<[u8; GRH_SIZE]> {
        let grh = self.grh.as_ref()?;
        Some(match self.eth {
            Some(eth) if eth.version == RoceVersion::V2 => self.ip_header(grh),
            _ => grh.encode(self.transport_size(), GRH_NEXT_IS_BTH),
        })
    }

    /// The whole packet, from the LRH to the VCRC.
    pub fn encode(&self) -> Vec<u8> {
        let lrh = &self.lrh;
        let mut out = Vec::with_capacity(self.words() * 4 + VCRC_SIZE);
        let next = self.grh.map_or(NEXT_IS_BTH, |_| NEXT_IS_GRH);
        out.extend([lrh.vl << 4, lrh.sl << 4 | next]);
        out.extend(lrh.dlid.to_be_bytes());
        out.extend((self.words() as u16).to_be_bytes());
        out.extend(lrh.slid.to_be_bytes());
        out.extend(self.grh_bytes().iter().flatten());

        self.encode_transport(&mut out);
        out.extend(crc::icrc(&out, self.grh.is_some()));
        out.extend(crc::vcrc(&out));
        out
    }

    /// Appends all from the BTH to the padding.
    pub(super) fn encode_transport(&self, out: &mut Vec<u8>) {
        let bth = &self.bth;
        let flags = u8::from(bth.solicited) << 7 | u8::from(bth.migrated) << 6;
        out.extend([bth.opcode.to_byte(), flags | (self.padding() as u8) << 4]);
        out.extend(bth.pkey.to_be_bytes());
        out.extend(tagged(0, bth.dest_qp));
        out.extend(tagged(u8::from(bth.ack_request) << 7, bth.psn));
        self.encode_extensions(out);

        out.extend(&self.payload);
        out.resize(out.len() + self.padding(), 0);
    }

    fn encode_extensions(&self, out: &mut Vec<u8>) {
        let opcode = self.bth.opcode;
        let operation = opcode.operation;
        if opcode.has_deth() {
            out.extend(self.deth.qkey.to_be_bytes());
            out.extend(tagged(0, self.deth.src_qp));
        }
        if opcode.has_dceth() {
            out.extend(self.dceth.access_key.to_be_bytes());
            out.extend(tagged(0, self.dceth.dci));
            out.extend(self.dceth.connection.to_be_bytes());
            out.extend(tagged(0, self.dceth.first_psn));
        }
        if opcode.has_xrceth() {
            out.extend(tagged(0, self.xrc_srq));
        }
        if operation.has_reth() {
            out.extend(self.reth.address.to_be_bytes());
            out.extend(self.reth.rkey.to_be_bytes());
            out.extend(self.reth.length.to_be_bytes());
        }
        if operation.has_atomic_eth() {
            out.extend(self.atomic.address.to_be_bytes());
            out.extend(self.atomic.rkey.to_be_bytes());
            out.extend(self.atomic.swap_or_add.to_be_bytes());
            out.extend(self.atomic.compare.to_be_bytes());
        }
        if operation.has_aeth() {
            out.extend(tagged(self.aeth.syndrome.to_byte(), self.aeth.msn));
        }
        if operation == Operation::AtomicAcknowledge {
            out.extend(self.atomic_original.to_be_bytes());
        }
        if operation.has_immediate() {
            out.extend(self.immediate.to_be_bytes());
        }
        if operation.has_invalidate() {
            out.extend(self.invalidate_rkey.to_be_bytes());
        }
    }

    /// Reads a packet as a receiving port does, checking its length and both CRCs.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (covered, vcrc) = bytes.split_last_chunk().ok_or(DecodeError::Length)?;
        if crc::vcrc(covered) != *vcrc {
            return Err(DecodeError::VariantCrc);
        }
        let (body, icrc) = covered.split_last_chunk().ok_or(DecodeError::Length)?;
        let mut reader = Reader(body);
        let mut packet = Self::default();

        let [vl, level] = reader.take()?;
        let (dlid, words, slid) = (reader.u16()?, reader.u16()?, reader.u16()?);
        packet.lrh = Lrh {
            vl: vl >> 4,
            sl: level >> 4,
            dlid,
            slid,
        };
        if usize::from(words & 0x7ff) * 4 != covered.len() {
            return Err(DecodeError::Length);
        }
        packet.grh = match level & 3 {
            NEXT_IS_BTH => None,
            NEXT_IS_GRH => Some(reader.grh(GRH_NEXT_IS_BTH)?.0),
            _ => return Err(DecodeError::Reserved),
        };

        if reader.0.len() < BTH_SIZE {
            return Err(DecodeError::Length);
        }
        if crc::icrc(body, packet.grh.is_some()) != *icrc {
            return Err(DecodeError::InvariantCrc);
        }
        packet.decode_transport(reader)
    }

    /// Reads all from the BTH to the padding.
    pub(super) fn decode_transport(mut self, mut reader: Reader<'_>) -> Result<Self, DecodeError> {
        let [opcode, flags] = reader.take()?;
        let (pkey, (_, dest_qp), (ack, psn)) = (reader.u16()?, reader.tagged()?, reader.tagged()?);
        self.bth = Bth {
            opcode: Opcode::from_byte(opcode).ok_or(DecodeError::Reserved)?,
            solicited: flags & 0x80 != 0,
            migrated: flags & 0x40 != 0,
            pkey,
            dest_qp,
            ack_request: ack & 0x80 != 0,
            psn,
        };
        self.decode_extensions(&mut reader)?;
        let padding = usize::from(flags >> 4 & 3);
        let length = reader.0.len().checked_sub(padding);
        self.payload = reader.0[..length.ok_or(DecodeError::Length)?].to_vec();
        Ok(self)
    }

    fn decode_extensions(&mut self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        let opcode = self.bth.opcode;
        let operation = opcode.operation;
        if opcode.has_deth() {
            self.deth = Deth {
                qkey: reader.u32()?,
                src_qp: reader.tagged()?.1,
            };
        }
        if opcode.has_dceth() {
            self.dceth = Dceth {
                access_key: reader.u64()?,
                dci: reader.tagged()?.1,
                connection: reader.u32()?,
                first_psn: reader.tagged()?.1,
            };
        }
        if opcode.has_xrceth() {
            self.xrc_srq = reader.tagged()?.1;
        }
        if operation.has_reth() {
            self.reth = Reth {
                address: reader.u64()?,
                rkey: reader.u32()?,
                length: reader.u32()?,
            };
        }
        if operation.has_atomic_eth() {
            self.atomic = AtomicEth {
                address: reader.u64()?,
                rkey: reader.u32()?,
                swap_or_add: reader.u64()?,
                compare: reader.u64()?,
            };
        }
        if operation.has_aeth() {
            let (syndrome, msn) = reader.tagged()?;
            let syndrome = AethSyndrome::from_byte(syndrome).ok_or(DecodeError::Reserved)?;
            self.aeth = Aeth { syndrome, msn };
        }
        if operation == Operation::AtomicAcknowledge {
            self.atomic_original = reader.u64()?;
        }
        if operation.has_immediate() {
            self.immediate = reader.u32()?;
        }
        if operation.has_invalidate() {
            self.invalidate_rkey = reader.u32()?;
        }
        Ok(())
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Length)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.take().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, DecodeError> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, DecodeError> {
        self.take().map(u64::from_be_bytes)
    }

    fn tagged(&mut self) -> Result<(u8, u32), DecodeError> {
        self.u32()
            .map(|word| ((word >> 24) as u8, word & 0xff_ffff))
    }

    /// Reads a GRH or an IPv6 header, and the length of what follows.
    pub fn grh(&mut self, next_header: u8) -> Result<(Grh, usize), DecodeError> {
        let first = self.u32()?;
        let (length, [next, hop_limit]) = (self.u16()?, self.take()?);
        if first >> 28 != GRH_VERSION || next != next_header {
            return Err(DecodeError::Reserved);
        }
        let grh = Grh {
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            hop_limit,
            sgid: self.take()?,
            dgid: self.take()?,
        };
        Ok((grh, length.into()))
    }
}
