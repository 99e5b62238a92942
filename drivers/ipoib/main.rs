// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! Imports point down this list:
//!
//! - [`netlink`], [`netdev_ops`], [`ethtool`] and [`sysfs`] are what the stack calls. [`parent`]
//!   and [`pkey_child`] make and remove interfaces, and [`detached`] keeps them over a reset.
//! - [`control`] is two works for each interface that is up. They make the multicast joins, paths
//!   and connections match the state of the port and what the data path asks for.
//! - [`xmit`] and [`napi`] are the entries of the data path.
//! - [`interface`] is the netdev's private data, which owns all below.
//! - [`tx_ring`], [`enhanced`], [`ud`], [`neigh`] and [`cm`] move packets. That never sleeps, and
//!   takes no lock that the whole interface shares. They reach the control plane only through
//!   [`works`].
//! - [`protocol`] has the formats and the rules.
//!
//! Lock order: RTNL, the sleeping locks, a receive path, a transmit ring, then any other spinlock.
//! The works never take the RTNL, so taking an interface down can wait for them.

#![forbid(unsafe_code)]

mod cm;
mod control;
mod counters;
mod detached;
mod enhanced;
mod ethtool;
mod interface;
mod names;
mod napi;
mod neigh;
mod netdev_ops;
mod netlink;
mod parent;
mod pkey_child;
mod poll_batch;
mod port;
#[allow(unreachable_pub)]
mod protocol;
mod resources;
mod rx;
mod settings;
mod sysfs;
mod tx_error;
mod tx_ring;
mod ud;
mod works;
mod xmit;

use detached::{Detached, Reaper};
use interface::Interface;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use names::FormerNames;
use netdev::{ethtool::RingSizes, LinkKind, NetDevice};
use netlink::IpoibLinkOps;
use parent::ParentInterface;
use port::RING_SIZES;
use rdma::consumer::{Client, IbDevice, NetDevParams, Port, Registration};

io::module! {
    type: Module,
    name: "ipoib_rs",
    authors: ["The ibrs developers"],
    description: "IP over InfiniBand",
    license: "Dual MIT/GPL",
}

io::parameters! {
    send_queue_size: u32 = 256, "Packets in each send queue (16 to 8192)";
    recv_queue_size: u32 = 512, "Packets in each receive queue (16 to 8192)";
}

struct Module {
    _client: Registration<IpoibClient>,
}

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let rings = RingSizes {
            rx: parameters::recv_queue_size.value(),
            tx: parameters::send_queue_size.value(),
        };
        if !RING_SIZES.contains(&rings.rx) || !RING_SIZES.contains(&rings.tx) {
            pr_err!(
                "send_queue_size and recv_queue_size must be in {:?}\n",
                RING_SIZES
            );
            return Err(EINVAL);
        }
        // The link kind has one owner, which keeps the two drivers from sharing a port.
        let kind = LinkKind::register::<IpoibLinkOps>().inspect_err(|&error| {
            if error == EEXIST {
                pr_err!(
                    "ib_ipoib is loaded, and this module replaces it: run 'rmmod ib_ipoib' first\n"
                );
            }
        })?;
        let names = FormerNames::new()?;
        let (detached, _reaper) = Detached::new()?;
        let client = IpoibClient {
            _reaper,
            detached,
            kind,
            names,
            rings,
        };
        Ok(Self {
            _client: Registration::new(client)?,
        })
    }
}

/// The interfaces of one RDMA device.
struct Ports {
    parents: KVec<ParentInterface>,
    detached: Arc<Detached>,
}

impl Drop for Ports {
    fn drop(&mut self) {
        (self.parents.drain_all()).for_each(|parent| self.detached.keep(parent));
    }
}

struct IpoibClient {
    _reaper: Reaper,
    /// Before the kind, whose removal waits for the interfaces.
    detached: Arc<Detached>,
    kind: Arc<LinkKind<Interface>>,
    names: Arc<FormerNames>,
    rings: RingSizes,
}

impl Client for IpoibClient {
    const NAME: &'static CStr = c"ipoib_rs";

    type Binding = Ports;

    fn add(&self, device: IbDevice) -> Result<Ports> {
        let card = device.dma_device().ok_or(EOPNOTSUPP)?;
        let mut ports = Ports {
            parents: KVec::new(),
            detached: self.detached.clone(),
        };
        for port in Port::all_infiniband(&device) {
            let register = || ParentInterface::register(&port, &self.kind, &self.names, self.rings);
            let revived = io::in_own_frame(|| self.detached.revive(card, &port));
            match revived.transpose().unwrap_or_else(register) {
                Ok(parent) => ports.parents.push(parent, GFP_KERNEL)?,
                Err(error) => dev_err!(
                    card,
                    "port {} gets no IP interface: {:?}\n",
                    port.number(),
                    error
                ),
            }
        }
        if ports.parents.is_empty() {
            Err(EOPNOTSUPP)
        } else {
            Ok(ports)
        }
    }

    fn get_net_dev_by_params(ports: &Ports, params: &NetDevParams) -> Option<ARef<NetDevice>> {
        (ports.parents.iter()).find_map(|parent| parent.get_net_dev_by_params(params))
    }
}
