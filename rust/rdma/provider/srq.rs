// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues (SRQs).

use super::{
    cq::CqObject,
    device::driver,
    events::EventGuard,
    object::{status, Object},
    pd::{PdObject, XrcdObject},
    ticket::Ledger,
    DeviceOps, RecvWrList, SrqEvents,
};
use crate::uverbs::User;
use kernel::prelude::*;

/// An SRQ.
pub trait Srq<D: DeviceOps>: Sized + Send + Sync {
    /// Creates an SRQ.
    fn create_srq(
        device: &D,
        init_attr: SrqInitAttr<'_, D>,
        user: Option<User<'_, D>>,
    ) -> impl PinInit<Self, Error>;

    /// The SRQN, by which XRC senders name it.
    fn srq_num(&self) -> u32;

    /// How many WRs the SRQ holds.
    fn max_wr(&self) -> u32;

    /// Reports the sizes and the limit.
    fn query_srq(&self, device: &D) -> Result<SrqAttr>;

    /// Asks for an event when fewer than `limit` WRs are left.
    fn modify_srq(&self, device: &D, limit: u32) -> Result;

    /// Accepts all `wrs`, or fails at the first that it cannot. May not sleep.
    fn post_srq_recv(&self, wrs: &mut RecvWrList<'_>) -> Result;
}

c_struct! {
    /// The sizes of an SRQ, and the number of WRs below which it raises an event.
    SrqAttr = ib_srq_attr,
    from_raw: provider,
    fill: provider,
    plain {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }
    converted {}
}

/// A type of SRQ. All but the basic one complete on a CQ of their own.
#[allow(missing_docs)]
pub enum SrqType<'a, D: DeviceOps> {
    Basic,
    Xrc { xrcd: &'a D::Xrcd, cq: &'a D::Cq },
    TagMatching { max_num_tags: u32, cq: &'a D::Cq },
}

/// What a new SRQ should be.
pub struct SrqInitAttr<'a, D: DeviceOps> {
    /// The PD of its buffers.
    pub pd: &'a D::Pd,
    /// The least sizes.
    pub attr: SrqAttr,
    /// Its type, with what that needs.
    pub srq_type: SrqType<'a, D>,
    /// Reaches the user.
    pub events: SrqEvents,
}

/// Events stop before the driver's value is dropped.
#[pin_data]
pub(crate) struct SrqData<D: DeviceOps> {
    _events: EventGuard<sys::ib_srq>,
    pub(crate) ledger: Ledger,
    #[pin]
    pub(crate) srq: D::Srq,
}

pub(crate) type SrqObject<D> = Object<sys::ib_srq, SrqData<D>>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_srq = SrqObject::<D>::SIZE;
    ops.create_srq = Some(create_srq::<D>);
    ops.modify_srq = Some(modify_srq::<D>);
    ops.query_srq = Some(query_srq::<D>);
    ops.post_srq_recv = Some(post_srq_recv::<D>);
    ops.destroy_srq = Some(destroy_srq::<D>);
}

unsafe extern "C" fn create_srq<D: DeviceOps>(
    raw: *mut sys::ib_srq,
    init: *mut sys::ib_srq_init_attr,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, pd, init, user) = unsafe {
        (
            driver::<D>((*raw).device),
            PdObject::<D>::get((*raw).pd),
            &mut *init,
            User::from_raw(udata),
        )
    };
    status(|| {
        let srq_type = match init.srq_type {
            sys::ib_srq_type_IB_SRQT_BASIC => SrqType::Basic,
            // SAFETY: The type selects these members, which the core holds for the SRQ.
            sys::ib_srq_type_IB_SRQT_XRC => unsafe {
                let xrcd = sys::member!(init.ext, ib_srq_ext::xrc).xrcd;
                SrqType::Xrc {
                    xrcd: XrcdObject::<D>::get_optional(xrcd).ok_or(EINVAL)?,
                    cq: &CqObject::<D>::get(init.ext.cq).cq,
                }
            },
            // SAFETY: As above.
            sys::ib_srq_type_IB_SRQT_TM => unsafe {
                SrqType::TagMatching {
                    max_num_tags: sys::member!(init.ext, ib_srq_ext::tag_matching).max_num_tags,
                    cq: &CqObject::<D>::get(init.ext.cq).cq,
                }
            },
            _ => return Err(EOPNOTSUPP),
        };
        // SAFETY: The core has filled in the SRQ, and frees it only after this is dropped.
        let link = unsafe { EventGuard::new(raw) }?;
        let (attr, events) = (SrqAttr::from_raw(&init.attr), SrqEvents(link.0.clone()));
        let init_attr = SrqInitAttr {
            pd,
            attr,
            srq_type,
            events,
        };
        let data = try_pin_init!(SrqData::<D> {
            _events: link,
            ledger: Ledger::new(false),
            srq <- D::Srq::create_srq(device, init_attr, user),
        });
        // SAFETY: The SRQ is new.
        let srq = &unsafe { SrqObject::<D>::init(raw, data) }?.srq;
        init.attr.max_wr = srq.max_wr();
        let srq_num = srq.srq_num();
        // SAFETY: The driver sets this field.
        unsafe { sys::member!((*raw).ext, ib_srq_ext::xrc).srq_num = srq_num };
        Ok(())
    })
}

unsafe extern "C" fn modify_srq<D: DeviceOps>(
    raw: *mut sys::ib_srq,
    attr: *mut sys::ib_srq_attr,
    mask: sys::ib_srq_attr_mask,
    _udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, data) = unsafe { (driver::<D>((*raw).device), SrqObject::<D>::get(raw)) };
    status(|| match mask {
        0 => Ok(()),
        sys::ib_srq_attr_mask_IB_SRQ_LIMIT => {
            // SAFETY: The callback contract, and the mask says that the field is set.
            let limit = unsafe { (*attr).srq_limit };
            data.srq.modify_srq(device, limit)
        }
        _ => Err(EINVAL),
    })
}

unsafe extern "C" fn query_srq<D: DeviceOps>(
    raw: *mut sys::ib_srq,
    out: *mut sys::ib_srq_attr,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, data) = unsafe { (driver::<D>((*raw).device), SrqObject::<D>::get(raw)) };
    status(|| {
        let mut attr = Default::default();
        data.srq.query_srq(device)?.fill(&mut attr);
        // SAFETY: The callback contract.
        unsafe { out.write(attr) };
        Ok(())
    })
}

unsafe extern "C" fn post_srq_recv<D: DeviceOps>(
    raw: *mut sys::ib_srq,
    first: *const sys::ib_recv_wr,
    bad: *mut *const sys::ib_recv_wr,
) -> c_int {
    // SAFETY: The callback contract.
    let data = unsafe { SrqObject::<D>::get(raw) };
    // SAFETY: The callback contract.
    unsafe { RecvWrList::offer(&data.ledger, first, bad, |wrs| data.srq.post_srq_recv(wrs)) }
}

unsafe extern "C" fn destroy_srq<D: DeviceOps>(
    raw: *mut sys::ib_srq,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { SrqObject::<D>::destroy(raw) }
}
