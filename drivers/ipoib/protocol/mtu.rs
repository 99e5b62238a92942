// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which MTU an interface has.

use super::{mode::Mode, wire::ENCAP_LEN};

/// The least that IPv4 allows.
pub const MIN: u32 = 68;
/// The most in connected mode.
pub const MAX: u32 = 65520;

/// The largest IP packet in an InfiniBand message of `bytes`.
pub fn within(bytes: u32) -> u32 {
    bytes.saturating_sub(ENCAP_LEN as u32)
}

/// The limits on the MTU, and what the administrator asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MtuPolicy {
    port: u32,
    group: u32,
    connection: u32,
    wanted: Option<u32>,
}

impl MtuPolicy {
    /// Starts from the largest IP packets that the port's UD and RC QPs can carry.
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

    /// Takes the administrator's request, and returns the MTU to use unless that is impossible.
    /// In datagram mode, a request above the group's MTU waits for the group to allow it.
    pub fn request(&mut self, mode: Mode, mtu: u32) -> Option<u32> {
        match mode {
            Mode::Connected => (MIN..=self.connection).contains(&mtu).then_some(mtu),
            Mode::Datagram => (MIN..=self.port).contains(&mtu).then(|| {
                self.wanted = (mtu != self.group).then_some(mtu);
                self.preferred(mode)
            }),
        }
    }

    /// Forgets the requests since `earlier`, which came from the driver itself.
    pub fn restore_request(&mut self, earlier: &Self) {
        self.wanted = earlier.wanted;
    }
}
