// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interfaces of one port: its own, and their children for partitions.

use crate::{
    data::Limits,
    interface::{Device, Interface, Origin},
    names::Names,
    protocol::{text, wire::FULL_MEMBER},
};
use io::work::Queue;
use kernel::{
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
};
use netdev::{ethtool::Rings, Kind, NetDevice, Rtnl, RtnlGuard};
use rdma::consumer::{Port, Wanted};

/// What the interfaces of a port share.
#[pin_data]
pub(crate) struct Family {
    pub(crate) port: Port,
    pub(crate) limits: Limits,
    pub(crate) resolvers: Queue,
    names: Arc<Names>,
    /// The parent comes first. The list changes only under the RTNL.
    #[pin]
    members: Mutex<KVec<ARef<Device>>>,
}

impl Family {
    /// Gives a port its interface.
    pub(crate) fn found(
        port: Port,
        kind: &Kind<Interface>,
        names: &Arc<Names>,
        rings: Rings,
    ) -> Result<Owner> {
        let limits = Limits::new(&port, rings)?;
        let pkey = text::partition(port.pkey(0)?).unwrap_or(u16::MAX);
        let former = names.take(port.gid(0)?.0);
        let resolvers = Queue::for_reclaim(c"ipoib_resolver")?;
        let family = pin_init!(Self { port, limits, resolvers, names: names.clone(), members <- new_mutex!(KVec::new()) });
        let owner = Owner(Arc::pin_init(family, GFP_KERNEL)?);
        let family = &owner.0;
        family.port.device().in_namespace(|namespace| {
            let register = |name: &[u8]| {
                let interface = Interface::new(family, Origin::Port, pkey, None)?;
                Interface::register(interface, kind.allocate(name, namespace)?, &Rtnl::lock())
                    .map(drop)
            };
            match former.as_ref().map(|name| register(name.as_bytes())) {
                Some(result) if result != Err(EEXIST) => result,
                _ => register(b"ib%d"),
            }
        })?;
        Ok(owner)
    }

    /// Adds the interface that `register` gives. Nothing can fail after that.
    pub(crate) fn adopt(
        &self,
        _: &Rtnl,
        register: impl FnOnce() -> Result<ARef<Device>>,
    ) -> Result<ARef<Device>> {
        self.members.lock().reserve(1, GFP_KERNEL)?;
        let device = register()?;
        // The room is reserved.
        let _ = self.members.lock().push_within_capacity(device.clone());
        Ok(device)
    }

    pub(crate) fn forget(&self, interface: &Interface, _: &Rtnl) {
        self.members
            .lock()
            .retain(|member| !core::ptr::eq(member.data(), interface));
    }

    /// The children, in the order of their making. The list is not locked between them.
    pub(crate) fn children<'a>(&'a self, _: &'a Rtnl) -> impl Iterator<Item = ARef<Device>> + 'a {
        (1..).map_while(|index| self.members.lock().get(index).cloned())
    }

    /// The first child that `create_child` made from a value that `matches`.
    fn sysfs_child(&self, rtnl: &Rtnl, matches: impl Fn(u16) -> bool) -> Option<ARef<Device>> {
        self.children(rtnl).find(
            |child| matches!(child.data().origin, Origin::Sysfs(_, written) if matches(written)),
        )
    }

    /// Handles a write to `create_child`. The name shows the key as it was written.
    ///
    /// As with `ib_ipoib`, only a key with the bit for full membership can be a duplicate.
    /// NetworkManager relies on that for a child in the parent's own partition.
    pub(crate) fn create_child(parent: &Device, written: u16, rtnl: &Rtnl) -> Result {
        let pkey = text::partition(written).ok_or(EINVAL)?;
        let (family, settings) = (&parent.data().family, parent.data().settings());
        let duplicate = family.sysfs_child(rtnl, |other| other | FULL_MEMBER == written);
        if written == settings.pkey || duplicate.is_some() {
            return Err(ENOTUNIQ);
        }
        let mut buffer = Default::default();
        let name = text::child_name(parent.name().as_bytes(), written, &mut buffer);
        let interface = Interface::new(
            family,
            Origin::Sysfs(parent.hold(), written),
            pkey,
            settings.guid,
        )?;
        let blank = parent.kind(rtnl).allocate(name, parent.namespace(rtnl))?;
        Interface::register(interface, blank, rtnl).map(drop)
    }

    /// Handles a write to `delete_child`.
    pub(crate) fn delete_child(&self, pkey: u16, rtnl: &RtnlGuard) -> Result {
        self.sysfs_child(rtnl, |written| written == pkey)
            .or_else(|| self.sysfs_child(rtnl, |written| (written ^ pkey) == FULL_MEMBER))
            .ok_or(ENODEV)?
            .unregister(rtnl);
        Ok(())
    }
}

/// Keeps the interfaces of a port in being.
pub(crate) struct Owner(Arc<Family>);

impl Owner {
    /// The interface that an rdma_cm request is for. The IP address decides only between several.
    pub(crate) fn find_interface(&self, wanted: &Wanted) -> Option<ARef<NetDevice>> {
        if wanted.port != self.0.port.number() {
            return None;
        }
        let members = self.0.members.lock();
        let mut candidates = members.iter().filter(|member| {
            let settings = member.data().settings();
            settings.pkey == wanted.pkey | FULL_MEMBER
                && wanted.gid.is_none_or(|gid| gid.0 == settings.gid())
        });
        match (candidates.clone().count(), wanted.address) {
            (2.., Some(address)) => candidates.find_map(|member| member.holder_of(address)),
            _ => candidates.next().map(|member| member.master_or_self()),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let rtnl = Rtnl::lock();
        let youngest = || self.0.members.lock().pop();
        while let Some(member) = youngest() {
            if member.data().parent().is_none() {
                let port = member.data().settings().port_gid;
                self.0.names.remember(port, member.name());
            }
            member.unregister(&rtnl);
        }
    }
}
