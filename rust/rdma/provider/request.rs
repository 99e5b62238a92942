// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requests that kernel users post.
//!
//! A driver looks at the next request, writes it to its queue, and then accepts it. When it stops,
//! the user learns that the first request not accepted has failed.
//!
//! C callers set only the fields that an operation needs, so requests are read field by field.

use super::{
    address_handle::AhObject, mr::MrObject, object::status, ticket::Ledger, Device, Ticket,
};
use crate::{Access, QpType, SendFlags};
use core::{marker::PhantomData, slice};
use kernel::prelude::*;

/// A piece of registered memory. It has the layout of `struct ib_sge`.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Piece {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

kernel::static_assert!(size_of::<Piece>() == size_of::<sys::ib_sge>());

/// # Safety
///
/// `list` must have `count` entries throughout `'a`, if that is positive.
#[inline]
unsafe fn pieces<'a>(list: *const sys::ib_sge, count: c_int) -> &'a [Piece] {
    match usize::try_from(count) {
        // SAFETY: By the requirement.
        Ok(count @ 1..) => unsafe { slice::from_raw_parts(list.cast(), count) },
        _ => &[],
    }
}

/// Reports `outcome`, and the first request that is left as the one that failed.
///
/// # Safety
///
/// `bad` must be writable.
#[inline]
unsafe fn conclude<T>(outcome: Result, left: *const T, bad: *mut *const T) -> c_int {
    if left.is_null() {
        return 0;
    }
    // SAFETY: By the requirement.
    unsafe { bad.write(left) };
    status(|| outcome.and(Err(EIO)))
}

/// A list of receive requests.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid throughout `'a`.
pub struct ReceiveRequests<'a> {
    next: *const sys::ib_recv_wr,
    ledger: &'a Ledger,
}

/// The first receive request that is not yet accepted.
pub struct ReceiveRequest<'r, 'a>(&'r mut ReceiveRequests<'a>);

impl<'a> ReceiveRequests<'a> {
    /// # Safety
    ///
    /// `first` and `bad` must be the arguments of a post to the queue that has `ledger`.
    #[inline]
    pub(super) unsafe fn offer(
        ledger: &Ledger,
        first: *const sys::ib_recv_wr,
        bad: *mut *const sys::ib_recv_wr,
        post: impl FnOnce(&mut ReceiveRequests<'_>) -> Result,
    ) -> c_int {
        let mut requests = ReceiveRequests {
            next: first,
            ledger,
        };
        let outcome = post(&mut requests);
        // SAFETY: By the requirement.
        unsafe { conclude(outcome, requests.next, bad) }
    }

    /// Returns the first request that is not yet accepted.
    #[inline]
    pub fn peek(&mut self) -> Option<ReceiveRequest<'_, 'a>> {
        (!self.next.is_null()).then_some(ReceiveRequest(self))
    }
}

impl ReceiveRequest<'_, '_> {
    /// Where the message goes.
    #[inline]
    pub fn pieces(&self) -> &[Piece] {
        // SAFETY: `peek` found a request.
        unsafe { pieces((*self.0.next).sg_list, (*self.0.next).num_sge) }
    }

    /// Takes on the request.
    #[inline]
    pub fn accept(self) -> Ticket {
        let raw = self.0.next;
        let room = self
            .pieces()
            .iter()
            .fold(0, |sum, piece| piece.length.saturating_add(sum));
        // SAFETY: `peek` found a request.
        let (wr_id, next) = unsafe { ((*raw).__bindgen_anon_1.wr_id, (*raw).next) };
        self.0.next = next;
        self.0.ledger.issue(wr_id, true, room)
    }
}

/// Memory of the peer.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// Where a datagram goes.
#[allow(missing_docs)]
pub struct Destination<'a, D: Device> {
    pub handle: &'a D::Ah,
    pub qp_number: u32,
    pub qkey: u32,
    /// The partition in which QP1 sends it. Zero on other queue pairs.
    pub pkey_index: u16,
}

/// Makes a region valid, with the memory last mapped to it.
#[allow(missing_docs)]
pub struct FastRegistration<'a, D: Device> {
    pub region: &'a D::Mr,
    pub key: u32,
    pub access: Access,
    pub iova: u64,
    pub length: u64,
    pub page_size: u32,
    /// How many pages or pieces were set.
    pub entries: u32,
    /// The key with which the region's domain reads bus addresses.
    pub bus_key: u32,
}

