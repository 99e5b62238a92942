// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A node with QEMU's pvrdma in place of a card of the model's.

use anyhow::{ensure, Result};

use crate::kernel::Kernel;
use crate::plan::{Driver, Plan};

impl Plan {
    /// Takes away what the device lacks, and refuses the options that need it.
    pub fn fit_to_pvrdma(&mut self, names_ipoib: bool) -> Result<()> {
        ensure!(
            self.nodes.len() == 1,
            "pvrdma joins no fabric, so it needs --nodes 1"
        );
        let node = &mut self.nodes[0];
        ensure!(
            !names_ipoib || node.ipoib == Driver::None,
            "pvrdma has no InfiniBand link, so there is no IPoIB"
        );
        ensure!(
            self.profiles == ["cx4"] && !self.iommu && self.pcap.is_none() && self.trace.is_none(),
            "pvrdma takes none of --cards, --profile, --iommu, --pcap and --trace"
        );
        ensure!(
            self.subnet.is_default(),
            "pvrdma has no topology and no subnet manager"
        );
        ensure!(
            matches!(self.kernel, Kernel::Debian | Kernel::Debug),
            "pvrdma runs only on the kernels debian and debug, for amd64"
        );
        node.ipoib = Driver::None;
        node.cards.clear();
        self.profiles.clear();
        Ok(())
    }
}
