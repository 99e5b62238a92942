// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card as a device of the RDMA core.
//!
//! Each object owns its firmware object, which in turn owns the memory and the other objects that
//! the card may use through it.

#![allow(refining_impl_trait, reason = "a `Result<Self>` is an initialiser too")]

mod ah;
mod blueflame;
mod buffer;
mod counters;
mod cq;
mod dev_resources;
mod device;
mod mad;
mod mcg;
mod mr;
mod pd;
mod port;
mod qp;
mod srq;
mod uapi;
mod uar;
mod ucontext;
mod user_db;

use crate::core::{DeviceEvent, Hca, Subscription};
use connectx::{
    eqe::PortEvent,
    ifc::GeneralCaps,
    layout::{Field, Value},
    wq::WqLimits,
    Layout,
};
use io::work::Queue;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{provider::PortEvents, Event};

pub(crate) type Registration = rdma::provider::Registration<Provider>;

/// The process on whose behalf a verb runs.
type User<'a> = rdma::uverbs::User<'a, Provider>;

/// Offers the card to the core's users, under `name` if that is free.
pub(crate) fn register(hca: &Arc<Hca>, name: Option<&CStr>) -> Result<Registration> {
    Registration::new(
        kernel::module::this_module::<crate::LocalModule>(),
        hca.device(),
        name,
        |events| Provider::new(hca, events),
    )
}

/// What all verbs of one card share.
pub(crate) struct Provider {
    _events: Subscription,
    hca: Arc<Hca>,
    limits: WqLimits,
    node: port::Node,
    ports: Arc<KVec<Arc<port::Port>>>,
    key_changer: Pin<KBox<Mutex<Option<Arc<mr::umr::KeyChanger>>>>>,
    has_reported_umr: Arc<AtomicFlag>,
    /// Held for a command that carries a long list of pages.
    long_command: Pin<KBox<Mutex<()>>>,
    /// Unknown until the first process comes.
    combines_writes: Pin<KBox<Mutex<Option<bool>>>>,
    fillers: dev_resources::Fillers,
    multicast: Pin<KBox<mcg::Multicast>>,
    /// Storage and IP wait for the work that repairs their QPs.
    repairs: Queue,
    /// Counts for every QP that is not bound to a set of its own.
    counters: Option<counters::CounterSet>,
    /// Makes the low byte of a key differ from that of the last key with its number.
    key_tag: Atomic<u32>,
    registered_pages: Arc<Atomic<usize>>,
}

impl Provider {
    fn new(hca: &Arc<Hca>, events: PortEvents) -> Result<Self> {
        let limits = WqLimits::new(&hca.caps.general);
        let node = port::Node::query(hca)?;
        let mut ports = KVec::new();
        for number in 1..=hca.caps.general.get(GeneralCaps::NUM_PORTS) {
            ports.push(port::Port::new(hca, &node, number)?, GFP_KERNEL)?;
        }
        let ports = Arc::new(ports, GFP_KERNEL)?;
        let watched = ports.clone();
        Ok(Self {
            _events: hca
                .events
                .on_device(move |event| report(&watched, &events, event))?,
            hca: hca.clone(),
            node,
            ports,
            key_changer: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            has_reported_umr: Arc::new(AtomicFlag::new(false), GFP_KERNEL)?,
            long_command: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            combines_writes: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            fillers: dev_resources::Fillers::new(hca, &limits)?,
            multicast: mcg::Multicast::new(hca)?,
            repairs: Queue::for_reclaim(c"mlx5_rs_qp")?,
            limits,
            counters: counters::CounterSet::if_supported(hca)?,
            key_tag: Atomic::new(0),
            registered_pages: Arc::new(Atomic::new(0), GFP_KERNEL)?,
        })
    }

    /// Reads a general capability.
    fn cap<T: Value>(&self, field: Field<GeneralCaps, T>) -> T {
        self.hca.caps.general.get(field)
    }

    /// Fails with `EOPNOTSUPP` unless the card has a capability.
    fn require(&self, field: Field<GeneralCaps, bool>) -> Result {
        self.cap(field).then_some(()).ok_or(EOPNOTSUPP)
    }

    fn port_numbered(&self, number: u32) -> Result<&Arc<port::Port>> {
        self.ports
            .get(number.wrapping_sub(1) as usize)
            .ok_or(EINVAL)
    }
}

fn report(ports: &[Arc<port::Port>], events: &PortEvents, event: DeviceEvent) {
    let DeviceEvent::Port(number, event) = event else {
        events.raise(1, Event::DeviceFatal);
        // Or the core would wait for the subnet manager to answer each group that it leaves.
        return (1..=ports.len()).for_each(|number| events.raise(number as u32, Event::PortErr));
    };
    if let Some(port) = ports.get(usize::from(number).wrapping_sub(1)) {
        port.forget_pkeys();
    }
    let event = match event {
        PortEvent::Active => Event::PortActive,
        PortEvent::Down | PortEvent::Initialized => Event::PortErr,
        PortEvent::Lid => Event::LidChange,
        PortEvent::Pkey => Event::PkeyChange,
        PortEvent::Guid => Event::GidChange,
        PortEvent::ClientRereg => Event::ClientReregister,
    };
    events.raise(number.into(), event);
}
