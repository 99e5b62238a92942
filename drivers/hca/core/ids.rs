// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PCI functions that the driver binds.

use io::pci::PciDev;
use kernel::pci::{DeviceId, IdTable, Vendor};

/// The virtual functions of ConnectX-4, -4 Lx, -5, -5 Ex and -6, of all later cards, and of BlueField.
const VF_IDS: [u16; 7] = [0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3];

const fn id(device: u16) -> DeviceId {
    DeviceId::from_id(Vendor::MELLANOX, device as u32)
}

kernel::pci_device_table!(
    TABLE,
    (),
    [
        (id(0x1013), ()), // ConnectX-4
        (id(0x1015), ()), // ConnectX-4 Lx
        (id(0x1017), ()), // ConnectX-5
        (id(0x1019), ()), // ConnectX-5 Ex
        (id(0x101b), ()), // ConnectX-6
        (id(0x101d), ()), // ConnectX-6 Dx
        (id(0x101f), ()), // ConnectX-6 Lx
        (id(0x1021), ()), // ConnectX-7
        (id(0x1023), ()), // ConnectX-8
        (id(0xa2d2), ()), // BlueField
        (id(0xa2d6), ()), // BlueField-2
        (id(0xa2dc), ()), // BlueField-3
        (id(VF_IDS[0]), ()),
        (id(VF_IDS[1]), ()),
        (id(VF_IDS[2]), ()),
        (id(VF_IDS[3]), ()),
        (id(VF_IDS[4]), ()),
        (id(VF_IDS[5]), ()),
        (id(VF_IDS[6]), ()),
    ]
);

pub(crate) const IDS: IdTable<()> = &TABLE;

/// In a guest only the id can tell, since the hypervisor shows a VF as a function of its own.
pub(crate) fn is_vf(pci: &PciDev) -> bool {
    VF_IDS.contains(&pci.pci().device_id())
}
