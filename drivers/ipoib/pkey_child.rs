// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! P_Key children that are made and removed through sysfs.

use crate::{
    interface::{Interface, IpoibDevice, Origin},
    protocol::{text, wire::FULL_MEMBER},
};
use kernel::{prelude::*, sync::aref::ARef};
use netdev::{Rtnl, RtnlGuard};

/// The first child that `create_child` made from a P_Key that `matches`.
fn find(
    parent: &IpoibDevice,
    rtnl: &Rtnl,
    matches: impl Fn(u16) -> bool,
) -> Option<ARef<IpoibDevice>> {
    parent
        .data()
        .iter_children(rtnl)
        .find(|child| matches!(child.data().origin, Origin::Sysfs(_, written) if matches(written)))
}

/// Handles a write to `create_child`. The name shows the P_Key as it was written.
///
/// As with `ib_ipoib`, only a P_Key with the full membership bit can be a duplicate.
/// NetworkManager relies on that for a child in the parent's own partition.
pub(crate) fn create(parent: &IpoibDevice, written: u16, rtnl: &Rtnl) -> Result {
    let pkey = text::full_pkey(written).ok_or(EINVAL)?;
    let settings = parent.data().settings();
    let duplicate = find(parent, rtnl, |other| other | FULL_MEMBER == written);
    if written == settings.pkey || duplicate.is_some() {
        return Err(ENOTUNIQ);
    }
    let mut buffer = Default::default();
    let name = text::child_name(parent.name().as_bytes(), written, &mut buffer);
    let origin = Origin::Sysfs(parent.hold(), written);
    let mut new = (parent.kind(rtnl)?).alloc_netdev(name, parent.namespace(rtnl))?;
    let port = (&parent.data().resources()?.port, &parent.data().port);
    let interface = Interface::new(&mut new, port, origin, pkey, settings.guid)?;
    Interface::register(interface, new, rtnl).map(drop)
}

/// Handles a write to `delete_child`.
pub(crate) fn delete(parent: &IpoibDevice, pkey: u16, rtnl: &RtnlGuard) -> Result {
    find(parent, rtnl, |written| written == pkey)
        .or_else(|| find(parent, rtnl, |written| (written ^ pkey) == FULL_MEMBER))
        .ok_or(ENODEV)?
        .unregister(rtnl);
    Ok(())
}
