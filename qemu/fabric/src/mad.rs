// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Management datagrams (MADs), and the agents that answer them: the SMA and the PMA.

mod directed;
mod m_key;
mod pma;
mod port_info;
mod sma;
mod switch_tables;
mod trap;

use m_key::Access;
pub(crate) use pma::CounterBases;
pub(crate) use port_info::PortSettings;
pub(crate) use trap::Trap;

use crate::{
    Agents, Bth, Deth, Fabric, Lid, Lrh, NodeId, Opcode, Operation, Packet, PortId, Transport,
    DEFAULT_PKEY, GSI_QKEY,
};

pub const MAD_SIZE: usize = 256;
pub type Mad = [u8; MAD_SIZE];

/// How the host wants a MAD of its own handled.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalMad {
    pub check_m_key: bool,
}

/// Offsets in a MAD.
mod at {
    pub const BASE_VERSION: usize = 0;
    pub const MGMT_CLASS: usize = 1;
    pub const CLASS_VERSION: usize = 2;
    pub const METHOD: usize = 3;
    pub const STATUS: usize = 4;
    pub const TID: usize = 8;
    pub const ATTR_ID: usize = 16;
    pub const ATTR_MOD: usize = 20;
    pub const M_KEY: usize = 24;
    pub const DATA: usize = 64;
}

mod class {
    pub const SUBN_LID_ROUTED: u8 = 0x01;
    pub const PERF_MGMT: u8 = 0x04;
    pub const SUBN_DIRECTED_ROUTE: u8 = 0x81;
}

mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESP: u8 = 0x81;
}

const SM_INFO: u16 = 0x0020;
/// An agent answers within 4.096 µs times two to this power.
const RESPONSE_TIME: u8 = 18;

/// The status of a request that an agent refuses.
#[derive(Clone, Copy, Debug)]
enum MadStatus {
    Version = 0x04,
    Attribute = 0x0c,
    Value = 0x1c,
}

/// Big-endian fields at constant offsets.
trait Fields {
    fn be16(&self, offset: usize) -> u16;
    fn be32(&self, offset: usize) -> u32;
    fn be64(&self, offset: usize) -> u64;
    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>);
}

impl Fields for [u8] {
    fn be16(&self, offset: usize) -> u16 {
        u16::from_be_bytes([self[offset], self[offset + 1]])
    }

    fn be32(&self, offset: usize) -> u32 {
        u32::from(self.be16(offset)) << 16 | u32::from(self.be16(offset + 2))
    }

    fn be64(&self, offset: usize) -> u64 {
        u64::from(self.be32(offset)) << 32 | u64::from(self.be32(offset + 4))
    }

    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>) {
        self[offset..][..bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
    }
}

/// A Get or a Set, as an attribute's handler sees it.
struct MadRequest<'a> {
    /// The port that the request came in by.
    entry: PortId,
    attribute: u16,
    attr_mod: u32,
    /// The new value, if this is a Set.
    set: Option<&'a [u8]>,
}

impl MadRequest<'_> {
    fn read_only(&self) -> Result<(), MadStatus> {
        self.set.map_or(Ok(()), |_| Err(MadStatus::Attribute))
    }
}

/// Whether a MAD is for an agent, rather than for a manager on the host.
fn is_for_agent(mad: &Mad) -> bool {
    let request = matches!(
        mad[at::METHOD],
        method::GET | method::SET | method::TRAP_REPRESS
    );
    request && (mad[at::MGMT_CLASS] == class::PERF_MGMT || mad.be16(at::ATTR_ID) != SM_INFO)
}

fn smp_packet(slid: Lid, dlid: Lid, mad: &Mad) -> Packet {
    Packet {
        lrh: Lrh {
            slid,
            dlid,
            ..Lrh::default()
        },
        bth: Bth {
            opcode: Opcode::new(Transport::Ud, Operation::SendOnly),
            pkey: DEFAULT_PKEY,
            ..Bth::default()
        },
        payload: mad.to_vec(),
        ..Packet::default()
    }
}

impl Fabric {
    /// Hands a MAD from the host to the adapter's own agents, as the MAD_IFC command does.
    /// Returns `None` if no reply is due: for anything but Get and Set, and for a wrong M_Key.
    pub fn local_mad(&mut self, adapter: NodeId, mad: &Mad, options: LocalMad) -> Option<Mad> {
        let sender = options.check_m_key.then(|| self.port(adapter).lid);
        let reply = self.answer(self.end_port_id(adapter), mad, sender);
        self.settle();
        reply
    }

