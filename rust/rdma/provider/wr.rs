// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work requests (WRs) that ULPs post.
//!
//! A driver looks at the next WR, writes it to its queue as a WQE, and then accepts it. When it
//! stops, the user learns that the first WR not accepted has failed.
//!
//! C callers set only the fields that an operation needs, so WRs are read field by field.

use super::{
    ah::AhObject, mr::MrObject, object::status, ticket::Ledger, DeviceOps, SigAttrs, Ticket,
};
use crate::{Access, QpType, SendFlags};
use core::{marker::PhantomData, slice};
use kernel::prelude::*;

/// A scatter/gather element. It has the layout of `struct ib_sge`.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

kernel::static_assert!(size_of::<Sge>() == size_of::<sys::ib_sge>());

/// # Safety
///
/// `list` must have `count` entries throughout `'a`, if that is positive.
#[inline]
pub(super) unsafe fn sg_list<'a>(list: *const sys::ib_sge, count: c_int) -> &'a [Sge] {
    match usize::try_from(count) {
        // SAFETY: By the requirement.
        Ok(count @ 1..) => unsafe { slice::from_raw_parts(list.cast(), count) },
        _ => &[],
    }
}

/// Reports `outcome`, and the first WR that is left as the one that failed.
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

/// A list of receive WRs.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid throughout `'a`.
pub struct RecvWrList<'a> {
    next: *const sys::ib_recv_wr,
    ledger: &'a Ledger,
}

/// The first receive WR that is not yet accepted.
pub struct RecvWr<'r, 'a>(&'r mut RecvWrList<'a>);

impl<'a> RecvWrList<'a> {
    /// # Safety
    ///
    /// `first` and `bad` must be the arguments of a post to the queue that has `ledger`.
    #[inline]
    pub(crate) unsafe fn offer(
        ledger: &Ledger,
        first: *const sys::ib_recv_wr,
        bad: *mut *const sys::ib_recv_wr,
        post: impl FnOnce(&mut RecvWrList<'_>) -> Result,
    ) -> c_int {
        let mut wrs = RecvWrList {
            next: first,
            ledger,
        };
        let outcome = post(&mut wrs);
        // SAFETY: By the requirement.
        unsafe { conclude(outcome, wrs.next, bad) }
    }

    /// Returns the first WR that is not yet accepted.
    #[inline]
    pub fn peek(&mut self) -> Option<RecvWr<'_, 'a>> {
        (!self.next.is_null()).then_some(RecvWr(self))
    }
}

impl RecvWr<'_, '_> {
    /// The SGEs that take the message.
    #[inline]
    pub fn sg_list(&self) -> &[Sge] {
        // SAFETY: `peek` found a WR.
        unsafe { sg_list((*self.0.next).sg_list, (*self.0.next).num_sge) }
    }

    /// Takes on the WR.
    #[inline]
    pub fn accept(self) -> Ticket {
        let raw = self.0.next;
        let room = self
            .sg_list()
            .iter()
            .fold(0, |sum, sge| sge.length.saturating_add(sum));
        // SAFETY: `peek` found a WR.
        let (wr_id, next) = unsafe { (sys::member!(*raw, ib_recv_wr::wr_id), (*raw).next) };
        self.0.next = next;
        self.0.ledger.issue(wr_id, true, room)
    }
}

/// The target of an RDMA or atomic operation.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct RemoteAddr {
    pub addr: u64,
    pub rkey: u32,
}

/// The fields of a WR on a UD QP.
#[allow(missing_docs)]
pub struct UdWr<'a, D: DeviceOps> {
    pub ah: &'a D::Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    /// The P_Key index with which QP1 sends it. Zero on other QPs.
    pub pkey_index: u16,
}

/// An FRWR: it makes an MR valid, with the memory last mapped to it.
#[allow(missing_docs)]
pub struct RegWr<'a, D: DeviceOps> {
    pub mr: &'a D::Mr,
    pub key: u32,
    pub access: Access,
    pub iova: u64,
    pub length: u64,
    pub page_size: u32,
    /// How many pages or SGEs were set.
    pub ndescs: u32,
    /// The lkey with which the MR's PD reads DMA addresses.
    pub local_dma_lkey: u32,
}

