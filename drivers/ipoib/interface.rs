// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One interface: the netdev's private data, which owns the data path.

use crate::{
    cm::CmRx,
    counters::{Counter, Counters},
    enhanced::Enhanced,
    neigh::NeighTables,
    poll_batch::PollBatch,
    port::IpoibPort,
    protocol::{
        carrier::NoCarrier,
        mode::Mode,
        mtu::{self, MtuPolicy},
        qpn,
        wire::{BroadcastDomain, Destination, HwAddr, HARD_HEADER_LEN, HW_ADDR_LEN},
    },
    resources::Resources,
    settings::Settings,
    tx_ring::TxRing,
    ud::{UdReceiver, UdTransport},
    works::Works,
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
    ethtool::Coalesce, DeviceConfig, Driver, Hardware, Napi, NetDevice, Rtnl, Unregistered,
};
use rdma::consumer::{Port, RdmaNetdev};

pub(crate) type IpoibDevice = netdev::Device<Interface>;

const ARPHRD_INFINIBAND: u16 = 32;

/// The indices of an interface's NAPI contexts. Those of the transmit rings come last.
pub(crate) const NAPI_UD_RX: usize = 0;
pub(crate) const NAPI_CM_RX: usize = 1;
pub(crate) const NAPI_FIRST_TX: usize = 2;

/// Spreads the interfaces' completion vectors. It counts across cards, since each card's vectors go
/// to the CPUs in the same order, and it starts after 0, which most programs choose.
static NEXT_VECTOR: Atomic<u32> = Atomic::new(1);

/// How an interface came to be, and for a P_Key child, from which parent.
pub(crate) enum Origin {
    Port,
    /// With the P_Key as it was written to `create_child`.
    Sysfs(ARef<IpoibDevice>, u16),
    Netlink(ARef<IpoibDevice>),
}

#[pin_data]
pub(crate) struct Interface {
    pub(crate) port: Arc<IpoibPort>,
    pub(crate) origin: Origin,
    /// A parent's P_Key children, oldest first. The list changes only under the RTNL.
    #[pin]
    pub(crate) children: Mutex<KVec<ARef<IpoibDevice>>>,
    /// `None` during a reset. It changes only under the RTNL.
    #[pin]
    resources: Mutex<Option<Arc<Resources>>>,
    pub(crate) works: Arc<Works>,
    pub(crate) neigh: NeighTables,
    /// With `None`, this driver moves the datagrams on UD QPs.
    pub(crate) enhanced: Option<Enhanced>,
    pub(crate) ud_rx: Arc<UdReceiver>,
    pub(crate) cm_rx: Pin<KBox<CmRx>>,
    pub(crate) tx_rings: KVec<Pin<KBox<TxRing>>>,
    pub(crate) poll_batch: PollBatch,
    /// For what happens outside any ring's lock.
    pub(crate) counters: Counters,
    connected: AtomicFlag,
    #[pin]
    settings: BhLock<Settings>,
    /// The stack's multicast list.
    #[pin]
    pub(crate) mcast_list: Mutex<KVec<[u8; HW_ADDR_LEN]>>,
    /// The control work, while the interface is up.
    #[pin]
    pub(crate) worker: Mutex<Option<Worker>>,
}

impl Driver for Interface {
    type Address = [u8; HW_ADDR_LEN];

    const HARDWARE: Hardware = Hardware {
        arphrd: ARPHRD_INFINIBAND,
        hard_header_len: HARD_HEADER_LEN as u8,
        min_mtu: mtu::MIN,
        max_mtu: mtu::MAX,
        max_queues: netdev::MAX_TX_QUEUES as u32,
        watchdog_ms: 10_000,
    };

    fn iflink(&self) -> Option<&NetDevice> {
        self.parent().map(|parent| &**parent)
    }
}

impl Interface {
    /// Makes the private data for `new`, whose datagrams the provider may take.
    pub(crate) fn new(
        new: &mut Unregistered<'_, Self>,
        (ib, port): (&Port, &Arc<IpoibPort>),
        origin: Origin,
        pkey: u16,
        guid: Option<[u8; 8]>,
    ) -> Result<Pin<KBox<Self>>> {
        let lent = io::in_own_frame(|| RdmaNetdev::lend(ib, new, port.caps.rings))?;
        let (port_gid, is_enhanced) = (ib.query_gid(0)?.0, lent.is_some());
        let this = Self::alloc(port, origin, is_enhanced, |settings| {
            (settings.pkey, settings.port_gid, settings.guid) = (pkey, port_gid, guid);
            settings.qpn = lent.map_or(0, |address| HwAddr::parse(&address).destination.qpn);
        })?;
        this.make_resources(ib, None)?;
        Ok(this)
    }

