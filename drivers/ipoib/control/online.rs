// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An interface that carries packets.

use super::{
    attachment::Attachment,
    cm_passive::CmAcceptor,
    cm_peers::CmPeers,
    mcast_attach::McastAttachments,
    mcast_group::McastRoute,
    pass::{Endpoint, Pass},
    resolver,
};
use crate::{
    counters::Counter, interface::IpoibDevice, protocol::mtu, resources::Resources, ud::UdParams,
    works::WorkFlag,
};
use io::work::Worker;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use rdma::consumer::{MCMemberRecord, McastAttr, RdmaNetdev};

/// The running data path. Dropping it stops that, and frees every packet and AH.
struct DataPath(ARef<IpoibDevice>, Arc<Resources>);

impl DataPath {
    fn start(pass: &Pass<'_>, endpoint: &Endpoint, group: &McastAttr) -> Result<Self> {
        let (this, interface) = (
            Self(pass.device.hold(), pass.resources.clone()),
            pass.interface(),
        );
        let params = UdParams {
            own: endpoint.own,
            lid: endpoint.lid,
            pkey_index: endpoint.pkey_index,
            broadcast_mgid: endpoint.domain.broadcast().gid,
            qkey: group.qkey,
            mtu: mtu::within(group.mtu.bytes()).min(interface.port.caps.ud_mtu),
            rings: interface.settings().rings,
        };
        let rings = interface.tx_rings.iter().zip(&pass.resources.send_cqs);
        if let Some(ud) = &pass.resources.ud {
            for (index, (ring, cq)) in rings.take(pass.device.real_num_tx_queues()).enumerate() {
                let ud =
                    ud.open_queue(pass.device, (pass.port(), &interface.port), index, &params)?;
                ring.start(cq.clone(), Some(ud), endpoint.domain);
            }
        } else if let Some(enhanced) = &interface.enhanced {
            (RdmaNetdev::of(pass.device).ok_or(ENODEV)?).open(params.pkey_index, params.mtu)?;
            rings.for_each(|(ring, cq)| ring.start(cq.clone(), None, endpoint.domain));
            enhanced.set_link(Some((params.mtu, endpoint.domain)));
        }
        interface.update(|settings| settings.mtu.set_group(params.mtu));
        Ok(this)
    }
}

impl Drop for DataPath {
    fn drop(&mut self) {
        let interface = self.0.data();
        interface.tx_rings.iter().for_each(|ring| ring.stop());
        if let Some(ud) = &self.1.ud {
            ud.close(&self.0);
        } else if let Some(enhanced) = &interface.enhanced {
            enhanced.set_link(None);
            self.0.stop_lower();
        }
        interface.neigh.clear();
        for gauge in [
            Counter::Paths,
            Counter::Groups,
            Counter::ConnectionsOut,
            Counter::ConnectionsIn,
        ] {
            interface.counters.set(gauge, 0);
        }
    }
}

fn attach_broadcast(
    pass: &Pass<'_>,
    endpoint: &Endpoint,
    group: &MCMemberRecord,
) -> Result<Attachment> {
    let (mgid, qkey) = (endpoint.domain.broadcast().gid, group.attributes.qkey);
    Attachment::new(pass, mgid, group.mlid, Some(qkey))
}

pub(super) struct Online {
    /// First, since it fills the tables that the next empties.
    _resolver: Worker,
    /// Early, so that the data path has let go of all below before it is dropped.
    _data_path: DataPath,
    broadcast: McastRoute,
    attached: Option<Attachment>,
    attachments: McastAttachments,
    cm_peers: CmPeers,
    cm_acceptor: CmAcceptor,
}

impl Online {
    pub(super) fn start(
        pass: &mut Pass<'_>,
        endpoint: &Endpoint,
        group: &MCMemberRecord,
    ) -> Result<Self> {
        let data_path = DataPath::start(pass, endpoint, &group.attributes)?;
        let mgid = endpoint.domain.broadcast().gid;
        let attached = Some(attach_broadcast(pass, endpoint, group)?);
        let broadcast = McastRoute::new(pass, endpoint, group)?;
        pass.interface().neigh.groups.reserve(&mgid)?;
        broadcast.install(pass, &mgid);
        let (attachments, cm_acceptor) =
            (McastAttachments::new()?, CmAcceptor::new(pass, endpoint)?);
        let wanted = attachments.wanted.clone();
        Ok(Self {
            _resolver: resolver::start(pass, *endpoint, group.attributes, wanted)?,
            _data_path: data_path,
            broadcast,
            attached,
            attachments,
            cm_peers: CmPeers::default(),
            cm_acceptor,
        })
    }

    pub(super) fn attributes(&self) -> McastAttr {
        self.broadcast.record.attributes
    }

    /// The broadcast group was joined again, perhaps at another MLID.
    pub(super) fn rejoined(
        &mut self,
        pass: &mut Pass<'_>,
        endpoint: &Endpoint,
        group: &MCMemberRecord,
    ) -> Result {
        // The SA responds again, so what was put off for its silence is due.
        pass.interface().works.raise(WorkFlag::Rejoined);
        if self.broadcast.record != *group {
            let mgid = endpoint.domain.broadcast().gid;
            self.broadcast = McastRoute::new(pass, endpoint, group)?;
            self.broadcast.install(pass, &mgid);
            // A QP has one attachment for an MGID, whatever the MLID.
            self.attached = None;
            self.attached = Some(attach_broadcast(pass, endpoint, group)?);
        }
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint) {
        if pass.is_tick {
            pass.interface()
                .tx_rings
                .iter()
                .for_each(|ring| ring.poll_if_armed());
        }
        self.attachments.step(pass);
        self.cm_peers.step(pass, endpoint);
        self.cm_acceptor.step(pass, endpoint);
    }
}
