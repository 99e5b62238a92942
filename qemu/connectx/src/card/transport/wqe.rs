// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Decoding of work requests, and the data that they point to.

use std::ops::Range;

use connectx::ifc::{Mkc, Qpc};
use connectx::Layout;

use super::ring::OCTWORD;
use crate::card::formats::{
    AddressVector, AtomicSegment, ControlSegment as Control, DataSegment, GlobalAddressVector,
    OffloadSegment, Padding, PageEntry, RemoteSegment, UmrSegment, XrcSegment,
};
use crate::card::mkey::{Denied, Pointer, Right, User};
use crate::card::qp::{Qp, Service};
use crate::card::trace::Parts;
use crate::card::Card;

/// The key of the entry that ends a short receive list.
const END_OF_LIST: u32 = 0x100;

pub enum Segment {
    Inline(Vec<u8>),
    Memory { start: Pointer, length: u64 },
}

impl Segment {
    fn memory(segment: &DataSegment) -> Result<Self, &'static str> {
        let start = Pointer {
            key: segment.get(DataSegment::KEY),
            address: segment.get(DataSegment::ADDRESS),
        };
        match segment.get(DataSegment::LENGTH) {
            0 => Err("a data segment has length 0, which means 2 GiB"),
            length => Ok(Self::Memory {
                start,
                length: length.into(),
            }),
        }
    }

    fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory { length, .. } => *length,
        }
    }
}

/// A gather or scatter list.
#[derive(Default)]
pub struct Segments(Vec<Segment>);

impl Segments {
    pub fn of_receive(entry: &[u8]) -> Result<Self, &'static str> {
        let segments = entry.chunks(OCTWORD).filter_map(DataSegment::from_prefix);
        let segments = segments.take_while(|segment| segment.get(DataSegment::KEY) != END_OF_LIST);
        segments
            .map(|segment| Segment::memory(&segment))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(Segment::len).sum()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn has_inline(&self) -> bool {
        self.0
            .iter()
            .any(|segment| matches!(segment, Segment::Inline(_)))
    }

    /// The segments that hold `len` bytes from `offset`: each with the offset in it, and the part
    /// of those bytes that it holds.
    fn pieces(
        &self,
        mut offset: u64,
        len: usize,
    ) -> impl Iterator<Item = (&Segment, u64, Range<usize>)> {
        let mut done = 0;
        self.0.iter().filter_map(move |segment| {
            let skip = offset;
            offset = offset.saturating_sub(segment.len());
            let run = segment.len().saturating_sub(skip).min((len - done) as u64) as usize;
            done += run;
            (run > 0).then_some((segment, skip, done - run..done))
        })
    }
}

impl Card {
    pub(super) fn gather(
        &mut self,
        user: User,
        list: &Segments,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>, Denied> {
        let mut data = vec![0; len];
        for (segment, skip, range) in list.pieces(offset, len) {
            let part = &mut data[range];
            match segment {
                Segment::Inline(bytes) => {
                    part.copy_from_slice(&bytes[skip as usize..][..part.len()])
                }
                Segment::Memory { start, .. } => {
                    self.read_data(user, start.plus(skip), part, Right::LocalRead)?
                }
            }
        }
        Ok(data)
    }

    pub(super) fn scatter(
        &mut self,
        user: User,
        list: &Segments,
        offset: u64,
        data: &[u8],
    ) -> Result<(), Denied> {
        for (segment, skip, range) in list.pieces(offset, data.len()) {
            if let Segment::Memory { start, .. } = segment {
                self.write_data(user, start.plus(skip), &data[range], Right::LocalWrite)?;
            }
        }
        Ok(())
    }

    /// Checks that the first `len` bytes could be scattered.
    pub(super) fn check_scatter(
        &self,
        user: User,
        list: &Segments,
        len: usize,
    ) -> Result<(), Denied> {
        list.pieces(0, len)
            .try_for_each(|(segment, _, range)| match segment {
                Segment::Memory { start, .. } => {
                    self.check_key(user, *start, range.len() as u64, Right::LocalWrite)
                }
                Segment::Inline(_) => Ok(()),
            })
    }
}

/// What the last packet of a message carries besides data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    None,
    Immediate,
    Invalidate,
}

pub struct Datagram {
    pub vector: AddressVector,
    pub global: GlobalAddressVector,
    pub offload: OffloadSegment,
    pub is_segmented: bool,
    pub has_immediate: bool,
}

pub struct KeyChange {
    pub umr: UmrSegment,
    pub context: Mkc,
}

pub enum Work {
    Nop,
    /// The data is the key's new translation entries.
    Umr(Box<KeyChange>),
    Datagram(Datagram),
    Send(Extra),
    Write(Pointer, Extra),
    Read(Pointer),
    Atomic {
        target: Pointer,
        operands: AtomicSegment,
        is_swap: bool,
    },
    Malformed,
}

impl Work {
    /// Whether the responder answers with data.
    pub fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic { .. })
    }
}

pub struct SendWqe {
    /// The count of the block at which it starts.
    pub index: u16,
    pub control: Control,
    pub work: Work,
    pub xrc_srq: u32,
    pub data: Segments,
}

struct Reader<'a> {
    rest: &'a [u8],
    /// Gets each segment, for the trace.
    parts: Option<&'a mut Parts>,
}

