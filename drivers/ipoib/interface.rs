// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The state of one interface.

use crate::{
    counters::{Counter, Counters},
    data::{Alarm, Datagrams, Lane, Neighbours, Replies, Streams},
    family::Family,
    protocol::{
        carrier::Reason,
        mtu::{Mode, Policy},
        wire::{Address, Destination, Domain, Gid, ADDRESS},
    },
};
use io::{new_bh_lock, sync::BhLock, work::Worker};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, AtomicFlag, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use netdev::{
    ethtool::{Coalescing, Rings},
    Blank, Config, Rtnl,
};
use rdma::consumer::ProtectionDomain;

pub(crate) type Device = netdev::Device<Interface>;

/// Spreads the interfaces' interrupts. It counts across cards, since each card's vectors go to the
/// CPUs in the same order, and it starts after 0, which most programs choose.
static NEXT_VECTOR: Atomic<u32> = Atomic::new(1);

/// How an interface came to be, and from which parent.
pub(crate) enum Origin {
    Port,
    /// With the P_Key as it was written.
    Sysfs(ARef<Device>, u16),
    Netlink(ARef<Device>),
}

/// What the administrator chose and what the control work found.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// With the bit for full membership, whatever the port's table says.
    pub(crate) pkey: u16,
    /// That of the broadcast address when the interface was made, or last came up.
    pub(crate) scope: u8,
    /// The port's first GID.
    pub(crate) port_gid: Gid,
    /// An alias GUID to use in place of the port's own.
    pub(crate) guid: Option<[u8; 8]>,
    /// Whether groups that user space has joined are left to it.
    pub(crate) umcast: bool,
    pub(crate) mtu: Policy,
    pub(crate) rings: Rings,
    pub(crate) coalescing: Coalescing,
    /// Why there should be no carrier.
    pub(crate) reason: Option<Reason>,
    /// What the stack and the log last heard of `reason`.
    pub(crate) published: Option<Reason>,
    /// Whether the children are to be brought up or down.
    pub(crate) children_up: Option<bool>,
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

    pub(crate) fn domain(&self) -> Domain {
        Domain {
            pkey: self.pkey,
            scope: self.scope,
        }
    }

    fn broadcast(&self, scope: u8) -> [u8; ADDRESS] {
        Address {
            destination: Domain {
                scope,
                ..self.domain()
            }
            .broadcast(),
            connects: false,
        }
        .to_bytes()
    }
}

#[pin_data]
pub(crate) struct Interface {
    pub(crate) family: Arc<Family>,
    pub(crate) origin: Origin,
    pub(crate) pd: Arc<ProtectionDomain>,
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) neighbours: Neighbours,
    pub(crate) datagrams: Pin<KBox<Datagrams>>,
    pub(crate) streams: Pin<KBox<Streams>>,
    pub(crate) lanes: KVec<Pin<KBox<Lane>>>,
    pub(crate) replies: Replies,
    /// For what happens outside any queue's lock.
    pub(crate) counters: Counters,
    connected: AtomicFlag,
    #[pin]
    settings: BhLock<Settings>,
    /// The groups that the stack wants to receive.
    #[pin]
    pub(crate) subscriptions: Mutex<KVec<[u8; ADDRESS]>>,
    /// There is one while the interface is up.
    #[pin]
    pub(crate) worker: Mutex<Option<Worker>>,
}

impl Interface {
    /// Makes the queues, which last as long as the interface since its address names one of them.
    pub(crate) fn new(
        family: &Arc<Family>,
        origin: Origin,
        pkey: u16,
        guid: Option<[u8; 8]>,
    ) -> Result<Pin<KBox<Self>>> {
        let limits = &family.limits;
        let pd = ProtectionDomain::new(family.port.device())?;
        let alarm = Alarm::new(&family.resolvers)?;
        let vector = NEXT_VECTOR.fetch_add(1, Relaxed);
        let datagrams = Datagrams::new(family, vector, &alarm)?;
        let mut lanes = KVec::new();
        for index in 0..limits.lanes {
            lanes.push(
                Lane::new(family, &pd, index, vector, &datagrams, &alarm)?,
                GFP_KERNEL,
            )?;
        }
        let settings = Settings {
            pkey,
            scope: Domain::LINK_LOCAL,
            port_gid: family.port.gid(0)?.0,
            guid,
            umcast: false,
            mtu: Policy::new(limits.datagram_mtu, limits.connected_mtu),
            rings: limits.rings,
            coalescing: Coalescing::default(),
            reason: Some(Reason::Down),
            published: Some(Reason::Down),
            children_up: None,
        };
        let (neighbours, streams) = (Neighbours::new(&alarm)?, Streams::new(vector, &alarm)?);
        let interface = pin_init!(Self {
            family: family.clone(),
            origin,
            pd,
            alarm,
            neighbours,
            datagrams,
            streams,
            lanes,
            replies: Replies::new(),
            counters: Counters::new(),
            connected: AtomicFlag::new(false),
            settings <- new_bh_lock!(settings),
            subscriptions <- new_mutex!(KVec::new()),
            worker <- new_mutex!(None),
        });
        KBox::pin_init(interface, GFP_KERNEL)
    }

