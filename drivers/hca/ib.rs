// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card as a device of the RDMA core.
//!
//! Each verbs object owns a handle from [`hw`], which in turn owns the memory and the other objects
//! that the card may use through it.

#![allow(refining_impl_trait, reason = "a `Result<Self>` is an initialiser too")]

mod ah;
mod clock;
mod counters;
mod cq;
mod device;
mod devx;
mod dm;
mod ipoib;
mod mad;
mod mcg;
mod mmap;
mod mr;
mod pd;
mod port;
mod qp;
mod quota;
mod roce;
mod srq;
mod uapi;
mod uar;
mod ucontext;
mod user_buf;
mod user_db;
mod vf;

use crate::core::{hw, DeviceEvent, Hca, Sriov, Subscription};
use connectx::{eqe::PortEvent, ifc::GeneralCaps};
use io::work::Queue;
use kernel::{
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
};
use netdev::NetDevice;
use rdma::{provider::PortEvents, Event};

pub(crate) type Registration = rdma::provider::Registration<IbDev>;

/// The process on whose behalf a verb runs.
type User<'a> = rdma::uverbs::User<'a, IbDev>;

/// Offers the card to the core's users, under `name` if that is free. On Ethernet it needs its
/// `netdev`, and is not offered if it has no RoCE.
pub(crate) fn register(
    hca: &Arc<Hca>,
    sriov: &Arc<Sriov>,
    name: Option<&CStr>,
    netdev: Option<ARef<NetDevice>>,
) -> Result<Option<Registration>> {
    if roce::link_layer(hca).is_none() {
        return Ok(None);
    }
    Registration::new(
        kernel::module::this_module::<crate::LocalModule>(),
        hca.pci(),
        name,
        |events| IbDev::new(hca, sriov, events, netdev),
    )
    .map(Some)
}

/// What all verbs of one card share.
pub(crate) struct IbDev {
    _events: Subscription,
    hca: Arc<Hca>,
    sriov: Arc<Sriov>,
    roce: Option<roce::Roce>,
    node: port::Node,
    ports: Arc<KVec<Arc<port::Port>>>,
    quota: Arc<quota::Quota>,
    mkeys: Pin<KBox<mr::Mkeys>>,
    /// Unknown until the first process comes.
    combines_writes: Pin<KBox<Mutex<Option<bool>>>>,
    clock: Option<clock::Clock>,
    memic: Option<Arc<hw::MemicWindow>>,
    dev_resources: hw::DevResources,
    mcgs: Arc<mcg::McgTable>,
    /// Storage and IP wait for the work that repairs their QPs.
    repairs: Queue,
    /// Counts for every QP that is not bound to a Q counter of its own.
    q_counter: Option<hw::QCounter>,
}

impl IbDev {
    fn new(
        hca: &Arc<Hca>,
        sriov: &Arc<Sriov>,
        events: PortEvents,
        netdev: Option<ARef<NetDevice>>,
    ) -> Result<Self> {
        let roce = netdev.map(|it| roce::Roce::enable(hca, it)).transpose()?;
        let node = port::Node::query(hca)?;
        let mut ports = KVec::new();
        for number in 1..=hca.cap(GeneralCaps::NUM_PORTS) {
            ports.push(port::Port::new(hca, &node, number)?, GFP_KERNEL)?;
        }
        let ports = Arc::new(ports, GFP_KERNEL)?;
        let (watched, quota) = (ports.clone(), quota::Quota::new(hca)?);
        let has_q_counters = hca.cap(GeneralCaps::MAX_QP_CNT) > 0;
        Ok(Self {
            _events: (hca.notifier.device).subscribe(move |it| report(&watched, &events, it))?,
            hca: hca.clone(),
            sriov: sriov.clone(),
            roce,
            node,
            ports,
            combines_writes: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            clock: clock::Clock::start(hca)?,
            memic: hw::MemicWindow::new(hca)?,
            dev_resources: hw::DevResources::new(hca)?,
            mkeys: mr::Mkeys::new(hca, &quota)?,
            quota,
            mcgs: mcg::McgTable::new(hca)?,
            repairs: Queue::for_reclaim(c"mlx5_rs_qp")?,
            q_counter: has_q_counters
                .then(|| hw::QCounter::alloc(hca))
                .transpose()?,
        })
    }

    fn port(&self, number: u32) -> Result<&Arc<port::Port>> {
        self.ports
            .get(number.wrapping_sub(1) as usize)
            .ok_or(EINVAL)
    }
}

fn report(ports: &[Arc<port::Port>], events: &PortEvents, event: DeviceEvent) {
    let DeviceEvent::Port(number, event) = event else {
        events.raise(1, Event::DeviceFatal);
        // Or the core would wait for the SA to answer each group that it leaves.
        return (1..=ports.len()).for_each(|number| events.raise(number as u32, Event::PortErr));
    };
    if let Some(port) = ports.get(usize::from(number).wrapping_sub(1)) {
        // Under RoCE the core follows the netdev.
        if port.hw.hca.caps.general.is_ethernet() {
            return;
        }
        port.forget_pkeys();
    }
    if matches!(
        event,
        PortEvent::Active | PortEvent::Down | PortEvent::Initialized
    ) {
        events.raise(number.into(), Event::DeviceSpeedChange);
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
