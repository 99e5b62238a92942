// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand driver for ConnectX adapters.
//!
//! Imports point down: `ib` uses `wq`, and both use `core`.

#![forbid(unsafe_code)]

mod core;
mod debugfs;
mod ib;
mod wq;

use self::core::{CoreDev, Running};
use io::pci::Function;
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
    str::CString,
    sync::Arc,
    time::Delta,
};

/// One PCI function, from probe to removal.
struct Adapter {
    device: Arc<CoreDev>,
    /// The name that the RDMA device had when it last stopped.
    ib_name: Option<CString>,
    _debugfs: debugfs::Folder,
}

/// What a reset takes away, and the next start makes anew.
struct Loaded {
    ib: ib::Registration,
    firmware: Running,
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
    type Running = Loaded;

    const IDS: IdTable<()> = &IDS;
    const MAX_SEGMENT: u32 = 1 << 31;

    fn probe(function: &Function<'_>) -> Result<Self> {
        if module_parameters::chosen_only.value() && !function.has_driver_override() {
            return Err(ENODEV);
        }
        let seconds = module_parameters::command_timeout.value();
        let cmd_timeout = (seconds > 0).then(|| Delta::from_secs(seconds.into()));
        let device = CoreDev::new(function, cmd_timeout)?;
        Ok(Self {
            _debugfs: debugfs::Folder::new(&device)?,
            device,
            ib_name: None,
        })
    }

    fn start(&mut self, function: &Function<'_>) -> Result<Loaded> {
        let firmware = Running::start(&self.device, function)?;
        let hca = firmware.hca();
        let seconds = hca.cmd_timeout().as_millis() / 1000;
        dev_info!(
            function,
            "firmware {}, with {seconds} s for a command\n",
            hca.fw_version()
        );
        match ib::register(hca, self.ib_name.as_deref()) {
            Ok(ib) => Ok(Loaded { ib, firmware }),
            Err(error) => {
                firmware.stop(function);
                Err(error)
            }
        }
    }

    fn stop(&mut self, Loaded { ib, firmware }: Loaded, function: &Function<'_>) {
        self.ib_name = ib.name().ok();
        // Users of a card that is gone must hear so, or they would wait for their WRs to end.
        firmware.expect_stop();
        drop(ib);
        firmware.stop(function);
    }

    fn shut_down(&mut self, loaded: &mut Loaded, function: &Function<'_>) {
        loaded.firmware.shut_down(function);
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
