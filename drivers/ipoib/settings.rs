// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The configuration of one interface.

use crate::protocol::{
    carrier::NoCarrier,
    mtu::MtuPolicy,
    wire::{BroadcastDomain, Destination, Gid, HwAddr, HW_ADDR_LEN},
};
use netdev::ethtool::{Coalesce, RingSizes};

/// What the administrator chose and what the control work found.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// With the full membership bit, whatever the port's table says.
    pub(crate) pkey: u16,
    /// That of the broadcast address when the interface was made, or last came up.
    pub(crate) scope: u8,
    /// That of the QP which receives the datagrams.
    pub(crate) qpn: u32,
    /// The port's first GID.
    pub(crate) port_gid: Gid,
    /// An alias GUID to use in place of the port's own.
    pub(crate) guid: Option<[u8; 8]>,
    /// Whether multicast groups that user space has joined are left to it.
    pub(crate) umcast: bool,
    pub(crate) mtu: MtuPolicy,
    pub(crate) rings: RingSizes,
    pub(crate) coalesce: Coalesce,
    /// Why there should be no carrier.
    pub(crate) reason: Option<NoCarrier>,
    /// What the stack and the log last heard of `reason`.
    pub(crate) published: Option<NoCarrier>,
    /// Whether the P_Key children are to be brought up or down.
    pub(crate) children_up: Option<bool>,
    /// Whether the neighbours are to be told the hardware address.
    pub(crate) wants_announcement: bool,
}

impl Settings {
    /// The GID in the hardware address.
    pub(crate) fn gid(&self) -> Gid {
        let mut gid = self.port_gid;
        if let Some(guid) = self.guid {
            gid[8..].copy_from_slice(&guid);
        }
        gid
    }

    /// The hardware address. It has the RC flag in either mode, and REQs are always accepted,
    /// since peers keep an address for longer than a mode may last.
    pub(crate) fn address(&self) -> HwAddr {
        HwAddr {
            destination: Destination {
                gid: self.gid(),
                qpn: self.qpn,
            },
            accepts_rc: true,
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.reason != Some(NoCarrier::Down)
    }

    pub(crate) fn domain(&self) -> BroadcastDomain {
        BroadcastDomain {
            pkey: self.pkey,
            scope: self.scope,
        }
    }

    /// The broadcast address, with `scope` in its MGID.
    pub(crate) fn broadcast(&self, scope: u8) -> [u8; HW_ADDR_LEN] {
        HwAddr {
            destination: BroadcastDomain {
                scope,
                ..self.domain()
            }
            .broadcast(),
            accepts_rc: false,
        }
        .to_bytes()
    }
}
