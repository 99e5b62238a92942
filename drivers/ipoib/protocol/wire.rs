// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Addresses and headers of RFC 4391 (datagrams) and RFC 4755 (connections).

/// A port's or a group's global identifier.
pub type Gid = [u8; 16];

/// The header before each IP packet: its type, and two reserved bytes.
pub const HEADER: usize = 4;
/// The length of a hardware address.
pub const ADDRESS: usize = 20;
/// What the stack sees as the link header: the destination, which is never sent, then [`HEADER`].
pub const LINK_HEADER: usize = ADDRESS + HEADER;
/// The room for a global route header, which starts every datagram buffer.
pub const ROUTE_HEADER: usize = 40;

/// The bit of a P_Key that marks a full member.
pub const FULL_MEMBER: u16 = 0x8000;

/// The type of an IPv4 packet.
pub const IPV4: u16 = 0x0800;
/// The type of an IPv6 packet.
pub const IPV6: u16 = 0x86dd;
/// The type of an ARP packet.
pub const ARP: u16 = 0x0806;
const RARP: u16 = 0x8035;
const TIPC: u16 = 0x88ca;

const ACCEPTS_CONNECTIONS: u8 = 0x80;
const MULTICAST_QPN: u32 = 0xff_ffff;

/// Where a packet goes: a QP of a port, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The port or the group.
    pub gid: Gid,
    /// The 24-bit number of the datagram QP.
    pub qpn: u32,
}

impl Destination {
    /// Tells whether this is a group.
    pub fn is_group(&self) -> bool {
        self.gid[0] == 0xff
    }

    /// Tells whether this is a group for IPv4 or IPv6.
    pub fn is_ip_group(&self) -> bool {
        self.is_group() && matches!(self.gid[2..4], [0x40 | 0x60, 0x1b])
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

    /// The connection manager's name for the interface at this destination.
    pub fn service(&self) -> u64 {
        (1 << 60) | u64::from(self.qpn)
    }
}

/// The interfaces that hear each other's broadcasts: a partition, within a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Domain {
    /// The partition.
    pub pkey: u16,
    /// How far its groups reach, from 1 to 15.
    pub scope: u8,
}

impl Domain {
    /// The scope of one subnet, which is the default.
    pub const LINK_LOCAL: u8 = 2;

    /// The scope in a broadcast address, or the default if that names no group or no scope.
    pub fn scope_of(broadcast: &[u8; ADDRESS]) -> u8 {
        match Address::parse(broadcast).destination.gid {
            [0xff, flags, ..] if flags & 0xf != 0 => flags & 0xf,
            _ => Self::LINK_LOCAL,
        }
    }

    /// The group that `gid` stands for here. The stack may have made it for an earlier domain.
    #[inline]
    pub fn group(self, gid: Gid) -> Destination {
        let mut group = Destination {
            gid,
            qpn: MULTICAST_QPN,
        };
        group.gid[4..6].copy_from_slice(&(self.pkey | FULL_MEMBER).to_be_bytes());
        if group.is_ip_group() {
            group.gid[1] = (gid[1] & 0xf0) | (self.scope & 0xf);
        }
        group
    }

    /// The group that every interface joins first.
    pub fn broadcast(self) -> Destination {
        self.group(0xff10_401b_0000_0000_0000_0000_ffff_ffff_u128.to_be_bytes())
    }
}

/// A hardware address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Where packets for it go.
    pub destination: Destination,
    /// Whether its owner accepts connections.
    pub connects: bool,
}

impl Address {
    /// Reads an address.
    pub fn parse(bytes: &[u8; ADDRESS]) -> Self {
        let [flags, high, middle, low, gid @ ..] = *bytes;
        let destination = Destination {
            gid,
            qpn: u32::from_be_bytes([0, high, middle, low]),
        };
        Self {
            destination,
            connects: flags & ACCEPTS_CONNECTIONS != 0 && !destination.is_group(),
        }
    }

