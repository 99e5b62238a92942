// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand and Ethernet driver for ConnectX adapters.
//!
//! Imports point down: `ib` uses `net`, both use `wq`, and all use `core`.

#![forbid(unsafe_code)]

mod core;
mod debugfs;
mod ib;
mod net;
mod wq;

use self::core::{CoreDev, Devlink, Hca, Hwmon, Running, Sriov, IDS};
use io::pci::Function;
use kernel::{pci::IdTable, prelude::*, str::CString, sync::Arc, time::Delta};

/// One PCI function, from probe to removal.
struct Adapter {
    /// Made at the first start, if the port is in Ethernet mode.
    ethernet: Option<net::Registration>,
    device: Arc<CoreDev>,
    sriov: Arc<Sriov>,
    /// The name that the RDMA device had when it last stopped.
    ib_name: Option<CString>,
    _debugfs: debugfs::Folder,
    _devlink: Devlink,
    /// Made at the first start, which tells what sensors there are.
    hwmon: Option<Hwmon>,
}

/// What a reset takes away, and the next start makes anew.
struct Loaded {
    ib: Option<ib::Registration>,
    ethernet: Option<net::Attachment>,
    firmware: KBox<Running>,
}

impl Adapter {
    /// Offers the card to the network stack and to the RDMA core, as far as it is of use to each.
    #[inline(never)]
    fn offer(
        &mut self,
        hca: &Arc<Hca>,
    ) -> Result<(Option<ib::Registration>, Option<net::Attachment>)> {
        // A reset can change the port's mode.
        if !hca.caps.general.is_ethernet() {
            self.ethernet = None;
        } else if self.ethernet.is_none() {
            self.ethernet = Some(io::in_own_frame(|| net::Registration::new(hca))?);
        }
        let attachment = self
            .ethernet
            .as_ref()
            .map(|it| io::in_own_frame(|| it.attach(hca)))
            .transpose()?;
        let netdev = self.ethernet.as_ref().map(net::Registration::netdev);
        Ok((
            ib::register(hca, &self.sriov, self.ib_name.as_deref(), netdev)?,
            attachment,
        ))
    }

    #[inline(never)]
    fn greet(&mut self, hca: &Arc<Hca>, function: &Function<'_>) {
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
    }

    fn load(&mut self, function: &Function<'_>) -> Result<Loaded> {
        let room = KBox::new_uninit(GFP_KERNEL)?;
        let start = || Running::start(&self.device, function).map(|it| room.write(it));
        let firmware = io::in_own_frame(start)?;
        let hca = firmware.hca();
        self.greet(hca, function);
        match self.offer(hca) {
            Ok((ib, ethernet)) => {
                // They stay on the bus over a reset. If this fails, the function itself is still of use.
                let _ = self
                    .sriov
                    .resize(hca, io::bus::num_vfs(function.as_ref()) as u16);
                Ok(Loaded {
                    ib,
                    ethernet,
                    firmware,
                })
            }
            Err(error) => {
                io::in_own_frame(|| KBox::into_inner(firmware).stop(function));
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
            ethernet: None,
            hwmon: None,
            sriov: Sriov::new()?,
            device,
            ib_name: None,
        })
    }

    fn start(&mut self, function: &Function<'_>) -> Result<Loaded> {
        let loaded = self.load(function);
        let outcome = loaded.as_ref().map(drop).map_err(|&error| error);
        io::in_own_frame(|| self.device.report_start(outcome));
        loaded
    }

    fn stop(
        &mut self,
        Loaded {
            ib,
            ethernet,
            firmware,
        }: Loaded,
        function: &Function<'_>,
    ) {
        self.ib_name = ib.as_ref().and_then(|ib| ib.name().ok());
        // Users of a card that is gone must hear so, or they would wait for their WRs to end.
        firmware.expect_stop();
        drop((ib, ethernet));
        let _ = self.sriov.resize(firmware.hca(), 0);
        KBox::into_inner(firmware).stop(function);
    }

    fn set_num_vfs(&mut self, loaded: &mut Loaded, count: u16) -> Result {
        self.sriov.resize(loaded.firmware.hca(), count)
    }

    fn stays_away(&mut self) {
        self.ethernet = None;
    }

    fn shut_down(&mut self, loaded: &mut Loaded, function: &Function<'_>) {
        loaded.firmware.shut_down(function);
    }
}

io::module_pci_driver! {
    type: Adapter,
    name: "mlx5_rs",
    authors: ["The ibrs developers"],
    description: "InfiniBand and Ethernet driver for ConnectX adapters",
    license: "Dual MIT/GPL",
}

io::parameters! {
    chosen_only: bool = false, "Take only the functions whose driver_override names this driver";
    enhanced_ipoib: bool = true, "Offer IPoIB a channel for each CPU, on cards that can";
    command_timeout: u16 = 0, "Seconds to wait for a firmware command (0: 60, or more if the card asks)";
}