/// What a send WR does.
#[allow(missing_docs)]
pub enum WrOp<'a, D: DeviceOps> {
    Send {
        imm_data: Option<u32>,
    },
    SendWithInv {
        rkey: u32,
    },
    /// Sends a TCP payload in packets of `mss` bytes, each after its own form of `header`.
    Lso {
        header: &'a [u8],
        mss: u16,
    },
    RdmaWrite {
        remote: RemoteAddr,
        imm_data: Option<u32>,
    },
    RdmaRead {
        remote: RemoteAddr,
    },
    AtomicCmpAndSwp {
        remote: RemoteAddr,
        compare: u64,
        swap: u64,
    },
    AtomicFetchAndAdd {
        remote: RemoteAddr,
        add: u64,
    },
    RegMr(RegWr<'a, D>),
    RegMrIntegrity(RegWr<'a, D>, SigAttrs),
    LocalInv {
        rkey: u32,
    },
}

/// A list of send WRs.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid throughout `'a`, for a QP of `qp_type` of a device
/// of `D`.
pub struct SendWrList<'a, D> {
    next: *const sys::ib_send_wr,
    ledger: &'a Ledger,
    qp_type: QpType,
    sq_sig_all: bool,
    device: PhantomData<fn(D) -> D>,
}

/// The first send WR that is not yet accepted.
pub struct SendWr<'r, 'a, D>(&'r mut SendWrList<'a, D>);

impl<'a, D: DeviceOps> SendWrList<'a, D> {
    /// # Safety
    ///
    /// `first` and `bad` must be the arguments of a post to the QP of a device of `D` that the
    /// other arguments describe.
    #[inline]
    pub(crate) unsafe fn offer(
        ledger: &Ledger,
        qp_type: QpType,
        sq_sig_all: bool,
        first: *const sys::ib_send_wr,
        bad: *mut *const sys::ib_send_wr,
        post: impl FnOnce(&mut SendWrList<'_, D>) -> Result,
    ) -> c_int {
        let mut wrs = SendWrList {
            next: first,
            ledger,
            qp_type,
            sq_sig_all,
            device: PhantomData,
        };
        let outcome = post(&mut wrs);
        // SAFETY: By the requirement.
        unsafe { conclude(outcome, wrs.next, bad) }
    }

    /// Returns the first WR that is not yet accepted.
    #[inline]
    pub fn peek(&mut self) -> Option<SendWr<'_, 'a, D>> {
        (!self.next.is_null()).then_some(SendWr(self))
    }
}

impl<D: DeviceOps> SendWr<'_, '_, D> {
    /// The WR's options, with `SIGNALED` if the QP implies that.
    #[inline]
    pub fn send_flags(&self) -> SendFlags {
        // SAFETY: `peek` found a WR.
        SendFlags(unsafe { (*self.0.next).send_flags } as u32)
            | SendFlags::SIGNALED.when(self.0.sq_sig_all)
    }

    #[inline]
    fn opcode(&self) -> u32 {
        // SAFETY: `peek` found a WR.
        unsafe { (*self.0.next).opcode }
    }

    #[inline]
    fn is_datagram(&self) -> bool {
        matches!(self.0.qp_type, QpType::Smi | QpType::Gsi | QpType::Ud)
    }

