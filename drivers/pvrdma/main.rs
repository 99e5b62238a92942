// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RDMA driver for the paravirtual pvrdma device.

#![forbid(unsafe_code)]

mod device;
mod verbs;

use io::pci::Function;
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
};
use rdma::provider::Registration;

/// One PCI function.
struct Adapter;

kernel::pci_device_table!(IDS, (), [(DeviceId::from_id(Vendor::VMWARE, 0x0820), ())]);

impl io::pci::Driver for Adapter {
    type Running = Registration<verbs::Provider>;

    const IDS: IdTable<()> = &IDS;
    const MAX_SEGMENT: u32 = 1 << 31;

    fn probe(_: &Function<'_>) -> Result<Self> {
        Ok(Self)
    }

    fn start(&mut self, function: &Function<'_>) -> Result<Self::Running> {
        let module = kernel::module::this_module::<LocalModule>();
        Registration::new(module, function, None, |events| {
            verbs::Provider::start(function, events)
        })
    }

    fn stop(&mut self, running: Self::Running, function: &Function<'_>) {
        drop(running);
        function.disable_dma();
    }

    fn shut_down(&mut self, running: &mut Self::Running, _: &Function<'_>) {
        running.driver().device.shut_down();
    }
}

io::module_pci_driver! {
    type: Adapter,
    name: "pvrdma_rs",
    authors: ["The ibrs developers"],
    description: "RDMA driver for the paravirtual pvrdma device",
    license: "Dual MIT/GPL",
}
