// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Forwarding between subnets.
//!
//! A router's port is an end port of its subnet, with the LID, prefix and P_Keys that this
//! subnet's SM gives it. The router knows the subnets that it is cabled to, and no others. It
//! finds the LID for a GID by itself, where a real one would ask the SA or compute it.

use crate::node::Node;
use crate::{is_multicast, Fabric, Gid, NodeId, Packet, PortId, PortState, DEFAULT_GID_PREFIX};

impl Node {
    /// Whether a packet that has come to this port's LID is meant for another subnet.
    pub(crate) fn is_asked_to_forward(&self, packet: &Packet) -> bool {
        self.identity.is_router
            && !is_multicast(packet.lrh.dlid)
            && !packet.is_smp()
            && (packet.grh).is_some_and(|grh| !self.end_port().owns_gid(&grh.dgid))
    }
}

impl Fabric {
    /// The port of the same router as `entry` that is in another subnet, with this prefix.
    fn exit_for(&self, entry: NodeId, prefix: u64) -> Option<NodeId> {
        self.routers.iter().copied().find(|&exit| {
            let port = self.port(exit);
            self.identity(exit).guid == self.identity(entry).guid
                && (port.gid_prefix, port.state) == (prefix, PortState::Active)
                && ![DEFAULT_GID_PREFIX, self.port(entry).gid_prefix].contains(&prefix)
        })
    }

    /// The two ports of a router that joins the subnets of two nodes.
    pub(crate) fn router_between(&self, from: NodeId, to: NodeId) -> Option<[NodeId; 2]> {
        let [near, far] = [from, to].map(|node| self.port(node).gid_prefix);
        let mut entries = (self.routers.iter()).filter(|&&port| self.port(port).gid_prefix == near);
        entries.find_map(|&entry| Some([entry, self.exit_for(entry, far)?]))
    }

    fn owner_of(&mut self, gid: Gid) -> Option<NodeId> {
        let owns = |node: &NodeId| self.port(*node).owns_gid(&gid);
        let known = self.neighbours.get(&gid).copied().filter(owns);
        let owner = known.or_else(|| (0..self.nodes.len()).map(NodeId).find(owns))?;
        self.neighbours.insert(gid, owner);
        Some(owner)
    }

    /// Gives a packet its headers for the next subnet, and returns the port that it leaves by.
    pub(crate) fn forward(
        &mut self,
        entry: NodeId,
        packet: &mut Packet,
    ) -> Result<PortId, &'static str> {
        let grh = packet.grh.as_mut().expect("only a GRH asks for this");
        if grh.hop_limit < 2 {
            return Err("its hop limit is below 2, so it may not cross the router");
        }
        let prefix = (u128::from_be_bytes(grh.dgid) >> 64) as u64;
        let exit = self.exit_for(entry, prefix);
        let exit = exit.ok_or("the router has no active port in the subnet of its DGID")?;
        for port in [entry, exit] {
            if self.port(port).matching_pkey(packet.bth.pkey).is_none() {
                self.count_pkey_violation(port);
                return Err("its P_Key is not in the partition table of the router's port");
            }
        }
        let owner = self.owner_of(grh.dgid);
        let owner = owner.ok_or("no port beyond the router has its DGID")?;
        grh.hop_limit -= 1;
        (packet.lrh.slid, packet.lrh.dlid) = (self.port(exit).lid, self.port(owner).lid);
        Ok(self.end_port_id(exit))
    }
}
