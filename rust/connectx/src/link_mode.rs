// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The link modes of an Ethernet port, which are the bits of three masks in [`Ptys`].

use crate::{ifc::Ptys, Layout};

/// A speed in Mbit/s, and the lanes that carry it.
pub type LinkMode = (u32, u8);

/// The bits that stand for each mode: in the old masks, and in the extended ones.
const MODES: [(LinkMode, u32, u32); 20] = [
    ((100, 1), 1 << 24, 1 << 0),
    ((1_000, 1), 0b11 | 1 << 25, 1 << 1),
    ((5_000, 1), 0, 1 << 3),
    ((10_000, 1), 0b111 << 2 | 0b111 << 12 | 1 << 26, 1 << 4),
    ((20_000, 2), 1 << 5, 0),
    ((25_000, 1), 0b111 << 27, 1 << 6),
    ((40_000, 4), 0b11 << 6 | 0b11 << 15, 1 << 5),
    ((50_000, 2), 1 << 18 | 0b11 << 30, 1 << 7),
    ((50_000, 1), 0, 1 << 8),
    ((56_000, 4), 1 << 8, 0),
    ((100_000, 4), 0b1111 << 20, 1 << 9),
    ((100_000, 2), 0, 1 << 10),
    ((100_000, 1), 0, 1 << 11),
    ((200_000, 4), 0, 1 << 12),
    ((200_000, 2), 0, 1 << 13),
    ((200_000, 1), 0, 1 << 14),
    ((400_000, 8), 0, 1 << 15),
    ((400_000, 4), 0, 1 << 16),
    ((400_000, 2), 0, 1 << 17),
    ((800_000, 8), 0, 1 << 19),
];

/// One of the three masks.
#[derive(Clone, Copy)]
pub enum Mask {
    /// What the port can do.
    Capability,
    /// What it may try.
    Admin,
    /// What the link has.
    Oper,
}

impl Ptys {
    fn is_extended(&self) -> bool {
        self.get(Self::EXT_ETH_PROTO_CAPABILITY) != 0
    }

    /// Each mode in a mask, with its bits there.
    fn bits(&self, mask: Mask) -> impl Iterator<Item = (LinkMode, u32)> {
        let is_extended = usize::from(self.is_extended());
        let fields = match mask {
            Mask::Capability => [Self::ETH_PROTO_CAPABILITY, Self::EXT_ETH_PROTO_CAPABILITY],
            Mask::Admin => [Self::ETH_PROTO_ADMIN, Self::EXT_ETH_PROTO_ADMIN],
            Mask::Oper => [Self::ETH_PROTO_OPER, Self::EXT_ETH_PROTO_OPER],
        };
        let set = self.get(fields[is_extended]);
        let all = MODES
            .iter()
            .map(move |&(mode, old, new)| (mode, set & [old, new][is_extended]));
        all.filter(|&(_, bits)| bits != 0)
    }

    /// The modes in a mask.
    pub fn modes(&self, mask: Mask) -> impl Iterator<Item = LinkMode> {
        self.bits(mask).map(|(mode, _)| mode)
    }

    /// What to write so that the port tries only the wanted modes. `None` if it has none of them.
    pub fn limited_to(&self, is_wanted: impl Fn(LinkMode) -> bool) -> Option<Self> {
        let wanted = self
            .bits(Mask::Capability)
            .filter(|&(mode, _)| is_wanted(mode));
        let field = match self.is_extended() {
            true => Self::EXT_ETH_PROTO_ADMIN,
            false => Self::ETH_PROTO_ADMIN,
        };
        let register = Self::ZERO
            .with(Self::LOCAL_PORT, self.get(Self::LOCAL_PORT))
            .with(Self::PROTO_MASK, Self::ETHERNET);
        Some(register.with(field, wanted.map(|(_, bits)| bits).reduce(|a, b| a | b)?))
    }
}

#[test]
fn a_card_with_the_old_masks_is_limited_in_those() {
    let ptys = Ptys::ZERO.with(
        Ptys::ETH_PROTO_CAPABILITY,
        1 << 12 | 1 << 20 | 1 << 22 | 1 << 27,
    );
    assert!((ptys.modes(Mask::Capability)).eq([(10_000, 1), (25_000, 1), (100_000, 4)]));
    let limited = ptys.limited_to(|(speed, _)| speed == 100_000).unwrap();
    assert_eq!(limited.get(Ptys::ETH_PROTO_ADMIN), 1 << 20 | 1 << 22);
    assert!(ptys.limited_to(|(speed, _)| speed == 40_000).is_none());
}
