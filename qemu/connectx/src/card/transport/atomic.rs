// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Atomic operations at the responder. Memory holds little-endian numbers, as the host does, and
//! WQEs and packets hold big-endian ones.

use connectx::ifc::{AtomicCaps, Qpc, QueryQCounterOut as Counter};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::{Operation, Packet};

use super::page_fault::{Cause, RemoteAccess};
use super::responses::{enabled, valid, Rejection};
use crate::card::cmd::{require, CmdError};
use crate::card::mkey::{Access, Accessor, MkeyAddr};
use crate::card::qp::{Qp, ServiceType};
use crate::card::Card;

/// The `atomic_mode` that allows masked atomics of 8 bytes alone. A lower one allows none, and a
/// higher one is the logarithm of the largest size.
const ONLY_8_BYTES: u8 = 2;
/// The bits of `atomic_operations` for the two masked operations.
const MASKED_OPERATIONS: u16 = 0b1100;

/// How many operands a masked atomic has: the swap, the comparison and a mask for each, or else
/// the addend and the boundaries.
pub fn masked_operand_count(is_swap: bool) -> usize {
    if is_swap {
        4
    } else {
        2
    }
}

fn masked_compare_swap(old: &[u8], operands: &[u8]) -> Option<Vec<u8>> {
    let [swap, compare, swap_mask, compare_mask] =
        [0, 1, 2, 3].map(|at| &operands[at * old.len()..]);
    let is_equal = (0..old.len()).all(|at| (old[at] ^ compare[at]) & compare_mask[at] == 0);
    let new = (0..old.len()).map(|at| old[at] & !swap_mask[at] | swap[at] & swap_mask[at]);
    is_equal.then(|| new.collect())
}

/// A boundary marks the top bit of a field, out of which nothing is carried.
fn masked_fetch_add(old: &[u8], operands: &[u8]) -> Vec<u8> {
    let (addend, boundaries) = operands.split_at(old.len());
    let (mut new, mut carry) = (vec![0; old.len()], 0);
    for at in (0..old.len()).rev() {
        let tops = boundaries[at];
        let sum = u16::from(old[at] & !tops) + u16::from(addend[at] & !tops) + carry;
        new[at] = sum as u8 ^ (old[at] ^ addend[at]) & tops;
        carry = sum >> 8;
    }
    new
}

/// What the memory is to hold, unless it stays as it is.
fn result(packet: &Packet, old: &[u8]) -> Option<Vec<u8>> {
    let operand = packet.atomic.swap_or_add.to_be_bytes();
    match packet.bth.opcode.operation {
        Operation::MaskedCompareSwap => masked_compare_swap(old, &packet.payload),
        Operation::MaskedFetchAdd => Some(masked_fetch_add(old, &packet.payload)),
        Operation::FetchAdd => Some(masked_fetch_add(old, &[operand, [0; 8]].concat())),
        _ => (old == packet.atomic.compare.to_be_bytes()).then(|| operand.to_vec()),
    }
}

impl Card {
    /// The sizes of the masked atomics that are offered. Each size is its own bit.
    fn masked_sizes(&self, field: Field<AtomicCaps, u16>) -> u16 {
        let caps = &self.firmware.atomic_caps;
        match caps.get(AtomicCaps::ATOMIC_OPERATIONS) & MASKED_OPERATIONS {
            MASKED_OPERATIONS => caps.get(field),
            _ => 0,
        }
    }

    pub(super) fn offers_masked_atomic(&self, qp: &Qp, size: usize) -> bool {
        let sizes = self.masked_sizes(match qp.service {
            ServiceType::Dci | ServiceType::Dcr => AtomicCaps::ATOMIC_SIZE_DC,
            _ => AtomicCaps::ATOMIC_SIZE_QP,
        });
        size.is_power_of_two() && usize::from(sizes) & size != 0
    }

    pub(in crate::card) fn check_atomic_mode(
        &self,
        mode: u8,
        sizes: Field<AtomicCaps, u16>,
    ) -> Result<(), CmdError> {
        require!(
            mode <= ONLY_8_BYTES || self.masked_sizes(sizes) >> mode != 0,
            "atomic_mode is {mode}, and no masked atomic of that size is offered"
        );
        Ok(())
    }

    /// Where a request acts, and on how many bytes.
    fn atomic_target(&self, qp: &Qp, packet: &Packet) -> Result<(MkeyAddr, usize), Rejection> {
        let operation = packet.bth.opcode.operation;
        if !operation.is_masked_atomic() {
            let (mkey, address) = (packet.atomic.rkey, packet.atomic.address);
            return Ok((MkeyAddr { mkey, address }, 8));
        }
        let size = packet.reth.length as usize;
        let is_allowed = match qp.context.get(Qpc::ATOMIC_MODE) {
            ..ONLY_8_BYTES => false,
            ONLY_8_BYTES => size == 8,
            mode => size <= 1 << mode,
        };
        valid(
            is_allowed && self.offers_masked_atomic(qp, size),
            "the QP takes no masked atomic of that size",
        )?;
        let count = masked_operand_count(operation == Operation::MaskedCompareSwap);
        valid(
            packet.payload.len() == count * size,
            "the operands have the wrong size",
        )?;
        let (mkey, address) = (packet.reth.rkey, packet.reth.address);
        Ok((MkeyAddr { mkey, address }, size))
    }

    /// Carries out a request, and returns what the memory held.
    pub(super) fn receive_atomic(
        &mut self,
        qp: &Qp,
        accessor: Accessor,
        packet: &Packet,
    ) -> Result<Vec<u8>, Rejection> {
        let (target, size) = self.atomic_target(qp, packet)?;
        valid(
            target.address % size as u64 == 0,
            "the address is not aligned",
        )?;
        enabled(qp.context.get(Qpc::RAE))?;
        Self::check_depth(qp)?;
        let cause = Cause::Remote(RemoteAccess::whole(Access::Atomic, target, size as u64));
        let mut old = vec![0; size];
        self.read_data(accessor, target, &mut old, Access::Atomic)
            .map_err(|error| Rejection::of(error, cause))?;
        old.reverse();
        if let Some(mut new) = result(packet, &old) {
            new.reverse();
            self.write_data(accessor, target, &new, Access::Atomic)
                .map_err(|error| Rejection::Access(error.reason()))?;
        }
        self.count(qp, Counter::RX_ATOMIC_REQUESTS);
        Ok(old)
    }
}

#[test]
fn an_addition_carries_within_each_field_and_not_out_of_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (old, addend, split) = (random.u64(..), random.u64(..), random.u32(..64));
        let low = u64::MAX >> (63 - split);
        let operands = [addend.to_be_bytes(), (1u64 << split).to_be_bytes()].concat();
        let expected = old.wrapping_add(addend) & low | (old & !low).wrapping_add(addend & !low);
        assert_eq!(
            masked_fetch_add(&old.to_be_bytes(), &operands),
            expected.to_be_bytes()
        );
    }
}
