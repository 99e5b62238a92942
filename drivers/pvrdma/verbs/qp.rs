// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! QPs (QPs): RC and UD for processes, and QP1 for the kernel.

use super::{access_bits, gsi, pin_ring, Provider, User};
use crate::device::{
    formats::{AddressVector, Command, CreateQp, ModifyQp},
    Doorbell, HwObject, Listener, ObjectType, PageDir, Ring, RingSize,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Mutex},
};
use rdma::{
    provider::{self, QpInitAttr, RecvWrList, SendWrList, Srq},
    Access, AhAttr, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};

pub(crate) struct Qp {
    object: HwObject,
    qp_type: QpType,
    caps: QpCaps,
    /// All that has been set since the last reset.
    attr: Pin<KBox<Mutex<QpAttr>>>,
    gsi: Option<gsi::GsiAttachment>,
}

fn path(attr: &AhAttr) -> Result<AddressVector> {
    const HAS_GRH: u8 = 1;

    let grh = attr.grh.ok_or(EINVAL)?;
    Ok(AddressVector {
        dgid: grh.dgid.0,
        flow_label: grh.flow_label,
        sgid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        sl: attr.sl,
        static_rate: attr.static_rate,
        flags: HAS_GRH,
        port: attr.port.try_into()?,
        dmac: attr.dmac.ok_or(EINVAL)?,
        ..Default::default()
    })
}

/// Applies `change` to `attr`, and returns the command that does the same to the device.
fn apply(change: &QpAttr, attr: &mut QpAttr) -> Result<ModifyQp> {
    let mut command = ModifyQp::default();
    macro_rules! take {
        ($($bit:literal: $field:ident => $convert:expr,)*) => {$(
            command.mask |= u32::from(change.$field.is_some()) << $bit;
            attr.$field = change.$field.or(attr.$field);
            command.$field = attr.$field.map($convert).transpose()?.unwrap_or_default();
        )*};
    }
    fn same<T>(value: T) -> Result<T> {
        Ok(value)
    }
    take! {
        0: qp_state => |state| same(state as u32),
        1: cur_qp_state => |state| same(state as u32),
        2: en_sqd_async_notify => same,
        3: qp_access_flags => |access| same(access_bits(access)),
        4: pkey_index => same,
        5: port_num => u8::try_from,
        6: qkey => same,
        7: ah_attr => |attr| path(&attr),
        8: path_mtu => |mtu| same(mtu as u32),
        9: timeout => same,
        10: retry_cnt => same,
        11: rnr_retry => same,
        12: rq_psn => same,
        13: max_rd_atomic => same,
        15: min_rnr_timer => same,
        16: sq_psn => same,
        17: max_dest_rd_atomic => same,
        18: path_mig_state => |state| same(state as u32),
        20: dest_qp_num => same,
    }
    Ok(command)
}

impl Qp {
    fn post(&self, doorbell: Doorbell, post: impl FnOnce(&gsi::GsiQueues) -> Result) -> Result {
        let outcome = post(&self.gsi.as_ref().ok_or(EINVAL)?.queues);
        self.object.device.ring(doorbell, self.object.handle);
        outcome
    }
}

