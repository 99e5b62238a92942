// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand driver for ConnectX adapters.

#![forbid(unsafe_code)]

mod core;
mod debugfs;
mod ib;
mod wq;

use io::pci::Function;
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
    str::CString,
    time::Delta,
};

/// One PCI function.
struct Adapter {
    verbs: ib::Registration,
    card: core::Running,
    _debugfs: debugfs::Folder,
}

kernel::pci_device_table!(
    IDS,
    (),
    [
        // ConnectX-4
        (DeviceId::from_id(Vendor::MELLANOX, 0x1013), ()),
        // ConnectX-5 and ConnectX-5 Ex
        (DeviceId::from_id(Vendor::MELLANOX, 0x1017), ()),
        (DeviceId::from_id(Vendor::MELLANOX, 0x1019), ()),
        // ConnectX-6
        (DeviceId::from_id(Vendor::MELLANOX, 0x101b), ()),
        // ConnectX-7
        (DeviceId::from_id(Vendor::MELLANOX, 0x1021), ()),
    ]
);

impl io::pci::Driver for Adapter {
    /// The RDMA device's name.
    type Kept = Option<CString>;

    const IDS: IdTable<()> = &IDS;
    const MAX_SEGMENT: u32 = 1 << 31;

    fn start(function: &Function<'_>, name: &Self::Kept) -> Result<Self> {
        if module_parameters::chosen_only.value() && !function.has_driver_override() {
            return Err(ENODEV);
        }
        let seconds = module_parameters::command_timeout.value();
        let patience = (seconds > 0).then(|| Delta::from_secs(seconds.into()));
        let card = core::Running::start(function, patience)?;
        let hca = card.hca();
        let seconds = hca.patience.as_millis() / 1000;
        dev_info!(
            function,
            "firmware {}, with {seconds} s for a command\n",
            hca.version()
        );
        let register = |folder| Ok((folder, ib::register(hca, name.as_deref())?));
        match debugfs::Folder::new(hca).and_then(register) {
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

    fn stop(self, function: &Function<'_>, name: &mut Self::Kept) {
        *name = self.verbs.name().ok();
        // Users of a card that is gone must hear so, or they would wait for their work to end.
        self.card.expect_stop();
        drop(self.verbs);
        self.card.stop(function);
    }

    fn shut_down(&mut self, function: &Function<'_>) {
        self.card.shut_down(function);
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
        command_timeout: u16 {
            default: 0,
            description: "Seconds to wait for a firmware command (0: 60, or more if the card asks)",
        },
    },
}
