// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which MTU an interface has.

use super::wire::HEADER;

/// The least that IPv4 allows.
pub const LEAST: u32 = 68;
/// The most in connected mode.
pub const GREATEST: u32 = 65520;

/// How an interface sends unicast packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Always as datagrams.
    #[default]
    Datagram,
    /// Over a connection, to peers that accept one.
    Connected,
}

/// The largest IP packet in an InfiniBand message of `bytes`.
pub fn within(bytes: u32) -> u32 {
    bytes.saturating_sub(HEADER as u32)
}

/// The limits on the MTU, and what the administrator asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    port: u32,
    group: u32,
    connection: u32,
    wanted: Option<u32>,
}

impl Policy {
    /// Starts from the largest IP packets that the port's datagrams and connections can carry.
    pub fn new(port: u32, connection: u32) -> Self {
        Self {
            port,
            group: port,
            connection,
            wanted: None,
        }
    }

    /// Learns the largest IP packet that the broadcast group carries.
    pub fn set_group(&mut self, group: u32) {
        self.group = group.min(self.port);
    }

    /// The MTU on entering `mode`, and all along in datagram mode.
    pub fn preferred(&self, mode: Mode) -> u32 {
        match mode {
            Mode::Datagram => self
                .wanted
                .map_or(self.group, |wanted| wanted.min(self.group)),
            Mode::Connected => self.connection,
        }
    }

    /// Takes the administrator's wish, and returns the MTU to use unless the wish is impossible.
    /// In datagram mode, a wish above the group's MTU waits for the group to allow it.
    pub fn request(&mut self, mode: Mode, mtu: u32) -> Option<u32> {
        match mode {
            Mode::Connected => (LEAST..=self.connection).contains(&mtu).then_some(mtu),
            Mode::Datagram => (LEAST..=self.port).contains(&mtu).then(|| {
                self.wanted = (mtu != self.group).then_some(mtu);
                self.preferred(mode)
            }),
        }
    }

    /// Forgets the requests since `earlier`, which came from the driver itself.
    pub fn restore_wish(&mut self, earlier: &Self) {
        self.wanted = earlier.wanted;
    }
}