    pub(crate) fn register(
        this: Pin<KBox<Self>>,
        blank: Blank<'_, Self>,
        rtnl: &Rtnl,
    ) -> Result<ARef<Device>> {
        let (family, settings) = (this.family.clone(), this.settings());
        let card = family
            .port
            .device()
            .card()
            .filter(|_| this.parent().is_none());
        let config = Config {
            address: this.address(&settings).to_bytes(),
            broadcast: settings.broadcast(settings.scope),
            mtu: settings.mtu.preferred(Mode::Datagram),
            features: family.limits.features,
            tx_queues: this.lanes.len(),
            port: card.map(|card| (card, family.port.number() as u16 - 1)),
        };
        family.adopt(rtnl, || blank.register(this, &config, rtnl))
    }

    pub(crate) fn parent(&self) -> Option<&Device> {
        match &self.origin {
            Origin::Port => None,
            Origin::Sysfs(parent, _) | Origin::Netlink(parent) => Some(parent),
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> R {
        change(&mut self.settings.lock())
    }

    /// The hardware address. It offers connections in either mode, and they are always accepted,
    /// since peers keep an address for longer than a mode may last.
    pub(crate) fn address(&self, settings: &Settings) -> Address {
        Address {
            destination: Destination {
                gid: settings.gid(),
                qpn: self.lanes[0].qp.number(),
            },
            connects: true,
        }
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        if self.connected.load(Relaxed) {
            Mode::Connected
        } else {
            Mode::Datagram
        }
    }

    /// The sum over all the interface's sets of counters.
    #[inline(never)]
    pub(crate) fn total(&self, counter: Counter) -> u64 {
        let lanes = self.lanes.iter().map(|lane| &lane.counters);
        Iterator::chain(
            lanes,
            [
                &self.counters,
                &*self.neighbours.counters,
                &self.datagrams.counters,
                &self.streams.counters,
            ],
        )
        .fold(0, |sum, counters| sum.wrapping_add(counters.get(counter)))
    }

    pub(crate) fn set_mode(device: &Device, mode: Mode, rtnl: &Rtnl) -> Result {
        let this = device.data();
        if this.connected.xchg(mode == Mode::Connected, Relaxed) == (mode == Mode::Connected) {
            return Ok(());
        }
        device.update_features(rtnl);
        this.alarm.work.schedule();
        Self::apply_preferred_mtu(device, rtnl)
    }

    fn apply_preferred_mtu(device: &Device, rtnl: &Rtnl) -> Result {
        let this = device.data();
        let policy = this.settings().mtu;
        let result = device.set_mtu(policy.preferred(this.mode()), rtnl);
        this.update(|settings| settings.mtu.restore_wish(&policy));
        result
    }

    /// Shows the stack what the control work found: the addresses, the MTU, and then the carrier.
    pub(crate) fn publish(device: &Device, rtnl: &Rtnl) {
        let this = device.data();
        let settings = this.update(|settings| {
            let before = *settings;
            settings.published = settings.reason;
            before
        });
        device.set_addresses(
            &this.address(&settings).to_bytes(),
            // A new scope stays in the address, though it is taken up only at the next start.
            &settings.broadcast(Domain::scope_of(&device.broadcast(rtnl))),
            rtnl,
        );
        if this.mode() == Mode::Datagram {
            if let Err(error) = Self::apply_preferred_mtu(device, rtnl) {
                device.warn(format_args!(
                    "cannot take the broadcast group's MTU: {error:?}"
                ));
            }
        }
        device.set_carrier(settings.reason.is_none());
        match settings.reason {
            _ if settings.reason == settings.published => (),
            None => device.info(format_args!("carrier on")),
            Some(reason) if reason.is_fault() => device.info(format_args!("no carrier: {reason}")),
            Some(_) => (),
        }
    }
}
