// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Addresses and headers of RFC 4391 (datagram mode) and RFC 4755 (connected mode).

/// A port's GID, or a multicast group's MGID.
pub type Gid = [u8; 16];

/// The encapsulation header before each IP packet: its EtherType, and two reserved bytes.
pub const ENCAP_LEN: usize = 4;
/// The length of a hardware address: flags, QPN and GID.
pub const HW_ADDR_LEN: usize = 20;
/// The stack's hard header: the destination, which is never sent, then [`ENCAP_LEN`].
pub const HARD_HEADER_LEN: usize = HW_ADDR_LEN + ENCAP_LEN;
/// The room for a GRH, which starts every UD receive buffer.
pub const GRH_LEN: usize = 40;

/// The bit of a P_Key that marks a full member.
pub const FULL_MEMBER: u16 = 0x8000;

/// The EtherType of an IPv4 packet.
pub const IPV4: u16 = 0x0800;
/// The EtherType of an IPv6 packet.
pub const IPV6: u16 = 0x86dd;
/// The EtherType of an ARP packet.
pub const ARP: u16 = 0x0806;
const RARP: u16 = 0x8035;
const TIPC: u16 = 0x88ca;

const FLAG_RC: u8 = 0x80;
const MULTICAST_QPN: u32 = 0xff_ffff;

/// Where a packet goes: a QP of a port, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The port's GID, or the MGID.
    pub gid: Gid,
    /// The 24-bit UD QPN.
    pub qpn: u32,
}

impl Destination {
    /// Tells whether this is a multicast group.
    pub fn is_multicast(&self) -> bool {
        self.gid[0] == 0xff
    }

    /// Tells whether the MGID has the signature of IPv4 or IPv6.
    pub fn is_ip_multicast(&self) -> bool {
        self.is_multicast() && matches!(self.gid[2..4], [0x40 | 0x60, 0x1b])
    }

    /// Spreads destinations evenly, in a way that a stranger to `seed` cannot steer with ease.
    pub fn hash(&self, seed: u64) -> usize {
        let mix = |state: u64, word: u64| {
            let product = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        let gid = u128::from_be_bytes(self.gid);
        [(gid >> 64) as u64, gid as u64, self.qpn.into()]
            .into_iter()
            .fold(seed, mix) as usize
    }

    /// The service ID on which the interface at this destination listens for REQs.
    pub fn service_id(&self) -> u64 {
        (1 << 60) | u64::from(self.qpn)
    }
}

/// The interfaces that hear each other's broadcasts: a partition, within a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BroadcastDomain {
    /// The P_Key.
    pub pkey: u16,
    /// The scope in its MGIDs, from 1 to 15.
    pub scope: u8,
}

impl BroadcastDomain {
    /// The scope of one subnet, which is the default.
    pub const LINK_LOCAL: u8 = 2;

    /// The scope in a broadcast address, or the default if that names no group or no scope.
    pub fn scope_of(broadcast: &[u8; HW_ADDR_LEN]) -> u8 {
        match HwAddr::parse(broadcast).destination.gid {
            [0xff, flags, ..] if flags & 0xf != 0 => flags & 0xf,
            _ => Self::LINK_LOCAL,
        }
    }

    /// The MGID `gid` with this P_Key and scope. The stack may have made it for an earlier domain.
    #[inline]
    pub fn mgid(self, gid: Gid) -> Destination {
        let mut group = Destination {
            gid,
            qpn: MULTICAST_QPN,
        };
        group.gid[4..6].copy_from_slice(&(self.pkey | FULL_MEMBER).to_be_bytes());
        if group.is_ip_multicast() {
            group.gid[1] = (gid[1] & 0xf0) | (self.scope & 0xf);
        }
        group
    }

    /// The broadcast group, which every interface joins first.
    pub fn broadcast(self) -> Destination {
        self.mgid(0xff10_401b_0000_0000_0000_0000_ffff_ffff_u128.to_be_bytes())
    }
}

/// A hardware address, which the RFCs call the link-layer address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HwAddr {
    /// Where packets for it go.
    pub destination: Destination,
    /// Whether its owner accepts RC connections.
    pub accepts_rc: bool,
}