impl provider::Qp<Provider> for Qp {
    fn create_qp(
        provider: &Provider,
        init_attr: QpInitAttr<'_, Provider>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let (device, most, wanted) = (&provider.device, &provider.device.caps, init_attr.caps);
        let offered = match init_attr.qp_type {
            QpType::Rc | QpType::Ud => user.is_some(),
            QpType::Gsi => user.is_none() && init_attr.srq.is_none(),
            _ => false,
        };
        if !offered || init_attr.create_flags != QpCreateFlags::NONE {
            return Err(EOPNOTSUPP);
        }
        let sq = RingSize::sq(
            (wanted.max_send_wr, most.max_qp_wr),
            (wanted.max_send_sge, most.max_sge),
        )?;
        let rq = match init_attr.srq {
            Some(_) => RingSize::default(),
            None => RingSize::rq(
                (wanted.max_recv_wr, most.max_qp_wr),
                (wanted.max_recv_sge, most.max_sge),
            )?,
        };

        let (page_dir, gsi) = if let Some(user) = &user {
            // The SQ's buffer starts with the indices of both rings.
            let buffers: abi::pvrdma_create_qp =
                user.udata.read(size_of::<abi::pvrdma_create_qp>())?;
            let first = pin_ring(
                user,
                buffers.sbuf_addr,
                buffers.sbuf_size,
                PAGE_SIZE + sq.bytes(),
            )?;
            let pin_second = || pin_ring(user, buffers.rbuf_addr, buffers.rbuf_size, rq.bytes());
            let second = init_attr.srq.is_none().then(pin_second).transpose()?;
            (PageDir::pinned(&device.pci, first, second)?, None)
        } else {
            let (page_dir, memory) =
                PageDir::allocate(&device.pci, PAGE_SIZE + sq.bytes() + rq.bytes())?;
            let first = Ring::first(memory.clone(), sq);
            let second = Ring::second(memory, sq.bytes(), rq);
            let [send_cq, recv_cq] =
                [init_attr.send_cq, init_attr.recv_cq].map(|cq| cq.ok_or(EINVAL)?.kernel_cq());
            let (pd, cqs) = (
                init_attr.pd.ok_or(EINVAL)?.0.handle,
                [send_cq?.clone(), recv_cq?.clone()],
            );
            let gsi = gsi::GsiAttachment::new(init_attr.handle.clone(), pd, cqs, first, second)?;
            (page_dir, Some(gsi))
        };
        let command = CreateQp {
            pdir_dma: page_dir.pdir_dma,
            pd: init_attr.pd.ok_or(EINVAL)?.0.handle,
            send_cq: init_attr.send_cq.ok_or(EINVAL)?.object.handle,
            recv_cq: init_attr.recv_cq.ok_or(EINVAL)?.object.handle,
            srq: init_attr.srq.map_or(0, Srq::srq_num),
            has_srq: init_attr.srq.is_some().into(),
            max_send_wr: sq.entries,
            max_recv_wr: rq.entries,
            max_send_sge: sq.max_sge,
            max_recv_sge: rq.max_sge,
            access: access_bits(Access::LOCAL_WRITE),
            pages: page_dir.pages.try_into()?,
            send_pages: (sq.bytes() / PAGE_SIZE).try_into()?,
            sq_sig_all: init_attr.sq_sig_all.into(),
            qp_type: init_attr.qp_type as u8,
            ..Default::default()
        };
        let object = HwObject::create(device, ObjectType::Qp, &command, Some(page_dir))?;
        // The library indexes a table of this size.
        if object.handle >= most.max_qp {
            return Err(EIO);
        }
        object.listen(Listener::Qp(init_attr.handle))?;
        let response = abi::pvrdma_create_qp_resp {
            qpn: object.handle,
            qp_handle: object.handle,
        };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        let caps = QpCaps {
            max_send_wr: sq.entries,
            max_recv_wr: rq.entries,
            max_send_sge: sq.max_sge,
            max_recv_sge: rq.max_sge,
            max_inline_data: 0,
        };
        let attr = KBox::pin_init(new_mutex!(QpAttr::default()), GFP_KERNEL)?;
        Ok(Self {
            object,
            qp_type: init_attr.qp_type,
            caps,
            attr,
            gsi,
        })
    }

    fn qp_num(&self) -> Option<u32> {
        Some(self.object.handle)
    }

    fn caps(&self) -> QpCaps {
        self.caps
    }

    fn modify_qp(&self, provider: &Provider, change: &QpAttr, _: Option<User<'_>>) -> Result {
        let (caps, mut attr) = (&provider.device.caps, self.attr.lock());
        let from = change
            .cur_qp_state
            .or(attr.qp_state)
            .unwrap_or(QpState::Reset);
        let resets = change.qp_state == Some(QpState::Reset);
        if change.alt_path.is_some() || resets && self.gsi.is_some() {
            return Err(EOPNOTSUPP);
        }
        let mut changed = if resets { QpAttr::default() } else { *attr };
        let command = ModifyQp {
            qp: self.object.handle,
            ..apply(change, &mut changed)?
        };
        let valid = change.modify_qp_is_ok(self.qp_type, from)
            && command.pkey_index < caps.max_pkeys
            && command.min_rnr_timer < 32
            && u32::from(command.max_rd_atomic) <= caps.max_qp_init_rd_atom
            && u32::from(command.max_dest_rd_atomic) <= caps.max_qp_rd_atom;
        if !valid {
            return Err(EINVAL);
        }
        provider.device.exec::<()>(Command::ModifyQp, &command)?;
        *attr = changed;
        Ok(())
    }

    fn query_qp(&self, _: &Provider) -> Result<QpAttr> {
        let attr = *self.attr.lock();
        let state = attr.qp_state.or(Some(QpState::Reset));
        Ok(QpAttr {
            qp_state: state,
            cur_qp_state: state,
            ..attr
        })
    }

    fn post_send(&self, wrs: &mut SendWrList<'_, Provider>) -> Result {
        self.post(Doorbell::QP_SEND, |queues| queues.post_send(wrs))
    }

    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        self.post(Doorbell::QP_RECV, |queues| queues.post_recv(wrs))
    }
}
