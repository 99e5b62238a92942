// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The opcode of the base transport header, and the extension headers that each one implies.

/// The transport service: the top three bits of an opcode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xa0,
    /// Dynamically connected. Its real format is not public, so this is one of our own, in the
    /// opcodes that the specification leaves to manufacturers.
    Dc = 0xc0,
}

/// What a packet does: the low five bits of an opcode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastImmediate = 0x03,
    #[default]
    SendOnly = 0x04,
    SendOnlyImmediate = 0x05,
    WriteFirst = 0x06,
    WriteMiddle = 0x07,
    WriteLast = 0x08,
    WriteLastImmediate = 0x09,
    WriteOnly = 0x0a,
    WriteOnlyImmediate = 0x0b,
    ReadRequest = 0x0c,
    ReadResponseFirst = 0x0d,
    ReadResponseMiddle = 0x0e,
    ReadResponseLast = 0x0f,
    ReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastInvalidate = 0x16,
    SendOnlyInvalidate = 0x17,
    /// These three are our own too. A request has a RETH, and its operands as the payload. The
    /// response's payload is what the memory held.
    MaskedCompareSwap = 0x18,
    MaskedFetchAdd = 0x19,
    MaskedAtomicAcknowledge = 0x1a,
}

use Operation::*;

impl Operation {
    const ALL: [Self; 26] = [
        SendFirst,
        SendMiddle,
        SendLast,
        SendLastImmediate,
        SendOnly,
        SendOnlyImmediate,
        WriteFirst,
        WriteMiddle,
        WriteLast,
        WriteLastImmediate,
        WriteOnly,
        WriteOnlyImmediate,
        ReadRequest,
        ReadResponseFirst,
        ReadResponseMiddle,
        ReadResponseLast,
        ReadResponseOnly,
        Acknowledge,
        AtomicAcknowledge,
        CompareSwap,
        FetchAdd,
        SendLastInvalidate,
        SendOnlyInvalidate,
        MaskedCompareSwap,
        MaskedFetchAdd,
        MaskedAtomicAcknowledge,
    ];

    pub fn is_send(self) -> bool {
        self as u8 <= SendOnlyImmediate as u8 || self.has_invalidate()
    }

    pub fn is_write(self) -> bool {
        (WriteFirst as u8..=WriteOnlyImmediate as u8).contains(&(self as u8))
    }

    pub fn is_read_response(self) -> bool {
        (ReadResponseFirst as u8..=ReadResponseOnly as u8).contains(&(self as u8))
    }

    pub fn is_masked_atomic(self) -> bool {
        matches!(self, MaskedCompareSwap | MaskedFetchAdd)
    }

    /// Whether the packet travels from responder to requester.
    pub fn is_response(self) -> bool {
        self.is_read_response()
            || matches!(
                self,
                Acknowledge | AtomicAcknowledge | MaskedAtomicAcknowledge
            )
    }

    /// Whether the packet begins a message: "first" and "only" packets do.
    pub fn is_first(self) -> bool {
        !self.is_middle()
            && !matches!(
                self,
                SendLast
                    | SendLastImmediate
                    | SendLastInvalidate
                    | WriteLast
                    | WriteLastImmediate
                    | ReadResponseLast
            )
    }

    /// Whether the packet ends a message: "last" and "only" packets do.
    pub fn is_last(self) -> bool {
        !self.is_middle() && !matches!(self, SendFirst | WriteFirst | ReadResponseFirst)
    }

    fn is_middle(self) -> bool {
        matches!(self, SendMiddle | WriteMiddle | ReadResponseMiddle)
    }

    pub fn has_reth(self) -> bool {
        matches!(
            self,
            WriteFirst | WriteOnly | WriteOnlyImmediate | ReadRequest
        ) || self.is_masked_atomic()
    }

    pub fn has_atomic_eth(self) -> bool {
        matches!(self, CompareSwap | FetchAdd)
    }

    pub fn has_aeth(self) -> bool {
        self.is_response() && self != ReadResponseMiddle
    }

    pub fn has_immediate(self) -> bool {
        matches!(
            self,
            SendLastImmediate | SendOnlyImmediate | WriteLastImmediate | WriteOnlyImmediate
        )
    }

    pub fn has_invalidate(self) -> bool {
        matches!(self, SendLastInvalidate | SendOnlyInvalidate)
    }

    pub fn has_payload(self) -> bool {
        self.is_send()
            || self.is_write()
            || self.is_read_response()
            || self.is_masked_atomic()
            || self == MaskedAtomicAcknowledge
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode {
    pub transport: Transport,
    pub operation: Operation,
}

impl Opcode {
    pub const fn new(transport: Transport, operation: Operation) -> Self {
        Self {
            transport,
            operation,
        }
    }

    /// Returns `None` for a reserved opcode and for reliable datagram, which ConnectX lacks.
    pub fn from_byte(byte: u8) -> Option<Self> {
        let transport = [
            Transport::Rc,
            Transport::Uc,
            Transport::Ud,
            Transport::Xrc,
            Transport::Dc,
        ]
        .into_iter()
        .find(|&transport| transport as u8 == byte & 0xe0)?;
        let operation = Operation::ALL
            .into_iter()
            .find(|&operation| operation as u8 == byte & 0x1f)?;
        Some(Self::new(transport, operation)).filter(|opcode| opcode.is_defined())
    }

    pub fn to_byte(self) -> u8 {
        self.transport as u8 | self.operation as u8
    }

    /// Whether the transport has this operation.
    pub fn is_defined(self) -> bool {
        match self.transport {
            Transport::Rc | Transport::Xrc | Transport::Dc => true,
            Transport::Uc => self.operation as u8 <= WriteOnlyImmediate as u8,
            Transport::Ud => matches!(self.operation, SendOnly | SendOnlyImmediate),
        }
    }

    pub fn has_deth(self) -> bool {
        self.transport == Transport::Ud
    }

    pub fn has_dceth(self) -> bool {
        self.transport == Transport::Dc
    }

    pub fn has_xrceth(self) -> bool {
        self.transport == Transport::Xrc && !self.operation.is_response()
    }
}
