// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Takes a process's structure apart, and writes a new one.

use super::{require, Facts, Name, Refusal, Scope};
use crate::{
    layout::{Field, Value},
    Layout,
};

pub(super) const TOO_SHORT: Refusal = "it is too short";
const UNKNOWN_BIT: Refusal = "it sets a field that is not allowed";

const PAGE_SIZE: u64 = 4096;
const DOORBELL_RECORD_SIZE: u64 = 8;

pub(super) struct Rewrite<L> {
    /// What is yet to be taken.
    given: L,
    written: L,
}

impl<L: Layout> Rewrite<L> {
    fn new(given: L) -> Self {
        Self {
            given,
            written: L::ZERO,
        }
    }

    /// Starts on a command, and returns the input that follows it.
    pub(super) fn command_and_tail(input: &[u8]) -> Result<(Self, &[u8]), Refusal> {
        let mut command = Self::new(L::from_prefix(input).ok_or(TOO_SHORT)?);
        let [opcode, uid] = const { [Field::<L, u16>::new(0, 16), Field::new(0x10, 16)] };
        command.keep(opcode);
        // The driver stamps its own.
        command.take(uid);
        Ok((command, &input[L::SIZE..]))
    }

    /// Starts on a command that only zeros may follow.
    pub(super) fn command(input: &[u8]) -> Result<Self, Refusal> {
        let (command, tail) = Self::command_and_tail(input)?;
        require_zeros(tail).map(|()| command)
    }

    /// Reads a field, and leaves it out of the new structure.
    pub(super) fn take<T: Value>(&mut self, field: Field<L, T>) -> T {
        let value = self.given.get(field);
        self.given.set(field, L::ZERO.get(field));
        value
    }

    /// Reads a field, and copies it to the new structure.
    pub(super) fn keep<T: Value + Copy>(&mut self, field: Field<L, T>) -> T {
        let value = self.take(field);
        self.written.set(field, value);
        value
    }

    /// Reads a field of the new structure.
    pub(super) fn kept<T: Value>(&self, field: Field<L, T>) -> T {
        self.written.get(field)
    }

    /// Keeps a field that may be `most` at most.
    pub(super) fn keep_up_to<T: Value + Copy + PartialOrd>(
        &mut self,
        field: Field<L, T>,
        most: T,
    ) -> Result<T, Refusal> {
        let value = self.keep(field);
        require(value <= most, "a value is beyond what the card allows").map(|()| value)
    }

    /// Writes `value`, whatever the process has put there.
    pub(super) fn replace<T: Value>(&mut self, field: Field<L, T>, value: T) {
        self.take(field);
        self.written.set(field, value);
    }

    /// Has `parse` rewrite the structure in a field.
    #[inline(never)]
    pub(super) fn nested<N: Layout, R>(
        &mut self,
        field: Field<L, N>,
        parse: impl FnOnce(&mut Rewrite<N>) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let mut inner = Rewrite::new(self.take(field));
        let result = parse(&mut inner)?;
        self.written.set(field, inner.finish()?);
        Ok(result)
    }

    /// Keeps the number of an object of the process.
    pub(super) fn claim(
        &mut self,
        scope: &mut impl Scope,
        field: Field<L, u32>,
        name: fn(u32) -> Name,
    ) -> Result<Facts, Refusal> {
        let name = name(self.keep(field));
        scope.claim(name).ok_or(match name {
            Name::Pd(_) => "the PD is not one of this context",
            Name::Uar(_) => "the UAR is not one of this context",
            Name::Cq(_) => "the CQ is not one of this context",
            Name::Srq(_) => "the SRQ is not one of this context",
            Name::Umem(_) => "the umem is not one of this context",
        })
    }

    /// Like [`Self::claim`], but a field that the card will not use may be zero.
    pub(super) fn claim_if(
        &mut self,
        is_used: bool,
        scope: &mut impl Scope,
        field: Field<L, u32>,
        name: fn(u32) -> Name,
    ) -> Result<Facts, Refusal> {
        match is_used || self.given.get(field) != 0 {
            true => self.claim(scope, field, name),
            false => Ok(Facts::None),
        }
    }

    /// Keeps the place of a queue of `size` bytes, and tells whether the card may write to it.
    pub(super) fn queue(
        &mut self,
        scope: &mut impl Scope,
        fields: UmemFields<L>,
        size: u64,
    ) -> Result<bool, Refusal> {
        self.range(scope, fields, size, PAGE_SIZE)
    }

    /// Keeps the place of a doorbell record, which the card only reads.
    pub(super) fn doorbell_record(
        &mut self,
        scope: &mut impl Scope,
        fields: UmemFields<L>,
    ) -> Result<(), Refusal> {
        self.range(scope, fields, DOORBELL_RECORD_SIZE, DOORBELL_RECORD_SIZE)
            .map(drop)
    }

    fn range(
        &mut self,
        scope: &mut impl Scope,
        (valid, id, offset): UmemFields<L>,
        size: u64,
        alignment: u64,
    ) -> Result<bool, Refusal> {
        // Without this bit the offset would be a DMA address. UCX leaves it to the driver.
        self.replace(valid, true);
        let Facts::Umem {
            page_offset,
            length,
            is_writable,
        } = self.claim(scope, id, Name::Umem)?
        else {
            return Err("it names no umem");
        };
        let offset = self.keep(offset);
        require(
            offset <= length && size <= length - offset,
            "a queue or doorbell record does not fit its umem",
        )?;
        require(
            offset.wrapping_add(page_offset.into()) % alignment == 0,
            "a queue or doorbell record is misaligned",
        )?;
        Ok(is_writable)
    }

    /// Returns the new structure, if nothing is left of the old.
    pub(super) fn finish(self) -> Result<L, Refusal> {
        require_zeros(self.given.as_bytes()).map(|()| self.written)
    }
}

/// Whether a umem is named, its number, and the offset in it.
pub(super) type UmemFields<L> = (Field<L, bool>, Field<L, u32>, Field<L, u64>);

pub(super) fn require_zeros(bytes: &[u8]) -> Result<(), Refusal> {
    require(bytes.iter().all(|&byte| byte == 0), UNKNOWN_BIT)
}
