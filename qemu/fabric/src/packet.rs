// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand packets.
//!
//! A packet crosses the fabric in decoded form. Its bytes and CRCs are computed only for those
//! who look at them, such as a capture.

mod codec;
mod crc;
mod opcode;
mod roce;

pub use codec::DecodeError;
pub(crate) use crc::fcs;
pub use opcode::{Opcode, Operation, Transport};
pub use roce::{internet_checksum, is_group_mac, EthHeader, Mac, RoceVersion, ROCE_UDP_PORT};

pub type Lid = u16;
pub type Gid = [u8; 16];

pub const FIRST_MULTICAST_LID: Lid = 0xc000;
pub const PERMISSIVE_LID: Lid = 0xffff;
/// The destination QP of every multicast packet.
pub const MULTICAST_QP: u32 = 0xff_ffff;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The VL of SMPs.
pub const VL15: u8 = 15;
pub const GRH_SIZE: usize = 40;
pub const MAX_PAYLOAD: usize = 4096;

pub fn is_multicast(lid: Lid) -> bool {
    (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&lid)
}

/// Whether two P_Keys name the same valid partition, at least one as a full member.
pub fn pkeys_match(a: u16, b: u16) -> bool {
    const FULL_MEMBER: u16 = 0x8000;
    a & !FULL_MEMBER != 0 && (a ^ b) & !FULL_MEMBER == 0 && (a | b) & FULL_MEMBER != 0
}

/// Local route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lrh {
    /// Chosen by each port that transmits the packet.
    pub vl: u8,
    pub sl: u8,
    pub dlid: Lid,
    pub slid: Lid,
}

/// Global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub sgid: Gid,
    pub dgid: Gid,
}

/// Base transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    pub opcode: Opcode,
    pub solicited: bool,
    /// The MigReq bit: set in the Migrated state, clear while an alternate path is armed.
    pub migrated: bool,
    pub pkey: u16,
    pub dest_qp: u32,
    pub ack_request: bool,
    pub psn: u32,
}

/// Datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    pub qkey: u32,
    pub src_qp: u32,
}

/// The header of every DC packet, which lets any request open its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dceth {
    pub access_key: u64,
    /// The QPN of the initiator.
    pub dci: u32,
    /// Counts the connections that the initiator's card has opened.
    pub connection: u32,
    /// The PSN with which the connection starts.
    pub first_psn: u32,
}

/// RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub rkey: u32,
    pub length: u32,
}

/// Atomic extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    pub address: u64,
    pub rkey: u32,
    pub swap_or_add: u64,
    pub compare: u64,
}

/// Acknowledge extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    pub syndrome: AethSyndrome,
    pub msn: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AethSyndrome {
    Ack { credits: u8 },
    ReceiverNotReady { timer: u8 },
    Nak(Nak),
}

impl AethSyndrome {
    /// An ACK that takes no part in end-to-end flow control.
    pub const ACK: Self = Self::Ack { credits: 0x1f };
}

impl Default for AethSyndrome {
    fn default() -> Self {
        Self::ACK
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    PsnSequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

/// One packet. The opcode decides which extension headers exist: the others do not travel, and
/// arrive with their default values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub lrh: Lrh,
    /// Under RoCE it replaces the LRH, and `grh` stands for the IP header.
    pub eth: Option<EthHeader>,
    pub grh: Option<Grh>,
    pub bth: Bth,
    pub deth: Deth,
    pub dceth: Dceth,
    /// The XRC extended transport header.
    pub xrc_srq: u32,
    pub reth: Reth,
    pub atomic: AtomicEth,
    pub aeth: Aeth,
    /// The atomic acknowledge header: what the remote memory held.
    pub atomic_original: u64,
    pub immediate: u32,
    /// The invalidate extended transport header.
    pub invalidate_rkey: u32,
    /// Without padding.
    pub payload: Vec<u8>,
    /// The megabits a second that its QP may send at. This does not travel either.
    pub static_rate: Option<u32>,
}

impl Packet {
    /// Forgets whatever the wire has no room for, so that `decode(encode())` is the identity.
    pub(crate) fn trim_to_wire(&mut self) {
        const BITS_24: u32 = 0xff_ffff;
        fn keep_if<T: Default>(present: bool, header: &mut T) {
            if !present {
                *header = T::default();
            }
        }
        let opcode = self.bth.opcode;
        let operation = opcode.operation;
        keep_if(opcode.has_deth(), &mut self.deth);
        keep_if(opcode.has_dceth(), &mut self.dceth);
        keep_if(opcode.has_xrceth(), &mut self.xrc_srq);
        keep_if(operation.has_reth(), &mut self.reth);
        keep_if(operation.has_atomic_eth(), &mut self.atomic);
        keep_if(operation.has_aeth(), &mut self.aeth);
        keep_if(
            operation == Operation::AtomicAcknowledge,
            &mut self.atomic_original,
        );
        keep_if(operation.has_immediate(), &mut self.immediate);
        keep_if(operation.has_invalidate(), &mut self.invalidate_rkey);
        keep_if(operation.has_payload(), &mut self.payload);
        self.static_rate = None;
        self.lrh.vl &= 0xf;
        self.lrh.sl &= 0xf;
        self.bth.dest_qp &= BITS_24;
        self.bth.psn &= BITS_24;
        self.deth.src_qp &= BITS_24;
        self.dceth.dci &= BITS_24;
        self.dceth.first_psn &= BITS_24;
        self.xrc_srq &= BITS_24;
        self.aeth.msn &= BITS_24;
        if let AethSyndrome::Ack { credits: code }
        | AethSyndrome::ReceiverNotReady { timer: code } = &mut self.aeth.syndrome
        {
            *code &= 0x1f;
        }
        if let Some(grh) = &mut self.grh {
            grh.flow_label &= 0xf_ffff;
        }
    }

    pub fn is_multicast(&self) -> bool {
        self.eth
            .map_or(is_multicast(self.lrh.dlid), |eth| is_group_mac(&eth.dmac))
    }

    /// Whether this is an SMP, which travels on VL15 to QP0.
    pub fn is_smp(&self) -> bool {
        self.bth.opcode.has_deth() && self.bth.dest_qp == 0
    }
}
