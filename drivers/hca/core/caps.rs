// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the card can do, and the settings that we choose.

use super::cmd::{CmdQueue, Tail};
use connectx::{
    ifc::{
        caps, AtomicCaps, DeviceMemCaps, GeneralCaps, OdpCaps, OdpTransportCaps, QueryHcaCap,
        SetHcaCap,
    },
    Layout,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};

/// The capabilities in force.
#[derive(Clone)]
pub(crate) struct Caps {
    pub(crate) general: GeneralCaps,
    /// This and the rest are all zeros on a card without the feature.
    pub(crate) atomic: AtomicCaps,
    pub(crate) odp: OdpCaps,
    pub(crate) device_mem: DeviceMemCaps,
}

#[derive(Clone, Copy)]
enum CapType {
    General = 0,
    Odp = 2,
    Atomic = 3,
    DeviceMem = 15,
}

#[derive(Clone, Copy)]
enum CapMode {
    Maximum = 0,
    Current = 1,
}

const PORT_TYPE_INFINIBAND: u8 = 0;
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
    /// Chooses the settings, before the function starts. Refuses one in Ethernet mode.
    pub(super) fn negotiate(cmd: &CmdQueue) -> Result<GeneralCaps> {
        let page = CapPage::query(cmd, CapType::General, CapMode::Current)?;
        let mut general: GeneralCaps = page.known()?;
        if general.get(GeneralCaps::PORT_TYPE) != PORT_TYPE_INFINIBAND {
            dev_info!(
                cmd.pci(),
                "the port is in Ethernet mode, which needs mlx5_core\n"
            );
            return Err(ENODEV);
        }

        let maximum: GeneralCaps =
            CapPage::query(cmd, CapType::General, CapMode::Maximum)?.known()?;
        let log_max_qp = maximum.get(GeneralCaps::LOG_MAX_QP).min(LOG_MAX_QP);
        general.set(GeneralCaps::LOG_MAX_QP, log_max_qp);
        general.set(GeneralCaps::PKEY_TABLE_SIZE, PKEY_TABLE_SIZE);
        general.set(GeneralCaps::CMDIF_CHECKSUM, 0);
        // One UAR to a host page, which is the least that can be mapped to a process.
        general.set(GeneralCaps::LOG_UAR_PAGE_SZ, PAGE_SHIFT as u16 - 12);
        if PAGE_SIZE > 4096 {
            general.set(GeneralCaps::UAR_4K, false);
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
        Ok(general)
    }

    /// Reads the capabilities in force.
    pub(super) fn query(cmd: &CmdQueue) -> Result<Self> {
        let general: GeneralCaps = current(cmd, CapType::General, true)?;
        Ok(Self {
            atomic: current(cmd, CapType::Atomic, general.get(GeneralCaps::ATOMIC))?,
            odp: current(cmd, CapType::Odp, general.get(GeneralCaps::PG))?,
            device_mem: current(
                cmd,
                CapType::DeviceMem,
                general.get(GeneralCaps::DEVICE_MEMORY),
            )?,
            general,
        })
    }
}

fn current<L: Layout>(cmd: &CmdQueue, cap_type: CapType, exists: bool) -> Result<L> {
    match exists {
        true => CapPage::query(cmd, cap_type, CapMode::Current)?.known(),
        false => Ok(L::ZERO),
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
