// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for a port in Ethernet mode: its registers, its NIC vport and its addresses.

use crate::core::{cmd::Tail, firmware::Firmware, Hca};
use connectx::{
    ifc::{
        mac_to_u64, CounterGroup, DeleteL2TableEntry, GeneralCaps, ModifyNicVportContext as Modify,
        NicVportContext as Vport, Paos, Pfcc, Pmtu, Ppcnt, Ptys, Qcam, Qpdpm, Qpts,
        QueryNicVportContext, QueryNicVportContextOut, QueryVportState, QueryVportStateOut,
        Register, SetL2TableEntry, SetRoceAddress,
    },
    layout::Field,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

/// A function in Ethernet mode has only this one.
const PORT: u8 = 1;

/// The lists by which an embedded switch passes frames to a function.
#[derive(Clone, Copy)]
pub(crate) enum VportList {
    Unicast = 0,
    Multicast = 1,
}

#[derive(Clone)]
pub(crate) struct EthPort(pub(crate) Arc<Hca>);

impl EthPort {
    pub(crate) fn query_vport(&self) -> Result<Vport> {
        let reply = self.0.cmd().exec(&QueryNicVportContext::default())?;
        Ok(reply.get(QueryNicVportContextOut::CONTEXT))
    }

    #[inline(never)]
    fn modify_vport(&self, part: Field<Modify, bool>, context: &Vport, tail: Tail<'_>) -> Result {
        let mut command = Modify::default();
        command.set(part, true);
        command.set(Modify::CONTEXT, *context);
        self.0.cmd().exec_with(&command, tail, &mut [])?;
        Ok(())
    }

    pub(crate) fn enable_roce(&self) -> Result {
        self.modify_vport(
            Modify::ROCE_EN,
            &Vport::ZERO.with(Vport::ROCE_EN, true),
            Tail::NONE,
        )
    }

    pub(crate) fn set_roce_address(&self, entry: &SetRoceAddress) -> Result {
        self.0.cmd().exec(entry)?;
        Ok(())
    }

    pub(crate) fn set_promiscuous(&self, multicast: bool, all: bool) -> Result {
        let context = Vport::ZERO
            .with(Vport::PROMISC_MC, multicast)
            .with(Vport::PROMISC_ALL, all);
        self.modify_vport(Modify::PROMISC, &context, Tail::NONE)
    }

    pub(crate) fn list_limit(&self, list: VportList) -> usize {
        1 << self.0.cap(match list {
            VportList::Unicast => GeneralCaps::LOG_MAX_CURRENT_UC_LIST,
            VportList::Multicast => GeneralCaps::LOG_MAX_CURRENT_MC_LIST,
        })
    }

    pub(crate) fn set_list(&self, list: VportList, macs: &[[u8; 6]]) -> Result {
        let context = Vport::ZERO
            .with(Vport::ALLOWED_LIST_TYPE, list as u8)
            .with(Vport::ALLOWED_LIST_SIZE, macs.len().try_into()?);
        let words = &mut macs.iter().copied().map(mac_to_u64);
        self.modify_vport(
            Modify::ADDRESSES_LIST,
            &context,
            Tail::Addresses(macs.len(), words),
        )
    }

    pub(crate) fn has_link(&self) -> Result<bool> {
        let reply = self.0.cmd().exec(&QueryVportState::default())?;
        Ok(reply.get(QueryVportStateOut::STATE) == 1)
    }

    fn read<R: Register>(&self, query: R) -> Result<R> {
        Ok(self.0.cmd().read_register(&query)?)
    }

    fn write<R: Register>(&self, value: R) -> Result {
        Ok(self.0.cmd().write_register(&value)?)
    }

    /// Switches the port on or off.
    pub(crate) fn set_enabled(&self, is_on: bool) -> Result {
        let register = Paos::ZERO
            .with(Paos::LOCAL_PORT, PORT)
            .with(Paos::ASE, true);
        unless_refused(self.write(register.with(Paos::ADMIN_STATUS, if is_on { 1 } else { 2 })))
    }

    /// The longest frame that the port can have, with its FCS.
    pub(crate) fn max_mtu(&self) -> Result<u16> {
        Ok(self
            .read(Pmtu::ZERO.with(Pmtu::LOCAL_PORT, PORT))?
            .get(Pmtu::MAX_MTU))
    }

    pub(crate) fn set_mtu(&self, mtu: u16) -> Result {
        let register = Pmtu::ZERO.with(Pmtu::LOCAL_PORT, PORT);
        unless_refused(self.write(register.with(Pmtu::ADMIN_MTU, mtu)))?;
        unless_refused(self.modify_vport(
            Modify::MTU,
            &Vport::ZERO.with(Vport::MTU, mtu),
            Tail::NONE,
        ))
    }

    pub(crate) fn query_ptys(&self) -> Result<Ptys> {
        self.read(
            Ptys::ZERO
                .with(Ptys::LOCAL_PORT, PORT)
                .with(Ptys::PROTO_MASK, Ptys::ETHERNET),
        )
    }

    /// It takes effect when the port is next switched on, as do changes to PFC.
    pub(crate) fn set_ptys(&self, ptys: Ptys) -> Result {
        self.write(ptys)
    }

    pub(crate) fn query_pfcc(&self) -> Result<Pfcc> {
        self.read(Pfcc::ZERO.with(Pfcc::LOCAL_PORT, PORT))
    }

    pub(crate) fn set_pfcc(&self, pfcc: Pfcc) -> Result {
        self.write(pfcc.with(Pfcc::LOCAL_PORT, PORT))
    }

    /// With `None`, a frame's priority is that of its VLAN tag.
    pub(crate) fn set_dscp_priorities(&self, priorities: Option<[u8; 64]>) -> Result {
        const CHANGE: u8 = 0x80;
        self.0.require(GeneralCaps::QCAM_REG)?;
        let offered = self.read(Qcam::ZERO)?;
        if !offered.get(Qcam::QPTS) || !offered.get(Qcam::QPDPM) {
            return Err(EOPNOTSUPP);
        }
        if let Some(priorities) = priorities {
            let entries = core::array::from_fn(|at| [CHANGE, priorities[at / 2]][at % 2]);
            self.write(
                Qpdpm::ZERO
                    .with(Qpdpm::LOCAL_PORT, PORT)
                    .with(Qpdpm::DSCP, entries),
            )?;
        }
        let trust = priorities.map_or(Qpts::TRUST_PCP, |_| Qpts::TRUST_DSCP);
        self.write(
            Qpts::ZERO
                .with(Qpts::LOCAL_PORT, PORT)
                .with(Qpts::TRUST_STATE, trust),
        )
    }

    /// A group that is not kept for each priority takes 0.
    pub(crate) fn query_counters<G: CounterGroup>(&self, priority: u8) -> Result<G> {
        let query = Ppcnt::ZERO
            .with(Ppcnt::LOCAL_PORT, PORT)
            .with(Ppcnt::GRP, G::GRP)
            .with(Ppcnt::PRIO_TC, priority);
        G::from_prefix(&self.read(query)?.get(Ppcnt::COUNTER_SET)).ok_or(EIO)
    }

    /// How many entries the port's table of unicast addresses has, if this function must fill it.
    pub(crate) fn l2_table_size(&self) -> Option<usize> {
        let log_size = self.0.cap(GeneralCaps::LOG_MAX_L2_TABLE);
        (self.0.cap(GeneralCaps::ESWITCH_MANAGER) && log_size > 0).then(|| 1 << log_size)
    }

    pub(crate) fn set_l2_entry(&self, index: u32, mac: [u8; 6]) -> Result<L2Entry> {
        let command = SetL2TableEntry::default()
            .with(SetL2TableEntry::TABLE_INDEX, index)
            .with(SetL2TableEntry::MAC_ADDRESS, mac_to_u64(mac));
        self.0.cmd().exec(&command)?;
        Ok(L2Entry(self.0.firmware.clone(), index))
    }
}

/// An entry of that table. Dropping it sleeps.
pub(crate) struct L2Entry(Arc<Firmware>, u32);

impl Drop for L2Entry {
    fn drop(&mut self) {
        (self.0)
            .release(&DeleteL2TableEntry::default().with(DeleteL2TableEntry::TABLE_INDEX, self.1));
    }
}

/// For a setting that firmware may keep to another function, and that the driver can do without.
/// The refusal has been logged.
pub(crate) fn unless_refused(result: Result) -> Result {
    result.or_else(|error| if error == EINVAL { Ok(()) } else { Err(error) })
}
