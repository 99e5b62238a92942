// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the card can do, and the settings that we choose.

use super::cmd::{CmdQueue, Tail};
use connectx::{
    ifc::{
        caps, AtomicCaps, DeviceMemCaps, FlowTableCaps, GeneralCaps, OdpCaps, OdpTransportCaps,
        OffloadCaps, QueryHcaCap, RoceCaps, SetHcaCap,
    },
    Layout,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{Arc, UniqueArc},
};

/// The capabilities in force.
pub(crate) struct Caps {
    pub(crate) general: GeneralCaps,
    /// This and the rest are all zeros on a card without the feature.
    pub(crate) atomic: AtomicCaps,
    pub(crate) odp: OdpCaps,
    pub(crate) device_mem: DeviceMemCaps,
    /// For Ethernet or for enhanced IPoIB, whichever the port has.
    pub(crate) offloads: OffloadCaps,
    pub(crate) receive_tables: FlowTableCaps,
    pub(crate) roce: RoceCaps,
}

#[derive(Clone, Copy)]
enum CapType {
    General = 0,
    Ethernet = 1,
    Odp = 2,
    Atomic = 3,
    Roce = 4,
    EnhancedIpoib = 6,
    FlowTable = 7,
    DeviceMem = 15,
}

#[derive(Clone, Copy)]
enum CapMode {
    Maximum = 0,
    Current = 1,
}

/// The code for 128 entries.
const PKEY_TABLE_SIZE: u16 = 0;
/// The firmware takes host memory for every QP that might exist.
const LOG_MAX_QP: u8 = 18;
const HOST_ENDIANNESS: u8 = 1;

/// A whole capability page, with the fields that we do not know.
struct CapPage(KVec<u8>);

impl CapPage {
    fn zeroed() -> Result<Self> {
        Ok(Self(KVec::from_elem(0, caps::PAGE_SIZE, GFP_KERNEL)?))
    }

    fn query(cmd: &CmdQueue, cap_type: CapType, mode: CapMode) -> Result<Self> {
        let op_mod = cap_type as u16 * 2 + mode as u16;
        let command = QueryHcaCap::default().with(QueryHcaCap::OP_MOD, op_mod);
        let mut page = Self::zeroed()?;
        cmd.exec_with(&command, Tail::NONE, &mut page.0)?;
        Ok(page)
    }

    fn known<L: Layout>(&self) -> Result<L> {
        L::from_prefix(&self.0).ok_or(EINVAL)
    }

    fn set<L: Layout>(mut self, cmd: &CmdQueue, cap_type: CapType, known: &L) -> Result {
        self.0.fill(0);
        self.0[..L::SIZE].copy_from_slice(known.as_bytes());
        let command = SetHcaCap::default().with(SetHcaCap::OP_MOD, cap_type as u16 * 2);
        cmd.exec_with(&command, Tail::Bytes(&self.0), &mut [])?;
        Ok(())
    }
}

impl Caps {
    const NONE: Self = Self {
        general: GeneralCaps::ZERO,
        atomic: AtomicCaps::ZERO,
        odp: OdpCaps::ZERO,
        device_mem: DeviceMemCaps::ZERO,
        offloads: OffloadCaps::ZERO,
        receive_tables: FlowTableCaps::ZERO,
        roce: RoceCaps::ZERO,
    };

    /// Chooses the settings, before the function starts. An Ethernet port may be the node's only
    /// way in, so that is refused unless the operator has chosen this driver for it.
    #[inline(never)]
    pub(super) fn negotiate(cmd: &CmdQueue) -> Result<GeneralCaps> {
        let page = CapPage::query(cmd, CapType::General, CapMode::Current)?;
        let mut general: GeneralCaps = page.known()?;
        if general.is_ethernet() && !cmd.pci().has_driver_override() {
            dev_info!(
                cmd.pci(),
                "the port is in Ethernet mode, and is left to mlx5_core unless driver_override names this driver\n"
            );
            return Err(ENODEV);
        }

        let maximum: GeneralCaps =
            CapPage::query(cmd, CapType::General, CapMode::Maximum)?.known()?;
        let log_max_qp = maximum.get(GeneralCaps::LOG_MAX_QP).min(LOG_MAX_QP);
        general.set(GeneralCaps::LOG_MAX_QP, log_max_qp);
        general.set(GeneralCaps::PKEY_TABLE_SIZE, PKEY_TABLE_SIZE);
        general.set(GeneralCaps::CMDIF_CHECKSUM, 0);
        // A host page is the least that can be mapped to a process.
        general.set(GeneralCaps::LOG_UAR_PAGE_SZ, PAGE_SHIFT as u16 - 12);
        if PAGE_SIZE > 4096 {
            general.set(GeneralCaps::UAR_4K, maximum.get(GeneralCaps::UAR_4K));
        }
        if maximum.get(GeneralCaps::CACHE_LINE_128BYTE) {
            general.set(GeneralCaps::CACHE_LINE_128BYTE, io::CACHE_LINE >= 128);
        }
        general.set(GeneralCaps::DCT, maximum.get(GeneralCaps::DCT));
        page.set(cmd, CapType::General, &general)?;

        let atomic: AtomicCaps = current(cmd, CapType::Atomic, general.get(GeneralCaps::ATOMIC))?;
        if atomic.get(AtomicCaps::SUPPORTS_HOST_ENDIANNESS) {
            let atomic = AtomicCaps::ZERO.with(AtomicCaps::REQ_ENDIANNESS_MODE, HOST_ENDIANNESS);
            CapPage::zeroed()?.set(cmd, CapType::Atomic, &atomic)?;
        }
        if general.get(GeneralCaps::PG) {
            widen_odp(cmd)?;
        }
        if general.get(GeneralCaps::ROCE) {
            choose_udp_ports(cmd)?;
        }
        Ok(general)
    }