    /// Writes the address.
    pub fn to_bytes(self) -> [u8; ADDRESS] {
        let mut bytes = [0; ADDRESS];
        bytes[..4].copy_from_slice(&self.destination.qpn.to_be_bytes());
        bytes[0] = if self.connects {
            ACCEPTS_CONNECTIONS
        } else {
            0
        };
        bytes[4..].copy_from_slice(&self.destination.gid);
        bytes
    }
}

/// The link header of a packet to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkHeader {
    /// Whom the packet is for.
    pub to: Address,
    /// Its type.
    pub protocol: u16,
}

impl LinkHeader {
    /// Makes a header.
    pub fn build(to: &[u8; ADDRESS], protocol: u16) -> [u8; LINK_HEADER] {
        let mut bytes = [0; LINK_HEADER];
        bytes[..ADDRESS].copy_from_slice(to);
        bytes[ADDRESS..][..2].copy_from_slice(&protocol.to_be_bytes());
        bytes
    }

    /// Reads the header that starts `packet`, if that is whole and of a type that IPoIB carries.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (to, rest) = packet.split_first_chunk()?;
        let protocol = protocol(rest)?;
        matches!(protocol, IPV4 | IPV6 | ARP | RARP | TIPC).then(|| Self {
            to: Address::parse(to),
            protocol,
        })
    }

    /// Tells whether the packet must be a datagram from the QP in the interface's own address.
    pub fn needs_own_qp(&self) -> bool {
        self.to.destination.is_group() || matches!(self.protocol, ARP | RARP)
    }
}

/// The type of a packet that starts with [`HEADER`].
pub fn protocol(packet: &[u8]) -> Option<u16> {
    let [high, low, _, _] = *packet.first_chunk::<HEADER>()?;
    Some(u16::from_be_bytes([high, low]))
}

/// The sender of an ARP packet that starts with [`HEADER`].
pub fn arp_sender(packet: &[u8]) -> Option<Destination> {
    let (fixed, rest) = packet.get(HEADER..)?.split_first_chunk::<8>()?;
    let sender = rest.first_chunk()?;
    (protocol(packet) == Some(ARP) && usize::from(fixed[4]) == ADDRESS)
        .then(|| Address::parse(sender).destination)
}

/// The sender of an IPv6 neighbour solicitation or advertisement that starts with [`HEADER`], if
/// its first option is the sender's hardware address.
pub fn discovery_sender(packet: &[u8]) -> Option<Destination> {
    const ICMPV6: u8 = 58;
    let (ip, rest) = packet.get(HEADER..)?.split_first_chunk::<40>()?;
    let (message, rest) = rest.split_first_chunk::<24>()?;
    let ([option, words, _, _], rest) = rest.split_first_chunk()?;
    let sender = rest.first_chunk()?;
    (protocol(packet) == Some(IPV6)
        && matches!(
            (ip[6], message[0], option, words),
            (ICMPV6, 135, 1, 3) | (ICMPV6, 136, 2, 3)
        ))
    .then(|| Address::parse(sender).destination)
}

/// The source and the destination in the global route header that starts `buffer`.
pub fn route_ends(buffer: &[u8]) -> Option<(Gid, Gid)> {
    let (source, rest) = buffer.get(8..)?.split_first_chunk()?;
    Some((*source, *rest.first_chunk()?))
}

/// The private data of a connection's request and reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The sender's datagram QP.
    pub qpn: u32,
    /// The longest message that the sender takes, with [`HEADER`].
    pub receive_size: u32,
}

impl Greeting {
    /// Reads a greeting, unless it leaves no room for the least IP packet.
    pub fn parse(data: &[u8]) -> Option<Self> {
        let [_, high, middle, low, size @ ..] = *data.first_chunk::<8>()?;
        let greeting = Self {
            qpn: u32::from_be_bytes([0, high, middle, low]),
            receive_size: u32::from_be_bytes(size),
        };
        (greeting.receive_size >= super::mtu::LEAST + HEADER as u32).then_some(greeting)
    }

    /// Writes the greeting.
    pub fn to_bytes(self) -> [u8; 8] {
        ((u64::from(self.qpn) << 32) | u64::from(self.receive_size)).to_be_bytes()
    }
}
