// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand driver for ConnectX adapters.

#![forbid(unsafe_code)]

mod debugfs;
mod fw;
mod queue;
mod verbs;

use io::pci::Function;
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
};

/// One PCI function.
struct Adapter {
    verbs: verbs::Registration,
    card: fw::Running,
    _debugfs: debugfs::Folder,
}

kernel::pci_device_table!(
    IDS,
    (),
    [
        // ConnectX-4
        (DeviceId::from_id(Vendor::MELLANOX, 0x1013), ()),
    ]
);

impl io::pci::Driver for Adapter {
    const IDS: IdTable<()> = &IDS;
    const MAX_SEGMENT: u32 = 1 << 31;

    fn start(function: &Function<'_>) -> Result<Self> {
        if module_parameters::chosen_only.value() && !function.has_driver_override() {
            return Err(ENODEV);
        }
        let card = fw::Running::start(function)?;
        let hca = card.hca();
        dev_info!(function, "firmware {}\n", hca.version());
        match debugfs::Folder::new(hca).and_then(|folder| Ok((folder, verbs::register(hca)?))) {
            Ok((_debugfs, verbs)) => Ok(Self {
                verbs,
                card,
                _debugfs,
            }),
            Err(error) => {
                card.stop(function);
                Err(error)
            }
        }
    }

    fn stop(self, function: &Function<'_>) {
        // Users of a card that is gone must hear so, or they would wait for their work to end.
        self.card.check_health();
        drop(self.verbs);
        self.card.stop(function);
    }
}

io::module_pci_driver! {
    type: Adapter,
    name: "mlx5_rs",
    authors: ["The ibrs developers"],
    description: "InfiniBand driver for ConnectX adapters",
    license: "Dual MIT/GPL",
    params: {
        chosen_only: bool {
            default: false,
            description: "Take only the functions whose driver_override names this driver",
        },
    },
}