/// What a send request does.
#[allow(missing_docs)]
pub enum Operation<'a, D: Device> {
    Send {
        immediate: Option<u32>,
    },
    SendAndInvalidate {
        key: u32,
    },
    /// Sends a TCP payload in packets of `mss` bytes, each after its own form of `header`.
    Segment {
        header: &'a [u8],
        mss: u16,
    },
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    Read {
        remote: Remote,
    },
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    Register(FastRegistration<'a, D>),
    Invalidate {
        key: u32,
    },
}

/// A list of send requests.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid throughout `'a`, for a `kind` of queue pair of a
/// device of `D`.
pub struct SendRequests<'a, D> {
    next: *const sys::ib_send_wr,
    ledger: &'a Ledger,
    kind: QpType,
    signal_all: bool,
    device: PhantomData<fn(D) -> D>,
}

/// The first send request that is not yet accepted.
pub struct SendRequest<'r, 'a, D>(&'r mut SendRequests<'a, D>);

impl<'a, D: Device> SendRequests<'a, D> {
    /// # Safety
    ///
    /// `first` and `bad` must be the arguments of a post to the queue pair of a device of `D` that
    /// the other arguments describe.
    #[inline]
    pub(super) unsafe fn offer(
        ledger: &Ledger,
        kind: QpType,
        signal_all: bool,
        first: *const sys::ib_send_wr,
        bad: *mut *const sys::ib_send_wr,
        post: impl FnOnce(&mut SendRequests<'_, D>) -> Result,
    ) -> c_int {
        let mut requests = SendRequests {
            next: first,
            ledger,
            kind,
            signal_all,
            device: PhantomData,
        };
        let outcome = post(&mut requests);
        // SAFETY: By the requirement.
        unsafe { conclude(outcome, requests.next, bad) }
    }

    /// Returns the first request that is not yet accepted.
    #[inline]
    pub fn peek(&mut self) -> Option<SendRequest<'_, 'a, D>> {
        (!self.next.is_null()).then_some(SendRequest(self))
    }
}

impl<D: Device> SendRequest<'_, '_, D> {
    /// The request's options, with `SIGNALED` if the queue pair implies that.
    #[inline]
    pub fn flags(&self) -> SendFlags {
        // SAFETY: `peek` found a request.
        SendFlags(unsafe { (*self.0.next).send_flags } as u32)
            | SendFlags::SIGNALED.when(self.0.signal_all)
    }

    #[inline]
    fn opcode(&self) -> u32 {
        // SAFETY: `peek` found a request.
        unsafe { (*self.0.next).opcode }
    }

    #[inline]
    fn is_datagram(&self) -> bool {
        matches!(self.0.kind, QpType::Smi | QpType::Gsi | QpType::Ud)
    }