    /// Lets the agents have a packet that reached their node. Returns whether they took it.
    pub(crate) fn offer_to_agents(&mut self, entry: PortId, packet: &Packet) -> bool {
        let node = self.node(entry.node);
        if packet.bth.dest_qp > 1 || !packet.bth.opcode.has_deth() || node.agents == Agents::Host {
            return false;
        }
        let Ok(mad) = <&Mad>::try_from(&packet.payload[..]) else {
            return false;
        };
        if !node.is_switch() && !is_for_agent(mad) {
            return false;
        }
        match (packet.bth.dest_qp, mad[at::MGMT_CLASS]) {
            (0, class::SUBN_DIRECTED_ROUTE) => self.route_directed(entry, packet.lrh.slid, *mad),
            (0, class::SUBN_LID_ROUTED) => self.reply_by_lid(entry, packet, mad),
            (1, class::PERF_MGMT) if packet.deth.qkey == GSI_QKEY => {
                self.reply_by_lid(entry, packet, mad)
            }
            _ => return false,
        }
        true
    }

    fn reply_by_lid(&mut self, entry: PortId, request: &Packet, mad: &Mad) {
        let port = self.port(entry.node);
        let pkey = match port.matching_pkey(request.bth.pkey) {
            _ if request.is_smp() => DEFAULT_PKEY,
            Some(index) => port.pkeys[index],
            None => {
                self.count_pkey_violation(entry.node);
                return self.raise(entry.node, Trap::BadPkey(request));
            }
        };
        let Some(reply) = self.answer(entry, mad, Some(request.lrh.slid)) else {
            return;
        };
        let mut packet = smp_packet(request.lrh.dlid, request.lrh.slid, &reply);
        packet.lrh.sl = request.lrh.sl;
        packet.grh = request.grh.map(|grh| crate::Grh {
            sgid: grh.dgid,
            dgid: grh.sgid,
            ..grh
        });
        packet.bth.pkey = pkey;
        if !request.is_smp() {
            packet.bth.dest_qp = request.deth.src_qp;
            packet.deth = Deth {
                qkey: GSI_QKEY,
                src_qp: 1,
            };
        }
        self.post(entry.node, packet);
    }

    /// Queues a packet of a node's agent, to be routed by its LID.
    fn post(&mut self, node: NodeId, packet: Packet) {
        self.outbox.push_back((self.end_port_id(node), packet));
    }

    /// The M_Key is checked if there is a `sender` to blame.
    fn answer(&mut self, entry: PortId, mad: &Mad, sender: Option<Lid>) -> Option<Mad> {
        let set = match mad[at::METHOD] {
            method::GET => None,
            method::SET => Some(&mad[at::DATA..]),
            _ => return None,
        };
        let request = MadRequest {
            entry,
            attribute: mad.be16(at::ATTR_ID),
            attr_mod: mad.be32(at::ATTR_MOD),
            set,
        };
        let mut reply = *mad;
        let outcome = match mad[at::MGMT_CLASS] {
            _ if mad[at::BASE_VERSION] != 1 => Err(MadStatus::Version),
            class::SUBN_LID_ROUTED | class::SUBN_DIRECTED_ROUTE | class::PERF_MGMT
                if mad[at::CLASS_VERSION] != 1 =>
            {
                Err(MadStatus::Version)
            }
            class::SUBN_LID_ROUTED | class::SUBN_DIRECTED_ROUTE => {
                let access =
                    sender.map_or(Access::Full, |lid| self.check_m_key(entry.node, lid, mad));
                if access == Access::Denied {
                    return None;
                }
                let out = &mut reply[at::DATA..][..sma::DATA_SIZE];
                self.sma_attribute(&request, access == Access::Full, out)
            }
            class::PERF_MGMT => self.pma_attribute(&request, &mut reply[at::DATA..]),
            _ => Err(MadStatus::Attribute),
        };
        reply[at::METHOD] = method::GET_RESP;
        reply.put(
            at::STATUS,
            outcome
                .map_or_else(|refusal| refusal as u16, |()| 0)
                .to_be_bytes(),
        );
        if mad[at::MGMT_CLASS] == class::SUBN_DIRECTED_ROUTE {
            reply[at::STATUS] |= directed::DIRECTION;
        }
        Some(reply)
    }

    fn check_m_key(&mut self, node: NodeId, sender: Lid, mad: &Mad) -> Access {
        let (now, is_set) = (self.host_time, mad[at::METHOD] == method::SET);
        let m_key = &mut self.node_mut(node).end_port_mut().settings.m_key;
        let access = m_key.check(mad.be64(at::M_KEY), is_set, now);
        if access == Access::Denied {
            self.raise(node, Trap::BadMKey(sender, mad));
        }
        access
    }

    /// The port that a request names. On an adapter, 0 means the one that it came in by.
    fn named_port(&self, request: &MadRequest<'_>, number: u8) -> Result<PortId, MadStatus> {
        let node = self.node(request.entry.node);
        let number = if number == 0 {
            node.end_port_number()
        } else {
            number
        };
        node.port(number)
            .map(|_| request.entry.node.port(number))
            .ok_or(MadStatus::Value)
    }

    fn port_at(&mut self, id: PortId) -> Result<&mut crate::Port, MadStatus> {
        self.node_mut(id.node)
            .port_mut(id.number)
            .ok_or(MadStatus::Value)
    }
}
