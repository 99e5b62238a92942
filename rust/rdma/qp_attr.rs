// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of QPs.

use crate::{AhAttr, Mtu};
use kernel::prelude::*;

c_enum! {
    /// A transport service.
    QpType {
        Smi = ib_qp_type_IB_QPT_SMI,
        Gsi = ib_qp_type_IB_QPT_GSI,
        Rc = ib_qp_type_IB_QPT_RC,
        Uc = ib_qp_type_IB_QPT_UC,
        Ud = ib_qp_type_IB_QPT_UD,
        XrcIni = ib_qp_type_IB_QPT_XRC_INI,
        XrcTgt = ib_qp_type_IB_QPT_XRC_TGT,
        /// A transport of the driver's own. The udata says which.
        ///
        Driver = ib_qp_type_IB_QPT_DRIVER,
    }
}

c_enum! {
    /// The state of a QP.
    QpState {
        Reset = ib_qp_state_IB_QPS_RESET,
        Init = ib_qp_state_IB_QPS_INIT,
        Rtr = ib_qp_state_IB_QPS_RTR,
        Rts = ib_qp_state_IB_QPS_RTS,
        Sqd = ib_qp_state_IB_QPS_SQD,
        Sqe = ib_qp_state_IB_QPS_SQE,
        Error = ib_qp_state_IB_QPS_ERR,
    }
}

c_enum! {
    /// The state of path migration.
    MigState {
        Migrated = ib_mig_state_IB_MIG_MIGRATED,
        Rearm = ib_mig_state_IB_MIG_REARM,
        Armed = ib_mig_state_IB_MIG_ARMED,
    }
}

c_flags! {
    /// What an MR or a QP allows.
    Access: u32 {
        LOCAL_WRITE = ib_access_flags_IB_ACCESS_LOCAL_WRITE,
        REMOTE_WRITE = ib_access_flags_IB_ACCESS_REMOTE_WRITE,
        REMOTE_READ = ib_access_flags_IB_ACCESS_REMOTE_READ,
        REMOTE_ATOMIC = ib_access_flags_IB_ACCESS_REMOTE_ATOMIC,
        MW_BIND = ib_access_flags_IB_ACCESS_MW_BIND,
        ZERO_BASED = ib_access_flags_IB_ZERO_BASED,
        ON_DEMAND = ib_access_flags_IB_ACCESS_ON_DEMAND,
        HUGETLB = ib_access_flags_IB_ACCESS_HUGETLB,
        RELAXED_ORDERING = ib_access_flags_IB_ACCESS_RELAXED_ORDERING,
    }
}

c_flags! {
    /// Which members of a [`QpAttr`] are present.
    QpAttrMask: u32 {
        STATE = ib_qp_attr_mask_IB_QP_STATE,
        ACCESS_FLAGS = ib_qp_attr_mask_IB_QP_ACCESS_FLAGS,
        PKEY_INDEX = ib_qp_attr_mask_IB_QP_PKEY_INDEX,
        PORT = ib_qp_attr_mask_IB_QP_PORT,
        AV = ib_qp_attr_mask_IB_QP_AV,
        PATH_MTU = ib_qp_attr_mask_IB_QP_PATH_MTU,
        TIMEOUT = ib_qp_attr_mask_IB_QP_TIMEOUT,
        RETRY_CNT = ib_qp_attr_mask_IB_QP_RETRY_CNT,
        RNR_RETRY = ib_qp_attr_mask_IB_QP_RNR_RETRY,
        MAX_QP_RD_ATOMIC = ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC,
        MIN_RNR_TIMER = ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER,
        SQ_PSN = ib_qp_attr_mask_IB_QP_SQ_PSN,
    }
}

c_flags! {
    /// Options of a new QP.
    QpCreateFlags: u32 {
        IPOIB_UD_LSO = ib_qp_create_flags_IB_QP_CREATE_IPOIB_UD_LSO,
        BLOCK_MULTICAST_LOOPBACK = ib_qp_create_flags_IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK,
        INTEGRITY_EN = ib_qp_create_flags_IB_QP_CREATE_INTEGRITY_EN,
        PCI_WRITE_END_PADDING = ib_qp_create_flags_IB_QP_CREATE_PCI_WRITE_END_PADDING,
    }
}

c_struct! {
    /// The capacities of a QP's SQ and RQ.
    QpCaps = ib_qp_cap,
    from_raw: provider,
    fill: any(provider, consumer),
    plain {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }
    converted {}
}

/// The alternate path, to which a connection can migrate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct AltPath {
    pub ah_attr: AhAttr,
    pub port: u32,
    pub pkey_index: u16,
    pub timeout: u8,
}

macro_rules! qp_attr {
    (
        plain { $($plain:ident: $plain_type:ty = $plain_bit:ident,)* }
        enums { $($field:ident: $type:ty = $bit:ident,)* }
    ) => {
        /// Attributes to change, or those that a query found.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub struct QpAttr {
            $(pub $plain: Option<$plain_type>,)*
            $(pub $field: Option<$type>,)*
            pub qp_access_flags: Option<Access>,
            pub ah_attr: Option<AhAttr>,
            pub alt_path: Option<AltPath>,
        }

        impl QpAttr {
            /// # Safety
            ///
            /// As for [`Self::from_raw`].
            unsafe fn read_scalars(raw: *const sys::ib_qp_attr, mask: u32) -> Result<Self> {
                // SAFETY: Only the fields that `mask` names are read.
                Ok(unsafe {
                    Self {
                        $($plain: (mask & sys::$plain_bit != 0).then(|| (*raw).$plain),)*
                        $($field: (mask & sys::$bit != 0)
                            .then(|| <$type>::from_raw((*raw).$field).ok_or(EINVAL))
                            .transpose()?,)*
                        ..Self::default()
                    }
                })
            }

            fn fill_scalars(&self, raw: &mut sys::ib_qp_attr) -> u32 {
                let mut mask = 0;
                $(if let Some(value) = self.$plain {
                    raw.$plain = value;
                    mask |= sys::$plain_bit;
                })*
                $(if let Some(value) = self.$field {
                    raw.$field = value as u32;
                    mask |= sys::$bit;
                })*
                mask
            }
        }
    };
}