    /// Reads the capabilities in force, page by page, since together they would strain the stack.
    #[inline(never)]
    pub(super) fn query(cmd: &CmdQueue) -> Result<Arc<Self>> {
        let mut caps = UniqueArc::new(Self::NONE, GFP_KERNEL)?;
        let Self {
            general,
            atomic,
            odp,
            device_mem,
            offloads,
            receive_tables,
            roce,
        } = &mut *caps;
        read(cmd, CapType::General, true, general)?;
        read(
            cmd,
            CapType::Atomic,
            general.get(GeneralCaps::ATOMIC),
            atomic,
        )?;
        read(cmd, CapType::Odp, general.get(GeneralCaps::PG), odp)?;
        read(
            cmd,
            CapType::DeviceMem,
            general.get(GeneralCaps::DEVICE_MEMORY),
            device_mem,
        )?;
        read(cmd, CapType::Roce, general.get(GeneralCaps::ROCE), roce)?;
        let (page, has_offloads) = match general.is_ethernet() {
            true => (CapType::Ethernet, GeneralCaps::ETH_NET_OFFLOADS),
            false => (CapType::EnhancedIpoib, GeneralCaps::IPOIB_ENHANCED_OFFLOADS),
        };
        if general.get(has_offloads) && general.get(GeneralCaps::NIC_FLOW_TABLE) {
            read(cmd, page, true, offloads)?;
            let page = CapPage::query(cmd, CapType::FlowTable, CapMode::Current)?;
            let table = FlowTableCaps::from_prefix(&page.0[FlowTableCaps::NIC_RECEIVE..]);
            *receive_tables = table.ok_or(EINVAL)?;
        }
        Ok(caps.into())
    }
}

fn current<L: Layout>(cmd: &CmdQueue, cap_type: CapType, exists: bool) -> Result<L> {
    match exists {
        true => CapPage::query(cmd, cap_type, CapMode::Current)?.known(),
        false => Ok(L::ZERO),
    }
}

#[inline(never)]
fn read<L: Layout>(cmd: &CmdQueue, cap_type: CapType, exists: bool, into: &mut L) -> Result {
    current(cmd, cap_type, exists).map(|caps| *into = caps)
}

/// Switches spread flows by the UDP source port, so each QP is to have the one that we give it.
#[inline(never)]
fn choose_udp_ports(cmd: &CmdQueue) -> Result {
    const FLAG: connectx::layout::Field<RoceCaps, bool> = RoceCaps::SW_R_ROCE_SRC_UDP_PORT;
    let page = CapPage::query(cmd, CapType::Roce, CapMode::Maximum)?;
    let (maximum, now): (RoceCaps, RoceCaps) = (page.known()?, current(cmd, CapType::Roce, true)?);
    match maximum.get(FLAG) && !now.get(FLAG) {
        true => page.set(cmd, CapType::Roce, &now.with(FLAG, true)),
        false => Ok(()),
    }
}

/// A card starts without page faults on SRQs, XRC and DC, which an old driver could not serve.
fn widen_odp(cmd: &CmdQueue) -> Result {
    use OdpTransportCaps as Can;

    let page = CapPage::query(cmd, CapType::Odp, CapMode::Maximum)?;
    let (maximum, mut odp): (OdpCaps, OdpCaps) = (page.known()?, current(cmd, CapType::Odp, true)?);
    for transport in [OdpCaps::RC, OdpCaps::UD, OdpCaps::XRC, OdpCaps::DC] {
        let all = [
            Can::SEND,
            Can::RECEIVE,
            Can::WRITE,
            Can::READ,
            Can::ATOMIC,
            Can::SRQ_RECEIVE,
        ];
        let possible = all
            .into_iter()
            .filter(|&bit| maximum.get(transport).get(bit));
        odp.set(
            transport,
            possible.fold(odp.get(transport), |caps, bit| caps.with(bit, true)),
        );
    }
    page.set(cmd, CapType::Odp, &odp)
}