    /// What the request does. Fails if the kind of queue pair has no such operation.
    #[inline]
    pub fn operation(&self) -> Result<Operation<'_, D>> {
        let (raw, kind) = (self.0.next, self.0.kind);
        let reliable = matches!(kind, QpType::Rc | QpType::XrcInitiator);
        let connected = reliable || kind == QpType::Uc;
        let (rdma, atomic) = (
            raw.cast::<sys::ib_rdma_wr>(),
            raw.cast::<sys::ib_atomic_wr>(),
        );
        // SAFETY: `peek` found a request. Its opcode, on this kind of queue pair, says which larger
        // structure it starts and which fields are set. The caller keeps what those point to alive.
        unsafe {
            let immediate = || Some(u32::from_be((*raw).ex.imm_data));
            let remote = || Remote {
                address: (*rdma).remote_addr,
                key: (*rdma).rkey,
            };
            let operand = || Remote {
                address: (*atomic).remote_addr,
                key: (*atomic).rkey,
            };
            Ok(match self.opcode() {
                sys::ib_wr_opcode_IB_WR_SEND => Operation::Send { immediate: None },
                sys::ib_wr_opcode_IB_WR_SEND_WITH_IMM => Operation::Send {
                    immediate: immediate(),
                },
                sys::ib_wr_opcode_IB_WR_SEND_WITH_INV if reliable => Operation::SendAndInvalidate {
                    key: (*raw).ex.invalidate_rkey,
                },
                sys::ib_wr_opcode_IB_WR_LSO if kind == QpType::Ud => {
                    let ud = raw.cast::<sys::ib_ud_wr>();
                    let length = usize::try_from((*ud).hlen)
                        .ok()
                        .filter(|&length| length > 0);
                    let header = slice::from_raw_parts((*ud).header.cast(), length.ok_or(EINVAL)?);
                    Operation::Segment {
                        header,
                        mss: (*ud).mss.try_into()?,
                    }
                }
                sys::ib_wr_opcode_IB_WR_RDMA_WRITE if connected => Operation::Write {
                    remote: remote(),
                    immediate: None,
                },
                sys::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM if connected => Operation::Write {
                    remote: remote(),
                    immediate: immediate(),
                },
                sys::ib_wr_opcode_IB_WR_RDMA_READ if reliable => {
                    Operation::Read { remote: remote() }
                }
                sys::ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP if reliable => Operation::CompareSwap {
                    remote: operand(),
                    compare: (*atomic).compare_add,
                    swap: (*atomic).swap,
                },
                sys::ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD if reliable => Operation::FetchAdd {
                    remote: operand(),
                    add: (*atomic).compare_add,
                },
                sys::ib_wr_opcode_IB_WR_REG_MR if reliable => {
                    let registration = raw.cast::<sys::ib_reg_wr>();
                    let mr = (*registration).mr;
                    let slot = MrObject::<D>::get(mr);
                    Operation::Register(FastRegistration {
                        region: &slot.mr,
                        key: (*registration).key,
                        access: Access((*registration).access as u32),
                        iova: (*mr).iova,
                        length: (*mr).length,
                        page_size: (*mr).page_size,
                        entries: slot.entries(),
                        bus_key: (*(*mr).pd).local_dma_lkey,
                    })
                }
                sys::ib_wr_opcode_IB_WR_LOCAL_INV if reliable => Operation::Invalidate {
                    key: (*raw).ex.invalidate_rkey,
                },
                _ => return Err(EOPNOTSUPP),
            })
        }
    }

    /// Where the request goes, if it is a datagram.
    #[inline]
    pub fn destination(&self) -> Option<Destination<'_, D>> {
        let ud = self.0.next.cast::<sys::ib_ud_wr>();
        // SAFETY: Every request on such a queue pair is an `ib_ud_wr` with a live handle.
        self.is_datagram().then(|| unsafe {
            Destination {
                handle: &AhObject::<D>::get((*ud).ah).0,
                qp_number: (*ud).remote_qpn,
                qkey: (*ud).remote_qkey,
                pkey_index: if self.0.kind == QpType::Gsi {
                    (*ud).pkey_index
                } else {
                    0
                },
            }
        })
    }

    /// The local memory. For an inline request, use [`Self::inline_data`].
    #[inline]
    pub fn pieces(&self) -> &[Piece] {
        match self.opcode() {
            sys::ib_wr_opcode_IB_WR_REG_MR | sys::ib_wr_opcode_IB_WR_LOCAL_INV => &[],
            // SAFETY: `peek` found a request, and it is of a kind that has a list.
            _ => unsafe { pieces((*self.0.next).sg_list, (*self.0.next).num_sge) },
        }
    }

    /// The bytes to send, if they are to be copied into the queue.
    #[inline]
    pub fn inline_data(&self) -> Option<impl Iterator<Item = &[u8]> + Clone> {
        let sends_data = matches!(
            self.opcode(),
            sys::ib_wr_opcode_IB_WR_SEND
                | sys::ib_wr_opcode_IB_WR_SEND_WITH_IMM
                | sys::ib_wr_opcode_IB_WR_SEND_WITH_INV
                | sys::ib_wr_opcode_IB_WR_RDMA_WRITE
                | sys::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM
        );
        (sends_data && self.flags().contains(SendFlags::INLINE)).then(|| {
            self.pieces()
                .iter()
                .filter(|piece| piece.length > 0)
                .map(|piece| {
                    // SAFETY: The pieces of an inline request are kernel memory, lent for the call.
                    // No process can post through the kernel: that command is never enabled.
                    unsafe {
                        slice::from_raw_parts(piece.address as *const u8, piece.length as usize)
                    }
                })
        })
    }

    /// Takes on the request.
    #[inline]
    pub fn accept(self) -> Ticket {
        let (raw, signaled) = (self.0.next, self.flags().contains(SendFlags::SIGNALED));
        // SAFETY: `peek` found a request.
        let (wr_id, next) = unsafe { ((*raw).__bindgen_anon_1.wr_id, (*raw).next) };
        self.0.next = next;
        self.0.ledger.issue(wr_id, signaled, u32::MAX)
    }
}
