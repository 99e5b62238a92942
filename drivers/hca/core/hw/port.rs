// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for a port: its vport context, its registers, and `MAD_IFC`.

use crate::core::{cmd::Tail, Hca};
use connectx::{
    ifc::{
        GeneralCaps, HcaVportContext, MadIfc, MadIfcOut, ModifyHcaVportContext, NodeDescription,
        Pcap, Pmtu, Ppcnt, Ptys, Pvlc, QueryHcaVportContext, QueryHcaVportContextOut,
        QueryHcaVportGid, QueryHcaVportPkey, QueryVportCounter, QueryVportCounterOut,
    },
    mad::{Attribute, Mad},
    Layout,
};
use kernel::{prelude::*, sync::Arc};

/// Which keys of a MAD the firmware's agent checks.
#[derive(Clone, Copy)]
pub(crate) struct MadChecks {
    pub(crate) m_key: bool,
    pub(crate) b_key: bool,
}

#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) hca: Arc<Hca>,
    /// Counted from 1.
    pub(crate) number: u8,
}

impl Port {
    /// The `port_num` of a vport command, which is reserved on a function with one port.
    fn port_num(&self) -> u8 {
        match self.hca.cap(GeneralCaps::NUM_PORTS) {
            1 => 0,
            _ => self.number,
        }
    }

    pub(crate) fn query_vport_context(&self) -> Result<HcaVportContext> {
        let command =
            QueryHcaVportContext::default().with(QueryHcaVportContext::PORT_NUM, self.port_num());
        Ok(self
            .hca
            .cmd()
            .exec(&command)?
            .get(QueryHcaVportContextOut::CONTEXT))
    }

    /// Gives the bits of the capability mask that `select` names their values in `mask`.
    pub(crate) fn modify_vport_cap_mask(&self, select: u32, mask: u32) -> Result {
        let change = HcaVportContext::ZERO
            .with(HcaVportContext::CAP_MASK1, mask)
            .with(HcaVportContext::CAP_MASK1_FIELD_SELECT, select);
        let command = ModifyHcaVportContext::default()
            .with(ModifyHcaVportContext::PORT_NUM, self.port_num())
            .with(ModifyHcaVportContext::CONTEXT, change);
        self.hca.cmd().exec(&command)?;
        Ok(())
    }

    pub(crate) fn query_vport_gid(&self, index: u16) -> Result<[u8; 16]> {
        let command = QueryHcaVportGid::default()
            .with(QueryHcaVportGid::PORT_NUM, self.port_num())
            .with(QueryHcaVportGid::GID_INDEX, index);
        let mut gid = [0; 16];
        self.hca.cmd().exec_with(&command, Tail::NONE, &mut gid)?;
        Ok(gid)
    }

    pub(crate) fn query_vport_pkey(&self, index: u16) -> Result<u16> {
        let command = QueryHcaVportPkey::default()
            .with(QueryHcaVportPkey::PORT_NUM, self.port_num())
            .with(QueryHcaVportPkey::PKEY_INDEX, index);
        let mut entry = [0; 4];
        self.hca.cmd().exec_with(&command, Tail::NONE, &mut entry)?;
        Ok(u32::from_be_bytes(entry) as u16)
    }

    pub(crate) fn query_vport_counters(&self) -> Result<QueryVportCounterOut> {
        let command =
            QueryVportCounter::default().with(QueryVportCounter::PORT_NUM, self.port_num());
        Ok(self.hca.cmd().exec(&command)?)
    }

    /// The link's InfiniBand width and speed.
    pub(crate) fn query_ptys(&self) -> Result<Ptys> {
        let query = Ptys::ZERO
            .with(Ptys::LOCAL_PORT, self.number)
            .with(Ptys::PROTO_MASK, Ptys::INFINIBAND);
        Ok(self.hca.cmd().read_register(&query)?)
    }

    pub(crate) fn query_pmtu(&self) -> Result<Pmtu> {
        let query = Pmtu::ZERO.with(Pmtu::LOCAL_PORT, self.number);
        Ok(self.hca.cmd().read_register(&query)?)
    }

    pub(crate) fn query_pvlc(&self) -> Result<Pvlc> {
        let query = Pvlc::ZERO.with(Pvlc::LOCAL_PORT, self.number);
        Ok(self.hca.cmd().read_register(&query)?)
    }

    /// The link's InfiniBand counters.
    pub(crate) fn query_ppcnt(&self) -> Result<Ppcnt> {
        const INFINIBAND_GROUP: u8 = 0x20;
        let query = Ppcnt::ZERO
            .with(Ppcnt::LOCAL_PORT, self.number)
            .with(Ppcnt::GRP, INFINIBAND_GROUP);
        Ok(self.hca.cmd().read_register(&query)?)
    }

    /// Sets the whole capability mask, on a card without vports.
    pub(crate) fn set_pcap(&self, mask: u32) -> Result {
        let value = Pcap::ZERO
            .with(Pcap::LOCAL_PORT, self.number)
            .with(Pcap::MASK, mask);
        Ok(self.hca.cmd().write_register(&value)?)
    }

    /// The description is the node's, so any port will do.
    pub(crate) fn query_node_desc(&self) -> Result<[u8; 64]> {
        Ok(self.hca.cmd().read_register(&NodeDescription::ZERO)?.0)
    }

    pub(crate) fn set_node_desc(&self, text: &[u8; 64]) -> Result {
        Ok(self.hca.cmd().write_register(&NodeDescription(*text))?)
    }

    /// Hands a MAD to the firmware's agents, and returns their response.
    pub(crate) fn mad_ifc(&self, mad: &Mad, checks: MadChecks) -> Result<Mad> {
        let ignored = u16::from(!checks.m_key) | (u16::from(!checks.b_key) << 1);
        let command = MadIfc::default()
            .with(MadIfc::OP_MOD, ignored)
            .with(MadIfc::PORT, self.number)
            .with(MadIfc::MAD, mad.0);
        Ok(Mad(self.hca.cmd().exec(&command)?.get(MadIfcOut::MAD)))
    }

    /// Reads an attribute from the port's subnet management agent (SMA).
    pub(crate) fn query_sma<A: Attribute>(&self, attr_mod: u32) -> Result<A> {
        let checks = MadChecks {
            m_key: false,
            b_key: false,
        };
        let response = self.mad_ifc(&Mad::query::<A>(attr_mod), checks)?;
        let is_good = response.get(Mad::STATUS) == 0;
        is_good.then(|| response.get(A::PAYLOAD)).ok_or(EIO)
    }
}