    /// What the WR does. Fails if the type of QP has no such operation.
    #[inline]
    pub fn operation(&self) -> Result<WrOp<'_, D>> {
        let (raw, qp_type) = (self.0.next, self.0.qp_type);
        let reliable = matches!(qp_type, QpType::Rc | QpType::XrcIni);
        let connected = reliable || qp_type == QpType::Uc;
        let (rdma, atomic) = (
            raw.cast::<sys::ib_rdma_wr>(),
            raw.cast::<sys::ib_atomic_wr>(),
        );
        // SAFETY: `peek` found a WR. Its opcode, on this type of QP, says which larger structure it
        // starts and which fields are set. The caller keeps what those point to alive.
        unsafe {
            let imm_data = || Some(u32::from_be((*raw).ex.imm_data));
            let remote = || RemoteAddr {
                addr: (*rdma).remote_addr,
                rkey: (*rdma).rkey,
            };
            let operand = || RemoteAddr {
                addr: (*atomic).remote_addr,
                rkey: (*atomic).rkey,
            };
            Ok(match self.opcode() {
                sys::ib_wr_opcode_IB_WR_SEND => WrOp::Send { imm_data: None },
                sys::ib_wr_opcode_IB_WR_SEND_WITH_IMM => WrOp::Send {
                    imm_data: imm_data(),
                },
                sys::ib_wr_opcode_IB_WR_SEND_WITH_INV if reliable => WrOp::SendWithInv {
                    rkey: (*raw).ex.invalidate_rkey,
                },
                sys::ib_wr_opcode_IB_WR_LSO if qp_type == QpType::Ud => {
                    let ud = raw.cast::<sys::ib_ud_wr>();
                    let length = usize::try_from((*ud).hlen)
                        .ok()
                        .filter(|&length| length > 0);
                    let header = slice::from_raw_parts((*ud).header.cast(), length.ok_or(EINVAL)?);
                    WrOp::Lso {
                        header,
                        mss: (*ud).mss.try_into()?,
                    }
                }
                sys::ib_wr_opcode_IB_WR_RDMA_WRITE if connected => WrOp::RdmaWrite {
                    remote: remote(),
                    imm_data: None,
                },
                sys::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM if connected => WrOp::RdmaWrite {
                    remote: remote(),
                    imm_data: imm_data(),
                },
                sys::ib_wr_opcode_IB_WR_RDMA_READ if reliable => {
                    WrOp::RdmaRead { remote: remote() }
                }
                sys::ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP if reliable => WrOp::AtomicCmpAndSwp {
                    remote: operand(),
                    compare: (*atomic).compare_add,
                    swap: (*atomic).swap,
                },
                sys::ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD if reliable => {
                    WrOp::AtomicFetchAndAdd {
                        remote: operand(),
                        add: (*atomic).compare_add,
                    }
                }
                opcode @ (sys::ib_wr_opcode_IB_WR_REG_MR
                | sys::ib_wr_opcode_IB_WR_REG_MR_INTEGRITY)
                    if reliable =>
                {
                    let reg_wr = raw.cast::<sys::ib_reg_wr>();
                    let mr = (*reg_wr).mr;
                    let data = MrObject::<D>::get(mr);
                    let reg = RegWr {
                        mr: &data.mr,
                        key: (*reg_wr).key,
                        access: Access((*reg_wr).access as u32),
                        iova: (*mr).iova,
                        length: (*mr).length,
                        page_size: (*mr).page_size,
                        ndescs: data.ndescs(),
                        local_dma_lkey: (*(*mr).pd).local_dma_lkey,
                    };
                    match opcode {
                        sys::ib_wr_opcode_IB_WR_REG_MR => WrOp::RegMr(reg),
                        _ => WrOp::RegMrIntegrity(reg, SigAttrs::of::<D>(mr)?),
                    }
                }
                sys::ib_wr_opcode_IB_WR_LOCAL_INV if reliable => WrOp::LocalInv {
                    rkey: (*raw).ex.invalidate_rkey,
                },
                _ => return Err(EOPNOTSUPP),
            })
        }
    }

    /// Where the WR goes, if it is a datagram.
    #[inline]
    pub fn ud(&self) -> Option<UdWr<'_, D>> {
        let ud = self.0.next.cast::<sys::ib_ud_wr>();
        // SAFETY: Every WR on such a QP is an `ib_ud_wr` with a live AH.
        self.is_datagram().then(|| unsafe {
            UdWr {
                ah: &AhObject::<D>::get((*ud).ah).ah,
                remote_qpn: (*ud).remote_qpn,
                remote_qkey: (*ud).remote_qkey,
                pkey_index: if self.0.qp_type == QpType::Gsi {
                    (*ud).pkey_index
                } else {
                    0
                },
            }
        })
    }

    /// The SGEs. For an inline WR, use [`Self::inline_data`].
    #[inline]
    pub fn sg_list(&self) -> &[Sge] {
        match self.opcode() {
            sys::ib_wr_opcode_IB_WR_REG_MR
            | sys::ib_wr_opcode_IB_WR_REG_MR_INTEGRITY
            | sys::ib_wr_opcode_IB_WR_LOCAL_INV => &[],
            // SAFETY: `peek` found a WR, and it is of a kind that has a list.
            _ => unsafe { sg_list((*self.0.next).sg_list, (*self.0.next).num_sge) },
        }
    }

    /// The bytes to send, if they are to be copied into the WQE.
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
        (sends_data && self.send_flags().contains(SendFlags::INLINE)).then(|| {
            self.sg_list()
                .iter()
                .filter(|sge| sge.length > 0)
                .map(|sge| {
                    // SAFETY: The SGEs of an inline WR are kernel memory, lent for the call. No
                    // process can post through the kernel: that command is never enabled.
                    unsafe { slice::from_raw_parts(sge.addr as *const u8, sge.length as usize) }
                })
        })
    }

    /// Takes on the WR.
    #[inline]
    pub fn accept(self) -> Ticket {
        let (raw, signaled) = (self.0.next, self.send_flags().contains(SendFlags::SIGNALED));
        // SAFETY: `peek` found a WR.
        let (wr_id, next) = unsafe { (sys::member!(*raw, ib_send_wr::wr_id), (*raw).next) };
        self.0.next = next;
        self.0.ledger.issue(wr_id, signaled, u32::MAX)
    }
}