impl HwAddr {
    /// Reads an address.
    pub fn parse(bytes: &[u8; HW_ADDR_LEN]) -> Self {
        let [flags, high, middle, low, gid @ ..] = *bytes;
        let destination = Destination {
            gid,
            qpn: u32::from_be_bytes([0, high, middle, low]),
        };
        Self {
            destination,
            accepts_rc: flags & FLAG_RC != 0 && !destination.is_multicast(),
        }
    }

    /// The GUID in an address, unless it is zero.
    pub fn guid(bytes: &[u8; HW_ADDR_LEN]) -> Option<[u8; 8]> {
        bytes.last_chunk().copied().filter(|guid| *guid != [0; 8])
    }

    /// Writes the address.
    pub fn to_bytes(self) -> [u8; HW_ADDR_LEN] {
        let mut bytes = [0; HW_ADDR_LEN];
        bytes[..4].copy_from_slice(&self.destination.qpn.to_be_bytes());
        bytes[0] = if self.accepts_rc { FLAG_RC } else { 0 };
        bytes[4..].copy_from_slice(&self.destination.gid);
        bytes
    }
}

/// The hard header of a packet to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HardHeader {
    /// Whom the packet is for.
    pub to: HwAddr,
    /// Its EtherType.
    pub protocol: u16,
}

impl HardHeader {
    /// Makes a header.
    pub fn build(to: &[u8; HW_ADDR_LEN], protocol: u16) -> [u8; HARD_HEADER_LEN] {
        let mut bytes = [0; HARD_HEADER_LEN];
        bytes[..HW_ADDR_LEN].copy_from_slice(to);
        bytes[HW_ADDR_LEN..][..2].copy_from_slice(&protocol.to_be_bytes());
        bytes
    }

    /// Reads the header that starts `packet`, if that is whole and of a type that IPoIB carries.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (to, rest) = packet.split_first_chunk()?;
        let protocol = protocol(rest)?;
        matches!(protocol, IPV4 | IPV6 | ARP | RARP | TIPC).then(|| Self {
            to: HwAddr::parse(to),
            protocol,
        })
    }

    /// Tells whether the packet must be sent from the UD QP in the interface's own address.
    pub fn needs_own_qp(&self) -> bool {
        self.to.destination.is_multicast() || matches!(self.protocol, ARP | RARP)
    }
}

/// The EtherType of a packet that starts with [`ENCAP_LEN`].
pub fn protocol(packet: &[u8]) -> Option<u16> {
    let [high, low, _, _] = *packet.first_chunk::<ENCAP_LEN>()?;
    Some(u16::from_be_bytes([high, low]))
}

/// The sender of an ARP packet that starts with [`ENCAP_LEN`].
pub fn arp_sender(packet: &[u8]) -> Option<Destination> {
    let (fixed, rest) = packet.get(ENCAP_LEN..)?.split_first_chunk::<8>()?;
    let sender = rest.first_chunk()?;
    (protocol(packet) == Some(ARP) && usize::from(fixed[4]) == HW_ADDR_LEN)
        .then(|| HwAddr::parse(sender).destination)
}

/// The sender of an IPv6 neighbour solicitation or advertisement that starts with [`ENCAP_LEN`], if
/// its first option is the sender's hardware address.
pub fn ndisc_sender(packet: &[u8]) -> Option<Destination> {
    const ICMPV6: u8 = 58;
    let (ip, rest) = packet.get(ENCAP_LEN..)?.split_first_chunk::<40>()?;
    let (message, rest) = rest.split_first_chunk::<24>()?;
    let ([option, words, _, _], rest) = rest.split_first_chunk()?;
    let sender = rest.first_chunk()?;
    (protocol(packet) == Some(IPV6)
        && matches!(
            (ip[6], message[0], option, words),
            (ICMPV6, 135, 1, 3) | (ICMPV6, 136, 2, 3)
        ))
    .then(|| HwAddr::parse(sender).destination)
}

/// Tells whether a packet that starts with [`ENCAP_LEN`] is ARP, or neighbour discovery with an
/// address in it.
#[inline]
pub fn finds_neighbour(packet: &[u8]) -> bool {
    match protocol(packet) {
        Some(ARP) => true,
        Some(IPV6) => ndisc_sender(packet).is_some(),
        _ => false,
    }
}

/// The SGID and the DGID in the GRH that starts `buffer`.
pub fn grh_gids(buffer: &[u8]) -> Option<(Gid, Gid)> {
    let (source, rest) = buffer.get(8..)?.split_first_chunk()?;
    Some((*source, *rest.first_chunk()?))
}
