// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues (CQs), and the work completions that ULPs poll.

use super::{
    device::driver,
    events::EventGuard,
    object::{status, Object},
    CqEvents, DeviceOps, QpHandle, Ticket,
};
use crate::{uverbs::User, WcFlags, WcOpcode, WcStatus};
use core::mem::MaybeUninit;
use kernel::{error::from_result, prelude::*};

/// A CQ.
pub trait Cq<D: DeviceOps>: Sized + Send + Sync {
    /// Creates a CQ.
    fn create_cq(
        device: &D,
        init_attr: CqInitAttr,
        user: Option<User<'_, D>>,
    ) -> impl PinInit<Self, Error>;

    /// How many CQEs the CQ holds.
    fn cqe(&self) -> u32;

    /// Moves a process's CQ to a ring that holds `cqe` CQEs.
    fn resize_cq(&self, _device: &D, _cqe: u32, _user: User<'_, D>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Delays an event until there are `count` CQEs, or for `period` microseconds.
    fn modify_cq(&self, _device: &D, _count: u16, _period: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Moves work completions to `out`, until that is full. May not sleep.
    fn poll_cq(&self, out: &mut WcArray<'_>) -> Result;

    /// Asks for an event at the next completion. Returns whether one that is already there may go
    /// without its event. May not sleep.
    fn req_notify_cq(&self, solicited_only: bool) -> Result<bool>;
}

/// What a new CQ should be.
pub struct CqInitAttr {
    /// The least number of CQEs.
    pub cqe: u32,
    /// The completion vector, below the number that the device declared.
    pub comp_vector: u32,
    /// Whether the user reads the timestamp of each CQE.
    pub timestamps: bool,
    /// Whether new CQEs overwrite those that nobody has polled.
    pub ignore_overrun: bool,
    /// Reaches the user.
    pub events: CqEvents,
}

/// A work completion. After an error, only `status` and `vendor_err` count.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Wc {
    pub status: WcStatus,
    pub vendor_err: u32,
    pub opcode: WcOpcode,
    pub wc_flags: WcFlags,
    pub byte_len: u32,
    /// The immediate data or the invalidated rkey, as `wc_flags` says.
    pub ex: u32,
    pub src_qp: u32,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
    /// On QP1, the P_Key that the packet came with.
    pub pkey: Option<u16>,
    /// Under RoCE, the packet's network header and its VLAN.
    pub roce: Option<(NetworkType, Option<u16>)>,
}

c_enum! {
    /// The network header of a RoCE packet.
    NetworkType {
        RoceV1 = rdma_network_type_RDMA_NETWORK_ROCE_V1,
        Ipv4 = rdma_network_type_RDMA_NETWORK_IPV4,
        Ipv6 = rdma_network_type_RDMA_NETWORK_IPV6,
    }
}

/// Room for the work completions of one poll.
///
/// # Invariants
///
/// `cq` is live throughout `'a`, and the first `len` entries are initialised.
pub struct WcArray<'a> {
    cq: *mut sys::ib_cq,
    entries: &'a mut [MaybeUninit<sys::ib_wc>],
    len: usize,
}

impl WcArray<'_> {
    /// Whether there is no more room.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len == self.entries.len()
    }

    /// Completes the WR for which `ticket` stands.
    ///
    /// Fails if there is no room, or if that is no pending WR of `qp` for this CQ. A WR is no
    /// longer pending once a later one of its work queue has completed.
    #[inline]
    pub fn push(&mut self, qp: &QpHandle, ticket: Ticket, from: &Wc) -> Result {
        let entry = self.entries.get_mut(self.len).ok_or(ENOSPC)?;
        let (raw_qp, port_num) = qp.redeem(&ticket, self.cq).ok_or(EINVAL)?;
        let wc = entry.write(sys::ib_wc {
            status: from.status as u32,
            opcode: from.opcode as u32,
            vendor_err: from.vendor_err,
            byte_len: from.byte_len,
            qp: raw_qp,
            src_qp: from.src_qp,
            slid: from.slid.into(),
            wc_flags: from.wc_flags.0 as c_int,
            sl: from.sl,
            dlid_path_bits: from.dlid_path_bits,
            port_num,
            ..Default::default()
        });
        // Users index their buffers by the length. The data of an RDMA write has gone elsewhere.
        if from.status == WcStatus::Success
            && from.byte_len > ticket.room()
            && from.opcode != WcOpcode::RecvRdmaWithImm
        {
            wc.status = WcStatus::LocLenErr as u32;
        }
        sys::member!(wc, ib_wc::wr_id) = ticket.spend();
        if from.wc_flags.contains(WcFlags::WITH_IMM) {
            wc.ex.imm_data = from.ex.to_be();
        } else {
            wc.ex.invalidate_rkey = from.ex;
        }
        if let Some((network, vlan)) = from.roce {
            (wc.network_hdr_type, wc.vlan_id) = (network as u8, vlan.unwrap_or(0));
            let has_vlan = vlan.map_or(0, |_| sys::ib_wc_flags_IB_WC_WITH_VLAN);
            wc.wc_flags |= (sys::ib_wc_flags_IB_WC_WITH_NETWORK_HDR_TYPE | has_vlan) as c_int;
        }
        if let Some(pkey) = from.pkey {
            // SAFETY: The CQ's device is live, and the call checks the port. If the P_Key has just
            // left the table, the index stays 0.
            unsafe {
                sys::ib_find_cached_pkey((*self.cq).device, port_num, pkey, &mut wc.pkey_index)
            };
        }
        self.len += 1;
        Ok(())
    }
}

