// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! - [`protocol`] has the formats and the rules.
//! - [`data`] moves packets. It never sleeps, and takes no lock that the whole interface shares.
//! - [`control`] is two works for each interface that is up. They make the joins, paths and
//!   connections match the state of the port and what the data path asks for.
//!
//! Lock order: RTNL, the sleeping locks, a receive path, a transmit lane, then any other spinlock.
//! The works never take the RTNL, so taking an interface down can wait for them.

#![forbid(unsafe_code)]

mod control;
mod counters;
mod data;
mod ethtool;
mod family;
mod interface;
mod names;
mod operations;
#[allow(unreachable_pub)]
mod protocol;
mod sysfs;

use family::{Family, Owner};
use interface::Interface;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use names::Names;
use netdev::{ethtool::Rings, Kind, NetDevice};
use rdma::consumer::{Client, Device, Registration, Wanted};

io::module! {
    type: Module,
    name: "ipoib_rs",
    authors: ["The ibrs developers"],
    description: "IP over InfiniBand",
    license: "Dual MIT/GPL",
    params: {
        send_queue_size: u32 {
            default: 256,
            description: "Packets in each send queue (16 to 8192)",
        },
        recv_queue_size: u32 {
            default: 512,
            description: "Packets in each receive queue (16 to 8192)",
        },
    },
}

struct Module {
    _client: Registration<Ipoib>,
}

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let rings = Rings {
            rx: module_parameters::recv_queue_size.value(),
            tx: module_parameters::send_queue_size.value(),
        };
        if !data::RING_SIZES.contains(&rings.rx) || !data::RING_SIZES.contains(&rings.tx) {
            pr_err!(
                "send_queue_size and recv_queue_size must be in {:?}\n",
                data::RING_SIZES
            );
            return Err(EINVAL);
        }
        // The link kind has one owner, which keeps the two drivers from sharing a port.
        let kind = Kind::register().inspect_err(|&error| {
            if error == EEXIST {
                pr_err!(
                    "ib_ipoib is loaded, and this module replaces it: run 'rmmod ib_ipoib' first\n"
                );
            }
        })?;
        let names = Names::new()?;
        Ok(Self {
            _client: Registration::new(Ipoib { kind, names, rings })?,
        })
    }
}

struct Ipoib {
    kind: Arc<Kind<Interface>>,
    names: Arc<Names>,
    rings: Rings,
}

impl Client for Ipoib {
    const NAME: &'static CStr = c"ipoib_rs";

    type Binding = KVec<Owner>;

    fn add(&self, device: Device) -> Result<KVec<Owner>> {
        let card = device.card().ok_or(EOPNOTSUPP)?;
        let mut ports = KVec::new();
        for port in device.infiniband_ports() {
            let number = port.number();
            match Family::found(port, &self.kind, &self.names, self.rings) {
                Ok(owner) => ports.push(owner, GFP_KERNEL)?,
                Err(error) => dev_err!(card, "port {} gets no IP interface: {:?}\n", number, error),
            }
        }
        if ports.is_empty() {
            Err(EOPNOTSUPP)
        } else {
            Ok(ports)
        }
    }

    fn find_interface(ports: &KVec<Owner>, wanted: &Wanted) -> Option<ARef<NetDevice>> {
        ports.iter().find_map(|owner| owner.find_interface(wanted))
    }
}
