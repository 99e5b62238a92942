// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells the operator of the events that concern only the operator: cables and heat.

use io::{pci::PciDev, rate_limited, warn_limited};
use kernel::prelude::*;

#[cold]
pub(super) fn log_module(pci: &PciDev, module: u8, status: u8, error_type: u8) {
    let (what, is_routine) = match (status, error_type) {
        (1, _) => ("is plugged in", true),
        (2, _) => ("is unplugged", true),
        (3, 0x0) => ("needs more power than the port has", false),
        (3, 0x1 | 0x4) => ("is of a type that the firmware does not allow", false),
        (3, 0x2 | 0x3 | 0x5) => ("cannot be identified", false),
        (3, 0x6) => ("is too hot", false),
        (3, 0x7) => ("is damaged", false),
        (3, 0xc) => (
            "is switched off, since the slot gives too little power",
            false,
        ),
        (4, _) => ("is disabled", true),
        _ => ("has an unknown fault", false),
    };
    match is_routine {
        true => rate_limited!(dev_info!(pci, "the cable in module {module} {what}\n")),
        false => warn_limited!(
            pci,
            "the cable in module {module} {what} (error {error_type:#x})\n"
        ),
    }
}

#[cold]
pub(super) fn log_heat(pci: &PciDev, is_chip_hot: bool, modules: u64) {
    if is_chip_hot {
        warn_limited!(pci, "the chip is too hot\n");
    }
    for module in (0..u64::BITS).filter(|module| modules & (1 << module) != 0) {
        warn_limited!(pci, "the cable in module {module} is too hot\n");
    }
}
