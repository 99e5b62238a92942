// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parent interface of a port, which outlasts a reset of its card.

use crate::{
    control::PortMonitor,
    interface::{Interface, IpoibDevice, Origin},
    names::FormerNames,
    port::IpoibPort,
    protocol::{carrier::NoCarrier, text, wire::FULL_MEMBER},
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{aref::ARef, Arc},
};
use netdev::{ethtool::RingSizes, LinkKind, NetDevice, Rtnl};
use rdma::consumer::{NetDevParams, Port};

/// Tells whether `device` has the P_Key and the GID of an rdma_cm request.
#[inline(never)]
fn is_addressed(device: &IpoibDevice, params: &NetDevParams) -> bool {
    let settings = device.data().settings();
    settings.pkey == params.pkey | FULL_MEMBER
        && params.gid.is_none_or(|gid| gid.0 == settings.gid())
}

fn detach(device: &IpoibDevice, rtnl: &Rtnl) {
    let interface = device.data();
    if interface.settings().is_up() {
        *interface.worker.lock() = None;
        interface.update(|settings| settings.reason = Some(NoCarrier::Resetting));
        Interface::publish(device, rtnl);
    }
    interface.drop_resources(rtnl);
    device.detach_lower(rtnl);
}

fn attach(device: &IpoibDevice, ib: &Port, rtnl: &Rtnl) -> Result {
    let interface = device.data();
    Interface::renew_resources(device, ib, rtnl)?;
    if interface.settings().is_up() {
        let worker = PortMonitor::start(device, interface.resources()?, true)?;
        *interface.worker.lock() = Some(worker);
        interface.update(|settings| settings.reason = Some(NoCarrier::Joining));
        interface.works.control.schedule();
    }
    Interface::publish(device, rtnl);
    Ok(())
}

/// Keeps a port's parent interface registered. Dropping it removes the P_Key children too.
pub(crate) struct ParentInterface {
    /// Only `drop` takes it, since the reference must go before the RTNL does.
    device: Option<ARef<IpoibDevice>>,
    names: Arc<FormerNames>,
}

impl ParentInterface {
    /// Gives a port its interface.
    pub(crate) fn register(
        ib: &Port,
        kind: &LinkKind<Interface>,
        names: &Arc<FormerNames>,
        rings: RingSizes,
    ) -> Result<Self> {
        let port = IpoibPort::new(ib, rings)?;
        let pkey = text::full_pkey(ib.query_pkey(0)?).unwrap_or(u16::MAX);
        let former = names.take(ib.query_gid(0)?.0);
        let device = ib.device().in_namespace(|namespace| {
            let register = |name: &[u8]| {
                let mut new = kind.alloc_netdev(name, namespace)?;
                let interface = Interface::new(&mut new, (ib, &port), Origin::Port, pkey, None)?;
                Interface::register(interface, new, &Rtnl::lock())
            };
            match former.as_ref().map(|name| register(name.as_bytes())) {
                Some(result) if result.as_ref().err() != Some(&EEXIST) => result,
                _ => register(b"ib%d"),
            }
        })?;
        Ok(Self {
            device: Some(device),
            names: names.clone(),
        })
    }

    pub(crate) fn port(&self) -> Option<&IpoibPort> {
        self.device.as_ref().map(|parent| &*parent.data().port)
    }

    /// Takes the RDMA device from the interface and its children, which stay without carrier.
    pub(crate) fn detach(&self) {
        let rtnl = Rtnl::lock();
        if let Some(parent) = &self.device {
            (parent.data().iter_children(&rtnl)).for_each(|child| detach(&child, &rtnl));
            detach(parent, &rtnl);
        }
    }

    /// Gives them their port anew. After a failure some may have it.
    pub(crate) fn attach(&self, ib: &Port) -> Result {
        let (rtnl, parent) = (Rtnl::lock(), self.device.as_ref().ok_or(ENODEV)?);
        // QPNs count upwards, so in any other order one interface would pass another's.
        let (mut all, children) = (RBTree::new(), parent.data().iter_children(&rtnl));
        for (index, device) in Iterator::chain(children, [parent.clone()]).enumerate() {
            all.try_create_and_insert((device.data().settings().qpn, index), device, GFP_KERNEL)?;
        }
        for device in all.values() {
            attach(device, ib, &rtnl)?;
        }
        Ok(())
    }

    /// The interface that an rdma_cm request is for. The IP address decides only between several.
    pub(crate) fn get_net_dev_by_params(&self, params: &NetDevParams) -> Option<ARef<NetDevice>> {
        let parent = self.device.as_ref()?;
        if params.port != parent.data().port.number {
            return None;
        }
        let children = parent.data().children.lock();
        let all = Iterator::chain(core::iter::once(parent), children.iter());
        let mut candidates = all.filter(|device| is_addressed(device, params));
        match (candidates.clone().count(), params.address) {
            (2.., Some(address)) => candidates.find_map(|device| device.holder_of(address)),
            _ => candidates.next().map(|device| device.master_or_self()),
        }
    }
}

impl Drop for ParentInterface {
    fn drop(&mut self) {
        let rtnl = Rtnl::lock();
        let Some(parent) = self.device.take() else {
            return;
        };
        let youngest = || parent.data().children.lock().pop();
        while let Some(child) = youngest() {
            child.unregister(&rtnl);
        }
        self.names
            .remember(parent.data().settings().port_gid, parent.name());
        parent.unregister(&rtnl);
    }
}
