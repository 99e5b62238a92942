// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand driver for ConnectX adapters.
//!
//! Imports point down: `ib` uses `wq`, and both use `core`.

#![forbid(unsafe_code)]

mod core;
mod debugfs;
mod ib;
mod wq;

use self::core::{CoreDev, Devlink, Hwmon, Running, IDS};
use io::pci::Function;
use kernel::{pci::IdTable, prelude::*, str::CString, sync::Arc, time::Delta};

/// One PCI function, from probe to removal.
struct Adapter {
    device: Arc<CoreDev>,
    /// The name that the RDMA device had when it last stopped.
    ib_name: Option<CString>,
    _debugfs: debugfs::Folder,
    _devlink: Devlink,
    /// Made at the first start, which tells what sensors there are.
    hwmon: Option<Hwmon>,
}

/// What a reset takes away, and the next start makes anew.
struct Loaded {
    ib: ib::Registration,
    firmware: Running,
}

impl Adapter {
    fn load(&mut self, function: &Function<'_>) -> Result<Loaded> {
        let firmware = Running::start(&self.device, function)?;
        let hca = firmware.hca();
        let seconds = hca.cmd_timeout().as_millis() / 1000;
        dev_info!(
            function,
            "firmware {}, with {seconds} s for a command\n",
            hca.fw_version()
        );
        // A card that cannot tell its temperature is still of use.
        if let Err(error) = Hwmon::start(&mut self.hwmon, &self.device, hca) {
            dev_warn!(function, "cannot read the temperature sensors: {error:?}\n");
        }
        match ib::register(hca, self.ib_name.as_deref()) {
            Ok(ib) => Ok(Loaded { ib, firmware }),
            Err(error) => {
                firmware.stop(function);
                Err(error)
            }
        }
    }
}

impl io::pci::Driver for Adapter {
    type Running = Loaded;

    const IDS: IdTable<()> = IDS;
    const MAX_SEGMENT: u32 = 1 << 31;

    fn probe(function: &Function<'_>) -> Result<Self> {
        if parameters::chosen_only.value() && !function.has_driver_override() {
            return Err(ENODEV);
        }
        let seconds = parameters::command_timeout.value();
        let cmd_timeout = (seconds > 0).then(|| Delta::from_secs(seconds.into()));
        let device = CoreDev::new(function, cmd_timeout)?;
        Ok(Self {
            _debugfs: debugfs::Folder::new(&device)?,
            _devlink: Devlink::new(function, &device)?,
            hwmon: None,
            device,
            ib_name: None,
        })
    }

    fn start(&mut self, function: &Function<'_>) -> Result<Loaded> {
        let loaded = self.load(function);
        self.device
            .report_start(loaded.as_ref().map(drop).map_err(|&error| error));
        loaded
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
}

io::parameters! {
    chosen_only: bool = false, "Take only the functions whose driver_override names this driver";
    command_timeout: u16 = 0, "Seconds to wait for a firmware command (0: 60, or more if the card asks)";
}
