// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Datagram mode and connected mode.

/// How an interface sends unicast packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Always on the UD QP (RFC 4391).
    #[default]
    Datagram,
    /// On an RC QP, to peers that accept a connection (RFC 4755).
    Connected,
}

impl Mode {
    /// The word in the file `mode`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Datagram => "datagram",
            Self::Connected => "connected",
        }
    }

    /// Reads the word in the file `mode`.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Datagram, Self::Connected]
            .into_iter()
            .find(|mode| mode.name() == name)
    }

    /// Reads the netlink option.
    pub fn from_number(number: u16) -> Option<Self> {
        [Self::Datagram, Self::Connected]
            .into_iter()
            .find(|&mode| mode as u16 == number)
    }
}
