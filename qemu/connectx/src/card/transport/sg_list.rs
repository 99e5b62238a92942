// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The scatter/gather list of a WQE, and the data that it points to.

use std::ops::Range;

use connectx::Layout;

use super::wq::DS;
use crate::card::formats::DataSeg;
use crate::card::mkey::{
    Access, AccessError, Accessor, Denied, MkeyAddr, TERMINATE_SCATTER_LIST_MKEY,
};
use crate::card::Card;

#[derive(Clone)]
pub enum Sge {
    Inline(Vec<u8>),
    Memory { start: MkeyAddr, length: u64 },
}

impl Sge {
    pub fn memory(segment: &DataSeg) -> Result<Self, &'static str> {
        let start = MkeyAddr {
            mkey: segment.get(DataSeg::LKEY),
            address: segment.get(DataSeg::ADDR),
        };
        match segment.get(DataSeg::BYTE_COUNT) {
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
#[derive(Clone, Default)]
pub struct SgList(pub Vec<Sge>);

impl SgList {
    pub fn of_receive(entry: &[u8]) -> Result<Self, &'static str> {
        let segments = entry.chunks(DS).filter_map(DataSeg::from_prefix);
        let segments = segments
            .take_while(|segment| segment.get(DataSeg::LKEY) != TERMINATE_SCATTER_LIST_MKEY);
        segments
            .map(|segment| Sge::memory(&segment))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(Sge::len).sum()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The first `len` bytes of a scatter list.
    pub fn truncated(&self, len: u64) -> Self {
        let parts = self
            .chunks(0, len as usize)
            .filter_map(|(segment, _, range)| match *segment {
                Sge::Memory { start, .. } => Some(Sge::Memory {
                    start,
                    length: range.len() as u64,
                }),
                Sge::Inline(_) => None,
            });
        Self(parts.collect())
    }

    pub fn has_inline(&self) -> bool {
        self.0
            .iter()
            .any(|segment| matches!(segment, Sge::Inline(_)))
    }

    /// The SGEs that hold `len` bytes from `offset`: each with the offset in it, and the part
    /// of those bytes that it holds.
    fn chunks(
        &self,
        mut offset: u64,
        len: usize,
    ) -> impl Iterator<Item = (&Sge, u64, Range<usize>)> {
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
    pub(in crate::card) fn gather(
        &mut self,
        accessor: Accessor,
        list: &SgList,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>, AccessError> {
        let mut data = vec![0; len];
        for (segment, skip, range) in list.chunks(offset, len) {
            let part = &mut data[range];
            match segment {
                Sge::Inline(bytes) => part.copy_from_slice(&bytes[skip as usize..][..part.len()]),
                Sge::Memory { start, .. } => {
                    self.read_data(accessor, start.plus(skip), part, Access::LocalRead)?
                }
            }
        }
        Ok(data)
    }

    pub(in crate::card) fn scatter(
        &mut self,
        accessor: Accessor,
        list: &SgList,
        offset: u64,
        data: &[u8],
    ) -> Result<(), AccessError> {
        for (segment, skip, range) in list.chunks(offset, data.len()) {
            if let Sge::Memory { start, .. } = segment {
                self.write_data(accessor, start.plus(skip), &data[range], Access::LocalWrite)?;
            }
        }
        Ok(())
    }

    /// Checks that the first `len` bytes could be scattered.
    pub(super) fn check_scatter(
        &self,
        accessor: Accessor,
        list: &SgList,
        len: usize,
    ) -> Result<(), Denied> {
        list.chunks(0, len)
            .try_for_each(|(segment, _, range)| match segment {
                Sge::Memory { start, .. } => {
                    self.check_mkey(accessor, *start, range.len() as u64, Access::LocalWrite)
                }
                Sge::Inline(_) => Ok(()),
            })
    }
}