    // This frame is not to lie under the provider's verbs.
    #[inline(never)]
    fn alloc(
        port: &Arc<IpoibPort>,
        origin: Origin,
        is_enhanced: bool,
        configure: impl FnOnce(&mut Settings),
    ) -> Result<Pin<KBox<Self>>> {
        let works = Works::new(&port.resolver_queue)?;
        let vector = NEXT_VECTOR.fetch_add(1, Relaxed);
        let mut tx_rings = KVec::new();
        for index in 0..port.caps.tx_rings {
            let napi = Napi::new(NAPI_FIRST_TX + index as usize)?;
            tx_rings.push(TxRing::new(napi, &works)?, GFP_KERNEL)?;
        }
        let ud_rx = UdReceiver {
            napi: Napi::new(NAPI_UD_RX)?,
            counters: Counters::new(),
            comp_vector: vector,
        };
        let ud_rx = Arc::new(ud_rx, GFP_KERNEL)?;
        let cm_rx = CmRx::new(vector, Napi::new(NAPI_CM_RX)?, &works)?;
        let neigh = NeighTables::new(&works)?;
        let mut settings = Settings {
            pkey: 0,
            qpn: 0,
            scope: BroadcastDomain::LINK_LOCAL,
            port_gid: Default::default(),
            guid: None,
            umcast: false,
            mtu: MtuPolicy::new(port.caps.ud_mtu, port.caps.cm_mtu),
            rings: port.caps.rings,
            coalesce: Coalesce::default(),
            reason: Some(NoCarrier::Down),
            published: Some(NoCarrier::Down),
            children_up: None,
            wants_announcement: false,
        };
        configure(&mut settings);
        let interface = pin_init!(Self {
            port: port.clone(),
            origin,
            children <- new_mutex!(KVec::new()),
            resources <- new_mutex!(None),
            works,
            neigh,
            enhanced: is_enhanced.then(Enhanced::new),
            ud_rx,
            cm_rx,
            tx_rings,
            poll_batch: PollBatch::new(),
            counters: Counters::new(),
            connected: AtomicFlag::new(false),
            settings <- new_bh_lock!(settings),
            mcast_list <- new_mutex!(KVec::new()),
            worker <- new_mutex!(None),
        });
        KBox::pin_init(interface, GFP_KERNEL)
    }

    fn make_resources(&self, ib: &Port, old_qpn: Option<u32>) -> Result {
        let napis = self.tx_rings.iter().map(|ring| &ring.napi);
        let mut new = Resources::new(ib, &self.port, self.ud_rx.comp_vector, napis)?;
        if self.enhanced.is_none() {
            let (port, cqs) = ((ib, &*self.port), &new.send_cqs);
            let ud = UdTransport::new(port, &new.pd, cqs, &self.ud_rx, &self.works, old_qpn)?;
            let Coalesce { frames, usecs } = self.update(|settings| {
                settings.qpn = ud.qpn();
                settings.coalesce
            });
            if (frames, usecs) != (0, 0) {
                ud.set_coalesce(frames.try_into()?, usecs.try_into()?)?;
            }
            new.ud = Some(ud);
        }
        *self.resources.lock() = Some(Arc::new(new, GFP_KERNEL)?);
        Ok(())
    }

    /// Fails during a reset.
    pub(crate) fn resources(&self) -> Result<Arc<Resources>> {
        self.resources.lock().clone().ok_or(ENODEV)
    }

    /// Lets go of the RDMA device. The control work must have ended.
    pub(crate) fn drop_resources(&self, _: &Rtnl) {
        let resources = self.resources.lock().take();
        drop(resources);
    }

    /// Makes the QPs anew on a card that has come back, with the old QPN if that can be had.
    pub(crate) fn renew_resources(device: &IpoibDevice, ib: &Port, rtnl: &Rtnl) -> Result {
        let this = device.data();
        let old_qpn = Some(this.settings().qpn);
        if let Some(provider) = RdmaNetdev::of(device) {
            let attach = || provider.attach(ib, rtnl);
            let create = || attach().map(|address| (HwAddr::parse(&address).destination.qpn, ()));
            let (qpn, ()) = qpn::seek(old_qpn, create)?;
            this.update(|settings| settings.qpn = qpn);
        }
        this.make_resources(ib, old_qpn)
    }

