// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! GIDs, MTUs, and address vectors.

/// A GID: a subnet prefix and a port's GUID, or a multicast group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub(crate) fn from_raw(raw: &sys::ib_gid) -> Self {
        // SAFETY: Every member of the union is 16 bytes of integers.
        Self(unsafe { raw.raw })
    }

    pub(crate) fn to_raw(self) -> sys::ib_gid {
        sys::ib_gid { raw: self.0 }
    }
}

c_enum! {
    /// The largest payload of a packet.
    #[derive(Default)]
    Mtu {
        #[default]
        Bytes256 = ib_mtu_IB_MTU_256,
        Bytes512 = ib_mtu_IB_MTU_512,
        Bytes1024 = ib_mtu_IB_MTU_1024,
        Bytes2048 = ib_mtu_IB_MTU_2048,
        Bytes4096 = ib_mtu_IB_MTU_4096,
    }
}

impl Mtu {
    /// The size in bytes.
    pub fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The largest MTU within `bytes`.
    pub fn within(bytes: u32) -> Option<Self> {
        Self::from_raw((bytes / 128).checked_ilog2()?.min(Self::Bytes4096 as u32))
    }
}

/// The fields of a GRH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// An address vector: the path from a local port to a remote one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AhAttr {
    /// The local port, from 1.
    pub port: u32,
    /// The DLID.
    pub dlid: u16,
    /// The low bits of the SLID.
    pub src_path_bits: u8,
    /// The SL.
    pub sl: u8,
    /// A rate limit as the specification encodes it, or 0 for none.
    pub static_rate: u8,
    /// The GRH, if packets carry one.
    pub grh: Option<GlobalRoute>,
    /// The destination MAC, which replaces the LIDs under RoCE.
    pub dmac: Option<[u8; 6]>,
}

impl AhAttr {
    pub(crate) fn from_raw(raw: &sys::rdma_ah_attr) -> Self {
        let mut attr = Self {
            port: raw.port_num,
            sl: raw.sl,
            static_rate: raw.static_rate,
            ..Self::default()
        };
        if raw.type_ == sys::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_ROCE {
            // SAFETY: The type selects this member.
            attr.dmac = Some(unsafe { sys::member!(raw, rdma_ah_attr::roce).dmac });
        } else {
            // SAFETY: The core zeroes the union before it fills in a member, all integers.
            let ib = unsafe { sys::member!(raw, rdma_ah_attr::ib) };
            (attr.dlid, attr.src_path_bits) = (ib.dlid, ib.src_path_bits);
        }
        if u32::from(raw.ah_flags) & sys::ib_ah_flags_IB_AH_GRH != 0 {
            attr.grh = Some(GlobalRoute {
                dgid: Gid::from_raw(&raw.grh.dgid),
                flow_label: raw.grh.flow_label,
                sgid_index: raw.grh.sgid_index,
                hop_limit: raw.grh.hop_limit,
                traffic_class: raw.grh.traffic_class,
            });
        }
        attr
    }

    /// The result holds no reference to a GID entry; the core looks one up by index.
    pub(crate) fn to_raw(self) -> sys::rdma_ah_attr {
        let mut raw = sys::rdma_ah_attr {
            port_num: self.port,
            sl: self.sl,
            static_rate: self.static_rate,
            ..Default::default()
        };
        if let Some(dmac) = self.dmac {
            raw.type_ = sys::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_ROCE;
            sys::member!(raw, rdma_ah_attr::roce).dmac = dmac;
        } else {
            raw.type_ = sys::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB;
            sys::member!(raw, rdma_ah_attr::ib).dlid = self.dlid;
            sys::member!(raw, rdma_ah_attr::ib).src_path_bits = self.src_path_bits;
        }
        if let Some(grh) = self.grh {
            raw.ah_flags = sys::ib_ah_flags_IB_AH_GRH as u8;
            raw.grh.dgid = grh.dgid.to_raw();
            raw.grh.flow_label = grh.flow_label;
            raw.grh.sgid_index = grh.sgid_index;
            raw.grh.hop_limit = grh.hop_limit;
            raw.grh.traffic_class = grh.traffic_class;
        }
        raw
    }
}