qp_attr! {
    plain {
        en_sqd_async_notify: u8 = ib_qp_attr_mask_IB_QP_EN_SQD_ASYNC_NOTIFY,
        pkey_index: u16 = ib_qp_attr_mask_IB_QP_PKEY_INDEX,
        port_num: u32 = ib_qp_attr_mask_IB_QP_PORT,
        qkey: u32 = ib_qp_attr_mask_IB_QP_QKEY,
        timeout: u8 = ib_qp_attr_mask_IB_QP_TIMEOUT,
        retry_cnt: u8 = ib_qp_attr_mask_IB_QP_RETRY_CNT,
        rnr_retry: u8 = ib_qp_attr_mask_IB_QP_RNR_RETRY,
        rq_psn: u32 = ib_qp_attr_mask_IB_QP_RQ_PSN,
        sq_psn: u32 = ib_qp_attr_mask_IB_QP_SQ_PSN,
        max_rd_atomic: u8 = ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC,
        max_dest_rd_atomic: u8 = ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC,
        min_rnr_timer: u8 = ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER,
        dest_qp_num: u32 = ib_qp_attr_mask_IB_QP_DEST_QPN,
    }
    enums {
        qp_state: QpState = ib_qp_attr_mask_IB_QP_STATE,
        cur_qp_state: QpState = ib_qp_attr_mask_IB_QP_CUR_STATE,
        path_mtu: Mtu = ib_qp_attr_mask_IB_QP_PATH_MTU,
        path_mig_state: MigState = ib_qp_attr_mask_IB_QP_PATH_MIG_STATE,
    }
}

impl QpAttr {
    /// Takes the attributes that `mask` names.
    ///
    /// # Safety
    ///
    /// `raw` must be readable, with those attributes initialised. C callers leave the rest unset.
    pub(crate) unsafe fn from_raw(raw: *const sys::ib_qp_attr, mask: u32) -> Result<Self> {
        if mask & !sys::ib_qp_attr_mask_IB_QP_ATTR_STANDARD_BITS != 0 {
            return Err(EOPNOTSUPP);
        }
        if mask & sys::ib_qp_attr_mask_IB_QP_CAP != 0 {
            return Err(EINVAL);
        }
        let has = |bit| mask & bit != 0;
        // SAFETY: Only the fields that `mask` names are read.
        Ok(unsafe {
            Self {
                qp_access_flags: has(sys::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS)
                    .then(|| Access((*raw).qp_access_flags as u32)),
                ah_attr: has(sys::ib_qp_attr_mask_IB_QP_AV)
                    .then(|| AhAttr::from_raw(&(*raw).ah_attr)),
                alt_path: has(sys::ib_qp_attr_mask_IB_QP_ALT_PATH).then(|| AltPath {
                    ah_attr: AhAttr::from_raw(&(*raw).alt_ah_attr),
                    port: (*raw).alt_port_num,
                    pkey_index: (*raw).alt_pkey_index,
                    timeout: (*raw).alt_timeout,
                }),
                ..Self::read_scalars(raw, mask)?
            }
        })
    }

    /// Writes the attributes that are present, and returns their mask.
    pub(crate) fn fill(&self, raw: &mut sys::ib_qp_attr) -> u32 {
        let mut mask = self.fill_scalars(raw);
        if let Some(access) = self.qp_access_flags {
            raw.qp_access_flags = access.0 as i32;
            mask |= sys::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS;
        }
        if let Some(path) = self.ah_attr {
            raw.ah_attr = path.to_raw();
            mask |= sys::ib_qp_attr_mask_IB_QP_AV;
        }
        if let Some(alt) = self.alt_path {
            raw.alt_ah_attr = alt.ah_attr.to_raw();
            raw.alt_port_num = alt.port;
            raw.alt_pkey_index = alt.pkey_index;
            raw.alt_timeout = alt.timeout;
            mask |= sys::ib_qp_attr_mask_IB_QP_ALT_PATH;
        }
        mask
    }

    /// Whether all of `required` are present, and beyond those only some of `optional`.
    pub fn has_exactly(&self, required: QpAttrMask, optional: QpAttrMask) -> bool {
        let present = QpAttrMask(self.fill(&mut Default::default()));
        present.contains(required) && present.within(required | optional)
    }

    /// Whether these are all that a QP of `qp_type` needs to leave `from`, and no more.
    ///
    /// The core has no rules for [`QpType::Driver`], so nothing suits that.
    pub fn modify_qp_is_ok(&self, qp_type: QpType, from: QpState) -> bool {
        if qp_type as u32 >= sys::ib_qp_type_IB_QPT_MAX {
            return false;
        }
        let mask = self.fill(&mut Default::default());
        let to = self.qp_state.unwrap_or(from);
        // SAFETY: The states and the type are valid, so they index the core's table.
        unsafe { sys::ib_modify_qp_is_ok(from as u32, to as u32, qp_type as u32, mask) }
    }
}

impl Access {
    /// Whether the device may write to an MR with this access, itself or through an MW.
    pub fn needs_writable_memory(self) -> bool {
        self.intersects(
            Self::LOCAL_WRITE | Self::REMOTE_WRITE | Self::REMOTE_ATOMIC | Self::MW_BIND,
        )
    }
}
