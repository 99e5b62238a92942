// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files in `/sys/class/net/NAME`.

use crate::{
    interface::Interface,
    pkey_child,
    protocol::{mode::Mode, text},
};
use kernel::{fmt::Write, prelude::*};
use netdev::sysfs::Attribute;

fn number(written: &str) -> Result<u16> {
    text::number(written).ok_or(EINVAL)
}

pub(crate) const FILES: &[Attribute<Interface>] = &[
    Attribute {
        name: c"pkey",
        exists: |_| true,
        show: Some(|device, out| write!(out, "{:#06x}", device.data().settings().pkey)),
        store: None,
    },
    Attribute {
        name: c"mode",
        exists: |_| true,
        show: Some(|device, out| out.write_str(device.data().mode().name())),
        store: Some(|device, written, rtnl| {
            Interface::set_mode(device, Mode::from_name(written).ok_or(EINVAL)?, rtnl)
        }),
    },
    Attribute {
        name: c"umcast",
        exists: |_| true,
        show: Some(|device, out| write!(out, "{}", u8::from(device.data().settings().umcast))),
        store: Some(|device, written, _| {
            let on = number(written)? != 0;
            device.data().update(|settings| settings.umcast = on);
            Ok(())
        }),
    },
    Attribute {
        name: c"no_carrier_reason",
        exists: |_| true,
        show: Some(|device, out| match device.data().settings().published {
            Some(reason) => write!(out, "{reason}"),
            None => out.write_str("none"),
        }),
        store: None,
    },
    Attribute {
        name: c"parent",
        exists: |interface| interface.parent().is_some(),
        show: Some(|device, out| {
            device
                .data()
                .parent()
                .map_or(Ok(()), |parent| out.write_bytes(parent.name().as_bytes()))
        }),
        store: None,
    },
    Attribute {
        name: c"create_child",
        exists: |interface| interface.parent().is_none(),
        show: None,
        store: Some(|device, written, rtnl| pkey_child::create(device, number(written)?, rtnl)),
    },
    Attribute {
        name: c"delete_child",
        exists: |interface| interface.parent().is_none(),
        show: None,
        store: Some(|device, written, rtnl| pkey_child::delete(device, number(written)?, rtnl)),
    },
];