impl<'a> Reader<'a> {
    fn peek<L: Layout>(&mut self) -> Result<L, &'static str> {
        let layout = L::from_prefix(self.rest).ok_or("it is too short for its opcode")?;
        if let Some(parts) = &mut self.parts {
            let name = std::any::type_name::<L>()
                .rsplit(':')
                .next()
                .unwrap_or_default();
            parts.push((name, layout.as_bytes().to_vec()));
        }
        Ok(layout)
    }

    fn take<L: Layout>(&mut self) -> Result<L, &'static str> {
        let layout = self.peek()?;
        self.rest = &self.rest[L::SIZE..];
        Ok(layout)
    }

    /// Takes `len` bytes that start at `skip`, and the padding after them.
    fn inline(&mut self, skip: usize, len: usize) -> Result<&'a [u8], &'static str> {
        let bytes = self
            .rest
            .get(skip..skip + len)
            .ok_or("its inline data runs past its end")?;
        self.rest = &self.rest[(skip + len).next_multiple_of(OCTWORD)..];
        Ok(bytes)
    }

    fn remote(&mut self) -> Result<Pointer, &'static str> {
        let segment = self.take::<RemoteSegment>()?;
        Ok(Pointer {
            key: segment.get(RemoteSegment::KEY),
            address: segment.get(RemoteSegment::ADDRESS),
        })
    }

    fn data(&mut self, list: &mut Segments) -> Result<(), &'static str> {
        while let Some(segment) = DataSegment::from_prefix(self.rest) {
            list.0.push(match segment.get(DataSegment::INLINE) {
                true => Segment::Inline(
                    self.inline(4, segment.get(DataSegment::LENGTH) as usize)?
                        .to_vec(),
                ),
                false => Segment::memory(&self.take()?)?,
            });
        }
        Ok(())
    }

    fn datagram(&mut self, qp: &Qp, opcode: u8, list: &mut Segments) -> Result<Work, &'static str> {
        let vector = self.take::<AddressVector>()?;
        let global = match vector.get(AddressVector::HAS_GLOBAL_PART) {
            true => self.take()?,
            false => GlobalAddressVector::ZERO,
        };
        let mut offload = OffloadSegment::ZERO;
        if qp.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) != 0 {
            self.take::<Padding>()?;
            offload = self.peek()?;
            let headers =
                self.inline(OCTWORD - 2, offload.get(OffloadSegment::HEADER_SIZE).into())?;
            list.0
                .extend((!headers.is_empty()).then(|| Segment::Inline(headers.to_vec())));
        }
        if opcode == LSO && offload.get(OffloadSegment::MSS) == 0 {
            return Err("it asks for segmentation without an MSS");
        }
        let (is_segmented, has_immediate) = (opcode == LSO, opcode == SEND_IMMEDIATE);
        Ok(Work::Datagram(Datagram {
            vector,
            global,
            offload,
            is_segmented,
            has_immediate,
        }))
    }

    fn umr(&mut self, list: &mut Segments) -> Result<Work, &'static str> {
        let change = KeyChange {
            umr: self.take()?,
            context: self.take()?,
        };
        if change.umr.get(UmrSegment::INLINE) {
            if !self.rest.is_empty() && change.context.get(Mkc::ACCESS_MODE_1_0) == 1 {
                self.peek::<PageEntry>()?;
            }
            list.0
                .push(Segment::Inline(std::mem::take(&mut self.rest).to_vec()));
        }
        Ok(Work::Umr(Box::new(change)))
    }
}

const NOP: u8 = 0x00;
const SEND_INVALIDATE: u8 = 0x01;
const WRITE: u8 = 0x08;
const WRITE_IMMEDIATE: u8 = 0x09;
const SEND: u8 = 0x0a;
const SEND_IMMEDIATE: u8 = 0x0b;
const LSO: u8 = 0x0e;
const READ: u8 = 0x10;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;
const UMR: u8 = 0x25;

impl SendWqe {
    /// A work request of which only the control segment is known.
    pub fn undecoded(index: u16, control: Control) -> Self {
        Self {
            index,
            control,
            work: Work::Malformed,
            xrc_srq: 0,
            data: Segments::default(),
        }
    }

    pub fn decode(
        &mut self,
        qp: &Qp,
        bytes: &[u8],
        parts: Option<&mut Parts>,
    ) -> Result<(), &'static str> {
        let mut reader = Reader { rest: bytes, parts };
        let control = reader.take::<Control>()?;
        if control.get(Control::INDEX) != self.index || control.get(Control::QPN) != qp.number {
            return Err("it bears another index or QP number");
        }
        let (service, opcode) = (qp.service, control.get(Control::OPCODE));
        if service == Service::Xrc && opcode != NOP {
            self.xrc_srq = reader.take::<XrcSegment>()?.get(XrcSegment::SRQ);
        }
        let work = match opcode {
            NOP => {
                reader.rest = &[];
                Work::Nop
            }
            UMR if !service.is_datagram() => reader.umr(&mut self.data)?,
            SEND | SEND_IMMEDIATE | LSO if service.is_datagram() => {
                reader.datagram(qp, opcode, &mut self.data)?
            }
            SEND if service.is_connected() => Work::Send(Extra::None),
            SEND_IMMEDIATE if service.is_connected() => Work::Send(Extra::Immediate),
            SEND_INVALIDATE if service.is_reliable() => Work::Send(Extra::Invalidate),
            WRITE if service.is_connected() => Work::Write(reader.remote()?, Extra::None),
            WRITE_IMMEDIATE if service.is_connected() => {
                Work::Write(reader.remote()?, Extra::Immediate)
            }
            READ if service.is_reliable() => Work::Read(reader.remote()?),
            COMPARE_SWAP | FETCH_ADD if service.is_reliable() => Work::Atomic {
                target: reader.remote()?,
                operands: reader.take()?,
                is_swap: opcode == COMPARE_SWAP,
            },
            _ => return Err("the QP's service type does not have its opcode"),
        };
        reader.data(&mut self.data)?;
        if work.fetches() && self.data.has_inline() {
            return Err("it reads into inline data");
        }
        self.work = work;
        Ok(())
    }
}