    /// Registers the netdev, and adds a P_Key child to its parent's list.
    pub(crate) fn register(
        this: Pin<KBox<Self>>,
        new: Unregistered<'_, Self>,
        rtnl: &Rtnl,
    ) -> Result<ARef<IpoibDevice>> {
        let (port, settings) = (this.port.clone(), this.settings());
        let card = this.parent().is_none().then_some(&*port.card);
        let config = DeviceConfig {
            address: settings.address().to_bytes(),
            broadcast: settings.broadcast(settings.scope),
            mtu: settings.mtu.preferred(Mode::Datagram),
            features: port.caps.features,
            tx_queues: this.tx_rings.len(),
            port: card.map(|card| (card, port.number as u16 - 1)),
        };
        // Nothing may fail once the netdev is registered.
        if let Some(parent) = this.parent() {
            parent.data().children.lock().reserve(1, GFP_KERNEL)?;
        }
        let device = new.register(this, &config, rtnl)?;
        if let Some(parent) = device.data().parent() {
            let _ = parent
                .data()
                .children
                .lock()
                .push_within_capacity(device.clone());
        }
        Ok(device)
    }

    /// Takes a P_Key child off its parent's list.
    pub(crate) fn leave_parent(&self, _: &Rtnl) {
        if let Some(parent) = self.parent() {
            let mut children = parent.data().children.lock();
            children.retain(|child| !core::ptr::eq(child.data(), self));
        }
    }

    /// The P_Key children, oldest first. The list is not locked between them.
    pub(crate) fn iter_children<'a>(
        &'a self,
        _: &'a Rtnl,
    ) -> impl Iterator<Item = ARef<IpoibDevice>> + 'a {
        (0..).map_while(|index| self.children.lock().get(index).cloned())
    }

    pub(crate) fn parent(&self) -> Option<&IpoibDevice> {
        match &self.origin {
            Origin::Port => None,
            Origin::Sysfs(parent, _) | Origin::Netlink(parent) => Some(parent),
        }
    }

    // It has many callers, and none on the data path.
    #[inline(never)]
    pub(crate) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> R {
        change(&mut self.settings.lock())
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        if self.connected.load(Relaxed) {
            Mode::Connected
        } else {
            Mode::Datagram
        }
    }

    /// The index of the ring that has the connection to `peer`.
    #[inline]
    pub(crate) fn ring_for(device: &IpoibDevice, peer: &Destination) -> usize {
        let in_use = match device.data().enhanced {
            None => device.real_num_tx_queues(),
            // The provider changes the number of queues unknown to this driver.
            Some(_) => device.data().tx_rings.len(),
        };
        peer.hash(0) % in_use.max(1)
    }

    /// The sum over all the interface's sets of counters.
    #[inline(never)]
    pub(crate) fn total(&self, counter: Counter) -> u64 {
        let tx_rings = self.tx_rings.iter().map(|ring| &ring.counters);
        let others = [
            &self.counters,
            &*self.neigh.counters,
            &self.ud_rx.counters,
            &self.cm_rx.counters,
        ];
        Iterator::chain(tx_rings, others)
            .fold(0, |sum, counters| sum.wrapping_add(counters.get(counter)))
    }

    pub(crate) fn set_mode(device: &IpoibDevice, mode: Mode, rtnl: &Rtnl) -> Result {
        let this = device.data();
        if this.connected.xchg(mode == Mode::Connected, Relaxed) == (mode == Mode::Connected) {
            return Ok(());
        }
        device.update_features(rtnl);
        this.works.control.schedule();
        Self::apply_preferred_mtu(device, rtnl)
    }

    fn apply_preferred_mtu(device: &IpoibDevice, rtnl: &Rtnl) -> Result {
        let this = device.data();
        let policy = this.settings().mtu;
        let result = device.set_mtu(policy.preferred(this.mode()), rtnl);
        this.update(|settings| settings.mtu.restore_request(&policy));
        result
    }

    /// Shows the stack what the control work found: the addresses, the MTU, and then the carrier.
    pub(crate) fn publish(device: &IpoibDevice, rtnl: &Rtnl) {
        let this = device.data();
        let settings = this.update(|settings| {
            let before = *settings;
            settings.published = settings.reason;
            settings.wants_announcement = false;
            before
        });
        device.set_addresses(
            &settings.address().to_bytes(),
            // A new scope stays in the address, though it is taken up only at the next start.
            &settings.broadcast(BroadcastDomain::scope_of(&device.broadcast(rtnl))),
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
        if settings.wants_announcement {
            device.notify_peers(rtnl);
        }
        match settings.reason {
            _ if settings.reason == settings.published => (),
            None => device.info(format_args!("carrier on")),
            Some(reason) if reason.is_fault() => device.info(format_args!("no carrier: {reason}")),
            Some(_) => (),
        }
    }
}