/// Events stop before the driver's value is dropped.
#[pin_data]
pub(crate) struct CqData<D: DeviceOps> {
    events: EventGuard<sys::ib_cq>,
    #[pin]
    pub(crate) cq: D::Cq,
}

impl<D: DeviceOps> CqData<D> {
    fn cqe(&self) -> c_int {
        self.cq.cqe().try_into().unwrap_or(c_int::MAX)
    }
}

pub(crate) type CqObject<D> = Object<sys::ib_cq, CqData<D>>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_cq = CqObject::<D>::SIZE;
    ops.create_cq = Some(create_cq::<D>);
    ops.resize_user_cq = Some(resize_user_cq::<D>);
    ops.modify_cq = Some(modify_cq::<D>);
    ops.poll_cq = Some(poll_cq::<D>);
    ops.req_notify_cq = Some(req_notify_cq::<D>);
    ops.pre_destroy_cq = Some(pre_destroy_cq::<D>);
    ops.destroy_cq = Some(destroy_cq::<D>);
}

unsafe extern "C" fn create_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    attr: *const sys::ib_cq_init_attr,
    attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    const TIMESTAMPS: u32 =
        sys::ib_uverbs_ex_create_cq_flags_IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
    const IGNORE_OVERRUN: u32 = sys::ib_uverbs_ex_create_cq_flags_IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;

    // SAFETY: The callback contract. A bundle starts with its udata, or is null.
    let (device, vectors, attr, user) = unsafe {
        let device = (*raw).device;
        (
            driver::<D>(device),
            (*device).num_comp_vectors,
            &*attr,
            User::from_raw(attrs.cast()),
        )
    };
    status(|| {
        if attr.flags & !(TIMESTAMPS | IGNORE_OVERRUN) != 0 {
            return Err(EOPNOTSUPP);
        }
        if attr.comp_vector >= vectors as u32 {
            return Err(EINVAL);
        }
        // SAFETY: The core has filled in the CQ, and frees it only after this is dropped.
        let events = unsafe { EventGuard::new(raw) }?;
        // A process arms its CQ without the kernel.
        if user.is_some() {
            events.start_use();
        }
        let init_attr = CqInitAttr {
            cqe: attr.cqe,
            comp_vector: attr.comp_vector,
            timestamps: attr.flags & TIMESTAMPS != 0,
            ignore_overrun: attr.flags & IGNORE_OVERRUN != 0,
            events: CqEvents(events.0.clone()),
        };
        let data = try_pin_init!(CqData::<D> {
            events,
            cq <- D::Cq::create_cq(device, init_attr, user),
        });
        // SAFETY: The CQ is new.
        let cqe = unsafe { CqObject::<D>::init(raw, data) }?.cqe();
        // SAFETY: The driver sets this field.
        unsafe { (*raw).cqe = cqe };
        Ok(())
    })
}

unsafe extern "C" fn resize_user_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    cqe: c_uint,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, data, user) = unsafe {
        (
            driver::<D>((*raw).device),
            CqObject::<D>::get(raw),
            User::from_raw(udata),
        )
    };
    status(|| {
        data.cq.resize_cq(device, cqe, user.ok_or(EINVAL)?)?;
        let cqe = data.cqe();
        // SAFETY: The driver sets this field, which the core only reports.
        unsafe { (&raw mut (*raw).cqe).write_volatile(cqe) };
        Ok(())
    })
}

unsafe extern "C" fn modify_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, data) = unsafe { (driver::<D>((*raw).device), CqObject::<D>::get(raw)) };
    status(|| data.cq.modify_cq(device, count, period))
}

unsafe extern "C" fn poll_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    room: c_int,
    wc: *mut sys::ib_wc,
) -> c_int {
    if room <= 0 {
        return 0;
    }
    // SAFETY: The callback contract. The caller lends `room` entries.
    let (data, entries) = unsafe {
        (
            CqObject::<D>::get(raw),
            core::slice::from_raw_parts_mut(wc.cast(), room as usize),
        )
    };
    let mut out = WcArray {
        cq: raw,
        entries,
        len: 0,
    };
    match data.cq.poll_cq(&mut out) {
        Err(error) if out.len == 0 => error.to_errno(),
        _ => out.len as c_int,
    }
}

unsafe extern "C" fn req_notify_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    flags: sys::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The callback contract.
    let data = unsafe { CqObject::<D>::get(raw) };
    data.events.start_use();
    let solicited_only = flags & sys::ib_cq_notify_flags_IB_CQ_NEXT_COMP == 0;
    let report = flags & sys::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS != 0;
    from_result(|| Ok((data.cq.req_notify_cq(solicited_only)? && report).into()))
}

/// The core now stops the work that polls the CQ, which no event may then start again.
unsafe extern "C" fn pre_destroy_cq<D: DeviceOps>(raw: *mut sys::ib_cq) -> c_int {
    // SAFETY: The callback contract.
    unsafe { CqObject::<D>::get(raw) }.events.cut();
    0
}

unsafe extern "C" fn destroy_cq<D: DeviceOps>(
    raw: *mut sys::ib_cq,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { CqObject::<D>::destroy(raw) }
}
